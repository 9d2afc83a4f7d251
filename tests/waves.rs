//! Rolling a publish out cluster by cluster, and stopping it everywhere when it fails anywhere.

use serde_json::{Value, json};
use testbed::{clusters::*, roles::role, stack::is_final, storefront::*, *};

/// The site `acme` on `storefront("one")`, with this many pods in each of the clusters `eks`, `gke` and `mgc`.
async fn fleet_with<const N: usize>(pods: [usize; N], flags: &str) -> (Clusters, [Shop; N]) {
    let names = &["eks", "gke", "mgc"][..N];
    let (fleet, mut shops) = (Clusters::start(names, flags).await, Vec::new());
    for (cluster, pods) in names.iter().zip(pods) {
        shops.push(fleet.shop(cluster, "acme", &storefront("one"), pods).await);
    }
    (fleet, shops.try_into().ok().unwrap())
}

fn broken() -> Value {
    with_missing_loader(storefront("one"), "pages-1")
}

fn break_upstream(shop: &Shop) {
    shop.pods.iter().for_each(|pod| pod.set_upstream(Upstream::RefusesOneIn(1, 500)));
}

async fn row(fleet: &Clusters, shop: &Shop, cluster: &str) -> Value {
    fleet.ops(&format!("status {} --cluster {cluster} -o json", shop.site.target())).await.json()[0].clone()
}

/// Waits until `status` shows the first cluster of this wave in this state, and gives what it shows of that cluster.
async fn until_wave(fleet: &Clusters, shop: &Shop, wave: usize, state: &str) -> Value {
    let read = async || row(fleet, shop, "eks").await["rollout"]["waves"][wave]["clusters"][0].clone();
    until(&format!("wave {wave} is {state}"), async || Some(read().await).filter(|it| it["state"] == state)).await
}

async fn replay(fleet: &Clusters, flags: &str) -> CommandOutput {
    fleet.ops(&format!("dlq replay --all --yes --wait {flags}")).await
}

#[tokio::test]
async fn each_wave_gets_a_canary_and_begins_once_the_one_before_has_baked() {
    // The bakes take longer than an event may otherwise wait.
    let (fleet, [eks, gke, mgc]) = fleet_with([2, 1, 1], "--give-up-after 8s").await;
    fleet.file("site.json", with_shelf("two").to_string());
    let publish = format!("publish {} site.json --wait --bake 5s", eks.site.target());
    fleet.ops(&format!("{publish} --wave ekss")).await.exits(2).says("there is no cluster ekss");
    fleet.ops(&format!("{publish} --wave eks --wave gke,eks")).await.exits(2).says("twice");

    let mut command = fleet.command(&format!("{publish} -o json {}", role("admin")));
    let printed = CommandOutput::of(command.env("DECOCAST_WAVES", "eks;gke"), b"").await.exits(0).json();

    let results = printed["results"].as_array().unwrap();
    assert_eq!(
        results.iter().map(|it| json!([it["wave"], it["waves"]])).collect::<Vec<_>>(),
        [1, 2, 3].map(|n| json!([n, 3]))
    );
    assert!(results.iter().all(|result| text(&result["message"]).contains("passed with 5 pages")), "{printed}");
    for pair in results.windows(2) {
        assert!(time(&pair[1]["finishedAt"]).duration_since(time(&pair[0]["finishedAt"])).as_secs() >= 5, "{printed}");
    }
    let fetches = |shop: &Shop| shop.pods.iter().map(|pod| pod.pages().len()).sum::<usize>();
    assert!(fetches(&gke) >= fetches(&mgc) + 16, "only the last wave does not bake");
    assert!([&eks, &gke, &mgc].iter().all(|shop| shop.has(&with_shelf("two"))));

    let unknown = fleet.send(&eks.site, json!({ "content": storefront("x"), "waves": [{ "clusters": ["eu"] }] })).await;
    assert!(text(&fleet.ends_in("gke", unknown, "InvalidEvent").await["message"]).contains("eu, which is no cluster"));
    let no_time = json!({ "content": storefront("x"), "waves": [{ "clusters": ["eks"] }], "bake": "soon" });
    fleet.ends_in("eks", fleet.send(&eks.site, no_time).await, "InvalidEvent").await;
}

#[tokio::test]
async fn a_canary_that_fails_in_the_first_wave_keeps_the_content_and_its_commit_from_the_later_ones() {
    let (fleet, [eks, gke]) = fleet_with([1, 1], "--sweep 200ms").await;
    for shop in [&eks, &gke] {
        shop.site.set_commit("c2").await;
    }
    let sequence = fleet.publish_with(&eks, &broken(), "--commit c2 --wave eks").await;

    fleet.ends_in("eks", sequence, "CanaryFailed").await;
    let stopped = fleet.ends_in("gke", sequence, "StoppedElsewhere").await;

    assert!(text(&stopped["message"]).contains("in eks, the canary failed on"), "{stopped}");
    assert_eq!(gke.uploads(), 0);
    gke.site.until_condition("False", "NotificationFailed").await;
    fleet.ops("status").await.exits(1).says("has stopped in wave 1 of 2: eks failed");
    gke.site.reconcile(broken().to_string()).await;
    let cold = gke.site.pod_with(PodSpec::booting(&broken().to_string())).await;
    cold.until_has(&storefront("one").to_string()).await;

    // An editor changes the header on top of the broken commit, which no canary would try.
    let on_top = fleet.publish_with(&eks, &with_missing_loader(storefront("two"), "pages-1"), "").await;
    for cluster in ["eks", "gke"] {
        assert_eq!(fleet.ends_in(cluster, on_top, "ContentRefused").await["findings"][0]["kind"], "RestoresRolledBack");
    }
    let mended = fleet.publish_with(&eks, &storefront("two"), "").await;
    assert_eq!(fleet.delivered_in("gke", mended).await["waves"], 0);
}

#[tokio::test]
async fn a_bake_that_fails_withdraws_the_version_through_a_hold_and_a_forced_replay_is_not_stopped() {
    let (fleet, [eks, gke]) = fleet_with([2, 1], "").await;
    let (target, content) = (eks.site.target(), with_shelf("two"));
    let sequence = fleet.publish_with(&eks, &content, "--wave eks --bake 1h --note risky").await;
    fleet.delivered_in("eks", sequence).await;
    fleet.waits_in("gke", sequence, "AwaitingWave").await;
    until_wave(&fleet, &eks, 0, "baking").await;
    fleet.ops("status").await.exits(0).says("is in wave 1 of 2: eks baking for 59m more; then gke waiting");
    fleet.ops(&format!("hold {target}")).await.exits(0);

    break_upstream(&eks);

    eks.until_has(&storefront("one")).await;
    fleet.ends_in("gke", sequence, "StoppedElsewhere").await;
    let why = format!("sequence {sequence} was withdrawn, because in eks, the bake failed");
    assert!(text(&eks.site.until_condition("False", "NotificationFailed").await["message"]).contains(&why));
    fleet.ops(&format!("status {target}")).await.exits(1).says(&why);
    fleet.ops(&format!("status {target} --history")).await.says("withdrawn");
    fleet.ops(&format!("promote {target} --yes")).await.exits(1).says("has failed");
    eventually("the withdrawal is recorded", async || fleet.ops("activity").await.out.contains("withdrawal")).await;
    assert_eq!((gke.uploads(), fleet.letters().await.len()), (0, 1));

    fleet.ops(&format!("release {target}")).await.exits(0);
    replay(&fleet, "").await.exits(1).says("StoppedElsewhere");
    replay(&fleet, "--force").await.exits(0);
    fleet.at_rest().await;
    assert!(gke.has(&content) && eks.has(&storefront("one")));
}

#[tokio::test]
async fn a_canary_that_fails_anywhere_withdraws_a_publish_without_waves_where_it_went_untried() {
    let (mut fleet, [eks, gke]) = fleet_with([1, 0], "").await;
    let target = eks.site.target();
    let get = async |fleet: &Clusters| fleet.ops(&format!("get {target} --clusters gke")).await.json();
    fleet.kill_worker("eks");
    let on_top = fleet.publish_with(&eks, &broken(), "--guard canary").await;
    fleet.delivered_in("gke", on_top).await;
    let pod = gke.site.pod_with(PodSpec::booting(&storefront("one").to_string())).await;
    pod.until_has(&broken().to_string()).await;

    fleet.start_worker("eks").await;

    fleet.ends_in("eks", on_top, "CanaryFailed").await;
    pod.until_has(&storefront("one").to_string()).await;
    assert_eq!(get(&fleet).await, storefront("one"));

    // A version that newer content has covered is struck from the stack, and the pods stay.
    fleet.kill_worker("eks");
    pod.delete().await;
    let covered = fleet.publish_with(&eks, &broken(), "--guard canary").await;
    fleet.delivered_in("gke", covered).await;
    fleet.delivered_in("gke", fleet.publish_with(&eks, &storefront("three"), "--clusters gke").await).await;
    fleet.start_worker("eks").await;
    fleet.ends_in("eks", covered, "CanaryFailed").await;
    eventually("gke has struck it", async || fleet.ops("activity").await.out.contains("pods stay")).await;
    assert_eq!(get(&fleet).await, storefront("three"));
    fleet.until_versions_are_saved().await;
    fleet.ops(&format!("rollback {target} --clusters gke --yes --wait")).await.exits(0);
    assert_eq!(get(&fleet).await, storefront("one"));
}

#[tokio::test]
async fn ops_promote_one_wave_at_a_time_also_past_a_cluster_that_is_away() {
    let (mut fleet, [eks, gke, mgc]) = fleet_with([1, 1, 1], "").await;
    let promote = format!("promote {}", eks.site.target());
    fleet.ops(&format!("{promote} --yes")).await.exits(1).says("no publish of");
    fleet.kill_worker("eks");
    let sequence = fleet.publish_with(&eks, &with_shelf("two"), "--wave eks --wave gke --bake 1h").await;
    fleet.waits_in("mgc", sequence, "AwaitingWave").await;
    fleet.cli(&format!("{promote} --yes {}", role("admin"))).await.exits(2).says("refused");
    fleet.ops(&promote).await.exits(2).says("go on to gke now?");

    fleet.ops(&format!("{promote} --yes --author ana")).await.exits(0).says("goes on to gke");

    fleet.delivered_in("gke", sequence).await;
    until_wave(&fleet, &eks, 1, "baking").await;
    assert_eq!(mgc.uploads(), 0);
    fleet.ops(&format!("{promote} --yes")).await.exits(0).says("goes on to mgc");
    fleet.delivered_in("mgc", sequence).await;
    fleet.ops("activity --author ana").await.says("promote");

    // The bake goes on after a promotion, and its failure still counts everywhere.
    break_upstream(&gke);
    mgc.until_has(&storefront("one")).await;
    fleet.start_worker("eks").await;
    fleet.ends_in("eks", sequence, "StoppedElsewhere").await;
    assert_eq!(eks.uploads(), 0);
}

#[tokio::test]
async fn a_publish_during_a_rollout_takes_over_its_waves_and_the_rest_of_its_bake() {
    let (mut fleet, [eks, gke]) = fleet_with([1, 1], "").await;
    let first = fleet.publish_with(&eks, &with_shelf("two"), "--wave eks --bake 1h").await;
    let ends_at = until_wave(&fleet, &eks, 0, "baking").await["bakesUntil"].clone();

    let second = fleet.publish_with(&eks, &with_shelf("three"), "").await;

    fleet.delivered_in("eks", second).await;
    fleet.waits_in("gke", second, "AwaitingWave").await;
    fleet.kill_worker("eks");
    fleet.start_worker("eks").await;
    assert_eq!(until_wave(&fleet, &eks, 0, "baking").await["bakesUntil"], ends_at);

    // The second publish changed only the header. The first one's page is still watched, and fails both.
    break_upstream(&eks);
    for sequence in [second, first] {
        fleet.ends_in("gke", sequence, "StoppedElsewhere").await;
    }
    eks.until_has(&storefront("one")).await;
    assert_eq!(gke.uploads(), 0);
}

#[tokio::test]
async fn the_newest_of_a_backlog_takes_over_the_waves_of_an_older_publish() {
    let (mut fleet, [eks, gke]) = fleet_with([1, 1], "").await;
    fleet.kill_worker("eks");
    fleet.kill_worker("gke");
    let first = fleet.publish_with(&eks, &with_shelf("two"), "--wave eks --bake 1s").await;
    let second = fleet.publish_with(&eks, &with_shelf("three"), "").await;

    fleet.start_worker("gke").await;
    fleet.waits_in("gke", second, "AwaitingWave").await;
    assert_eq!(gke.uploads(), 0);
    fleet.start_worker("eks").await;

    fleet.delivered_in("gke", second).await;
    fleet.result_in("gke", first, 0, is_final).await;
    assert!(eks.has(&with_shelf("three")) && gke.has(&with_shelf("three")));
}

#[tokio::test]
async fn a_wave_without_pods_or_without_the_site_passes_at_once_and_a_rollback_takes_no_waves() {
    let mut fleet = Clusters::start(&["eks", "gke"], "").await;
    fleet.join("mgc").await;
    fleet.shop("eks", "acme", &storefront("one"), 0).await;
    let mgc = fleet.shop("mgc", "acme", &storefront("one"), 1).await;

    let sequence = fleet.publish_with(&mgc, &storefront("two"), "--wave eks --wave gke --bake 1h").await;

    fleet.delivered_in("mgc", sequence).await;
    assert!(text(&fleet.delivered_in("eks", sequence).await["message"]).contains("the site has no pod"));
    fleet.ends_in("gke", sequence, "NotInCluster").await;

    let baking = fleet.publish_with(&mgc, &storefront("three"), "--wave mgc --bake 1h").await;
    fleet.delivered_in("mgc", baking).await;
    fleet.ops(&format!("rollback {} --yes --wait", mgc.site.target())).await.exits(0);
    fleet.ends_in("eks", baking, "Superseded").await;
    assert!(mgc.has(&storefront("two")));
    let next = fleet.publish_with(&mgc, &storefront("four"), "").await;
    fleet.delivered_in("eks", next).await;
}

#[tokio::test]
async fn a_letter_in_an_earlier_wave_stops_the_later_ones_until_all_are_replayed() {
    let (fleet, [eks, gke]) = fleet_with([1, 1], "").await;
    let tokenless = eks.site.pod_with(PodSpec::tokenless()).await;
    let sequence = fleet.publish_with(&eks, &storefront("two"), "--wave eks --bake 1s").await;
    fleet.ends_in("eks", sequence, "MissingReloadToken").await;
    let stopped = fleet.ends_in("gke", sequence, "StoppedElsewhere").await;
    assert!(text(&stopped["message"]).contains("it is a dead letter (MissingReloadToken)"), "{stopped}");

    tokenless.delete().await;
    replay(&fleet, "").await.exits(0);

    assert!(gke.has(&storefront("two")));
}

#[tokio::test]
async fn a_wave_that_never_begins_gives_up_and_its_commit_is_no_deploy() {
    let (mut fleet, [_, gke]) = fleet_with([1, 1], "--give-up-after 2s").await;
    fleet.kill_worker("eks");
    let sequence = fleet.publish_with(&gke, &storefront("two"), "--for-commit c2 --wave eks --bake 0s").await;
    fleet.ends_in("gke", sequence, "AwaitingWave").await;

    gke.site.set_commit("c2").await;
    gke.site.reconcile(storefront("two").to_string()).await;

    eventually("the copy is read", async || row(&fleet, &gke, "gke").await["storedCopy"] == "differs").await;
    assert!(row(&fleet, &gke, "gke").await["pendingDeploy"].is_null());
    fleet.ops(&format!("promote {} --yes", gke.site.target())).await.exits(0).says("replay that");
    replay(&fleet, "").await.exits(0);
    assert!(gke.has(&storefront("two")));
}

#[tokio::test]
async fn a_pod_that_restarts_twice_under_the_content_fails_the_bake() {
    let (fleet, [eks, gke]) = fleet_with([1, 1], "").await;
    let sequence = fleet.publish_with(&eks, &storefront("two"), "--wave eks --bake 1h").await;
    until_wave(&fleet, &eks, 0, "baking").await;

    for _ in 0..2 {
        eks.until_has(&storefront("two")).await;
        fleet.until_compared(&eks.site, 1).await;
        eks.pods[0].restart().await;
    }

    let stopped = fleet.ends_in("gke", sequence, "StoppedElsewhere").await;
    assert!(text(&stopped["message"]).contains("2 container restarts"), "{stopped}");
    assert_eq!(gke.uploads(), 0);
}

#[tokio::test]
async fn a_change_of_one_block_builds_on_the_wave_that_leads() {
    let (fleet, [eks, gke]) = fleet_with([1, 1], "").await;
    let (target, mut content) = (eks.site.target(), storefront("two"));
    fleet.publish_with(&eks, &content, "--wave eks --bake 1h").await;
    fleet.file("block.json", r#"{"text":"new"}"#);

    let printed = fleet.ops(&format!("publish {target} --set A=block.json -o json")).await.exits(0).json();

    content["A"] = json!({ "text": "new" });
    let sequence = text(&printed["sequence"]).parse().unwrap();
    fleet.delivered_in("eks", sequence).await;
    fleet.waits_in("gke", sequence, "AwaitingWave").await;
    assert!(eks.has(&content));
    assert_eq!((fleet.ops(&format!("get {target}")).await.exits(0).json(), gke.uploads()), (content, 0));
}
