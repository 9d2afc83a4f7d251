//! The changelog's steps to upgrade, on a pool that is never without publishes.

use serde_json::Value;
use testbed::*;

use super::{
    Args,
    installation::{Installation, assert_no_complaint},
};

const PUBLISHES_PER_STEP: usize = 60;

pub async fn check(release: &Args) {
    let installation = Installation::new(release).await;
    let stack = &installation.stack;
    let (stopped, mut killed) = (installation.old_worker("").await, installation.old_worker("").await);
    let shops = Shops::open(stack, 4, 2, || PodSpec::behavior(Behavior::Slow(ms(60)))).await;
    // The pods have booted from this copy. It has a top-level number, so the guard finds no new fault in later ones.
    for shop in &shops.shops {
        shop.site.reconcile(content(0)).await;
    }
    let (held, quiet) = (installation.shop("held").await, installation.shop("quiet").await);
    installation.deliver(&held, "frozen").await;
    installation.old_cli(&format!("hold {}", held.site.target())).await.exits(0);
    let upgrade = async {
        shops.more(PUBLISHES_PER_STEP).await;
        installation.load_new_permissions().await;
        shops.more(PUBLISHES_PER_STEP).await;

        let first = installation.new_worker("").await;
        shops.more(PUBLISHES_PER_STEP).await;
        assert_no_complaint(&stopped);
        stopped.stop().await;
        let waiting = installation.publish(&held, "waiting").await;
        shops.more(PUBLISHES_PER_STEP).await;
        // A busy site stays with the worker that has it, so only a quiet site is sure to come to the new worker.
        let has_a_turn = async || {
            installation.deliver(&quiet, &shops.published().to_string()).await;
            has_delivered(&first).await
        };
        eventually("the new worker delivers beside an old one", has_a_turn).await;

        let second = installation.new_worker("").await;
        shops.more(PUBLISHES_PER_STEP).await;
        assert_no_complaint(&killed);
        killed.kill();
        shops.more(PUBLISHES_PER_STEP).await;
        ([first, second], waiting)
    };

    let (pool, waiting) = shops.during(stack, ms(40), upgrade).await;

    stack.progress(waiting, "DEFERRED", "Held").await;
    held.assert_titled("frozen");
    installation.new_cli(&format!("release {}", held.site.target())).await.exits(0);
    stack.delivered(waiting).await;
    held.assert_titled("waiting");
    shops.verify(stack, 0).await;
    let dead = stack.results(|result| result["outcome"] == "OUTCOME_DEAD_LETTERED").await;
    assert!(dead.is_empty(), "{dead:#?}");
    stack.until_versions_are_saved().await;
    for shop in &shops.shops {
        assert_versions_span_the_upgrade(&installation, &shop.site).await;
    }
    pool.iter().for_each(assert_no_complaint);
    installation.remove().await;
}

/// Every publish that a worker of either build delivered is a version, and the versions are in the publishes' order.
async fn assert_versions_span_the_upgrade(installation: &Installation, site: &Site) {
    let is_delivered = |result: &Value| result["decofile"] == site.name && result["outcome"] == "OUTCOME_DELIVERED";
    let results = installation.stack.results(is_delivered).await;
    let delivered: Vec<u64> = results.iter().map(|result| text(&result["sequence"]).parse().unwrap()).collect();
    let versions: Vec<u64> = installation.versions(site).await.into_iter().filter_map(|(_, it)| it).collect();
    assert!(versions.is_sorted_by(|a, b| a < b), "{versions:?}");
    let lost: Vec<&u64> = delivered.iter().filter(|sequence| !versions.contains(sequence)).collect();
    assert!(lost.is_empty() && !delivered.is_empty(), "{} has no version of {lost:?}: {versions:?}", site.name);
}

async fn has_delivered(worker: &Worker) -> bool {
    let delivered = r#"decocast_events_total{outcome="delivered",reason="NotificationSucceeded"}"#;
    worker.metric(delivered).await > Some(0.0)
}
