//! The changes to a record that make versions, or bear on the next one. Like every update, each is safe to apply again.

use std::sync::Arc;

use super::update::Applied;
use crate::domain::{
    event::{Event, order::Rank, reason::Reason},
    gate::{Change, bake::Bake},
    machine::Duration,
    record::{
        Record,
        head::{Head, HeadId, Stage},
        lease::Lease,
    },
    site::decofile::Decofile,
    time::Millis,
    versions::{Versions, claims::Fate, stack::Placement, stored_copy::StoredCopy, version::Version},
};

#[derive(Debug)]
pub enum VersionUpdate {
    /// Makes the head's event the newest version unless it is superseded, and takes the lease too if that is free.
    TakeOver {
        head: Box<Head>,
        placement: Placement,
        lease: Option<Lease>,
        /// The rank of an earlier head whose dead letter has been completed, or will be without the record.
        letter_is_safe: Option<Rank>,
        /// The Decofile as it was when the event was admitted.
        decofile: Arc<Decofile>,
        /// The record that the event was judged by. See [`needs_new_judgement`].
        judged_by: Arc<Record>,
        /// Set if a later wave waits for this cluster.
        bake: Option<Box<Bake>>,
    },
    /// Accepts a rollback of content that this cluster never had. The rollback supersedes the waiting changes, and
    /// makes no version.
    DropWaiting { event: Arc<Event>, judged_by: Arc<Record> },
    /// Takes in a Decofile and, if it is current, its stored copy.
    See(Box<Sight>),
    /// Notes why this Decofile's stored copy cannot be taken in.
    CannotRead(Arc<Decofile>, String),
    /// Makes the stored copy that was seen the first version, or the first after an outdated one.
    Found(Box<Sight>, Box<Head>),
    /// Makes the stored copy a version, if it still waits for that and the guard's baseline is still the newest.
    Deploy { head: Box<Head>, baseline: Option<HeadId> },
    /// Notes that the versions up to the head `seen` have been checked against the rollouts with this `checksum`, and
    /// withdraws those that have failed. `head` is set if the newest is among them.
    CheckedRollouts { checksum: u64, seen: Option<HeadId>, rewritten: Vec<Version>, head: Option<Box<Head>> },
}

/// What one look at a Decofile has shown.
#[derive(Debug)]
pub struct Sight {
    pub decofile: Arc<Decofile>,
    pub copy: Option<StoredCopy>,
    /// The record as it was before the look. The look counts only if the head and the stored copy are unchanged since.
    pub before: Arc<Record>,
    /// The condition was not written under the Decofile's present spec.
    pub condition_is_old: bool,
}

/// How an event stands that has not become a version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The event waits for its Decofile, and may never be delivered. So older events do not give way to it.
    WaitsForDecofile,
    /// The event waits for an earlier wave.
    AwaitsWave,
    /// The event waits for a release.
    Held,
    /// The event waits for its canary, or for another try.
    Waits,
    /// The event is about to get a final result with this reason.
    Ends(Reason),
}

impl VersionUpdate {
    pub fn apply(&self, record: &mut Record, now: Millis) -> Applied {
        match self {
            Self::TakeOver { head, placement, lease, letter_is_safe, decofile, judged_by, bake } => {
                let may_pass = |event: &&Arc<Event>| {
                    may_take_over(event, record, *letter_is_safe) && !needs_new_judgement(event, judged_by, record)
                };
                let Some(event) = head.event.as_ref().filter(may_pass) else {
                    return Applied::default();
                };
                let (displaced, top) = (displaced(record), record.newest_version().cloned());
                let mut head = Head::clone(head);
                head.version.is_proven |= *placement != Placement::OnTop || repeats_proven_content(event, record, now);
                record.replace_head(head, *placement, now);
                // A replay of the newest version accepts no new content, so the guard must go on remembering rollbacks.
                if record.newest_version().map(|new| new.number) == top.as_ref().map(|top| top.number) {
                    record.versions.accept_replay(event);
                    record.gate.replay_bake(event.rank);
                } else {
                    record.versions.accept(event, top.as_ref(), true, now);
                    let replaced = top.filter(|top| top.has_content(&event.revision, event.value));
                    record
                        .gate
                        .replace_bakes(bake.as_deref().cloned(), replaced.and_then(|top| top.unproven_publish()));
                }
                record.gate.holds.hold.take_if(|hold| !hold.is_on(decofile));
                record.gate.pass(&Change::Publish(event.clone()));
                let leased = lease.and_then(|lease| record.take_lease(lease, None)).map(Box::new);
                Applied { took_over: true, displaced, leased }
            }
            Self::DropWaiting { event, judged_by } if !needs_new_judgement(event, judged_by, record) => {
                let is_newest = record.versions.supersede(event, record.head.as_ref()).is_none();
                if is_newest && record.versions.last_rank() != Some(event.rank) {
                    record.versions.accept(event, None, false, now);
                    record.gate.pass(&Change::Publish(event.clone()));
                    record.wake_owner(now);
                }
                Applied { took_over: is_newest, ..Applied::default() }
            }
            Self::See(sight) if sight.is_news_to(record) => {
                see(sight, record, now);
                Applied::default()
            }
            Self::CannotRead(decofile, cause) => {
                record.versions.fail_to_read(decofile, cause, record.head.is_some(), now);
                Applied::default()
            }
            Self::Found(sight, head) if sight.is_news_to(record) && may_be_replaced(record) => {
                let displaced = displaced(record);
                find(sight, head, record, now);
                Applied { took_over: true, displaced, leased: None }
            }
            Self::Deploy { head, baseline } => {
                let is_free = |copy: &&StoredCopy| !record.gate.holds.stop_deploy(copy);
                let copy = record.versions.waiting_deploy().filter(is_free);
                if !(copy.is_some_and(|copy| Some(copy.value) == head.version.value)
                    && record.head_id() == *baseline
                    && may_be_replaced(record))
                {
                    return Applied::default();
                }
                let (displaced, top) = (displaced(record), record.newest_version().cloned());
                record.replace_head(Head::clone(head), Placement::OnTop, now);
                record.versions.accept_deploy(top.as_ref(), now);
                record.gate.replace_bakes(None, None);
                record.gate.stopped = None;
                record.gate.forget_deploy();
                Applied { took_over: true, displaced, leased: None }
            }
            Self::CheckedRollouts { checksum, seen, rewritten, head }
                if record.head_id() == *seen && (head.is_none() || may_be_replaced(record)) =>
            {
                let displaced = displaced(record).filter(|_| head.is_some());
                withdraw(rewritten, head.as_deref(), record, now);
                record.gate.rollouts_checked = *checksum;
                Applied { took_over: true, displaced, leased: None }
            }
            Self::DropWaiting { .. } | Self::See(_) | Self::Found(..) | Self::CheckedRollouts { .. } => {
                Applied::default()
            }
        }
    }
}

impl Sight {
    fn is_news_to(&self, record: &Record) -> bool {
        let fingerprint = |record: &Record| record.versions.stored_copy.as_ref().map(|copy| copy.fingerprint);
        record.head_id() == self.before.head_id() && fingerprint(record) == fingerprint(&self.before)
    }
}

fn may_take_over(event: &Event, record: &Record, letter_is_safe: Option<Rank>) -> bool {
    let is_newest =
        record.versions.supersede(event, record.head.as_ref()).is_none() && record.head_of(event.rank).is_none();
    is_newest && (may_be_replaced(record) || record.head.as_ref().and_then(Head::rank) == letter_is_safe)
}

/// Whether `record` has changed since it was `judged_by` in a way that may change what becomes of `event`.
///
/// An older publish that has passed meanwhile does not count for another publish, or a burst would never end. A site's
/// first version does count, since the guard had no baseline before.
pub fn needs_new_judgement(event: &Event, judged_by: &Record, record: &Record) -> bool {
    let (before, now) = (&judged_by.versions, &record.versions);
    let has_other_stack = event.details.rollback.is_some() && judged_by.head_id() != record.head_id();
    let has_new_rollback = now.undone.iter().any(|rollback| !before.undone.contains(rollback));
    let has_new_hold = !judged_by.gate.holds.is_held() && record.gate.holds.is_held();
    let has_withdrawal =
        judged_by.head_id() != record.head_id() && record.newest_version().is_some_and(|top| top.withdrawal.is_some());
    let has_new_baseline = before.deployed_at != now.deployed_at || (judged_by.head.is_none() && record.head.is_some());
    has_other_stack || has_new_rollback || has_withdrawal || has_new_hold || has_new_baseline
}

/// A head's dead letter must be completed first, or it would be lost with the head.
fn may_be_replaced(record: &Record) -> bool {
    !record.head.as_ref().is_some_and(|head| matches!(head.stage, Stage::DeadLetterPending(_)))
}

/// The event that whoever replaces the head must end as superseded.
fn displaced(record: &Record) -> Option<Arc<Event>> {
    // If an owner that has begun the result dies first, the event is delivered again and finds that it is superseded.
    let is_being_ended = |head: &Head| head.result_begun && record.lease.is_some();
    record.head.as_ref().filter(|head| head.is_open() && !is_being_ended(head))?.event.clone()
}

/// Whether `event` brings content that pods have served for so long that no failure in another cluster should take it
/// away.
fn repeats_proven_content(event: &Event, record: &Record, now: Millis) -> bool {
    const PROVEN_AFTER: Duration = Duration::from_secs(3600);
    let is_proven = |top: &Version| {
        top.unproven_publish().is_none()
            || (now.since(top.at) > PROVEN_AFTER && record.gate.open_bake_of(top).is_none())
    };
    record.newest_version().is_some_and(|top| top.has_content(&event.revision, event.value) && is_proven(top))
}

fn withdraw(rewritten: &[Version], new_head: Option<&Head>, record: &mut Record, now: Millis) {
    for version in rewritten {
        record.versions.list_unsaved(version.clone());
        if let Some(head) = record.head.as_mut().filter(|head| head.version.number == version.number) {
            head.version.below = version.below;
        }
        let Some(order) = version.unproven_publish().filter(|_| version.withdrawn.is_some()) else { continue };
        record.gate.bakes.retain(|bake| bake.rank.order != order || !bake.is_open());
        // A forced replay may make the version again, and must not take itself for one that a deploy has replaced.
        if let Some(last) = record.versions.last_event.as_mut().filter(|last| last.rank.order == order) {
            last.made_version = false;
        }
    }
    if let Some(head) = new_head {
        record.replace_head(head.clone(), Placement::Above(head.version.below), now);
        // A trial was judged against the withdrawn content, and its pod must go back with the others.
        record.gate.canary = None;
    }
}

fn see(Sight { decofile, copy, condition_is_old, .. }: &Sight, record: &mut Record, now: Millis) {
    let before = record.versions.clone();
    record.gate.holds.hold.take_if(|hold| !hold.is_on(decofile));
    let mut copy = copy.clone();
    if let Some(copy) = &mut copy
        && let Some(inherited) = record.versions.inherited.take()
    {
        copy.is_judged = !inherited.has_held_deploy(decofile);
    }
    record.versions.see(decofile, copy, now);
    let value = |versions: &Versions| versions.stored_copy.as_ref().map(|copy| copy.value);
    let has_changed = value(&before).is_some_and(|before| Some(before) != value(&record.versions));
    match record.versions.waiting_deploy() {
        _ if !has_changed => {}
        // The condition goes on saying that a deploy was stopped, until the next one has been judged.
        Some(_) => record.gate.forget_deploys_canary(),
        None => record.gate.forget_deploy(),
    }
    // What was seen may end a pause of the repairs, and pods may have loaded a new copy.
    let needs_owner = has_changed || *condition_is_old || record.due_at.is_some() || record.lease.is_some();
    if needs_owner && record.versions.stored_copy != before.stored_copy {
        record.wake_owner(now);
    }
}

fn find(Sight { decofile, copy, .. }: &Sight, head: &Head, record: &mut Record, now: Millis) {
    let versions = &mut record.versions;
    // An earlier release's head was outdated by a deploy, and a restored record by events that it knows nothing of.
    let deployed_at = if versions.inherited.is_some() { decofile.changed_at() } else { decofile.created_at };
    let is_restored = record.head.is_some() && versions.inherited.is_none();
    // What lay between a restored record's versions and the found one is unknown, so a rollback must not go there.
    let placement = if is_restored { Placement::Above(None) } else { Placement::OnTop };
    if is_restored {
        (versions.last_event, versions.undone, versions.claims) = Default::default();
    }
    (versions.stored_copy, versions.deployed_at) = (None, deployed_at);
    versions.see(decofile, copy.clone().map(|copy| StoredCopy { is_judged: true, ..copy }), now);
    record.gate.holds.hold.take_if(|hold| !hold.is_on(decofile));
    record.gate.stopped = None;
    record.replace_head(head.clone(), placement, now);
    record.gate.replace_bakes(None, None);
    record.versions.has_stopped_nothing = true;
}

/// Notes how an event stands, for the stored copies that it claims and for the events that give way to it.
pub fn note_event(event: &Event, standing: Standing, record: &mut Record, now: Millis) {
    // Another worker may have been given the same event, and have made it the head.
    if record.head.as_ref().is_some_and(|head| head.is_of(event)) {
        return;
    }
    let was_only_watched = record.is_only_watched();
    let is_passed = record.versions.last_rank() > Some(event.rank);
    match standing {
        Standing::Ends(Reason::Superseded) if is_passed || event.details.wave.is_none() => {
            record.versions.note_superseded(event, now);
        }
        // Only events have waves, so the stored copy must not bring as a deploy what the waves have not let through.
        Standing::Ends(reason)
            if reason.is_the_guards() || reason == Reason::StoppedElsewhere || event.details.wave.is_some() =>
        {
            record.versions.note(event, Fate::Settled(now), now);
        }
        Standing::Ends(_) => record.versions.note(event, Fate::GaveUp(now), now),
        _ if is_passed => return,
        _ => record.versions.note(event, Fate::Open, now),
    }
    // An event that nothing has stopped will most likely replace a found version. Sending that version meanwhile could
    // only take pods back to older content.
    record.versions.has_stopped_nothing &=
        matches!(standing, Standing::WaitsForDecofile | Standing::Waits | Standing::Ends(Reason::Superseded));
    let awaited_before = record.gate.awaited_wave;
    record.gate.awaited_wave = match standing {
        Standing::AwaitsWave => awaited_before.max(Some(event.rank)),
        _ => awaited_before.filter(|awaited| *awaited != event.rank),
    };
    let may_be_held = matches!(standing, Standing::Held | Standing::Waits);
    record.gate.holds.waiting.retain(|held| held.rank != event.rank || may_be_held);
    let has_ended = matches!(standing, Standing::Ends(_));
    let canary =
        record.gate.canary.take_if(|it| has_ended && it.change.event().is_some_and(|own| own.rank == event.rank));
    // Waiting for a wave ends any pause of the repairs.
    let begins_to_wait = awaited_before.is_none() && record.gate.awaited_wave.is_some();
    if canary.is_some() || begins_to_wait || (was_only_watched && !record.is_only_watched()) {
        record.wake_owner(now);
    }
}
