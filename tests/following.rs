//! `--follow-decofiles`: changes to a Decofile that no event claims.

use serde_json::json;
use testbed::{stack::RESULT, *};

/// With an API server of its own, since the worker follows every Decofile that it sees.
async fn following() -> (Stack, Worker) {
    let stack = Stack::on(Api::start(false).await, vec![Nats::start().await]).await;
    let worker = stack.worker("--follow-decofiles --sweep 200ms").await;
    (stack, worker)
}

#[tokio::test]
async fn a_change_without_an_event_is_followed_once_its_copy_is_current_and_an_event_still_wins() {
    let (stack, _worker) = following().await;
    let site = stack.site_at("acme", "one").await;
    site.reconcile(content(7)).await;
    let pod = site.pod().await;
    stack.delivered(stack.publish_at(&site, "one", 1).await).await;
    let unpublished = stack.site("unpublished").await;

    site.set_commit("two").await;
    unpublished.set_spec(json!({ "inline": { "value": { "n.json": 5, "site.json": { "title": "Shop" } } } })).await;
    unpublished.reconcile(content(5)).await;
    let witness = unpublished.pod().await;
    witness.until_serves(content(5)).await;
    assert_eq!(pod.history(), [1], "the stored copy is still of the first commit");

    site.reconcile(content(2)).await;
    pod.until_serves(content(2)).await;
    eventually("the condition says so", async || text(&site.condition().await["message"]).contains("commit:two")).await;
    assert_eq!((unpublished.condition().await["status"].take(), stack.count(RESULT).await), (json!("True"), 1));
    pod.mount(&content(7));
    pod.until_has(&content(2)).await;

    stack.delivered(stack.publish_at(&site, "two", 3).await).await;
    stack.delivered(stack.publish(&unpublished, 6).await).await;
    assert!(pod.serves(content(3)) && unpublished.is_true_for(&content(6)).await);
}

#[tokio::test]
async fn an_events_content_is_wanted_again_when_the_decofile_comes_back_to_its_commit() {
    let (stack, _worker) = following().await;
    let site = stack.site_at("acme", "one").await;
    let pod = site.pod().await;
    stack.delivered(stack.publish_at(&site, "one", 1).await).await;
    site.set_commit("two").await;
    site.reconcile(content(2)).await;
    pod.until_serves(content(2)).await;

    site.set_commit("one").await;
    site.reconcile(content(7)).await;

    pod.until_serves(content(1)).await;
    assert_eq!(pod.history(), [1, 2, 1]);
}

#[tokio::test]
async fn an_invalid_copy_is_not_followed_and_a_followed_one_is_dropped_with_the_flag() {
    let (stack, worker) = following().await;
    let (site, empty) = (stack.site_at("acme", "one").await, stack.site_at("empty", "one").await);
    tokio::join!(site.reconcile(content(1)), empty.reconcile("{}"));
    let (pod, spared) = (site.pod().await, empty.pod().await);
    pod.until_serves(content(1)).await;
    worker.until_logged("is not followed").await;
    stack.at_rest().await;
    worker.stop().await;

    let _worker = stack.worker("--sweep 200ms").await;
    pod.mount(&content(7));

    eventually("it is given up", async || stack.record(&site).await["head"]["stage"] == "Retired").await;
    assert_eq!((pod.uploads(), spared.uploads()), (1, 0));
}
