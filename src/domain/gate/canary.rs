//! A canary: one pod gets the content first, and some of its pages are fetched before and after.

use super::{Change, Gate, pages::Check, trial_plan::TrialPlan};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason},
    record::head::ContentId,
    time::Millis,
};

pub const NO_BASELINE: &str = "there is no earlier content that a pod could be given back";

/// A target's canary. There is at most one, and its event waits in NATS while it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Canary {
    pub change: Change,
    pub plan: TrialPlan,
    pub stage: CanaryStage,
    /// After this time the canary is dropped or replaced, unless its content is on a pod just then.
    pub until: Millis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CanaryStage {
    Requested,
    /// The pod with this UID may have the content.
    Sent(String),
    Concluded(CanaryVerdict),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CanaryVerdict {
    /// The content passed, or there was nothing to try. `pod` is the UID of a pod that has the content, and keeps it.
    Accepted {
        remark: String,
        pod: Option<String>,
    },
    Failed(String),
    /// The canary is tried again later.
    Blocked(Blocker),
    /// The worker that ran the canary stopped, and the canary is tried again at once.
    Interrupted,
}

/// What the trials of some content have shown, from the first that sent it to a pod until it passes or fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Tried {
    pub content: ContentId,
    /// The checks of the first trial. A later trial might find a page broken that the content itself has broken, and
    /// excuse it.
    pub checks: Vec<Check>,
    /// How many pods may have been sent the content.
    pub sends: u32,
    pub deaths: u32,
    pub since: Millis,
}

/// A container that was sent content which has not been accepted, and has not confirmed other content since.
#[derive(Clone, Debug, PartialEq)]
pub struct UnprovenPod {
    pub uid: String,
    pub container_start: u64,
}

impl Gate {
    /// The remark for content that passes without a canary, for the reason `why`. Content whose trial has begun may not
    /// pass untried, and gets a blocker instead.
    pub fn pass_untried(&self, change: &Change, why: &str) -> Result<String, Blocker> {
        match self.tried_for(change) {
            None => Ok(format!("no canary was tried: {why}")),
            Some(_) => Err(Blocker::new(Reason::CanaryUndecided, format!("the canary cannot be tried again: {why}"))),
        }
    }
}

impl Canary {
    /// Whether repairs must leave this pod alone, because the content has passed on it and is about to become a
    /// version.
    pub fn spares(&self, uid: &str) -> bool {
        matches!(&self.stage, CanaryStage::Concluded(CanaryVerdict::Accepted { pod: Some(pod), .. }) if pod == uid)
    }
}
