//! What every part of the machine shares during a step: the time, the settings, and the way to make requests.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    effect::{Effect, Failure, Notice, Request, RequestId, Response, Trace},
    input::JobId,
    lookup::Lookups,
    record_cache::RecordCache,
    update::Update,
};
use crate::domain::{gate::guard::Guard, policy::Policy, record::lease::Lease, time::Now};

/// The settings that the machine decides by.
#[derive(Clone, Debug)]
pub struct Config {
    /// Names this process in its leases.
    pub worker: u64,
    pub cluster: String,
    pub policy: Policy,
    /// Also the length of a lease.
    pub ack_wait: Duration,
    /// The most pods that have a request in flight at once.
    pub fanout: usize,
    pub condition_type: String,
    /// The guard's level for an event that names none, and for a deploy.
    pub guard: Guard,
    pub canary_settle: Duration,
}

impl Config {
    /// The settings that [`crate::domain::versions::wanted::wanted`] takes.
    pub fn rules(&self) -> (&Policy, &str) {
        (&self.policy, &self.condition_type)
    }
}

/// The part of the machine that waits for a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Job(JobId),
    Owner,
    /// The owner's report, which runs beside its sending.
    Report,
    /// Noting on the record what was sent under the lease with this id.
    Abandon(u64),
    RecordCache,
    Lookups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifecycle {
    Running,
    Draining,
    Aborting,
}

/// What one step of a task comes to: it waits for another response, or it is over.
pub enum Step<Next, Output> {
    Next(Next),
    Done(Output),
}

/// The requests that have not been answered, and the effects that the current step has made.
#[derive(Default)]
pub struct Requests {
    last_id: u64,
    waiting: BTreeMap<RequestId, Waiting>,
    pub effects: Vec<Effect>,
    /// Responses that have yet to be handed to their tasks.
    pub ready: VecDeque<(RequestId, Result<Response, Failure>)>,
}

struct Waiting {
    task: Task,
    /// False for a request that the machine answers by itself.
    sent_to_worker: bool,
}

impl Requests {
    fn register(&mut self, task: Task, sent_to_worker: bool) -> RequestId {
        self.last_id += 1;
        self.waiting.insert(RequestId(self.last_id), Waiting { task, sent_to_worker });
        RequestId(self.last_id)
    }

    pub fn send(&mut self, task: Task, trace: Trace, request: Request) -> RequestId {
        let id = self.register(task, true);
        self.effects.push(Effect::Request(id, trace, request));
        id
    }

    /// False once the request has been answered or cancelled.
    pub fn is_awaited(&self, id: RequestId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// The task to give a response to. `None` if the request was cancelled.
    pub fn answered(&mut self, id: RequestId) -> Option<Task> {
        self.waiting.remove(&id).map(|waiting| waiting.task)
    }

    pub fn cancel(&mut self, id: RequestId) {
        if self.waiting.remove(&id).is_some_and(|waiting| waiting.sent_to_worker) {
            self.effects.push(Effect::Cancel(id));
        }
    }

    pub fn cancel_all(&mut self, task: Task) {
        let ids: Vec<RequestId> = self.waiting.iter().filter(|(_, it)| it.task == task).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.cancel(id));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

pub struct Context {
    pub config: Arc<Config>,
    pub now: Now,
    pub lifecycle: Lifecycle,
    pub requests: Requests,
    pub record: RecordCache,
    pub lookups: Lookups,
    random: fastrand::Rng,
    /// Who makes the next requests, and under which span.
    task: Task,
    trace: Trace,
}

impl Context {
    pub fn new(config: Arc<Config>, connection: u64, seed: u64) -> Self {
        Self {
            config,
            now: Now::default(),
            lifecycle: Lifecycle::Running,
            requests: Requests::default(),
            record: RecordCache::new(connection),
            lookups: Lookups::default(),
            random: fastrand::Rng::with_seed(seed),
            task: Task::Owner,
            trace: Trace::None,
        }
    }

    /// Says who makes the requests that follow, and under which span.
    pub fn acting_as(&mut self, task: Task, trace: Trace) -> &mut Self {
        (self.task, self.trace) = (task, trace);
        self
    }

    pub fn request(&mut self, request: Request) -> RequestId {
        self.requests.send(self.task, self.trace.clone(), request)
    }

    /// Applies `update` to the stored record, after the updates that were asked for before. The response is `Updated`.
    pub fn update_record(&mut self, update: Update) -> RequestId {
        let id = self.requests.register(self.task, false);
        self.record.enqueue(id, update, self.now, &mut self.requests);
        id
    }

    /// Reads the Decofile and its pods, starting no earlier than now. The response is `Lookup`.
    pub fn look_up(&mut self) -> RequestId {
        let id = self.requests.register(self.task, false);
        self.lookups.enqueue(id, self.trace.clone(), self.now, &mut self.requests);
        id
    }

    /// Has the task resumed with `Done`, later in this step.
    pub fn resume_at_once(&mut self) {
        let id = self.requests.register(self.task, false);
        self.requests.ready.push_back((id, Ok(Response::Done)));
    }

    pub fn emit(&mut self, effect: Effect) {
        self.requests.effects.push(effect);
    }

    pub fn notice(&mut self, notice: Notice) {
        self.emit(Effect::Notice(notice));
    }

    /// A number from 0 to 1, by which to spread retries.
    pub fn jitter(&mut self) -> f64 {
        self.random.f64()
    }

    pub fn new_lease(&mut self) -> Lease {
        Lease::new(self.random.u64(..), self.config.ack_wait, self.config.worker)
    }
}
