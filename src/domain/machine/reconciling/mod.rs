//! Bringing a target's record in line with the [`Controls`], when no event does.
//!
//! A worker does this whenever its watches show a difference, so a crash at any step only repeats the work.

use super::{
    context::{Context, Step},
    effect::{Failure, Notice, Request, Response},
    gate_update::GateUpdate,
    update::{Update, Updated},
};
use crate::domain::{
    event::Event,
    gate::{controls::Controls, hold::Holds},
};

pub enum Reconciling {
    ReadingControls,
    CopyingHolds,
    /// This many of the events that waited for a release have yet to be asked for.
    Waking(usize),
    ClaimingKept,
}

/// A reconcile ends with the kept event, if this worker is to take that up.
type Transition = Step<Reconciling, Option<Box<Event>>>;

impl Reconciling {
    pub fn start(cx: &mut Context) -> Self {
        cx.request(Request::ReadControls);
        Self::ReadingControls
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            (Self::ReadingControls, Response::Controls(Controls { wide_holds, .. })) => {
                update(GateUpdate::Cover(wide_holds), cx);
                Step::Next(Self::CopyingHolds)
            }
            (Self::CopyingHolds, Response::Updated(Updated { before, record, .. })) => {
                let (before, holds) = (&before.gate.holds, &record.gate.holds);
                if let Some(hold) = before.hold.clone().filter(|_| holds.hold.is_none()) {
                    cx.notice(Notice::HoldRanOut(hold));
                }
                Self::after_waking(if before.is_held() { wake_released(holds, cx) } else { 0 }, cx)
            }
            (Self::Waking(left), Response::Done) => Self::after_waking(left - 1, cx),
            (Self::ClaimingKept, Response::Updated(Updated { before, record, .. })) => {
                Step::Done(record.gate.holds.kept.clone().filter(|_| before != record))
            }
            _ => return Err(Failure::wrong_response()),
        })
    }

    fn after_waking(left: usize, cx: &mut Context) -> Transition {
        if left > 0 {
            return Step::Next(Self::Waking(left));
        }
        update(GateUpdate::ClaimKept(cx.config.ack_wait), cx);
        Step::Next(Self::ClaimingKept)
    }
}

/// Unless a hold is left, this asks NATS for the events that waited, the newest first. Gives the number of requests.
pub fn wake_released(holds: &Holds, cx: &mut Context) -> usize {
    let released = holds.waiting.iter().rev().filter(|_| !holds.is_held());
    released.map(|held| cx.request(Request::Redeliver(held.ack_address.clone()))).count()
}

fn update(update: GateUpdate, cx: &mut Context) {
    cx.update_record(Update::Gate(Box::new(update)));
}
