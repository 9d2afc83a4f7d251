//! The changes to a record's [`crate::domain::gate::Gate`]. Like every update, each is safe to apply again.

use std::sync::Arc;

use crate::domain::{
    event::{Event, order::Rank},
    gate::{
        Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict, UnprovenPod},
        hold::HoldRequest,
    },
    record::{
        Record,
        head::{Head, Stage},
        unconfirmed::UnconfirmedSend,
    },
    site::decofile::Decofile,
    time::Millis,
};

#[derive(Debug)]
pub enum GateUpdate {
    Request(HoldRequest, Option<Arc<Decofile>>),
    /// Lists an event as one that waits for a release.
    Wait(Arc<Event>),
    /// That event's content has been copied, if it has any of its own.
    Keep(Box<Event>),
    ForgetKept(Rank),

    Stop(Stopped, Option<Adoption>),
    /// Asks for this canary, unless another must go first.
    BeginCanary(Canary, Option<Adoption>),
    /// Notes the pod before it is sent anything, so that any later owner can take the content back.
    CanarySent {
        event: Arc<Event>,
        pod: UnprovenPod,
        lease_id: u64,
    },
    /// `unchanged` is a pod that has turned out not to have the content.
    ConcludeCanary {
        event: Arc<Event>,
        verdict: CanaryVerdict,
        until: Millis,
        unchanged: Option<String>,
    },
    /// Removes the canary if it is still as it was seen.
    ForgetCanary(Box<Canary>),
    /// The pods with these UIDs have the head, or are gone.
    Proven(Vec<String>),
}

/// A baseline that is not the record's head, and is to become it.
#[derive(Debug)]
pub struct Adoption {
    pub head: Box<Head>,
    pub replaces: Option<Rank>,
}

impl GateUpdate {
    pub fn apply(&self, record: &mut Record, now: Millis) {
        let gate = &mut record.gate;
        match self {
            Self::Request(request, decofile) => apply_request(record, request, decofile.as_deref(), now),
            Self::Wait(event) => gate.holds.add(event),
            Self::Keep(event) => (gate.holds.kept, gate.holds.has_object) = (Some(event.clone()), true),
            Self::ForgetKept(rank) => drop(gate.holds.kept.take_if(|kept| kept.rank == *rank)),
            Self::Stop(stopped, adoption) => {
                gate.canary.take_if(|canary| canary.event.is_same_as(&stopped.event));
                let is_newest =
                    |other: &Stopped| other.event.rank < stopped.event.rank || stopped.event.rank.is_followed();
                if is_above_head(&stopped.event, record) && record.gate.stopped.as_ref().is_none_or(is_newest) {
                    record.gate.stopped = Some(stopped.clone());
                    pin(record, adoption.as_ref(), now);
                }
            }
            Self::BeginCanary(canary, adoption) => {
                let gives_way = |other: &Canary| match other.stage {
                    CanaryStage::Requested => other.until <= now || other.event.rank < canary.event.rank,
                    CanaryStage::Sent(_) => false,
                    CanaryStage::Concluded(_) => other.until <= now,
                };
                if gate.canary.as_ref().is_none_or(gives_way) && is_above_head(&canary.event, record) {
                    record.gate.canary = Some(canary.clone());
                    pin(record, adoption.as_ref(), now);
                }
            }
            Self::CanarySent { event, pod, lease_id } => {
                if record.is_owned_by(*lease_id)
                    && let Some(canary) = &mut record.gate.canary
                    && canary.event.is_same_as(event)
                    && canary.stage == CanaryStage::Requested
                {
                    canary.stage = CanaryStage::Sent(pod.uid.clone());
                    record.gate.unproven.retain(|other| other.uid != pod.uid);
                    record.gate.unproven.push(pod.clone());
                    UnconfirmedSend::add(&mut record.sending, UnconfirmedSend::about(&event.revision));
                }
            }
            Self::ConcludeCanary { event, verdict, until, unchanged } => {
                let accepted = if let CanaryVerdict::Accepted { pod, .. } = verdict { pod } else { &None };
                gate.unproven.retain(|pod| ![unchanged, accepted].iter().any(|uid| uid.as_ref() == Some(&pod.uid)));
                let canary = gate.canary.as_mut().filter(|canary| canary.event.is_same_as(event));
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

/// A followed copy has no place of its own among the events.
fn is_above_head(event: &Event, record: &Record) -> bool {
    event.rank.is_followed() || record.rank() < Some(event.rank)
}

fn pin(record: &mut Record, adoption: Option<&Adoption>, now: Millis) {
    if let Some(Adoption { head, replaces }) = adoption
        && record.rank() == *replaces
        && record.head.as_ref().is_none_or(Head::has_result)
    {
        record.replace_head(Head::clone(head), now);
    }
    record.gate.revives_head = true;
    record.wake_owner(now);
}

fn apply_request(record: &mut Record, request: &HoldRequest, decofile: Option<&Decofile>, now: Millis) {
    // A cluster that does not have the site needs no record of it.
    let is_pointless = decofile.is_none() && (!request.release || record.gate.holds.hold.is_none());
    if is_pointless || !record.gate.holds.is_news(request) {
        return;
    }
    let mut hold = record.gate.holds.in_force(Some(request), decofile);
    if let Some((new, decofile)) = hold.as_mut().filter(|hold| hold.since == request.place).zip(decofile) {
        // The Decofile may have changed while the request was on its way. Its time has whole seconds.
        let changed_since = decofile.spec_changed_at.is_some_and(|at| at.0 >= request.place.at.0 / 1000 * 1000);
        let was_wanted = |head: &Head| {
            let was_left = head.stage == Stage::Obsolete || head.upkeep.set_aside;
            record.wants_head(decofile) || (changed_since && !was_left)
        };
        new.unwanted = record.head.as_ref().filter(|head| !was_wanted(head)).map(|head| head.event.rank);
        if new.unwanted.is_none() {
            pin(record, None, now);
        }
    }
    (record.gate.holds.hold, record.gate.holds.applied) = (hold, Some(request.place));
}
