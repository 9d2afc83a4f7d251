//! What version 0.1 stored, from `tests/fixtures/v1`, put into NATS for this version's worker and commands to find.
//!
//! The fixtures of the epoch, the checkpoint and a waiting event describe a stream that cannot be made again. The unit
//! tests open those.

use serde_json::{Value, json};
use testbed::{process::root, *};

use super::{
    Args,
    installation::{COMMIT, Installation, assert_no_complaint},
};

/// The fixtures are about one publish, with this rank and content, to the Decofile `sites-1/acme`.
const RANK: &str = "1798192067458.1.0";
const CONTENT: &str = r#"{"site":{"price":1.10}}"#;

pub async fn check(release: &Args) {
    open(release, "json", "application/json", "record.json").await;
    open(release, "pb", "application/protobuf", "record-condemned.json").await;
}

async fn open(release: &Args, extension: &str, content_type: &str, record: &str) {
    let installation = Installation::new(release).await;
    let stack = &installation.stack;
    installation.old_worker("").await.stop().await;
    // The namespace exists already if an earlier check was given that name.
    let namespace = json!({ "metadata": { "name": "sites-1" } });
    stack.api.call(reqwest::Method::POST, "/api/v1/namespaces", Some(&namespace)).await;
    let site = Site { api: stack.api.clone(), namespace: "sites-1".into(), name: "acme".into() };
    site.create(json!({ "github": { "commit": COMMIT } })).await;
    let pod = site.pod_with(PodSpec::tokenless()).await;
    let store = async |subject: &str, id: &str, more: (&str, &str), name: &str| {
        let id = format!("{id}:eks:{RANK}");
        let headers = [("Content-Type", content_type), ("Nats-Msg-Id", &id), ("Decocast-Rank", RANK), more];
        stack.store(subject, &headers, read(&format!("{name}.{extension}"))).await
    };
    store("decocast.result.eks.sites-1.acme", "final", ("Decocast-Outcome", "OUTCOME_DEAD_LETTERED"), "result").await;
    let letter = parsed("dead-letter.json");
    let uid = ("Decocast-Decofile-Uid", text(&letter["decofileUid"]));
    let number = store("decocast.dead.eks.MissingReloadToken.sites-1.acme", "dead", uid, "dead-letter").await;
    let summary = parsed("summary.json").to_string();
    stack.store("$KV.decocast-state.target.eks.sites-1.acme", &[("Decocast-Summary", &summary)], read(record)).await;

    installation.load_new_permissions().await;
    let worker = installation.new_worker("").await;

    let history = installation.new_cli("status sites-1/acme --history -o json").await.json();
    assert!(has_all_of(&history, &parsed("result.json")), "{history:#}");
    let shown = installation.new_cli(&format!("dlq show {number} -o json")).await.exits(0).json();
    assert!(has_all_of(&shown, &letter["result"]) && has_all_of(&shown, &letter["redeploy"]), "{shown:#}");
    pod.delete().await;
    let redeployed = site.pod().await;
    installation.new_cli(&format!("dlq replay {number} --wait")).await.exits(0);
    assert!(redeployed.serves(CONTENT));

    let other = stack.site_at("other", COMMIT).await;
    let (other_pod, subject) = (other.pod().await, format!("decocast.publish.{}", other.tokens()));
    let sequence = stack.store(&subject, &[("Content-Type", content_type)], read(&format!("event.{extension}"))).await;
    assert_eq!(stack.delivered(sequence).await["id"], "pub-42");
    assert!(other_pod.serves(CONTENT));

    assert_no_complaint(&worker);
    redeployed.delete().await;
    site.delete().await;
    installation.remove().await;
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/v1").join(name)).unwrap()
}

fn parsed(name: &str) -> Value {
    serde_json::from_slice(&read(name)).unwrap()
}

/// Whether `shown`, or something nested in it, has every field of `stored` with the same value.
fn has_all_of(shown: &Value, stored: &Value) -> bool {
    extends(shown, stored)
        || match shown {
            Value::Object(fields) => fields.values().any(|part| has_all_of(part, stored)),
            Value::Array(items) => items.iter().any(|part| has_all_of(part, stored)),
            _ => false,
        }
}

/// Whether the two are equal, apart from fields that only `shown` has.
fn extends(shown: &Value, stored: &Value) -> bool {
    match (shown, stored) {
        (Value::Object(shown), Value::Object(stored)) => {
            stored.iter().all(|(name, stored)| shown.get(name).is_some_and(|shown| extends(shown, stored)))
        }
        (Value::Array(shown), Value::Array(stored)) => {
            shown.len() == stored.len() && shown.iter().zip(stored).all(|(shown, stored)| extends(shown, stored))
        }
        _ => shown == stored,
    }
}
