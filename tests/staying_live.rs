//! Pods that lose the wanted content or start without it: the sweep, comparison by value, and repairs.

use serde_json::json;
use testbed::{stack::*, *};

const SWEEP: &str = "--sweep 200ms";
const REPAIRED: &str = r#"decocast_repairs_total{result="delivered"}"#;
/// Content number 1, as the operator would write it.
const RESPELLED: &str = r#"{ "site": { "title": "\u0053hop" }, "n": 1.0 }"#;

async fn live_site(stack: &Stack, name: &str, pods: usize) -> (Site, Vec<Pod>) {
    let site = stack.site_at(name, "one").await;
    let pods = site.pods(pods, PodSpec::default).await;
    stack.delivered(stack.publish_at(&site, "one", 1).await).await;
    stack.at_rest().await;
    (site, pods)
}

#[tokio::test]
async fn a_pod_whose_file_watcher_loads_older_content_is_repaired_without_a_second_result() {
    let (stack, worker) = Stack::running(SWEEP).await;
    let (site, pods) = live_site(&stack, "acme", 2).await;
    let resource = site.resource().await;

    pods[0].mount(&content(7));

    pods[0].until_has(&content(1)).await;
    worker.until_metric(REPAIRED, Some(1.0)).await;
    worker.until_logged("repaired a stale pod").await;
    stack.at_rest().await;
    assert_eq!((pods[0].uploads(), pods[1].uploads(), stack.count(RESULT).await), (2, 1, 1));
    assert_eq!(site.resource().await, resource, "the condition was True, and is again");
}

#[tokio::test]
async fn a_pod_that_loads_content_past_a_limit_is_repaired() {
    let (stack, _worker) = Stack::running(&format!("{SWEEP} --max-content 64KiB")).await;
    let (_site, pods) = live_site(&stack, "acme", 2).await;

    pods[0].mount(&json!({ "x".repeat(1025): {} }).to_string());
    pods[1].mount(&sized(2, 100_000));

    for pod in &pods {
        pod.until_has(&content(1)).await;
    }
}

#[tokio::test]
async fn dead_workers_that_nats_still_lists_get_no_share_of_the_sweep() {
    let (stack, _worker) = Stack::running(SWEEP).await;
    for id in 0..30 {
        let name = format!("decocast_worker_eks_{id:016x}");
        let config = json!({ "durable_name": name, "description": r#"{"sweeps":true}"#, "ack_policy": "explicit" });
        stack
            .js(&format!("CONSUMER.CREATE.{PUBLISH}.{name}"), json!({ "stream_name": PUBLISH, "config": config }))
            .await;
    }
    stack.until_workers_announced(31).await;

    for name in ["acme", "bolt", "cork"] {
        let (_site, pods) = live_site(&stack, name, 1).await;
        pods[0].mount(&content(7));
        pods[0].until_has(&content(1)).await;
    }
}

#[tokio::test]
async fn a_sweep_that_finds_nothing_costs_no_lookup_and_no_write_and_one_worker_makes_it() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let flags = format!("--sweep 500ms {}", proxy.flag());
    let mut workers = vec![stack.worker(&flags).await, stack.worker(&flags).await, stack.worker(&flags).await];
    stack.until_workers_announced(3).await;
    let (site, mut pods) = live_site(&stack, "acme", 1).await;
    for spec in [PodSpec::booting(RESPELLED), PodSpec::behavior(Behavior::Nameless)] {
        pods.push(site.pod_with(spec).await);
    }
    pods[2].until_serves(content(1)).await;
    site.reconcile(content(1)).await;
    crate::following::until_judged(&stack, &site).await;
    crate::version_store::until_saved(&stack).await;
    pods[0].until_swept(4).await;
    stack.at_rest().await;
    let written = async || stack.messages(STATE, "$KV.decocast-state.target.>", 0).await[0].sequence;
    let (before, looked_up, start) = (written().await, proxy.count("/namespaces/"), std::time::Instant::now());

    pods[0].until_swept(6).await;

    assert_eq!((written().await, proxy.count("/namespaces/")), (before, looked_up));
    assert!(start.elapsed() > ms(2000), "three workers would have asked six times in two intervals");
    // Whichever worker is left takes the site over.
    workers.pop().unwrap().stop().await;
    workers.truncate(1);
    stack.until_workers_announced(1).await;
    pods[0].mount(&content(7));
    pods[0].until_has(&content(1)).await;
}

#[tokio::test]
async fn a_cold_start_is_sent_nothing_if_it_has_the_content_and_each_revision_is_read_once() {
    let (stack, _worker) = Stack::running("").await;
    let (site, _pods) = live_site(&stack, "acme", 0).await;

    let equal = site.pods(3, || PodSpec::booting(RESPELLED)).await;
    let stale = site.pods(3, || PodSpec::booting(&content(7))).await;
    let wiped = site.pod_with(PodSpec::booting("{}")).await;

    futures::future::join_all(stale.iter().chain([&wiped]).map(|pod| pod.until_serves(content(1)))).await;
    stack.at_rest().await;
    let reads = |pods: &[Pod]| pods.iter().map(|pod| pod.inspections().1).sum::<usize>();
    assert_eq!((reads(&equal), reads(&stale)), (0, 1));
    assert!(equal.iter().all(|pod| pod.uploads() == 0 && pod.inspections().0 > 0));
}

#[tokio::test]
async fn many_pods_with_a_revision_each_are_read_once_each() {
    let (stack, _worker) = Stack::running(SWEEP).await;
    let (_site, pods) = live_site(&stack, "acme", 40).await;

    pods.iter().zip(100..).for_each(|(pod, n)| pod.mount(&content(n)));

    for pod in &pods {
        pod.until_has(&content(1)).await;
        assert_eq!(pod.inspections().1, 1);
    }
}

#[tokio::test]
async fn a_pod_that_cannot_be_compared_is_sent_the_content_once_for_each_container_start() {
    let (stack, _worker) = Stack::running(SWEEP).await;
    let (site, _pods) = live_site(&stack, "acme", 0).await;

    for behavior in
        [Behavior::Nameless, Behavior::PageForContent, Behavior::HidesContent(404), Behavior::HidesContent(503)]
    {
        let pod = site.pod_with(PodSpec::behavior(behavior.clone())).await;
        pod.until_serves(content(1)).await;
        pod.mount(&content(7));
        pod.until_swept(4).await;
        assert_eq!(pod.uploads(), 1, "{behavior:?}");
        pod.restart().await;
        pod.until_serves(content(1)).await;
        if behavior == Behavior::HidesContent(503) {
            pod.mount(&content(8));
            pod.until_swept(4).await;
            pod.set(Behavior::Healthy);
            pod.until_has(&content(1)).await;
        }
        pod.delete().await;
    }
}

#[tokio::test]
async fn a_stale_pod_that_cannot_be_repaired_is_tried_once_and_turns_the_condition_false_until_it_is_gone_or_mended() {
    let (stack, worker) = Stack::running(SWEEP).await;
    let (site, _pods) = live_site(&stack, "acme", 0).await;

    for is_mended in [true, false] {
        let pod = site.pod_with(PodSpec::behavior(Behavior::Ignore)).await;
        let condition = site.until_condition("False", "NotificationFailed").await;
        assert!(text(&condition["message"]).contains("NotApplied"), "{condition}");
        worker.until_metric("decocast_stale_pods", Some(1.0)).await;
        pod.until_swept(4).await;
        assert_eq!(pod.uploads(), 1);

        if is_mended {
            pod.mount(RESPELLED)
        } else {
            pod.delete().await
        }

        site.until_condition("True", "NotificationSucceeded").await;
        worker.until_metric("decocast_stale_pods", Some(0.0)).await;
        if is_mended {
            pod.delete().await;
        }
    }
    assert_eq!(worker.metric(r#"decocast_repairs_total{result="failed"}"#).await, Some(2.0));
}

#[tokio::test]
async fn a_200_that_names_another_revision_is_not_applied() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pods = [Behavior::Ignore, Behavior::Nameless].map(|behavior| site.pod_with(PodSpec::behavior(behavior)));
    let _pods = futures::future::join_all(pods).await;

    let result = stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;

    assert_eq!([&result["pods"][0]["cause"], &result["pods"][1]["cause"]], ["NotApplied", ""]);
}

#[tokio::test]
async fn a_429_to_a_repair_writes_nothing() {
    let (stack, worker) = Stack::running(SWEEP).await;
    let (site, pods) = live_site(&stack, "acme", 1).await;
    let resource = site.resource().await;

    pods[0].set(Behavior::RefuseUploads(429));
    pods[0].mount(&content(7));

    eventually("it has been tried twice", async || pods[0].uploads() >= 3).await;
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;
    assert_eq!(site.resource().await, resource);
    pods[0].set(Behavior::Healthy);
    pods[0].until_has(&content(1)).await;
}

#[tokio::test]
async fn repairs_that_keep_being_undone_pause_and_the_condition_names_another_writer() {
    let (stack, _worker) = Stack::running("--sweep 700ms").await;
    let (site, pods) = live_site(&stack, "acme", 1).await;

    for _ in 0..3 {
        pods[0].mount(&content(7));
        pods[0].until_has(&content(1)).await;
    }
    pods[0].mount(&content(7));

    let condition = site.until_condition("False", "NotificationFailed").await;
    assert!(text(&condition["message"]).contains("another writer"), "{condition}");
    pods[0].until_swept(2).await;
    assert_eq!(pods[0].uploads(), 4);
    pods[0].until_has(&content(1)).await;
    site.until_condition("True", "NotificationSucceeded").await;
}

#[tokio::test]
async fn a_sibling_is_repaired_while_the_event_still_retries() {
    let (stack, worker) = Stack::running(SWEEP).await;
    let site = stack.site("acme").await;
    let (pod, limited) = (site.pod().await, site.pod_with(PodSpec::behavior(Behavior::RefuseUploads(429))).await);
    stack.progress(stack.publish(&site, 1).await, "DEFERRED", "RateLimited").await;

    pod.mount(&content(7));

    pod.until_has(&content(1)).await;
    limited.set(Behavior::Healthy);
    stack.delivered(1).await;
    assert_eq!(worker.metric(REPAIRED).await, Some(1.0), "the other pod's first delivery is no repair");
}

#[tokio::test]
async fn pods_are_left_alone_while_the_decofile_names_another_commit_and_compared_once_it_is_back() {
    for flags in ["", SWEEP] {
        let (stack, _worker) = Stack::running(flags).await;
        let ((site, pods), (witness, _pods)) =
            (live_site(&stack, "acme", 1).await, live_site(&stack, "witness", 0).await);

        site.set_commit("two").await;
        pods[0].mount(&content(2));
        let late = site.pod_with(PodSpec::booting(&content(2))).await;
        stack.past_late_pods(&witness, &content(1)).await;
        assert!(pods[0].has(&content(2)) && late.uploads() == 0);

        site.set_commit("one").await;
        pods[0].until_has(&content(1)).await;
        late.until_has(&content(1)).await;

        site.delete().await;
        pods[0].mount(&content(3));
        site.create(json!({ "github": { "commit": "one" } })).await;
        pods[0].until_has(&content(1)).await;
        site.until_condition("True", "NotificationSucceeded").await;
    }
}

#[tokio::test]
async fn a_catch_up_time_bounds_repairs_and_the_default_outlasts_it() {
    let (stack, worker) = Stack::running("--catch-up 0s").await;
    let (_site, bounded) = live_site(&stack, "bounded", 1).await;
    worker.stop().await;
    let worker = stack.worker(SWEEP).await;
    let (_site, kept) = live_site(&stack, "kept", 1).await;

    bounded[0].mount(&content(7));
    kept[0].mount(&content(7));

    kept[0].until_has(&content(1)).await;
    bounded[0].until_swept(4).await;
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;
    assert_eq!(bounded[0].uploads(), 1);
}

#[tokio::test]
async fn the_condition_turns_true_when_a_pod_confirms_after_the_result_also_without_catch_up() {
    let (stack, _worker) = Stack::running("--catch-up 0s").await;
    let site = stack.site("acme").await;
    let (tokenless, late) =
        (site.pod_with(PodSpec::tokenless()).await, site.pod_with(PodSpec::behavior(Behavior::status(503))).await);
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;

    tokenless.delete().await;
    late.set(Behavior::Healthy);

    site.until_condition("True", "NotificationSucceeded").await;
}

#[tokio::test]
async fn a_replay_asks_the_pods_that_had_confirmed() {
    let (stack, _worker) = Stack::running("--catch-up 0s").await;
    let site = stack.site("acme").await;
    let (tokenless, pod) = (site.pod_with(PodSpec::tokenless()).await, site.pod().await);
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;
    tokenless.delete().await;
    pod.mount(&content(7));

    stack.cli("dlq replay 1 --wait").await.exits(0);

    assert!(pod.has(&content(1)));
}
