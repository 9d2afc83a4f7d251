//! A NATS that decocast does not have to itself: limits, leaf nodes, streams that ops made, and full storage.

mod checks;
mod content;
mod far;

use async_nats::ConnectOptions;
use serde_json::{Value, json};
use testbed::{
    roles::{role, with_roles},
    stack::{DEAD, PUBLISH, RESULT, STATE},
    *,
};

const MIB: u64 = 1 << 20;

/// `server` goes into the server's JetStream block, and `account` into that of the one account.
async fn limited(program: &'static str, server: &str, account: &str) -> Stack {
    let config = format!(
        "accounts {{ shop {{ jetstream {{ {account} }}, users: [{{ user: u, password: u }}] }} }}\nno_auth_user: u"
    );
    let mut nats = Nats::prepared(program, address(), &config);
    nats.edit("jetstream { store_dir", &format!("jetstream {{ {server}\nstore_dir"));
    nats.resume().await;
    Stack::on(Api::shared().await, vec![nats]).await
}

async fn config_of(stack: &Stack, stream: &str) -> Value {
    stack.js(&format!("STREAM.INFO.{stream}"), Value::Null).await["config"].take()
}

async fn streams(stack: &Stack) -> Vec<Value> {
    let listed = stack.js("STREAM.LIST", json!({})).await;
    listed["streams"].as_array().into_iter().flatten().map(|stream| stream["config"].clone()).collect()
}

#[tokio::test]
async fn a_managed_accounts_limits_are_kept_and_the_narrower_guarantee_is_named() {
    for program in ["nats-server", "nats-server-2.9"] {
        let server = "limits { duplicate_window: \"2m\", max_request_batch: 25, max_ack_pending: 1000 }";
        let account = "max_file: 200MB, max_mem: 0, max_bytes_required: true, disk_max_stream_bytes: 20MB";
        let stack = limited(program, server, account).await;
        let worker = stack.worker("").await;
        let shops = Shops::open(&stack, 30, 1, || PodSpec::behavior(Behavior::status(503))).await;

        shops.round(&stack).await;
        stack.progress(30, "RETRYING", "NotificationFailed").await;
        assert!(worker.log().contains("DECOCAST_PUBLISH has a duplicate_window of 2m"));
        worker.stop().await;
        let _next = stack.worker("").await;
        shops.pods().for_each(|pod| pod.set(Behavior::Healthy));

        shops.verify(&stack, 0).await;
        assert_eq!(stack.cli("status -o json").await.exits(0).json().as_array().unwrap().len(), 30);
        stack.file("large.json", sized(31, 5 << 20));
        stack.cli(&format!("publish {} large.json --wait", shops.shops[0].site.target())).await.exits(0);
        crate::version_store::until_saved(&stack).await;
        let sizes: Vec<u64> = streams(&stack).await.iter().map(|it| it["max_bytes"].as_u64().unwrap()).collect();
        assert!(sizes.len() == 8 && sizes.iter().sum::<u64>() <= 100 * MIB, "half of the account at most: {sizes:?}");
    }
}

#[tokio::test]
async fn an_account_with_no_room_for_the_store_of_versions_does_all_else() {
    let stack = limited("nats-server", "", "max_streams: 6").await;
    let worker = stack.worker("").await;
    let site = stack.site("acme").await;
    site.reconcile(content(1)).await;
    let pod = site.pod().await;

    stack.delivered(stack.publish(&site, 2).await).await;
    worker.until_logged("a version cannot be stored").await;

    assert!(pod.serves(content(2)) && worker.status("/readyz").await == 200);
    stack.cli("doctor").await.exits(0).says("the store of versions cannot be created");
}

#[tokio::test]
async fn the_longest_duplicate_window_that_is_allowed_is_taken() {
    let stack = limited("nats-server", "limits { duplicate_window: \"2h\" }", "").await;
    let _worker = stack.worker("").await;

    assert_eq!(config_of(&stack, PUBLISH).await["duplicate_window"], 3_600_000_000_000u64);
}

#[tokio::test]
async fn a_size_that_does_not_fit_is_named_and_leaves_no_stream_behind() {
    let stack = limited("nats-server", "max_file_store: 50MB", "").await;
    let worker = Worker::spawn(&mut stack.run("--max-storage 1GiB"));

    worker.until_not_ready("StorageFull", "give a smaller --max-storage").await;

    assert!(streams(&stack).await.is_empty());
}

/// A hub with the streams, and a leaf node that has the documented roles. The stack's own client is on the hub.
async fn hub_and_leaf(leaf_has_jetstream: bool) -> (Stack, Nats) {
    let ip = address();
    let mut hub = Nats::prepared("nats-server", ip, &format!("leafnodes {{ listen: \"{ip}:17422\" }}"));
    hub.edit("jetstream {", "jetstream { domain: hub,");
    hub.resume().await;
    let remote = format!(
        "leafnodes {{ remotes: [{{ url: \"nats://{ip}:17422\" }}] }}\n{}",
        roles::configuration(process::root())
    );
    let mut leaf = Nats::prepared("nats-server", address(), &remote);
    leaf.edit(
        "jetstream {",
        if leaf_has_jetstream { "jetstream { domain: leaf," } else { "jetstream { enabled: false," },
    );
    leaf.resume().await;
    (Stack::on(Api::shared().await, vec![hub]).await, leaf)
}

#[tokio::test]
async fn every_role_works_through_a_leaf_node_with_the_hubs_domain() {
    for leaf_has_jetstream in [true, false] {
        let (stack, leaf) = hub_and_leaf(leaf_has_jetstream).await;
        let flags = |name: &str| format!("--nats {} --nats-domain hub {}", leaf.url(), role(name));
        let worker = stack.worker(&flags("worker")).await;
        let site = stack.site("acme").await;
        let (pod, target) = (site.pod_with(PodSpec::behavior(Behavior::status(404))).await, site.target());
        stack.file("site.json", sized(1, 2 << 20));

        stack.cli(&format!("publish {target} site.json --wait {}", flags("admin"))).await.exits(1);
        pod.set(Behavior::Healthy);
        for words in ["dlq replay 1 --wait", "status", "doctor", &format!("check {target}")] {
            stack.cli(&format!("{words} {}", flags("ops"))).await.exits(0);
        }

        crate::connecting::client(&stack, &flags("admin")).await.exits(0);
        for name in ["admin", "worker"] {
            assert!(!stack.cli(&format!("doctor {}", flags(name))).await.exits(0).out.contains("is refused"));
        }

        assert!(pod.serves(sized(1, 2 << 20)) && !stack.record(&site).await.is_null());
        assert!(!worker.log().contains("Violation"), "{}", worker.log());
        stack.cli(&format!("dlq list {}", flags("admin"))).await.exits(2).says("NATS refused this user");

        let without_domain = format!("--nats {} {}", leaf.url(), role("worker"));
        let lost = Worker::spawn(&mut stack.run(&without_domain));
        lost.until_not_ready("JetStreamUnavailable", "--nats-domain").await;
        stack.cli(&format!("status --nats {} {}", leaf.url(), role("ops"))).await.exits(2).says("--nats-domain");
        if leaf_has_jetstream {
            let root = ConnectOptions::with_user_and_password("root".into(), "root".into());
            assert!(streams(&Stack::connected(stack.api.clone(), vec![leaf], root).await).await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_worker_on_the_hub_itself_may_name_its_domain() {
    let (stack, _leaf) = hub_and_leaf(false).await;
    let _worker = stack.worker("--nats-domain hub").await;

    stack.delivered(stack.publish(&stack.site("acme").await, 1).await).await;
}

#[tokio::test]
async fn a_stream_that_ops_made_is_refused_by_name_and_setting_until_it_is_gone() {
    for (made, words) in [
        (
            json!({ "name": DEAD, "subjects": ["decocast.dead.>"], "retention": "interest" }),
            "DECOCAST_DEAD has retention interest",
        ),
        (
            json!({ "name": PUBLISH, "subjects": ["decocast.publish.>"], "retention": "workqueue" }),
            "DECOCAST_PUBLISH has retention workqueue",
        ),
        (
            json!({ "name": "AUDIT", "subjects": ["decocast.*.eks.>"] }),
            "the subjects of the stream AUDIT overlap decocast.result.>",
        ),
    ] {
        let (stack, name) = (with_roles().await, text(&made["name"]));
        assert!(stack.js(&format!("STREAM.CREATE.{name}"), made.clone()).await["error"].is_null());
        let worker = Worker::spawn(&mut stack.run(&role("worker")));

        worker.until_not_ready("StreamUnsuitable", words).await;
        stack.cli(&format!("status {}", role("ops"))).await.exits(2).says(words);

        stack.js(&format!("STREAM.DELETE.{name}"), Value::Null).await;
        worker.until_ready().await;
    }
}

#[tokio::test]
async fn no_letter_is_lost_to_a_stream_that_becomes_unsuitable_later() {
    let (stack, worker) = Stack::running("--ack-wait 2s").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(503))).await;
    let sequence = stack.publish(&site, 1).await;
    stack.progress(sequence, "RETRYING", "NotificationFailed").await;

    stack.configure(DEAD, json!({ "retention": "interest" })).await;
    worker.until_not_ready("StreamUnsuitable", "retention interest").await;
    pod.set(Behavior::status(404));
    let invalid = stack.send(&site, json!({ "content": "" })).await;
    eventually("time for several tries has passed", async || worker.log().matches("cannot be used").count() > 8).await;
    stack.configure(DEAD, json!({ "retention": "limits" })).await;

    stack.dead(sequence, "NotificationFailed").await;
    stack.dead(invalid, "InvalidEvent").await;
    assert_eq!(stack.count(DEAD).await, 2);
}

/// Publishes until NATS refuses. Gives the sequences that it took, and the refusal.
async fn fill(stack: &Stack, site: &Site, size: usize) -> (Vec<u64>, CommandOutput) {
    let mut accepted = Vec::new();
    loop {
        stack.file("site.json", sized(accepted.len() as u64 + 1, size));
        match stack.cli(&format!("publish {} site.json -o json", site.target())).await {
            output if output.code == 0 => accepted.push(text(&output.json()["sequence"]).parse().unwrap()),
            refusal => return (accepted, refusal),
        }
    }
}

#[tokio::test]
async fn with_max_storage_a_publish_is_refused_and_every_accepted_one_is_finished() {
    let stack = limited("nats-server", "max_file_store: 12MB", "").await;
    let worker = stack.worker("--max-storage 12MiB --ack-wait 4s").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;

    for (store, size) in [("content", 1_100_000), ("publish", 300_000)] {
        let (accepted, refusal) = fill(&stack, &site, size).await;

        refusal.exits(2).says("NATS storage is full").says("its stream is at max_bytes");
        stack.at_rest().await;
        stack.accounts_for(accepted.iter().copied()).await;
        assert!(pod.serves(sized(accepted.len() as u64, size)));
        let used = format!(r#"decocast_storage_used_ratio{{store="{store}"}}"#);
        eventually("the gauge is past the alert's threshold", async || worker.metric(&used).await > Some(0.8)).await;
    }
    assert!(stack.messages(PUBLISH, ">", 0).await[0].sequence == 1, "no accepted event made room for another");
    assert_eq!(worker.status("/readyz").await, 200);
    stack.cli("status").await.exits(0).says("the stream DECOCAST_PUBLISH is 9");
    assert_eq!(
        [&config_of(&stack, RESULT).await["discard"], &config_of(&stack, STATE).await["discard"]],
        ["old", "new"]
    );
}

#[tokio::test]
async fn a_full_server_or_account_is_named_and_what_was_accepted_is_finished_once_there_is_room() {
    for (server, account, words) in [
        ("max_file_store: 4MB", "", "the server is at max_file_store"),
        ("", "max_file: 4MB", "the account is at its storage limit"),
    ] {
        let stack = limited("nats-server", server, account).await;
        stack.js("STREAM.CREATE.OTHER", json!({ "name": "OTHER", "subjects": ["other"] })).await;
        let worker = stack.worker("--ack-wait 2s").await;
        let site = stack.site("acme").await;
        let pod = site.pod_with(PodSpec::behavior(Behavior::Hold)).await;
        let sequence = stack.publish(&site, 1).await;
        pod.until_sent(1).await;

        for size in [500_000, 20_000, 500, 1] {
            let is_stored = async || {
                let answer = stack.client.request("other", vec![b' '; size].into()).await.unwrap();
                serde_json::from_slice::<Value>(&answer.payload).unwrap()["error"].is_null()
            };
            while is_stored().await {}
        }
        pod.set(Behavior::Healthy);
        pod.release();

        worker.until_not_ready("StorageFull", words).await;
        assert!(worker.metric("decocast_storage_refusals_total").await > Some(0.0));
        stack.cli(&format!("publish {} --stored", site.target())).await.exits(2).says(words);
        let says_so = async || stack.cli("status").await.err.contains(words);
        eventually("status says so too", says_so).await;
        stack.js("STREAM.PURGE.OTHER", Value::Null).await;
        stack.delivered(sequence).await;
        worker.until_ready().await;
    }
}

#[tokio::test]
async fn an_upload_that_fills_the_server_is_noticed_by_a_worker_that_has_nothing_to_do() {
    let stack = limited("nats-server", "max_file_store: 2MB", "").await;
    let worker = stack.worker("--ack-wait 2s").await;
    worker.until_metric(r#"decocast_storage_bytes{store="content"}"#, Some(0.0)).await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(4 << 20).collect();
    stack.file("site.json", json!({ "noise": noise }).to_string());

    stack.cli("publish a/b site.json").await.exits(2).says("the server is at max_file_store");

    worker.until_not_ready("StorageFull", "max_file_store").await;
}

#[tokio::test]
async fn content_that_fits_in_a_message_is_gzipped_and_goes_inline_while_the_bucket_is_full() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let mut fields = Vec::new();
    for (n, max_bytes) in [(1, -1), (2, 1)] {
        stack.configure("OBJ_decocast-content", json!({ "max_bytes": max_bytes })).await;
        let path = stack.file("site.json", sized(n, 50_000));

        stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
        let script = format!("tests/deno/publish_file.ts {} {}", site.target(), path.display());
        CommandOutput::of(&mut stack.deno(process::root(), &script), b"").await.exits(0);
        stack.until_versions_are_saved().await;
    }
    for event in stack.messages(PUBLISH, "decocast.publish.>", 0).await {
        let event: Value = serde_json::from_slice(&event.payload).unwrap();
        fields.extend(["object", "content"].into_iter().filter(|field| event[field].is_string()));
    }
    assert_eq!(fields, ["object", "object", "content", "content"]);
}
