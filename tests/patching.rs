//! `publish --set` and `--unset`.

use serde_json::{Value, json};
use testbed::{roles::*, stack::*, storefront::*, *};

use crate::guard::{all_have, live_shop};

#[tokio::test]
async fn changes_that_are_made_at_once_all_land_and_every_event_has_the_whole_site() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.file("block.json", "\u{feff}{ \"price\": 1.10 }\r\n");
    let changes =
        ["--set A=block.json", "--set Ação=block.json --unset pages-9", "--set B=block.json", "--unset pages-8"];
    let patch =
        async |change| stack.cli(&format!("publish {} {change} {}", site.target(), role("admin"))).await.exits(0);

    futures::future::join_all(changes.map(patch)).await;

    stack.delivered(5).await;
    let mut expected = without(without(storefront("one"), "pages-9"), "pages-8");
    ["A", "Ação", "B"].into_iter().for_each(|id| expected[id] = json!({ "price": 1.1 }));
    assert!(all_have(&pods, &expected));
    for event in stack.messages(PUBLISH, "decocast.publish.>", 0).await {
        assert!(text(&serde_json::from_slice::<Value>(&event.payload).unwrap()["content"]).contains("apps/site.ts"));
    }
    stack.cli(&format!("get {} {}", site.target(), role("admin"))).await.exits(0).says(r#"{ "price": 1.10 }"#);
}

#[tokio::test]
async fn a_change_waits_for_the_publish_before_it_and_does_not_build_on_one_that_is_stopped() {
    let (stack, _worker) = Stack::running("--canary-settle 2s").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let failing = stack.publish_guarded(&site, "CANARY", &answering(storefront("two"), json!({ "/": 500 }))).await;

    stack.cli(&format!("publish {} --unset pages-9 --wait", site.target())).await.exits(0);

    stack.dead(failing, "CanaryFailed").await;
    assert!(all_have(&pods, &without(storefront("one"), "pages-9")));
}

#[tokio::test]
async fn a_change_is_refused_when_it_is_wrong_the_site_is_held_or_a_deploy_has_come() {
    let (stack, _worker) = Stack::running("").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.file("cut.json", "{\"title\":");
    let refused = async |change: &str, words: &str| {
        stack.cli(&format!("publish {} {change}", site.target())).await.exits(2).says(words);
    };

    refused("--unset Footer", "no block \"Footer\"").await;
    refused("--set Header=cut.json", "cut.json").await;
    refused("--set Header", "Header=header.json").await;
    refused("--unset Header --unset Header", "Header").await;
    stack.cli(&format!("hold {} --author ana", site.target())).await.exits(0);
    refused("--unset pages-9", "held by ana").await;
    stack.cli(&format!("release {}", site.target())).await.exits(0);
    pods[0].set(Behavior::retry_after("30"));
    stack.progress(stack.publish_guarded(&site, "WARN", &storefront("two")).await, "DEFERRED", "RateLimited").await;
    refused("--unset pages-9 --timeout 1s", "no final result").await;
    site.set_commit("two").await;
    refused("--unset pages-9", "a deploy has come").await;

    assert_eq!(stack.messages(PUBLISH, "decocast.publish.>", 0).await.len(), 2);
}
