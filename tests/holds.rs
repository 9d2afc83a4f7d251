//! Freezing a site, and what only ops may do about it.

use async_nats::jetstream::consumer::PullConsumer;
use futures::StreamExt;
use serde_json::{Value, json};
use testbed::{roles::*, stack::*, storefront::*, *};

use crate::guard::{all_have, live_shop};

const HELD: &str = "decocast_held_targets";

#[tokio::test]
async fn a_hold_outlasts_the_workers_and_a_new_commit_and_a_release_delivers_the_newest_valid_publish() {
    let stack = with_roles().await;
    let flags = format!("--ack-wait 2s --decofile-wait 1s --sweep 200ms {}", role("worker"));
    let mut worker = stack.worker(&flags).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let (target, good) = (site.target(), storefront("one").to_string());
    let ops = async |words: &str| stack.cli(&format!("{words} {}", role("ops"))).await;
    stack.at_rest().await;
    let condition = site.condition().await;

    ops(&format!("hold {target} --author ana --note black-friday")).await.exits(0).says("is held");
    let older = stack.publish_guarded(&site, "WARN", &storefront("two")).await;
    stack.progress(older, "DEFERRED", "Held").await;
    worker.kill();
    site.set_commit("three").await;
    site.reconcile(storefront("three").to_string()).await;
    let worker = stack.worker(&flags).await;

    let cold = site.pod_with(PodSpec::booting(&storefront("three").to_string())).await;
    cold.until_has(&good).await;
    stack.file("site.json", storefront("three").to_string());
    let who_and_why = "held by ana: black-friday";
    ops(&format!("publish {target} site.json --commit three --wait --timeout 3s")).await.exits(2).says(who_and_why);
    for words in ["status".into(), format!("status {target}"), format!("check {target}")] {
        ops(&words).await.says(who_and_why);
    }
    let refused = stack.publish_guarded(&site, "REFUSE", &without(storefront("four"), "site")).await;
    stack.progress(refused, "DEFERRED", "Held").await;
    stack.dead(stack.send(&site, json!({ "content": "{}" })).await, "InvalidEvent").await;
    worker.until_metric(HELD, Some(1.0)).await;
    assert_eq!(site.condition().await, condition);
    assert!(pods.iter().all(|pod| pod.uploads() == 1));

    ops(&format!("release {target}")).await.exits(0).says("is released");

    stack.dead(refused, "ContentRefused").await;
    stack.delivered(older + 1).await;
    stack.superseded(older).await;
    assert!(all_have(&pods, &storefront("three")) && pods.iter().all(|pod| pod.uploads() == 2));
    worker.until_metric(HELD, Some(0.0)).await;
}

#[tokio::test]
async fn ops_roll_back_through_a_hold_and_the_admin_can_neither_do_that_nor_lift_it() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    let target = site.target();
    let run = async |user: &str, words: &str| stack.cli(&format!("{words} {}", role(user))).await;
    for title in ["two", "three"] {
        stack.delivered(stack.publish_guarded(&site, "WARN", &storefront(title)).await).await;
    }
    run("admin", &format!("hold {target}")).await.exits(2).says("refused");
    run("admin", &format!("rollback {target} --hold --yes")).await.exits(2).says("refused");

    run("ops", &format!("rollback {target} --hold --yes --wait")).await.exits(0);
    assert!(all_have(&pods, &storefront("two")));
    run("admin", &format!("release {target}")).await.exits(2).says("refused");
    let waiting = run("admin", &format!("rollback {target} --to 3 --yes -o json")).await.exits(0).json();
    let waiting: u64 = text(&waiting["sequence"]).parse().unwrap();
    stack.progress(waiting, "DEFERRED", "Held").await;

    // A reply may go to any subject, so the admin can have the server store a message where it may not itself.
    let options = async_nats::ConnectOptions::with_user_and_password("admin".into(), "admin".into());
    let (admin, before) = (options.connect(stack.nats_url()).await.unwrap(), stack.count(PUBLISH).await);
    for kind in ["~hold", "~publish"] {
        let reply = format!("decocast.replay.{kind}.{}", site.tokens());
        let request = json!({ "seq": 1 }).to_string().into();
        admin.publish_with_reply("$JS.API.STREAM.MSG.GET.DECOCAST_PUBLISH", reply, request).await.unwrap();
    }
    stack.until_count(PUBLISH, before + 2).await;
    run("ops", &format!("status {target}")).await.says("held");

    run("ops", &format!("rollback {target} --yes --wait")).await.exits(0);
    run("ops", &format!("release {target}")).await.exits(0);
    stack.superseded(waiting).await;
    stack.at_rest().await;
    assert!(all_have(&pods, &storefront("one")) && pods.iter().all(|pod| pod.uploads() == 5));
}

#[tokio::test]
async fn the_newest_held_publish_is_kept_past_the_streams_age_limit() {
    let stack = with_roles().await;
    let flags = format!("--ack-wait 2s --decofile-wait 0s {}", role("worker"));
    stack.worker(&flags).await.stop().await;
    crate::expiry::limit_ages(&stack).await;
    let _worker = stack.worker(&flags).await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.cli(&format!("hold {} {}", site.target(), role("ops"))).await.exits(0);
    let older = stack.publish_guarded(&site, "WARN", &storefront("two")).await;
    let newest = stack.publish_object(&site, storefront("three").to_string()).await;

    stack.until_count(PUBLISH, 0).await;
    stack.until_count("OBJ_decocast-content", 0).await;

    stack.superseded(older).await;
    let late = site.pod().await;
    late.until_has(&storefront("one").to_string()).await;
    stack.cli(&format!("status {} {}", site.target(), role("ops"))).await.says("held");
    stack.cli(&format!("release {} {}", site.target(), role("ops"))).await.exits(0);
    stack.delivered(newest).await;
    assert!(all_have(&pods, &storefront("three")));
}

#[tokio::test]
async fn a_hold_is_on_one_decofile_and_needs_no_running_worker() {
    let (stack, worker) = Stack::running("").await;
    let (site, pods) = live_shop(&stack, "acme").await;
    stack.cli("hold no/such").await.exits(2).says("no cluster has the Decofile");
    worker.stop().await;

    stack.cli(&format!("hold {}", site.target())).await.exits(0).says("no worker has confirmed it");
    let held = stack.publish_guarded(&site, "WARN", &storefront("two")).await;
    let _worker = stack.worker("").await;

    stack.progress(held, "DEFERRED", "Held").await;
    assert!(all_have(&pods, &storefront("one")));
    site.set_spec(json!({ "deploymentId": "redeployed" })).await;
    stack.delivered(stack.publish_guarded(&site, "WARN", &storefront("three")).await).await;
    assert_eq!(stack.cli("status -o json").await.exits(0).json()[0]["hold"], Value::Null);
}

#[tokio::test]
async fn a_worker_that_stops_hands_over_the_held_events_whose_commit_it_was_watching_for() {
    let (stack, worker) = Stack::running("").await;
    let site = stack.site_at("acme", "one").await;
    stack.cli(&format!("hold {}", site.target())).await.exits(0);
    let waiting = stack.publish_at(&site, "two", 2).await;
    stack.progress(waiting, "DEFERRED", "Held").await;

    worker.stop().await;

    // By itself the event would come again only after a minute, when its commit may have come and gone.
    let stream = async_nats::jetstream::new(stack.client.clone()).get_stream(PUBLISH).await.unwrap();
    let consumer: PullConsumer = stream.get_consumer("decocast-eks").await.unwrap();
    let mut pulled = consumer.batch().max_messages(1).expires(ms(10_000)).messages().await.unwrap();
    assert_eq!(pulled.next().await.unwrap().unwrap().info().unwrap().stream_sequence, waiting);
}
