//! What only replicated streams do: false duplicates, replicas that are behind, and creation times that move.
//!
//! An election causes a false duplicate now and then. A full stream causes one every time, so these tests use that.

use serde_json::{Value, json};
use testbed::{
    process::root,
    stack::{DEAD, PUBLISH, RESULT},
    *,
};

async fn replicated() -> (Stack, Worker) {
    let stack = Stack::on(Api::shared().await, Nats::three().await).await;
    let worker = stack.worker("--replicas 3 --ack-wait 2s").await;
    (stack, worker)
}

/// Has the stream refuse every message, or take them again.
async fn set_full(stack: &Stack, stream: &str, is_full: bool) {
    stack.configure(stream, json!({ "discard": "new", "max_bytes": if is_full { 1 } else { -1 } })).await;
}

#[tokio::test]
async fn a_result_or_a_letter_that_was_dropped_is_stored_in_the_end_and_only_once() {
    let (stack, worker) = replicated().await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::behavior(Behavior::status(404))).await;
    let refused_again = async |since: Option<f64>| {
        let refusals = async || worker.metric("decocast_storage_refusals_total").await;
        until("it is refused twice more", async || refusals().await.filter(|now| *now >= since.unwrap_or(0.0) + 2.0))
            .await
    };
    for stream in [DEAD, RESULT] {
        set_full(&stack, stream, true).await;
    }

    let sequence = stack.publish(&site, 1).await;

    let refusals = refused_again(None).await;
    set_full(&stack, DEAD, false).await;
    stack.until_count(DEAD, 1).await;
    refused_again(Some(refusals + 1.0)).await;
    set_full(&stack, RESULT, false).await;
    stack.dead(sequence, "NotificationFailed").await;
    stack.at_rest().await;
    stack.accounts_for([sequence]).await;
    assert_eq!(stack.count(DEAD).await, 1);
}

#[tokio::test]
async fn a_publish_that_was_dropped_is_stored_when_its_id_comes_again_and_only_once() {
    let (stack, _worker) = replicated().await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;
    stack.file("site.json", content(1));
    let command = async |id: &str| stack.cli(&format!("publish {} site.json --id {id} -o json", site.target())).await;
    let client = async |id: &str| {
        CommandOutput::of(&mut stack.deno(root(), &format!("tests/deno/publish.ts {} {id}", site.target())), b"").await
    };
    set_full(&stack, PUBLISH, true).await;
    command("one").await.exits(2).says("NATS storage is full");
    for _ in 0..4 {
        client("spent").await.exits(1).says("NATS storage is full");
    }
    client("two").await.exits(1);
    set_full(&stack, PUBLISH, false).await;

    let stored = [command("one").await, client("one").await, client("two").await, command("two").await];

    let stored: Vec<Value> = stored.iter().map(|it| json!([it.json()["sequence"], it.json()["duplicate"]])).collect();
    assert_eq!(json!(stored), json!([["1", false], ["1", true], ["2", false], ["2", true]]));
    pod.until_serves(content(1)).await;
    command("spent").await.exits(2).says("use a new id");
    client("spent").await.exits(1).says("use a new id");
}

#[tokio::test]
async fn a_result_that_a_replica_lacks_is_not_stored_again() {
    let (stack, mut first) = replicated().await;
    let site = stack.site("acme").await;
    let _pod = site.pod_with(PodSpec::behavior(Behavior::status(404))).await;
    set_full(&stack, RESULT, true).await;
    let sequence = stack.publish(&site, 1).await;
    stack.until_count(DEAD, 1).await;
    let refusals = async || first.metric("decocast_storage_refusals_total").await;
    until("the result is refused", async || refusals().await.filter(|count| *count >= 2.0)).await;
    first.kill();
    set_full(&stack, RESULT, false).await;
    // This is what the first worker would have stored next.
    let result = stack.letters().await[0]["result"].clone();
    let id = format!("final:eks:{}.{sequence}.0", result["epoch"].as_str().unwrap());
    stack.store(&format!("decocast.result.eks.{}", site.tokens()), &[("Decocast-Id", &id)], result.to_string()).await;

    let proxy = NatsProxy::lagging(&stack.nats[0]).await;
    let _second = stack.worker(&format!("--replicas 3 --ack-wait 2s --nats {}", proxy.url)).await;

    stack.at_rest().await;
    stack.accounts_for([sequence]).await;
}

#[tokio::test]
async fn an_object_whose_chunks_a_replica_lacks_is_delivered() {
    let stack = Stack::new().await;
    let proxy = NatsProxy::lagging(&stack.nats[0]).await;
    let _worker = stack.worker(&format!("--nats {}", proxy.url)).await;
    let site = stack.site("acme").await;
    let pod = site.pod().await;

    stack.delivered(stack.publish_object(&site, sized(1, 400_000)).await).await;

    pod.until_serves(sized(1, 400_000)).await;
}

#[tokio::test]
async fn a_late_request_to_create_the_publish_stream_leaves_its_creation_time() {
    let info = async |stack: &Stack| stack.js(&format!("STREAM.INFO.{PUBLISH}"), Value::Null).await;
    let (stack, _worker) = replicated().await;
    let (elsewhere, _late_worker) = replicated().await;
    let created = info(&stack).await["created"].clone();

    let answer = stack.js(&format!("STREAM.CREATE.{PUBLISH}"), info(&elsewhere).await["config"].clone()).await;

    assert_eq!(answer["error"]["err_code"], 10058, "{answer}");
    assert_eq!(info(&stack).await["created"], created);
}
