//! The runtime caches routes by revision, so content that changes them is sent once more, as `<revision>.2`.

use serde_json::Value;
use testbed::{stack::*, storefront::*, *};

fn with_new_page(title: &str) -> Value {
    with(storefront(title), "pages-new", page("/new", reference("Header")))
}

/// The two revisions of `blocks`.
fn revisions(blocks: &Value) -> [String; 2] {
    let first = revision(blocks.to_string().as_bytes());
    [first.clone(), format!("{first}.2")]
}

async fn until_named(pod: &Pod, revision: &str) {
    eventually(&format!("{} names {revision}", pod.name), async || pod.revision() == revision).await;
}

#[tokio::test]
async fn a_new_page_answers_although_a_visitor_came_during_the_reinstall() {
    let stack = Stack::new().await;
    let _worker = stack.guarding_worker("--sweep 200ms").await;
    let [before, after] = [storefront("one"), with_new_page("one")].map(|blocks| with_slow_install(blocks, 2000));
    let (site, pods) = stack.deployed_site("acme", &before, 2).await;
    let [first, second] = revisions(&after);

    let sequence = stack.publish_blocks(&site, &after).await;
    for pod in &pods {
        eventually("the pod has the content", async || pod.has(&after.to_string())).await;
        pod.visit("/").await;
    }

    stack.delivered(sequence).await;
    for pod in &pods {
        until_named(pod, &second).await;
        assert_eq!(pod.visit("/new").await, Some(200));
    }
    pods[0].until_swept(2).await;
    stack.cli(&format!("check {} --strict", site.target())).await.exits(0);
    assert!(pods.iter().all(|pod| pod.revisions() == [first.clone(), second.clone()]));
    assert_eq!(stack.count(RESULT).await, 1);
}

#[tokio::test]
async fn only_a_change_of_pages_paths_or_of_redirects_is_sent_twice() {
    let (stack, _worker) = Stack::running("").await;
    let mut moved = storefront("one");
    moved["pages-1"]["path"] = "/offers".into();
    let edits = [
        (with_section(storefront("two"), "pages-1", long_text(1)), 1),
        (moved, 2),
        (without(storefront("one"), "pages-1"), 2),
        (with(storefront("one"), "old", redirect("/old", "/sale")), 2),
    ];
    let mut pods = Vec::new();

    for (index, (blocks, _)) in edits.iter().enumerate() {
        let (site, own) = stack.deployed_site(&format!("shop{index}"), &storefront("one"), 1).await;
        stack.delivered(stack.publish_blocks(&site, blocks).await).await;
        pods.extend(own);
    }

    stack.at_rest().await;
    for (pod, (blocks, sends)) in pods.iter().zip(&edits) {
        assert_eq!(pod.revisions(), revisions(blocks)[..*sends], "{}", pod.name);
    }
}

#[tokio::test]
async fn a_repair_is_sent_twice_if_it_changes_the_pods_routes() {
    let (stack, _worker) = Stack::running("--sweep 200ms").await;
    let (site, pods) = stack.deployed_site("acme", &with_new_page("one"), 2).await;
    let wanted = with_new_page("two");
    let [first, second] = revisions(&wanted);
    stack.delivered(stack.publish_blocks(&site, &wanted).await).await;

    pods[0].mount(&with_new_page("one").to_string());
    pods[1].mount(&storefront("one").to_string());

    until_named(&pods[0], &first).await;
    until_named(&pods[1], &second).await;
    stack.at_rest().await;
    assert_eq!(pods[0].revisions(), [first.as_str(), &first]);
    assert_eq!(pods[1].revisions(), [first.as_str(), &first, &second]);
}

#[tokio::test]
async fn the_result_does_not_wait_for_the_second_revision_and_a_workers_death_does_not_lose_it() {
    let (stack, mut worker) = Stack::running("--ack-wait 2s").await;
    let (site, pods) = stack.deployed_site("acme", &storefront("one"), 1).await;
    let (pod, [first, second]) = (&pods[0], revisions(&with_new_page("one")));
    pod.set(Behavior::Hold);
    let sequence = stack.publish_blocks(&site, &with_new_page("one")).await;
    eventually("the pod is sent the content", async || !pod.received().is_empty()).await;
    pod.set(Behavior::Hang);
    pod.release();

    stack.delivered(sequence).await;
    worker.kill();
    assert_eq!(pod.revision(), first);
    pod.set(Behavior::Healthy);
    let _worker = stack.worker("--ack-wait 2s").await;

    until_named(pod, &second).await;
    stack.accounts_for([sequence]).await;
}

#[tokio::test]
async fn a_trial_sends_the_second_revision_before_it_judges_an_added_page() {
    let (stack, _worker) = Stack::running("--guard canary").await;
    let [before, after] = [storefront("one"), with_missing_loader(with_new_page("one"), "pages-new")]
        .map(|blocks| with_slow_install(blocks, 500));
    let (site, pods) = stack.deployed_site("acme", &before, 1).await;

    let sequence = stack.publish_blocks(&site, &after).await;
    pods[0].until_has(&after.to_string()).await;
    // Under the routes that this visit caches, the added page would answer 404, and pass.
    pods[0].visit("/").await;

    stack.dead(sequence, "CanaryFailed").await;
}
