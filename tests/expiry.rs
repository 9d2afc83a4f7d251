//! Wanted content outlives the streams' age limits.

use serde_json::{Value, json};
use testbed::{
    roles::{role, with_roles},
    stack::*,
    *,
};

const KEPT: &str = "OBJ_decocast-wanted";

pub async fn limit_ages(stack: &Stack) {
    const SECOND: u64 = 1_000_000_000;
    for stream in [PUBLISH, "OBJ_decocast-content"] {
        stack.configure(stream, json!({ "max_age": 8 * SECOND, "duplicate_window": SECOND })).await;
    }
}

#[tokio::test]
async fn wanted_content_is_copied_before_it_expires_unless_the_stored_copy_equals_it() {
    let stack = with_roles().await;
    let flags = format!("--ack-wait 2s --decofile-wait 0s --sweep 1m {}", role("worker"));
    let worker = stack.worker(&flags).await;
    limit_ages(&stack).await;
    stack.until_workers_announced(1).await;
    let mut sites = Vec::new();
    for name in ["equal", "inline", "object", "deleted", "moved"] {
        sites.push(stack.site_at(name, "one").await);
    }
    sites[0].reconcile(r#"{"site":{"title":"Shop"},"n":1}"#).await;
    sites[1].reconcile(content(7)).await;
    for site in &sites {
        let source = if site.name == "object" {
            json!({ "object": stack.upload(content(1).as_bytes()).await })
        } else {
            json!({ "content": content(1), "commit": "one" })
        };
        stack.delivered(stack.send(site, source).await).await;
    }
    sites[4].set_commit("two").await;
    assert_eq!(stack.count(KEPT).await, 0, "nothing is copied on a publish");

    stack.until_count(PUBLISH, 0).await;
    stack.until_count("OBJ_decocast-content", 0).await;

    assert_eq!(stack.count(KEPT).await, 6, "three objects, each of a chunk and a record");
    let mut pods = Vec::new();
    for site in &sites[..3] {
        pods.push(site.pod().await);
        pods.last().unwrap().until_has(&content(1)).await;
    }
    // A copy goes with its Decofile, with its head, and with its cluster.
    sites[3].delete().await;
    stack.until_count(KEPT, 4).await;
    stack.delivered(stack.publish(&sites[1], 2).await).await;
    stack.at_rest().await;
    assert_eq!(stack.record(&sites[1]).await["kept_object"], Value::Null);
    worker.stop().await;
    stack.cli(&format!("retire eks --yes {}", role("ops"))).await.exits(0);
    assert_eq!(stack.count(KEPT).await, 0);
}

#[tokio::test]
async fn without_the_permission_to_copy_it_content_stops_being_wanted_when_it_expires() {
    let config = r#"authorization { users: [{ user: u, password: p, permissions: { publish: { deny: "$O.decocast-wanted.>" } } }] }"#;
    let options = async_nats::ConnectOptions::with_user_and_password("u".into(), "p".into());
    let stack =
        Stack::connected(Api::shared().await, vec![Nats::configured("nats-server", address(), config).await], options)
            .await;
    let worker = stack.worker("--ack-wait 2s --nats-user u --nats-password p").await;
    limit_ages(&stack).await;
    let site = stack.site("acme").await;
    site.store_copy(content(7)).await;
    stack.delivered(stack.publish(&site, 1).await).await;

    worker.until_logged("cannot be kept past its event's expiry").await;
    worker.until_logged("pods are left alone").await;
    let pod = site.pod().await;

    let witness = stack.site("witness").await;
    witness.store_copy(content(2)).await;
    stack.delivered(stack.publish(&witness, 2).await).await;
    stack.past_late_pods(&witness, &content(2)).await;
    assert_eq!(pod.uploads(), 0);
}

#[tokio::test]
async fn a_replayed_letters_content_stays_wanted_after_the_letter_has_closed() {
    let (stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    let tokenless = site.pod_with(PodSpec::tokenless()).await;
    stack.dead(stack.publish(&site, 1).await, "MissingReloadToken").await;
    stack.js("STREAM.PURGE.DECOCAST_PUBLISH", Value::Null).await;
    tokenless.delete().await;

    stack.cli("dlq replay 1 --wait").await.exits(0);
    stack.at_rest().await;

    site.pod().await.until_serves(content(1)).await;
}
