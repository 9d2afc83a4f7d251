//! What the owner's parts work on together: the record, the pods as they were listed, and the plan for them.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::lease::OwnLease;
use crate::domain::{
    event::Content,
    gate::Gate,
    machine::{context::Context, effect::Trace, lookup::Snapshot},
    record::{
        Record,
        head::{Head, HeadId, Stage},
        plan::{Access, plan},
        progress::{PodProgress, Sent},
        sync::RevisionKey,
        unconfirmed::UnconfirmedSend,
    },
    site::{decofile::Decofile, pod::Pod},
    time::{Millis, Now, Uptime, earliest},
    versions::wanted::{Unsent, Wanted, wanted},
};

/// A pod's address is trusted for this long after it was listed, because addresses are reused. A request that has to
/// wait for a socket may begin up to twice as late.
pub const ADDRESS_LIFE: Duration = Duration::from_secs(2);
/// A plan looks at every pod, so for a site larger than this a plan is made only every so often while answers come in.
const SMALL_SITE: usize = 16;
const PLAN_EVERY: Duration = Duration::from_millis(25);

pub struct Work {
    pub lease: OwnLease,
    /// The owner's copy of the record, which is saved with each renewal.
    pub record: Record,
    /// The head that pods are being sent, and the pods. The record's head may be newer, while it is being prepared.
    pub serving: Option<Serving>,
    /// The content of the head that is being served, once a pod has needed it.
    pub content: Option<Arc<Content>>,
    /// A head that is not served, because it is outdated or its Decofile is gone.
    pub set_aside: Option<HeadId>,
    /// The site has changed, so the pods must be listed by a lookup that has yet to begin.
    pub site_changed: bool,
    /// A request is due that needs a more recent listing. Any read that is under way may bring that.
    pub listing_is_old: bool,
    pub in_flight: InFlight,
}

/// A head, the pods that were listed after it took over, and the plan for them.
pub struct Serving {
    pub head: Head,
    pub snapshot: Arc<Snapshot>,
    pub decofile: Arc<Decofile>,
    pub wanted: Wanted,
    /// The pods that are to be sent the head, by their index in the snapshot.
    pub due: VecDeque<usize>,
    /// See [`crate::domain::record::plan::Plan::inspect`].
    pub to_inspect: VecDeque<(usize, Option<RevisionKey>)>,
    /// A pod has named another revision than the head's, and has not been compared yet.
    pub has_undecided: bool,
    /// A pod's value is known, but the head is an earlier release's, and its content must be read to learn its value.
    pub needs_value: bool,
    /// The fingerprint of the last report on these pods.
    pub reported: Option<u64>,
    next_retry: Option<Millis>,
    /// Something has happened that may change the plan or the report.
    plan_is_stale: bool,
    planned: Uptime,
}

/// The requests to pods that have not been answered, whichever part has made them.
#[derive(Default)]
pub struct InFlight {
    /// The UIDs of the pods that have a request in flight.
    pub busy: BTreeSet<String>,
    /// Everything that has been sent under this lease.
    pub all_sent: Option<UnconfirmedSend>,
    /// When the last request began. It is cleared once the owner has emitted `OnlyWaiting`.
    pub last_begun: Option<Uptime>,
}

impl InFlight {
    pub fn begin(&mut self, pod: &Pod, now: Uptime) {
        self.last_begun = Some(now);
        self.busy.insert(pod.uid.clone());
    }
}

impl Serving {
    pub fn new(head: Head, snapshot: Arc<Snapshot>, decofile: Arc<Decofile>, wanted: Wanted) -> Self {
        Self {
            head,
            snapshot,
            decofile,
            wanted,
            due: VecDeque::new(),
            to_inspect: VecDeque::new(),
            has_undecided: false,
            needs_value: false,
            reported: None,
            next_retry: None,
            plan_is_stale: true,
            planned: Uptime::default(),
        }
    }

    pub fn trace(&self) -> Trace {
        Trace::Head(self.head.event.clone())
    }

    pub fn sent_to(&self, pod: &Pod, now: Millis) -> Sent {
        let (content, revision) = (self.head.content_id(), self.head.version.revision.clone());
        Sent { content, revision, container_start: pod.container_start, at: now }
    }

    pub fn needs_content(&self) -> bool {
        !self.due.is_empty() || self.needs_value
    }

    pub fn has_work_now(&self) -> bool {
        self.plan_is_stale || self.needs_content() || !self.to_inspect.is_empty()
    }

    pub fn wake_at(&self, now: Now) -> Option<Millis> {
        let replan_in = (self.planned + PLAN_EVERY).since(now.local) + Duration::from_millis(1);
        earliest(self.next_retry, self.plan_is_stale.then(|| now.server + replan_in))
    }

    /// Whether the head may be sent to this pod. A pod that may have a canary's content is always sent it.
    pub fn is_sent_to(&self, pod: &Pod, progress: &PodProgress, gate: &Gate) -> bool {
        match self.wanted {
            _ if gate.is_unproven(&pod.uid) => true,
            Wanted::Sent => true,
            Wanted::Compared(Unsent::PastCatchUp) => {
                progress.is_owed || progress.second_due_at(&self.head).is_some() || progress.unconfirmed.is_some()
            }
            Wanted::Compared(_) | Wanted::Outdated => false,
        }
    }
}

impl Work {
    pub fn new(lease: OwnLease, record: Record) -> Self {
        Self {
            lease,
            record,
            serving: None,
            content: None,
            set_aside: None,
            site_changed: false,
            listing_is_old: false,
            in_flight: InFlight::default(),
        }
    }

    pub fn decofile(&self) -> Option<Arc<Decofile>> {
        self.serving.as_ref().map(|serving| serving.decofile.clone())
    }

    /// Whether the record has a newer head than the one that is being served.
    pub fn is_behind(&self) -> bool {
        self.serving.as_ref().is_some_and(|serving| Some(serving.head.id()) < self.record.head_id())
    }

    pub fn needs_lookup(&self) -> bool {
        let looked_at = self.serving.as_ref().map(|serving| serving.head.id()).or(self.set_aside);
        self.site_changed
            || self.listing_is_old
            || self.record.comparison_is_due()
            || looked_at != self.record.head_id()
    }

    pub fn has_dead_letter_pending(&self) -> bool {
        self.record.head.as_ref().is_some_and(|head| matches!(head.stage, Stage::DeadLetterPending(_)))
    }

    /// Pauses the head with this id without reporting anything. If a newer head has come meanwhile, the owner turns to
    /// that head instead.
    pub fn pause(&mut self, id: HeadId, delay: Duration, cx: &Context) {
        match self.record.head_at(id) {
            Some(head) => head.paused_until = Some(cx.now.server + delay),
            None => self.serving = None,
        }
    }

    /// Any input may change the plan, so the owner calls this for each, and no part has to.
    pub fn outdate_plan(&mut self) {
        if let Some(serving) = &mut self.serving {
            serving.plan_is_stale = true;
        }
    }

    pub fn is_time_to_plan(&self, now: Uptime) -> bool {
        let is_busy_and_large = !self.in_flight.busy.is_empty() && self.record.progress.len() > SMALL_SITE;
        self.serving
            .as_ref()
            .is_some_and(|it| it.plan_is_stale && !(is_busy_and_large && now < it.planned + PLAN_EVERY))
    }

    /// Works out which pods are due. `for_trial` takes a pod's UID, and may override what is done with that pod.
    pub fn plan(&mut self, for_trial: impl Fn(&str) -> Option<Access>, cx: &Context) {
        let (record, now, Some(serving)) = (&self.record, cx.now.server, &mut self.serving) else { return };
        if let Some(head) = record.head.as_ref().filter(|head| head.id() == serving.head.id()) {
            serving.head.stage = head.stage.clone();
            serving.wanted = wanted(head, record, &serving.decofile, cx.config.rules(), now);
        }
        let access = |pod: &Pod, progress: &PodProgress| {
            let uid = &pod.uid;
            let keeps_canary = record.gate.canary.as_ref().is_some_and(|canary| canary.spares(uid));
            if self.in_flight.busy.contains(uid) || keeps_canary {
                Access::None
            } else if let Some(access) = for_trial(uid) {
                access
            } else if serving.is_sent_to(pod, progress, &record.gate) {
                Access::Send
            } else {
                Access::Compare
            }
        };
        let plan = plan(&serving.head, serving.snapshot.listed_pods(), record, access, serving.snapshot.begun, now);
        let is_known =
            |(_, revision): &(usize, Option<RevisionKey>)| revision.is_some_and(|it| record.values.get(it).is_some());
        // A pause holds back the condition as well as the repairs, so the target is due even if no pod is stale.
        let pause_ends_at = match serving.wanted {
            Wanted::Compared(Unsent::Paused { until }) => Some(until),
            _ => None,
        };
        self.listing_is_old |= plan.needs_lookup;
        serving.has_undecided = plan.inspect.iter().any(|(_, revision)| revision.is_some());
        serving.needs_value =
            record.newest_version().is_some_and(|it| it.value.is_none()) && plan.inspect.iter().any(is_known);
        serving.to_inspect = plan.inspect.into_iter().filter(|it| !is_known(it)).collect();
        (serving.due, serving.next_retry) = (plan.send.into(), earliest(plan.wake_at, pause_ends_at));
        (serving.plan_is_stale, serving.planned) = (false, cx.now.local);
    }
}
