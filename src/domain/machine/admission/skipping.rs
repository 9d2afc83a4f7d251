//! An event whose Decofile is missing: it waits for the Decofile, unless the site is placed in other clusters.

use std::time::Duration;

use super::{Candidate, State, Transition};
use crate::domain::{
    event::{Event, Origin, blocker::Blocker, reason::Reason, report::EventReport},
    machine::{
        context::Context,
        effect::{Disposition, Failure, Request, Response, SitePlacement},
        gate_update::GateUpdate,
        update::Update,
    },
};

/// A cluster that has only just been given the Decofile needs this long to record the site.
const RECORDED_WITHIN: Duration = Duration::from_secs(2);
const SOON: Duration = Duration::from_millis(200);

pub enum Skipping {
    ReadingPlacement(Blocker),
    Keeping,
}

impl Skipping {
    pub(super) fn start(missing: Blocker, cx: &mut Context) -> Transition {
        cx.request(Request::ReadPlacement);
        Transition::To(State::Skipping(Self::ReadingPlacement(missing)))
    }

    pub(super) fn resume(
        self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let now = cx.now.server;
        Ok(match (self, response) {
            (Self::ReadingPlacement(_), Response::Placement(SitePlacement::Elsewhere)) => {
                // This run gets its final result now, so a Decofile that appears after all is given the next run.
                let event = candidate.event.clone();
                let next = Event { rank: event.rank.next_replay(), letter: None, origin: Origin::Skipped, ..event };
                let keep = GateUpdate::KeepSkipped(Box::new(next), now + cx.config.policy.decofile_wait);
                cx.update_record(Update::Gate(Box::new(keep)));
                Transition::To(State::Skipping(Self::Keeping))
            }
            (Self::ReadingPlacement(_), Response::Placement(SitePlacement::Unknown))
                if now < candidate.place.at + RECORDED_WITHIN =>
            {
                Transition::Done(Disposition::Redeliver(SOON))
            }
            (Self::ReadingPlacement(missing), Response::Placement(_)) => candidate.reject(missing, cx),
            (Self::Keeping, Response::Updated(_)) => {
                let message = "the site is in other clusters, and this one has no Decofile in its namespace";
                candidate.reject(EventReport::ended(Reason::NotInCluster, message), cx)
            }
            _ => return Err(Failure::wrong_response()),
        })
    }
}
