//! The changes to a record's [`crate::domain::gate::Gate`]. Like every update, each is safe to apply again.

use std::sync::Arc;

use super::version_update::{Standing, note_event};
use crate::domain::{
    event::{Event, order::Rank},
    gate::{
        Change, Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict, UnprovenPod},
        hold::HoldRequest,
    },
    record::{Record, unconfirmed::UnconfirmedSend},
    site::decofile::Decofile,
    time::Millis,
};

#[derive(Debug)]
pub enum GateUpdate {
    Request(HoldRequest, Option<Arc<Decofile>>),
    /// Lists an event as one that waits for a release.
    Wait(Arc<Event>),
    /// The content of an event that waits has been saved, if the event has any of its own.
    Keep(Box<Event>),
    ForgetKept(Rank),

    Stop(Stopped),
    /// Asks for this canary, unless another must go first.
    BeginCanary(Canary),
    /// Notes the pod before it is sent anything, so that any later owner can take the content back.
    CanarySent {
        change: Change,
        pod: UnprovenPod,
        lease_id: u64,
    },
    /// `unchanged` is a pod that has turned out not to have the content.
    ConcludeCanary {
        change: Change,
        verdict: CanaryVerdict,
        until: Millis,
        unchanged: Option<String>,
    },
    /// Removes the canary if it is still as it was seen.
    ForgetCanary(Box<Canary>),
    /// The pods with these UIDs have the head, or are gone.
    Proven(Vec<String>),
}

impl GateUpdate {
    pub fn apply(&self, record: &mut Record, now: Millis) {
        let gate = &mut record.gate;
        match self {
            Self::Request(request, decofile) => apply_request(record, request, decofile.as_deref(), now),
            Self::Wait(event) => gate.holds.add(event),
            Self::Keep(event) => gate.holds.kept = Some(event.clone()),
            Self::ForgetKept(rank) => {
                gate.holds.kept.take_if(|kept| kept.rank == *rank);
            }
            Self::Stop(stopped) => stop(stopped, record, now),
            Self::BeginCanary(canary) => begin_canary(canary, record, now),
            Self::CanarySent { change, pod, lease_id } => {
                if record.is_owned_by(*lease_id)
                    && let Some(canary) = &mut record.gate.canary
                    && canary.change.is_same_as(change)
                    && canary.stage == CanaryStage::Requested
                {
                    canary.stage = CanaryStage::Sent(pod.uid.clone());
                    record.gate.unproven.retain(|other| other.uid != pod.uid);
                    record.gate.unproven.push(pod.clone());
                    UnconfirmedSend::add(&mut record.sending, UnconfirmedSend::about(&change.address().revision));
                }
            }
            Self::ConcludeCanary { change, verdict, until, unchanged } => {
                let canary = gate.canary.as_mut().filter(|canary| canary.change.is_same_as(change));
                // A pod on which the content has passed stays unproven, since the content may yet fail to become a version.
                gate.unproven.retain(|pod| unchanged.as_ref() != Some(&pod.uid));
                if let Some(canary) = canary.filter(|canary| !matches!(canary.stage, CanaryStage::Concluded(_))) {
                    (canary.stage, canary.until) = (CanaryStage::Concluded(verdict.clone()), *until);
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

/// Whether `change` could still become the newest version.
fn is_waiting(change: &Change, record: &Record) -> bool {
    match change {
        Change::Publish(event) => record.versions.last_rank() < Some(event.rank),
        Change::Deploy(deploy) => record.versions.waiting_deploy().is_some_and(|copy| copy.revision == deploy.revision),
    }
}

fn stop(stopped: &Stopped, record: &mut Record, now: Millis) {
    record.gate.canary.take_if(|canary| canary.change.is_same_as(&stopped.change));
    if !is_waiting(&stopped.change, record) {
        return;
    }
    match (&stopped.change, &mut record.versions.stored_copy) {
        (Change::Publish(event), _) => note_event(event, Standing::Ends(stopped.reason), record, now),
        (Change::Deploy(_), Some(copy)) => copy.is_judged = true,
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
    if record.gate.canary.as_ref().is_none_or(gives_way) {
        record.gate.canary = Some(canary.clone());
        record.wake_owner(now);
    }
}

fn apply_request(record: &mut Record, request: &HoldRequest, decofile: Option<&Decofile>, now: Millis) {
    let holds = &mut record.gate.holds;
    // A cluster that does not have the site needs no record of it.
    let is_pointless = decofile.is_none() && (!request.release || holds.hold.is_none());
    if is_pointless || !holds.is_news(request) {
        return;
    }
    (holds.hold, holds.applied) = (holds.in_force(Some(request), decofile), Some(request.place));
    // A hold ends any pause of the repairs.
    if holds.hold.is_some() {
        record.wake_owner(now);
    }
}
