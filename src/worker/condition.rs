//! Writing our condition, under the resource's optimistic lock.

use http::StatusCode;
use tracing::Instrument;

use super::Worker;
use crate::{
    domain::{
        blocker::Blocker, condition::Condition, decofile::Decofile, event::Event, reason::Reason, target::Target,
    },
    telemetry::trace::Traced,
};

const MOST_CONFLICTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    Yes,
    /// It says so already, or a newer event has written.
    Needless,
    MovedOn,
}

impl Worker {
    /// `read` saves a request, where the caller has the Decofile. Nothing is written once `allowed` is false.
    pub(super) async fn write_condition(
        &self,
        target: &Target,
        event: &Event,
        condition: &Condition,
        mut read: Option<Decofile>,
        allowed: impl Fn() -> bool,
    ) -> Result<Written, Blocker> {
        let span = tracing::info_span!("write condition", decocast.reason = condition.reason.as_str());
        let write = async {
            for _ in 0..MOST_CONFLICTS {
                let decofile = match read.take() {
                    Some(decofile) => Some(decofile),
                    None => self.kube.decofile(target).await?,
                };
                let Some(decofile) = decofile.filter(|it| !event.decofile_identity.moved_on(&event.commit, Some(it)))
                else {
                    return Ok(Written::MovedOn);
                };
                let Some(conditions) =
                    condition.apply(&self.settings.condition_type, &decofile, self.clock.now().server)
                else {
                    return Ok(Written::Needless);
                };
                if !allowed() {
                    break;
                }
                match self.kube.set_conditions(target, &decofile, conditions).await {
                    Ok(()) => return Ok(Written::Yes),
                    Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Err(Blocker::new(
                Reason::KubernetesUnavailable,
                "the condition could not be written: the Decofile keeps changing",
            ))
        };
        write.instrument(span.clone()).await.inspect_err(|blocker| span.blocked_by(blocker))
    }
}
