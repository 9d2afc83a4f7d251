//! NATS loses some of what it held, and the condition is all that is left of the order.

use serde_json::json;
use testbed::{stack::*, *};

#[tokio::test]
async fn after_a_restore_new_publishes_are_delivered_and_the_backups_events_roll_nothing_back() {
    let flags = "--ack-wait 2s";
    let (mut stack, worker) = Stack::running(flags).await;
    let shops = Shops::open(&stack, 3, 1, PodSpec::default).await;
    let [finished, open, waiting] = [0, 1, 2].map(|index| &shops.shops[index]);
    open.pods[0].set(Behavior::status(429));
    stack.delivered(stack.publish(&finished.site, 1).await).await;
    stack.progress(stack.publish(&open.site, 1).await, "DEFERRED", "RateLimited").await;
    worker.stop().await;
    stack.publish(&waiting.site, 1).await;
    stack.nats[0].stop().await;
    stack.nats[0].back_up();
    stack.nats[0].resume().await;
    open.pods[0].set(Behavior::Healthy);
    let worker = stack.worker(flags).await;
    for (n, shop) in (2..8).zip(shops.shops.iter().cycle()) {
        stack.delivered(stack.publish(&shop.site, n).await).await;
    }
    stack.at_rest().await;
    let before: Vec<usize> = shops.pods().map(|pod| pod.uploads()).collect();

    stack.nats[0].restore();
    stack.forget_results().await;
    stack.nats[0].resume().await;
    stack.superseded(2).await;
    stack.superseded(3).await;
    let late = finished.site.pod().await;
    eventually("the restored head is given up", async || {
        stack.record(&finished.site).await["head"]["upkeep"]["outdated"] == true
    })
    .await;
    assert_eq!((shops.pods().map(|pod| pod.uploads()).collect::<Vec<_>>(), late.uploads()), (before, 0));

    finished.site.reconcile(content(8)).await;
    let cause = async || stack.record(&finished.site).await["head"]["version"]["cause"].take();
    eventually("the site starts again from its stored copy", async || cause().await == "found").await;
    stack.at_rest().await;
    assert_eq!(late.uploads(), 0);
    stack.cli(&format!("rollback {} --yes", finished.site.target())).await.exits(2);

    for (sequence, shop) in (4..).zip(&shops.shops) {
        assert_eq!(stack.publish(&shop.site, 9).await, sequence, "sequences are handed out again");
        stack.delivered(sequence).await;
        assert!(shop.pods[0].serves(content(9)) && shop.site.is_true_for(&content(9)).await);
    }
    worker.stop().await;
}

#[tokio::test]
async fn a_publish_stream_that_is_restored_by_itself_begins_a_new_epoch() {
    let (mut stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    stack.delivered(stack.publish(&site, 1).await).await;
    worker.stop().await;
    stack.publish(&site, 2).await;
    stack.nats[0].stop().await;
    stack.nats[0].back_up();
    stack.nats[0].resume().await;
    let worker = stack.worker("").await;
    stack.delivered(2).await;
    let lost = stack.delivered(stack.publish(&site, 3).await).await;
    worker.stop().await;

    stack.nats[0].stop().await;
    stack.nats[0].restore_stream(PUBLISH);
    stack.nats[0].resume().await;
    let _worker = stack.worker("").await;
    stack.at_rest().await;
    stack.take_results().await;

    assert_eq!(stack.publish(&site, 4).await, 3);
    assert_ne!(stack.delivered(3).await["epoch"], lost["epoch"]);
    assert_eq!(pod.history(), [1, 2, 3, 4]);
    assert!(site.is_true_for(&content(4)).await);
}

#[tokio::test]
async fn a_running_worker_takes_up_an_epoch_that_another_has_begun() {
    let (stack, worker) = Stack::running("").await;
    let mut epoch = stack.state("epoch").await.remove(0);
    epoch["epoch"] = (epoch["epoch"].as_u64().unwrap() + 1).into();

    stack.store("$KV.decocast-state.epoch", &[], json!({ "version": 1, "value": epoch }).to_string()).await;

    worker.until_logged("looking for the cluster's consumer again").await;
    assert_eq!(
        stack.delivered(stack.publish(&stack.site("acme").await, 1).await).await["epoch"],
        epoch["epoch"].to_string()
    );
}

#[tokio::test]
async fn with_the_record_lost_a_replay_does_not_roll_back_past_a_newer_event_that_failed() {
    let (stack, _worker) = Stack::running("--give-up-after 1s").await;
    let site = stack.site("acme").await;
    let (pod, _tokenless) = (site.pod().await, site.pod_with(PodSpec::tokenless()).await);
    for n in [1, 2] {
        stack.dead(stack.publish(&site, n).await, "MissingReloadToken").await;
    }
    stack.dead(stack.send(&site, json!({ "object": "missing" })).await, "ContentUnavailable").await;
    stack.at_rest().await;

    stack.js(&format!("STREAM.PURGE.{STATE}"), json!({ "filter": "$KV.decocast-state.target.>" })).await;

    stack.cli("dlq replay 1 --wait").await.exits(0).says("sequence 2, has taken over");
    assert_eq!(pod.history(), [1, 2]);
    // The third never took over, so it does not stand in the second's way.
    stack.cli("dlq replay 2 --wait").await.exits(1).says("MissingReloadToken");
}
