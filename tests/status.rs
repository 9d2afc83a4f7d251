//! `decocast status` says what is true now, and not only what the last result said.

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{
    stack::RESULT,
    storefront::{storefront, without},
    *,
};

async fn rows(stack: &Stack, words: &str, code: i32) -> Value {
    stack.cli(&format!("status {words} -o json")).await.exits(code).json()
}

/// Each row as these fields, which are JSON pointers without their first slash.
fn brief(rows: &Value, fields: &str) -> Vec<String> {
    let field = |row: &Value, name: &str| match row.pointer(&format!("/{name}")) {
        None | Some(Value::Null) => "-".into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    let row = |row| fields.split(' ').map(|name| field(row, name)).collect::<Vec<_>>().join(" ");
    rows.as_array().unwrap().iter().map(row).collect()
}

/// Waits until `status` has just these rows, as [`brief`] gives them.
async fn until_rows(stack: &Stack, words: &str, fields: &str, expected: &[&str]) {
    let start = std::time::Instant::now();
    let has_them = async || {
        let rows = stack.cli(&format!("status {words} -o json")).await.json();
        let found = brief(&rows, fields);
        assert!(found == expected || start.elapsed() < PATIENCE - ms(3000), "{found:?} is not {expected:?}: {rows:#}");
        found == expected
    };
    eventually("status has the rows", has_them).await;
}

/// A site at the commit `one`, whose stored copy has been found and is on its pod.
async fn found(stack: &Stack, name: &str, content: &str) -> (Site, Pod) {
    let site = stack.site_at(name, "one").await;
    let pod = site.pod_with(PodSpec::booting(content)).await;
    site.reconcile(content).await;
    until_rows(stack, &site.target(), "state version/cause", &["live VERSION_CAUSE_FOUND"]).await;
    (site, pod)
}

async fn deploy(site: &Site, commit: &str, content: &str) {
    site.set_commit(commit).await;
    site.reconcile(content).await;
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
    let all = brief(&all, "decofile cluster sequence pendingSequence");
    assert_eq!(all, ["acme eks 3 -", "acme gke 1 2", "new eks 0 4", "new gke 0 4"]);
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
}

#[tokio::test]
async fn every_decofile_has_a_row_and_a_deleted_one_has_only_its_history() {
    let (stack, worker) = Stack::running("--decofile-wait 1s --ack-wait 2s").await;
    let (_bare, _found) = (stack.site("bare").await, found(&stack, "found", &content(1)).await);
    let deleted = stack.site("deleted").await;
    stack.delivered(stack.publish(&deleted, 2).await).await;
    let fields = "decofile state outcome storedCopy";
    let [bare, published, found] = [
        "bare no_version OUTCOME_UNSPECIFIED -",
        "deleted live OUTCOME_DELIVERED -",
        "found live OUTCOME_DELIVERED same",
    ];
    assert_eq!(brief(&rows(&stack, "", 0).await, fields), [bare, published, found]);
    stack.cli("status").await.exits(0).says("no version").says("found rev:").says("publish 1");

    deleted.delete().await;
    until_rows(&stack, "", fields, &[bare, found]).await;
    stack.cli(&format!("status {}", deleted.target())).await.exits(2).says("There is no Decofile");
    assert_eq!(brief(&rows(&stack, &format!("{} --history", deleted.target()), 0).await, "name state"), ["1 -"]);

    eventually("the record is gone", async || stack.record(&deleted).await.is_null()).await;
    worker.stop().await;
    assert_eq!(brief(&rows(&stack, "", 0).await, fields), [found]);
    stack.cli("status").await.says("No worker of eks has listed its Decofiles");
}

#[tokio::test]
async fn more_decofiles_than_one_page_holds_are_all_shown() {
    let (stack, _worker) = Stack::running("").await;
    let names: Vec<String> = (0..1010).map(|n| format!("s{n:04}")).collect();
    stream::iter(&names).for_each_concurrent(16, async |name| drop(stack.site(name).await)).await;

    until_rows(&stack, "", "decofile", &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert_eq!(brief(&rows(&stack, &format!("{}/s1009", stack.namespace), 0).await, "decofile"), ["s1009"]);
}

#[tokio::test]
async fn a_decofile_on_another_commit_than_its_pods_is_never_plainly_live() {
    let (stack, _worker) = Stack::running("").await;
    let _unfollowing = stack.worker("--cluster gke --follow-decofiles=false").await;
    let site = stack.site_at("acme", "one").await;
    site.reconcile(content(1)).await;
    let fields = "cluster state version/commit pendingDeploy/commit stalePods";
    until_rows(&stack, "", fields, &["eks live one - 0", "gke live one - 0"]).await;
    let pod = site.pod_with(PodSpec::booting(&content(1))).await;

    site.set_commit("two").await;
    until_rows(&stack, "", fields, &["eks waiting one two 0", "gke waiting one two 0"]).await;
    stack.cli("status").await.exits(0).says("deploy two for ");

    pod.set(Behavior::Ignore);
    site.reconcile(content(2)).await;
    until_rows(&stack, "", fields, &["eks stale two - 1", "gke stale two - 1"]).await;
    stack.cli("status --cluster gke").await.exits(1).says("deploy rev:").says("1 stale");

    pod.set(Behavior::Healthy);
    pod.restart().await;
    until_rows(&stack, "--cluster eks", fields, &["eks live two - 0"]).await;
    assert!(pod.has(&content(2)));
}

#[tokio::test]
async fn inline_content_that_the_operator_has_not_stored_is_not_plainly_live() {
    let (stack, _worker) = Stack::running("").await;
    let (site, blocks) = (stack.site_without_decofile("acme"), |title: &str| json!({ "Header": { "title": title } }));
    site.create(json!({ "inline": { "value": blocks("one") } })).await;
    site.reconcile(blocks("one").to_string()).await;
    let until_state = async |state: &str| {
        let is_so = async || stack.cli(&format!("status {} -o json", site.target())).await.json()[0]["state"] == state;
        eventually(&format!("the site is {state}"), is_so).await;
    };
    until_state("live").await;

    site.set_spec(json!({ "inline": { "value": blocks("two") } })).await;

    until_state("waiting").await;
    site.reconcile(blocks("two").to_string()).await;
    until_state("live").await;
    assert_eq!(stack.cli(&format!("get {}", site.target())).await.exits(0).json(), blocks("two"));
}

#[tokio::test]
async fn stale_pods_are_listed_while_the_site_is_held_or_only_watched_and_after_a_quiet_week() {
    let (stack, _worker) = Stack::running("").await;
    let (held, quiet) = (stack.site("held").await, stack.site("quiet").await);
    let (watched, _current) = found(&stack, "watched", &content(1)).await;
    let _fine = found(&stack, "fine", &content(1)).await;
    stack.delivered(stack.publish(&quiet, 1).await).await;
    stack.delivered(stack.publish(&held, 1).await).await;
    stack.at_rest().await;
    stack.js(&format!("STREAM.PURGE.{RESULT}"), json!({})).await;
    stack.cli(&format!("hold {}", held.target())).await.exits(0);
    stack.skip_results().await;
    stack.progress(stack.publish(&held, 2).await, "DEFERRED", "Held").await;
    assert_eq!(brief(&rows(&stack, &quiet.target(), 0).await, "state sequence lastDelivered"), ["live 1 1"]);

    let _stale = (held.pod_with(PodSpec::tokenless()).await, quiet.pod_with(PodSpec::tokenless()).await);
    let other = watched.pod_with(PodSpec::booting(&content(2))).await;

    until_rows(&stack, "--failing", "decofile state stalePods", &["held stale 1", "quiet stale 1", "watched stale 1"])
        .await;
    stack.cli("status --failing").await.exits(1).says("the site is held");
    stack.cli(&format!("status {}", watched.target())).await.exits(1).says("Nothing is repaired before");
    assert_eq!(brief(&rows(&stack, &format!("{} --history", watched.target()), 1).await, "live"), ["false"]);
    assert_eq!(other.uploads(), 0);
}

#[tokio::test]
async fn a_publish_that_waits_under_a_hold_does_not_hide_the_failure_before_it() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::tokenless()).await;
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);
    for n in [2, 3] {
        stack.progress(stack.publish(&site, n).await, "DEFERRED", "Held").await;
    }

    assert_eq!(brief(&rows(&stack, "--failing", 1).await, "state sequence reason letter"), ["failing 4 Held 1"]);
    stack
        .cli(&format!("status {}", site.target()))
        .await
        .exits(1)
        .says("sequence 1 has failed with MissingReloadToken");
}

#[tokio::test]
async fn a_hold_that_a_new_deployment_id_has_ended_is_not_shown() {
    let (stack, _worker) = Stack::running("").await;
    let (bare, (stored, _pod)) = (stack.site("bare").await, found(&stack, "stored", &content(1)).await);
    for site in [&bare, &stored] {
        stack.cli(&format!("hold {} --author ana", site.target())).await.exits(0);
    }
    stack.at_rest().await;
    until_rows(&stack, "", "state hold/author", &["held ana", "held ana"]).await;

    for site in [&bare, &stored] {
        site.set_spec(json!({ "deploymentId": format!("{}-2", site.name) })).await;
    }

    until_rows(&stack, "", "state hold/author", &["no_version -", "live -"]).await;
}

#[tokio::test]
async fn a_deploy_that_the_guard_stopped_is_failing_until_the_way_past_that_status_names_is_taken() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (good, broken) = (storefront("Sale").to_string(), without(storefront("Sale"), "Header").to_string());
    let (site, pod) = found(&stack, "acme", &good).await;

    deploy(&site, "two", &broken).await;

    let fields = "state stoppedDeploy/commit stoppedDeploy/reason storedCopy version/commit";
    until_rows(&stack, "--failing", fields, &["failing two ContentRefused differs one"]).await;
    let shown = stack.cli("status").await.exits(1).says("differs").says("--stored --guard warn");
    let way_past = shown.out.split('`').find_map(|part| part.strip_prefix("decocast ")).unwrap();
    stack.cli(&format!("{way_past} --wait")).await.exits(0);
    assert!(pod.has(&broken));
    until_rows(&stack, "", "state stoppedDeploy storedCopy version/sequence", &["live - same 1"]).await;
}

#[tokio::test]
async fn versions_that_cannot_be_stored_are_shown_until_they_are() {
    let (stack, _worker) = Stack::running("").await;
    let (site, _pod) = found(&stack, "acme", &content(1)).await;
    crate::version_store::until_saved(&stack).await;
    stack.configure("OBJ_decocast-versions", json!({ "max_msg_size": 10 })).await;

    stack.delivered(stack.publish(&site, 2).await).await;

    until_rows(&stack, "", "state unsavedVersions", &["live 1"]).await;
    stack.cli("status").await.exits(0).says("1 version could not be stored");
    assert_eq!(
        brief(&rows(&stack, "--history", 0).await, "version/cause"),
        ["VERSION_CAUSE_PUBLISH", "VERSION_CAUSE_FOUND"]
    );
    stack.configure("OBJ_decocast-versions", json!({ "max_msg_size": -1 })).await;
    until_rows(&stack, "", "state unsavedVersions", &["live 0"]).await;
}

#[tokio::test]
async fn a_history_has_each_version_and_each_publish_that_made_none_under_a_name_that_commands_take() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let [first, published, deployed] = ["Found", "Published", "Deployed"].map(|title| storefront(title).to_string());
    let refused = without(storefront("Refused"), "Header").to_string();
    let (site, pod) = found(&stack, "acme", &first).await;
    stack.delivered(stack.send(&site, json!({ "content": published, "author": "ana" })).await).await;
    stack.dead(stack.send(&site, json!({ "content": refused, "author": "bob" })).await, "ContentRefused").await;
    stack.cli("dlq discard --all --yes").await.exits(0);
    deploy(&site, "two", &deployed).await;
    until_rows(&stack, "", "state sequence commit storedCopy", &["live 0 two same"]).await;
    let target = site.target();
    stack.cli(&format!("rollback {target} --author ana --yes --wait")).await.exits(0);
    until_rows(&stack, "", "state version/cause storedCopy", &["live VERSION_CAUSE_ROLLBACK differs"]).await;
    stack.cli(&format!("status {target}")).await.exits(0).says("differs").says("new pods boot from");
    crate::version_store::until_saved(&stack).await;

    let history = async |words: &str| rows(&stack, &format!("{target} --history {words}"), 0).await;
    let all = history("").await;
    assert_eq!(
        brief(&all, "sequence version/cause outcome live"),
        [
            "3 VERSION_CAUSE_ROLLBACK OUTCOME_DELIVERED true",
            "0 VERSION_CAUSE_DEPLOY OUTCOME_UNSPECIFIED false",
            "2 - OUTCOME_DEAD_LETTERED false",
            "1 VERSION_CAUSE_PUBLISH OUTCOME_DELIVERED false",
            "0 VERSION_CAUSE_FOUND OUTCOME_UNSPECIFIED false",
        ]
    );
    assert_eq!(rows(&stack, "--history", 0).await, all);
    assert_eq!(brief(&history("--author ana").await, "name"), ["3", "1"]);
    assert_eq!(brief(&history(&format!("--since {}", text(&all[2]["time"]))).await, "sequence"), ["3", "0", "2"]);
    assert_eq!(history("--since 1h --author nobody").await, json!([]));
    stack.cli("status --since 1h").await.exits(2).says("--history");
    let (names, table) = (brief(&all, "name"), stack.cli(&format!("status {target} --history")).await.exits(0));
    for (name, content) in names.iter().zip([&published, &deployed, &refused, &published, &first]) {
        assert!(table.out.lines().any(|line| line.starts_with(&format!("{name} "))), "{}", table.out);
        stack.file("expected.json", content);
        stack.cli(&format!("diff {target} {name} expected.json")).await.exits(0).says("no block differs");
    }

    stack.js(&format!("STREAM.PURGE.{RESULT}"), json!({})).await;
    assert_eq!(brief(&history("").await, "name"), [0, 1, 3, 4].map(|row| names[row].clone()));
    stack.cli(&format!("rollback {target} --to {} --yes --wait", names[4])).await.exits(0);
    assert!(pod.has(&first));
}

#[tokio::test]
async fn status_says_why_a_stored_copy_cannot_be_read_also_the_first_and_that_of_a_branch() {
    let (stack, _worker) = Stack::running("").await;
    let bucket = std::net::SocketAddr::from((address(), 18_000));
    let _bucket = proxy::serve(bucket, axum::Router::new().route("/1", axum::routing::get(async || content(1)))).await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "target": "s3", "github": { "commit": "main" } })).await;
    let store = async |number: u64| {
        let (url, hash) = (format!("http://{bucket}/{number}"), revision(content(number).as_bytes()));
        site.set_status(json!({ "s3URL": url, "contentHash": hash, "githubCommit": "main" })).await;
    };
    let until_row = async |state: &str, is_troubled: bool| {
        let fits = |row: &Value| row["state"] == state && text(&row["trouble"]).contains("404") == is_troubled;
        eventually(state, async || fits(&stack.cli("status -o json").await.json()[0])).await;
    };

    store(2).await;
    until_row("no_version", true).await;
    store(1).await;
    until_row("live", false).await;
    store(3).await;
    until_row("waiting", true).await;
}
