//! `decocast publish` and `decocast status`.

use serde_json::{Value, json};
use testbed::{stack::PUBLISH, storefront::*, *};

use crate::{
    guard::all_have,
    undo::{deploy, found_shop, rev},
};

async fn shop() -> (Stack, Worker, Site, Pod) {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    (stack, worker, site, pod)
}

#[tokio::test]
async fn a_file_or_standard_input_goes_inline_only_if_it_is_small_and_fits() {
    let stack =
        Stack::on(Api::shared().await, vec![Nats::configured("nats-server", address(), "max_payload: 16KB").await])
            .await;
    let _worker = stack.worker("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    // The second fits as it is, and not once it is quoted in its event.
    for (n, size, field) in [(1, 10 << 10, "content"), (2, 15 << 10, "object"), (3, 3 << 20, "object")] {
        let content = sized(n, size);
        let output = CommandOutput::of(
            &mut stack.command(&format!("publish {} - --wait -o json", site.target())),
            content.as_bytes(),
        )
        .await
        .exits(0)
        .json();

        assert!(pod.serves(&content));
        assert_eq!(
            (&output["revision"], &output["results"][0]["outcome"]),
            (&json!(revision(content.as_bytes())), &json!("OUTCOME_DELIVERED"))
        );
        let event: Value = serde_json::from_slice(&stack.messages(PUBLISH, ">", n - 1).await[0].payload).unwrap();
        assert!(event[field].is_string(), "content {n}");
    }
    let path = stack.file(
        "meu conteúdo.json",
        format!("\u{feff}{}", content(4)).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    CommandOutput::of(stack.command(&format!("publish {} --wait", site.target())).arg(path), b"")
        .await
        .exits(0)
        .says("eks: delivered");
    assert!(pod.serves(content(4)));
}

#[tokio::test]
async fn a_blocks_folder_is_read_as_the_runtime_reads_it() {
    let (stack, _worker, site, pod) = shop().await;
    for (name, block) in [
        ("a%20b.json", "{\r\n\t\"z\": 1.10,\r\n\t\"a\": 123456789012345678901234567890\r\n}\r\n"),
        ("a%2520b.json", "\u{feff}{\"text\": \"two  spaces \\\" \\ud800\"}"),
        ("c+d.json", "{}"),
        ("店%22.json", "[1, 2]"),
        (".DS_Store", "\0"),
        ("._c+d.json", "\0"),
        ("c+d.json~", "old"),
        ("nested.json/inner.json", "{}"),
    ] {
        stack.file(&format!("site/.deco/blocks/{name}"), block);
    }
    stack.file("site/deno.json", "{}");
    let expected = r#"{"a b":{"z":1.10,"a":123456789012345678901234567890},"a%20b":{"text":"two  spaces \" \ud800"},"c+d":{},"店\"":[1,2]}"#;

    for path in ["site", "site/.deco", "site/.deco/blocks/"] {
        pod.log(|log| log.swaps.clear());
        stack.cli(&format!("publish {} {path} --wait", site.target())).await.exits(0);
        assert!(pod.serves(expected), "{path}");
    }
}

#[tokio::test]
async fn gzip_the_config_maps_file_and_a_folder_with_one_decofile_give_the_content_inside() {
    let (stack, _worker, site, pod) = shop().await;
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let stored = async |content: String| {
        site.store_copy(content).await;
        let map = stack.api.get(&format!("/api/v1/namespaces/{}/configmaps/decofile-acme", site.namespace)).await;
        format!("{}\n", text(&map["data"]["decofile.bin"]))
    };
    let publish = async |words: &str, input: &[u8]| {
        CommandOutput::of(&mut stack.command(&format!("publish {} {words} --wait", site.target())), input).await
    };
    stack.file("1.json.gz", gzip(&format!("\u{feff}{}", content(1))));
    stack.file("decofile.bin", stored(content(2)).await);
    stack.file("3/.decofile.json", content(3));
    stack.file("4/.decofile.json", content(4));
    stack.file("4/deno.json", "{}");
    stack.file("5/decofile.bin", stored(content(5)).await);

    for (path, n) in ["1.json.gz", "decofile.bin", "3", "4", "5"].into_iter().zip(1..) {
        publish(path, b"").await.exits(0);
        assert!(pod.serves(content(n)), "{path}");
    }
    publish("-", stored(content(6)).await.as_bytes()).await.exits(0);
    assert!(pod.serves(content(6)));

    stack.file("4/.deco/blocks/n.json", "7");
    publish("4", b"").await.exits(0);
    assert!(pod.serves(r#"{"n":7}"#), "the blocks come first");
    publish("-", &gzip(&content(8))[..30]).await.exits(2).says("gzip is corrupt or cut short");
    for small in [gzip(&sized(8, 1 << 20)), stored(sized(8, 1 << 20)).await.into()] {
        publish("- --max-content 400KB", &small).await.exits(2).says("larger than --max-content");
    }
}

#[tokio::test]
async fn bad_content_is_refused_with_file_line_and_cause_and_nothing_is_published() {
    let (stack, _worker, site, _pod) = shop().await;
    let deep = format!("{{\"a\":{}", "[".repeat(300));
    let cases: [(&[(&str, &str)], &str); 18] = [
        (&[("f.json", r#"{"__resolveType":"site/sections/Header.tsx","title":"Sale"}"#)], "it is one block"),
        (&[("decofile.bin", "bm90IGJyb3RsaQ==")], "decofile.bin: it is not brotli in base64"),
        (&[("d/.decofile.json", "{}")], ".decofile.json: it has no blocks"),
        (&[("f.json", "{\n\"a\": tru }")], "f.json: line 2"),
        (&[("f.json", "{\n// note\n\"a\":1}")], "line 2, column 1: it is not JSON: a comment"),
        (&[("f.json", "{\"a\":[1,\n]}")], "a trailing comma"),
        (&[("f.json", "")], "it is empty"),
        (&[("f.json", "{ }")], "would wipe the site"),
        (&[("f.json", "[{}]")], "would wipe the site"),
        (&[("f.json", "\"x\"")], "would wipe the site"),
        (&[("f.json", &deep)], "nested more than 256"),
        (&[("f.json", &sized(1, 11_000))], "larger than --max-content"),
        (
            &[("d/a.json", "{\n<<<<<<< HEAD\n}")],
            "a.json: line 2, column 1: it is not JSON: an unresolved merge conflict",
        ),
        (&[("d/a b.json", "{}"), ("d/a%20b.json", "{}")], "are both the block \"a b\""),
        (&[("d/100%.json", "{}")], "100%.json: the runtime cannot read this name"),
        (&[("d/%E9.json", "{}")], "%E9.json: the runtime cannot read this name"),
        (&[("d/notes.txt", "")], "no blocks"),
        (&[("d/deno.json", "{}")], "has no .deco/blocks"),
    ];
    for (index, (files, cause)) in cases.iter().enumerate() {
        files.iter().for_each(|(name, text)| drop(stack.file(&format!("{index}/{name}"), text)));
        let path = files[0].0.split('/').next().unwrap();
        stack.cli(&format!("publish {} {index}/{path} --max-content 10KB", site.target())).await.exits(2).says(cause);
    }
    stack.file("good.json", content(1));
    for (words, cause) in [
        ("missing.json", "missing.json"),
        ("", "required"),
        ("good.json --stored", "cannot be used"),
        ("good.json --clusters mars", "choose from eks"),
    ] {
        stack.cli(&format!("publish {} {words}", site.target())).await.exits(2).says(cause);
    }
    stack.cli("publish acme.> good.json").await.exits(2).says("NAMESPACE/NAME");
    assert_eq!(stack.count(PUBLISH).await, 0);
}

#[tokio::test]
async fn one_id_publishes_once_and_without_an_id_every_publish_counts() {
    let (stack, _worker, site, pod) = shop().await;
    let publish = async |site: &Site, n: u64, flags: &str| {
        stack.file("site.json", content(n));
        stack.cli(&format!("publish {} site.json --wait -o json {flags}", site.target())).await.exits(0).json()
    };

    for n in [1, 2, 1] {
        publish(&site, n, "").await;
    }
    let (first, again) = (publish(&site, 3, "--id pub-42").await, publish(&site, 3, "--id pub-42").await);
    let elsewhere = publish(&stack.site("other").await, 5, "--id pub-42").await;

    assert_eq!(pod.history(), [1, 2, 1, 3]);
    assert_eq!([&first, &again, &elsewhere].map(|it| it["duplicate"].as_bool().unwrap()), [false, true, false]);
    assert_eq!((&again["sequence"], &again["results"]), (&first["sequence"], &first["results"]));
}

#[tokio::test]
async fn an_id_that_is_used_again_is_bad_news_when_pods_serve_something_else() {
    let (stack, worker, site, pod) = shop().await;
    let publish = async |n: u64, flags: &str| {
        stack.file("site.json", content(n));
        stack.cli(&format!("publish {} site.json {flags}", site.target())).await
    };

    publish(1, "--id a --wait").await.exits(0);
    publish(2, "--id a --wait").await.exits(1).says("sequence 1, with other content");
    publish(2, "--id b --wait").await.exits(0);
    publish(1, "--id a --wait").await.exits(1).says("sequence 2 has replaced it");
    assert_eq!(publish(1, "--id a --until-live -o json").await.exits(1).json()["live"], false);
    assert_eq!(pod.history(), [1, 2]);

    worker.stop().await;
    publish(3, "--id c").await.exits(0);
    publish(3, "--id c").await.exits(0);
    publish(4, "--id c").await.exits(1).says("with other content");
}

#[tokio::test]
async fn until_live_follows_successors_replays_and_pods_that_catch_up() {
    let (stack, _worker, site, pod) = shop().await;
    stack.file("site.json", content(1));
    let publish = async |flags: &str| stack.cli(&format!("publish {} site.json {flags}", site.target())).await;
    // Each publish is deferred, and then followed by one that ends as a dead letter.
    let fail_successor = async |sequence: u64| {
        stack.progress(sequence, "DEFERRED", "RateLimited").await;
        let tokenless = site.pod_with(PodSpec::tokenless()).await;
        stack.dead(stack.publish(&site, 2).await, "MissingReloadToken").await;
        tokenless
    };
    pod.set(Behavior::status(429));

    let (output, tokenless) = tokio::join!(publish("--until-live --timeout 5s"), fail_successor(1));
    output.exits(1).says("sequence 2: dead-lettered").says("not live in eks");
    tokenless.delete().await;

    let catch_up = async {
        fail_successor(3).await.delete().await;
        pod.set(Behavior::Healthy);
    };
    assert_eq!(tokio::join!(publish("--until-live -o json"), catch_up).0.exits(0).json()["live"], true);

    pod.set(Behavior::status(404));
    let replay = async {
        stack.dead(5, "NotificationFailed").await;
        pod.set(Behavior::Healthy);
        stack.cli("dlq replay --all --yes").await.exits(0);
    };
    tokio::join!(publish("--until-live"), replay).0.exits(0).says("eks: delivered");
    assert!(pod.serves(content(1)));
}

#[tokio::test]
async fn wait_exits_0_only_if_the_publish_or_one_that_took_over_was_delivered() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    stack.file("site.json", storefront("mine").to_string());
    let publish = async || stack.cli(&format!("publish {} site.json --wait", site.target())).await;
    let deferred = async |sequence: u64| drop(stack.progress(sequence, "DEFERRED", "RateLimited").await);
    let later = async || stack.publish_guarded(&site, "REFUSE", &storefront("later")).await;

    pods[0].set(Behavior::status(429));
    let delivered = async {
        deferred(1).await;
        deferred(later().await).await;
        pods[0].set(Behavior::Healthy);
    };
    tokio::join!(publish(), delivered).0.exits(0).says("eks: superseded").says("eks, sequence 2: delivered");

    pods[0].set(Behavior::status(429));
    let failed = async {
        deferred(3).await;
        deferred(later().await).await;
        pods[0].set(Behavior::status(404));
    };
    tokio::join!(publish(), failed).0.exits(1).says("eks, sequence 4: dead-lettered");

    pods[0].set(Behavior::status(429));
    let rolled_back = async {
        deferred(5).await;
        stack.cli(&format!("rollback {} --yes", site.target())).await.exits(0);
    };
    tokio::join!(publish(), rolled_back).0.exits(1).says("a deploy or a rollback took over");

    stack.file("site.json", storefront("other").to_string());
    let deployed = async {
        deferred(7).await;
        deploy(&stack, &site, "deployed").await;
    };
    tokio::join!(publish(), deployed).0.exits(1).says("a deploy has brought other content");
}

#[tokio::test]
async fn nothing_later_makes_a_refused_publish_live_and_a_repeated_id_knows_of_a_deploy() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, _pods) = found_shop(&stack, "acme").await;
    stack.file("bad.json", without(storefront("bad"), "site").to_string());
    stack.file("good.json", storefront("good").to_string());
    let publish = async |file: &str| {
        stack.cli(&format!("publish {} {file} --id {file} --until-live -o json", site.target())).await
    };

    let later = async {
        stack.dead(1, "ContentRefused").await;
        publish("good.json").await.exits(0);
    };
    let refused = tokio::join!(publish("bad.json"), later).0.exits(1).json();

    assert_eq!((&refused["live"], &refused["results"][0]["reason"]), (&json!(false), &json!("ContentRefused")));
    publish("good.json").await.exits(0);
    deploy(&stack, &site, "deployed").await;
    publish("good.json").await.exits(1).says("a deploy has replaced it");
}

#[tokio::test]
async fn stored_with_a_lower_level_is_the_way_past_a_deploy_that_the_guard_has_stopped() {
    let (stack, _worker) = Stack::running("--guard refuse").await;
    let (site, pods) = found_shop(&stack, "acme").await;
    let (risky, words) = (without(storefront("one"), "site"), format!("publish {} --stored", site.target()));
    site.set_commit("one").await;
    site.reconcile(risky.to_string()).await;
    site.until_condition("False", "NotificationFailed").await;

    stack.cli(&format!("{words} --dry-run")).await.exits(1).says("- site").says("SiteAppRemoved");
    stack.cli(&format!("{words} --guard warn --expect {} --wait", rev("zero"))).await.exits(0);

    assert!(all_have(&pods, &risky));
}

#[tokio::test]
async fn from_rolls_back_in_pod_memory_without_the_commit() {
    let (stack, _worker, site, pod) = shop().await;
    stack.file("old.json", sized(1, 2 << 20));
    stack.cli(&format!("publish {} old.json --commit old --wait", site.target())).await.exits(0);
    site.set_commit("new").await;
    stack.delivered(stack.publish(&site, 2).await).await;
    stack.cli(&format!("publish {} --stored", site.target())).await.exits(0).says("the stored copy");

    stack
        .cli(&format!("publish {} --from 1 --wait", site.target()))
        .await
        .exits(0)
        .says("until the next publish or deploy");
    assert!(pod.serves(sized(1, 2 << 20)));
    stack.cli(&format!("publish {} --from 2 --wait", site.target())).await.exits(0);

    assert_eq!(pod.history(), [1, 2, 1, 2]);
    stack.cli(&format!("publish {} --from 3", site.target())).await.exits(2).says("stored copy");
    stack.cli(&format!("publish {} --from 99", site.target())).await.exits(2).says("not in the publish stream");
    for other in ["sites-other/acme".into(), format!("{}/other", site.namespace)] {
        stack.cli(&format!("publish {other} --from 1")).await.exits(2).says("another site");
    }
}

#[tokio::test]
async fn wait_exits_by_the_outcomes_and_names_the_clusters_that_are_silent() {
    let (stack, _worker, site, pod) = shop().await;
    stack.worker("--cluster gke").await.stop().await;
    stack.file("site.json", content(1));
    let publish = async |flags: &str| stack.cli(&format!("publish {} site.json --wait {flags}", site.target())).await;

    publish("--timeout 3s").await.exits(2).says("No final result from gke");
    publish("--clusters eks").await.exits(0);
    pod.set(Behavior::status(404));
    publish("--clusters eks").await.exits(1).says("dead-lettered").says(&format!("{}  failed", pod.name));
}

#[tokio::test]
async fn without_nats_or_a_worker_the_error_names_the_fix() {
    let mut stack = Stack::new().await;
    stack.file("site.json", content(1));
    for command in ["publish a/b site.json", "status", "dlq list", "check a/b"] {
        stack.cli(command).await.exits(2).says("decocast run --cluster");
    }
    stack.nats[0].kill();
    stack.cli("publish a/b site.json").await.exits(2).says("cannot reach NATS").says("NATS_URL");
    let silent = tokio::net::TcpListener::bind((address(), 14_222)).await.unwrap();
    stack.cli(&format!("status --nats {}", silent.local_addr().unwrap())).await.exits(2).says("cannot reach NATS");
}

#[tokio::test]
async fn status_shows_the_newest_publish_of_each_target_and_when_it_tries_next() {
    let (stack, worker, site, pod) = shop().await;
    let calm = stack.site("calm").await;
    stack.cli(&format!("status {}", site.target())).await.exits(0).says("no version");
    stack.delivered(stack.publish(&site, 1).await).await;
    stack.delivered(stack.publish(&calm, 1).await).await;
    stack.cli("status").await.exits(0).says("calm");

    pod.set(Behavior::Hold);
    let older = stack.publish(&site, 2).await;
    pod.until_sent(2).await;
    let newest = stack.publish(&site, 3).await;
    stack.superseded(older).await;
    pod.set(Behavior::status(503));
    pod.release();
    let first = stack.progress(newest, "RETRYING", "NotificationFailed").await;

    let later = async || {
        Some(stack.cli("status -o json").await.exits(1).json())
            .filter(|rows| time(&rows[0]["nextAttemptAt"]) > time(&first["nextAttemptAt"]))
    };
    let rows = until("the next try has moved on", later).await;
    assert_eq!(
        [&rows[0]["sequence"], &rows[0]["lastDelivered"], &rows[1]["decofile"]],
        [&json!("4"), &json!("1"), &json!("calm")]
    );
    let history = stack.cli(&format!("status {} --history -o json", site.target())).await.exits(1).json();
    let outcomes: Vec<&str> = history.as_array().unwrap().iter().map(|row| text(&row["outcome"])).collect();
    assert_eq!(outcomes, ["OUTCOME_RETRYING", "OUTCOME_SUPERSEDED", "OUTCOME_DELIVERED"]);
    stack.cli(&format!("status {}", site.target())).await.says("ServerError");
    worker.stop().await;
    stack.publish(&calm, 2).await;
    stack
        .cli(&format!("status {}", calm.target()))
        .await
        .exits(2)
        .says("Sequence 5 is published and has no result yet");
}

#[tokio::test]
async fn every_file_that_does_not_parse_is_named_and_can_be_skipped() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    for (name, text) in [("good", "{}"), ("merged", "{\n<<<<<<< HEAD\n}"), ("cut", "{\"a\":"), ("100%", "{}")] {
        stack.file(&format!("blocks/{name}.json"), text);
    }
    let publish = format!("publish {} blocks --wait", site.target());

    let refused = stack.cli(&publish).await.exits(2).says("3 files cannot be used").says("--skip-invalid");
    refused.says("merged.json: line 2").says("cut.json: line 1").says("100%.json: the runtime");
    assert_eq!(pod.uploads(), 0);

    stack.cli(&format!("{publish} --skip-invalid")).await.exits(0).says("warning: skipping blocks/merged.json");
    assert!(pod.serves(r#"{"good":{}}"#));
    stack.file("blocks/good.json", "{");
    stack.cli(&format!("{publish} --skip-invalid")).await.exits(2).says("would wipe the site");
}
