//! Wanted content outlives the streams' age limits.

use serde_json::{Value, json};
use testbed::{
    roles::{role, with_roles},
    stack::*,
    *,
};

use crate::version_store::until_saved;

pub async fn limit_ages(stack: &Stack) {
    const SECOND: u64 = 1_000_000_000;
    for stream in [PUBLISH, "OBJ_decocast-content"] {
        stack.configure(stream, json!({ "max_age": 8 * SECOND, "duplicate_window": SECOND })).await;
    }
}

#[tokio::test]
async fn wanted_content_reaches_new_pods_after_its_event_has_expired() {
    let stack = with_roles().await;
    let _worker = stack.worker(&format!("--ack-wait 2s {}", role("worker"))).await;
    limit_ages(&stack).await;
    let (inline, object) = (stack.site("inline").await, stack.site("object").await);
    stack.delivered(stack.publish(&inline, 1).await).await;
    stack.delivered(stack.publish_object(&object, content(1)).await).await;
    until_saved(&stack).await;

    stack.until_count(PUBLISH, 0).await;
    stack.until_count("OBJ_decocast-content", 0).await;

    for site in [inline, object] {
        site.pod().await.until_serves(content(1)).await;
    }
}

#[tokio::test]
async fn without_the_permission_to_store_versions_they_are_delivered_and_doctor_says_what_is_missing() {
    let config = r#"authorization { users: [{ user: u, password: p, permissions: { publish: { deny: "$O.decocast-versions.>" } } }] }"#;
    let options = async_nats::ConnectOptions::with_user_and_password("u".into(), "p".into());
    let stack =
        Stack::connected(Api::shared().await, vec![Nats::configured("nats-server", address(), config).await], options)
            .await;
    let worker = stack.worker("--nats-user u --nats-password p").await;
    let site = stack.site("acme").await;
    stack.delivered(stack.publish(&site, 1).await).await;

    worker.until_logged("a version cannot be stored").await;

    site.pod().await.until_serves(content(1)).await;
    assert_eq!((worker.metric("decocast_unsaved_versions").await, worker.status("/readyz").await), (Some(1.0), 200));
    stack.cli("doctor --role worker --nats-user u --nats-password p").await.says("is refused $O.decocast-versions");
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
