//! The limits on one content, which the workers, the command and the client share.

use serde_json::json;
use testbed::{hard::*, process::root, storefront::storefront, *};

async fn check_in_client(stack: &Stack, file: &str) -> CommandOutput {
    let script = format!("tests/deno/check_content.ts {}", stack.folder.path().join(file).display());
    CommandOutput::of(&mut stack.deno(root(), &script), b"").await
}

#[tokio::test]
async fn content_just_past_a_limit_is_refused_by_the_worker_the_command_and_the_client() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    for (content, words) in at_each_limit(1) {
        stack.file("site.json", &content);

        let result = stack.dead(stack.publish_object(&site, &content).await, "InvalidEvent").await;

        assert!(text(&result["message"]).contains(words), "{result}");
        stack.cli(&format!("publish {} site.json", site.target())).await.exits(2).says(words);
        check_in_client(&stack, "site.json").await.exits(1).says(words);
    }
    assert_eq!(pod.uploads(), 0);
}

#[tokio::test]
async fn content_at_each_limit_is_delivered_also_if_it_leaves_no_room_in_the_budget() {
    let contents = at_each_limit(0).map(|(content, _)| content);
    let largest = contents.iter().map(String::len).max().unwrap();
    let (stack, _worker) = Stack::running(&format!("--max-content {largest} --memory-budget {largest}")).await;
    for (index, content) in contents.iter().enumerate() {
        let site = stack.site(&format!("site{index}")).await;
        stack.file("site.json", content);

        stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);

        check_in_client(&stack, "site.json").await.exits(0);
    }
}

#[tokio::test]
async fn what_the_guard_knows_about_content_counts_against_the_budget() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let (_pod, content) = (site.pod_with(PodSpec::behavior(Behavior::Frozen)).await, dangling(1000, 10_000));
    let stalling = format!(r#"{},"pad":["{}"]}}"#, content.trim_end_matches('}'), "x".repeat(12 << 20));

    stack.publish_object(&site, &stalling).await;

    let at_least = Some((stalling.len() + 2_000_000) as f64);
    eventually("the faults are counted", async || worker.metric("decocast_content_bytes").await > at_least).await;
}

#[tokio::test]
async fn a_stored_copy_past_a_limit_makes_no_version_and_cannot_be_published() {
    let (stack, _worker) = Stack::running("").await;
    let (site, pods) = stack.deployed_site("acme", &storefront("one"), 1).await;

    site.set_commit("c2").await;
    site.reconcile(pages(10_001)).await;

    let result = stack.dead(stack.send(&site, json!({})).await, "InvalidEvent").await;
    assert!(text(&result["message"]).contains("more than 10000 pages"), "{result}");
    stack.cli(&format!("get {}", site.target())).await.exits(0).says("apps/site.ts");
    assert_eq!(pods[0].uploads(), 0);
}
