//! What is in `deploy/` and `docker-compose.yml`.

use std::{collections::BTreeSet, fs};

use reqwest::Method;
use serde_json::{Value, json};
use testbed::{process::root, *};

/// The objects in some YAML.
pub async fn objects_of(stack: &Stack, yaml: &str) -> Vec<Value> {
    let file = stack.file("built.yaml", yaml);
    let json =
        stack.api.kubectl(&["annotate", "--local", "built=yes", "-o", "json", "-f", file.to_str().unwrap()]).await.0;
    serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
}

/// The base under an overlay, as kustomize builds it.
pub async fn with_overlay(stack: &Stack, mut overlay: Value) -> Vec<Value> {
    let link = stack.folder.path().join("deploy");
    if !link.exists() {
        std::os::unix::fs::symlink(root().join("deploy"), link).unwrap();
    }
    overlay["resources"] = json!(["../deploy/base"]);
    let overlay = stack.file("overlay/kustomization.yaml", overlay.to_string());
    objects_of(stack, &stack.api.kubectl(&["kustomize", overlay.parent().unwrap().to_str().unwrap()]).await.0).await
}

async fn everything(stack: &Stack) -> Vec<Value> {
    let components = ["webhook", "console", "events", "audit", "prometheus", "redeploy"]
        .map(|name| format!("../deploy/components/{name}"));
    with_overlay(stack, json!({ "components": components })).await
}

fn strings(value: &Value) -> Vec<&str> {
    value.as_array().into_iter().flatten().map(text).collect()
}

#[tokio::test]
async fn the_manifests_apply_and_their_worker_delivers_with_no_more_rights_than_it_needs() {
    let stack = Stack::new().await;
    let (applied, warnings) = stack.api.kubectl(&["apply", "-k", "deploy/base"]).await;
    assert!(
        !applied.contains("webhook") && warnings.is_empty(),
        "no component is on, and the pod is restricted: {warnings}"
    );
    let mut builtin = everything(&stack).await;
    builtin.retain(|object| !["cert-manager.io/v1", "monitoring.coreos.com/v1"].contains(&text(&object["apiVersion"])));
    let list = stack.file("list.json", json!({ "apiVersion": "v1", "kind": "List", "items": builtin }).to_string());
    assert_eq!(stack.api.kubectl(&["apply", "--dry-run=server", "-f", list.to_str().unwrap()]).await.1, "");

    let pod = stack.api.get("/apis/apps/v1/namespaces/decocast/deployments/decocast").await["spec"]["template"]["spec"]
        .take();
    let container = &pod["containers"][0];
    let args = strings(&container["args"]);
    let drain: u64 =
        args.iter().find_map(|arg| arg.strip_prefix("--drain-timeout=")?.strip_suffix('s')?.parse().ok()).unwrap();
    assert!(pod["terminationGracePeriodSeconds"].as_u64() > Some(drain + 5));
    let settings = stack
        .api
        .get(&format!(
            "/api/v1/namespaces/decocast/configmaps/{}",
            text(&container["envFrom"][0]["configMapRef"]["name"])
        ))
        .await;
    let token = stack
        .api
        .kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", "decocast"])
        .await
        .0
        .trim()
        .to_owned();
    let mut command = stack.command(&args.join(" "));
    command.envs(settings["data"].as_object().unwrap().iter().map(|(name, value)| (name, text(value))));
    let worker = Worker::start(
        command.env("NATS_URL", stack.nats_url()).env("KUBECONFIG", stack.api.kubeconfig(stack.folder.path(), &token)),
    )
    .await;
    let site = stack.site("acme").await;
    site.deploy(&PodSpec::default(), true).await;
    let served = site.pod().await;

    let shop = storefront::storefront("Shop").to_string();
    stack.delivered(stack.publish_object(&site, &shop).await).await;

    assert!(served.serves(shop));
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(worker.status(text(&container[probe]["httpGet"]["path"])).await, 200);
    }
    let (core, service) =
        (format!("/api/v1/namespaces/{}", site.namespace), format!("{}/{}", site.knative("services"), site.service()));
    for (method, path) in [
        (Method::GET, format!("{core}/secrets")),
        (Method::GET, format!("{core}/secrets/any")),
        (Method::GET, format!("{core}/configmaps")),
        (Method::POST, site.knative("services")),
        (Method::PATCH, service.clone()),
        (Method::PUT, service.clone()),
        (Method::DELETE, service),
        (Method::PATCH, site.path()),
        (Method::DELETE, served.path.clone()),
    ] {
        assert_eq!(stack.api.call_as(&token, method.clone(), &path, Some(&json!({}))).await.0, 403, "{method} {path}");
    }
}

#[tokio::test]
async fn alerts_fire_when_they_should_and_every_metric_that_is_named_exists() {
    let (stack, worker) = Stack::running("").await;
    let rules =
        everything(&stack).await.into_iter().find(|object| object["kind"] == "PrometheusRule").unwrap()["spec"].take();
    stack.file("rules.json", rules.to_string());
    let cases = stack.file("alerts.yaml", fs::read(root().join("tests/alerts.yaml")).unwrap());
    CommandOutput::of(process::isolated(tool("promtool")).args(["test", "rules"]).arg(cases), b"").await.exits(0);

    let read = |path: &str| fs::read_to_string(root().join(path)).unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let alert = text(&rule["alert"]);
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", alert.to_lowercase()));
        assert!(read("docs/runbook.md").contains(&format!("### {alert}\n")), "{alert}");
    }
    let dashboard: Value = serde_json::from_str(&read("deploy/dashboard.json")).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<Value> = queries
        .map(|query| json!({ "record": "panel", "expr": text(&query["expr"]).replace("$__rate_interval", "5m") }))
        .collect();
    let panels = stack.file("panels.json", json!({ "groups": [{ "name": "panels", "rules": queries }] }).to_string());
    CommandOutput::of(process::isolated(tool("promtool")).args(["check", "rules", "--lint=none"]).arg(panels), b"")
        .await
        .exits(0);

    let site = stack.site("acme").await;
    stack.delivered(stack.publish(&site, 1).await).await;
    let _stale = site.pod_with(PodSpec::behavior(Behavior::Ignore)).await;
    stack.send(&site, json!({ "content": {} })).await;
    let labels = format!(r#"namespace="{}",decofile="acme""#, stack.namespace);
    worker.until_metric(&format!(r#"decocast_site_dead_letters{{{labels},reason="InvalidEvent"}}"#), Some(1.0)).await;
    worker.until_metric(&format!("decocast_site_stale_pods{{{labels}}}"), Some(1.0)).await;
    let in_time = r#"decocast_publish_latency_seconds_bucket{le="5.0",outcome="delivered"}"#;
    assert!(worker.metric(in_time).await.is_some(), "the rules count on this bucket");
    let scraped = until("the gauge is there", async || {
        Some(worker.metrics().await).filter(|all| all.contains("decocast_pods_notified{"))
    })
    .await;
    let names = |text: &str| -> BTreeSet<String> {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("decocast_"))
            .map(Into::into)
            .collect()
    };
    let series = names(&scraped.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"));
    let named = names(&format!("{rules}{dashboard}"));
    assert!(named.len() > 8 && named.is_subset(&series), "{:?}", named.difference(&series));
    let family = |name: &String| {
        ["_bucket", "_sum", "_count"].iter().find_map(|part| name.strip_suffix(part)).unwrap_or(name).to_owned()
    };
    let mut documented = names(&read("docs/reference.md"));
    documented.retain(|name| !name.starts_with("decocast_webhook_"));
    assert_eq!(documented, series.iter().map(family).collect());
}

/// No container engine is needed: each service's own command runs natively, with its hosts and folders replaced.
#[tokio::test]
async fn the_compose_file_is_valid_and_its_commands_deliver_a_publish() {
    let config = CommandOutput::of(
        process::isolated(tool("docker-compose")).args(["config", "--format", "json"]).current_dir(root()),
        b"",
    )
    .await
    .exits(0)
    .json();
    let (folder, ip, jaeger) = (tempfile::tempdir().unwrap(), address().to_string(), jaeger::Jaeger::start().await);
    let native = |service: &str, program: std::path::PathBuf| {
        let here = |text: &str| {
            let hosts = ["//etcd:", "//kubernetes:", "//nats:"]
                .iter()
                .fold(text.to_owned(), |text, host| text.replace(host, &format!("//{ip}:")));
            let text = hosts.replace("http://jaeger:4318", &jaeger.variables(false)[0].1).replace("0.0.0.0", &ip);
            let shared = folder.path().display().to_string();
            text.replace("/shared", &shared)
                .replace("/data", &format!("{shared}/{service}"))
                .replace("/sandbox/", "deploy/sandbox/")
        };
        let (service, mut command) = (&config["services"][service], process::isolated(program));
        command.args(strings(&service["command"]).into_iter().map(here)).current_dir(root());
        command.envs(
            service["environment"].as_object().into_iter().flatten().map(|(name, value)| (name, here(text(value)))),
        );
        command.env("DENO_DIR", folder.path().join("deno")).env("DENO_NO_UPDATE_CHECK", "1");
        command
    };
    assert_eq!(config["services"]["worker-1"], config["services"]["worker-2"]);

    CommandOutput::of(&mut native("secrets", tool("deno")), b"").await.exits(0);
    let services = [("nats", "nats-server"), ("etcd", "etcd"), ("kubernetes", "kube-apiserver"), ("site", "deno")];
    let mut running = services.map(|(service, program)| Process::spawn(&mut native(service, tool(program))));
    let site = format!("http://{ip}:8000/");
    let healthy = async || {
        running.iter_mut().for_each(|process| assert!(!process.has_ended(), "{}", process.log()));
        get(&site).await.is_some()
    };
    eventually("the site is healthy", healthy).await;
    let _worker = Process::spawn(&mut native("worker-1", worker::binary()));
    eventually("the worker is ready", async || {
        get(&format!("http://{ip}:9090/readyz")).await.is_some_and(|(status, _)| status == 200)
    })
    .await;

    let mut publish = process::isolated(worker::binary());
    publish.args(["publish", "sites-demo/shop", "-", "--wait", "-o", "json"]).env("NATS_URL", format!("{ip}:4222"));
    let shop = storefront::storefront("Shop").to_string();
    let published = CommandOutput::of(&mut publish, shop.as_bytes()).await.exits(0).json();

    assert_eq!(get(&site).await.unwrap().1, shop);
    let _console = Process::spawn(&mut native("console", worker::binary()));
    let token = fs::read_to_string(folder.path().join("console-token")).unwrap();
    let listed = async || {
        let request = testbed::http_client().build().unwrap().get(format!("http://{ip}:8080/api/v1/sites"));
        Some(request.bearer_auth(&token).send().await.ok()?.text().await.ok()?)
            .filter(|sites| sites.contains("sites-demo"))
    };
    until("the console lists the site", listed).await;
    jaeger.spans(text(&published["traceId"]), &["send result: delivered"]).await;
}
