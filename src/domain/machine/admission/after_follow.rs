//! An event whose outcome depends on the Decofile's stored copy waits for that copy to be read first.
//!
//! The event's own content is dropped meanwhile, so that two such events cannot wait for each other's memory.

use super::{Candidate, Qualify, State, Transition};
use crate::domain::{
    event::{Event, Source, blocker::Blocker, reason::Reason},
    machine::{
        context::{Context, Step},
        effect::{Disposition, Failure, Response},
        following::{Followed, Following, lacks_version},
        guarding::can_stop,
    },
    record::Record,
    site::decofile::Decofile,
};

/// Why the stored copy comes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependency {
    /// The site lacks a version, so the stored copy is what the event is compared with, and rolled back to. The event
    /// waits for a copy that may soon be read, and goes on without any other.
    Baseline,
    /// The Decofile has changed since the event was stored, and the event must not undo a deploy.
    LaterDeploy,
}

pub struct AfterFollow {
    dependency: Dependency,
    following: Following,
    qualify: Qualify,
}

impl Dependency {
    pub(super) fn of(
        event: &Event,
        source: &Source,
        record: &Record,
        decofile: &Decofile,
        cx: &Context,
    ) -> Option<Self> {
        let is_untied = *source != Source::Stored && decofile.names(&event.commit).is_none();
        let lacks_baseline =
            record.versions.inherited.is_some() || lacks_version(record, decofile, &cx.config.condition_type);
        let may_be_outdone = match lacks_baseline {
            true => record.versions.may_have_source_after(decofile, event.published_at),
            false => record.versions.may_have_deploy_after(decofile, event.published_at),
        };
        if is_untied && may_be_outdone && !event.details.passes_hold {
            Some(Self::LaterDeploy)
        } else {
            lacks_baseline.then_some(Self::Baseline)
        }
    }
}

impl AfterFollow {
    pub(super) fn resume(
        self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let step = self.following.resume(response, cx)?;
        Ok(Self::after(self.dependency, self.qualify, step, candidate, cx))
    }

    pub(super) fn after(
        dependency: Dependency,
        qualify: Qualify,
        step: Step<Following, Followed>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        let followed = match step {
            Step::Next(following) => {
                return Transition::To(State::AfterFollow(Box::new(Self { dependency, following, qualify })));
            }
            Step::Done(followed) => followed,
        };
        let blocker = match (dependency, followed) {
            (_, Followed::Interrupted(delay)) | (Dependency::LaterDeploy, Followed::Later(delay)) => {
                return Transition::Done(Disposition::Redeliver(delay));
            }
            (_, Followed::Settled) => None,
            (Dependency::Baseline, Followed::Lagging | Followed::Later(_) | Followed::NoCopy(_)) => None,
            (Dependency::Baseline, Followed::Blocked(blocker)) => {
                // An event that the guard cannot stop is not kept waiting for a baseline.
                let details = &candidate.event.details;
                can_stop(details.guard_level(cx.config.guard), details.is_tried_by_its_wave())
                    .then(|| for_baseline(blocker, cx))
            }
            (Dependency::LaterDeploy, Followed::Lagging) => {
                Some(for_deploy("the operator has yet to store its content"))
            }
            (Dependency::LaterDeploy, Followed::Blocked(blocker) | Followed::NoCopy(blocker)) => {
                Some(if blocker.reason == Reason::RateLimited { blocker } else { for_deploy(&blocker.message) })
            }
        };
        if let Some(blocker) = blocker {
            return candidate.reject(blocker, cx);
        }
        candidate.has_followed = true;
        qualify.read_record_again(cx)
    }
}

fn for_baseline(blocker: Blocker, cx: &Context) -> Blocker {
    let message = format!("a site's first publish needs the stored copy as its baseline, and {}", blocker.message);
    // Nothing wakes the event when the copy can be read or is given up, so the pauses between its tries must not grow.
    let pause = (blocker.reason == Reason::ContentUnavailable).then_some(cx.config.policy.retry_delay);
    Blocker { retry_after: blocker.retry_after.or(pause), ..Blocker::new(blocker.reason, message) }
}

/// This reason leaves the condition alone, which suits an event that will most likely be superseded.
fn for_deploy(cause: &str) -> Blocker {
    Blocker::new(Reason::CommitMismatch, format!("the Decofile has changed since this publish, and {cause}"))
}
