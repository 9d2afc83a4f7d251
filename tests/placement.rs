//! A site that is not in every cluster.

use rustix::process::Signal;
use serde_json::json;
use testbed::{clusters::*, stack::is_final, storefront::*};

#[tokio::test]
async fn a_cluster_without_the_namespace_skips_at_once_and_applies_the_newest_if_the_decofile_appears() {
    let fleet = Clusters::start(&["eks", "gke"], "").await;
    let eks = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    fleet.file("site.json", storefront("two").to_string());
    let publish = format!("publish {} site.json --wait", eks.site.target());

    let printed = fleet.ops(&format!("{publish} -o json")).await.exits(0).json();

    assert_eq!((&printed["live"], &printed["results"][1]["outcome"]), (&json!(true), &json!("OUTCOME_SKIPPED")));
    fleet.ops(&format!("{publish} --clusters gke")).await.exits(1).says("none of the clusters");
    let newest = fleet.publish_with(&eks, &storefront("three"), "").await;
    fleet.ends_in("gke", newest, "NotInCluster").await;
    fleet.at_rest().await;
    assert_eq!((fleet.letters().await.len(), fleet.backlog("gke").await), (0, Some(0)));
    assert_eq!(fleet.ops("status -o json").await.exits(0).json().as_array().unwrap().len(), 1);

    let gke = fleet.shop("gke", "acme", &storefront("one"), 1).await;

    gke.until_has(&storefront("three")).await;
    assert_eq!(fleet.result_in("gke", newest, 1, is_final).await["outcome"], "OUTCOME_DELIVERED");
}

#[tokio::test]
async fn a_missing_decofile_is_waited_for_where_the_namespace_is_in_use_or_no_cluster_has_it() {
    let fleet = Clusters::start(&["eks", "gke"], "--decofile-wait 3s").await;
    let eks = fleet.shop("eks", "acme", &storefront("one"), 0).await;
    let nowhere = Shop { site: fleet.site_in("eks", "typo"), pods: Vec::new() };
    let (misspelt, skipped) = (
        fleet.publish_with(&nowhere, &storefront("two"), "").await,
        fleet.publish_with(&eks, &storefront("two"), "").await,
    );
    fleet.ends_in("gke", skipped, "NotInCluster").await;
    fleet.ends_in("gke", misspelt, "DecofileNotFound").await;
    testbed::eventually("the skipped event is let go", async || {
        fleet.state("target.gke.>").await.iter().all(|it| it["gate"]["holding"]["kept"].is_null())
    })
    .await;

    fleet.shop("gke", "neighbour", &storefront("one"), 0).await;

    fleet.ends_in("gke", fleet.publish_with(&eks, &storefront("three"), "").await, "DecofileNotFound").await;
}

#[tokio::test]
async fn a_cluster_that_is_away_or_lacks_the_site_blocks_no_check_and_no_dry_run() {
    let mut fleet = Clusters::start(&["eks", "gke", "mgc"], "").await;
    let shop = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    let target = shop.site.target();
    fleet.file("block.json", "{}");
    fleet.worker_of("gke").signal(Signal::STOP);

    let replies = fleet.ops(&format!("check {target} --timeout 1h -o json")).await.exits(0).json();
    let dry_run = fleet.ops(&format!("publish {target} --set A=block.json --dry-run --timeout 1h -o json")).await;

    assert_eq!([0, 1, 2].map(|cluster| replies[cluster]["unanswered"] == true), [false, true, false]);
    let printed = dry_run.exits(0).says("gke has not looked").json();
    assert_eq!((&printed["added"], &printed["unanswered"]), (&json!(["A"]), &json!(["gke"])));
    fleet.kill_worker("gke");
    fleet.ops(&format!("check {target} --strict")).await.exits(2);
    fleet.kill_worker("eks");
    fleet.ops(&format!("check {target}")).await.exits(2);
    fleet.ops(&format!("publish {target} --stored --dry-run --clusters eks,gke")).await.exits(2).says("no worker");
}
