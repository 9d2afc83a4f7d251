//! Taking a change of the stored copy that no event claims through the hold and the guard.

use std::sync::Arc;

use super::{Followed, Following, SOON, Site, Transition, update};
use crate::domain::{
    event::{Content, reason::Reason},
    gate::{
        Change, Deploy, Stopped,
        controls::Controls,
        guard::Guard,
        hold::{Breadth, HeldEvent, Hold},
        rollout::Rollouts,
    },
    machine::{
        context::{Context, Step},
        effect::{Failure, Notice, Request, Response},
        gate_update::GateUpdate,
        guarding::{self, Guarded, Guarding},
        update::Update,
        version_update::VersionUpdate,
    },
    site::decofile::SAME_CHANGE,
    versions::{stored_copy::StoredCopy, version::VersionCause},
};

pub struct Deploying {
    site: Site,
    copy: StoredCopy,
    /// The copy's content, or what makes it invalid.
    content: Result<Arc<Content>, String>,
    awaiting: Awaiting,
}

enum Awaiting {
    Controls,
    Guard(Box<Guarding>),
    Stopped,
    /// The copy is saved before it becomes a version, since the operator may replace it at any time.
    Saved {
        changed_blocks: Option<u32>,
    },
}

impl Deploying {
    /// `content` is the stored copy that the record of `site` has just been told of.
    pub(super) fn start(site: Site, content: Result<Arc<Content>, String>, cx: &mut Context) -> Transition {
        let versions = &site.record.versions;
        let is_noted = versions.stored_copy.as_ref().is_some_and(|it| it.fingerprint == site.decofile.fingerprint());
        let Some(copy) = versions.waiting_deploy().filter(|_| is_noted).cloned() else {
            return Step::Done(if is_noted { Followed::Settled } else { Followed::Later(SOON) });
        };
        cx.request(Request::ReadControls);
        Self { site, copy, content, awaiting: Awaiting::Controls }.next()
    }

    pub(super) fn resume(
        mut self,
        response: Result<Response, Failure>,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (std::mem::replace(&mut self.awaiting, Awaiting::Stopped), response, self.content.clone()) {
            // A deploy whose content could not be saved becomes a version all the same, and is saved later.
            (Awaiting::Saved { changed_blocks }, _, Ok(content)) => {
                let head = self.site.head(self.copy.version(VersionCause::Deploy, changed_blocks), &content, cx);
                update(VersionUpdate::Deploy { head, baseline: self.site.record.head_id() }, cx);
                Step::Next(Following::AddingVersion)
            }
            (_, Err(failure), _) => return Err(failure),
            (Awaiting::Controls, Ok(Response::Controls(controls)), _) => match self.wait(&controls, cx) {
                Some(wait) => Step::Done(wait),
                None => self.guard(&controls.rollouts, cx),
            },
            (Awaiting::Guard(guarding), Ok(response), _) => self.after_guard_step(guarding.resume(response, cx)?, cx),
            (Awaiting::Stopped, Ok(_), _) => Step::Done(Followed::Settled),
            _ => return Err(Failure::wrong_response()),
        })
    }

    /// Says why the deploy cannot be judged now, if it cannot.
    fn wait(&self, controls: &Controls, cx: &Context) -> Option<Followed> {
        let (holds, now) = (&self.site.record.gate.holds, cx.now.server);
        let stops = |hold: &Hold| hold.breadth == Breadth::Site || !self.copy.is_redeploy;
        if holds.in_force(controls, Some(&self.site.decofile), now).iter().any(stops) {
            // A hold that the record has wakes the deploy when it ends, by changing the record. Any other hold must be
            // polled.
            return Some(if holds.stop_deploy(&self.copy) { Followed::Settled } else { Followed::Later(SOON) });
        }
        let is_newer = |held: &HeldEvent| held.published_at.is_none_or(|at| at > self.copy.changed_at + SAME_CHANGE);
        let events_go_first =
            controls.wide_holds.is_empty() && holds.released(controls.hold_request.as_ref(), now).iter().any(is_newer);
        if holds.stop_deploy(&self.copy) || events_go_first {
            return Some(Followed::Later(SOON));
        }
        // The copy may be a rollout's content. A cluster that comes back to a backlog reaches that event late.
        let record = &self.site.record;
        let known = record.gate.awaited_wave.max(record.versions.last_rank()).map(|rank| rank.order);
        if controls.rollouts.keep_unknown_publish_from(&cx.config.cluster, known)
            && now < self.copy.noticed_at + cx.config.policy.give_up_after
        {
            return Some(Followed::Later(SAME_CHANGE));
        }
        (now < self.copy.due_at()).then(|| Followed::Later(self.copy.due_at().since(now)))
    }

    fn guard(self, rollouts: &Rollouts, cx: &mut Context) -> Transition {
        let (commit, revision) = (self.copy.commit.clone(), self.copy.revision.clone());
        let change = Change::Deploy(Deploy { commit, revision, mark: self.site.mark(cx) });
        match self.content.clone() {
            Ok(content) => {
                // A canary writes to a pod, which a deploy that is not followed must not.
                let most = if cx.config.policy.follow_decofiles { Guard::Canary } else { Guard::Refuse };
                let site = (self.site.record.clone(), self.site.decofile.clone());
                self.after_guard_step(
                    Guarding::start(change, cx.config.guard.min(most), content, site, rollouts, cx),
                    cx,
                )
            }
            Err(flaw) => {
                let message = format!("the content is invalid: {flaw}");
                cx.notice(Notice::NotFollowed(message.clone()));
                let stopped = Stopped { change, reason: Reason::InvalidEvent, message };
                cx.update_record(Update::Gate(Box::new(GateUpdate::Stop(stopped))));
                Self { awaiting: Awaiting::Stopped, ..self }.next()
            }
        }
    }

    fn after_guard_step(self, step: guarding::Transition, cx: &mut Context) -> Transition {
        match (step, &self.content) {
            (Step::Next(guarding), _) => Self { awaiting: Awaiting::Guard(guarding), ..self }.next(),
            (Step::Done((review, Guarded::Pass)), Ok(content)) => {
                cx.request(Request::SaveContent(content.clone()));
                Self { awaiting: Awaiting::Saved { changed_blocks: review.changed_blocks }, ..self }.next()
            }
            (Step::Done((_, Guarded::Stop(_, message))), _) => {
                cx.notice(Notice::NotFollowed(message));
                Step::Done(Followed::Settled)
            }
            (Step::Done((_, Guarded::Blocked(blocker))), _) => Step::Done(Followed::Blocked(blocker)),
            // Nothing wakes a deploy when its canary has concluded, so the deploy looks again soon.
            (Step::Done((_, Guarded::Later(_) | Guarded::Pass)), _) => Step::Done(Followed::Later(SOON)),
        }
    }

    fn next(self) -> Transition {
        Step::Next(Following::Deploying(Box::new(self)))
    }
}
