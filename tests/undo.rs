//! History, `get`, `diff` and `rollback`.

use std::io::Write;

use futures::StreamExt;
use serde_json::{Value, json};
use testbed::{process::root, roles::*, stack::*, storefront::*, *};

use crate::{
    guard::{all_have, live_shop},
    preflight::{ask, until_wanted},
};

/// A site on the commit "zero", whose stored copy the workers have found. Its two pods have booted from that.
pub async fn found_shop(stack: &Stack, name: &str) -> (Site, Vec<Pod>) {
    let (site, content) = (stack.site_at(name, "zero").await, storefront("zero").to_string());
    site.reconcile(&content).await;
    let pods = site.pods(2, || PodSpec::booting(&content)).await;
    until_wanted(stack, &site, &content).await;
    (site, pods)
}

/// Gives the Decofile the commit `title`, with the storefront of that title, and waits until that is wanted.
pub async fn deploy(stack: &Stack, site: &Site, title: &str) {
    site.set_commit(title).await;
    site.reconcile(storefront(title).to_string()).await;
    until_wanted(stack, site, &storefront(title).to_string()).await;
}

pub fn rev(title: &str) -> String {
    format!("rev:{:.8}", revision(storefront(title).to_string().as_bytes()))
}

async fn publish(stack: &Stack, site: &Site, title: &str) -> u64 {
    stack.send(site, json!({ "content": storefront(title).to_string() })).await
}

async fn until_saved(stack: &Stack, site: &Site) {
    let is_saved = async || stack.record(site).await["versions"]["unsaved"].as_array().is_none_or(Vec::is_empty);
    eventually("every version is saved", is_saved).await;
}

#[tokio::test]
async fn rollbacks_walk_back_through_every_kind_of_version_and_last_through_a_restart() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--guard refuse {}", role("worker"))).await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let target = site.target();
    let admin = async |words: &str| stack.cli(&format!("{words} {}", role("admin"))).await;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(storefront("1").to_string().as_bytes()).unwrap();
    stack.delivered(stack.publish_object(&site, gzip.finish().unwrap()).await).await;
    admin(&format!("diff {target}")).await.exits(0).says("~ title: \"zero\" → \"1\"");
    deploy(&stack, &site, "deployed").await;
    stack.delivered(publish(&stack, &site, "2").await).await;
    stack.dead(stack.send(&site, json!({ "content": without(storefront("3"), "site") })).await, "ContentRefused").await;

    admin(&format!("diff {target}")).await.exits(0).says("~ title: \"deployed\" → \"2\"");
    admin(&format!("rollback {target}")).await.exits(2).says("~ title: \"2\" → \"deployed\"").says("--yes");
    for (title, name) in [("deployed", rev("deployed")), ("1", "sequence 1".into()), ("zero", rev("zero"))] {
        admin(&format!("rollback {target} --yes --wait")).await.exits(0).says(&format!("content of {name}"));
        assert!(all_have(&pods, &storefront(title)), "{title}");
    }
    admin(&format!("rollback {target} --yes")).await.exits(2).says("no earlier version");

    pods[0].restart().await;
    pods[0].until_has(&storefront("zero").to_string()).await;
    assert_eq!(admin(&format!("get {target}")).await.exits(0).out, storefront("zero").to_string());
    admin(&format!("diff {target} 1 {}", rev("deployed"))).await.exits(0).says("~ title: \"1\" → \"deployed\"");
    // A rollback skips the guard, also to a publish that the guard has refused.
    let forced = admin(&format!("rollback {target} --to 3 --yes --wait -o json")).await.exits(0).json();
    assert_eq!((&forced["diff"]["removed"], &forced["results"][0]["commit"]), (&json!(["site"]), &json!("")));
}

#[tokio::test]
async fn a_rollback_goes_to_other_content_by_value_though_the_bad_content_came_twice_and_the_decofile_followed() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "good").await).await;
    stack
        .delivered(stack.send(&site, json!({ "content": storefront("bad").to_string(), "forCommit": "badc0de" })).await)
        .await;
    stack.delivered(stack.send(&site, json!({ "content": format!("{:#}", storefront("bad")) })).await).await;
    site.set_commit("badc0de").await;
    site.reconcile(format!(" {}", storefront("bad"))).await;
    let is_read = async || ask(&stack, &site, &[("Ask", "wanted")]).await["wanted"]["storedCopy"] == "STORED_COPY_SAME";
    eventually("the stored copy has been read", is_read).await;

    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0).says("content of sequence 1");

    assert!(all_have(&pods, &storefront("good")));
    stack.cli(&format!("check {}", site.target())).await.says("(a rollback) is wanted; the stored copy differs");
}

#[tokio::test]
async fn a_rollback_goes_to_content_that_pods_caught_up_with_after_a_dead_letter() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let tokenless = site.pod_with(PodSpec::tokenless()).await;
    stack.dead(publish(&stack, &site, "two").await, "MissingReloadToken").await;
    tokenless.delete().await;
    stack.delivered(publish(&stack, &site, "three").await).await;

    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);

    assert!(all_have(&pods, &storefront("two")));
}

#[tokio::test]
async fn versions_outlive_their_events_and_one_that_is_named_is_rolled_back_to_without_a_worker() {
    let (stack, worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let target = site.target();
    stack.delivered(stack.publish_object(&site, storefront("one").to_string()).await).await;
    until_saved(&stack, &site).await;
    // This is all that a quiet week does.
    for stream in [PUBLISH, RESULT, "OBJ_decocast-content"] {
        stack.js(&format!("STREAM.PURGE.{stream}"), Value::Null).await;
    }
    let between = time(&ask(&stack, &site, &[("Ask", "wanted")]).await["wanted"]["version"]["time"]);
    stack.delivered(publish(&stack, &site, "two").await).await;

    stack.cli(&format!("diff {target}")).await.exits(0).says("~ title: \"one\" → \"two\"");
    stack.cli(&format!("rollback {target} --yes --wait")).await.exits(0);
    assert!(all_have(&pods, &storefront("one")));
    until_saved(&stack, &site).await;
    worker.stop().await;

    for name in ["1".into(), rev("one"), format!("at:{between}")] {
        assert_eq!(stack.cli(&format!("get {target} {name}")).await.exits(0).out, storefront("one").to_string());
    }
    stack.cli(&format!("rollback {target} --yes")).await.exits(2).says("no worker of this cluster is running");
    stack.cli(&format!("rollback {target} --to {} --yes", rev("zero"))).await.exits(0).says("\"one\" → \"zero\"");
    let _worker = stack.worker("").await;
    stack.delivered(4).await;
    assert!(all_have(&pods, &storefront("zero")));
}

#[tokio::test]
async fn a_version_of_the_decofile_before_a_redeploy_goes_through_the_guard() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (old, _old_pods) = live_shop(&stack, "old").await;
    stack.delivered(stack.publish_guarded(&old, "WARN", &without(storefront("two"), "site")).await).await;
    until_saved(&stack, &old).await;
    old.delete().await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let rollback = async |to: &str| stack.cli(&format!("rollback {} --to {to} --yes --wait", site.target())).await;

    rollback("1").await.exits(2).says("another site");
    assert!(!rollback("old@2").await.exits(1).says("SiteAppRemoved").err.contains("The rollback lasts"));
    rollback(&format!("old@{}", rev("one"))).await.exits(0);

    assert!(all_have(&pods, &storefront("one")));
    stack.cli(&format!("rollback {} --yes --wait", site.target())).await.exits(0);
    assert!(all_have(&pods, &storefront("zero")));
}

#[tokio::test]
async fn publish_rollback_and_release_do_nothing_unless_the_newest_content_is_what_they_expect() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.file("two.json", storefront("two").to_string());
    let run = async |words: &str, title: &str| {
        stack.cli(&format!("{} --expect {}", words.replace('_', &site.target()), &rev(title)[4..])).await
    };
    for _repeat in 0..2 {
        run("publish _ two.json --id once --wait", "one").await.exits(0);
    }

    for words in ["publish _ two.json", "publish _ --unset pages-9", "rollback _ --yes --hold", "release _"] {
        run(words, "one").await.exits(1).says(&format!("newest content is {}", rev("two")));
    }
    assert_eq!(stack.count(PUBLISH).await, 2);
    run("rollback _ --yes --hold --wait", "two").await.exits(0);
    let waiting = publish(&stack, &site, "three").await;
    run("release _", "one").await.exits(1).says("which waits");
    assert!(all_have(&pods, &storefront("one")));
    run("release _", "three").await.exits(0);
    stack.delivered(waiting).await;
}

#[tokio::test]
async fn a_rollback_checks_again_under_its_own_hold_and_says_that_the_hold_stays() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    // Over this link, the command's second check comes long after its hold.
    let link = Link::start(&stack.nats[0], ms(800), 1e9).await;
    let mut holds = stack.client.subscribe(format!("decocast.replay.*.{}", site.tokens())).await.unwrap();
    let rollback = format!("rollback {} --hold --yes --expect {} --nats {}", site.target(), rev("two"), link.url);
    let publish_behind_the_hold = async {
        tokio::time::timeout(PATIENCE, holds.next()).await.expect("a hold");
        publish(&stack, &site, "three").await
    };

    let (output, waiting) = tokio::join!(stack.cli(&rollback), publish_behind_the_hold);

    output.exits(1).says(&format!("newest content is {}", rev("three"))).says("The site is now held");
    assert!(all_have(&pods, &storefront("two")));
    stack.cli(&format!("release {}", site.target())).await.exits(0);
    stack.delivered(waiting).await;
}

#[tokio::test]
async fn a_rollbacks_hold_keeps_the_reason_of_the_sites_hold_and_not_its_end_with_or_without_a_worker() {
    for (until, has_worker) in [("--until 1h", true), ("--until 1h", false), ("", false)] {
        let (stack, worker) = Stack::running("--guard refuse").await;
        let (site, _pods) = found_shop(&stack, "acme").await;
        let first = publish(&stack, &site, "one").await;
        stack.delivered(first).await;
        stack.delivered(publish(&stack, &site, "two").await).await;
        stack.cli(&format!("hold {} --author ana --note Friday {until}", site.target())).await.exits(0);
        if !has_worker {
            worker.stop().await;
        }

        stack.cli(&format!("rollback {} --to {first} --hold --yes --author bo", site.target())).await.exits(0);

        let _worker = stack.worker("--guard refuse").await;
        until_wanted(&stack, &site, &storefront("one").to_string()).await;
        let hold = stack.cli("holds -o json").await.json()[0].take();
        assert_eq!([&hold["author"], &hold["note"], &hold["until"]], [&json!("ana"), &json!("Friday"), &Value::Null]);
    }
}

#[tokio::test]
async fn a_rollback_that_nats_refuses_says_that_its_hold_stays() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    // The request for the hold fits in this size, and the rollback's event does not.
    stack.configure(PUBLISH, json!({ "max_msg_size": 400 })).await;

    stack.cli(&format!("rollback {} --hold --yes", site.target())).await.exits(2).says("The site is now held");

    eventually("it is held", async || stack.cli("holds -o json").await.json()[0]["scope"] == site.target()).await;
}

#[tokio::test]
async fn a_rollback_whose_hold_gets_no_answer_says_that_the_site_may_be_held() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    let proxy = proxy::NatsProxy::start(&stack.nats[0], "PUB decocast.replay.~hold").await;

    let output = stack.cli(&format!("rollback {} --hold --yes --nats {}", site.target(), proxy.url)).await;

    output.exits(2).says("Nothing was rolled back, but the site may be held");
}

#[tokio::test]
async fn of_several_changes_through_a_hold_that_expect_the_same_content_only_one_is_made() {
    let stack = Stack::new().await;
    // Over this link, each command makes its check before any has stored its event. Those that lose check again before
    // the worker has judged the winner's.
    let link = Link::start(&stack.nats[0], ms(100), 1e9).await;
    let _worker = stack.worker(&format!("--nats {}", link.url)).await;
    for (name, command) in [("acme", "publish _ three.json --through-hold"), ("bolt", "rollback _ --yes")] {
        let (site, _pods) = live_shop(&stack, name).await;
        stack.delivered(publish(&stack, &site, "two").await).await;
        stack.cli(&format!("hold {}", site.target())).await.exits(0);
        stack.file("three.json", storefront("three").to_string());
        let words = format!("{} --expect {}", command.replace('_', &site.target()), rev("two"));

        let outputs = futures::future::join_all((0..3).map(|_| stack.cli(&words))).await;

        let mut codes: Vec<i32> = outputs.iter().map(|output| output.code).collect();
        codes.sort();
        assert_eq!(codes, [0, 1, 1], "{command}");
    }
}

#[tokio::test]
async fn the_admin_is_told_that_its_rollback_waits_under_a_hold() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (site, _pods) = live_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    stack.cli(&format!("hold {} --author ana {}", site.target(), role("ops"))).await.exits(0);

    let output = stack.cli(&format!("rollback {} --yes {}", site.target(), role("admin"))).await.exits(0);

    output.says("held by ana. The rollback waits for `decocast release");
    stack.progress(4, "DEFERRED", "Held").await;
}

#[tokio::test]
async fn a_replay_that_waits_under_a_hold_is_the_newest_content() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let (target, bad) = (site.target(), without(storefront("bad"), "site").to_string());
    let refused = stack.send(&site, json!({ "content": bad })).await;
    stack.dead(refused, "ContentRefused").await;
    stack.cli(&format!("hold {target}")).await.exits(0);
    stack.cli("dlq replay 1 --force --yes").await.exits(0);
    let waits = async || ask(&stack, &site, &[("Ask", "wanted")]).await["wanted"]["waitingRevision"] != "";
    eventually("the replay waits", waits).await;

    stack.cli(&format!("release {target} --expect {}", rev("one"))).await.exits(1).says("which waits");

    assert!(all_have(&pods, &storefront("one")));
    stack.cli(&format!("release {target} --expect {}", revision(bad.as_bytes()))).await.exits(0);
    pods[0].until_has(&bad).await;
}

#[tokio::test]
async fn a_confirmation_expects_what_it_showed() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    stack.file("bad.json", without(storefront("bad"), "Header").to_string());

    for (words, title) in [("rollback _", "3"), ("publish _ bad.json", "4"), ("publish _ --unset Header", "5")] {
        let mut command = stack.command(&words.replace('_', &site.target()));
        let meanwhile = async { drop(stack.delivered(publish(&stack, &site, title).await).await) };
        let output =
            CommandOutput::confirmed_after(&mut command, meanwhile).await.exits(1).says("No content was changed");
        if words == "rollback _" {
            output.says(r#"title: "3" → "two""#);
        }
        assert!(all_have(&pods, &storefront(title)));
    }
    assert_eq!(stack.count(PUBLISH).await, 5);
}

#[tokio::test]
async fn the_consoles_rollback_expects_what_its_page_showed() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    stack.delivered(publish(&stack, &site, "one").await).await;
    let (console, browser) = (stack.console("--allow-changes").await, browser::Browser::start().await);
    let confirmation = format!("{}/sites/{}/rollback", console.url, site.target());

    browser.open(&format!("{}/sites/{}/publishes/1", console.url, site.target())).await;
    browser.until_says("#diff", r#"title "zero" "one""#).await;
    browser.open(&confirmation).await;
    browser.until_says("#diff", r#"title "one" "zero""#).await;
    stack.delivered(publish(&stack, &site, "two").await).await;
    browser.click("#confirm").await;
    browser.until_says("#again", "Nothing was done").await;
    browser.until_says("#diff", r#"title "two" "one""#).await;
    assert!(all_have(&pods, &storefront("two")));

    for title in ["one", "zero"] {
        browser.open(&confirmation).await;
        browser.click("#confirm").await;
        browser.until_says("#state", "done").await;
        assert!(all_have(&pods, &storefront(title)));
    }
}

#[tokio::test]
async fn the_history_says_who_why_how_much_and_which_publish_is_live() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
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
    stack.cli(&format!("diff {}", site.target())).await.exits(2).says("has no version");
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
async fn a_name_that_leads_to_no_content_says_why() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let ((site, pods), (_other, _)) = (live_shop(&stack, "acme").await, live_shop(&stack, "other").await);
    let refused = without(storefront("3"), "site").to_string();
    stack.dead(stack.publish_object(&site, &refused).await, "ContentRefused").await;
    assert_eq!(stack.cli(&format!("get {} 3", site.target())).await.exits(0).out, refused);
    stack.js("STREAM.PURGE.OBJ_decocast-content", Value::Null).await;

    for (words, cause) in [
        ("get _ 3", "no longer kept"),
        ("rollback _ --to 99 --yes", "no longer kept"),
        ("rollback _ --to 2 --yes", "another site"),
        ("rollback _ --yes", "no earlier version"),
        ("diff _", "no earlier version"),
        ("get _ rev:ffff", "has no version rev:ffff"),
        ("get _ at:2020-01-01T00:00:00Z", "has no version at:2020"),
        ("get _ nosuch@rev:ffff", "/nosuch has no version"),
        ("diff _ rev:0b", "4 to 64 hex digits"),
        ("get _ at:yesterday", "with its offset"),
        ("get no/such", "no cluster has the Decofile"),
    ] {
        stack.cli(&words.replace('_', &site.target())).await.exits(2).says(cause);
    }
    assert!(all_have(&pods, &storefront("one")));
}

#[tokio::test]
async fn clusters_that_disagree_must_be_chosen_from_and_a_rollback_undoes_what_the_leading_one_has() {
    let (stack, _eks) = Stack::running("--guard refuse").await;
    let _gke = stack.worker("--cluster gke --condition-type Other").await;
    let (site, file) = (stack.site("acme").await, stack.file("block.json", "{}"));
    let target = site.target();
    for (title, clusters) in [("one", "eks,gke"), ("two", "eks,gke"), ("three", "gke")] {
        stack.file("site.json", storefront(title).to_string());
        stack.cli(&format!("publish {target} site.json --clusters {clusters} --wait")).await.exits(0);
    }

    for words in ["get _", "publish _ site.json --dry-run", "publish _ --set A=block.json"] {
        let output = stack.cli(&words.replace('_', &target)).await.exits(2);
        output.says("eks has sequence 2").says("gke has sequence 3").says("--clusters");
    }
    stack.cli(&format!("diff {target}")).await.exits(0).says("~ title: \"two\" → \"three\"");
    stack.cli(&format!("rollback {target} --expect {} --yes", rev("two"))).await.exits(1);
    stack.cli(&format!("rollback {target} --expect {} --yes --wait", rev("three"))).await.exits(0);
    assert_eq!(stack.cli(&format!("get {target}")).await.exits(0).json(), storefront("two"));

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

#[tokio::test]
async fn a_rollback_undoes_any_value_that_a_publish_accepts() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let deep = format!("{}1{}", "[".repeat(200), "]".repeat(200));
    for value in [r#""half an emoji: \ud83d""#, "1e999", &deep] {
        let content = storefront("TITLE").to_string().replace(r#""TITLE""#, value);
        stack.delivered(stack.send(&site, json!({ "content": content })).await).await;

        let output = stack.cli(&format!("rollback {} --yes --wait -o json", site.target())).await.exits(0);

        assert!(output.out.contains(&format!(r#""before": {value}"#)), "{}", output.out);
        assert!(all_have(&pods, &storefront("zero")));
    }
}
