//! What releases have stored, in `tests/fixtures`. Add files for a new format, and never change the old ones.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    event::{Publish, Source},
    proto::{DeadLetter, ReplayRequest, ResultEvent},
    stored,
};
use crate::domain::{
    admission::PendingEvent,
    order::{Checkpoint, Epoch},
    record::Record,
    summary::Summary,
};

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/v1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// A later release may add fields, and must keep all that was there.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

fn message<M: prost::Message + Serialize + DeserializeOwned + Default + PartialEq>(name: &str) {
    let json = read(&format!("{name}.json"));
    let opened = [
        super::decode::<M>("application/json", &json),
        super::decode("application/protobuf", &read(&format!("{name}.pb"))),
    ];
    for message in opened {
        assert!(
            keeps(&serde_json::to_value(message.unwrap()).unwrap(), &serde_json::from_slice(&json).unwrap()),
            "{name}"
        );
    }
}

fn record<T: Serialize + DeserializeOwned>(name: &str) {
    let bytes = read(&format!("{name}.json"));
    let opened = serde_json::to_value(stored::open::<T>(&bytes).unwrap()).unwrap();
    assert!(keeps(&opened, &serde_json::from_slice::<Value>(&bytes).unwrap()["value"]), "{name}");
}

#[test]
fn stored_messages_open_whole() {
    message::<ResultEvent>("result");
    message::<DeadLetter>("dead-letter");
    message::<ReplayRequest>("replay");
    let source = Ok(Source::Inline(r#"{"site":{"price":1.10}}"#.into()));
    let event = Publish { id: "pub-42".into(), commit: "9f2c1ab".into(), clusters: vec!["eks".into()], source };
    for name in ["event.json", "event.pb"] {
        assert_eq!(Publish::decode("", &read(name).into()), event);
    }
}

#[test]
fn stored_records_open_whole() {
    record::<Record>("record");
    record::<Record>("record-condemned");
    record::<Summary>("summary");
    record::<PendingEvent>("note");
    record::<Checkpoint>("checkpoint");
    record::<Epoch>("epoch");
}

#[test]
fn a_record_from_a_later_release_is_refused_and_not_misread() {
    assert!(matches!(stored::open::<Record>(br#"{"version":2,"value":{}}"#), Err(stored::Unreadable::Later(2))));
}
