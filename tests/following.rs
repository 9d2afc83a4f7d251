//! What a Decofile's stored copy does to a site: found versions, deploys, and the copies that events claim.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::http::StatusCode;
use serde_json::{Value, json};
use testbed::{
    stack::{PUBLISH, RESULT},
    storefront::*,
    *,
};

const FLAGS: &str = "--guard refuse --sweep 200ms";
/// The usual sweep comes long after a test has lost its patience.
const ONLY_THE_QUICK_SWEEP: &str = "--guard refuse --sweep 1h";
/// A change and an event count as one within five seconds, and Kubernetes keeps whole seconds.
const PAST_THE_SAME_CHANGE: std::time::Duration = std::time::Duration::from_millis(6100);

fn shop(title: &str) -> String {
    storefront(title).to_string()
}

fn broken() -> String {
    without(storefront("broken"), "Header").to_string()
}

async fn deploy(site: &Site, commit: &str, content: &str) {
    site.set_commit(commit).await;
    site.reconcile(content).await;
}

/// Waits until the workers know what becomes of the stored copy of the present spec.
pub async fn until_judged(stack: &Stack, site: &Site) {
    let generation = site.resource().await["metadata"]["generation"].take();
    let is_judged = |copy: &Value| copy["spec"][1] == generation && copy["judged"] == true;
    eventually("the stored copy is judged", async || is_judged(&stack.record(site).await["versions"]["stored_copy"]))
        .await;
}

async fn cause(stack: &Stack, site: &Site) -> Value {
    stack.record(site).await["head"]["version"]["cause"].take()
}

/// A site on the commit c1 whose stored copy has been found, with one pod that booted from that.
async fn found_site(stack: &Stack, name: &str) -> (Site, Pod) {
    let site = stack.site_at(name, "c1").await;
    site.reconcile(shop("one")).await;
    let pod = site.pod_with(PodSpec::booting(&shop("one"))).await;
    until_judged(stack, &site).await;
    stack.until_compared(&site, 1).await;
    (site, pod)
}

async fn roll_back(stack: &Stack, site: &Site) {
    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);
}

#[tokio::test]
async fn a_found_version_is_only_compared_until_a_publish_comes() {
    let (stack, worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;

    pod.mount(&shop("rolled back before NATS was wiped"));
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;
    pod.until_swept(3).await;
    assert_eq!((pod.uploads(), site.condition().await), (0, Value::Null));

    stack.dead(stack.send(&site, json!({ "content": broken() })).await, "ContentRefused").await;
    pod.until_has(&shop("one")).await;
}

#[tokio::test]
async fn a_found_version_is_not_sent_while_a_publish_only_waits_for_its_commit_or_after_a_429() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let worker = stack.worker(&format!("{FLAGS} {}", proxy.flag())).await;
    let (site, pod) = found_site(&stack, "acme").await;
    pod.mount(&shop("published before NATS was wiped"));
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;

    proxy.fail("/decofiles/acme", KubeFault::Status(429));
    let sequence = stack.send(&site, json!({ "content": shop("two"), "commit": "c2" })).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;
    proxy.heal();
    stack.progress(sequence, "DEFERRED", "CommitMismatch").await;
    pod.until_swept(3).await;
    assert_eq!(pod.uploads(), 0);

    site.set_commit("c2").await;
    stack.delivered(sequence).await;
    assert_eq!((pod.uploads(), pod.has(&shop("two"))), (1, true));
}

#[tokio::test]
async fn a_found_version_is_not_sent_when_the_copy_of_a_publish_that_retries_arrives() {
    let (stack, worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    pod.mount(&shop("published before NATS was wiped"));
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;
    let sequence = stack.send(&site, json!({ "object": "not-uploaded-yet", "forCommit": "c2" })).await;
    stack.progress(sequence, "RETRYING", "ContentUnavailable").await;

    deploy(&site, "c2", &shop("two")).await;
    let is_read = async || stack.record(&site).await["versions"]["stored_copy"]["commit"] == "c2";
    eventually("the new copy is read", is_read).await;
    pod.until_swept(5).await;

    assert_eq!(pod.uploads(), 0);
}

#[tokio::test]
async fn a_canary_gives_a_found_version_only_to_its_own_pod() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --canary-settle 300ms")).await;
    let site = stack.site_at("acme", "c1").await;
    site.reconcile(shop("one")).await;
    let pods = site.pods(3, || PodSpec::booting(&shop("published before NATS was wiped"))).await;
    stack.until_compared(&site, 3).await;

    stack.delivered(stack.publish_guarded(&site, "CANARY", &storefront("two")).await).await;

    let found = revision(shop("one").as_bytes());
    let was_given_it = |pod: &&Pod| pod.log(|log| log.received.iter().any(|swap| swap.revision == found));
    assert_eq!(pods.iter().filter(was_given_it).count(), 1);
}

#[tokio::test]
async fn a_deploy_is_a_version_and_is_what_pods_stay_on_when_the_next_commit_is_refused() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.delivered(stack.send(&site, json!({ "commit": "c1", "content": shop("published") })).await).await;

    deploy(&site, "c2", &shop("two")).await;
    pod.until_has(&shop("two")).await;
    eventually("the condition says so", async || text(&site.condition().await["message"]).contains("commit:c2")).await;
    assert_eq!((cause(&stack, &site).await, stack.count(RESULT).await), (json!("deploy"), 1));

    deploy(&site, "c3", &broken()).await;
    stack.dead(stack.send(&site, json!({ "commit": "c3", "content": broken() })).await, "ContentRefused").await;
    let cold = site.pod_with(PodSpec::booting(&broken())).await;
    cold.until_has(&shop("two")).await;
    assert!(pod.has(&shop("two")));
}

#[tokio::test]
async fn a_canary_that_fails_after_a_deploy_goes_back_to_the_deploy_and_not_to_the_publish_before() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --canary-settle 50ms")).await;
    let (site, pod) = found_site(&stack, "acme").await;
    let pods = [pod, site.pod_with(PodSpec::booting(&shop("one"))).await];
    stack.delivered(stack.send(&site, json!({ "commit": "c1", "content": shop("published") })).await).await;
    deploy(&site, "c2", &shop("two")).await;
    for pod in &pods {
        pod.until_has(&shop("two")).await;
        pod.log(|log| log.received.clear());
    }

    let bad = with_typo(storefront("three")).to_string();
    site.set_commit("c3").await;
    let tried = stack.send(&site, json!({ "commit": "c3", "content": bad, "guard": "GUARD_CANARY" })).await;

    stack.dead(tried, "CanaryFailed").await;
    stack.at_rest().await;
    let published = revision(shop("published").as_bytes());
    for pod in &pods {
        assert!(pod.has(&shop("two")));
        assert!(pod.log(|log| log.received.iter().all(|upload| !upload.revision.starts_with(&published))));
    }
}

#[tokio::test]
async fn after_a_quiet_week_a_hold_or_a_refusal_still_keeps_pods_on_the_version_before() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let [held, refused] = [found_site(&stack, "held").await, found_site(&stack, "refused").await];
    for (site, _) in [&held, &refused] {
        stack.delivered(stack.send(site, json!({ "content": shop("published") })).await).await;
    }
    crate::version_store::until_saved(&stack).await;
    for stream in [PUBLISH, RESULT] {
        stack.js(&format!("STREAM.PURGE.{stream}"), Value::Null).await;
    }
    stack.skip_results().await;

    stack.cli(&format!("hold {}", held.0.target())).await.exits(0);
    for (site, _) in [&held, &refused] {
        deploy(site, "c2", &broken()).await;
    }
    stack.dead(stack.send(&refused.0, json!({ "commit": "c2", "content": broken() })).await, "ContentRefused").await;

    for (site, frozen) in [&held, &refused] {
        let cold = site.pod_with(PodSpec::booting(&broken())).await;
        cold.until_has(&shop("published")).await;
        assert!(frozen.has(&shop("published")));
        let pods =
            stack.cli(&format!("check {} --strict -o json", site.target())).await.exits(0).json()[0]["pods"].take();
        assert_eq!([&pods[0]["sync"], &pods[1]["sync"]], ["SYNC_CURRENT"; 2]);
    }
}

#[tokio::test]
async fn the_guard_compares_with_the_version_before_though_the_only_pod_has_booted_from_the_bad_copy() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    pod.delete().await;
    deploy(&site, "c2", &broken()).await;
    let cold = site.pod_with(PodSpec { behavior: Behavior::RefuseUploads(429), ..PodSpec::booting(&broken()) }).await;
    stack.file("site.json", broken());
    let publish = format!("publish {} site.json --commit c2", site.target());

    stack.cli(&format!("{publish} --dry-run")).await.exits(1).says("DanglingReference");
    stack.cli(&format!("{publish} --wait")).await.exits(1).says("DanglingReference");

    assert!(cold.has(&broken()));
    cold.set(Behavior::Healthy);
    cold.until_has(&shop("one")).await;
}

#[tokio::test]
async fn a_deploy_that_the_guard_stops_turns_the_condition_false_until_other_content_passes() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let sites = [found_site(&stack, "refused").await, found_site(&stack, "invalid").await];

    for ((site, _), content) in sites.iter().zip([broken(), "{}".into()]) {
        deploy(site, "c2", &content).await;
    }

    let mut colds = Vec::new();
    for (site, _) in &sites {
        let condition = site.until_condition("False", "NotificationFailed").await;
        assert!(text(&condition["message"]).contains("the stored copy is not followed"), "{condition}");
        let cold = site.pod_with(PodSpec::booting(&broken())).await;
        cold.until_has(&shop("one")).await;
        stack.at_rest().await;
        assert_eq!(site.condition().await, condition);
        colds.push(cold);
    }
    stack.cli(&format!("publish {} --stored --guard warn --wait", sites[0].0.target())).await.exits(0);
    assert!(sites[0].1.has(&broken()));
    deploy(&sites[1].0, "c3", &shop("one")).await;
    for (site, _) in &sites {
        site.until_condition("True", "NotificationSucceeded").await;
    }
}

#[tokio::test]
async fn a_hold_freezes_a_site_that_has_had_no_publish_and_its_release_delivers_the_deploy() {
    let (stack, _worker) = Stack::running(ONLY_THE_QUICK_SWEEP).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);

    deploy(&site, "c2", &shop("two")).await;
    let cold = site.pod_with(PodSpec::booting(&shop("two"))).await;
    cold.until_has(&shop("one")).await;
    stack.at_rest().await;
    pod.mount(&shop("two"));
    pod.until_has(&shop("one")).await;

    stack.cli(&format!("release {}", site.target())).await.exits(0);
    pod.until_has(&shop("two")).await;
    cold.until_has(&shop("two")).await;
}

#[tokio::test]
async fn the_new_order_delivers_first_and_its_copy_makes_no_second_version() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;

    stack.delivered(stack.send(&site, json!({ "forCommit": "c2", "content": shop("two") })).await).await;
    deploy(&site, "c2", &shop("two, as the operator has it")).await;

    until_judged(&stack, &site).await;
    let generation = site.resource().await["metadata"]["generation"].take();
    eventually("the condition is of the new spec", async || site.condition().await["observedGeneration"] == generation)
        .await;
    assert!(pod.has(&shop("two")) && cause(&stack, &site).await == "publish");
    stack.dead(stack.send(&site, json!({ "commit": "c2", "forCommit": "c2" })).await, "InvalidEvent").await;
}

#[tokio::test]
async fn a_rollback_lasts_through_another_edit_a_new_decofile_and_the_bad_commit_coming_late() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.delivered(stack.send(&site, json!({ "forCommit": "c2", "content": shop("bad") })).await).await;
    roll_back(&stack, &site).await;
    let stays = async || {
        until_judged(&stack, &site).await;
        pod.mount(&shop("bad"));
        pod.until_has(&shop("one")).await;
        assert_eq!(cause(&stack, &site).await, "rollback");
    };

    deploy(&site, "c2", &shop("bad")).await;
    stays().await;
    site.set_spec(json!({ "github": { "path": "elsewhere" } })).await;
    stays().await;
    site.delete().await;
    site.create(json!({ "github": { "commit": "c2" } })).await;
    site.reconcile(shop("bad")).await;
    stays().await;
}

#[tokio::test]
async fn a_rollback_lasts_though_its_decofile_is_away_for_longer_than_the_decofile_wait() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --decofile-wait 1s --ack-wait 2s")).await;
    let ((site, pod), (witness, _pod)) = (found_site(&stack, "acme").await, found_site(&stack, "witness").await);
    deploy(&site, "c2", &shop("bad")).await;
    pod.until_has(&shop("bad")).await;
    roll_back(&stack, &site).await;
    crate::version_store::until_saved(&stack).await;

    site.delete().await;
    witness.delete().await;
    eventually("the janitor has come by", async || stack.record(&witness).await.is_null()).await;
    site.create(json!({ "github": { "commit": "c2" } })).await;
    site.reconcile(shop("bad")).await;

    site.pod_with(PodSpec::booting(&shop("bad"))).await.until_has(&shop("one")).await;
}

#[tokio::test]
async fn a_commit_on_top_of_a_rolled_back_one_is_refused_until_some_of_that_is_mended() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    let mut blocks = storefront("bad");
    blocks["pages-1"]["name"] = "Bad too".into();
    stack.delivered(stack.send(&site, json!({ "content": blocks })).await).await;
    stack.cli(&format!("rollback {} --hold --author ana --note typo --yes --wait", site.target())).await.exits(0);

    blocks["Footer"] = json!({ "text": "new" });
    let on_top = stack.send(&site, json!({ "content": blocks })).await;
    stack.progress(on_top, "DEFERRED", "Held").await;
    stack.cli(&format!("release {}", site.target())).await.exits(0);

    let finding = stack.dead(on_top, "ContentRefused").await["findings"][0].take();
    assert!(
        finding["kind"] == "RestoresRolledBack" && text(&finding["message"]).contains("by ana (typo)"),
        "{finding}"
    );
    assert!(pod.has(&shop("one")));
    blocks["Header"]["title"] = "mended".into();
    stack.delivered(stack.send(&site, json!({ "content": blocks })).await).await;
}

#[tokio::test]
async fn an_event_does_not_undo_the_later_deploy_that_created_its_decofile() {
    let (stack, worker) = Stack::running(FLAGS).await;
    worker.stop().await;
    let [other, equal] = ["other", "equal"].map(|name| stack.site_without_decofile(name));
    let older = stack.send(&other, json!({ "content": shop("older") })).await;
    let same = stack.send(&equal, json!({ "content": shop("one") })).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;
    for site in [&other, &equal] {
        site.create(json!({ "github": { "commit": "c1" } })).await;
        site.reconcile(shop("one")).await;
    }

    let _worker = stack.worker(FLAGS).await;

    stack.superseded(older).await;
    stack.delivered(same).await;
}

#[tokio::test]
async fn a_replay_does_not_undo_the_later_deploy_that_created_its_decofile() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --decofile-wait 0s")).await;
    let early = stack.send(&stack.site_without_decofile("acme"), json!({ "content": shop("older") })).await;
    stack.dead(early, "DecofileNotFound").await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;
    let (site, pod) = found_site(&stack, "acme").await;

    stack.cli("dlq replay 1 --wait").await.exits(0).says("a deploy has brought other content");

    assert!(pod.uploads() == 0 && cause(&stack, &site).await == "found");
}

#[tokio::test]
async fn a_publish_without_a_commit_goes_on_through_its_own_update_of_the_decofile() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    pod.set(Behavior::RefuseUploads(429));
    let sequence = stack.send(&site, json!({ "content": shop("two") })).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;

    deploy(&site, "c2", &format!("{:#}", storefront("two"))).await;
    until_judged(&stack, &site).await;
    pod.set(Behavior::Healthy);

    stack.delivered(sequence).await;
}

#[tokio::test]
async fn events_that_come_in_another_order_than_their_commits_end_where_the_decofile_does() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    let third = stack.send(&site, json!({ "commit": "c3", "content": shop("three") })).await;
    stack.progress(third, "DEFERRED", "CommitMismatch").await;
    let second = stack.send(&site, json!({ "commit": "c2", "content": shop("two") })).await;

    deploy(&site, "c2", &shop("two")).await;
    stack.delivered(second).await;
    stack.superseded(third).await;
    deploy(&site, "c3", &shop("three")).await;

    pod.until_has(&shop("three")).await;
}

#[tokio::test]
async fn without_following_a_deploy_supersedes_what_retries_and_is_only_compared() {
    let (stack, worker) = Stack::running(&format!("{FLAGS} --follow-decofiles=false")).await;
    let (site, pod) = found_site(&stack, "acme").await;
    pod.set(Behavior::RefuseUploads(429));
    let retrying = stack.send(&site, json!({ "content": shop("published") })).await;
    stack.progress(retrying, "DEFERRED", "RateLimited").await;

    deploy(&site, "c2", &shop("two")).await;

    stack.superseded(retrying).await;
    worker.until_metric("decocast_stale_pods", Some(1.0)).await;
    let uploads = pod.uploads();
    pod.set(Behavior::Healthy);
    pod.until_swept(4).await;
    assert!(pod.uploads() == uploads && pod.has(&shop("one")));
}

#[tokio::test]
async fn repairs_pause_for_a_commit_that_is_never_stored_only_until_the_decofile_wait_is_over() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --decofile-wait 4s")).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.delivered(stack.send(&site, json!({ "content": shop("published") })).await).await;

    site.set_commit("c2").await;
    let changed = std::time::Instant::now();
    pod.mount(&shop("two"));

    pod.until_has(&shop("published")).await;
    assert!(changed.elapsed() > ms(2500), "the pod was left alone first");
}

#[tokio::test]
async fn by_default_an_error_body_does_not_replace_a_site_that_has_no_pod() {
    let stack = Stack::new().await;
    let _worker = Worker::start(stack.run("").env_remove("DECOCAST_GUARD")).await;
    let site = stack.site_at("acme", "c1").await;
    site.reconcile(shop("one")).await;

    let sequence = stack.send(&site, json!({ "content": { "message": "Not Found", "status": "404" } })).await;

    let findings = stack.dead(sequence, "ContentRefused").await["findings"].to_string();
    assert!(findings.contains("NotBlocks") && findings.contains("MassDeletion"), "{findings}");
}

#[tokio::test]
async fn blocks_that_differ_only_in_how_they_are_written_have_not_changed() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, _pod) = found_site(&stack, "acme").await;
    let respelled = format!("{:#}", storefront("two")).replace("/sale", r"\/s\u0061le");

    let result = stack.delivered(stack.send(&site, json!({ "content": respelled })).await).await;

    assert_eq!(result["changedBlocks"], 1);
}

#[tokio::test]
async fn another_edit_of_the_spec_does_not_put_an_older_commit_ahead_of_a_publish() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let [(lagging, lagging_pod), (held, held_pod)] = [found_site(&stack, "a").await, found_site(&stack, "b").await];
    stack.cli(&format!("hold {}", held.target())).await.exits(0);
    lagging.set_commit("c2").await;
    deploy(&held, "c2", &shop("two")).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;
    stack.delivered(stack.send(&lagging, json!({ "content": shop("three") })).await).await;
    let waiting = stack.send(&held, json!({ "content": shop("three") })).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;

    for site in [&lagging, &held] {
        site.set_spec(json!({ "github": { "path": "elsewhere" } })).await;
    }
    lagging.reconcile(shop("two")).await;
    stack.cli(&format!("release {}", held.target())).await.exits(0);

    until_judged(&stack, &lagging).await;
    assert!(lagging_pod.has(&shop("three")) && cause(&stack, &lagging).await == "publish");
    stack.delivered(waiting).await;
    assert!(held_pod.has(&shop("three")) && held_pod.uploads() == 1);
}

#[tokio::test]
async fn an_event_is_superseded_if_the_decofile_reaches_its_commit_and_leaves_it_during_a_hold() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);
    let passed = stack.send(&site, json!({ "commit": "c2", "content": shop("two") })).await;
    stack.progress(passed, "DEFERRED", "Held").await;

    deploy(&site, "c2", &shop("two")).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;
    deploy(&site, "c3", &shop("three")).await;
    stack.cli(&format!("release {}", site.target())).await.exits(0);

    stack.superseded(passed).await;
    pod.until_has(&shop("three")).await;
}

#[tokio::test]
async fn a_held_site_is_repaired_however_many_commits_its_file_watchers_load() {
    let (stack, _worker) = Stack::running(ONLY_THE_QUICK_SWEEP).await;
    let (site, pod) = found_site(&stack, "acme").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);

    for commit in ["c2", "c3", "c4", "c5", "c6", "c7"] {
        deploy(&site, commit, &shop(commit)).await;
        pod.mount(&shop(commit));
        pod.until_has(&shop("one")).await;
        stack.at_rest().await;
    }
}

#[tokio::test]
async fn a_found_version_is_not_sent_by_an_owner_that_was_listing_pods_when_a_publish_replaced_it() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let _owner = stack.worker(&format!("--concurrency 1 --sweep 200ms --kube-timeout 2m {}", proxy.flag())).await;
    let (site, pods) = crate::undo::found_shop(&stack, "acme").await;
    pods[0].mount(&storefront("better").to_string());
    let status = format!("status {} -o json", site.target());
    eventually("the pod is stale", async || stack.cli(&status).await.json()[0]["stalePods"] == 1).await;

    stack.at_rest().await;
    proxy.fail("/pods?", KubeFault::Hang);
    let listings = proxy.count("/pods?");
    pods[1].restart().await;
    eventually("the owner lists the pods", async || proxy.count("/pods?") > listings).await;
    // This event uses up the owner's pull, so the other worker takes the publish in.
    stack.send(&stack.site_without_decofile("other"), json!({ "content": "[]" })).await;
    let _other = stack.worker("--sweep 0").await;
    let sequence = stack.send(&site, json!({ "content": storefront("one").to_string() })).await;
    eventually("it has taken over", async || stack.record(&site).await["head"]["event"].is_object()).await;
    proxy.heal();

    stack.delivered(sequence).await;
    let found = revision(storefront("zero").to_string().as_bytes());
    assert!(pods.iter().all(|pod| pod.log(|log| log.received.iter().all(|swap| swap.revision != found))));
}

#[tokio::test]
async fn a_first_publish_waits_for_its_baseline_while_kubernetes_fails_to_give_the_stored_copy() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    proxy.fail("/configmaps/", KubeFault::Status(500));
    let _worker = stack.worker(&format!("{FLAGS} {}", proxy.flag())).await;
    let site = stack.site_at("acme", "zero").await;
    site.reconcile(&shop("zero")).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;

    let wipe = stack.send(&site, json!({ "content": r#"{"Header":{}}"# })).await;
    let first = until("it has a result", async || stack.results_of(wipe).await.first().cloned()).await;
    proxy.heal();

    assert_eq!(first["reason"], "KubernetesUnavailable");
    assert_eq!(stack.ended(wipe).await["reason"], "ContentRefused");
    assert_eq!(pod.uploads(), 0);
}

/// A site whose stored copy is at a URL, which answers 503 until the flag is set.
async fn site_with_failing_url(stack: &Stack) -> (Site, Arc<AtomicBool>, impl Drop) {
    let (bucket, is_up) = (std::net::SocketAddr::from((address(), 18_000)), Arc::new(AtomicBool::new(false)));
    let seen = is_up.clone();
    let answer =
        async move || seen.load(Ordering::Relaxed).then(|| shop("zero")).ok_or(StatusCode::SERVICE_UNAVAILABLE);
    let server = proxy::serve(bucket, axum::Router::new().route("/", axum::routing::get(answer))).await;
    let site = stack.site_without_decofile("acme");
    site.create(json!({ "target": "s3" })).await;
    let hash = revision(shop("zero").as_bytes());
    site.set_status(json!({ "s3URL": format!("http://{bucket}/"), "contentHash": hash })).await;
    (site, is_up, server)
}

#[tokio::test]
async fn a_first_publish_waits_for_its_baseline_while_the_stored_copys_url_fails() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, is_up, _server) = site_with_failing_url(&stack).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;

    let wipe = stack.send(&site, json!({ "content": r#"{"Header":{}}"# })).await;
    let first = until("it has a result", async || stack.results_of(wipe).await.first().cloned()).await;
    is_up.store(true, Ordering::Relaxed);

    assert_eq!(first["reason"], "ContentUnavailable");
    assert!(text(&first["message"]).contains("baseline, and status.s3URL cannot be read"), "{first}");
    assert_eq!(stack.ended(wipe).await["reason"], "ContentRefused");
    assert_eq!(pod.uploads(), 0);
}

#[tokio::test]
async fn a_stored_copy_that_stays_unreadable_stops_neither_a_dry_run_nor_a_publish() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --decofile-wait 2s")).await;
    let (site, _, _server) = site_with_failing_url(&stack).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;
    stack.file("one.json", shop("one"));

    let dry_run = format!("publish {} one.json --dry-run", site.target());
    eventually("the dry run passes", async || stack.cli(&dry_run).await.code == 0).await;
    // A change of the Decofile does not begin the wait again.
    let noted = async || stack.record(&site).await["versions"]["unread_copy"][0].take();
    let before = noted().await;
    site.set_spec(json!({ "github": { "path": "elsewhere" } })).await;
    eventually("the next copy has failed too", async || noted().await != before).await;
    let sequence = stack.send(&site, json!({ "content": shop("one") })).await;
    stack.delivered(sequence).await;

    assert_eq!((stack.results_of(sequence).await.len(), pod.has(&shop("one"))), (1, true));
}

#[tokio::test]
async fn an_edit_of_the_spec_makes_no_deploy_of_a_stored_copy_that_was_unreadable_before_a_publish() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, is_up, _server) = site_with_failing_url(&stack).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;
    stack.delivered(stack.publish_guarded(&site, "WARN", &storefront("one")).await).await;

    site.set_spec(json!({ "deploymentId": site.name })).await;
    is_up.store(true, Ordering::Relaxed);

    until_judged(&stack, &site).await;
    assert_eq!((cause(&stack, &site).await, pod.has(&shop("one"))), (json!("publish"), true));
}

#[tokio::test]
async fn an_edit_of_the_spec_does_not_end_a_first_publish_that_waits_for_its_baseline() {
    let (stack, _worker) = Stack::running(&format!("{FLAGS} --decofile-wait 12s")).await;
    let (site, _, _server) = site_with_failing_url(&stack).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;
    let sequence = stack.send(&site, json!({ "content": shop("one") })).await;
    tokio::time::sleep(PAST_THE_SAME_CHANGE).await;

    site.set_spec(json!({ "deploymentId": site.name })).await;

    stack.delivered(sequence).await;
    assert!(pod.has(&shop("one")));
}

#[tokio::test]
async fn a_held_site_goes_back_to_its_found_version_though_the_event_that_claims_the_copy_is_not_due() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    let _worker = stack.worker(&format!("{FLAGS} --rate-limit-delay 5m {}", proxy.flag())).await;
    let (site, pod) = found_site(&stack, "acme").await;
    proxy.fail("/decofiles/acme", KubeFault::Status(429));
    let sequence = stack.send(&site, json!({ "content": shop("two"), "commit": "c2" })).await;
    stack.progress(sequence, "DEFERRED", "RateLimited").await;
    proxy.heal();
    stack.cli(&format!("hold {}", site.target())).await.exits(0);

    deploy(&site, "c2", &shop("two")).await;
    pod.mount(&shop("two"));

    pod.until_has(&shop("one")).await;
}

#[tokio::test]
async fn a_first_publish_that_the_guard_cannot_stop_does_not_wait_for_a_baseline() {
    let (stack, _worker) = Stack::running(FLAGS).await;
    let (site, _, _server) = site_with_failing_url(&stack).await;
    let pod = site.pod_with(PodSpec::booting(&shop("zero"))).await;

    stack.delivered(stack.publish_guarded(&site, "WARN", &storefront("one")).await).await;

    assert!(pod.has(&shop("one")));
}

#[tokio::test]
async fn a_first_publish_waits_out_a_429_though_the_stored_copy_was_long_missing() {
    let stack = Stack::new().await;
    let proxy = KubeProxy::start(&stack).await;
    proxy.fail("/configmaps/", KubeFault::Status(404));
    let _worker = stack.worker(&format!("{FLAGS} --decofile-wait 1s {}", proxy.flag())).await;
    let site = stack.site_at("acme", "zero").await;
    site.reconcile(&shop("zero")).await;
    eventually("the copy is missing", async || stack.record(&site).await["versions"]["unread_copy"].is_array()).await;
    tokio::time::sleep(ms(1100)).await;

    proxy.fail("/configmaps/", KubeFault::Status(429));
    let wipe = stack.send(&site, json!({ "content": r#"{"Header":{}}"# })).await;
    stack.progress(wipe, "DEFERRED", "RateLimited").await;
    proxy.heal();

    stack.dead(wipe, "ContentRefused").await;
}
