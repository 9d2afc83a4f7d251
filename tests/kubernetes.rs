//! Kubeconfigs, credentials, proxies and connections to the API server, as teams have them.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, time::Instant};

use serde_json::{Value, json};
use testbed::{api::WORKER, relay::Relay, *};

/// The worker's kubeconfig, with a change.
fn edited(stack: &Stack, name: &str, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut config: Value = serde_json::from_slice(&std::fs::read(&stack.kubeconfig).unwrap()).unwrap();
    edit(&mut config);
    stack.file(name, config.to_string())
}

/// Has the kubeconfig reach the API server under another address.
fn via(stack: &Stack, config: &mut Value, server: String) {
    let cluster = &mut config["clusters"][0]["cluster"];
    cluster["server"] = server.into();
    cluster["tls-server-name"] = stack.api.cluster.url.trim_start_matches("https://").split(':').next().into();
}

/// Writes the kubeconfig `exec`, whose plugin prints the token in the file `token`, after it has run the file `before`.
fn with_plugin(stack: &Stack) {
    let script = r#"#!/bin/sh
cd "$FOLDER" && . ./before
printf '{"kind":"ExecCredential","status":{"token":"%s"%s}}' "$(cat token)" "$MORE"
"#;
    std::fs::set_permissions(stack.file("plugin", script), PermissionsExt::from_mode(0o755)).unwrap();
    stack.file("before", "");
    stack.file("token", WORKER);
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "interactiveMode": "Never",
        "env": [{ "name": "FOLDER", "value": stack.folder.path() }],
    });
    edited(stack, "exec", |config| config["users"][0]["user"] = json!({ "exec": plugin }));
}

#[tokio::test]
async fn a_new_pod_is_noticed_soon_after_every_connection_has_gone_silent() {
    let stack = Stack::new().await;
    let relay = Relay::plain(&stack.api).await;
    edited(&stack, "relayed", |config| via(&stack, config, format!("https://{}", relay.address)));
    let _worker = stack.worker("--kubeconfig relayed").await;
    let shops = Shops::open(&stack, 12, 1, PodSpec::default).await;
    shops.round(&stack).await;
    stack.at_rest().await;

    relay.silence();
    let (since, pod) = (Instant::now(), shops.shops[0].site.pod().await);

    pod.until_serves(content(1)).await;
    // The watch gives up after 25 s. Trying the pool's other connections one by one would take minutes.
    assert!(since.elapsed() < ms(60_000));
}

#[tokio::test]
async fn a_plugins_token_is_loaded_again_when_it_is_refused_and_readyz_says_so_meanwhile() {
    let stack = Stack::new().await;
    with_plugin(&stack);
    stack.file("token", "s3cret-revoked");
    let worker = Worker::spawn(&mut stack.run("--kubeconfig exec --kube-timeout 2s"));
    worker.until_not_ready("KubernetesRefused", "401").await;

    stack.file("before", "exit 3");
    worker.until_not_ready("KubernetesRefused", "plugin failed (exit status: 3)").await;
    stack.file("before", "sleep 1000");
    worker.until_not_ready("KubernetesRefused", "did not end within --kube-timeout (2s)").await;
    stack.file("token", WORKER);
    stack.file("before", "");

    worker.until_ready().await;
    let site = stack.site("acme").await;
    stack.delivered(stack.publish(&site, 1).await).await;
    site.pod().await.until_serves(content(1)).await;
}

#[tokio::test]
async fn a_plugin_runs_once_for_a_command_and_again_before_its_token_expires() {
    let stack = Stack::new().await;
    with_plugin(&stack);
    let runs = || std::fs::read_to_string(stack.folder.path().join("runs")).unwrap().lines().count();
    stack.file("before", "echo run >>runs");

    stack.cli("audit -n empty --kubeconfig exec").await.exits(0);
    assert_eq!(runs(), 1);

    stack.file("before", format!(r#"echo run >>runs; MORE=',"expirationTimestamp":"{}"'"#, jiff::Timestamp::now()));
    let _worker = stack.worker("--kubeconfig exec").await;
    eventually("the plugin has run again", async || runs() > 2).await;
}

#[tokio::test]
async fn a_plugin_that_hangs_is_ended_together_with_what_it_started() {
    let stack = Stack::new().await;
    with_plugin(&stack);
    stack.file("before", "sleep 1000");

    // The output ends only when `sleep`, which shares it, has ended too.
    stack.cli("audit --kubeconfig exec --kube-timeout 1s").await.exits(2).says("did not end within --kube-timeout");
}

#[tokio::test]
async fn a_worker_without_its_role_or_the_crd_says_so_and_recovers() {
    let stack = Stack::on(Api::bare().await, vec![Nats::start().await]).await;
    let worker = Worker::spawn(&mut stack.run(""));

    worker.until_not_ready("KubernetesRefused", "403 Forbidden when asked to list Decofiles").await;
    stack.api.kubectl(&["apply", "-f", "deploy/base/namespace.yaml", "-f", "deploy/base/rbac.yaml"]).await;
    worker.until_not_ready("DecofileCrdMissing", "no Decofile CRD").await;
    stack.api.kubectl(&["apply", "-f", "deploy/sandbox/crds.json"]).await;

    worker.until_ready().await;
}

#[tokio::test]
async fn a_kubeconfig_works_as_under_kubectl_or_the_error_names_the_file_and_the_cause() {
    let stack = Stack::new().await;
    stack.file("token", format!("{WORKER}\n"));
    let with_token_file =
        edited(&stack, "file", |it| it["users"][0]["user"] = json!({ "token": "", "tokenFile": "token" }));
    let first = stack.file("first", "current-context: \"\"\n");
    let list = format!("/nonexistent/config:{}:{}", first.display(), with_token_file.display());
    CommandOutput::of(stack.command("audit -n empty").env("KUBECONFIG", list), b"").await.exits(0);

    type Edit = fn(&mut Value);
    let cases: [(Edit, &str); 9] = [
        (|it| it["current-context"] = "".into(), "it has no current-context. With --context, choose from: testbed"),
        (|it| it["current-context"] = "gone".into(), "it has no context gone"),
        (|it| it["contexts"][0]["context"]["cluster"] = "gone".into(), "names the cluster gone"),
        (|it| it["clusters"][0]["cluster"]["server"] = "127.0.0.1:1".into(), "does not start with https://"),
        (
            |it| it["clusters"][0]["cluster"]["certificate-authority-data"] = "YWJj\nYWJj".into(),
            "certificate-authority-data is not base64 on one line",
        ),
        (
            |it| it["clusters"][0]["cluster"]["proxy-url"] = "ftp://u:s3cret@127.0.0.1:1".into(),
            "its proxy does not start",
        ),
        (|it| it["users"][0]["user"]["client-certificate"] = "gone.crt".into(), "gone.crt, which cannot be read"),
        (
            |it| it["users"][0]["user"] = json!({ "auth-provider": { "name": "azure" } }),
            "azure auth plugin is not supported",
        ),
        (|it| it["users"][0]["user"] = "s3cret".into(), "line 1, column"),
    ];
    for (edit, cause) in cases {
        let path = edited(&stack, "broken", edit);
        let output = CommandOutput::of(stack.command("audit").env("KUBECONFIG", &path), b"").await;
        output.exits(2).says(&format!("{} is not a usable kubeconfig", path.display())).says(cause);
    }
    stack.file("twice", "users:\n- name: a\n  user:\n    token: s3cret\n    token: s3cret\n");
    stack.cli("audit --kubeconfig twice").await.exits(2).says("line 5").says("the key token is there twice");
}

#[tokio::test]
async fn audit_covers_each_context_and_goes_on_past_one_that_fails() {
    let stack = Stack::new().await;
    stack.site("acme").await.deploy(&PodSpec::tokenless(), true).await;
    edited(&stack, "several", |config| {
        config["current-context"] = "down".into();
        let down = json!({ "name": "down", "cluster": { "server": format!("http://{}:1", address()) } });
        config["clusters"].as_array_mut().unwrap().push(down);
        let context = |name, cluster| json!({ "name": name, "context": { "cluster": cluster, "user": "testbed" } });
        config["contexts"] = json!([context("eks", "testbed"), context("gke", "testbed"), context("down", "down")]);
    });
    let audit = async |flags: &str| stack.cli(&format!("audit --kubeconfig several {flags}")).await;

    let all = audit(&format!("-n {} --context eks --context down --context gke -o json", stack.namespace)).await;

    let found = all.exits(1).says("down was not audited").json();
    assert_eq!(found.as_array().unwrap().iter().map(|it| text(&it["context"])).collect::<Vec<_>>(), ["eks", "gke"]);
    audit(&format!("-n {} --context eks --context gke", stack.namespace)).await.exits(1).says("CONTEXT");
    audit("-n empty --context eks --context down").await.exits(2);
    audit("-n empty --context eks").await.exits(0);
    audit("--context mars").await.exits(2).says("choose from: eks, gke, down");
    let _worker = stack.worker("--kubeconfig several --context gke").await;
    stack.cli("run --cluster a --context eks --context gke").await.exits(2).says("more than one --context");
}

#[tokio::test]
async fn the_api_server_is_reached_through_its_proxy_and_pods_never_are() {
    let stack = Stack::new().await;
    let proxy = Relay::http_proxy(&stack.api).await;
    let (url, nowhere) = (format!("http://{}", proxy.address), format!("https://{}:1", address()));
    edited(&stack, "proxied", |config| {
        via(&stack, config, nowhere);
        config["clusters"][0]["cluster"]["proxy-url"] = url.clone().into();
    });
    // The proxy answers for this name, so it is never looked up.
    edited(&stack, "remote", |config| via(&stack, config, "https://kubernetes.invalid".into()));
    let with_variable = async |words: &str| CommandOutput::of(stack.command(words).env("HTTPS_PROXY", &url), b"").await;

    with_variable("audit -n empty").await.exits(0);
    assert_eq!(proxy.connections(), 0, "like kubectl, it reaches loopback directly");
    with_variable("audit -n empty --kubeconfig remote").await.exits(0);
    stack.cli("audit -n empty --kubeconfig proxied").await.exits(0);

    // This proxy would lead a pod's request to the API server.
    let _worker = stack.worker("--kubeconfig proxied").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    stack.delivered(stack.publish(&site, 1).await).await;
    assert!(pod.serves(content(1)));
}
