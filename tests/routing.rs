//! Pods that serve a site without carrying its deployment id.

use serde_json::{Value, json};
use testbed::{site::ID, *};

fn earlier_label(pod: &mut Value) {
    pod["metadata"]["labels"][ID] = "earlier".into();
}

fn pending(pod: &mut Value) {
    pod["status"]["phase"] = "Pending".into();
}

#[tokio::test]
async fn pods_with_an_earlier_deployments_label_are_served_unless_that_decofile_exists() {
    let (stack, _worker) = Stack::running("").await;
    let (site, earlier) = (stack.site("acme").await, stack.site("earlier").await);
    site.deploy(&PodSpec::default(), true).await;
    let pod = site.pod_with(PodSpec { edit: earlier_label, ..PodSpec::default() }).await;

    let result = stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;
    assert!(text(&result["message"]).contains("another Decofile (earlier)"), "{result}");
    assert_eq!((&result["pods"][0]["cause"], pod.requests().len()), (&json!("OtherDecofile"), 0));

    earlier.delete().await;
    stack.delivered(stack.publish(&site, 2).await).await;
    let late = site.pod_with(PodSpec { edit: earlier_label, ..PodSpec::default() }).await;
    late.until_serves(content(2)).await;
    assert_eq!(pod.history(), [2]);
}

#[tokio::test]
async fn a_publish_during_a_rollout_waits_for_its_own_first_pod() {
    let (stack, _worker) = Stack::running("").await;
    let (site, _earlier) = (stack.site("acme").await, stack.site("earlier").await);
    site.deploy(&PodSpec::default(), true).await;
    site.deploy(&PodSpec { revision: 2, ..PodSpec::default() }, true).await;
    site.route_to(1).await;
    let old = site.pod_with(PodSpec { edit: earlier_label, ..PodSpec::default() }).await;
    let new = site.pod_with(PodSpec { edit: pending, revision: 2, ..PodSpec::default() }).await;
    let sequence = stack.publish(&site, 1).await;
    stack.progress(sequence, "RETRYING", "NotificationFailed").await;

    new.set_status(json!({ "phase": "Running" })).await;

    assert!(text(&stack.delivered(sequence).await["message"]).contains("another Decofile"));
    assert!(new.serves(content(1)) && old.requests().is_empty());
}

#[tokio::test]
async fn the_revision_that_has_the_traffic_counts_whatever_the_labelled_pods_do() {
    for (labelled, shares_namespace) in [(None, false), (Some(pending as fn(&mut Value)), false), (Some(|_| {}), true)]
    {
        let (stack, _worker) = Stack::running("").await;
        let site = stack.site("acme").await;
        site.deploy(&PodSpec::tokenless(), false).await;
        site.deploy(&PodSpec { revision: 2, ..PodSpec::default() }, true).await;
        site.route_to(1).await;
        let mut pods = vec![site.pod_with(PodSpec::tokenless().unlabelled()).await];
        if let Some(edit) = labelled {
            pods.push(site.pod_with(PodSpec { edit, revision: 2, ..PodSpec::default() }).await);
        }
        if shares_namespace {
            pods.push(stack.site("other").await.pod().await);
        }

        let result = stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;

        assert!(text(&result["message"]).contains("acme-site-00001"), "{result}");
    }
}

#[tokio::test]
async fn a_pod_that_the_watch_has_not_seen_counts_and_only_then_must_services_be_readable() {
    let stack = Stack::new().await;
    let site = stack.site("acme").await;
    site.deploy(&PodSpec::default(), true).await;
    let (proxy, _labelled) = (KubeProxy::start(&stack).await, site.pod().await);
    proxy.fail("watch=true", KubeFault::Hang);
    let _worker = stack.worker(&proxy.flag()).await;
    stack.delivered(stack.publish(&site, 1).await).await;

    proxy.fail_too("/services?", KubeFault::Status(500));
    stack.delivered(stack.publish(&site, 1).await).await;

    let _unseen = site.pod_with(PodSpec::tokenless().unlabelled()).await;

    let sequence = stack.publish(&site, 2).await;
    stack.progress(sequence, "RETRYING", "KubernetesUnavailable").await;
    proxy.heal();
    stack.dead(sequence, "MissingReloadToken").await;
}

#[tokio::test]
async fn the_only_pod_is_not_called_absent_while_it_is_unready_and_is_served_once_it_is() {
    let (stack, _worker) = Stack::running("--catch-up 0s").await;
    let site = stack.site("acme").await;
    let edit = |pod: &mut Value| pod["status"]["conditions"][0]["status"] = "False".into();
    let pod = site.pod_with(PodSpec { edit, ..PodSpec::behavior(Behavior::Reset) }).await;
    let result = stack.delivered(stack.publish(&site, 1).await).await;
    assert!(text(&result["message"]).starts_with("no pod is ready yet"), "{result}");

    pod.set(Behavior::Healthy);
    pod.set_status(json!({ "conditions": [{ "type": "Ready", "status": "True" }] })).await;

    pod.until_serves(content(1)).await;
}

#[tokio::test]
async fn a_pod_that_starts_during_a_sites_first_delivery_does_not_wait_for_a_hung_sibling() {
    let (stack, _worker) = Stack::running("--request-timeout 10m --ack-wait 20m").await;
    let site = stack.site("acme").await;
    let hung = site.pod_with(PodSpec::behavior(Behavior::Hang)).await;
    stack.publish(&site, 1).await;
    hung.until_sent(1).await;

    site.pod().await.until_serves(content(1)).await;
}

#[tokio::test]
async fn the_sites_container_is_found_by_its_port_name_behind_any_sidecar() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let edit = |pod: &mut serde_json::Value| {
        let containers = pod["spec"]["containers"].as_array_mut().unwrap();
        let serving = json!({ "name": "user-port", "containerPort": containers[0]["ports"][0]["containerPort"] });
        containers[0]["name"] = "user-container".into();
        containers[0]["ports"] = json!([{ "name": "debug", "containerPort": 19_229 }, serving]);
        containers.insert(0, json!({ "name": "mesh", "image": "mesh", "ports": [{ "containerPort": 15_090 }] }));
    };
    let pod = site.pod_with(PodSpec { edit, ..PodSpec::default() }).await;

    stack.delivered(stack.publish(&site, 1).await).await;

    assert!(pod.serves(content(1)));
}
