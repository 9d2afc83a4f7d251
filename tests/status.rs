//! `decocast status` says what is true now, and not only what the last result said.

use serde_json::{Value, json};
use testbed::*;

async fn rows(stack: &Stack, words: &str, code: i32) -> Value {
    stack.cli(&format!("status {words} -o json")).await.exits(code).json()
}

#[tokio::test]
async fn a_publish_that_is_in_flight_or_whose_cluster_is_away_shows_in_that_clusters_row() {
    let (stack, _worker) = Stack::running("").await;
    let away = stack.worker("--cluster gke").await;
    let (site, new) = (stack.site("acme").await, stack.site("new").await);
    stack.file("site.json", content(1));
    stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
    away.stop().await;

    stack.publish(&site, 2).await;
    stack.delivered(stack.send(&site, json!({ "content": content(3), "clusters": ["eks"] })).await).await;
    let held = new.pod_with(PodSpec::behavior(Behavior::Hold)).await;
    stack.publish(&new, 4).await;
    held.until_sent(4).await;

    let all = rows(&stack, "", 0).await;
    let brief =
        |row: &Value| ["decofile", "cluster", "sequence", "pendingSequence"].map(|field| text(&row[field])).join(" ");
    let all: Vec<String> = all.as_array().unwrap().iter().map(brief).collect();
    assert_eq!(all, ["acme eks 3 ", "acme gke 1 2", "new eks 0 4", "new gke 0 4"]);
    stack.cli(&format!("status {}", site.target())).await.exits(2).says("2 for ").says("no result yet in gke");
}

#[tokio::test]
async fn a_site_at_the_start_of_a_long_backlog_is_pending_too() {
    let (stack, worker) = Stack::running("").await;
    worker.stop().await;
    let (first, busy) = (stack.site_without_decofile("a"), stack.site_without_decofile("b"));
    stack.publish(&first, 1).await;
    futures::future::join_all((0..1001).map(|n| stack.publish(&busy, n))).await;

    let all = rows(&stack, "", 0).await;

    assert_eq!([&all[0]["pendingSequence"], &all[1]["pendingSequence"]], ["1", "1002"]);
    assert_eq!(rows(&stack, &first.target(), 2).await[0]["pendingSequence"], "1");
}

#[tokio::test]
async fn a_dead_letter_stops_showing_once_the_pods_have_caught_up_or_it_is_discarded() {
    let (stack, _worker) = Stack::running("").await;
    let (site, invalid) = (stack.site("acme").await, stack.site("invalid").await);
    let tokenless = site.pod_with(PodSpec::tokenless()).await;
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;
    stack.dead(stack.send(&invalid, json!({ "content": "[]" })).await, "InvalidEvent").await;
    stack.at_rest().await;
    assert_eq!(rows(&stack, &site.target(), 1).await[0]["letter"], 1);

    stack.cli("dlq discard --all --yes").await.exits(0);
    let discarded = stack.cli(&format!("status {}", invalid.target())).await.exits(0).says("discarded");
    assert!(!discarded.out.contains("dead-lettered"));
    stack.cli(&format!("status {}", site.target())).await.exits(1).says("discarded").says("not live");

    let _redeployed = site.pod().await;
    tokenless.delete().await;
    site.until_condition("True", "NotificationSucceeded").await;
    stack.at_rest().await;
    let row = rows(&stack, "", 0).await[0].take();
    assert_eq!([&row["outcome"], &row["state"], &row["lastDelivered"]], ["OUTCOME_DELIVERED", "live", "1"]);
    assert_eq!(rows(&stack, &format!("{} --history", site.target()), 0).await[0]["outcome"], "OUTCOME_DEAD_LETTERED");
}

#[tokio::test]
async fn stale_pods_and_repairs_show() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site_at("acme", "one").await;
    stack.delivered(stack.publish_at(&site, "one", 1).await).await;
    let status = async || stack.cli(&format!("status {}", site.target())).await;

    let repaired = site.pod().await;
    repaired.until_serves(content(1)).await;
    stack.at_rest().await;
    status().await.exits(0).says("1 repair, ");

    let _stale = site.pod_with(PodSpec::tokenless()).await;
    site.until_condition("False", "MissingReloadToken").await;
    stack.at_rest().await;
    status().await.exits(1).says("1 stale").says("not live: 1 pod started without a reload token");

    site.set_commit("two").await;
    eventually("nothing is wanted, and so nothing is stale", async || status().await.code == 0).await;
}
