//! What releases have stored, in `tests/fixtures`. Add files for a new format, and never change the old ones.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    event::Publish,
    proto::{ChangeRecord, DeadLetter, HoldRequest, PublishEvent, ReplayRequest, ResultEvent},
    stored::{self, Stored, Unreadable},
};
use crate::{
    domain::{
        event::{
            Details, Source,
            order::{Checkpoint, Epoch},
            pending::PendingEvent,
        },
        gate::{guard::Guard, rollout::Rollouts, wide_holds::WideHolds},
        record::{Record, summary::Summary},
        versions::{
            inherited::Standing,
            version::{Version, VersionCause},
        },
    },
    wire::proto::ActivityRecord,
};

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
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

fn rewritten<T: Stored>(bytes: impl Into<Bytes>, change: impl FnOnce(&mut T)) -> Value {
    let mut decoded = stored::decode::<T>(&bytes.into()).unwrap();
    change(&mut decoded.value);
    serde_json::from_slice(&stored::encode(&decoded.value, decoded.original.as_ref())).unwrap()
}

/// Encodes without the original bytes, so that every field has to pass through the domain's type.
fn record<T: Stored>(name: &str) {
    let bytes = Bytes::from(read(&format!("{name}.json")));
    opens_as::<T>(&bytes, &bytes, name);
}

fn opens_as<T: Stored>(bytes: &Bytes, expected: &Bytes, name: &str) {
    let encoded = stored::encode(&stored::decode::<T>(bytes).unwrap().value, None);
    let [now, then] = [&encoded, expected].map(|bytes| serde_json::from_slice::<Value>(bytes).unwrap());
    assert!(keeps(&now["value"], &then["value"]), "{name}");
}

/// The fixture of a record, with a value put at each of these JSON pointers.
fn edited_record(name: &str, edits: &[(&str, Value)]) -> Bytes {
    edited(serde_json::from_slice(&read(name)).unwrap(), edits)
}

fn edited(mut record: Value, edits: &[(&str, Value)]) -> Bytes {
    for (pointer, value) in edits {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        record.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    record.to_string().into()
}

#[test]
fn stored_messages_open_whole() {
    message::<ResultEvent>("v1/result");
    message::<DeadLetter>("v1/dead-letter");
    message::<ReplayRequest>("v1/replay");
    let source = Ok(Source::Inline(r#"{"site":{"price":1.10}}"#.into()));
    let event = Publish {
        id: "pub-42".into(),
        commit: "9f2c1ab".into(),
        clusters: vec!["eks".into()],
        source,
        details: Default::default(),
    };
    for name in ["v1/event.json", "v1/event.pb"] {
        assert_eq!(Publish::decode("", &read(name).into()), event);
    }
}

/// Migrates the fixture of a record, and checks that all is kept but the fields that are `gone`.
fn migrated(name: &str, gone: &[&str]) -> Record {
    let bytes = Bytes::from(read(&format!("{name}.json")));
    let mut expected: Value = serde_json::from_slice(&bytes).unwrap();
    for (parent, field) in gone.iter().map(|pointer| pointer.rsplit_once('/').unwrap()) {
        let parent = expected["value"].pointer_mut(parent).unwrap().as_object_mut().unwrap();
        assert!(parent.remove(field).is_some(), "{name} has no {field}");
    }
    opens_as::<Record>(&bytes, &expected.to_string().into(), name);
    let record = stored::decode::<Record>(&bytes).unwrap().value;
    assert_eq!(stored::decode::<Record>(&stored::encode(&record, None)).unwrap().value, record);
    assert_eq!(record.versions.unsaved, [record.newest_version().unwrap().clone()]);
    record
}

#[test]
fn what_version_0_1_stored_opens_whole() {
    for name in ["v1/record", "v1/record-condemned"] {
        let version = migrated(name, &[]).head.unwrap().version;
        assert_eq!((version.cause, &*version.commit), (VersionCause::Publish, "9f2c1ab"));
        assert_eq!((&version.revision[..8], version.publish.unwrap().order.sequence), ("c62afb96", 1));
    }
    record::<PendingEvent>("v1/note");
    record::<Checkpoint>("v1/checkpoint");
    record::<Epoch>("v1/epoch");
}

#[test]
fn the_fields_that_version_0_2_added_open_whole() {
    // Hashes, and where the content was kept, are worked out again.
    let cause = |field: &str| format!("{}/last/{field}", POD.strip_prefix("/value").unwrap());
    let gone = ["/head/value", "/head/kept", "/head/followed", "/head/upkeep/set_aside", "/values", "/kept_object"];
    let followed = migrated("v1-0.2/record", &[&gone[..], &[&cause("cause"), &cause("exact_cause")]].concat());
    assert_eq!(followed.newest_version().unwrap().cause, VersionCause::Deploy);
    assert_eq!(followed.versions.inherited.unwrap().own, Some(Standing::StoredCopy(10704940593756436516)));
    migrated("v1-0.2/record-leased", &[]);
    record::<PendingEvent>("v1-0.2/note");
    record::<Epoch>("v1-0.2/epoch");
}

#[test]
fn an_earlier_summary_has_its_target_followed_and_its_head_saved() {
    for (name, stale_pods) in [("v1/summary.json", 0), ("v1-0.2/summary.json", 1)] {
        let summary = stored::decode::<Summary>(&read(name).into()).unwrap().value;
        assert_eq!(summary.last_event, "1798192067458.1.0".parse().ok());
        assert_eq!((summary.due_at.unwrap().0, summary.pods.sum), (1798192131376, 481327072078292626));
        assert_eq!((summary.copy_read_under, summary.unsaved), (None, 1));
        assert_eq!(summary.head.unwrap().stale_pods, stale_pods);
    }
}

#[test]
fn what_the_guard_and_holds_store_opens_whole() {
    message::<ResultEvent>("v2/result");
    message::<HoldRequest>("v2/hold");
    message::<ChangeRecord>("v2/change");
    let gone = ["/head/outline", "/gate/revives_head", "/gate/holding/has_object"];
    let held = migrated("v2/record-held", &[&gone[..], &["/gate/holding/hold/unwanted"]].concat());
    assert_eq!(held.versions.inherited.unwrap().kept_by[0], Standing::Held("acme".into()));
    migrated("v2/record-canary", &gone);
    record::<PendingEvent>("v2/note");
    for name in ["v2/event.json", "v2/event.pb"] {
        let Details { author, note, guard, guard_paths, .. } = Publish::decode("", &read(name).into()).details;
        assert_eq!((&*author, &*note, guard), ("ana", "again", Some(Guard::Canary)));
        assert_eq!(guard_paths, ["/sale"]);
    }
}

#[test]
fn what_versions_and_trials_store_opens_whole() {
    message::<PublishEvent>("v3/event-set");
    message::<PublishEvent>("v3/event-rollback");
    message::<ResultEvent>("v3/result");
    record::<Record>("v3/record-trial");
    record::<Record>("v3/record-held");
    record::<Summary>("v3/summary");
    record::<Version>("v3/version");
}

#[test]
fn what_a_fleet_stores_opens_whole() {
    for name in ["v3/record-baking", "v3/record-awaiting-wave", "v3/record-withdrawn"] {
        record::<Record>(name);
    }
    record::<Rollouts>("v3/rollouts-baking");
    record::<Rollouts>("v3/rollouts-failed");
    record::<WideHolds>("v3/holds");
    let waves = Publish::decode("", &read("v3/event-waves.json").into()).details.waves.unwrap();
    assert_eq!((waves.clusters, waves.bake.as_secs()), (vec![vec!["eks".to_owned()]], 3600));
    let activity = read("v3/activity.json");
    let opened = serde_json::to_value(super::decode::<ActivityRecord>("", &activity).unwrap()).unwrap();
    assert!(keeps(&opened, &serde_json::from_slice(&activity).unwrap()));
}

#[test]
fn a_packed_record_opens_whole_and_one_that_is_cut_short_is_damaged() {
    let packed = read("v3/record-packed.json");
    assert_eq!(stored::decode::<Record>(&packed.clone().into()).unwrap().value.progress.len(), 61);
    let cut = [&packed[..packed.len() - 402], br#""}"#].concat();
    assert!(matches!(stored::decode::<Record>(&cut.into()).map(drop), Err(Unreadable::Damaged(_))));
}

#[test]
fn a_rewrite_leaves_one_cause_where_version_0_2_stored_two() {
    let record = rewritten(read("v1-0.2/record.json"), |_: &mut Record| ());
    let attempt = record.pointer(&format!("{POD}/last")).unwrap();
    assert_eq!((&attempt["cause"], attempt.get("exact_cause")), (&json!("NotApplied"), None));
}

#[test]
fn a_record_from_a_later_release_is_refused_and_not_misread() {
    let decode = |bytes: Bytes| stored::decode::<Record>(&bytes).map(drop);
    assert!(matches!(decode(r#"{"version":4,"value":{}}"#.into()), Err(Unreadable::LaterVersion(4))));
    for (pointer, word) in [
        ("/value/head/stage", json!("Later")),
        ("/value/head/stage", json!({ "Later": { "pod": "a" } })),
        ("/value/head/stage/Condemned/reason", json!("Later")),
        ("/value/head/stage/Condemned/pods/0/cause", json!("Later")),
        (&format!("{POD}/last/cause"), json!("Later")),
    ] {
        let decoded = decode(edited_record("v1/record-condemned.json", &[(pointer, word)]));
        assert!(matches!(decoded, Err(Unreadable::LaterWord(_))), "{pointer}");
    }
    assert!(matches!(decode(r#"{"version":1,"value":{"head":7}}"#.into()), Err(Unreadable::Damaged(_))));
}

const POD: &str = "/value/lanes/b6645c08-1dfa-42d0-9369-d5488e2edb60";

#[test]
fn a_later_releases_fields_stay_through_a_rewrite_with_what_they_describe() {
    let pointers = ["/value/later", "/value/head/later", "/value/head/event/later", &format!("{POD}/later")];
    let current = rewritten(read("v1/record.json"), |_: &mut Record| ());
    let bytes = edited(current, &pointers.map(|pointer| (pointer, json!([u64::MAX]))));
    let kept = |change: fn(&mut Record)| {
        let record = rewritten(bytes.clone(), change);
        pointers.map(|pointer| record.pointer(pointer) == Some(&json!([u64::MAX])))
    };

    assert_eq!(kept(|record| record.head.as_mut().unwrap().times_blocked = 9), [true; 4]);
    assert_eq!(kept(|record| record.head.as_mut().unwrap().version.number += 1), [true, false, false, true]);
    assert_eq!(kept(|record| record.progress.clear()), [true, true, true, false]);
    assert_eq!(rewritten(bytes, |record: &mut Record| record.due_at = None)["value"]["due_at"], Value::Null);
}
