//! The guard's look at content that is about to become a version, whether an event's or a deploy's.
//!
//! The guard compares the content with the *baseline*, the newest version. It passes the content, stops it, or asks for
//! a canary and says to come back.

use std::{sync::Arc, time::Duration};

use super::{
    context::{Context, Step},
    effect::{Failure, NoContent, Request, Response},
    gate_update::GateUpdate,
    update::Update,
};
use crate::domain::{
    event::{Content, blocker::Blocker, reason::Reason},
    gate::{
        Change, Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict, NO_BASELINE},
        findings::{Finding, add_restored, built_on_undone, summary},
        guard::Guard,
        outline::Outline,
        rollout::Rollouts,
        trial_plan::TrialPlan,
    },
    record::Record,
    site::decofile::Decofile,
    versions::Undone,
};

/// How often an event is delivered again during its canary. The owner has it redelivered as soon as the canary has
/// concluded, so this matters only if that request is lost.
const DURING_OWN_CANARY: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(1);
/// How long a canary may wait for an owner, and for a pod to try.
const CANARY_STARTS_WITHIN: Duration = Duration::from_secs(120);

pub struct Guarding {
    change: Change,
    level: Guard,
    /// The content has a wave here, and so gets a canary at any level.
    has_wave: bool,
    content: Arc<Content>,
    record: Arc<Record>,
    /// The rollbacks and the failed rollouts whose changes the content must not bring back.
    undone: Vec<Undone>,
    baseline: Option<Arc<Outline>>,
    /// The baseline's content was looked for and is gone, so a canary's pod could not be given it back.
    baseline_is_gone: bool,
    review: Review,
    awaiting: Awaiting,
}

enum Awaiting {
    BaselineContent,
    Restored,
    /// An update of the record, after which the guard gives this outcome.
    Update(Guarded),
}

/// What the guard has to say about some content, whatever comes of it.
#[derive(Default)]
pub struct Review {
    pub findings: Vec<Finding>,
    pub changed_blocks: Option<u32>,
    /// How the canary went.
    pub remark: String,
}

pub enum Guarded {
    Pass,
    Stop(Reason, String),
    /// The change is to be looked at again after this long.
    Later(Duration),
    Blocked(Blocker),
}

pub type Transition = Step<Box<Guarding>, (Review, Guarded)>;

/// Whether the guard may stop content at this level, or only reports on it.
pub(super) fn can_stop(level: Guard, has_wave: bool) -> bool {
    level >= Guard::Refuse || has_wave
}

impl Guarding {
    pub fn start(
        change: Change,
        level: Guard,
        content: Arc<Content>,
        (record, decofile): (Arc<Record>, Arc<Decofile>),
        rollouts: &Rollouts,
        cx: &mut Context,
    ) -> Transition {
        let head = record.head.as_ref();
        // Content that is wanted already has nothing to prove on a canary.
        let is_wanted = head.is_some_and(|head| head.version.has_content(&content.revision, Some(content.value())));
        let level = if is_wanted { level.min(Guard::Refuse) } else { level };
        let has_wave = !is_wanted && change.event().is_some_and(|event| event.details.is_tried_by_its_wave());
        // What has failed in its waves may come back through waves, which prove it anew.
        let failed = if has_wave { Vec::new() } else { rollouts.undone_since(record.versions.whole_at) };
        let (baseline, address) = (head.and_then(|head| head.outline.clone()), head.map(|head| head.version.address()));
        let guarding = Box::new(Self {
            change,
            level,
            has_wave,
            content,
            undone: [failed, record.versions.undone.clone()].concat(),
            record,
            baseline,
            baseline_is_gone: false,
            review: Review::default(),
            awaiting: Awaiting::BaselineContent,
        });
        let begins_canary = guarding.needs_canary() && guarding.record.gate.canary_for(&guarding.change).is_none();
        match address.filter(|_| begins_canary || (guarding.baseline.is_none() && level > Guard::Off)) {
            Some(address) => {
                cx.request(Request::FetchVersion(address, Some(decofile)));
                Step::Next(guarding)
            }
            None => guarding.compare(cx),
        }
    }

    pub fn resume(mut self: Box<Self>, response: Response, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (std::mem::replace(&mut self.awaiting, Awaiting::Restored), response) {
            (Awaiting::BaselineContent, Response::Content(Ok(content))) => {
                self.baseline = Some(Arc::new(content.inventory.outline()));
                self.compare(cx)
            }
            (Awaiting::BaselineContent, Response::Content(Err(no_content))) => {
                match self.wait_for_content(no_content) {
                    Some(wait) => self.done(wait),
                    None => {
                        self.baseline_is_gone = true;
                        self.compare(cx)
                    }
                }
            }
            (Awaiting::Restored, Response::Restored(Ok(rollback))) => {
                if let Some(rollback) = rollback {
                    add_restored(&mut self.review.findings, &rollback);
                }
                self.judge(cx)
            }
            (Awaiting::Restored, Response::Restored(Err(no_content))) => match self.wait_for_content(no_content) {
                Some(wait) => self.done(wait),
                None => self.judge(cx),
            },
            (Awaiting::Update(outcome), response) => {
                let waits_for_another = response.updated()?.0.gate.canary_for(&self.change).is_none();
                match outcome {
                    Guarded::Later(delay) if waits_for_another => self.done(Guarded::Later(delay.min(SOON))),
                    outcome => self.done(outcome),
                }
            }
            _ => return Err(Failure::wrong_response()),
        })
    }

    /// Whether the guard has begun to change the record.
    pub fn is_writing(&self) -> bool {
        matches!(self.awaiting, Awaiting::Update(_))
    }

    /// Says how to wait for earlier content that may yet be read. A level that cannot stop content never waits.
    fn wait_for_content(&self, no_content: NoContent) -> Option<Guarded> {
        let waits = self.can_stop() && no_content.is_temporary();
        waits.then(|| no_content.blocker().map_or(Guarded::Later(SOON), Guarded::Blocked))
    }

    fn can_stop(&self) -> bool {
        can_stop(self.level, self.has_wave)
    }

    /// `auto` asks for a canary when an app's block changes, since such a change can take every page down. It also does
    /// once a pod has been sent the content, which then only a whole trial accepts, whatever has become of the
    /// baseline.
    fn needs_canary(&self) -> bool {
        let apps_before = self.baseline.as_ref().map_or(0, |baseline| baseline.apps);
        let is_risky = self.content.inventory.apps != apps_before || self.record.gate.tried_for(&self.change).is_some();
        self.has_wave || self.level == Guard::Canary || (self.level == Guard::Auto && is_risky)
    }

    fn compare(mut self: Box<Self>, cx: &mut Context) -> Transition {
        let (inventory, baseline) = (&self.content.inventory, self.baseline.as_deref());
        self.review.changed_blocks = baseline.and_then(|baseline| inventory.changed_blocks(baseline));
        let (record, event) = (&self.record, self.change.event().filter(|event| !event.details.is_forced));
        // The publisher chose the level without knowing of the rollback, so no level lets such a change through.
        if let Some(rollback) = event.and_then(|it| record.versions.rollback_of_base(it, record.newest_version())) {
            self.review.findings = vec![built_on_undone(rollback)];
            return self.refuse(cx);
        }
        if self.level == Guard::Off {
            return self.judge(cx);
        }
        self.review.findings = inventory.findings(baseline);
        let rollbacks = std::mem::take(&mut self.undone);
        if rollbacks.is_empty() {
            return self.judge(cx);
        }
        let baseline = self.record.newest_version().map(|version| version.address());
        cx.request(Request::FindRestored { content: self.content.clone(), rollbacks, baseline });
        self.wait_for(Awaiting::Restored)
    }

    fn judge(self: Box<Self>, cx: &mut Context) -> Transition {
        let record = self.record.clone();
        if !self.can_stop() {
            return self.done(Guarded::Pass);
        }
        if let Some(stopped) = record.gate.stopped.as_ref().filter(|stopped| stopped.change.is_same_as(&self.change)) {
            return self.stop(stopped.reason, stopped.message.clone(), cx);
        }
        if !self.review.findings.is_empty() && self.level >= Guard::Refuse {
            return self.refuse(cx);
        }
        match record.gate.canary_for(&self.change) {
            _ if !self.needs_canary() => self.done(Guarded::Pass),
            Some(canary) => self.follow_canary(canary, cx),
            None => self.begin_canary(cx),
        }
    }

    fn begin_canary(self: Box<Self>, cx: &mut Context) -> Transition {
        let Some(baseline) = self.baseline.as_ref().filter(|_| !self.baseline_is_gone) else {
            return match self.record.gate.pass_untried(&self.change, NO_BASELINE) {
                Ok(remark) => self.pass(&remark),
                Err(blocker) => self.blocked(blocker, None, cx),
            };
        };
        let details = self.change.event().map(|event| event.details.clone()).unwrap_or_default();
        let mut plan = TrialPlan::new(&self.content.inventory, baseline, &details.guard_paths, &details.guard_host);
        if let Some(bake) = self.record.newest_version().and_then(|top| self.record.gate.open_bake_of(top)) {
            plan.carry_on(&self.content.inventory, bake.checks.iter().map(|check| &check.view.path));
        }
        let until = cx.now.server + CANARY_STARTS_WITHIN;
        let canary = Canary { change: self.change.clone(), plan, stage: CanaryStage::Requested, until };
        self.update(GateUpdate::BeginCanary(canary), Guarded::Later(DURING_OWN_CANARY), cx)
    }

    fn follow_canary(self: Box<Self>, canary: &Canary, cx: &mut Context) -> Transition {
        let forget = GateUpdate::ForgetCanary(Box::new(canary.clone()));
        match canary.stage.clone() {
            CanaryStage::Requested if canary.until <= cx.now.server => {
                let blocker = Blocker::new(Reason::NotificationFailed, "no worker has been able to start the canary");
                self.blocked(blocker, Some(forget), cx)
            }
            CanaryStage::Requested | CanaryStage::Sent(_) => self.done(Guarded::Later(DURING_OWN_CANARY)),
            CanaryStage::Concluded(CanaryVerdict::Accepted { remark, .. }) => self.pass(&remark),
            CanaryStage::Concluded(CanaryVerdict::Failed(message)) => self.stop(Reason::CanaryFailed, message, cx),
            // Any write of the record makes a worker look at a waiting deploy again, so the canary stays on the record
            // until a retry is due.
            CanaryStage::Concluded(CanaryVerdict::Blocked(blocker))
                if self.change.event().is_none() && cx.now.server < canary.until =>
            {
                self.blocked(blocker, None, cx)
            }
            CanaryStage::Concluded(CanaryVerdict::Blocked(blocker)) => self.blocked(blocker, Some(forget), cx),
            CanaryStage::Concluded(CanaryVerdict::Interrupted) => {
                self.update(forget, Guarded::Later(Duration::ZERO), cx)
            }
        }
    }

    /// Gives `blocker`, or stops a deploy `--give-up-after` after its first trial. An event's admission keeps its own
    /// deadline.
    fn blocked(self: Box<Self>, blocker: Blocker, update: Option<GateUpdate>, cx: &mut Context) -> Transition {
        let tried = self.record.gate.tried_for(&self.change).filter(|_| self.change.event().is_none());
        if tried.is_some_and(|tried| tried.since + cx.config.policy.give_up_after <= cx.now.server) {
            return self.stop(Reason::CanaryUndecided, blocker.message, cx);
        }
        match update {
            Some(update) => self.update(update, Guarded::Blocked(blocker), cx),
            None => self.done(Guarded::Blocked(blocker)),
        }
    }

    fn pass(mut self: Box<Self>, remark: &str) -> Transition {
        self.review.remark = remark.into();
        self.done(Guarded::Pass)
    }

    fn refuse(self: Box<Self>, cx: &mut Context) -> Transition {
        let message = format!("the guard refused the content. {}", summary(&self.review.findings));
        self.stop(Reason::ContentRefused, message, cx)
    }

    fn stop(self: Box<Self>, reason: Reason, message: String, cx: &mut Context) -> Transition {
        let stopped = Stopped { change: self.change.clone(), reason, message: message.clone() };
        self.update(GateUpdate::Stop(stopped), Guarded::Stop(reason, message), cx)
    }

    fn update(self: Box<Self>, update: GateUpdate, then: Guarded, cx: &mut Context) -> Transition {
        cx.update_record(Update::Gate(Box::new(update)));
        self.wait_for(Awaiting::Update(then))
    }

    fn wait_for(mut self: Box<Self>, awaiting: Awaiting) -> Transition {
        self.awaiting = awaiting;
        Step::Next(self)
    }

    fn done(self, outcome: Guarded) -> Transition {
        Step::Done((self.review, outcome))
    }
}
