//! `publish --set` and `--unset`.

use serde_json::{Value, json};
use testbed::{process::root, roles::*, stack::*, storefront::*, *};

use crate::{
    guard::{all_have, live_shop},
    undo::found_shop,
};

#[tokio::test]
async fn changes_that_are_made_at_once_all_land_and_every_event_has_the_whole_site() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--guard refuse {}", role("worker"))).await;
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
    let failing = stack.publish_guarded(&site, "CANARY", &with_missing_loader(storefront("two"), "pages-0")).await;

    stack.cli(&format!("publish {} --unset pages-9 --wait", site.target())).await.exits(0);

    stack.dead(failing, "CanaryFailed").await;
    assert!(all_have(&pods, &without(storefront("one"), "pages-9")));
}

#[tokio::test]
async fn a_change_is_refused_when_it_is_wrong_the_site_is_held_or_something_has_yet_to_be_judged() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, _pods) = live_shop(&stack, "acme").await;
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
    site.set_spec(json!({ "source": "github", "github": { "commit": "aaaaaaa" } })).await;
    let early = stack.send(&site, json!({ "content": storefront("two").to_string(), "commit": "bbbbbbb" })).await;
    refused("--unset pages-9 --timeout 1s", &format!("sequence {early} has yet to be judged")).await;

    assert_eq!(stack.messages(PUBLISH, "decocast.publish.>", 0).await.len(), 2);
}

#[tokio::test]
async fn a_change_builds_on_a_version_that_a_pod_has_yet_to_take() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    pods[0].set(Behavior::retry_after("30"));
    let retrying = stack.publish_blocks(&site, &storefront("two")).await;
    stack.progress(retrying, "DEFERRED", "RateLimited").await;

    stack.cli(&format!("publish {} --unset pages-9", site.target())).await.exits(0);

    pods[1].until_has(&without(storefront("two"), "pages-9").to_string()).await;
    stack.superseded(retrying).await;
}

#[tokio::test]
async fn a_change_builds_on_what_was_found_or_deployed_and_waits_for_a_deploy_that_is_on_its_way() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let change = async |flags: &str| stack.cli(&format!("publish {} {flags} --wait", site.target())).await;

    change("--unset pages-9").await.exits(0);
    assert!(all_have(&pods, &without(storefront("zero"), "pages-9")));
    site.set_commit("one").await;
    change("--unset pages-8 --timeout 1s").await.exits(2).says("has yet to be judged");
    site.reconcile(storefront("one").to_string()).await;
    change("--unset pages-8").await.exits(0);

    assert!(all_have(&pods, &without(storefront("one"), "pages-8")));
    let events = stack.messages(PUBLISH, "decocast.publish.>", 0).await;
    let built_on =
        events.iter().map(|event| serde_json::from_slice::<Value>(&event.payload).unwrap()["builtOn"].take());
    let bases = ["zero", "one"].map(|title| revision(storefront(title).to_string().as_bytes()));
    assert_eq!(built_on.collect::<Vec<_>>(), bases);
}

#[tokio::test]
async fn a_change_with_a_commit_works_before_and_after_the_decofile_names_that() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let change = async |flags: &str| stack.cli(&format!("publish {} {flags} --wait", site.target())).await.exits(0);
    let mut expected = storefront("zero");

    site.set_commit("aaaaaaa").await;
    change("--unset pages-9 --commit aaaaaaa").await;
    expected = without(expected, "pages-9");
    assert!(all_have(&pods, &expected));

    expected = without(expected, "pages-8");
    site.set_commit("bbbbbbb").await;
    site.reconcile(expected.to_string()).await;
    change("--unset pages-8 --commit bbbbbbb").await;
    assert!(all_have(&pods, &expected));

    assert_eq!(
        change("--unset pages-7 --for-commit ccccccc -o json").await.json()["results"][0]["forCommit"],
        "ccccccc"
    );
    assert!(all_have(&pods, &without(expected, "pages-7")));
}

#[tokio::test]
async fn a_change_that_was_built_before_a_rollback_with_a_hold_does_not_bring_the_bad_content_back() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let bad = storefront("bad");
    stack.delivered(stack.publish_guarded(&site, "REFUSE", &bad).await).await;
    stack.cli(&format!("rollback {} --hold --yes --wait --author ana", site.target())).await.exits(0);

    let built_on = revision(bad.to_string().as_bytes());
    let changed = json!({ "content": storefront("worse").to_string(), "builtOn": built_on, "guard": "GUARD_OFF" });
    let late = stack.send(&site, changed).await;
    stack.progress(late, "DEFERRED", "Held").await;
    stack.cli(&format!("release {}", site.target())).await.exits(0);

    let finding = stack.dead(late, "ContentRefused").await["findings"][0].take();
    assert!(finding["kind"] == "RestoresRolledBack" && text(&finding["message"]).contains("by ana"), "{finding}");
    assert!(all_have(&pods, &storefront("one")));
}

#[tokio::test]
async fn a_change_that_is_repeated_with_its_id_reports_the_first_one() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--guard refuse {}", role("worker"))).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.file("block.json", "{ }");
    let change = async |flags: &str| {
        stack.cli(&format!("publish {} {flags} --id once --wait {}", site.target(), role("admin"))).await
    };
    change("--unset pages-9 --set A=block.json").await.exits(0);

    change("--unset pages-9 --set A=block.json").await.exits(0).says("before, as sequence 2");

    change("--unset pages-8").await.exits(1).says("with other content");
    assert!(all_have(&pods, &with(without(storefront("one"), "pages-9"), "A", json!({}))));
}

#[tokio::test]
async fn a_repeated_change_finds_a_first_one_that_has_no_result_yet() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    pods[0].set(Behavior::Hold);
    let command = format!("publish {} --unset pages-9 --id once", site.target());
    stack.cli(&command).await.exits(0);
    pods[1].until_has(&without(storefront("one"), "pages-9").to_string()).await;

    stack.cli(&command).await.exits(0).says("before, as sequence 2");
}

/// How many objects the bucket has, once it is shown to hold no chunk of any other.
async fn objects(stack: &Stack) -> usize {
    let bucket = "OBJ_decocast-content";
    let records = stack.messages(bucket, "$O.decocast-content.M.>", 0).await;
    let records = records.iter().map(|record| serde_json::from_slice::<Value>(&record.payload).unwrap());
    let sizes: Vec<u64> = records.filter(|it| it["deleted"] != true).map(|it| it["size"].as_u64().unwrap()).collect();
    let chunks = stack.messages(bucket, "$O.decocast-content.C.>", 0).await;
    assert_eq!(chunks.iter().map(|chunk| chunk.payload.len() as u64).sum::<u64>(), sizes.iter().sum::<u64>());
    sizes.len()
}

/// A site of 1.2 MB, under the three roles.
async fn large_site() -> (Stack, Worker, Site) {
    let stack = with_roles().await;
    let worker = stack.worker(&format!("--max-storage 200MiB {}", role("worker"))).await;
    let (site, mut random) = (stack.site("acme").await, fastrand::Rng::with_seed(1));
    let noise: String = (0..1_200_000).map(|_| random.digit(16)).collect();
    stack.file("site.json", with(storefront("one"), "Noise", json!({ "text": noise })).to_string());
    stack.cli(&format!("publish {} site.json --wait {}", site.target(), role("admin"))).await.exits(0);
    (stack, worker, site)
}

async fn blocks_named(stack: &Stack, site: &Site, start: &str) -> usize {
    let blocks = stack.cli(&format!("get {} {}", site.target(), role("admin"))).await.exits(0).json();
    blocks.as_object().unwrap().keys().filter(|id| id.starts_with(start)).count()
}

#[tokio::test]
async fn twenty_changes_at_once_all_land_and_only_what_is_published_leaves_an_object() {
    let (stack, _worker, site) = large_site().await;
    stack.file("block.json", "{}");
    let publish =
        async |flags: String| stack.cli(&format!("publish {} {flags} {}", site.target(), role("admin"))).await;
    let change = |n| format!("--set command-{n}=block.json --id command-{n} --wait");

    publish("--set A=block.json --dry-run".into()).await.exits(0);
    publish("site.json --dry-run".into()).await.exits(0);
    publish("site.json --expect 0000".into()).await.exits(1);
    assert_eq!(objects(&stack).await, 1);

    for output in futures::future::join_all((0..20).map(change).map(publish)).await {
        output.exits(0);
    }
    publish(change(0)).await.says("before, as sequence");

    assert_eq!((blocks_named(&stack, &site, "command-").await, objects(&stack).await), (20, 21));
}

#[tokio::test]
async fn twenty_patches_at_once_all_land_and_only_what_the_client_has_published_leaves_an_object() {
    let (stack, _worker, site) = large_site().await;
    let mut script = stack.deno(root(), &format!("tests/deno/patch_at_once.ts {} 20", site.target()));
    script
        .env("NATS_URL", stack.nats_url().replace("://", "://admin:admin@"))
        .env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN");

    CommandOutput::of(&mut script, b"").await.exits(0);

    assert_eq!((blocks_named(&stack, &site, "client-").await, objects(&stack).await), (20, 21));
}
