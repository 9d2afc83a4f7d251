//! Writing our condition: read the Decofile, change our entry, and patch unless another writer came between.

use std::sync::Arc;

use super::{
    context::{Context, Step},
    effect::{Failure, Patch, Request, Response},
};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason},
    site::{
        condition::{About, Condition, observed_condition},
        decofile::Decofile,
    },
};

const MOST_CONFLICTS: u32 = 8;

pub struct ConditionWrite {
    about: About,
    condition: Condition,
    conflicts: u32,
}

#[derive(Debug)]
pub enum WriteOutcome {
    Written,
    /// The condition says so already.
    Unnecessary,
    /// The condition is about a newer event, and was left alone.
    Outranked,
    NoDecofile,
    Blocked(Blocker),
}

impl ConditionWrite {
    /// `decofile` saves a read, where the caller has it.
    pub fn start(
        about: About,
        condition: Condition,
        decofile: Option<Arc<Decofile>>,
        cx: &mut Context,
    ) -> Step<Self, WriteOutcome> {
        let write = Self { about, condition, conflicts: 0 };
        match decofile {
            Some(decofile) => write.patch(decofile, cx),
            None => write.read(cx),
        }
    }

    pub fn resume(mut self, response: Response, cx: &mut Context) -> Result<Step<Self, WriteOutcome>, Failure> {
        Ok(match response {
            Response::Decofile(Ok(Some(decofile))) => self.patch(decofile, cx),
            Response::Decofile(Ok(None)) => Step::Done(WriteOutcome::NoDecofile),
            Response::Patch(Ok(Patch::Written)) => Step::Done(WriteOutcome::Written),
            Response::Patch(Ok(Patch::Conflict)) => {
                self.conflicts += 1;
                self.read(cx)
            }
            Response::Decofile(Err(blocker)) | Response::Patch(Err(blocker)) => {
                Step::Done(WriteOutcome::Blocked(blocker))
            }
            _ => return Err(Failure::wrong_response()),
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
        let kind = &cx.config.condition_type;
        if observed_condition(kind, &decofile.conditions).is_some_and(|it| it.is_newer_than(&self.about.mark)) {
            return Step::Done(WriteOutcome::Outranked);
        }
        let Some(conditions) = self.condition.apply(kind, &self.about, &decofile, cx.now.server) else {
            return Step::Done(WriteOutcome::Unnecessary);
        };
        cx.request(Request::WriteConditions { read: decofile, conditions, reason: self.condition.reason });
        Step::Next(self)
    }
}
