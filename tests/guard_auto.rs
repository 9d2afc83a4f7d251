//! The default level, which refuses content with findings, and tries a change of an app's block on one pod.

use serde_json::{Value, json};
use testbed::{storefront::*, *};

use crate::guard::{all_have, kinds};

type Edit = fn(Value) -> Value;

fn pages_fetched(pods: &[Pod]) -> usize {
    pods.iter().map(|pod| pod.pages().len()).sum()
}

#[tokio::test]
async fn a_publish_gets_a_canary_only_when_an_apps_block_changes() {
    let stack = Stack::new().await;
    let _worker = stack.guarding_worker("--canary-settle 50ms").await;
    let (site, pods) = stack.deployed_site("acme", &storefront("one"), 2).await;
    let mut blocks = storefront("one");
    let edits: [(Edit, bool); 6] = [
        (|blocks| with_section(blocks, "pages-0", long_text(1)), false),
        (|blocks| with_setting(blocks, "seo", json!({ "title": "Shop" })), true),
        (|blocks| with(blocks, "pages-new", page("/new", reference("Header"))), false),
        (|blocks| with(blocks, "shopify", reference("site/apps/deco/shopify.ts")), true),
        (|blocks| with(blocks, "Header", storefront("two")["Header"].take()), false),
        (|blocks| without(blocks, "shopify"), true),
    ];

    for (edit, is_tried) in edits {
        blocks = edit(blocks);
        let before = pages_fetched(&pods);
        let result = stack.delivered(stack.publish_blocks(&site, &blocks).await).await;
        assert_eq!(pages_fetched(&pods) > before, is_tried, "{result}");
        assert_eq!(text(&result["message"]).contains("the canary on"), is_tried, "{result}");
    }

    assert!(all_have(&pods, &blocks));
}

#[tokio::test]
async fn a_deploy_gets_a_canary_only_when_an_apps_block_changes() {
    let stack = Stack::new().await;
    let _worker = stack.guarding_worker("--canary-settle 50ms").await;
    let deploy = async |name: &str, blocks: Value| {
        let (site, pods) = stack.deployed_site(name, &storefront("one"), 2).await;
        site.set_commit("c2").await;
        site.reconcile(blocks.to_string()).await;
        (site, pods)
    };

    let (edited, broken) =
        tokio::join!(deploy("edited", storefront("two")), deploy("broken", with_typo(storefront("one"))));

    edited.0.until_condition("True", "NotificationSucceeded").await;
    assert!(all_have(&edited.1, &storefront("two")) && pages_fetched(&edited.1) == 0);
    let condition = broken.0.until_condition("False", "NotificationFailed").await;
    assert!(text(&condition["message"]).contains("now answers 412"), "{condition}");
    assert!(all_have(&broken.1, &storefront("one")));
}

#[tokio::test]
async fn lost_pages_and_a_reference_that_is_new_to_its_block_are_refused() {
    let stack = Stack::new().await;
    let _worker = stack.guarding_worker("").await;
    // As on a real site, most blocks are not pages, and one that no page uses has dangled for long.
    let unused = |blocks: Value, n: u32| with(blocks, &format!("Unused {n}"), shelf(reference("Gone")));
    let good = (0..12).fold(storefront("one"), unused);
    let (site, pods) = stack.deployed_site("acme", &good, 1).await;
    let without_pages = |from: u32| (from..10).fold(good.clone(), |blocks, n| without(blocks, &format!("pages-{n}")));
    let home = |field: &str, value: Value| {
        let mut blocks = good.clone();
        blocks["pages-0"][field] = value;
        blocks
    };
    let mistakes = [
        (without(good.clone(), "pages-0"), "PagesLost"),
        (home("sections", json!([])), "PagesLost"),
        (home("path", "/home".into()), "PagesLost"),
        (with(good.clone(), "loop", redirect("/", "/")), "PagesLost"),
        (with(good.clone(), "pages-kit", page("/kit/+", reference("Header"))), "PagesLost"),
        (with(good.clone(), "unfinished", redirect_without_from()), "PagesLost"),
        (without_pages(0), "PagesLost"),
        (without_pages(4), "PagesLost"),
        (with_section(good.clone(), "pages-0", reference("Gone")), "DanglingReference"),
        (with_setting(good.clone(), "__resolveType", "site/apps/sight.ts".into()), "SiteAppRemoved"),
    ];

    for (blocks, kind) in &mistakes {
        let result = stack.dead(stack.publish_blocks(&site, blocks).await, "ContentRefused").await;
        assert_eq!(kinds(&result), [*kind], "{result}");
    }

    assert_eq!(pods[0].uploads(), 0);
    for ordinary in [without_pages(5), home("path", "/*".into())] {
        stack.delivered(stack.publish_blocks(&site, &ordinary).await).await;
    }
}
