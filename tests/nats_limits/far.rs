//! Far from NATS, each round trip counts.

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{
    process::root,
    roles::{role, with_roles},
    stack::RESULT,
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
async fn doctor_tries_every_permission_in_few_round_trips() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let link = Link::start(&stack.nats[0], ms(100), 1e9).await;

    stack.cli(&format!("doctor --nats {} {}", link.url, role("worker"))).await.exits(0).says("job of the worker role");

    let round_trips = link.take_round_trips();
    assert!((5..=16).contains(&round_trips), "{round_trips} round trips");
}
