use super::*;
use crate::{
    domain::versions::version::{Version, VersionCause},
    ops::status::recorded::Recorded,
};

/// A site whose stored copy was found under the commit `one`.
fn found(hold: Option<Hold>) -> Read {
    let version = Version {
        number: 1,
        below: None,
        cause: VersionCause::Found,
        at: Millis(0),
        revision: "ab".into(),
        value: None,
        commit: "one".into(),
        changed_blocks: None,
        publish: None,
        is_proven: false,
        withdrawn: None,
        withdrawal: None,
    };
    let source = Some(source_of_commit("one"));
    let newest = Newest { version, source, pods: Pods::AsReported, has_arrived: true, repairs: 0, repaired_at: None };
    let mut record = Recorded { newest: Some(newest), ..Recorded::default() };
    record.holds.hold = hold;
    Read { record: Some(Box::new(record)), ..Read::default() }
}

#[test]
fn a_commit_that_the_operator_does_not_store_waits_and_is_then_stale_unless_the_site_is_held() {
    let place = ("sites/acme".parse().unwrap(), "eks".into());
    let state = |commit: &str, seconds: i64, held_on: Option<&str>| {
        let hold = |id: &str| Hold { deployment_id: id.into(), ..Hold::default() };
        let changed_at = Some(Millis(0).into());
        let spec = SiteSpec { deployment_id: "acme".into(), commit: commit.into(), changed_at, inline_source: None };
        let (listed, read, now) = (Listed::Present(Some(&spec)), found(held_on.map(hold)), Millis(seconds * 1000));
        let facts = Facts {
            place: &place,
            listed,
            read: &read,
            letters: None,
            unfinished: None,
            hold_request: None,
            rollout: None,
            wide_holds: &Default::default(),
            now,
        };
        facts.row().unwrap().now.state.unwrap()
    };

    assert_eq!(state("one", 9000, None), State::Live);
    assert_eq!(state("one", 9000, Some("acme")), State::Held);
    assert_eq!(state("two", 299, None), State::Waiting);
    assert_eq!(state("two", 301, None), State::Stale);
    assert_eq!(state("two", 9000, Some("acme")), State::Waiting);
    assert_eq!(state("two", 9000, Some("earlier")), State::Stale);
}
