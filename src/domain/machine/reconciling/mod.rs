//! Bringing a target's record in line with the [`Controls`], when no event does.
//!
//! A worker does this whenever its watches show a difference, so a crash at any step only repeats the work.

mod rollouts;

use std::{sync::Arc, time::Duration};

use self::rollouts::CheckingRollouts;
use super::{
    context::{Context, Step},
    effect::{Failure, Notice, Request, Response},
    gate_update::GateUpdate,
    update::{Update, Updated},
};
use crate::domain::{
    event::{Event, blocker::Blocker},
    gate::{controls::Controls, hold::Holds, rollout::Rollouts},
    record::Record,
};

pub enum Reconciling {
    ReadingControls,
    CopyingHolds(Arc<Rollouts>),
    /// Redelivery has been requested for the events that waited for a release, and this many of the requests are still
    /// unanswered.
    Waking(usize, Arc<Record>, Arc<Rollouts>),
    CheckingRollouts(Box<CheckingRollouts>),
    ClaimingKept,
}

/// What a reconcile has come to.
pub enum Reconciled {
    Settled,
    /// This worker is to take up the event that the record has kept.
    Kept(Box<Event>),
    Later(Duration),
    Blocked(Blocker),
}

type Transition = Step<Reconciling, Reconciled>;

impl Reconciling {
    pub fn start(cx: &mut Context) -> Self {
        cx.request(Request::ReadControls);
        Self::ReadingControls
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            (Self::ReadingControls, Response::Controls(Controls { wide_holds, rollouts, .. })) => {
                update(GateUpdate::Cover(wide_holds), cx);
                Step::Next(Self::CopyingHolds(rollouts))
            }
            (Self::CopyingHolds(rollouts), Response::Updated(Updated { before, record, .. })) => {
                let (before, holds) = (&before.gate.holds, &record.gate.holds);
                if let Some(hold) = before.hold.clone().filter(|_| holds.hold.is_none()) {
                    cx.notice(Notice::HoldRanOut(hold));
                }
                let asked = if before.is_held() { wake_released(holds, cx) } else { 0 };
                Self::after_waking(asked, record, rollouts, cx)
            }
            (Self::Waking(left, record, rollouts), Response::Done) => {
                Self::after_waking(left - 1, record, rollouts, cx)
            }
            (Self::CheckingRollouts(checking), response) => checking.resume(response, cx)?,
            (Self::ClaimingKept, Response::Updated(Updated { before, record, .. })) => {
                let kept = record.gate.holds.kept.clone().filter(|_| before != record);
                Step::Done(kept.map_or(Reconciled::Settled, Reconciled::Kept))
            }
            _ => return Err(Failure::wrong_response()),
        })
    }

    fn after_waking(left: usize, record: Arc<Record>, rollouts: Arc<Rollouts>, cx: &mut Context) -> Transition {
        match left {
            0 => CheckingRollouts::start(record, rollouts, cx),
            left => Step::Next(Self::Waking(left, record, rollouts)),
        }
    }

    fn claim_kept(cx: &mut Context) -> Transition {
        update(GateUpdate::ClaimKept(cx.config.ack_wait), cx);
        Step::Next(Self::ClaimingKept)
    }
}

/// Has NATS redeliver the events that waited, the newest first, unless a hold is left. Gives the number of requests.
pub fn wake_released(holds: &Holds, cx: &mut Context) -> usize {
    let released = holds.waiting.iter().rev().filter(|_| !holds.is_held());
    released.map(|held| cx.request(Request::Redeliver(held.ack_address.clone()))).count()
}

fn update(update: GateUpdate, cx: &mut Context) {
    cx.update_record(Update::Gate(Box::new(update)));
}
