//! Following and promoting a rollout, and reading one that has stopped.

use serde_json::json;
use testbed::{clusters::Clusters, eventually, roles::role, storefront::*, *};

use super::{assert_fits_a_phone, visit};

#[tokio::test]
async fn a_rollout_counts_down_and_only_the_publish_that_was_shown_is_promoted() {
    let fleet = Clusters::start(&["eks", "gke"], "").await;
    let one = storefront("one");
    let (eks, gke) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("gke", "acme", &one, 1).await);
    let console = fleet.console(&format!("--allow-changes {}", role("ops"))).await;
    let browser = visit(&console, "/").await;
    fleet.publish_with(&eks, &storefront("two"), "--wave eks --bake 1h").await;
    browser.until_says(".heading", "1 rolling out").await;
    browser.until_says("#sites", "The rollout is in wave 1 of 2. Its bake here ends in 5").await;
    assert_fits_a_phone(&browser, "fleet-rolling").await;

    browser.click("#sites .site").await;
    browser.until_says("#wave-1", "eks baking Its bake ends in 5").await;
    browser.until_says("#wave-2", "gke waiting").await;
    let left = browser.text("#wave-1 time").await;
    eventually("the time left goes down", async || browser.text("#wave-1 time").await != left).await;
    browser.until_says("#history tbody tr:last-child", "wanted in gke").await;
    assert_eq!(browser.text("#history tr:first-child [href*='/rollback']").await, "", "that would skip the waves");
    assert_eq!(browser.text("#history tr:last-child [href*='/rollback']").await, "Roll back to this…");
    assert_fits_a_phone(&browser, "rollout").await;

    browser.click("#promote").await;
    browser.until_says("#diff", r#"title "one" "two""#).await;
    let newer = fleet.publish_with(&eks, &storefront("three"), "").await;
    fleet.delivered_in("eks", newer).await;
    browser.click("#confirm").await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("h1", &format!("Promote publish {newer} of {} to gke?", eks.site.target())).await;
    browser.until_says("#diff", r#"title "one" "three""#).await;
    assert_eq!(gke.uploads(), 0);
    assert_fits_a_phone(&browser, "promote").await;
    browser.click("#confirm").await;
    browser.until_says("#state", "done").await;
    gke.until_has(&storefront("three")).await;
    browser.click("nav [href='/changes']").await;
    browser.until_says("tbody", &format!("done Promote sequence {newer} to wave 2")).await;
    browser.until_says("tbody", "failed Promote").await;
    assert_eq!(json!(browser.errors().await), json!([]));
}

#[tokio::test]
async fn a_failed_bake_reads_as_stopped_and_withdrawn_and_a_skipped_cluster_alarms_nobody() {
    let mut fleet = Clusters::start(&["eks", "gke", "mgc"], "").await;
    let one = storefront("one");
    let (eks, _gke) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("gke", "acme", &one, 0).await);
    let sequence = fleet.publish_with(&eks, &with_shelf("two"), "--wave eks --bake 1h").await;
    fleet.delivered_in("eks", sequence).await;
    fleet.ends_in("mgc", sequence, "NotInCluster").await;
    fleet.kill_worker("mgc");
    eks.pods[0].set_upstream(Upstream::RefusesOneIn(1, 500));
    fleet.ends_in("gke", sequence, "StoppedElsewhere").await;
    let console = fleet.console(&format!("--allow-changes {}", role("ops"))).await;
    let browser = visit(&console, "/").await;
    browser.until_says(".heading", "1 rollout stopped").await;
    browser.until_says("#publishes", "0 delivered 0 superseded 1 dead-lettered").await;
    assert!(!browser.text("#sites tbody").await.contains("mgc"));

    browser.click("#sites .site").await;
    browser.until_says("#wave-1", "eks failed").await;
    browser.until_says("#wave-2", "mgc skipped").await;
    for words in ["withdrawal, back to", "withdrawn eks", "skipped mgc"] {
        browser.until_says("#history", words).await;
    }
    browser.until_says("#cluster-eks", "Probed").await;
    assert_eq!(browser.text("#cluster-mgc, #promote").await, "");
    assert_fits_a_phone(&browser, "rollout-stopped").await;

    browser.click("#rollout [href*='/publishes/']").await;
    browser.until_says("#about", "Withdrawn in eks").await;
    browser.click("#rollback").await;
    browser.until_says("#withdrawn", "That content has failed").await;
    browser.click("nav [href='/letters']").await;
    browser.until_says("#reason-StoppedElsewhere", "Mend what failed in the other cluster").await;
    browser.click("nav [href='/changes']").await;
    browser.until_says("tbody", "Withdrawal of revision").await;
}
