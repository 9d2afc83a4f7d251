//! A delivery that asks for a hold or a release. Such a request gets no result.

use std::time::Duration;

use super::{Candidate, State, Transition};
use crate::domain::{
    gate::hold::HoldRequest,
    machine::{
        context::Context,
        effect::{Disposition, Failure, Notice, Request, Response},
        gate_update::GateUpdate,
        reconciling::wake_released,
        update::Update,
    },
};

const AFTER_FAILED_READ: Duration = Duration::from_secs(2);

pub enum ApplyingRequest {
    ReadingDecofile(HoldRequest),
    Writing(HoldRequest),
    /// Redelivery has been requested for the events that waited, and this many of the requests are still unanswered.
    Waking(usize),
}

impl ApplyingRequest {
    pub(super) fn start(request: HoldRequest, cx: &mut Context) -> Self {
        cx.request(Request::ReadDecofile);
        Self::ReadingDecofile(request)
    }

    pub(super) fn resume(
        self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            // The delay does no harm, since each admission reads the latest request from the stream by itself.
            (Self::ReadingDecofile(_), Response::Decofile(Err(blocker))) => Transition::Done(Disposition::Redeliver(
                blocker.retry_after.unwrap_or_default().clamp(AFTER_FAILED_READ, Duration::from_secs(60)),
            )),
            (Self::ReadingDecofile(request), Response::Decofile(Ok(decofile))) => {
                cx.update_record(Update::Gate(Box::new(GateUpdate::Request(request.clone(), decofile))));
                Self::Writing(request).into()
            }
            (Self::Writing(request), response) => {
                candidate.record = response.updated()?.0;
                let holds = &candidate.record.gate.holds;
                if holds.applied != Some(request.place) {
                    return Ok(Transition::Done(Disposition::Ack));
                }
                cx.notice(Notice::HoldChanged(request));
                Self::after_waking(wake_released(holds, cx))
            }
            (Self::Waking(left), _) => Self::after_waking(left - 1),
            _ => return Err(Failure::wrong_response()),
        })
    }

    fn after_waking(left: usize) -> Transition {
        if left > 0 { Self::Waking(left).into() } else { Transition::Done(Disposition::Ack) }
    }
}

impl From<ApplyingRequest> for Transition {
    fn from(state: ApplyingRequest) -> Self {
        Self::To(State::ApplyingRequest(state))
    }
}
