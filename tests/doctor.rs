//! `decocast doctor`, and what `status` says of the same.

use async_nats::ConnectOptions;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use testbed::{
    roles::{self, role, with_roles},
    stack::{DEAD, PUBLISH},
    *,
};

/// The messages of the checks that have this status. Each warning and failure must come with its fix.
fn messages(report: &Value, status: &str) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == status);
    let message = |check: &Value| {
        assert_eq!(text(&check["fix"]).is_empty(), ["ok", "skipped"].contains(&status), "{check}");
        text(&check["message"]).to_owned()
    };
    checks.map(message).collect()
}

async fn doctor(stack: &Stack, flags: &str, exit: i32) -> Value {
    stack.cli(&format!("doctor -o json {flags}")).await.exits(exit).json()
}

pub async fn with_users(program: &'static str, config: &str) -> Stack {
    let nats = vec![Nats::configured(program, address(), config).await];
    Stack::connected(Api::shared().await, nats, ConnectOptions::with_user_and_password("root".into(), "root".into()))
        .await
}

#[tokio::test]
async fn each_role_passes_on_a_sound_installation_and_nothing_is_changed_or_heard() {
    for program in ["nats-server", "nats-server-2.9"] {
        let stack = with_users(program, &roles::configuration(process::root())).await;
        let flags = format!("--max-storage 100MiB {}", role("worker"));
        let _workers = [Worker::start(stack.run(&flags).env("HOSTNAME", "pod-1")).await, stack.worker(&flags).await];
        stack.until_workers_announced(2).await;
        stack.dead(stack.store("decocast.publish.a.b", &[], "?").await, "InvalidEvent").await;
        stack.at_rest().await;
        let stored = async || {
            let mut listed = stack.js("STREAM.LIST", json!({})).await["streams"].as_array().unwrap().clone();
            // The workers themselves write their clock and checkpoint.
            listed.retain(|stream| stream["config"]["name"] != stack::STATE);
            listed
                .iter()
                .map(|it| json!([it["config"], it["state"]["last_seq"], it["state"]["messages"]]))
                .collect::<Vec<_>>()
        };
        let (before, mut heard) = (stored().await, stack.client.subscribe("decocast.>").await.unwrap());
        stack.client.flush().await.unwrap();

        for name in ["admin", "worker", "ops"] {
            let report = doctor(&stack, &role(name), 0).await;
            assert_eq!((messages(&report, "warning"), &report["role"]), (vec![], &json!(name)));
            assert!(messages(&report, "ok").contains(&format!("this user can do the job of the {name} role")));
            assert_eq!(report["clusters"][0]["workers"].as_array().unwrap().len(), 2);
        }
        let all = stack.cli("doctor --nats-user root --nats-password root").await.exits(0);

        all.says("may do all that any role does")
            .says(&format!("eks has 2 live workers, at version {}", env!("CARGO_PKG_VERSION")));
        assert!(doctor(&stack, &role("ops"), 0).await["clusters"].to_string().contains(r#""host":"pod-1""#));
        assert_eq!(stored().await, before);
        while let Some(Some(message)) = heard.next().now_or_never() {
            assert!(message.subject.starts_with("decocast.check.eks."), "{}", message.subject);
        }
    }
}

#[tokio::test]
async fn every_line_of_the_permissions_file_is_missed_when_it_is_gone() {
    let file = std::fs::read_to_string(process::root().join("deploy/nats-permissions.conf")).unwrap();
    let (mut config, mut users) = (String::new(), Vec::new());
    for block in file.split("\nDECOCAST_").skip(1) {
        let (name, body) = block.split_once(" = ").unwrap();
        // The domain's lines are tried through a leaf node.
        let is_used = |line: &&str| line.starts_with("    \"") && !line.contains("$JS.*");
        for line in body.lines().filter(is_used) {
            config += &format!("P{} = {}\n", users.len(), body.replace(line, ""));
            users.push((name.to_owned(), line.trim().to_owned()));
        }
    }
    let entries: String =
        (0..users.len()).map(|n| format!("{{ user: u{n}, password: p, permissions: $P{n} }}, ")).collect();
    let stack = with_users(
        "nats-server",
        &format!("{config}authorization {{ users: [{entries}{{ user: root, password: root }}] }}"),
    )
    .await;
    assert!(users.len() > 40);

    for (n, (name, line)) in users.iter().enumerate() {
        let report =
            doctor(&stack, &format!("--nats-user u{n} --nats-password p --nats-inbox-prefix _{name}"), 1).await;
        let subject = line.trim_matches(['"', '>', '*']);
        let complaints = [messages(&report, "failed"), messages(&report, "warning")].concat();
        assert!(
            complaints.iter().any(|it| it.contains("is refused") && it.contains(subject)),
            "{name} {line}: {complaints:?}"
        );
    }
}

#[tokio::test]
async fn a_role_is_told_what_it_lacks_and_what_follows_from_that() {
    let mut config = roles::configuration(process::root()).replace("\"$JS.API.STREAM.CREATE.*\"", "");
    config =
        config.replacen("decocast.publish.>", "decocast.publish.sites-acme.*", 1).replace("\"_OPS.>\"", "\"_INBOX.>\"");
    let stack = with_users("nats-server", &config).await;
    let _worker = stack.worker("--nats-user root --nats-password root").await;
    stack.until_workers_announced(1).await;

    stack.cli(&format!("doctor {}", role("worker"))).await.exits(0).says("a stream that is missing cannot be created");
    stack.cli(&format!("doctor {}", role("admin"))).await.exits(1).says("is refused decocast.publish.doctor.doctor");
    stack.cli(&format!("doctor --target sites-acme/shop {}", role("admin"))).await.exits(0);
    stack.cli(&format!("doctor {}", role("ops"))).await.exits(1).says("--nats-inbox-prefix");
    assert_eq!(doctor(&stack, "--nats-user ops --nats-password ops", 0).await["role"], "ops");
    stack
        .cli("doctor --nats-user ops --nats-password ops --role worker")
        .await
        .exits(1)
        .says("the worker role is refused");
}

#[tokio::test]
async fn without_nats_streams_or_workers_each_failure_has_its_fix() {
    let mut stack = with_roles().await;
    let failures = async |stack: &Stack| messages(&doctor(stack, &role("ops"), 1).await, "failed").join("\n");
    assert!(failures(&stack).await.contains("missing: OBJ_decocast-content"));

    let mut worker = stack.worker(&role("worker")).await;
    stack.until_workers_announced(1).await;
    assert!(
        messages(&doctor(&stack, &role("ops"), 0).await, "warning")[0]
            .contains("without max_bytes on DECOCAST_PUBLISH")
    );
    worker.kill();
    eventually("the worker is missed", async || stack.cli(&format!("doctor {}", role("ops"))).await.code == 1).await;
    assert_eq!(failures(&stack).await, "eks has no live worker");
    stack.cli(&format!("status {}", role("ops"))).await.exits(0).says("eks has no live worker");

    stack.configure(DEAD, json!({ "retention": "interest" })).await;
    let mut consumer = stack.js(&format!("CONSUMER.INFO.{PUBLISH}.decocast-eks"), Value::Null).await["config"].take();
    stack.js(&format!("CONSUMER.DELETE.{PUBLISH}.decocast-eks"), Value::Null).await;
    consumer["max_deliver"] = 5.into();
    stack
        .js(&format!("CONSUMER.CREATE.{PUBLISH}.decocast-eks"), json!({ "stream_name": PUBLISH, "config": consumer }))
        .await;
    let found = failures(&stack).await;
    assert!(
        found.contains("DECOCAST_DEAD has retention interest") && found.contains("decocast-eks has max_deliver"),
        "{found}"
    );

    stack.cli(&format!("doctor --nats-domain hub {}", role("ops"))).await.exits(1).says("JetStream does not answer");
    stack.nats[0].kill();
    let report = doctor(&stack, &role("ops"), 1).await;
    assert!(messages(&report, "failed")[0].contains("cannot reach NATS") && report["ok"] == false);
    assert!(messages(&report, "ok").contains(&"the Decofile CRD is there".into()), "it goes on to Kubernetes");
}

#[tokio::test]
async fn the_crd_and_rbac_are_checked_and_a_worker_that_lacks_them_shows_in_status() {
    let stack = Stack::on(Api::bare().await, vec![Nats::start().await]).await;
    let _worker = Worker::spawn(&mut stack.run(""));

    let says_why =
        async || stack.cli("status").await.err.contains("a worker of eks is not ready: Kubernetes answered 403");
    eventually("status says why nothing is delivered", says_why).await;
    let failed = messages(&doctor(&stack, "", 1).await, "failed").join("\n");
    assert!(failed.contains("no Decofile CRD") && failed.contains("may not list pods, watch pods"), "{failed}");
    stack.cli("doctor --role ops").await.says("`decocast audit` fails");
    let without = async |words: &str| CommandOutput::of(stack.command(words).env_remove("KUBECONFIG"), b"").await;
    without("doctor").await.says("no kubeconfig was found");
    without("doctor --role worker").await.says("found no usable Kubernetes configuration");

    let manifests = ["deploy/base/namespace.yaml", "deploy/base/rbac.yaml", "deploy/sandbox/crds.json"];
    stack.api.kubectl(&["apply", "-f", &manifests.join(",")]).await;
    eventually("all is well", async || stack.cli("doctor").await.code == 0).await;
    let crd = [
        "patch",
        "crd",
        "decofiles.deco.sites",
        "--type=json",
        "-p",
        r#"[{"op":"remove","path":"/spec/versions/0/subresources"}]"#,
    ];
    stack.api.kubectl(&crd).await;
    eventually("the subresource is missed", async || stack.cli("doctor").await.out.contains("no status subresource"))
        .await;
}

#[tokio::test]
async fn an_account_with_too_few_streams_or_consumers_is_named() {
    let config = "accounts { shop { jetstream { max_streams: 4, max_consumers: 3 }, users: [{ user: root, password: root }] } }\nno_auth_user: root";
    let stack = with_users("nats-server", config).await;
    let worker = Worker::spawn(&mut stack.run(""));

    worker.until_not_ready("JetStreamUnavailable", "maximum number of streams").await;

    stack.cli("doctor").await.exits(1).says("4 of 4 streams, and 2 are missing").says("max_consumers");
}
