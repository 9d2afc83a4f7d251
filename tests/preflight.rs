//! Finding a failure before a publish meets it: `check`, `audit` and the webhook.

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use testbed::{certs::Authority, site::VARIABLE, *};

#[tokio::test]
async fn check_says_hot_swap_only_with_a_token_and_changes_nothing() {
    let (stack, _worker) = Stack::running("").await;
    let check = async |site: &Site, code: i32| {
        stack.cli(&format!("check {} -o json", site.target())).await.exits(code).json()[0].take()
    };
    let (good, bad) = (stack.site("good").await, stack.site("bad").await);
    good.deploy(&PodSpec::tokenless(), true).await;
    good.deploy(&PodSpec { revision: 2, ..PodSpec::default() }, true).await;
    bad.deploy(&PodSpec::tokenless(), false).await;

    let asleep = check(&good, 0).await;
    assert_eq!(
        (&asleep["verdict"], &asleep["revisions"]),
        (&json!("VERDICT_HOT_SWAP"), &json!([{ "name": "good-site-00002", "service": "good-site", "hasToken": true }]))
    );
    let asleep = check(&bad, 1).await;
    assert_eq!((&asleep["verdict"], &asleep["reason"]), (&json!("VERDICT_FULL_DEPLOY"), &json!("MissingReloadToken")));

    let (served, refusing) = (
        good.pod_with(PodSpec { revision: 2, ..PodSpec::default() }).await,
        bad.pod_with(PodSpec::tokenless().unlabelled()).await,
    );
    stack.delivered(stack.publish(&good, 1).await).await;
    let resource = good.resource().await;
    let pod = json!({ "name": served.name, "answer": "Accepted", "httpStatus": 400, "revision": revision(content(1).as_bytes()), "sync": "SYNC_CURRENT" });
    assert_eq!(check(&good, 0).await["pods"], json!([pod]));
    stack
        .cli(&format!("check {}", bad.target()))
        .await
        .exits(1)
        .says("eks: full deploy")
        .says(&format!("{}  MissingReloadToken  401", refusing.name));
    assert_eq!(served.uploads(), 1, "a check sends no content");
    served.set(Behavior::status(401));
    assert_eq!(check(&good, 1).await["reason"], "TokenRejected");
    assert_eq!((served.history(), good.resource().await), (vec![1], resource));
}

#[tokio::test]
async fn check_compares_each_pod_with_what_is_wanted_or_else_the_stored_copy_and_only_strict_exits_by_it() {
    let (stack, _worker) = Stack::running("--catch-up 0s").await;
    let site = stack.site_at("acme", "one").await;
    site.reconcile(content(2)).await;
    let sent = site.pod().await;
    stack.delivered(stack.publish(&site, 1).await).await;
    let equal = PodSpec::booting(r#"{"site":{"title":"Shop"},"n":1}"#);
    let mut pods = Vec::new();
    for spec in [
        equal,
        PodSpec::booting(&content(2)),
        PodSpec::behavior(Behavior::Nameless),
        PodSpec::behavior(Behavior::HidesContent(404)),
    ] {
        pods.push(site.pod_with(spec).await);
    }
    let check = format!("check {}", site.target());
    let syncs = async || {
        let reply = stack.cli(&format!("{check} -o json")).await.exits(0).json()[0].take();
        let sync_of = |pod: &Pod| {
            reply["pods"].as_array().unwrap().iter().find(|it| it["name"] == pod.name).unwrap()["sync"].clone()
        };
        std::iter::once(&sent).chain(&pods).map(sync_of).collect::<Vec<_>>()
    };

    assert_eq!(syncs().await, ["SYNC_CURRENT", "SYNC_CURRENT", "SYNC_STALE", "SYNC_UNKNOWN", "SYNC_UNKNOWN"]);
    stack.cli(&format!("{check} --strict")).await.exits(1).says("hot swap").says("stale");
    site.set_commit("two").await;
    assert_eq!(syncs().await, ["SYNC_STALE", "SYNC_STALE", "SYNC_CURRENT", "SYNC_UNKNOWN", "SYNC_UNKNOWN"]);
}

#[tokio::test]
async fn check_says_unknown_rather_than_guess() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let worker = stack.worker(&proxy.flag()).await;
    let site = stack.site("acme").await;
    let unknown = async |site: &Site, reason: &str| {
        drop(stack.cli(&format!("check {}", site.target())).await.exits(2).says(&format!("unknown ({reason})")))
    };

    unknown(&stack.site_without_decofile("absent"), "DecofileNotFound").await;
    unknown(&site, "NoRevision").await;
    site.deploy(&PodSpec::default(), true).await;
    for lookup in ["/decofiles/", "/pods?", "/services?", "/revisions?"] {
        proxy.fail(lookup, KubeFault::Status(500));
        unknown(&site, "KubernetesUnavailable").await;
    }
    worker.stop().await;
    unknown(&site, "NoAnswer").await;
}

#[tokio::test]
async fn audit_finds_the_revisions_that_would_fail_with_read_rights_alone() {
    let mut stack = Stack::new().await;
    stack.api.kubectl(&["apply", "-f", "deploy/components/audit/role.yaml"]).await;
    stack.api.kubectl(&["create", "serviceaccount", "auditor", "-n", &stack.namespace]).await;
    let account = format!("--serviceaccount={}:auditor", stack.namespace);
    stack.api.kubectl(&["create", "clusterrolebinding", "auditor", "--clusterrole=decocast-audit", &account]).await;
    stack.kubeconfig = stack.api.kubeconfig(
        stack.folder.path(),
        stack.api.kubectl(&["create", "token", "auditor", "-n", &stack.namespace]).await.0.trim(),
    );
    let audit = format!("audit -n {}", stack.namespace);

    let mended = stack.site("mended").await;
    mended.deploy(&PodSpec::tokenless(), true).await;
    mended.deploy(&PodSpec { revision: 2, ..PodSpec::default() }, true).await;
    let podless = stack.site_without_decofile("podless");
    podless.create(json!({ "target": "tanstack-kv" })).await;
    podless.deploy(&PodSpec::tokenless(), true).await;
    // More retired revisions than fit in a page, sorted before the ones that matter.
    let retired = async |n: u32| {
        let labels = json!({ site::ID: "mended", "serving.knative.dev/service": mended.service() });
        let revision = json!({ "apiVersion": "serving.knative.dev/v1", "kind": "Revision", "metadata": { "name": format!("a-{n}"), "labels": labels } });
        stack.api.create(&mended.knative("revisions"), &revision).await;
    };
    futures::stream::iter(0..510).for_each_concurrent(16, retired).await;
    stack.cli(&audit).await.exits(0).says("Found 1 revision taking publishes");

    stack.site("asleep").await.deploy(&PodSpec::tokenless(), true).await;
    let unlabelled = stack.site("unlabelled").await;
    unlabelled.deploy(&PodSpec::tokenless(), false).await;
    let _pods =
        [unlabelled.pod_with(PodSpec::tokenless().unlabelled()).await, mended.pod_with(PodSpec::tokenless()).await];
    let in_secret = json!([{ "name": VARIABLE, "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }]);
    stack.site("secret").await.deploy(&PodSpec { env: Some(in_secret), ..PodSpec::default() }, true).await;

    let findings = stack.cli(&format!("{audit} -o json")).await.exits(1).json();
    let found: Vec<String> = findings
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {} {}", text(&it["revision"]), text(&it["reason"]), it["running"]))
        .collect();
    let expected = [
        "asleep-site-00001 MissingReloadToken false",
        "mended-site-00001 MissingReloadToken true",
        "secret-site-00001 TokenUnreadable false",
        "unlabelled-site-00001 MissingReloadToken true",
    ];
    assert_eq!(found, expected);
    stack.cli("audit").await.exits(1).says("asleep-site-00001");
    stack.kubeconfig = stack.api.kubeconfig(stack.folder.path(), "stranger");
    stack.cli(&audit).await.exits(2).says("RBAC");
}

#[tokio::test]
async fn audit_finds_decofiles_that_share_a_deployment_id() {
    let stack = Stack::new().await;
    stack.site("acme").await;
    stack.site("other").await;
    stack.site_without_decofile("twin").create(json!({ "deploymentId": "acme" })).await;

    let output =
        stack.cli(&format!("audit -n {} -o json", stack.namespace)).await.exits(1).says("share a deployment id");

    let found = output.json();
    let found: Vec<_> = found
        .as_array()
        .unwrap()
        .iter()
        .map(|it| ["decofile", "deploymentId", "reason"].map(|field| text(&it[field])))
        .collect();
    assert_eq!(found, [["acme", "acme", "SharedDeploymentId"], ["twin", "acme", "SharedDeploymentId"]]);
}

#[tokio::test]
async fn the_webhook_warns_through_the_api_server_always_admits_and_reloads_its_certificate() {
    let (stack, ip, authority) = (Stack::new().await, address(), Authority::new());
    authority.issue(stack.folder.path(), "tls", &ip.to_string());
    let webhook = Worker::start(
        &mut stack.command(&format!("webhook --tls-listen {ip}:18443 --tls-cert tls.crt --tls-key tls.key")),
    )
    .await;
    let url = format!("https://{ip}:18443/validate");
    let manifest = stack
        .api
        .kubectl(&[
            "create",
            "--dry-run=client",
            "-o=jsonpath={.webhooks}",
            "-f",
            "deploy/components/webhook/webhook.yaml",
        ])
        .await
        .0;
    let mut hooks: Value = serde_json::from_str(&manifest).unwrap();
    assert_eq!(hooks[0]["failurePolicy"], "Ignore");
    hooks[0]["clientConfig"] = json!({ "url": url, "caBundle": STANDARD.encode(authority.pem()) });
    hooks[0]["namespaceSelector"] = json!({ "matchLabels": { "kubernetes.io/metadata.name": stack.namespace } });
    let configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    stack.api.create(configurations, &json!({ "metadata": { "name": stack.namespace }, "webhooks": hooks })).await;
    let warnings = async |service: Value| {
        let path = stack.file("service.json", service.to_string());
        stack.api.kubectl(&["create", "-n", &stack.namespace, "--validate=false", "-f", path.to_str().unwrap()]).await.1
    };
    let service =
        |spec: PodSpec| stack.site_without_decofile(&format!("s{}", fastrand::u32(..))).service_object(&spec, true);

    eventually("the API server calls the webhook", async || {
        warnings(service(PodSpec::tokenless())).await.contains("MissingReloadToken")
    })
    .await;
    let mut not_asking = service(PodSpec::tokenless());
    not_asking["metadata"]["annotations"] = json!({});
    assert_eq!([warnings(service(PodSpec::default())).await, warnings(not_asking).await], ["", ""]);
    assert_eq!(webhook.metric("decocast_webhook_warnings_total").await, Some(1.0));
    webhook.until_logged(&format!("service={}/s", stack.namespace)).await;

    let post = async |authority: &Authority, method: Method, body: String| {
        let client = http_client()
            .tls_certs_only([reqwest::Certificate::from_pem(authority.pem().as_bytes()).unwrap()])
            .build()
            .unwrap();
        let response = client.request(method, &url).body(body).send().await.ok()?.error_for_status().unwrap();
        Some(serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["response"].take())
    };
    for (method, body, uid) in [
        (Method::POST, "garbage", ""),
        (Method::GET, "", ""),
        (Method::POST, r#"{"request":{"uid":"u1","object":{"spec":7}}}"#, "u1"),
    ] {
        assert_eq!(
            post(&authority, method, body.into()).await.unwrap(),
            json!({ "uid": uid, "allowed": true, "warnings": [] })
        );
    }
    stack.file("tls.key", "half written");
    webhook.until_logged("keeping the old certificate").await;
    assert!(post(&authority, Method::POST, "[".repeat(1 << 20)).await.is_some());
    let next = Authority::new();
    next.issue(stack.folder.path(), "tls", &ip.to_string());
    until("the new certificate is served", async || post(&next, Method::POST, String::new()).await).await;

    webhook.stop().await;
    assert_eq!(warnings(service(PodSpec::tokenless())).await, "");
}
