//! Rollouts that meet other publishes, rollbacks, holds and bad input.

use serde_json::{Value, json};
use testbed::{clusters::*, roles::role, storefront::*, *};

/// The site `acme` on `storefront("one")`, with a pod in each of the clusters `eks` and `gke`.
async fn two_clusters() -> (Clusters, Shop, Shop) {
    let (fleet, one) = (Clusters::start(&["eks", "gke"], "").await, storefront("one"));
    let (eks, gke) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("gke", "acme", &one, 1).await);
    (fleet, eks, gke)
}

/// What `status` shows of the site's rollout.
async fn rollout(fleet: &Clusters, shop: &Shop) -> Value {
    fleet.ops(&format!("status {} -o json", shop.site.target())).await.json()[0]["rollout"].clone()
}

async fn until_baking(fleet: &Clusters, shop: &Shop) {
    let is_baking = async || rollout(fleet, shop).await["waves"][0]["clusters"][0]["state"] == "baking";
    eventually("the first wave bakes", is_baking).await;
}

/// Publishes without waves, and checks that `gke` delivers that without having taken over any. Gives its sequence.
async fn goes_straight_to_gke(fleet: &Clusters, shop: &Shop, title: &str) -> u64 {
    let sequence = fleet.publish_with(shop, &storefront(title), "").await;
    let first = fleet.result_in("gke", sequence, 0, |_| true).await;
    assert_eq!((&first["outcome"], &first["waves"]), (&json!("OUTCOME_DELIVERED"), &json!(0)), "{first}");
    sequence
}

#[tokio::test]
async fn a_rollout_that_has_ended_holds_up_no_later_publish_although_its_first_wave_has_not_answered() {
    let (mut fleet, _eks, gke) = two_clusters().await;
    let in_waves = |content: Value, first: &str| json!({ "content": content, "waves": [{ "clusters": [first] }] });
    fleet.ends_in("gke", fleet.send(&gke.site, in_waves(storefront("x"), "typo")).await, "InvalidEvent").await;
    let sound = goes_straight_to_gke(&fleet, &gke, "two").await;

    fleet.kill_worker("eks");
    fleet.ends_in("gke", fleet.send(&gke.site, in_waves(json!("{"), "eks")).await, "InvalidEvent").await;
    goes_straight_to_gke(&fleet, &gke, "three").await;

    let unwanted = fleet.publish_with(&gke, &storefront("four"), "--wave eks").await;
    fleet.waits_in("gke", unwanted, "AwaitingWave").await;
    fleet.ops(&format!("rollback {} --to {sound} --yes", gke.site.target())).await.exits(0);
    fleet.ends_in("gke", unwanted, "Superseded").await;
    goes_straight_to_gke(&fleet, &gke, "five").await;
}

#[tokio::test]
async fn a_rollout_goes_on_past_a_publish_that_is_refused_or_is_for_one_cluster() {
    let (mut fleet, eks, gke) = two_clusters().await;
    fleet.join("mgc").await;
    let mgc = fleet.shop("mgc", "acme", &storefront("one"), 1).await;
    let first = fleet.publish_with(&eks, &storefront("two"), "--wave eks --bake 1h").await;
    until_baking(&fleet, &eks).await;
    fleet.delivered_in("mgc", fleet.publish_with(&eks, &storefront("local"), "--clusters mgc").await).await;

    let refused = fleet.publish_with(&eks, &json!({ "Header": { "title": "nothing else" } }), "").await;

    fleet.ends_in("eks", refused, "ContentRefused").await;
    fleet.ends_in("gke", refused, "StoppedElsewhere").await;
    assert_eq!(rollout(&fleet, &eks).await["sequence"], first.to_string());
    fleet.ops(&format!("hold {}", fleet.namespace)).await.exits(0);
    let promoted = fleet.ops(&format!("promote {} --yes", eks.site.target())).await.exits(0);
    promoted.says(&format!("sequence {first} goes on")).says("still waits for a release");
    fleet.ops(&format!("release {}", fleet.namespace)).await.exits(0);
    fleet.delivered_in("gke", first).await;
    assert!(gke.has(&storefront("two")) && mgc.has(&storefront("local")));
}

#[tokio::test]
async fn an_urgent_change_does_not_take_over_the_waves_that_the_hold_keeps_waiting() {
    let (fleet, eks, gke) = two_clusters().await;
    fleet.ops(&format!("hold {}", fleet.namespace)).await.exits(0);
    let waiting = fleet.publish_with(&eks, &storefront("two"), "--wave eks --bake 1h").await;
    fleet.waits_in("gke", waiting, "Held").await;
    fleet.file("block.json", r#"{"text":"fix"}"#);

    let publish = format!("publish {} --set A=block.json --through-hold --wait --timeout 1m", eks.site.target());
    fleet.ops(&publish).await.exits(0);

    let mut mended = storefront("one");
    mended["A"] = json!({ "text": "fix" });
    assert!(eks.has(&mended) && gke.has(&mended));
    fleet.ends_in("gke", waiting, "Superseded").await;
    let rollback = fleet.cli(&format!("rollback {} --yes {}", eks.site.target(), role("admin"))).await;
    rollback.exits(0).says(&format!("waits for `decocast release {}`", fleet.namespace));
    fleet.ops("release --all").await.exits(0).says("narrower holds");
}

#[tokio::test]
async fn neither_a_repeat_nor_a_later_publish_makes_one_live_that_has_failed_its_bake() {
    let (fleet, eks, _gke) = two_clusters().await;
    fleet.file("risky.json", with_section(storefront("two"), "pages-1", shelf(products("sale"))).to_string());
    let publish = format!("publish {} risky.json --wave eks --bake 1h --id risky", eks.site.target());
    let fail_and_publish_again = async {
        until_baking(&fleet, &eks).await;
        eks.pods[0].set_upstream(Upstream::RefusesOneIn(1, 500));
        eventually("the later wave is stopped", async || fleet.letters().await.len() == 1).await;
        eks.until_has(&storefront("one")).await;
        fleet.ops(&publish).await.exits(1).says("it has been withdrawn since");
        goes_straight_to_gke(&fleet, &eks, "three").await;
    };
    let until_live = format!("{publish} --until-live");

    let (printed, ()) = tokio::join!(fleet.ops(&until_live), fail_and_publish_again);

    printed.exits(1).says("the bake failed");
}

#[tokio::test]
async fn flags_for_waves_are_refused_where_they_would_do_nothing_and_variables_are_not() {
    let fleet = Clusters::start(&["eks"], "").await;
    let shop = fleet.shop("eks", "acme", &storefront("one"), 0).await;
    let sequence = fleet.publish_with(&shop, &storefront("two"), "--wait").await;
    let publish = format!("publish {} {}", shop.site.target(), role("ops"));

    for (words, flag, (variable, value), why) in [
        ("site.json".into(), "--bake", ("DECOCAST_BAKE", "5m"), "name the clusters that go first"),
        (format!("--from {sequence}"), "--wave", ("DECOCAST_WAVES", "eks"), "takes no waves"),
    ] {
        fleet.cli(&format!("{publish} {words} {flag} {value}")).await.exits(2).says(why);
        let mut command = fleet.command(&format!("{publish} {words} --wait -o json"));
        assert_eq!(
            CommandOutput::of(command.env(variable, value), b"").await.exits(0).json()["results"][0]["waves"],
            0
        );
    }
}

#[tokio::test]
async fn a_found_version_keeps_the_copy_of_a_replaced_rollout_off_a_cluster_that_was_away() {
    let (mut fleet, eks, gke) = two_clusters().await;
    let deploy = async |shop: &Shop, commit: &str, title: &str| {
        shop.site.set_commit(commit).await;
        shop.site.reconcile(storefront(title).to_string()).await;
    };
    fleet.kill_worker("gke");
    let waves = "--wave eks --wave gke --bake 5m --for-commit c2";
    let sequence = fleet.publish_with(&eks, &storefront("two"), waves).await;
    fleet.delivered_in("eks", sequence).await;
    deploy(&eks, "c3", "three").await;
    eks.until_has(&storefront("three")).await;
    eventually("the rollout has ended", async || {
        rollout(&fleet, &eks).await["waves"][0]["clusters"][0]["state"] != "baking"
    })
    .await;
    fleet.start_worker("gke").await;
    fleet.ends_in("gke", sequence, "Superseded").await;

    deploy(&gke, "c2", "two").await;
    gke.pods[0].mount(&storefront("two").to_string());

    gke.until_has(&storefront("one")).await;
}
