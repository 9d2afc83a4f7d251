//! History, `get`, `diff` and `rollback`.

use std::io::Write;

use serde_json::{Value, json};
use testbed::{process::root, roles::*, stack::*, storefront::*, *};

use crate::guard::{all_have, live_shop};

#[tokio::test]
async fn rollbacks_walk_back_through_every_kind_of_publish_and_last_through_a_restart() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let site = stack.site_at("acme", "one").await;
    let (pods, target) = (site.pods(1, PodSpec::default).await, site.target());
    let admin = async |words: &str| stack.cli(&format!("{words} {}", role("admin"))).await;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(storefront("2").to_string().as_bytes()).unwrap();
    site.reconcile(storefront("1").to_string()).await;
    stack.delivered(stack.send(&site, json!({ "commit": "one" })).await).await;
    site.set_commit("two").await;
    site.reconcile(storefront("3").to_string()).await;
    stack.delivered(stack.publish_object(&site, gzip.finish().unwrap()).await).await;
    stack.delivered(stack.send(&site, json!({ "content": storefront("3"), "commit": "two" })).await).await;
    stack.dead(stack.publish_guarded(&site, "REFUSE", &without(storefront("4"), "site")).await, "ContentRefused").await;

    admin(&format!("rollback {target}")).await.exits(2).says("~ title: \"3\" → \"2\"").says("--yes");
    for title in ["2", "1"] {
        admin(&format!("rollback {target} --yes --wait")).await.exits(0).says(&format!("content of sequence {title}"));
        assert!(all_have(&pods, &storefront(title)));
    }
    admin(&format!("rollback {target} --yes")).await.exits(2).says("no earlier publish");

    pods[0].restart().await;
    pods[0].until_has(&storefront("1").to_string()).await;
    assert_eq!(admin(&format!("get {target}")).await.exits(0).out, storefront("1").to_string());
    admin(&format!("diff {target} 1 3")).await.exits(0).says("~ title: \"1\" → \"3\"");
    // It skips the guard.
    let forced = admin(&format!("rollback {target} --to 4 --yes --wait -o json")).await.exits(0).json();
    assert_eq!((&forced["diff"]["removed"], &forced["results"][0]["commit"]), (&json!(["site"]), &json!("")));
}

#[tokio::test]
async fn the_history_says_who_why_how_much_and_which_publish_is_live() {
    let (stack, _worker) = Stack::running("").await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    let event = json!({ "content": storefront("two"), "author": "ana\u{1b}[31m", "note": "é".repeat(2000) });
    stack.delivered(stack.send(&site, event).await).await;
    stack.dead(stack.publish_guarded(&site, "REFUSE", &without(storefront("3"), "site")).await, "ContentRefused").await;
    stack.at_rest().await;

    let rows = stack.cli(&format!("status {} --history -o json", site.target())).await.json();
    let table = stack.cli(&format!("status {} --history", site.target())).await.says("ana").says("live");

    let column = |name: &str| rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect::<Value>();
    assert_eq!((column("live"), column("changedBlocks")), (json!([false, true, false]), json!([2, 1, null])));
    assert_eq!(rows[1]["note"], "é".repeat(1000));
    assert!(!table.out.contains('\u{1b}'));
}

#[tokio::test]
async fn a_diff_names_the_one_field_that_differs_between_publishes_or_files() {
    let (stack, _worker) = Stack::running("").await;
    let (site, before) = (stack.site("acme").await, sized(1, 4 << 20));
    let after = before.replacen(r#""Offers \"900\"""#, r#""Sale""#, 1);
    stack.file("before.json", &before);
    stack.file("after.json", &after);
    stack.cli(&format!("diff {}", site.target())).await.exits(2).says("no earlier publish");
    for content in [&before, &after] {
        stack.delivered(stack.publish_object(&site, content).await).await;
    }
    let fields = json!([{ "path": "title", "before": "Offers \"900\"", "after": "Sale" }]);
    let expected = json!({ "added": [], "removed": [], "changed": [{ "block": "pages-900", "fields": fields }] });

    for sides in ["", "1", "1 2", "before.json 2", "1 after.json", "before.json after.json"] {
        assert_eq!(stack.cli(&format!("diff {} {sides} -o json", site.target())).await.exits(0).json(), expected);
    }
    assert!(stack.cli(&format!("get {} 1", site.target())).await.exits(0).out == before);
}

#[tokio::test]
async fn content_that_is_no_longer_kept_or_is_another_sites_is_named_as_such() {
    let (stack, _worker) = Stack::running("").await;
    let ((site, pods), (_other, _)) = (live_shop(&stack, "acme").await, live_shop(&stack, "other").await);
    stack.delivered(stack.publish_object(&site, storefront("3").to_string()).await).await;
    stack.delivered(stack.publish_guarded(&site, "WARN", &storefront("4")).await).await;
    stack.js("STREAM.MSG.DELETE.DECOCAST_PUBLISH", json!({ "seq": 1 })).await;
    stack.js("STREAM.PURGE.OBJ_decocast-content", Value::Null).await;
    let target = site.target();

    for words in ["rollback _ --yes", "rollback _ --to 1 --yes", "diff _", "get _ 1", "get _ 3"] {
        stack.cli(&words.replace('_', &target)).await.exits(2).says("no longer kept");
    }
    stack.cli(&format!("rollback {target} --to 2 --yes")).await.exits(2).says("another site");
    stack.cli("get no/such").await.exits(2).says("no cluster has the Decofile");

    assert!(all_have(&pods, &storefront("4")));
}

#[tokio::test]
async fn clusters_that_disagree_are_named_and_must_be_chosen_from() {
    let (stack, _eks) = Stack::running("").await;
    let _gke = stack.worker("--cluster gke --condition-type Other").await;
    let (site, file) = (stack.site("acme").await, stack.file("block.json", "{}"));
    let target = site.target();
    for (title, clusters) in [("one", "eks,gke"), ("two", "gke")] {
        stack.file("site.json", storefront(title).to_string());
        stack.cli(&format!("publish {target} site.json --clusters {clusters} --wait")).await.exits(0);
    }

    for words in ["get _", "rollback _ --yes", "publish _ site.json --dry-run", "publish _ --set A=block.json"] {
        let output = stack.cli(&words.replace('_', &target)).await.exits(2);
        output.says("eks has sequence 1").says("gke has sequence 2").says("--clusters");
    }

    stack.cli(&format!("publish {target} --set A={} --clusters eks --wait", file.display())).await.exits(0);
    stack.cli(&format!("rollback {target} --clusters gke --yes --wait")).await.exits(0);
    assert_eq!(stack.cli(&format!("get {target} --clusters gke")).await.exits(0).json(), storefront("one"));
    assert_eq!(stack.cli(&format!("get {target} --clusters eks")).await.exits(0).json()["A"], json!({}));
}

#[tokio::test]
async fn the_client_reviews_reads_patches_and_rolls_back_as_the_admin_in_both_encodings() {
    for encoding in ["json", "protobuf"] {
        let stack = with_roles().await;
        let _worker = stack.worker(&format!("--encoding {encoding} --canary-settle 0s {}", role("worker"))).await;
        let (site, held) = (stack.site("acme").await, stack.site("held").await);
        let pod = site.pod().await;
        site.store_copy(storefront("stored").to_string()).await;
        let file = stack.file("site.json", storefront("one").to_string());
        stack.cli(&format!("publish {} site.json --wait {}", held.target(), role("admin"))).await.exits(0);
        stack.cli(&format!("hold {} --author ana --note sale {}", held.target(), role("ops"))).await.exits(0);

        let words = format!("tests/deno/undo.ts {} {}", stack.namespace, file.display());
        let printed = CommandOutput::of(&mut stack.deno(root(), &words), b"").await.exits(0).json();

        assert!(pod.has(&storefront("stored").to_string()));
        let sides = format!("{} {}", text(&printed["from"]), text(&printed["to"]));
        let diff = stack.cli(&format!("diff {} {sides} -o json {}", site.target(), role("ops"))).await.exits(0);
        assert_eq!(diff.json(), printed["diff"], "the command and the client give the same diff");
    }
}
