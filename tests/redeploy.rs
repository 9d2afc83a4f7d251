//! How the redeploy example stops.
//!
//! Process 1 of a container gets only the signals that it handles. Not every user may make a PID namespace, so these
//! tests show the handler by the exit code: a process that a signal kills has none.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;
use testbed::{process::root, *};
use tokio::sync::Semaphore;

fn example(stack: &Stack, hook: SocketAddr, flags: &str) -> Process {
    Process::spawn(&mut stack.deno(root(), &format!("examples/redeploy.ts --hook http://{hook}/ {flags}")))
}

async fn until_printed(example: &Process, words: &str) {
    eventually(&format!("the example prints {words}"), async || example.log().contains(words)).await;
}

#[tokio::test]
async fn the_example_ends_on_a_signal_while_it_waits_for_letters() {
    let (mut stack, _worker) = Stack::running("").await;
    let shops = Shops::open(&stack, 1, 1, PodSpec::tokenless).await;
    stack.dead(shops.publish(&stack, 0).await, "MissingReloadToken").await;
    let hook = SocketAddr::from((address(), 18_000));
    let mut examples = [Signal::TERM, Signal::INT].map(|signal| (signal, example(&stack, hook, "")));
    let waiting = async || {
        let listed = stack.js("CONSUMER.LIST.DECOCAST_DEAD", Value::Null).await;
        let is_idle = |it: &&Value| it["ack_floor"]["stream_seq"] == 1 && it["num_waiting"] == 1;
        listed["consumers"].as_array().into_iter().flatten().filter(is_idle).count() == 2
    };
    eventually("both copies wait for a second letter", waiting).await;

    // With NATS gone no pull can end, so a copy that waited for its pull would not exit with 0.
    stack.nats[0].kill();
    for (signal, example) in &mut examples {
        example.signal(*signal);
        assert_eq!(example.exit_code().await, Some(0), "{signal:?}");
        assert!(!example.log().contains("stopping"), "{}", example.log());
    }
}

#[tokio::test]
async fn the_example_finishes_its_call_on_sigterm_and_leaves_the_next_revision_to_another_copy() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let _pods = [
        site.pod_with(PodSpec::tokenless()).await,
        site.pod_with(PodSpec { revision: 2, ..PodSpec::tokenless() }).await,
    ];
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;
    let (calls, answers) = (Arc::new(Mutex::new(Vec::<String>::new())), Arc::new(Semaphore::new(0)));
    let (record, permits) = (calls.clone(), answers.clone());
    let called = async move |body: String| {
        record.lock().push(text(&serde_json::from_str::<Value>(&body).unwrap()["revision"]).into());
        permits.acquire().await.unwrap().forget();
    };
    let hook = SocketAddr::from((address(), 18_000));
    let _hook = proxy::serve(hook, axum::Router::new().fallback(called)).await;
    let mut first = example(&stack, hook, "--apply");
    eventually("the hook is called", async || !calls.lock().is_empty()).await;

    first.signal(Signal::TERM);
    until_printed(&first, "stopping").await;
    answers.add_permits(2);

    assert_eq!(first.exit_code().await, Some(0));
    assert!(first.log().contains(r#""action":"called""#), "{}", first.log());
    assert_eq!(*calls.lock(), ["acme-site-00001"]);
    let second = example(&stack, hook, "--apply");
    until_printed(&second, r#""action":"called""#).await;
    assert_eq!(*calls.lock(), ["acme-site-00001", "acme-site-00002"]);
}
