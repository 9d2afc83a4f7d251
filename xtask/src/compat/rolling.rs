//! The changelog's steps to upgrade, on a pool that is never without publishes.

use testbed::*;

use super::{
    Args,
    installation::{Installation, assert_no_complaint},
};

/// The numbered content, by which pods tell the order, is no storefront and must not be refused for that.
const FLAGS: &str = "--guard warn";
const PUBLISHES_PER_STEP: usize = 60;

pub async fn check(release: &Args) {
    let installation = Installation::new(release).await;
    let stack = &installation.stack;
    let (stopped, mut killed) = (installation.old_worker(FLAGS).await, installation.old_worker(FLAGS).await);
    let shops = Shops::open(stack, 4, 2, || PodSpec::behavior(Behavior::Slow(ms(60)))).await;
    let (held, quiet) = (installation.shop("held").await, installation.shop("quiet").await);
    installation.deliver(&held, "frozen").await;
    installation.old_cli(&format!("hold {}", held.site.target())).await.exits(0);
    let upgrade = async {
        shops.more(PUBLISHES_PER_STEP).await;
        installation.load_new_permissions().await;
        shops.more(PUBLISHES_PER_STEP).await;

        let first = installation.new_worker(FLAGS).await;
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

        let second = installation.new_worker(FLAGS).await;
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
    pool.iter().for_each(assert_no_complaint);
    installation.remove().await;
}

async fn has_delivered(worker: &Worker) -> bool {
    let delivered = r#"decocast_events_total{outcome="delivered",reason="NotificationSucceeded"}"#;
    worker.metric(delivered).await > Some(0.0)
}
