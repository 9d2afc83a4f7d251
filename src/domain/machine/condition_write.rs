//! Writing our condition: read the Decofile, change our entry, and patch unless another writer came between.

use std::sync::Arc;

use super::{
    context::{Context, Step},
    effect::{Failure, Patch, Request, Response},
};
use crate::domain::{
    event::{Event, blocker::Blocker, reason::Reason},
    site::{condition::Condition, decofile::Decofile},
};

const MOST_CONFLICTS: u32 = 8;

pub struct ConditionWrite {
    event: Arc<Event>,
    condition: Condition,
    conflicts: u32,
}

#[derive(Debug)]
pub enum WriteOutcome {
    Written,
    /// It says so already, or a newer event has written it.
    Unnecessary,
    /// The Decofile no longer stands for the event, so nothing was written.
    MovedOn,
    Blocked(Blocker),
}

impl ConditionWrite {
    /// `decofile` saves a read, where the caller has it.
    pub fn start(
        event: Arc<Event>,
        condition: Condition,
        decofile: Option<Arc<Decofile>>,
        cx: &mut Context,
    ) -> Step<Self, WriteOutcome> {
        let write = Self { event, condition, conflicts: 0 };
        match decofile {
            Some(decofile) => write.patch(decofile, cx),
            None => write.read(cx),
        }
    }

    pub fn resume(mut self, response: Response, cx: &mut Context) -> Result<Step<Self, WriteOutcome>, Failure> {
        Ok(match response {
            Response::Decofile(Ok(Some(decofile))) => self.patch(decofile, cx),
            Response::Decofile(Ok(None)) => Step::Done(WriteOutcome::MovedOn),
            Response::Patch(Ok(Patch::Written)) => Step::Done(WriteOutcome::Written),
            Response::Patch(Ok(Patch::Conflict)) => {
                self.conflicts += 1;
                self.read(cx)
            }
            Response::Decofile(Err(blocker)) | Response::Patch(Err(blocker)) => {
                Step::Done(WriteOutcome::Blocked(blocker))
            }
            _ => return Err(Failure::WrongResponse),
        })
    }

    fn read(self, cx: &mut Context) -> Step<Self, WriteOutcome> {
        if self.conflicts == MOST_CONFLICTS {
            let message = "the condition could not be written: the Decofile keeps changing";
            return Step::Done(WriteOutcome::Blocked(Blocker::new(Reason::KubernetesUnavailable, message)));
        }
        cx.request(Request::ReadDecofile);
        Step::Next(self)
    }

    fn patch(self, decofile: Arc<Decofile>, cx: &mut Context) -> Step<Self, WriteOutcome> {
        if self.event.decofile_identity.moved_on(&self.event.commit, Some(&decofile)) {
            return Step::Done(WriteOutcome::MovedOn);
        }
        let Some(conditions) = self.condition.apply(&cx.config.condition_type, &self.event, &decofile, cx.now.server)
        else {
            return Step::Done(WriteOutcome::Unnecessary);
        };
        cx.request(Request::WriteConditions { read: decofile, conditions, reason: self.condition.reason });
        Step::Next(self)
    }
}
