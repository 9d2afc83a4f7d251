//! Who has changed what, and what came of it.

use serde_json::{Value, json};
use testbed::{
    Api, Behavior, Nats, Pod, PodSpec, Site, Stack, address, content, eventually, get,
    roles::{connect_as_admin, role, with_roles},
    storefront::{storefront, without},
    text, until,
};

const ACTIVITY: &str = "DECOCAST_ACTIVITY";

/// The entries once none is pending, the oldest first.
async fn entries(stack: &Stack, words: &str) -> Vec<Value> {
    let ended = async || {
        let mut entries = stack.cli(&format!("activity -o json {words}")).await.exits(0).json().as_array()?.clone();
        entries.reverse();
        entries.iter().all(|entry| entry["outcome"] != "ACTIVITY_OUTCOME_PENDING").then_some(entries)
    };
    until("no entry is pending", ended).await
}

fn gist(entries: &[Value]) -> Vec<String> {
    let gist = |entry: &Value| {
        let [author, action, outcome] = ["author", "action", "outcome"].map(|field| text(&entry[field]));
        format!("{author} {action} {}", outcome.trim_start_matches("ACTIVITY_OUTCOME_"))
    };
    entries.iter().map(gist).collect()
}

async fn write(stack: &Stack, record: Value) {
    let subject = format!("decocast.activity.{}", text(&record["action"]));
    stack.store(&subject, &[("Decocast-Request", "activity")], record.to_string()).await;
}

#[tokio::test]
async fn every_change_is_recorded_with_its_outcome_though_nobody_waits_for_it() {
    let stack = with_roles().await;
    let worker = stack.worker(&role("worker")).await;
    let (site, other) = (stack.site("acme").await, stack.site("other").await);
    let (_pod, _broken) = (site.pod().await, other.pod_with(PodSpec::behavior(Behavior::status(404))).await);
    for title in ["one", "two"] {
        stack.delivered(stack.publish_blocks(&site, &storefront(title)).await).await;
    }
    let refused = stack.publish_guarded(&site, "REFUSE", &without(storefront("three"), "Header")).await;
    stack.dead(refused, "ContentRefused").await;
    stack.dead(stack.publish(&other, 1).await, "NotificationFailed").await;
    let (target, ops) = (site.target(), role("ops"));

    for (words, code) in [
        ("dlq replay 1 --force --author ana --note urgent".into(), 0),
        ("dlq replay 2 --author ana".into(), 0),
        ("dlq discard 3 --author bo".into(), 0),
        (format!("rollback {target} --yes --author bo --expect 00000000"), 1),
        (format!("rollback {target} --yes --author bo"), 0),
        (format!("hold {target} --author ana"), 0),
        (format!("release {target} --author ana --expect 00000000"), 1),
        (format!("release {target} --author ana"), 0),
    ] {
        let words: String = words;
        assert!(!stack.cli(&format!("{words} {ops}")).await.exits(code).err.contains("warning"));
        entries(&stack, &ops).await;
    }

    let all = entries(&stack, &ops).await;
    let expected = [
        "ana force DONE",
        "ana replay FAILED",
        "bo discard DONE",
        "bo rollback FAILED",
        "bo rollback DONE",
        "ana hold DONE",
        "ana release FAILED",
        "ana release DONE",
    ];
    assert_eq!(gist(&all), expected);
    assert_eq!((text(&all[0]["note"]), &all[0]["scopes"]), ("urgent", &json!([target])));
    assert_eq!([&all[0]["items"][0]["letter"], &all[0]["items"][0]["cluster"]], ["1", "eks"]);
    assert!(text(&all[1]["items"][0]["message"]).ends_with("It is now letter 3"), "{}", all[1]);
    assert_eq!(gist(&entries(&stack, &format!("{} {ops}", other.target())).await), expected[1..3]);
    assert_eq!(
        gist(&entries(&stack, &format!("{} --author bo --since 1h {ops}", stack.namespace)).await),
        expected[2..5]
    );
    stack.cli(&format!("activity --since 2999-01-01T00:00:00Z {ops}")).await.exits(0).says("No activity matches");
    stack.cli(&format!("activity {ops}")).await.says("letter 1").says("to sequence 2").says("No content was changed");
    stack.cli(&format!("activity Not/this {ops}")).await.exits(2).says("NAMESPACE/NAME");
    assert!(!worker.log().contains("Violation"), "{}", worker.log());
}

#[tokio::test]
async fn the_admin_cannot_write_activity_and_the_workers_record_its_rollback() {
    let stack = with_roles().await;
    let _workers =
        [stack.worker(&role("worker")).await, stack.worker(&format!("--cluster gke {}", role("worker"))).await];
    let site = stack.site("acme").await;
    let (admin, mut refused) = connect_as_admin(&stack).await;
    admin.publish("decocast.activity.hold", "{}".into()).await.unwrap();
    eventually("it is refused", async || refused.try_recv().is_ok_and(|event| event.contains("activity.hold"))).await;
    // An answer can be steered onto the subject, and has no header.
    admin.publish_with_reply("$JS.API.STREAM.INFO.DECOCAST_RESULT", "decocast.activity.hold", "".into()).await.unwrap();
    stack.store("decocast.activity.hold", &[], json!({ "id": "stray", "action": "hold" }).to_string()).await;

    let (target, admin) = (site.target(), role("admin"));
    for n in [1, 2] {
        stack.file("site.json", content(n));
        stack.cli(&format!("publish {target} site.json --wait {admin}")).await.exits(0);
    }
    let output = stack.cli(&format!("rollback {target} --yes --wait --author editor {admin}")).await.exits(0);
    assert!(!output.err.contains("warning"), "{}", output.err);

    let both = async || {
        Some(entries(&stack, &role("ops")).await).filter(|all| all.iter().any(|it| it["items"][1].is_object()))
    };
    let all = until("both clusters have recorded it", both).await;
    assert_eq!((gist(&all), text(&all[0]["source"])), (vec!["editor rollback DONE".into()], "program"));
    stack.cli(&format!("activity {admin}")).await.exits(2).says("NATS refused this user");
}

#[tokio::test]
async fn an_entry_names_all_its_letters_however_small_the_messages_are() {
    let nats = Nats::configured("nats-server", address(), "max_payload: 8192").await;
    let stack = Stack::on(Api::shared().await, vec![nats]).await;
    let _worker = stack.worker("").await;
    for index in 0..150 {
        stack.store(&format!("decocast.dead.eks.InvalidEvent.shop.site{index}"), &[], "").await;
    }

    stack.cli("dlq discard --all --yes --author ana").await.exits(0);

    let all = entries(&stack, "shop/site149").await;
    let length = |field: &str| all[0][field].as_array().unwrap().len();
    assert_eq!((gist(&all), length("items"), length("scopes")), (vec!["ana discard DONE".into()], 150, 150));
}

#[tokio::test]
async fn an_entry_of_a_namespace_or_the_fleet_is_found_under_each_site_and_a_later_format_is_passed_over() {
    let (stack, _worker) = Stack::running("").await;
    for (id, format, action, scopes) in [
        ("fleet", 1, "hold", json!(["*"])),
        ("two", 1, "hold-ended", json!(["shop", "other/b"])),
        ("site", 1, "of-a-later-release", json!(["shop/c"])),
        ("later", 2, "hold", json!(["*"])),
    ] {
        write(&stack, json!({ "id": id, "format": format, "action": action, "scopes": scopes })).await;
    }
    for (scope, expected) in
        [("shop/a", "fleet two"), ("shop", "fleet two site"), ("other/a", "fleet"), ("other", "fleet two")]
    {
        let found = entries(&stack, scope).await;
        assert_eq!(found.iter().map(|entry| text(&entry["id"])).collect::<Vec<_>>().join(" "), expected, "{scope}");
    }
    stack.cli("activity").await.says("the whole fleet").says("no outcome recorded");
}

#[tokio::test]
async fn an_upgrade_gets_the_stream_keeps_the_old_changes_and_changes_go_on_without_it() {
    let (stack, worker) = Stack::running("--max-storage 100MiB").await;
    let target = stack.site("acme").await.target();
    worker.stop().await;
    stack.js(&format!("STREAM.DELETE.{ACTIVITY}"), Value::Null).await;
    let old =
        json!({ "id": "a".repeat(32), "author": "ana", "action": "hold", "summary": "Hold it", "target": target });
    stack.store("decocast.replay.~change.console", &[("Decocast-Request", "change")], old.to_string()).await;

    stack.cli(&format!("hold {target}")).await.exits(0).says("this is not in the activity");
    stack.cli("doctor").await.says("the activity stream is missing");
    assert_eq!(gist(&entries(&stack, &target).await), ["ana hold UNSPECIFIED"]);

    let _worker = stack.worker("").await;
    let config = stack.js(&format!("STREAM.INFO.{ACTIVITY}"), Value::Null).await["config"].take();
    assert_eq!([&config["max_age"], &config["max_bytes"]], [90 * 86_400_000_000_000u64, (100 << 20) / 100 * 2]);
    stack.cli(&format!("release {target} --author bo")).await.exits(0);
    assert_eq!(gist(&entries(&stack, &target).await), ["ana hold UNSPECIFIED", "bo release DONE"]);
    let console = stack.console("").await;
    let has_both = |page: String| page.contains("ana") && page.contains("Release");
    eventually("the console lists both", async || has_both(get(&format!("{}/changes", console.url)).await.unwrap().1))
        .await;
}

pub async fn refused_letter(stack: &Stack, name: &str) -> (Site, Pod) {
    let site = stack.site(name).await;
    let pod = site.pod().await;
    stack.delivered(stack.publish_blocks(&site, &storefront("one")).await).await;
    stack
        .dead(stack.publish_guarded(&site, "REFUSE", &without(storefront("two"), "Header")).await, "ContentRefused")
        .await;
    (site, pod)
}

#[tokio::test]
async fn under_a_hold_a_replay_and_a_force_of_one_letter_do_not_decide_for_each_other() {
    let (stack, _worker) = Stack::running("").await;
    for (name, first, second, refusal) in
        [("plain", "", "--force", "a plain replay"), ("forced", "--force", "", "has been forced")]
    {
        let (site, pod) = refused_letter(&stack, name).await;
        let (target, replay) = (site.target(), format!("dlq replay --yes --author ana --target {}", site.target()));
        stack.cli(&format!("hold {target} --author bo")).await.exits(0);

        stack.cli(&format!("{replay} {first}")).await.exits(0);
        stack.cli(&format!("{replay} {second}")).await.exits(1).says(refusal);
        stack.cli(&format!("{replay} {first}")).await.exits(0);
        stack.cli(&format!("release {target} --author bo")).await.exits(0);

        let expected = match name {
            "plain" => ["ana replay FAILED", "ana force FAILED", "ana replay FAILED"],
            _ => ["ana force DONE", "ana replay FAILED", "ana force DONE"],
        };
        assert_eq!(gist(&entries(&stack, &format!("{target} --author ana")).await), expected);
        assert_eq!(pod.has(&storefront("one").to_string()), name == "plain");
    }
}

#[tokio::test]
async fn a_letter_whose_force_is_being_delivered_is_not_called_discarded() {
    let (stack, _worker) = Stack::running("").await;
    let (_site, pod) = refused_letter(&stack, "acme").await;
    pod.set(Behavior::Hold);
    stack.cli("dlq replay 1 --force --author ana").await.exits(0);
    eventually("the pod is being sent it", async || pod.uploads() == 2).await;

    stack.cli("dlq discard 1 --author bo").await.exits(1).says("being delivered already").says("discarded 0");

    pod.set(Behavior::Healthy);
    pod.release();
    assert_eq!(gist(&entries(&stack, "").await), ["ana force DONE", "bo discard NO_EFFECT"]);
}

#[tokio::test]
async fn a_closed_letter_says_what_closed_it_and_the_changes_are_paged_and_searched() {
    let (stack, _worker) = Stack::running("").await;
    let mut shops = Vec::new();
    for name in ["forced", "discarded", "overtaken", "deleted", "by-a-program"] {
        shops.push(refused_letter(&stack, name).await);
    }
    stack.cli("dlq replay 1 --force --wait --author ana --note urgent").await.exits(0);
    stack.cli("dlq discard 2 --author bo").await.exits(0);
    stack.delivered(stack.publish_blocks(&shops[2].0, &storefront("three")).await).await;
    shops[3].0.delete().await;
    stack.store(&format!("decocast.replay.eks.{}", shops[4].0.tokens()), &[], r#"{"letter":5,"force":true}"#).await;
    let console = stack.console("").await;
    let says = async |path: &str, words: &[&str]| {
        let has_all = |page: String| words.iter().all(|words| page.contains(words));
        eventually(&format!("{path} says {words:?}"), async || {
            has_all(get(&format!("{}{path}", console.url)).await.unwrap().1)
        })
        .await;
    };

    says("/letters/1", &["Force letter 1", "ana", "urgent", "Delivered to 1 pod"]).await;
    says("/letters/2", &["Discard letter 2", "bo", "discarded"]).await;
    says("/letters/3", &["a later publish was delivered", "overtaken"]).await;
    says("/letters/4", &["its Decofile was deleted"]).await;
    says("/letters/5", &["Force letter 5", "program"]).await;
    says("/letters/6", &["Letter 6 is not open"]).await;

    for index in 0..230 {
        write(&stack, json!({ "id": format!("h{index}"), "action": "hold", "scopes": ["shop/a"] })).await;
    }
    says("/changes?page=3", &["201 to 233 of 233", "Force letter 1"]).await;
    for query in ["q=force+ana".into(), "q=URGENT".into(), format!("scope={}", shops[0].0.target())] {
        let page = get(&format!("{}/changes?{query}", console.url)).await.unwrap().1;
        assert!(page.contains("Force letter 1") && page.matches("id=\"change-").count() == 1, "{query}");
    }
}
