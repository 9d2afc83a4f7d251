//! Findings, the guard's levels, and asking before a publish.

use serde_json::{Value, json};
use testbed::{roles::*, stack::*, storefront::*, *};

/// A site with two pods on the storefront titled "one".
pub async fn live_shop(stack: &Stack, name: &str) -> (Site, Vec<Pod>) {
    let site = stack.site(name).await;
    let pods = site.pods(2, PodSpec::default).await;
    stack.delivered(stack.publish_guarded(&site, "WARN", &storefront("one")).await).await;
    (site, pods)
}

pub fn all_have(pods: &[Pod], blocks: &Value) -> bool {
    pods.iter().all(|pod| pod.has(&blocks.to_string()))
}

pub fn kinds(reply: &Value) -> Vec<&str> {
    let mut kinds: Vec<&str> = reply["findings"].as_array().unwrap().iter().map(|it| text(&it["kind"])).collect();
    kinds.dedup();
    kinds
}

#[tokio::test]
async fn each_kind_of_mistake_is_refused_before_any_pod_is_sent_it_and_only_ops_can_force_it() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--guard refuse {}", role("worker"))).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let (good, ops) = (storefront("one"), role("ops"));
    let mistakes = [
        (without(good.clone(), "site"), vec!["SiteAppRemoved"]),
        (json!({ "site": good["site"], "Header": good["Header"] }), vec!["MassDeletion", "PagesLost"]),
        (
            json!({ "error": "Not Found", "status": 404 }),
            vec!["NotBlocks", "SiteAppRemoved", "MassDeletion", "PagesLost"],
        ),
        (without(good.clone(), "Header"), vec!["DanglingReference"]),
    ];

    for (blocks, expected) in &mistakes {
        let event = json!({ "content": blocks, "author": "ana", "note": "tidying up" });
        let result = stack.dead(stack.send(&site, event).await, "ContentRefused").await;
        assert_eq!((&kinds(&result), &result["author"]), (expected, &json!("ana")));
    }

    stack.at_rest().await;
    assert!(pods.iter().all(|pod| pod.uploads() == 1));
    assert!(text(&site.until_condition("False", "NotificationFailed").await["message"]).contains("the guard refused"));
    let shown = stack.cli(&format!("dlq show 4 {ops}")).await.exits(0);
    shown.says("refers to \"Header\"").says("ana").says("tidying up").says("--force");
    stack.cli(&format!("dlq replay 4 --wait {ops}")).await.exits(1).says("ContentRefused");
    let number = &stack.letters().await.pop().unwrap()["number"];
    stack.cli(&format!("dlq replay {number} --force --timeout 3s {}", role("admin"))).await.exits(2);
    assert!(all_have(&pods, &good));
    stack.cli(&format!("dlq replay {number} --force --wait {ops}")).await.exits(0).says("delivered");
    assert!(all_have(&pods, &mistakes[3].0));
    site.until_condition("True", "NotificationSucceeded").await;
}

#[tokio::test]
async fn warn_delivers_with_the_findings_and_off_looks_at_nothing() {
    let (stack, _worker) = Stack::running("").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let broken = without(storefront("one"), "Header");

    // The baseline is the content last wanted, under any commit.
    site.set_commit("two").await;
    let warned = stack.delivered(stack.send(&site, json!({ "content": broken })).await).await;
    let again = stack.delivered(stack.send(&site, json!({ "content": broken })).await).await;
    let unseen = stack.delivered(stack.publish_guarded(&site, "OFF", &json!({ "error": "Not Found" })).await).await;

    assert_eq!((kinds(&warned), &warned["changedBlocks"]), (vec!["DanglingReference"], &json!(1)));
    assert!(text(&warned["findings"][0]["block"]).starts_with("pages-"));
    assert_eq!((kinds(&again), kinds(&unseen)), (vec![], vec![]));
    assert!(pods.iter().all(|pod| pod.requests().len() == pod.uploads()), "no pod is asked for anything more");
    for event in [json!({ "guard": "strict" }), json!({ "guardPaths": ["//elsewhere/"] })] {
        stack.dead(stack.send(&site, event).await, "InvalidEvent").await;
    }
}

#[tokio::test]
async fn ordinary_edits_proper_renames_and_old_faults_give_no_finding() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let mut blocks = storefront("one");
    blocks["pages-2"]["sections"] = json!([{ "__resolveType": "Long gone" }, { "__resolveType": "resolved" }]);
    site.store_copy(blocks.to_string()).await;
    let pod = site.pod_with(PodSpec::booting(&blocks.to_string())).await;
    let edits: [fn(&mut Value); 4] = [
        |blocks| blocks["Header"]["title"] = "two".into(),
        |blocks| blocks["pages-2"]["name"] = "Edited, with its old fault".into(),
        |blocks| *blocks = serde_json::from_str(&blocks.to_string().replace("\"Header\"", "\"Cabeçalho 2\"")).unwrap(),
        |blocks| *blocks = without(blocks.take(), "pages-9"),
    ];

    for edit in edits {
        edit(&mut blocks);
        let result = stack.delivered(stack.publish_guarded(&site, "REFUSE", &blocks).await).await;
        assert_eq!(result["findings"], json!([]));
    }

    assert!(pod.has(&blocks.to_string()));
}

#[tokio::test]
async fn a_stopped_event_does_not_supersede_one_that_is_still_being_delivered() {
    let (stack, _worker) = Stack::running("").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    pods[0].set(Behavior::retry_after("1"));
    let deferred = stack.publish_guarded(&site, "REFUSE", &storefront("two")).await;
    stack.progress(deferred, "DEFERRED", "RateLimited").await;

    stack.dead(stack.publish_guarded(&site, "REFUSE", &without(storefront("3"), "site")).await, "ContentRefused").await;
    pods[0].set(Behavior::Healthy);

    stack.delivered(deferred).await;
    assert!(all_have(&pods, &storefront("two")));
}

#[tokio::test]
async fn a_dry_run_shows_the_diff_and_the_findings_and_stores_no_event() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    let mut large = without(storefront("one"), "Header");
    large["Long"] = json!({ "text": "x".repeat(2 << 20) });
    stack.file("good.json", storefront("two\u{1b}[2J\u{202e}").to_string());
    stack.file("bad.json", large.to_string());
    site.store_copy(without(storefront("one"), "site").to_string()).await;
    let dry_run =
        async |what: &str| stack.cli(&format!("publish {} {what} --dry-run {}", site.target(), role("admin"))).await;

    let good = dry_run("good.json").await.exits(0).says("~ Header").says("~ title: \"one\" → \"two");
    let bad = dry_run("bad.json -o json").await.exits(1).json();

    assert!(!good.out.contains(['\u{1b}', '\u{202e}']));
    assert_eq!((&bad["added"], &bad["removed"]), (&json!(["Long"]), &json!(["Header"])));
    assert_eq!(kinds(&bad), ["DanglingReference"]);
    dry_run("--stored").await.exits(1).says("SiteAppRemoved").says("- site");
    dry_run("--unset Header").await.exits(1).says("DanglingReference");
    assert_eq!(stack.count(PUBLISH).await, 1);
}

#[tokio::test]
async fn on_a_terminal_publish_asks_about_findings_and_only_about_them() {
    let (stack, _worker) = Stack::running("").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let broken = without(storefront("two"), "Header");
    stack.file("good.json", storefront("two").to_string());
    stack.file("bad.json", broken.to_string());
    let publish = async |file: &str, typed: &str| {
        let mut command = stack.command(&format!("publish {} {file} --wait", site.target()));
        CommandOutput::on_terminal(command.env("USER", "ana"), typed).await
    };

    publish("good.json", "").await.exits(0);
    publish("bad.json", "n\n").await.exits(2).says("DanglingReference").says("Publish with 10 findings?");
    assert_eq!(stack.count(PUBLISH).await, 2);
    publish("bad.json", "y\n").await.exits(0);

    assert!(all_have(&pods, &broken));
    assert_eq!(stack.ended(3).await["author"], "ana");
}
