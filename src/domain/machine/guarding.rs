//! The guard's look at content that is about to take over, whether an event's or a followed copy.
//!
//! It compares the content with the *baseline*, the content last wanted. Before it stops anything or asks for a canary,
//! it makes sure that the baseline can be sent, since pods are then kept on it.

use std::{sync::Arc, time::Duration};

use super::{
    context::{Context, Step},
    effect::{Failure, NoContent, Notice, Request, Response},
    fetching::{Fetched, Fetching},
    gate_update::{Adoption, GateUpdate},
    lookup::Snapshot,
    update::Update,
};
use crate::domain::{
    event::{Content, Event, blocker::Blocker, reason::Reason, retention::Kept},
    gate::{
        Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict},
        findings::{Inventory, Outline, summary},
        guard::Guard,
    },
    record::{Record, head::Head},
};

/// The owner asks for the event as soon as its canary has concluded, so this is only in case that is lost.
const DURING_OWN_CANARY: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_secs(1);
/// How long a canary may wait for a lease owner, and for a pod to try.
const CANARY_STARTS_WITHIN: Duration = Duration::from_secs(120);
const MOST_PODS_READ: usize = 3;

pub struct Guarding {
    /// With its revision and its Decofile's identity. It gains the findings.
    event: Event,
    level: Guard,
    record: Arc<Record>,
    snapshot: Arc<Snapshot>,
    inventory: Arc<Inventory>,
    baseline: Baseline,
    awaiting: Awaiting,
}

#[derive(Default)]
struct Baseline {
    head: Option<Box<Head>>,
    outline: Option<Arc<Outline>>,
    /// Its content has been looked for, as far as that is of use.
    was_sought: bool,
    can_be_sent: bool,
    /// Its content, if that is nowhere that a lease owner would look.
    to_copy: Option<Arc<Content>>,
    pods_read: usize,
}

enum Awaiting {
    Inventory,
    HeadContent(Fetching),
    PodContent,
    BaselineInventory,
    Copy(Arc<Content>),
    /// The outcome, once the record says so.
    Update(Guarded),
}

pub enum Guarded {
    /// With the outline to store for the next time.
    Pass(Option<Arc<Outline>>),
    Stop(Reason, String),
    /// To be looked at again after this long.
    Later(Duration),
    Blocked(Blocker),
}

/// The event comes back with what has been found.
type Transition = Step<Box<Guarding>, (Event, Guarded)>;

impl Guarding {
    /// `is_stored` says that the content is the stored copy.
    pub fn start(
        (event, is_stored): (Event, bool),
        content: &Arc<Content>,
        record: Arc<Record>,
        snapshot: Arc<Snapshot>,
        cx: &mut Context,
    ) -> Transition {
        let mut level = event.details.guard.unwrap_or(cx.config.guard);
        // The pods have been sent a replay's content before, if its original is still the head.
        if event.details.is_forced || record.rank().is_some_and(|head| head.has_content_of(event.rank)) {
            level = if level > Guard::Warn { Guard::Warn } else { level };
        }
        // A rollback has no findings, and the publish after it needs its outline all the same.
        if level == Guard::Off && event.details.restores.is_none() {
            return Step::Done((event, Guarded::Pass(None)));
        }
        let head = snapshot.decofile.as_ref().and_then(|decofile| record.baseline_for(&event, is_stored, decofile));
        let baseline = Baseline {
            outline: head.and_then(|it| it.outline.clone()),
            head: head.cloned().map(Box::new),
            ..Baseline::default()
        };
        cx.request(Request::TakeInventory(content.clone()));
        let (inventory, awaiting) = (Arc::default(), Awaiting::Inventory);
        Step::Next(Box::new(Self { event, level, record, snapshot, inventory, baseline, awaiting }))
    }

    pub fn resume(
        mut self: Box<Self>,
        response: Result<Response, Failure>,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (std::mem::replace(&mut self.awaiting, Awaiting::Inventory), response) {
            (Awaiting::Copy(_), Err(failure @ Failure::NatsRefuses(_))) => {
                cx.notice(Notice::NotKept(Arc::new(self.event.clone()), failure));
                self.baseline.can_be_sent = false;
                self.conclude(None, cx)
            }
            (_, Err(failure)) => return Err(failure),
            (Awaiting::Inventory, Ok(Response::Inventory(inventory))) => {
                self.inventory = inventory;
                self.judge(cx)
            }
            (Awaiting::HeadContent(fetching), Ok(response)) => match fetching.resume(response, cx) {
                Step::Next((_, fetching)) => self.wait_for(Awaiting::HeadContent(fetching)),
                Step::Done(Fetched::Content(content)) => self.found(content, false, cx),
                Step::Done(Fetched::Not(NoContent::NoMemory)) if self.is_strict() => self.done(Guarded::Later(SOON)),
                Step::Done(Fetched::Not(NoContent::Unavailable(blocker))) if self.is_strict() => {
                    self.done(Guarded::Blocked(blocker))
                }
                Step::Done(Fetched::Gone | Fetched::Not(_)) => self.read_a_pod(cx),
            },
            (Awaiting::PodContent, Ok(Response::Content(content))) => match content {
                Ok(content) => self.found(content, true, cx),
                Err(NoContent::NoMemory) => self.done(Guarded::Later(SOON)),
                Err(_) => self.read_a_pod(cx),
            },
            (Awaiting::BaselineInventory, Ok(Response::Inventory(inventory))) => {
                self.baseline.outline = Some(Arc::new(inventory.outline()));
                self.judge(cx)
            }
            (Awaiting::Copy(content), Ok(Response::Done)) => self.conclude(Some(&content), cx),
            (Awaiting::Update(outcome), Ok(response)) => {
                let waits_for_another = response.updated()?.0.gate.canary_for(&self.event).is_none();
                match outcome {
                    Guarded::Later(delay) if waits_for_another => self.done(Guarded::Later(delay.min(SOON))),
                    outcome => self.done(outcome),
                }
            }
            _ => return Err(Failure::WrongResponse),
        })
    }

    /// Whether it has begun to change the record.
    pub fn is_writing(&self) -> bool {
        matches!(self.awaiting, Awaiting::Update(_))
    }

    fn is_strict(&self) -> bool {
        self.level >= Guard::Refuse
    }

    /// Goes on as far as what is known of the baseline allows.
    fn judge(mut self: Box<Self>, cx: &mut Context) -> Transition {
        let outline = self.baseline.outline.clone();
        if outline.is_none() && !self.baseline.was_sought && self.level > Guard::Off {
            return self.seek_baseline(cx);
        }
        let details = Arc::make_mut(&mut self.event.details);
        details.findings =
            if self.level == Guard::Off { Vec::new() } else { self.inventory.findings(outline.as_deref()) };
        details.changed_blocks = outline.and_then(|outline| self.inventory.changed_blocks(&outline));
        if !self.is_strict() {
            return self.pass("");
        }
        let record = self.record.clone();
        if let Some(stopped) = record.gate.stopped.as_ref().filter(|stopped| stopped.event.is_same_as(&self.event)) {
            return self.done(Guarded::Stop(stopped.reason, stopped.message.clone()));
        }
        if let Some(canary) = record.gate.canary_for(&self.event).filter(|_| self.level == Guard::Canary) {
            return self.follow_canary(canary, cx);
        }
        if self.event.details.findings.is_empty() && self.level == Guard::Refuse {
            return self.pass("");
        }
        if !self.baseline.was_sought {
            return self.seek_baseline(cx);
        }
        match self.baseline.to_copy.take() {
            Some(content) => {
                cx.request(Request::Copy(content.clone()));
                self.wait_for(Awaiting::Copy(content))
            }
            None => self.conclude(None, cx),
        }
    }

    fn seek_baseline(mut self: Box<Self>, cx: &mut Context) -> Transition {
        self.baseline.was_sought = true;
        let Some(head) = &self.baseline.head else { return self.read_a_pod(cx) };
        let (_, fetching) = Fetching::start(head, self.snapshot.decofile.clone(), cx);
        self.wait_for(Awaiting::HeadContent(fetching))
    }

    /// Where no earlier content can be had, the stricter levels take what a pod serves.
    fn read_a_pod(mut self: Box<Self>, cx: &mut Context) -> Transition {
        let serving = self.snapshot.listed_pods().iter().filter(|pod| pod.address.is_ok() && pod.ready);
        // A canary's pod may have anything.
        let mut pods = serving.filter(|pod| !self.record.gate.is_unproven(&pod.uid)).take(MOST_PODS_READ);
        let Some(pod) = pods.nth(self.baseline.pods_read).filter(|_| self.is_strict()).cloned() else {
            return self.judge(cx);
        };
        self.baseline.pods_read += 1;
        cx.request(Request::FetchPodContent(pod));
        self.wait_for(Awaiting::PodContent)
    }

    fn found(mut self: Box<Self>, content: Arc<Content>, is_a_pods: bool, cx: &mut Context) -> Transition {
        let head = self.baseline.head.as_ref().filter(|_| !is_a_pods);
        // The operator is about to replace a stored copy, if it has not yet.
        let stays =
            head.is_some_and(|head| head.kept != Some(Kept::StoredCopy) && Some(head.event.rank) == self.record.rank());
        self.baseline.can_be_sent = true;
        self.baseline.to_copy = (!stays && self.is_strict()).then(|| content.clone());
        if is_a_pods {
            self.baseline.head = None;
        } else if self.baseline.outline.is_some() {
            return self.judge(cx);
        }
        cx.request(Request::TakeInventory(content));
        self.wait_for(Awaiting::BaselineInventory)
    }

    /// Stops the event, or asks for its canary. `copied` is a baseline that must become the head for that.
    fn conclude(self: Box<Self>, copied: Option<&Content>, cx: &mut Context) -> Transition {
        let adoption = copied.map(|content| {
            let head = Head::adopted(
                self.baseline.head.as_deref(),
                content,
                self.record.rank(),
                cx.now.server,
                &cx.config.policy,
            );
            Adoption {
                head: Box::new(Head { outline: self.baseline.outline.clone(), ..head }),
                replaces: self.record.rank(),
            }
        });
        let details = &self.event.details;
        if !details.findings.is_empty() {
            let message = format!("the guard refused the content. {}", summary(&details.findings));
            return self.stop(Reason::ContentRefused, message, adoption, cx);
        }
        let Some(outline) = self.baseline.outline.as_ref().filter(|_| self.baseline.can_be_sent) else {
            return self.pass("no canary was tried: there is no earlier content that a pod could be given back");
        };
        let paths = if details.guard_paths.is_empty() {
            self.inventory.pages_to_try(outline)
        } else {
            details.guard_paths.clone()
        };
        let until = cx.now.server + CANARY_STARTS_WITHIN;
        let canary = Canary { event: self.event.clone(), paths, stage: CanaryStage::Requested, until };
        self.update(GateUpdate::BeginCanary(canary, adoption), Guarded::Later(DURING_OWN_CANARY), cx)
    }

    fn follow_canary(self: Box<Self>, canary: &Canary, cx: &mut Context) -> Transition {
        let forget = GateUpdate::ForgetCanary(Box::new(canary.clone()));
        match canary.stage.clone() {
            CanaryStage::Requested if canary.until <= cx.now.server => {
                let blocker = Blocker::new(Reason::NotificationFailed, "no worker has been able to start the canary");
                self.update(forget, Guarded::Blocked(blocker), cx)
            }
            CanaryStage::Requested | CanaryStage::Sent(_) => self.done(Guarded::Later(DURING_OWN_CANARY)),
            CanaryStage::Concluded(CanaryVerdict::Accepted { remark, .. }) => self.pass(&remark),
            CanaryStage::Concluded(CanaryVerdict::Failed(message)) => {
                self.stop(Reason::CanaryFailed, message, None, cx)
            }
            CanaryStage::Concluded(CanaryVerdict::Blocked(blocker)) => {
                self.update(forget, Guarded::Blocked(blocker), cx)
            }
            CanaryStage::Concluded(CanaryVerdict::Interrupted) => {
                self.update(forget, Guarded::Later(Duration::ZERO), cx)
            }
        }
    }

    fn pass(mut self: Box<Self>, remark: &str) -> Transition {
        Arc::make_mut(&mut self.event.details).remark = remark.into();
        let outline = Arc::new(self.inventory.outline());
        self.done(Guarded::Pass(Some(outline)))
    }

    fn stop(
        self: Box<Self>,
        reason: Reason,
        message: String,
        adoption: Option<Adoption>,
        cx: &mut Context,
    ) -> Transition {
        let stopped = Stopped { event: self.event.without_details(), reason, message: message.clone() };
        self.update(GateUpdate::Stop(stopped, adoption), Guarded::Stop(reason, message), cx)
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
        Step::Done((self.event, outcome))
    }
}
