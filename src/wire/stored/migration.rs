//! Opening the records of format versions 1 and 2, which had the newest event where a record now has a version.
//!
//! Hashes and outlines are dropped, since those formats computed them in another way. They are made again from the
//! content. [`crate::domain::versions::inherited`] has the part that needs the Decofile.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    Unreadable,
    head::{StoredEvent, StoredRank, StoredStage},
    record::StoredRecord,
    summary::StoredSummary,
    sync::StoredUpkeep,
};
use crate::domain::{
    event::{
        Event,
        order::{Order, Rank},
    },
    gate::{Change, Deploy, Gate},
    record::{
        Record,
        head::{Head, HeadId, Stage},
        summary::{HeadSummary, Summary},
        sync::KnownValues,
    },
    site::condition::Mark,
    time::Millis,
    versions::{
        LastEvent, Versions,
        claims::Fate,
        inherited::{EqualCopy, Inherited, Standing},
        version::{Rollback, Version, VersionCause},
    },
};

/// In those formats, a head that no event had made had a rank whose replay count was at least this.
const FIRST_WITHOUT_EVENT: u32 = 1 << 31;

#[derive(Deserialize)]
struct EarlierHead {
    event: StoredEvent,
    stage: EarlierStage,
    give_up_at: i64,
    catch_up_until: i64,
    reported: Option<u64>,
    setbacks: u32,
    paused_until: Option<i64>,
    #[serde(default)]
    result_begun: bool,
    /// Where the content was once its event had expired.
    kept: Option<String>,
    /// Set if the head was a stored copy.
    followed: Option<Followed>,
    #[serde(default)]
    upkeep: StoredUpkeep,
}

#[derive(Deserialize)]
struct Followed {
    basis: u64,
}

#[derive(Deserialize)]
enum EarlierStage {
    /// The head could never be wanted again.
    Retired,
    #[serde(untagged)]
    Other(StoredStage),
}

#[derive(Deserialize)]
struct EarlierSummary {
    rank: Option<StoredRank>,
    #[serde(default)]
    open: bool,
    content: Option<EarlierContent>,
}

#[derive(Default, Deserialize)]
struct EarlierContent {
    revision: String,
    named_sum: u64,
    stale_pods: u32,
}

fn is_an_events(rank: Rank) -> bool {
    rank.replay < FIRST_WITHOUT_EVENT
}

/// The rank of the newest event that had taken over, when the head had `rank`.
fn last_rank(rank: Rank) -> Option<Rank> {
    (rank.order != Order::default()).then_some(if is_an_events(rank) { rank } else { Rank { replay: 0, ..rank } })
}

fn mark(event: &Event) -> Mark {
    match event.overrides.filter(|_| !is_an_events(event.rank)) {
        Some(order) => Mark { order, head: order, overrides: None, ..Mark::of(event) },
        None => Mark::of(event),
    }
}

fn standing(event: &Event) -> Standing {
    Standing::Event { commit: event.commit.clone(), identity: event.decofile_identity.clone() }
}

pub fn record(json: &str) -> Result<Record, Unreadable> {
    let (earlier, mut record) = serde_json::from_str::<StoredRecord<EarlierHead>>(json)?.split()?;
    record.values = KnownValues::default();
    let hold_spares = serde_json::from_str::<serde_json::Value>(json)?
        .pointer("/gate/holding/hold/unwanted")
        .and_then(|rank| rank.as_str()?.parse::<Rank>().ok());
    if let Some(earlier) = earlier {
        migrate_head(earlier, hold_spares, &mut record)?;
    }
    let Gate { stopped, canary, .. } = &mut record.gate;
    for change in stopped.iter_mut().map(|it| &mut it.change).chain(canary.iter_mut().map(|it| &mut it.change)) {
        if let Some(copy) = change.event().filter(|event| !is_an_events(event.rank)) {
            *change = Change::Deploy(Deploy {
                commit: copy.commit.clone(),
                revision: copy.revision.clone(),
                mark: mark(copy),
            });
        }
    }
    Ok(record)
}

/// `hold_spares` is the rank of a head that was no longer wanted when the hold came, and that the hold therefore does
/// not keep wanted.
fn migrate_head(earlier: EarlierHead, hold_spares: Option<Rank>, record: &mut Record) -> Result<(), Unreadable> {
    let mut event = Event::from(earlier.event);
    if event.details.restores.is_some() {
        let rollback = Rollback { restores: event.revision.clone(), is_chosen: true, ..Rollback::default() };
        Arc::make_mut(&mut event.details).rollback = Some(rollback);
    }
    let gate = &record.gate;
    let (stage, inherited) = match earlier.stage {
        EarlierStage::Retired => (Stage::Finished, Inherited::default()),
        EarlierStage::Other(stage) => {
            let own = earlier.followed.as_ref().map_or_else(|| standing(&event), |it| Standing::StoredCopy(it.basis));
            let hold = gate.holds.hold.iter().filter(|_| hold_spares != Some(event.rank));
            let changes = gate.stopped.iter().map(|it| &it.change).chain(gate.canary.iter().map(|it| &it.change));
            let kept_by = (hold.map(|hold| Standing::Held(hold.deployment_id.clone())))
                .chain(changes.filter_map(|change| Some(standing(change.event()?))))
                .collect();
            (stage.try_into()?, Inherited { own: Some(own), kept_by })
        }
    };
    // Every worker that opens the record must come to the same number.
    let version = Version { number: event.published_at.0.try_into().unwrap_or(0), ..Version::of(&event) };
    let version = match earlier.followed {
        Some(_) => Version { cause: VersionCause::Deploy, publish: None, ..version },
        // A head without a Decofile's UID was what a pod served when the guard stopped a publish.
        None if event.decofile_identity.uid.is_empty() => {
            Version { cause: VersionCause::Found, publish: None, ..version }
        }
        None => version,
    };
    let latest_tied = (version.publish.is_some() && event.is_tied()).then_some(event.rank.order);
    let last_event = |rank| LastEvent { rank, stored_at: event.published_at, latest_tied, made_version: true };
    let equal_copy = inherited.own.clone().filter(|_| earlier.kept.as_deref() == Some("stored"));
    record.versions = Versions {
        last_event: last_rank(event.rank).map(last_event),
        unsaved: vec![version.clone()],
        inherited: Some(inherited),
        lacks_history: true,
        equal_copy: equal_copy.map(|standing| EqualCopy { revision: version.revision.clone(), standing }),
        ..Versions::default()
    };
    let stopped = gate.stopped.as_ref().and_then(|stopped| stopped.change.event()).map(Arc::as_ref);
    for judged in [Some(&event), stopped].into_iter().flatten().filter(|event| is_an_events(event.rank)) {
        record.versions.note(judged, Fate::Settled(judged.published_at), judged.published_at);
    }
    record.head = Some(Head {
        version,
        mark: mark(&event),
        event: is_an_events(event.rank).then(|| Arc::new(event)),
        source: None,
        outline: None,
        routes_before: None,
        file_revision: None,
        stage,
        result_begun: earlier.result_begun,
        give_up_at: Millis(earlier.give_up_at),
        catch_up_until: Millis(earlier.catch_up_until),
        reported: earlier.reported,
        times_blocked: earlier.setbacks,
        paused_until: earlier.paused_until.map(Millis),
        upkeep: earlier.upkeep.into(),
    });
    Ok(())
}

/// The summary says that the stored copy is unread and the head unsaved, so the workers soon rewrite the record.
pub fn summary(json: &str) -> Result<Summary, Unreadable> {
    let EarlierSummary { rank, open, content } = serde_json::from_str(json)?;
    let EarlierContent { revision, named_sum, stale_pods } = content.unwrap_or_default();
    Ok(Summary {
        last_event: rank.as_ref().and_then(|rank| last_rank(rank.0)),
        unsaved: rank.is_some().into(),
        head: rank.map(|_| HeadSummary { id: HeadId::default(), is_open: open, revision, named_sum, stale_pods }),
        ..serde_json::from_str::<StoredSummary>(json)?.into()
    })
}
