//! The commands and signals with which on-call looks at a whole fleet.

use serde_json::{Value, json};
use testbed::{
    Api, Behavior, Nats, PodSpec, Process, Stack, Worker, api, content, eventually,
    jaeger::Jaeger,
    roles::{role, with_roles},
    text, until,
};

fn column(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| text(&row[field]).into()).collect()
}

#[tokio::test]
async fn status_is_narrowed_to_failures_a_cluster_or_a_namespace_and_has_a_history_of_the_fleet() {
    let (stack, _worker) = Stack::running("").await;
    let _second = stack.worker("--cluster gke").await;
    let (fine, bad) = (stack.site("fine").await, stack.site("bad").await);
    stack.file("site.json", content(1));
    for _ in 0..2 {
        stack.cli(&format!("publish {} site.json --wait", fine.target())).await.exits(0);
    }
    stack.cli("status --failing").await.exits(0).says("Nothing is failing");
    stack.dead(stack.send(&bad, json!({ "content": "[]", "clusters": ["eks"] })).await, "InvalidEvent").await;
    stack.at_rest().await;

    let rows = async |words: &str, code: i32| stack.cli(&format!("status {words} -o json")).await.exits(code).json();
    assert_eq!(column(&rows("--failing", 1).await, "decofile"), ["bad"]);
    assert_eq!(column(&rows("--cluster gke", 0).await, "decofile"), ["bad", "fine"]);
    assert_eq!(column(&rows(&format!("-n {}", stack.namespace), 1).await, "cluster"), ["eks", "gke", "eks", "gke"]);
    assert_eq!(rows("-n elsewhere", 0).await, json!([]));
    stack.cli("status --cluster gek").await.exits(2).says("choose from eks, gke");
    let history = rows("--history --cluster eks", 1).await;
    assert_eq!(column(&history, "sequence"), ["3", "2", "1"]);
    assert_eq!([0, 1, 2].map(|row| history[row]["live"] == true), [false, true, false]);
    stack.cli("status --history").await.says("TARGET").says(&fine.target());
}

#[tokio::test]
async fn a_watch_shows_each_change_also_one_that_has_no_result_and_outlasts_nats() {
    let mut stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let site = stack.site("acme").await;
    let watch = Process::spawn(&mut stack.command(&format!("status --watch -o json {}", role("ops"))));
    let shows = async |field: &str, value: Value| {
        let latest = || watch.log().lines().rev().find_map(|line| serde_json::from_str::<Value>(line).ok());
        eventually(&format!("{field} is {value}"), async || latest().is_some_and(|rows| rows[0][field] == value)).await;
    };
    shows("state", json!("no_version")).await;
    let held = site.pod_with(PodSpec::behavior(Behavior::Hold)).await;
    stack.publish(&site, 1).await;
    shows("pendingSequence", json!("1")).await;
    held.until_sent(1).await;
    held.set(Behavior::Healthy);
    held.release();
    shows("state", json!("live")).await;
    let _late = site.pod_with(PodSpec::tokenless()).await;
    shows("state", json!("stale")).await;

    stack.nats[0].stop().await;
    eventually("it warns", async || watch.log().contains("may be out of date")).await;
    stack.nats[0].resume().await;
    stack.publish(&site, 2).await;
    shows("letter", json!(1)).await;
    stack.cli(&format!("dlq discard 1 {}", role("ops"))).await.exits(0);
    shows("letter", Value::Null).await;
}

#[tokio::test]
async fn one_check_lists_each_site_that_is_stale_unreachable_or_needs_a_deploy() {
    let (stack, _worker) = Stack::running("").await;
    let all = format!("check --all -n {}", stack.namespace);
    let mut pods = Vec::new();
    for name in ["fine", "hung", "limited", "stale"] {
        let site = stack.site(name).await;
        pods.push(site.pod().await);
        stack.delivered(stack.publish(&site, 1).await).await;
    }
    stack.site("unused").await;
    eventually("the worker has seen all", async || stack.cli(&all).await.exits(0).err.contains("Checked 5 sites"))
        .await;
    pods[2].set(Behavior::status(429));
    stack.cli(&all).await.exits(2).says(&format!("/limited in eks: unknown: {} answers 429", pods[2].name));
    stack.cli(&format!("check {}/limited", stack.namespace)).await.exits(0).says("in place, but").says("answers 429");

    pods[1].set(Behavior::Frozen);
    pods[3].mount(&content(0));
    let _never_published_to = stack.site("tokenless").await.pod_with(PodSpec::tokenless()).await;
    let listed =
        async || Some(stack.cli(&format!("{all} -o json")).await.exits(1).json()).filter(|it| !it[3].is_null());
    assert_eq!(
        column(&until("the new site is listed", listed).await, "problem"),
        ["unreachable", "unknown", "stale", "full_deploy"]
    );
    stack.cli(&format!("check {}/hung", stack.namespace)).await.says(&format!("{} hangs", pods[1].name));
    stack.cli("check --all -n misspelt").await.exits(2).says("Checked 0 sites");
    stack.worker("--cluster gke").await.stop().await;
    stack.cli(&format!("{all} --clusters gke")).await.exits(2).says("gke: unknown: no worker");
}

#[tokio::test]
async fn a_pods_own_words_are_in_the_result_the_letter_the_log_and_the_span_without_its_token() {
    let (stack, jaeger) = (Stack::new().await, Jaeger::start().await);
    let worker = Worker::start(stack.run("--log-format json").envs(jaeger.variables(false))).await;
    let site = stack.site("acme").await;
    let words = format!("unknown section\n Hero.tsx, from Token {{token}} {}", "x".repeat(5000));
    let _pod = site.pod_with(PodSpec::behavior(Behavior::Explain(422, words))).await;
    let event = json!({ "content": content(1), "id": "pub-7", "commit": "9f2c1ab", "author": "editor" });
    let result = stack.dead(stack.send(&site, event).await, "NotificationFailed").await;
    let detail = &result["pods"][0]["detail"];
    assert!(
        text(detail).starts_with("unknown section Hero.tsx, from Token [token] xx")
            && text(detail).chars().count() == 301
    );
    assert_eq!(&stack.letters().await[0]["result"]["pods"][0]["detail"], detail);
    stack.cli("dlq show 1").await.says("said: unknown section Hero.tsx");
    assert!(
        json!(jaeger.spans(text(&result["traceId"]), &["POST /.decofile/reload"]).await)
            .to_string()
            .contains(text(detail))
    );

    worker.until_logged("dead_lettered").await;
    let line: Value =
        serde_json::from_str(worker.log().lines().find(|line| line.contains("dead_lettered")).unwrap()).unwrap();
    assert_eq!(["id", "commit", "author"].map(|field| text(&line[field])), ["pub-7", "9f2c1ab", "editor"]);
    assert_eq!([&line["detail"], &line["trace_id"], &line["letter"]], [detail, &result["traceId"], &json!(1)]);
    assert!(line["duration_ms"].is_u64());
    stack.cli("dlq replay 1 --wait").await.exits(1).says("It is now letter 2");
}

#[tokio::test]
async fn failures_repairs_and_holds_are_described_on_the_decofile_once_a_minute() {
    let stack = Stack::on(Api::start(true).await, vec![Nats::start().await]).await;
    let workers = [stack.worker("--kube-events").await, stack.worker("--kube-events").await];
    let (early, site) = (stack.site("early").await, stack.site("acme").await);
    let refused = async || {
        stack.dead(stack.send(&early, json!({ "content": "[]" })).await, "InvalidEvent").await;
        workers.iter().any(|worker| worker.log().contains("needs the right to create events"))
    };
    eventually("a worker says what it lacks", refused).await;

    let objects =
        crate::deploying::with_overlay(&stack, json!({ "components": ["../deploy/components/events"] })).await;
    assert!(json!(objects).to_string().contains("--kube-events"));
    let role =
        stack.file("role.json", objects.iter().find(|object| object["kind"] == "ClusterRole").unwrap().to_string());
    stack.api.kubectl(&["apply", "-f", role.to_str().unwrap()]).await;
    let events = format!("/api/v1/namespaces/{}/events", stack.namespace);
    eventually("the right is in force", async || {
        stack.api.call_as(api::WORKER, reqwest::Method::POST, &events, Some(&json!({}))).await.0 != 403
    })
    .await;

    let (pod, begun) = (site.pod_with(PodSpec::behavior(Behavior::status(404))).await, jiff::Timestamp::now());
    let mut results = Vec::new();
    for n in 1..=10 {
        results.push(stack.dead(stack.publish(&site, n).await, "NotificationFailed").await);
    }
    pod.delete().await;
    let fresh = site.pod().await;
    fresh.until_serves(content(10)).await;
    stack.cli(&format!("hold {} --author ana", site.target())).await.exits(0);
    stack.cli(&format!("release {}", site.target())).await.exits(0);
    let describe = async || stack.api.kubectl(&["describe", "decofile", "acme", "-n", &stack.namespace]).await.0;
    for words in ["Released", "held by ana", "PodRepaired"] {
        eventually(words, async || describe().await.contains(words)).await;
    }
    let described = describe().await;
    let minutes = jiff::Timestamp::now().as_second() / 60 - begun.as_second() / 60 + 1;
    assert!((1..=minutes).contains(&(described.matches("DeadLettered").count() as i64)), "{described}");
    let names_its_letter = |result: &Value| {
        described.contains(&format!("letter {}, trace {}", text(&result["deadLetter"]), text(&result["traceId"])))
    };
    assert!(results.iter().any(names_its_letter), "{described}");
}
