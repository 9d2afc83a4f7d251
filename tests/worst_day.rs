//! Backlogs, dead workers, hung fleets and full memory. No test here is timed: each sets the wait that must not be
//! needed far beyond its own patience.

use rustix::process::Signal;
use serde_json::json;
use testbed::{storefront::*, *};

const LONG_LEASES: &str = "--ack-wait 10m --request-timeout 10m";

/// A stack whose worker has made the streams and left.
async fn without_workers() -> Stack {
    let (stack, worker) = Stack::running("").await;
    worker.stop().await;
    stack
}

#[tokio::test]
async fn a_backlog_sends_only_each_sites_newest_and_still_ends_every_event() {
    let stack = without_workers().await;
    let shops = Shops::open(&stack, 3, 2, PodSpec::default).await;
    // More than one pull brings, so that the oldest are in hand before the newest are.
    for _ in 0..40 {
        shops.round(&stack).await;
    }
    tokio::time::sleep(ms(200)).await;

    let _worker = stack.worker("--concurrency 4").await;

    shops.verify(&stack, 0).await;
    // The last few go in the usual way, since nothing waits behind them.
    assert!(shops.pods().all(|pod| pod.uploads() <= 2), "{:?}", Vec::from_iter(shops.pods().map(|pod| pod.received())));
}

#[tokio::test]
async fn a_newest_event_that_is_invalid_or_refused_leaves_the_one_before_it_live() {
    let stack = without_workers().await;
    let dangling = without(storefront("Broken"), "Header").to_string();
    let newest = [
        (json!({ "content": "[]" }), "InvalidEvent"),
        (json!({ "decofile": {} }), "InvalidEvent"),
        (json!({ "content": dangling, "guard": "GUARD_REFUSE" }), "ContentRefused"),
    ];
    let mut cases = Vec::new();
    for (index, (event, reason)) in newest.into_iter().enumerate() {
        let site = stack.site(&format!("shop{index}")).await;
        site.reconcile(storefront("Old").to_string()).await;
        let (pod, mut good) = (site.pod_with(PodSpec::booting(&storefront("Old").to_string())).await, 0);
        for edit in 0..10 {
            good = stack.publish_guarded(&site, "REFUSE", &storefront(&format!("Edit {edit}"))).await;
        }
        cases.push((pod, good, stack.send(&site, event).await, reason));
    }
    tokio::time::sleep(ms(200)).await;

    let _worker = stack.worker("").await;

    for (pod, good, bad, reason) in &cases {
        stack.dead(*bad, reason).await;
        stack.delivered(*good).await;
        assert!(pod.has(&storefront("Edit 9").to_string()));
    }
    stack.at_rest().await;
    stack.accounts_for(1..=33).await;
}

#[tokio::test]
async fn a_killed_workers_targets_are_taken_over_without_waiting_for_its_leases() {
    let (stack, mut victim) = Stack::running(LONG_LEASES).await;
    let shops = Shops::open(&stack, 2, 1, || PodSpec::behavior(Behavior::Hang)).await;
    shops.round(&stack).await;
    eventually("both are being delivered", async || shops.pods().all(|pod| !pod.received().is_empty())).await;
    let _other = stack.worker("--ack-wait 10m --request-timeout 2s").await;
    stack.until_workers_announced(2).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));

    victim.kill();
    shops.publish(&stack, 1).await;

    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn an_event_that_a_killed_worker_was_still_taking_in_comes_again_at_once() {
    let stack = Stack::new().await;
    let kube = KubeProxy::start(&stack).await;
    let mut victim = stack.worker(&format!("{LONG_LEASES} --kube-timeout 10m {}", kube.flag())).await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    kube.fail("/decofiles/acme", KubeFault::Hang);
    let sequence = stack.publish(&site, 1).await;
    eventually("it reads the Decofile", async || kube.count("/decofiles/acme") > 0).await;
    let _other = stack.worker(LONG_LEASES).await;
    stack.until_workers_announced(2).await;

    victim.kill();

    stack.delivered(sequence).await;
    assert_eq!(pod.history(), [1]);
}

#[tokio::test]
async fn a_worker_that_is_only_cut_off_from_nats_sends_nothing_after_its_successor() {
    let stack = without_workers().await;
    let proxy = NatsProxy::passing(&stack.nats[0]).await;
    let _cut_off = stack.worker(&format!("{LONG_LEASES} --fanout 1 --nats {}", proxy.url)).await;
    let shops = Shops::open(&stack, 1, 3, || PodSpec::behavior(Behavior::Hold)).await;
    shops.round(&stack).await;
    let held = until("one pod is sent it", async || shops.pods().find(|pod| pod.received() == [1])).await;
    let _other = stack.worker("--ack-wait 10m --request-timeout 3s").await;
    stack.until_workers_announced(2).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));

    drop(proxy);
    stack.delivered(shops.publish(&stack, 0).await).await;
    held.release();

    shops.verify(&stack, 0).await;
    assert!(shops.pods().filter(|pod| pod.name != held.name).all(|pod| pod.history().is_sorted()));
}

#[tokio::test]
async fn a_worker_that_waits_for_a_pod_keeps_its_lease_and_one_that_stops_leaves_no_consumer() {
    let (stack, _owner) = Stack::running(LONG_LEASES).await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hold)).await;
    let sequence = stack.publish(&site, 1).await;
    pod.until_sent(1).await;
    let other = stack.worker(LONG_LEASES).await;
    stack.until_workers_announced(2).await;
    let round_trips = async || other.metric("decocast_nats_round_trips_total").await.unwrap();

    // Most of these are its questions about the owner, of which two would be enough for a takeover. They last for
    // longer than one of the owner's pulls.
    let enough = round_trips().await + 130.0;
    eventually("the other worker has asked again and again", async || round_trips().await > enough).await;
    pod.release();

    stack.delivered(sequence).await;
    assert_eq!(pod.received(), [1]);
    other.stop().await;
    stack.until_workers_announced(1).await;
}

#[tokio::test]
async fn a_frozen_workers_targets_are_taken_over_without_waiting_for_its_leases() {
    let (stack, frozen) = Stack::running(LONG_LEASES).await;
    let shops = Shops::open(&stack, 1, 1, || PodSpec::behavior(Behavior::Hang)).await;
    shops.round(&stack).await;
    eventually("it is being delivered", async || shops.pods().all(|pod| !pod.received().is_empty())).await;
    let _other = stack.worker("--ack-wait 10m --request-timeout 2s").await;
    stack.until_workers_announced(2).await;
    shops.pods().for_each(|pod| pod.set(Behavior::Healthy));

    frozen.signal(Signal::STOP);

    shops.verify(&stack, 0).await;
}

#[tokio::test]
async fn more_hung_sites_than_slots_hold_neither_a_healthy_one_nor_memory() {
    let (stack, worker) = Stack::running(&format!("{LONG_LEASES} --concurrency 2")).await;
    let hung = Shops::open(&stack, 6, 1, || PodSpec::behavior(Behavior::Hold)).await;
    let site = stack.site("acme").await;
    let _pod = site.pod().await;

    hung.round(&stack).await;
    stack.delivered(stack.publish(&site, 1).await).await;

    eventually("all hang", async || hung.pods().all(|pod| !pod.received().is_empty())).await;
    worker.until_metric("decocast_content_bytes", Some(0.0)).await;
    hung.pods().for_each(|pod| pod.release());
    hung.verify(&stack, 0).await;
}

#[tokio::test]
async fn a_stalled_upload_gives_way_to_content_that_waits_for_memory_and_is_tried_again() {
    let stack = Stack::new().await;
    let _worker = stack.worker(&format!("{LONG_LEASES} --memory-budget 32MiB --max-content 32MiB")).await;
    let (stalled_site, site) = (stack.site("stalled").await, stack.site("acme").await);
    let (stalled, pod) = (stalled_site.pod_with(PodSpec::behavior(Behavior::Frozen)).await, site.pod().await);
    let large = sized(1, 24 << 20);
    stack.publish_object(&stalled_site, &large).await;
    eventually("the upload has begun", async || stalled.uploads() == 1).await;

    stack.delivered(stack.publish_object(&site, &large).await).await;

    assert!(pod.serves(&large));
    stalled.set(Behavior::Healthy);
    stalled.until_serves(&large).await;
}

#[tokio::test]
async fn a_refused_upload_holds_no_memory_although_its_pod_neither_reads_nor_closes() {
    let stack = Stack::new().await;
    let worker = stack.worker(LONG_LEASES).await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::behavior(Behavior::RefuseThenFreeze(413))).await;

    let result = stack.dead(stack.publish_object(&site, &sized(1, 24 << 20)).await, "NotificationFailed").await;

    assert_eq!(result["pods"][0]["httpStatus"], 413);
    worker.until_metric("decocast_content_bytes", Some(0.0)).await;
}

#[tokio::test]
async fn the_command_and_the_client_store_large_content_gzipped() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (pod, contents) = (site.pod().await, [1, 2].map(|n| sized(n, 2_000_000)));

    stack.file("site.json", &contents[0]);
    stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
    assert!(pod.serves(&contents[0]));
    let path = stack.file("site.json", &contents[1]);
    let script = format!("tests/deno/publish_file.ts {} {}", site.target(), path.display());
    CommandOutput::of(&mut stack.deno(process::root(), &script), b"").await.exits(0);
    assert!(pod.serves(&contents[1]));

    let stored = stack.js("STREAM.INFO.OBJ_decocast-content", json!(null)).await["state"]["bytes"].as_u64().unwrap();
    assert!(stored < 1_000_000, "{stored}");
    assert_eq!(stack.cli(&format!("get {}", site.target())).await.exits(0).out.trim_end(), contents[1]);
}
