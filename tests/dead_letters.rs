//! `decocast dlq`, and how letters close.

use futures::StreamExt;
use serde_json::{Value, json};
use testbed::{stack::*, *};

/// A site whose one pod has refused a publish for want of its token.
async fn site_with_dead_letter(stack: &Stack, name: &str, event: Value) -> (Site, Pod) {
    let site = stack.site_without_decofile(name);
    site.create(json!({ "github": { "commit": "one" } })).await;
    let pod = site.pod_with(PodSpec::tokenless()).await;
    stack.dead(stack.send(&site, event).await, "MissingReloadToken").await;
    (site, pod)
}

fn plain() -> Value {
    json!({ "content": content(1), "commit": "one", "id": "pub-1" })
}

async fn numbers(stack: &Stack, words: &str) -> Vec<u64> {
    let listed = stack.cli(&format!("dlq {words} -o json")).await.exits(0).json();
    listed.as_array().unwrap().iter().map(|letter| letter["number"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn after_a_redeploy_a_replay_delivers_even_when_the_event_and_its_object_have_aged_out() {
    let (stack, worker) = Stack::running("--catch-up 0s --ack-wait 4s").await;
    let content = sized(1, 2 << 20);
    let (site, old) = site_with_dead_letter(
        &stack,
        "acme",
        json!({ "object": stack.upload(content.as_bytes()).await, "id": "pub-1" }),
    )
    .await;
    let trace = stack.letters().await[0]["result"]["traceId"].clone();
    stack.cli("dlq list").await.exits(0).says(&format!("eks      {}  MissingReloadToken", site.target()));
    let shown = stack.cli("dlq show 1").await.exits(0).says(&old.name).says("401").says(text(&trace));
    shown.says("Service acme-site (revision acme-site-00001)").says("decocast dlq replay 1");
    for stream in [PUBLISH, "OBJ_decocast-content"] {
        stack.js(&format!("STREAM.PURGE.{stream}"), Value::Null).await;
    }

    stack.cli("dlq replay 1 --wait").await.exits(1).says("MissingReloadToken");
    assert_eq!(numbers(&stack, "list").await, [2], "a replay that fails leaves one letter");
    old.delete().await;
    let new = site.pod_with(PodSpec { revision: 2, ..PodSpec::default() }).await;
    let result = stack.cli("dlq replay 2 --wait -o json").await.exits(0).json()["results"][0].take();

    assert_eq!(
        [&result["outcome"], &result["sequence"], &result["replay"], &result["id"]],
        [&json!("OUTCOME_DELIVERED"), &json!("1"), &json!(2), &json!("pub-1")]
    );
    assert!(new.serves(&content) && site.is_true_for(&content).await);
    assert_eq!(stack.count(DEAD).await, 0);
    stack.until_count("OBJ_decocast-letters", 0).await;
    worker.until_metric(r#"decocast_dead_letters{reason="MissingReloadToken"}"#, Some(0.0)).await;
}

#[tokio::test]
async fn letters_close_with_their_decofile_also_while_no_worker_runs_but_invalid_ones_stay() {
    let (stack, worker) = Stack::running("").await;
    let mut sites = Vec::new();
    for name in ["watched", "unwatched", "recreated", "kept"] {
        sites.push(site_with_dead_letter(&stack, name, plain()).await.0);
    }
    stack.dead(stack.send(&sites[0], json!({ "content": "[]" })).await, "InvalidEvent").await;

    sites[0].delete().await;
    stack.until_count(DEAD, 4).await;
    worker.stop().await;
    sites[1].delete().await;
    sites[2].delete().await;
    sites[2].create(json!({})).await;
    let _worker = stack.worker("").await;

    stack.until_count(DEAD, 2).await;
    assert_eq!(numbers(&stack, "list").await, [4, 5]);
}

#[tokio::test]
async fn a_later_delivery_closes_only_that_targets_letters() {
    let (stack, _worker) = Stack::running("--decofile-wait 0s").await;
    let ((site, old), _other) = (
        site_with_dead_letter(&stack, "acme", plain()).await,
        site_with_dead_letter(&stack, "acme.other", plain()).await,
    );
    stack.dead(stack.send(&site, json!({ "content": content(2), "commit": "two" })).await, "CommitMismatch").await;
    old.delete().await;

    stack.delivered(stack.publish(&site, 3).await).await;

    assert_eq!(numbers(&stack, "list").await, [2]);
}

#[tokio::test]
async fn a_replay_after_a_newer_publish_or_another_commit_touches_no_pod_and_says_why() {
    let (stack, _worker) = Stack::running("--decofile-wait 0s").await;
    let (newer, first) = site_with_dead_letter(&stack, "newer", plain()).await;
    stack.dead(stack.publish(&newer, 2).await, "MissingReloadToken").await;
    let (moved, second) = site_with_dead_letter(&stack, "moved", plain()).await;
    moved.set_commit("two").await;
    moved.reconcile(content(7)).await;
    crate::following::until_judged(&stack, &moved).await;
    stack.dead(stack.send(&moved, json!({ "content": content(2), "commit": "three" })).await, "CommitMismatch").await;
    stack.at_rest().await;
    let requests = || (first.requests().len(), second.requests().len());
    let before = requests();

    stack.cli("dlq replay 1 --wait").await.exits(0).says("superseded").says("sequence 2, has taken over");
    stack.cli("dlq replay 3 --wait").await.exits(0).says("superseded").says("a deploy has brought other content");
    stack.cli("dlq replay 4 --wait").await.exits(1).says("CommitMismatch").says("commit is two, not three");

    assert_eq!(requests(), before);
    assert_eq!(numbers(&stack, "list").await, [2, 5], "the Decofile may still catch up with the last");

    second.delete().await;
    moved.set_commit("three").await;
    stack.cli("dlq replay 5 --wait").await.exits(0).says("delivered");
}

#[tokio::test]
async fn replaying_twice_or_killing_the_worker_midway_does_no_harm() {
    let flags = "--catch-up 0s --ack-wait 2s";
    let (stack, mut worker) = Stack::running(flags).await;
    let (site, old) = site_with_dead_letter(&stack, "acme", plain()).await;
    old.delete().await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hang)).await;

    let interrupt = async {
        pod.until_sent(1).await;
        stack.until_count(PUBLISH, 3).await;
        worker.kill();
        assert_eq!(stack.count(DEAD).await, 1);
        pod.set(Behavior::Healthy);
        stack.worker(flags).await
    };
    let (one, two, _successor) =
        tokio::join!(stack.cli("dlq replay 1 --wait"), stack.cli("dlq replay 1 --wait"), interrupt);

    for output in [one, two] {
        output.exits(0).says("delivered");
    }
    stack.cli("dlq replay 1").await.exits(1).says("Letter 1 is not open");
    let bare = stack.store(&format!("decocast.replay.eks.{}", site.tokens()), &[], r#"{"letter":1}"#).await;
    assert_eq!(stack.superseded(bare).await["message"], "letter 1 is not open");
    stack.at_rest().await;
    assert_eq!(
        (pod.history(), stack.results(|result| result["replay"] == 1 && is_final(result)).await.len()),
        (vec![1], 1)
    );
}

#[tokio::test]
async fn a_letter_whose_event_was_purged_says_that_it_cannot_be_replayed_and_stays() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::Hold)).await;
    let _tokenless = site.pod_with(PodSpec::tokenless()).await;
    let sequence = stack.publish(&site, 1).await;
    pod.until_sent(1).await;
    stack.js("STREAM.PURGE.DECOCAST_PUBLISH", Value::Null).await;
    pod.release();
    stack.dead(sequence, "MissingReloadToken").await;

    stack.cli("dlq show 1").await.exits(0).says("cannot be replayed").says("dlq discard 1");
    stack.cli("dlq replay 1 --wait").await.exits(1).says("cannot be replayed");
    stack.store(&format!("decocast.replay.eks.{}", site.tokens()), &[], r#"{"letter":1}"#).await;
    let answer = until("the worker answers", async || stack.results(|result| result["replay"] == 1).await.pop()).await;
    stack.at_rest().await;

    assert!(text(&answer["message"]).contains("cannot be replayed"), "{answer}");
    assert_eq!(numbers(&stack, "list").await, [1]);
}

#[tokio::test]
async fn a_full_stream_holds_back_no_publish_and_the_earlier_one_ends_when_there_is_room() {
    for stream in [DEAD, RESULT] {
        let (stack, worker) = Stack::running("--ack-wait 2s").await;
        let site = stack.site("acme").await;
        let (healthy, refusing) = (site.pod().await, site.pod_with(PodSpec::behavior(Behavior::status(404))).await);
        stack.configure(stream, json!({ "max_bytes": 1, "discard": "new" })).await;
        let first = stack.publish(&site, 1).await;
        worker.until_logged("a report will be made again").await;

        refusing.set(Behavior::Healthy);
        let second = stack.publish(&site, 2).await;
        tokio::join!(healthy.until_serves(content(2)), refusing.until_serves(content(2)));
        stack.configure(stream, json!({ "max_bytes": -1 })).await;

        stack.dead(first, "NotificationFailed").await;
        stack.delivered(second).await;
        stack.at_rest().await;
        stack.accounts_for([first, second]).await;
        assert!(stack.state("note.>").await.is_empty());
    }
}

#[tokio::test]
async fn a_replay_request_reaches_only_the_letters_of_its_own_subject() {
    let (stack, _worker) = Stack::running("").await;
    let (_site, pod) = site_with_dead_letter(&stack, "acme", plain()).await;
    let other = stack.site("other").await;

    stack
        .superseded(stack.store(&format!("decocast.replay.eks.{}", other.tokens()), &[], r#"{"letter":"1"}"#).await)
        .await;
    // A replay closes its letter after its result, and before it is acknowledged.
    stack.at_rest().await;

    assert_eq!((stack.count(DEAD).await, pod.requests().len()), (1, 1));
}

#[tokio::test]
async fn filters_choose_letters_and_bulk_changes_need_consent() {
    let (stack, _worker) = Stack::running("").await;
    let (site, _pod) = site_with_dead_letter(&stack, "acme", plain()).await;
    for site in [&site, &stack.site_without_decofile("other")] {
        stack.dead(stack.send(site, json!({ "content": "" })).await, "InvalidEvent").await;
    }

    assert_eq!(numbers(&stack, "list --reason InvalidEvent").await, [2, 3]);
    assert_eq!(numbers(&stack, &format!("list --target {} --since 1h", site.target())).await, [1, 2]);
    assert_eq!(numbers(&stack, "list --cluster gke").await, [0; 0]);
    assert_eq!(numbers(&stack, "list --since 2999-01-01T00:00:00Z").await, [0; 0]);
    stack.cli("dlq list --reason Typo").await.exits(2).says("choose from");
    for verb in ["replay", "discard"] {
        assert_eq!(numbers(&stack, &format!("{verb} --all --dry-run")).await, [1, 2, 3]);
        stack.cli(&format!("dlq {verb}")).await.exits(2).says("say which letters");
        stack.cli(&format!("dlq {verb} --all")).await.exits(2).says("--yes");
        stack.cli(&format!("dlq {verb} 1 2")).await.exits(2).says("--yes");
    }
    assert_eq!((stack.count(DEAD).await, stack.count(PUBLISH).await), (3, 3));

    let on_a_terminal = async |words: &str, typed: &str| {
        let (mut command, line) =
            (process::isolated("script"), format!("stty cols 44 rows 24; {} {words}", worker::binary().display()));
        CommandOutput::of(
            command.args(["-qec", &line, "/dev/null"]).env("NATS_URL", stack.nats_url()),
            typed.as_bytes(),
        )
        .await
    };
    let narrow = on_a_terminal("dlq list", "").await.exits(0).says("NUMBER").out;
    assert!(narrow.lines().all(|line| line.trim_end().len() <= 44), "{narrow}");
    let asked = async |answer: &str| on_a_terminal("dlq discard --reason InvalidEvent", answer).await;
    asked("n\n").await.exits(2).says("Discard 2 dead letters? [y/N]");
    asked("y\n").await.exits(0).says("discarded 2 dead letters");
    assert_eq!(numbers(&stack, "list").await, [1]);
}

#[tokio::test]
async fn an_unreadable_letter_is_reported_and_hostile_text_never_reaches_the_terminal() {
    let (stack, _worker) = Stack::running("").await;
    let hostile = "\u{1b}]0;owned\u{7}\u{9b}2J\u{202e}\nforged";
    let result =
        json!({ "cluster": "eks", "id": hostile, "message": hostile, "pods": [{ "name": hostile, "cause": hostile }] });
    stack.store("decocast.dead.eks.NotificationFailed.a.broken", &[], "{\"result\":").await;
    stack.store("decocast.dead.eks.NotificationFailed.a.hostile", &[], json!({ "result": result }).to_string()).await;

    let listed = stack.cli("dlq list").await.exits(0).says("Letter 1 cannot be read").says("a/hostile");
    let json = stack.cli("dlq show 2 -o json").await.exits(0);
    assert_eq!(json.json()["result"]["id"], hostile);
    for output in [listed, stack.cli("dlq show --all").await.exits(2).says("owned"), json] {
        let printed = output.out + &output.err;
        assert!(
            !printed.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']) && !printed.contains("\nforged"),
            "{printed:?}"
        );
    }
    stack.cli("dlq replay 1").await.exits(1).says("it cannot be read");
    stack.cli("dlq discard 1").await.exits(0);
}

#[tokio::test]
async fn ten_thousand_letters_list_and_replay_while_a_live_publish_goes_through() {
    let (stack, _worker) = Stack::running("--log-level warn").await;
    let (site, old) = site_with_dead_letter(&stack, "acme", plain()).await;
    old.delete().await;
    // Copies of a real letter, as if from earlier publishes.
    let letter = stack.letters().await.remove(0);
    let copy = async |n: u64| {
        let mut letter = letter.clone();
        (letter["result"]["epoch"], letter["result"]["sequence"]) = ("1".into(), (1_000_000 + n).to_string().into());
        stack.store(&format!("decocast.dead.eks.MissingReloadToken.{}", site.tokens()), &[], letter.to_string()).await;
    };
    futures::stream::iter(1..10_000).for_each_concurrent(64, copy).await;

    assert_eq!(numbers(&stack, "list").await.len(), 10_000);
    let mut head = process::isolated("bash");
    head.args(["-c", r#"set -o pipefail; "$0" dlq list | head -2"#])
        .arg(worker::binary())
        .env("NATS_URL", stack.nats_url());
    assert_eq!(CommandOutput::of(&mut head, b"").await.exits(0).err, "");

    let live = async {
        eventually("replays are under way", async || stack.count(RESULT).await > 200).await;
        let sequence = stack.publish(&stack.site("live").await, 1).await;
        let result = until("the live publish ends", async || {
            stack.messages(RESULT, &format!("decocast.result.eks.{}.live", stack.namespace), 0).await.pop()
        })
        .await;
        assert!(
            result.sequence < sequence + 1000 && sequence < 9000,
            "event {sequence} ended as result {}",
            result.sequence
        );
    };
    let (replayed, ()) = tokio::join!(stack.cli("dlq replay --all --yes --wait"), live);

    replayed.exits(0).says("1 delivered, 9999 superseded, 0 dead-lettered");
    stack.until_count(DEAD, 0).await;
}

#[tokio::test]
async fn every_command_has_help_with_an_example_and_completions_work() {
    let stack = Stack::new().await;
    let commands = [
        "",
        "run",
        "publish",
        "status",
        "check",
        "audit",
        "dlq",
        "dlq list",
        "dlq show",
        "dlq replay",
        "dlq discard",
        "retire",
        "webhook",
        "completions",
    ];
    for command in commands {
        stack.cli(&format!("{command} --help")).await.exits(0).says("Example").says("--output");
    }
    stack.cli("--version").await.exits(0).says(env!("CARGO_PKG_VERSION"));

    let script = stack.cli("completions bash").await.exits(0).out
        + "COMP_WORDS=(decocast dlq rep); COMP_CWORD=2; _decocast decocast rep dlq; echo $COMPREPLY";
    assert_eq!(CommandOutput::of(&mut process::isolated("bash"), script.as_bytes()).await.out, "replay\n");
}

#[tokio::test]
async fn the_metrics_name_a_hundred_sites_with_letters_and_add_up_the_rest() {
    let (stack, worker) = Stack::running("").await;
    for number in 0..103 {
        stack.send(&stack.site_without_decofile(&format!("s{number:03}")), json!({ "content": {} })).await;
    }

    worker
        .until_metric(r#"decocast_site_dead_letters{namespace="",decofile="",reason="InvalidEvent"}"#, Some(3.0))
        .await;

    let metrics = worker.metrics().await;
    assert_eq!(metrics.matches("decocast_site_dead_letters{").count(), 101);
    assert!(metrics.contains(r#"decofile="s099",reason"#) && !metrics.contains(r#"decofile="s100",reason"#));
}
