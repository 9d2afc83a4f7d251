//! All that one worker decides about one target, as a state machine.
//!
//! [`Machine::step`] takes an [`Input`] and the time, and gives [`Effect`]s. It does no I/O: the worker carries the
//! effects out and brings back their responses, and the simulation does the same over models. A cluster's workers each
//! have their own machine for a target, and these meet only in the target's record.
//!
//! A machine runs these tasks side by side. Each waits for responses, and each is an enum of the states it waits in.
//!
//! | Task | How many | Does |
//! | --- | --- | --- |
//! | [`admission`] | one for each delivery | ends the event, sends it back to wait, or makes it the head |
//! | a claim | one for each time that the target falls due | takes the lease |
//! | [`following`] | one for each change to a Decofile | reads its stored copy, which may become a version |
//! | [`reconciling`] | one for each change of a hold or a rollout | wakes events, reports bakes, withdraws versions |
//! | [`owner`] | one while it has the lease | sends the head to the pods, reports on it, and runs a canary or a bake |
//! | [`abandon`] | one for each lease given up early | notes what may still be on its way to the pods |
//! | [`record_cache`], [`lookup`] | one each | update the record and list the pods for all the others |

mod abandon;
mod admission;
mod condition_write;
mod context;
pub mod effect;
mod finish;
mod following;
mod gate_update;
mod guarding;
pub mod input;
mod lookup;
mod owner;
mod reconciling;
mod record_cache;
mod update;
mod version_update;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::{
    abandon::Abandon,
    admission::Admission,
    context::{Context, Lifecycle, Step, Task},
    effect::{Disposition, Failure, Notice, RequestId, Response, Trace},
    following::{Followed, Following},
    input::JobId,
    owner::{Ended, NewLease, Owner},
    reconciling::{Reconciled, Reconciling},
    update::Update,
};
pub use self::{context::Config, effect::Effect, input::Input};
use super::time::{Now, Uptime};

pub struct Machine {
    cx: Context,
    admissions: BTreeMap<JobId, Admission>,
    /// When each claim's write was asked for.
    claims: BTreeMap<JobId, Uptime>,
    follows: BTreeMap<JobId, Following>,
    reconciles: BTreeMap<JobId, Reconciling>,
    owner: Option<Owner>,
    /// The abandoned leases that have yet to be noted on the record, by lease id.
    abandons: BTreeMap<u64, Abandon>,
}

impl Machine {
    /// `connection` is the number of the worker's NATS connection. `seed` fixes the machine's lease ids and its jitter.
    pub fn new(config: Arc<Config>, connection: u64, seed: u64) -> Self {
        let cx = Context::new(config, connection, seed);
        Self {
            cx,
            admissions: BTreeMap::new(),
            claims: BTreeMap::new(),
            follows: BTreeMap::new(),
            reconciles: BTreeMap::new(),
            owner: None,
            abandons: BTreeMap::new(),
        }
    }

    pub fn step(&mut self, input: Input, now: Now) -> Vec<Effect> {
        self.cx.now = now;
        // This comes first, so that a worker which was frozen does nothing more under its old lease.
        if self.owner.as_ref().is_some_and(|owner| !owner.may_act(now.local)) {
            self.end_owner(Ended::Lost);
        }
        self.take(input);
        loop {
            while let Some((id, response)) = self.cx.requests.ready.pop_front() {
                self.dispatch(id, response);
            }
            self.advance();
            if self.cx.requests.ready.is_empty() {
                return std::mem::take(&mut self.cx.requests.effects);
            }
        }
    }

    /// When the machine needs [`Input::Timer`], unless another input comes first.
    pub fn wake_at(&self) -> Option<Uptime> {
        let retries = self.abandons.values().filter_map(|abandon| abandon.retry_at);
        self.owner.iter().map(|owner| owner.wake_at(&self.cx)).chain(retries).min()
    }

    /// An idle machine knows nothing that is not stored, so it can be dropped.
    pub fn is_idle(&self) -> bool {
        self.cx.requests.is_empty() && self.owner.is_none() && self.abandons.is_empty()
    }

    fn take(&mut self, input: Input) {
        let cx = &mut self.cx;
        match input {
            Input::Delivery(job, delivery) => {
                let admission = Admission::start(job, *delivery, cx.acting_as(Task::Job(job), Trace::Job(job)));
                self.admissions.insert(job, admission);
            }
            Input::Claim(job, due) => {
                let lease = cx.new_lease();
                cx.acting_as(Task::Job(job), Trace::None).update_record(Update::Claim { lease, due });
                self.claims.insert(job, cx.now.local);
            }
            Input::Follow(job) => {
                self.follows.insert(job, Following::start(cx.acting_as(Task::Job(job), Trace::None)));
            }
            Input::Reconcile(job) => {
                self.reconciles.insert(job, Reconciling::start(cx.acting_as(Task::Job(job), Trace::None)));
            }
            Input::Response(id, response) => cx.requests.ready.push_back((id, response)),
            Input::RecordChanged(sequence) => {
                cx.record.changed(sequence);
                // The owner observes whatever this read brings. If it fails, the next renewal reads the record anyway.
                if self.owner.is_some() && cx.record.needs_read() {
                    cx.acting_as(Task::Owner, Trace::None).update_record(Update::Read);
                }
            }
            Input::SiteChanged => self.owner.iter_mut().for_each(Owner::site_changed),
            Input::Reconnected(connection) => cx.record.connection = connection,
            Input::Timer => {}
            Input::Drain => cx.lifecycle = cx.lifecycle.max(Lifecycle::Draining),
            Input::Abort => cx.lifecycle = Lifecycle::Aborting,
        }
    }

    /// Gives a response to the task that waits for it.
    fn dispatch(&mut self, id: RequestId, response: Result<Response, Failure>) {
        if let (Ok(Response::Updated(updated)), Some(owner)) = (&response, &mut self.owner)
            && !owner.is_saving(id)
            && let Err(ended) = owner.observe(&updated.record)
        {
            self.end_owner(ended);
        }
        let cx = &mut self.cx;
        match cx.requests.answered(id) {
            None => {}
            Some(Task::RecordCache) => cx.record.resume(response, cx.now, &mut cx.requests),
            Some(Task::Lookups) => cx.lookups.resume(response, cx.now, &mut cx.requests),
            Some(Task::Job(job)) => self.resume_job(job, response),
            Some(Task::Owner) => {
                if let Some(Err(ended)) = self.owner.as_mut().map(|owner| owner.resume(id, response, cx)) {
                    self.end_owner(ended);
                }
            }
            Some(Task::Report) => {
                if let Some(owner) = &mut self.owner {
                    owner.resume_report(response, cx);
                }
            }
            Some(Task::Abandon(lease_id)) => {
                if let Some(abandon) = self.abandons.remove(&lease_id)
                    && response.is_err()
                {
                    self.abandons.extend(abandon.retry(cx.now.local).map(|again| (lease_id, again)));
                }
            }
        }
    }

    /// Does the work that waits for no response.
    fn advance(&mut self) {
        let lifecycle = self.cx.lifecycle;
        if lifecycle != Lifecycle::Running {
            let stopped: Vec<_> =
                self.admissions.extract_if(.., |_, admission| admission.stops_at(lifecycle)).collect();
            let looks =
                std::mem::take(&mut self.follows).into_keys().chain(std::mem::take(&mut self.reconciles).into_keys());
            for job in stopped.into_iter().map(|(job, _)| job).chain(looks) {
                self.end_job(job, Disposition::Redeliver(Duration::ZERO));
            }
        }
        if self
            .owner
            .as_ref()
            .is_some_and(|owner| lifecycle == Lifecycle::Aborting || !owner.may_act(self.cx.now.local))
        {
            self.end_owner(Ended::Lost);
        }
        let cx = &mut self.cx;
        self.owner.iter_mut().for_each(|owner| owner.advance(cx));
        self.abandons.values_mut().for_each(|abandon| abandon.advance(cx));
        cx.lookups.run(cx.now, &mut cx.requests);
    }

    fn resume_job(&mut self, job: JobId, response: Result<Response, Failure>) {
        if let Some(begun) = self.claims.remove(&job) {
            self.claimed(job, begun, response);
        } else if let Some(following) = self.follows.remove(&job) {
            self.resume_following(job, following, response);
        } else if let Some(reconciling) = self.reconciles.remove(&job) {
            self.resume_reconciling(job, reconciling, response);
        } else {
            self.resume_admission(job, response);
        }
    }

    fn resume_reconciling(&mut self, job: JobId, reconciling: Reconciling, response: Result<Response, Failure>) {
        let cx = self.cx.acting_as(Task::Job(job), Trace::None);
        match response.and_then(|response| reconciling.resume(response, cx)) {
            Ok(Step::Next(reconciling)) => {
                self.reconciles.insert(job, reconciling);
            }
            Ok(Step::Done(Reconciled::Kept(kept))) => {
                self.admissions.insert(job, Admission::of_kept(job, *kept, cx));
            }
            Ok(Step::Done(Reconciled::Settled)) => self.end_job(job, Disposition::Nothing),
            Ok(Step::Done(Reconciled::Later(delay))) => self.end_job(job, Disposition::Redeliver(delay)),
            Ok(Step::Done(Reconciled::Blocked(blocker))) => self.end_job(job, Disposition::Blocked(blocker)),
            Err(failure) => self.end_job(job, Disposition::Failed(failure)),
        }
    }

    fn resume_admission(&mut self, job: JobId, response: Result<Response, Failure>) {
        let Some(admission) = self.admissions.remove(&job) else { return };
        let stepped = admission.resume(response, self.cx.acting_as(Task::Job(job), Trace::Job(job)));
        if let Some(mut handover) = stepped.handover {
            if let Some(lease) = handover.lease.take() {
                self.start_owner(job, lease);
            }
            // If another worker has the lease, it reads the pods and the content for itself.
            if let Some(owner) = &mut self.owner {
                owner.accept(*handover, &mut self.cx);
            }
        }
        match stepped.next {
            Step::Next(admission) => {
                self.admissions.insert(job, admission);
            }
            Step::Done(disposition) => self.end_job(job, disposition),
        }
    }

    fn resume_following(&mut self, job: JobId, following: Following, response: Result<Response, Failure>) {
        let cx = self.cx.acting_as(Task::Job(job), Trace::None);
        let disposition = match following.resume(response, cx) {
            Ok(Step::Next(following)) => {
                self.follows.insert(job, following);
                return;
            }
            Ok(Step::Done(Followed::Settled | Followed::Lagging)) => Disposition::Nothing,
            Ok(Step::Done(Followed::Later(delay) | Followed::Interrupted(delay))) => Disposition::Redeliver(delay),
            Ok(Step::Done(Followed::Blocked(blocker) | Followed::NoCopy(blocker))) => Disposition::Blocked(blocker),
            Err(failure) => Disposition::Failed(failure),
        };
        self.end_job(job, disposition);
    }

    fn claimed(&mut self, job: JobId, begun: Uptime, response: Result<Response, Failure>) {
        let disposition = match response.and_then(Response::updated) {
            Ok((record, _)) if record.head.is_none() => Disposition::NoHead,
            Ok((_, applied)) => {
                applied.leased.into_iter().for_each(|record| self.start_owner(job, NewLease { record, begun }));
                Disposition::Nothing
            }
            Err(failure) => Disposition::Failed(failure),
        };
        self.end_job(job, disposition);
    }

    fn end_job(&mut self, job: JobId, disposition: Disposition) {
        self.cx.requests.cancel_all(Task::Job(job));
        self.cx.emit(Effect::JobDone(job, disposition));
    }

    /// Any earlier owner has ended by now, since it has observed another lease on the record.
    fn start_owner(&mut self, job: JobId, lease: NewLease) {
        self.owner = Owner::new(lease, &self.cx);
        self.cx.emit(Effect::LeaseTaken(job));
    }

    fn end_owner(&mut self, ended: Ended) {
        let Some(owner) = self.owner.take() else { return };
        let cx = &mut self.cx;
        cx.requests.cancel_all(Task::Owner);
        cx.requests.cancel_all(Task::Report);
        if ended == Ended::Lost {
            cx.notice(Notice::LeaseAbandoned);
            let lease_id = owner.lease_id();
            self.abandons.insert(lease_id, Abandon::new(lease_id, owner.into_sent(), cx.now.local));
        }
        cx.emit(Effect::LeaseEnded);
    }
}
