//! One pod goes first, and gets the earlier content back if its pages break.

use serde_json::json;
use testbed::{roles::*, storefront::*, *};

use crate::guard::{all_have, live_shop};

const QUICK: &str = "--canary-settle 50ms";

/// The pod that has been asked for pages, and the other.
fn tried(pods: &[Pod]) -> (&Pod, &Pod) {
    if pods[0].pages().is_empty() { (&pods[1], &pods[0]) } else { (&pods[0], &pods[1]) }
}

#[tokio::test]
async fn a_page_that_breaks_fails_the_canary_and_its_pod_gets_the_earlier_content_back() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("{QUICK} --request-timeout 1s {}", role("worker"))).await;
    let loaders =
        [("fails", reference("site/loaders/gone.ts"), "answers 500"), ("hangs", endless_search(), "gives no answer")];
    for (name, loader, said) in loaders {
        let (site, pods) = live_shop(&stack, name).await;
        let bad = with_section(storefront("one"), "pages-1", shelf(loader));

        let result = stack.dead(stack.publish_guarded(&site, "CANARY", &bad).await, "CanaryFailed").await;

        let (canary, other) = tried(&pods);
        assert!(text(&result["message"]).contains(&format!("/sale answered 200 before, and now {said}")), "{result}");
        assert!(all_have(&pods, &storefront("one")), "the way back comes before the result");
        assert_eq!((canary.uploads(), other.uploads(), other.pages().len()), (3, 1, 0));
        let pages: Vec<_> = canary.requests().into_iter().filter(|request| request.page.is_some()).collect();
        assert!(pages.iter().all(|request| !request.headers.contains_key("authorization")));
        assert!(canary.pages().iter().all(|path| ["/", "/sale"].contains(&path.as_str())));
        site.until_condition("False", "NotificationFailed").await;

        let number = &stack.letters().await.pop().unwrap()["number"];
        stack.cli(&format!("dlq replay {number} --force --wait {}", role("ops"))).await.exits(0);
        assert!(all_have(&pods, &bad));
    }
}

#[tokio::test]
async fn a_page_that_was_broken_already_a_429_a_404_and_a_redirect_fail_nothing() {
    let (stack, _worker) = Stack::running(QUICK).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let before = with_section(with_missing_loader(storefront("one"), "pages-2"), "pages-3", shelf(products("all")));
    stack.delivered(stack.publish_guarded(&site, "WARN", &before).await).await;
    pods.iter().for_each(|pod| pod.set_upstream(Upstream::RefusesOneIn(1, 429)));
    let after = with(with_missing_loader(before, "pages-0"), "moved", redirect("/p4", "/"));
    stack.file("site.json", after.to_string());
    let paths = ["/p2", "/p3", "/gone", "/p4?a=b"].map(|path| format!("--guard-path {path}")).join(" ");

    let published = stack.cli(&format!("publish {} site.json --guard canary {paths} --wait", site.target())).await;

    published.exits(0).says("passed with 1 page");
    assert!(all_have(&pods, &after));
    stack.cli(&format!("publish {} site.json --guard-path http://a/", site.target())).await.exits(2).says("like /sale");
}

#[tokio::test]
async fn with_no_pod_to_try_the_publish_goes_through_and_says_so() {
    let (stack, _worker) = Stack::running("--guard canary").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    futures::future::join_all(pods.iter().map(Pod::delete)).await;

    let result = stack.delivered(stack.send(&site, json!({ "content": storefront("two") })).await).await;

    assert!(text(&result["message"]).contains("no canary was tried"), "{result}");
}

#[tokio::test]
async fn the_first_publish_is_tried_against_the_stored_copy() {
    let (stack, _worker) = Stack::running(QUICK).await;
    let site = stack.site("acme").await;
    site.store_copy(storefront("one").to_string()).await;
    let pods = site.pods(2, || PodSpec::booting(&storefront("one").to_string())).await;

    let bad = with_missing_loader(storefront("two"), "pages-0");
    stack.dead(stack.publish_guarded(&site, "CANARY", &bad).await, "CanaryFailed").await;

    assert!(all_have(&pods, &storefront("one")));
}

#[tokio::test]
async fn a_sweep_leaves_the_canary_alone_and_a_workers_death_does_not_leave_it_on_the_bad_content() {
    let (stack, mut worker) = Stack::running("--canary-settle 1m --sweep 100ms --ack-wait 2s").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let (_witness, swept) = live_shop(&stack, "other").await;
    let bad = with_missing_loader(storefront("two"), "pages-0");
    let sequence = stack.publish_guarded(&site, "CANARY", &bad).await;
    eventually("a pod has the content", async || pods.iter().any(|pod| pod.has(&bad.to_string()))).await;

    swept[0].until_swept(5).await;
    assert!(tried(&pods).0.has(&bad.to_string()));
    worker.kill();
    let _worker = stack.worker(&format!("{QUICK} --ack-wait 2s")).await;

    stack.dead(sequence, "CanaryFailed").await;
    stack.at_rest().await;
    assert!(all_have(&pods, &storefront("one")));
    stack.accounts_for([sequence]).await;
}

#[tokio::test]
async fn a_deploy_gets_a_canary_at_the_workers_level() {
    let (stack, _worker) = Stack::running(&format!("{QUICK} --guard canary")).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let deploy = async |commit: &str, blocks: &serde_json::Value| {
        site.set_spec(json!({ "source": "github", "github": { "commit": commit } })).await;
        site.reconcile(blocks.to_string()).await;
    };

    deploy("c2", &with_missing_loader(storefront("two"), "pages-0")).await;
    let condition = site.until_condition("False", "NotificationFailed").await;
    assert!(text(&condition["message"]).contains("the canary failed"), "{condition}");
    assert!(all_have(&pods, &storefront("one")) && tried(&pods).1.uploads() == 1);

    deploy("c3", &storefront("three")).await;
    site.until_condition("True", "NotificationSucceeded").await;
    assert!(all_have(&pods, &storefront("three")));
}

#[tokio::test]
async fn a_newer_publish_ends_the_canary_of_an_older_one() {
    let (stack, _worker) = Stack::running("--canary-settle 1m").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let tried = stack.publish_guarded(&site, "CANARY", &storefront("two")).await;
    eventually("a pod has it", async || pods.iter().any(|pod| pod.has(&storefront("two").to_string()))).await;

    stack.delivered(stack.publish_guarded(&site, "REFUSE", &storefront("three")).await).await;

    stack.superseded(tried).await;
    assert!(all_have(&pods, &storefront("three")));
}
