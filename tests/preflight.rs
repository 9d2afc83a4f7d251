//! Finding a failure before a publish meets it: `check`, `audit` and the webhook.

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use testbed::{certs::Authority, site::VARIABLE, stack::*, storefront::*, *};

use crate::undo::found_shop;

/// Asks the workers of eks as any client would. Each header's name lacks its `Decocast-`.
pub async fn ask(stack: &Stack, site: &Site, headers: &[(&str, &str)]) -> Value {
    let mut map = async_nats::HeaderMap::new();
    headers.iter().for_each(|(name, value)| map.insert(format!("Decocast-{name}"), *value));
    let request = async_nats::Request::new().headers(map).timeout(Some(PATIENCE));
    let reply = stack.client.send_request(format!("decocast.check.eks.{}", site.tokens()), request).await.unwrap();
    serde_json::from_slice(&reply.payload).unwrap()
}

pub async fn until_wanted(stack: &Stack, site: &Site, content: &str) {
    let revision = revision(content.as_bytes());
    let is_wanted = async || ask(stack, site, &[("Ask", "wanted")]).await["wanted"]["revision"] == revision;
    eventually("the content is wanted", is_wanted).await;
}

#[tokio::test]
async fn versions_and_contents_come_in_parts_that_fit_a_message_also_once_the_decofile_is_deleted() {
    let nats = Nats::configured("nats-server", address(), "max_payload: 64KB").await;
    let stack = Stack::on(Api::shared().await, vec![nats]).await;
    let _worker = stack.worker("--guard off").await;
    let (site, stored) = (stack.site_at("acme", "one").await, sized(0, 3 << 20));
    site.reconcile(&stored).await;
    until_wanted(&stack, &site, &stored).await;
    for n in 1..=20 {
        stack.delivered(stack.send(&site, json!({ "content": content(n), "note": "🛒".repeat(1000) })).await).await;
    }
    let read = async |headers: &[(&str, &str)]| {
        let (mut whole, mut parts) = (Vec::new(), 0);
        loop {
            let offset = whole.len().to_string();
            let part = ask(&stack, &site, &[headers, &[("Offset", &offset)]].concat()).await["content"].take();
            let gzip = STANDARD.decode(text(&part["gzip"])).unwrap();
            assert!(std::io::copy(&mut flate2::read::GzDecoder::new(&*gzip), &mut whole).unwrap() > 0);
            parts += 1;
            if text(&part["size"]).parse() == Ok(whole.len()) {
                assert_eq!(part["revision"], revision(&whole));
                return (String::from_utf8(whole).unwrap(), parts > 1);
            }
        }
    };

    assert!(read(&[("Ask", "stored")]).await == (stored.clone(), true));
    assert_eq!(read(&[("Ask", "content")]).await, (content(20), false));
    let dry_run = stack.cli(&format!("publish {} --stored --dry-run -o json", site.target())).await.json();
    assert_eq!(
        (&dry_run["added"][0], &dry_run["expect"]),
        (&json!("pages-0"), &json!(revision(content(20).as_bytes())))
    );
    site.delete().await;

    assert!(read(&[("Ask", "content"), ("Revision", &revision(stored.as_bytes()))]).await == (stored.clone(), true));
    let first = ask(&stack, &site, &[("Ask", "versions")]).await["versions"].take();
    let listed = first["versions"].as_array().unwrap();
    let before = text(&listed.last().unwrap()["number"]);
    let rest = ask(&stack, &site, &[("Ask", "versions"), ("Before", before)]).await["versions"].take();
    let sequences: Vec<&str> =
        listed.iter().chain(rest["versions"].as_array().unwrap()).map(|version| text(&version["sequence"])).collect();
    assert_eq!(sequences, (1..=20).rev().map(|n| n.to_string()).chain([String::new()]).collect::<Vec<_>>());
    assert_eq!((&first["hasMore"], &rest["hasMore"]), (&json!(true), &json!(false)));
    assert_eq!(stack.cli(&format!("get {} 1", site.target())).await.exits(0).out, content(1));
    for (header, value, cause) in [
        ("Revision", "0b1aca79", "64 hex digits"),
        ("Revision", &"0".repeat(64), "no longer kept"),
        ("Offset", "-1", "whole number"),
    ] {
        let reply = ask(&stack, &site, &[("Ask", "content"), (header, value)]).await;
        assert!(reply["content"].is_null() && text(&reply["message"]).contains(cause), "{reply}");
    }
}

#[tokio::test]
async fn a_dry_run_finds_what_the_gate_will_with_no_pod_or_no_version_and_after_a_rollback() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let findings = async |site: &Site, blocks: Value| {
        stack.file("site.json", blocks.to_string());
        let words = format!("publish {} site.json -o json", site.target());
        let foreseen = stack.cli(&format!("{words} --dry-run")).await.exits(1).json()["findings"].take();
        assert_eq!(stack.cli(&format!("{words} --wait")).await.exits(1).json()["results"][0]["findings"], foreseen);
        foreseen[0]["kind"].clone()
    };
    // Without a change to the Decofile, no worker has had cause to look for this stored copy.
    let (unseen, (asleep, pods)) = (stack.site("unseen").await, found_shop(&stack, "asleep").await);
    unseen.store_copy(storefront("zero").to_string()).await;
    for pod in &pods {
        pod.delete().await;
    }

    for site in [&unseen, &asleep] {
        assert_eq!(findings(site, without(storefront("one"), "site")).await, "SiteAppRemoved");
    }
    stack.delivered(stack.publish_guarded(&asleep, "REFUSE", &storefront("bad")).await).await;
    stack.cli(&format!("rollback {} --yes --wait", asleep.target())).await.exits(0);
    assert_eq!(findings(&asleep, without(storefront("bad"), "pages-9")).await, "RestoresRolledBack");
    stack.file("site.json", storefront("mended").to_string());
    stack.cli(&format!("publish {} site.json --dry-run", asleep.target())).await.exits(0);
    assert_eq!(stack.count(PUBLISH).await, 5);
}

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
async fn check_compares_each_pod_with_the_newest_version_and_only_strict_exits_by_it() {
    let (stack, _worker) = Stack::running("--catch-up 0s --follow-decofiles=false").await;
    let site = stack.site_at("acme", "one").await;
    site.reconcile(content(0)).await;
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
    site.reconcile(content(2)).await;
    until_wanted(&stack, &site, &content(2)).await;
    stack.cli(&check).await.says("(a deploy) is wanted, and pods are only compared with it");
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
