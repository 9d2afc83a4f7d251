//! Holds of namespaces and of the fleet, and holds that end by themselves.

use serde_json::{Value, json};
use testbed::{clusters::*, roles::role, stack::PUBLISH, storefront::*, *};

async fn activity(fleet: &Clusters, action: &str) -> Vec<Value> {
    let entries = fleet.ops("activity -o json").await.exits(0).json();
    entries.as_array().unwrap().iter().filter(|entry| entry["action"] == action).cloned().collect()
}

#[tokio::test]
async fn one_message_holds_the_fleet_and_a_site_stays_held_while_any_hold_covers_it() {
    let mut fleet = Clusters::start(&["eks", "gke"], "").await;
    let one = storefront("one");
    let (acme, acme_in_gke) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("gke", "acme", &one, 1).await);
    let (other, namespace) = (fleet.shop("eks", "other", &one, 1).await, fleet.namespace.clone());
    fleet.ops("hold --all").await.exits(2).says("add --yes");
    fleet.cli(&format!("hold --all --yes {}", role("admin"))).await.exits(2).says("refused");
    fleet.kill_worker("gke");

    let held = fleet.ops("hold --all --yes --author ana --note sale -o json").await.exits(0).json();

    assert_eq!((&held["unconfirmed"], fleet.count(PUBLISH).await), (&json!(["gke"]), 1));
    assert_eq!(held["scopes"][0]["clusters"][0]["sites"], 2);
    fleet.start_worker("gke").await;
    let older = fleet.publish_with(&acme, &storefront("two"), "").await;
    let newer = fleet.publish_with(&acme, &storefront("three"), "").await;
    let of_other = fleet.publish_with(&other, &storefront("two"), "--clusters eks").await;
    for (cluster, sequence) in [("eks", older), ("eks", newer), ("gke", older), ("gke", newer), ("eks", of_other)] {
        assert_eq!(fleet.waits_in(cluster, sequence, "Held").await["message"], "the fleet is held by ana: sale");
    }
    fleet.ops(&format!("hold {namespace} {} --note checkout", other.site.target())).await.exits(0).says("2 Decofiles");
    let holds = fleet.ops("holds -o json").await.exits(0).json();
    let listed: Vec<_> =
        holds.as_array().unwrap().iter().map(|it| json!([it["scope"], it["sites"], it["waiting"]])).collect();
    assert_eq!(listed, [json!(["*", 2, 3]), json!([namespace, 2, 3]), json!([other.site.target(), 1, 1])]);
    let status = fleet.ops("status --held").await.out;
    assert_eq!([status.matches("the namespace is held").count(), status.matches("the site is held").count()], [1, 1]);
    fleet.worker_of("eks").until_metric("decocast_open_ended_holds", Some(3.0)).await;

    fleet.ops(&format!("release {}", acme.site.target())).await.exits(1).says("has no hold of its own");
    fleet.ops(&format!("release {namespace}")).await.exits(0).says("go on waiting, because the fleet is held");
    assert_eq!(acme.uploads() + acme_in_gke.uploads(), 0);
    fleet.ops("release --all").await.exits(0).says("the fleet is released");

    for cluster in ["eks", "gke"] {
        fleet.delivered_in(cluster, newer).await;
        fleet.ends_in(cluster, older, "Superseded").await;
    }
    assert!(acme.has(&storefront("three")) && acme_in_gke.has(&storefront("three")) && acme.uploads() == 1);
    assert_eq!((other.uploads(), fleet.ops("holds -o json").await.json().as_array().unwrap().len()), (0, 1));
}

#[tokio::test]
async fn holds_run_out_by_themselves_also_while_no_worker_runs() {
    let mut fleet = Clusters::start(&["eks"], "").await;
    let one = storefront("one");
    let (acme, other) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("eks", "other", &one, 1).await);
    let scopes = format!("{} {}", fleet.namespace, acme.site.target());
    fleet.ops(&format!("hold {scopes} --until 2020-01-01T00:00:00Z")).await.exits(2).says("has passed");
    fleet.ops(&format!("hold {scopes} --until friday")).await.exits(2).says("like 36h");
    fleet.ops(&format!("hold {scopes} --until 1h --author ana")).await.exits(0);
    let sequence = fleet.publish_with(&acme, &storefront("two"), "").await;
    other.site.set_commit("c2").await;
    other.site.reconcile(storefront("two").to_string()).await;
    assert!(text(&fleet.waits_in("eks", sequence, "Held").await["message"]).contains("by ana until 20"));
    eventually("the deploy waits", async || fleet.ops("holds -o json").await.json()[0]["waitingDeploys"] == 1).await;
    let worker = fleet.worker_of("eks");
    worker.until_metric("decocast_held_targets", Some(2.0)).await;
    assert_eq!(worker.metric("decocast_open_ended_holds").await, Some(0.0));

    fleet.kill_worker("eks");
    fleet.ops(&format!("hold {scopes} --until 1s --author ana")).await.exits(0).says("no worker has confirmed");
    fleet.start_worker("eks").await;

    fleet.delivered_in("eks", sequence).await;
    other.until_has(&storefront("two")).await;
    eventually("both ends are recorded", async || activity(&fleet, "hold-ended").await.len() == 2).await;
    fleet.ops("holds").await.exits(0).says("Nothing is held");
}

#[tokio::test]
async fn a_redeploy_under_a_hold_is_frozen_on_what_it_came_with() {
    let fleet = Clusters::start(&["eks"], "--sweep 200ms").await;
    let kept_name = fleet.shop("eks", "acme", &storefront("one"), 0).await;
    fleet.ops(&format!("hold {}", fleet.namespace)).await.exits(0);

    let new_name = fleet.shop("eks", "acme-next", &storefront("two"), 1).await;
    kept_name.site.set_spec(json!({ "deploymentId": "next", "github": { "commit": "c2" } })).await;
    kept_name.site.reconcile(storefront("two").to_string()).await;

    eventually("both are recorded", async || activity(&fleet, "frozen").await.len() == 2).await;
    assert_eq!(fleet.ops(&format!("get {}", kept_name.site.target())).await.json(), storefront("two"));
    let holds = fleet.ops("holds -o json").await.json();
    assert_eq!(holds[0]["redeployed"], json!([kept_name.site.target(), new_name.site.target()]));
    fleet.waits_in("eks", fleet.publish_with(&new_name, &storefront("three"), "").await, "Held").await;

    // The spec names a commit that nobody has judged, and repairs do not pause for that under a hold.
    new_name.site.set_commit("c3").await;
    let cold = new_name.site.pod_with(PodSpec::booting(&storefront("three").to_string())).await;
    cold.until_has(&storefront("two").to_string()).await;
}

#[tokio::test]
async fn a_hold_outlives_its_message_and_binds_a_cluster_that_joins() {
    let mut fleet = Clusters::start(&["eks"], "").await;
    let acme = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    fleet.ops("hold sites-typo").await.exits(0).says("has no Decofile so far");
    fleet.ops("hold --all --yes").await.exits(0);
    let is_stored = |table: &Value| table["holds"].as_array().unwrap().len() == 2;
    eventually("the table is stored", async || fleet.state("holds").await.iter().any(is_stored)).await;
    fleet.js(&format!("STREAM.PURGE.{PUBLISH}"), json!({})).await;

    fleet.join("gke").await;
    let in_gke = fleet.shop("gke", "acme", &storefront("one"), 1).await;

    let sequence = fleet.publish_with(&acme, &storefront("two"), "").await;
    fleet.waits_in("gke", sequence, "Held").await;
    fleet.ops("release --all").await.exits(0);
    in_gke.until_has(&storefront("two")).await;
}

#[tokio::test]
async fn a_cluster_that_joins_shows_the_hold_of_a_site() {
    let mut fleet = Clusters::start(&["eks"], "").await;
    let target = fleet.shop("eks", "acme", &storefront("one"), 0).await.site.target();
    fleet.join("gke").await;
    fleet.shop("gke", "acme", &storefront("one"), 0).await;
    fleet.kill_worker("gke");
    fleet.ops("retire gke --yes").await.exits(0);
    fleet.ops(&format!("hold {target}")).await.exits(0);

    fleet.start_worker("gke").await;

    let held = async || fleet.ops("status --held -o json").await.json().as_array().unwrap().len();
    eventually("both clusters show the hold", async || held().await == 2).await;
}

#[tokio::test]
async fn a_release_on_a_terminal_shows_what_will_go_live_and_lets_nothing_else_go() {
    let fleet = Clusters::start(&["eks"], "").await;
    let acme = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    fleet.ops(&format!("hold {}", fleet.namespace)).await.exits(0);
    let seen = fleet.publish_with(&acme, &storefront("two"), "--author bia --note new-header").await;
    fleet.waits_in("eks", seen, "Held").await;
    let release = || fleet.command(&format!("release {} {}", fleet.namespace, role("ops")));

    CommandOutput::on_terminal(&mut release(), "n\n").await.exits(2).says("new-header").says("not confirmed");
    let unseen = async {
        fleet.waits_in("eks", fleet.publish_with(&acme, &storefront("three"), "--note unseen").await, "Held").await;
    };
    CommandOutput::confirmed_after(&mut release(), unseen).await.exits(1).says("unseen");
    assert_eq!(acme.uploads(), 0);

    fleet.ops(&format!("hold {}", acme.site.target())).await.exits(0);
    CommandOutput::on_terminal(&mut release(), "y\n").await.exits(0);
    let mut of_site = fleet.command(&format!("release {} {}", acme.site.target(), role("ops")));
    CommandOutput::on_terminal(&mut of_site, "y\n").await.exits(0).says("1 changed");
    acme.until_has(&storefront("three")).await;
}

#[tokio::test]
async fn ops_publish_through_a_hold_and_through_the_guard_and_the_hold_stays() {
    let fleet = Clusters::start(&["eks", "gke"], "").await;
    let one = storefront("one");
    let (acme, in_gke) = (fleet.shop("eks", "acme", &one, 1).await, fleet.shop("gke", "acme", &one, 1).await);
    let publish = format!("publish {} --through-hold --wait", acme.site.target());
    fleet.ops(&format!("hold {}", fleet.namespace)).await.exits(0);
    let waiting = fleet.publish_with(&acme, &storefront("two"), "").await;
    fleet.waits_in("eks", waiting, "Held").await;
    fleet.file("block.json", r#"{"text":"fix"}"#);
    fleet.cli(&format!("{publish} --set A=block.json {}", role("admin"))).await.exits(2).says("refused");
    fleet.ops(&format!("publish {} --set A=block.json", acme.site.target())).await.exits(2).says("--through-hold");

    fleet.ops(&format!("{publish} --unset pages-0")).await.exits(1).says("ContentRefused");
    assert_eq!(fleet.ops("holds -o json").await.json()[0]["waiting"], 1);
    let set =
        async |id: &str| fleet.ops(&format!("{publish} --set {id}=block.json --author ana -o json")).await.exits(0);
    let (first, second) = tokio::join!(set("A"), set("B"));

    let said = [first, second].map(|printed| printed.json()["supersedes"].clone());
    assert!(said.contains(&json!([waiting.to_string()])), "{said:?}");
    let mut mended = one.clone();
    (mended["A"], mended["B"]) = (json!({ "text": "fix" }), json!({ "text": "fix" }));
    assert!(acme.has(&mended) && in_gke.has(&mended));
    fleet.ends_in("gke", waiting, "Superseded").await;
    fleet.waits_in("gke", fleet.publish_with(&acme, &storefront("three"), "").await, "Held").await;
    eventually("each has its outcome", async || {
        let outcomes = activity(&fleet, "through-hold").await.into_iter().map(|it| it["outcome"].clone());
        outcomes.eq(["DONE", "DONE", "FAILED"].map(|word| json!(format!("ACTIVITY_OUTCOME_{word}"))))
    })
    .await;
}
