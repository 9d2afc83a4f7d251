//! The changes to a record's [`crate::domain::gate::Gate`]. Like every update, each is safe to apply again.

use std::{sync::Arc, time::Duration};

use super::version_update::{Standing, note_event};
use crate::domain::{
    event::{
        Event,
        order::{Order, Rank},
        reason::Reason,
    },
    gate::{
        Change, Gate, Stopped,
        bake::Bake,
        canary::{Canary, CanaryStage, CanaryVerdict, Tried, UnprovenPod},
        hold::{Hold, HoldRequest, Holds},
        pages::Check,
        rollout::standing::RolloutStage,
    },
    record::{Record, unconfirmed::UnconfirmedSend},
    site::decofile::Decofile,
    time::Millis,
};

/// A site rarely has more than one content whose canary is undecided, and each takes room in its record.
const MOST_TRIED: usize = 4;

#[derive(Debug)]
pub enum GateUpdate {
    Request(HoldRequest, Option<Arc<Decofile>>),
    /// Replaces the record's copy of the wide holds, and ends the holds that have run out.
    Cover(Vec<Hold>),
    /// Lists an event as one that waits for a release. The wide holds are copied to the record too, so that their end
    /// wakes the event.
    Wait(Arc<Event>, Vec<Hold>),
    /// Keeps a held event whose message is about to expire. Its content, if it has any of its own, has been saved.
    Keep(Box<Event>),
    /// Keeps a skipped event until this time, in case its Decofile appears.
    KeepSkipped(Box<Event>, Millis),
    ForgetKept(Rank),
    /// Sets when the kept event with this rank is next taken up.
    PostponeKept(Rank, Millis),
    /// If the kept event is due, keeps other workers from taking it up for this long.
    ClaimKept(Duration),

    Stop(Stopped),
    /// Asks for this canary, unless another must go first.
    BeginCanary(Canary),
    /// Notes the canary's pod before it is sent anything, so that any later owner can give it the head back.
    CanarySent {
        change: Change,
        pod: UnprovenPod,
        checks: Vec<Check>,
        lease_id: u64,
    },
    /// The pod with this UID has turned out not to have the content, so the canary needs another pod.
    CanaryNotSent {
        change: Change,
        uid: String,
    },
    ConcludeCanary {
        change: Change,
        verdict: CanaryVerdict,
        until: Millis,
        pod_died: bool,
    },
    /// Removes the canary if it is still as it was seen.
    ForgetCanary(Box<Canary>),
    /// The pods with these UIDs have the head, or are gone.
    Proven(Vec<String>),
    AdvanceBake(Order, RolloutStage),
    /// The other clusters have been told of these bakes.
    BakesReported(Vec<Bake>),
}

impl GateUpdate {
    pub fn apply(&self, record: &mut Record, now: Millis) {
        // A record that the janitor has removed is not made again for a hold alone.
        if matches!(self, Self::Cover(_)) && *record == Record::default() {
            return;
        }
        let gate = &mut record.gate;
        match self {
            Self::Request(request, decofile) => apply_request(record, request, decofile.as_deref(), now),

            Self::Cover(wide) => cover(record, wide, now),
            Self::Wait(event, wide) => {
                gate.holds.add(event);
                cover(record, wide, now);
            }
            Self::PostponeKept(rank, until) => {
                if gate.holds.kept.as_ref().is_some_and(|kept| kept.rank == *rank) {
                    gate.holds.kept_due_at = *until;
                }
            }
            Self::ClaimKept(length) => gate.holds.claim_kept(now + *length, now),
            Self::Keep(event) => gate.holds.keep(event, None),
            Self::KeepSkipped(event, until) => gate.holds.keep(event, Some(*until)),
            Self::ForgetKept(rank) => gate.holds.forget_kept(*rank),
            Self::AdvanceBake(order, stage) => gate.advance_bake(*order, stage),
            Self::BakesReported(bakes) => gate.note_reported(bakes),
            Self::Stop(stopped) => stop(stopped, record, now),
            Self::BeginCanary(canary) => begin_canary(canary, record, now),
            Self::CanarySent { change, pod, checks, lease_id } => {
                if record.is_owned_by(*lease_id) && note_sent(change, pod, checks, &mut record.gate, now) {
                    UnconfirmedSend::add(&mut record.sending, UnconfirmedSend::about(&change.address().revision));
                }
            }
            Self::CanaryNotSent { change, uid } => note_not_sent(change, uid, gate),
            // A pod on which the content has passed stays unproven, since the content may yet fail to become a version.
            Self::ConcludeCanary { change, verdict, until, pod_died } => {
                let is_open = |it: &&mut Canary| !matches!(it.stage, CanaryStage::Concluded(_));
                if let Some(canary) = own_canary(change, &mut gate.canary).filter(is_open) {
                    (canary.stage, canary.until) = (CanaryStage::Concluded(verdict.clone()), *until);
                    if let Some(tried) = own_tried(change, &mut gate.tried).filter(|_| *pod_died) {
                        tried.deaths = tried.deaths.saturating_add(1);
                    }
                }
            }
            Self::ForgetCanary(seen) => {
                if gate.canary.take_if(|canary| canary == &**seen).is_some() {
                    record.wake_owner(now);
                }
            }
            Self::Proven(uids) => gate.unproven.retain(|pod| !uids.contains(&pod.uid)),
        }
    }
}

fn own_canary<'a>(change: &Change, canary: &'a mut Option<Canary>) -> Option<&'a mut Canary> {
    canary.as_mut().filter(|canary| canary.change.is_same_as(change))
}

fn own_tried<'a>(change: &Change, tried: &'a mut [Tried]) -> Option<&'a mut Tried> {
    tried.iter_mut().find(|tried| tried.content.has_content_of(change.content_id()))
}

/// Notes that the canary of `change` is sent to `pod`. False if the canary no longer waits for a pod.
fn note_sent(change: &Change, pod: &UnprovenPod, checks: &[Check], gate: &mut Gate, now: Millis) -> bool {
    let Some(canary) = own_canary(change, &mut gate.canary).filter(|it| it.stage == CanaryStage::Requested) else {
        return false;
    };
    canary.stage = CanaryStage::Sent(pod.uid.clone());
    gate.unproven.retain(|other| other.uid != pod.uid);
    gate.unproven.push(pod.clone());
    match own_tried(change, &mut gate.tried) {
        Some(tried) => tried.sends = tried.sends.saturating_add(1),
        None => {
            gate.tried.drain(..gate.tried.len().saturating_sub(MOST_TRIED - 1));
            gate.tried.push(Tried {
                content: change.content_id(),
                checks: checks.into(),
                sends: 1,
                deaths: 0,
                since: now,
            });
        }
    }
    true
}

fn note_not_sent(change: &Change, uid: &str, gate: &mut Gate) {
    let was_sent = |canary: &&mut Canary| matches!(&canary.stage, CanaryStage::Sent(own) if own == uid);
    let Some(canary) = own_canary(change, &mut gate.canary).filter(was_sent) else { return };
    canary.stage = CanaryStage::Requested;
    gate.unproven.retain(|pod| pod.uid != uid);
    if let Some(tried) = own_tried(change, &mut gate.tried) {
        tried.sends = tried.sends.saturating_sub(1);
    }
    gate.tried.retain(|tried| tried.sends > 0);
}

/// Whether `change` could still become the newest version.
fn is_waiting(change: &Change, record: &Record) -> bool {
    match change {
        Change::Publish(event) => record.versions.last_rank() < Some(event.rank),
        Change::Deploy(deploy) => record.versions.waiting_deploy().is_some_and(|copy| copy.revision == deploy.revision),
    }
}

fn stop(stopped: &Stopped, record: &mut Record, now: Millis) {
    record.gate.canary.take_if(|canary| canary.change.is_same_as(&stopped.change));
    // The replay of a failed canary starts afresh, since ops may know that the page failed for another reason.
    if stopped.reason == Reason::CanaryFailed {
        record.gate.tried.retain(|tried| !tried.content.has_content_of(stopped.change.content_id()));
    }
    if !is_waiting(&stopped.change, record) {
        return;
    }
    match (&stopped.change, &mut record.versions.stored_copy) {
        (Change::Publish(event), _) => note_event(event, Standing::Ends(stopped.reason), record, now),
        (Change::Deploy(_), Some(copy)) => (copy.is_judged, record.versions.has_stopped_nothing) = (true, false),
        (Change::Deploy(_), None) => {}
    }
    if !record.gate.stopped.as_ref().is_some_and(|other| other.change.is_newer_publish_than(&stopped.change)) {
        record.gate.stopped = Some(stopped.clone());
    }
    record.wake_owner(now);
}

fn begin_canary(canary: &Canary, record: &mut Record, now: Millis) {
    if !is_waiting(&canary.change, record) {
        return;
    }
    if let Change::Publish(event) = &canary.change {
        note_event(event, Standing::Waits, record, now);
    }
    let gives_way = |other: &Canary| match other.stage {
        CanaryStage::Requested => other.until <= now || canary.change.is_newer_publish_than(&other.change),
        CanaryStage::Sent(_) => false,
        CanaryStage::Concluded(_) => other.until <= now,
    };
    if record.gate.canary.as_ref().is_none_or(gives_way) && !is_stopped_by_hold(canary, record) {
        record.gate.canary = Some(canary.clone());
        record.wake_owner(now);
    }
}

fn is_stopped_by_hold(canary: &Canary, record: &Record) -> bool {
    let holds = &record.gate.holds;
    match &canary.change {
        Change::Publish(event) => holds.is_held() && !event.details.passes_hold,
        Change::Deploy(_) => record.versions.stored_copy.as_ref().is_some_and(|copy| holds.stop_deploy(copy)),
    }
}

fn apply_request(record: &mut Record, request: &HoldRequest, decofile: Option<&Decofile>, now: Millis) {
    let holds = &record.gate.holds;
    // A cluster that does not have the site needs no record of it.
    let is_pointless = decofile.is_none() && (!request.release || holds.hold.is_none());
    if is_pointless || !holds.is_news(request) {
        return;
    }
    change_holds(record, now, |holds| {
        (holds.hold, holds.applied) = (holds.own(Some(request), decofile), Some(request.place));
    });
}

fn cover(record: &mut Record, wide: &[Hold], now: Millis) {
    change_holds(record, now, |holds| {
        holds.wide = wide.iter().filter(|hold| !hold.has_run_out(now)).cloned().collect();
        holds.hold.take_if(|hold| hold.has_run_out(now));
    });
}

fn change_holds(record: &mut Record, now: Millis, change: impl FnOnce(&mut Holds)) {
    let holds = &mut record.gate.holds;
    let was_held = holds.is_held();
    change(holds);
    match (was_held, holds.is_held()) {
        (true, false) => (holds.released_at, holds.kept_due_at) = (Some(now), Millis::default()),
        // A hold ends any pause of the repairs, and any trial.
        (false, true) => {
            record.gate.canary = record.gate.canary.take().filter(|canary| !is_stopped_by_hold(canary, record));
            record.wake_owner(now);
        }
        _ => {}
    }
}
