//! Far from NATS, each round trip counts.

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{
    process::root,
    roles::{role, with_roles},
    stack::{PUBLISH, RESULT},
    *,
};

const RESULTS: u64 = 2000;

/// A site with two versions of 4 MB, and the results of many publishes that made none.
async fn site_with_a_long_history(stack: &Stack) -> Site {
    let (site, first) = (stack.site("acme").await, sized(1, 4_000_000));
    let mut result = json!({});
    for content in [first.replacen("price:asc", "price:desc", 1), first] {
        stack.file("site.json", content);
        let command = format!("publish {} site.json --wait -o json {}", site.target(), role("admin"));
        result = stack.cli(&command).await.exits(0).json()["results"][0].take();
    }
    stack.until_versions_are_saved().await;
    let subject = format!("decocast.result.eks.{}", site.tokens());
    let store = async |n: u64| {
        let mut result = result.clone();
        (result["sequence"], result["outcome"]) = ((100 + n).to_string().into(), "OUTCOME_SUPERSEDED".into());
        stack.store(&subject, &[("Content-Type", "application/json")], result.to_string()).await;
    };
    stream::iter(0..RESULTS).for_each_concurrent(64, store).await;
    assert_eq!(stack.count(RESULT).await, RESULTS + 2);
    site
}

#[tokio::test]
async fn reading_and_undoing_take_few_round_trips_whatever_the_history() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--encoding protobuf {}", role("worker"))).await;
    let (site, link) = (site_with_a_long_history(&stack).await, Link::start(&stack.nats[0], ms(60), 1e9).await);

    let mut script = stack.deno(root(), &format!("tests/deno/count_requests.ts {}", site.target()));
    script
        .env("NATS_URL", stack.nats_url().replace("://", "://admin:admin@"))
        .env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN");
    let counted = CommandOutput::of(&mut script, b"").await.exits(0).json();

    assert_eq!(counted["entries"], json!(RESULTS + 2));
    for call in ["diff", "history", "rollback"] {
        assert!(counted[call].as_u64().unwrap() <= 20, "{counted}");
    }
    for (user, to) in [("ops", 2), ("admin", 1)] {
        stack.at_rest().await;
        stack.until_versions_are_saved().await;
        stack
            .cli(&format!("rollback {} --to {to} --yes --nats {} {}", site.target(), link.url, role(user)))
            .await
            .exits(0);
        let round_trips = link.take_round_trips();
        assert!((5..=25).contains(&round_trips), "{round_trips} round trips as {user}");
    }
}

#[tokio::test]
async fn an_object_is_read_whole_though_other_uploads_lie_between_its_chunks() {
    let stack = with_roles().await;
    let worker = stack.worker(&role("worker")).await;
    let (site, contents) = (stack.site("acme").await, [1, 2, 3].map(|n| sized(n, 3_000_000)));
    let names = futures::future::join_all(contents.iter().map(|content| stack.upload(content.as_bytes()))).await;
    stack.delivered(stack.send(&site, json!({ "object": names[1] })).await).await;
    worker.stop().await;

    let got = stack.cli(&format!("get {} 1 {}", site.target(), role("admin"))).await.exits(0);

    assert!(got.out == contents[1]);
}

#[tokio::test]
async fn a_worker_asks_for_the_only_chunk_of_an_object_without_waiting_for_its_record() {
    let (stack, worker) = Stack::running("").await;
    worker.stop().await;
    let (by_command, by_client) = (stack.site("acme").await, stack.site("bolt").await);
    let path = stack.file("site.json", sized(1, 50_000));
    stack.cli(&format!("publish {} site.json --guard off", by_command.target())).await.exits(0);
    let script = format!("tests/deno/publish_file.ts {} {}", by_client.target(), path.display());
    let _client = process::Process::spawn(&mut stack.deno(root(), &script));
    stack.until_count(PUBLISH, 2).await;
    let chunks = stack.messages("OBJ_decocast-content", "$O.decocast-content.C.>", 0).await;
    let mut unasked: Vec<String> = chunks.iter().map(|chunk| chunk.subject.to_string()).collect();
    assert_eq!(unasked.len(), 2);
    stack.js("STREAM.PURGE.OBJ_decocast-content", json!({ "filter": "$O.decocast-content.M.>" })).await;
    let mut requests = stack.client.subscribe("$JS.API.STREAM.MSG.GET.OBJ_decocast-content").await.unwrap();

    let _worker = stack.worker("").await;

    while !unasked.is_empty() {
        let request = tokio::time::timeout(PATIENCE, requests.next()).await.unwrap().unwrap();
        unasked.retain(|subject| !String::from_utf8_lossy(&request.payload).contains(subject));
    }
}

#[tokio::test]
async fn a_chunk_that_an_objects_name_only_seems_to_point_to_is_not_taken_for_its_content() {
    let (stack, _worker) = Stack::running("").await;
    let (site, end) = (stack.site("acme").await, "0123456789abcdef".repeat(2));
    let (pod, name) = (site.pod().await, format!("uploads/{end}"));
    stack.store(&format!("$O.decocast-content.C.{end}"), &[], content(2)).await;
    let bucket = async_nats::jetstream::new(stack.client.clone()).get_object_store("decocast-content").await.unwrap();
    bucket.put(name.as_str(), &mut content(1).as_bytes()).await.unwrap();

    stack.delivered(stack.send(&site, json!({ "object": name })).await).await;

    assert_eq!(pod.history(), [1]);
}

#[tokio::test]
async fn doctor_tries_every_permission_in_few_round_trips() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let link = Link::start(&stack.nats[0], ms(100), 1e9).await;

    stack.cli(&format!("doctor --nats {} {}", link.url, role("worker"))).await.exits(0).says("job of the worker role");

    let round_trips = link.take_round_trips();
    assert!((5..=16).contains(&round_trips), "{round_trips} round trips");
}
