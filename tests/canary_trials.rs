//! Once a trial has begun, only a whole passing one accepts the content, whatever befalls the pod or the worker.

use serde_json::Value;
use testbed::{storefront::*, *};

use crate::guard::all_have;

const CANARY: &str = "--guard canary --canary-settle 50ms --ack-wait 2s";
/// A trial under these flags stays open once its pod has the content.
const ENDLESS: &str = "--guard canary --canary-settle 10m --ack-wait 2s";

fn shop() -> Value {
    storefront("one")
}

fn bad() -> Value {
    with_missing_loader(shop(), "pages-0")
}

async fn until_tried<'a>(pods: &'a [Pod], blocks: &Value) -> &'a Pod {
    until("a pod has the content", async || pods.iter().find(|pod| pod.has(&blocks.to_string()))).await
}

/// Publishes a sound change to a shop of one pod, whose upstream goes down just as the pod takes that change.
async fn publish_as_the_upstream_fails(stack: &Stack) -> (u64, Site, Pod) {
    let with_shelf = |title: &str| with_section(storefront(title), "pages-0", shelf(products("all")));
    let (site, mut pods) = stack.deployed_site("acme", &with_shelf("one"), 1).await;
    let pod = pods.remove(0);
    pod.set(Behavior::Hold);
    let sequence = stack.publish_blocks(&site, &with_shelf("two")).await;
    eventually("the pod is sent the content", async || !pod.received().is_empty()).await;
    pod.set_upstream(Upstream::FailsOneIn(1));
    pod.set(Behavior::Healthy);
    pod.release();
    (sequence, site, pod)
}

#[tokio::test]
async fn on_a_site_of_one_pod_a_trial_whose_worker_is_killed_starts_again() {
    let (stack, mut worker) = Stack::running(ENDLESS).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 1).await;
    let sequence = stack.publish_blocks(&site, &bad()).await;
    until_tried(&pods, &bad()).await;

    worker.kill();
    let _worker = stack.worker(CANARY).await;

    stack.dead(sequence, "CanaryFailed").await;
    assert!(all_have(&pods, &shop()));
    stack.accounts_for([sequence]).await;
}

#[tokio::test]
async fn content_that_kills_the_only_container_twice_fails() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let fails = async |name: &str, bad: Value| {
        let (site, pods) = stack.deployed_site(name, &shop(), 1).await;

        let result = stack.dead(stack.publish_blocks(&site, &bad).await, "CanaryFailed").await;

        assert!(text(&result["message"]).contains("died under the content for the second time"), "{result}");
        pods[0].until_has(&shop().to_string()).await;
        assert!(pods[0].log(|log| log.crashes) >= 2);
    };

    tokio::join!(
        fails("page", with_section(shop(), "pages-0", shelf(whole_catalog()))),
        fails("install", with_setting(shop(), "catalog", whole_catalog())),
    );
}

#[tokio::test]
async fn when_the_only_pod_is_replaced_during_its_trial_the_content_waits_for_the_next() {
    let (stack, worker) = Stack::running(CANARY).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 1).await;
    pods[0].set(Behavior::Hold);
    let sequence = stack.publish_blocks(&site, &bad()).await;
    eventually("the pod is sent the content", async || !pods[0].received().is_empty()).await;

    pods[0].delete().await;
    pods[0].release();
    worker.until_logged("the canary cannot be tried again: the site has no pod").await;
    let next = site.pod_with(PodSpec::booting(&shop().to_string())).await;

    stack.dead(sequence, "CanaryFailed").await;
    assert!(next.has(&shop().to_string()));
}

#[tokio::test]
async fn when_all_pods_have_the_bad_copy_one_is_given_the_baseline_and_settles_before_it_is_judged() {
    let (stack, _worker) = Stack::running("--guard canary").await;
    // For a moment after the repair, pages still come from the bad copy.
    let good = with_slow_install(shop(), 400);
    let bad = with_missing_loader(good.clone(), "pages-0");
    let (site, pods) = stack.deployed_site("acme", &good, 3).await;
    site.set_commit("c2").await;
    pods.iter().for_each(|pod| pod.mount(&bad.to_string()));
    eventually("the pods are broken", async || pods[2].visit("/").await == Some(500)).await;

    let event = serde_json::json!({ "commit": "c2", "content": bad });
    let result = stack.dead(stack.send(&site, event).await, "CanaryFailed").await;

    assert!(text(&result["message"]).contains("/ answered 200 before, and now answers 500"), "{result}");
}

#[tokio::test]
async fn pods_that_take_no_content_are_passed_over_for_one_that_does() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 1).await;
    let booted = || PodSpec::booting(&shop().to_string());
    let tokenless = site.pods(3, || PodSpec { token: None, ..booted() }).await;
    let _refusing = site.pods(3, || PodSpec { behavior: Behavior::RefuseUploads(403), ..booted() }).await;

    let result = stack.dead(stack.publish_blocks(&site, &bad()).await, "CanaryFailed").await;

    assert!(text(&result["message"]).contains(&format!("failed on {}:", pods[0].name)), "{result}");
    assert!(tokenless.iter().all(|pod| pod.uploads() == 0));
}

#[tokio::test]
async fn a_hold_stops_a_trial_and_its_release_starts_another() {
    let (stack, _worker) = Stack::running(ENDLESS).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 2).await;
    let sequence = stack.publish_blocks(&site, &storefront("two")).await;
    let canary = until_tried(&pods, &storefront("two")).await;

    stack.cli(&format!("hold {}", site.target())).await.exits(0).says("is held");

    stack.progress(sequence, "DEFERRED", "Held").await;
    canary.until_has(&shop().to_string()).await;
    assert_eq!(pods.iter().map(|pod| pod.uploads()).sum::<usize>(), 2);
    stack.cli(&format!("release {}", site.target())).await.exits(0);
    until_tried(&pods, &storefront("two")).await;
    assert!(!all_have(&pods, &storefront("two")));
}

#[tokio::test]
async fn a_rollback_stops_a_trial() {
    let (stack, _worker) = Stack::running(ENDLESS).await;
    let (site, pods) = stack.deployed_site("acme", &shop(), 2).await;
    stack.delivered(stack.publish_guarded(&site, "REFUSE", &storefront("two")).await).await;
    let sequence = stack.publish_blocks(&site, &storefront("three")).await;
    until_tried(&pods, &storefront("three")).await;

    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);

    stack.superseded(sequence).await;
    assert!(all_have(&pods, &shop()));
}

#[tokio::test]
async fn pages_that_stay_bad_with_the_baseline_back_decide_nothing_until_they_recover() {
    let (stack, _worker) = Stack::running(CANARY).await;
    let (sequence, _site, pod) = publish_as_the_upstream_fails(&stack).await;

    let result = stack.progress(sequence, "RETRYING", "CanaryUndecided").await;
    pod.set_upstream(Upstream::Sound);

    assert!(text(&result["message"]).contains("also with the earlier content back"), "{result}");
    assert!(text(&stack.delivered(sequence).await["message"]).contains("passed with 5 pages"));
}

#[tokio::test]
async fn a_later_trial_is_held_to_the_first_ones_sound_pages_until_the_event_is_given_up() {
    let (stack, _worker) = Stack::running(&format!("{CANARY} --give-up-after 10s")).await;
    let (sequence, site, pod) = publish_as_the_upstream_fails(&stack).await;
    let baseline = stack.record(&site).await["head"].take();

    // A fresh trial would find the home page broken already, excuse it, and pass.
    stack.dead(sequence, "CanaryUndecided").await;

    stack.at_rest().await;
    assert!(pod.uploads() >= 4, "the content was tried only once");
    assert_eq!(pod.revision(), text(&baseline["version"]["revision"]));
    site.until_condition("False", "NotificationFailed").await;
}
