//! The workers: each hosts a machine and a schedule as the real driver and scheduler do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    chores::Chore,
    follower::{AFTER_A_CHANGE, Look},
    scenario::Fault,
    world::{Happening, World, millis},
};
use crate::domain::{
    event::{order::Rank, reason::Reason},
    gate::rollout::update::RolloutUpdate,
    machine::{
        Config, Effect, Input, Machine,
        effect::{Disposition, Failure, Notice, Request, RequestId, Response, Trace},
        input::{Delivery, JobId},
    },
    record::{
        head::HeadId,
        schedule::{Due, TargetSchedule},
        summary::Summary,
    },
    time::{Now, Uptime, earliest},
};

pub const WORKERS: usize = 3;
const WATCH_DELAY: u64 = 3;
const RECONNECT_DELAY: u64 = 500;
const RESTART_DELAY: u64 = 2000;

pub enum WorkerEvent {
    Delivered {
        sequence: u64,
        delivery: Box<Delivery>,
    },
    /// The request leaves the worker.
    Send(Call, Trace, Request),
    Respond(Call, Result<Response, Failure>),
    RecordSeen(u64, Summary),
    RecordRemoved(u64),
    DecofileSeen,
    PodsSeen(u64),
    RolloutsSeen,
    WideHoldsSeen,
    /// The sum of what the pods named, for the head with this id.
    Swept(HeadId, u64),
    FollowTimer,
    Chore(Chore),
    ReconcileTimer,
    /// Another worker may be gone.
    RollCall,
    Timer,
    Abort,
}

/// Names a request across machines, whose own ids start again when one is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub worker: usize,
    machine: u64,
    id: RequestId,
}

enum Job {
    Delivery { sequence: u64, ack: String, since: u64 },
    Claim(Due),
    Follow(Look),
    Reconcile,
}

/// An event that the worker has sent back to wait, and asks for early when its wait is over.
struct Postponed {
    ack: String,
    due: u64,
    reason: Reason,
}

pub struct Worker {
    life: u32,
    pub alive: bool,
    started: u64,
    frozen_until: u64,
    pub draining: bool,
    aborting: bool,
    pub connection: u64,
    machine: Option<(u64, Machine)>,
    /// The requests that the worker has made and has neither cancelled nor had answered.
    awaited: BTreeSet<Call>,
    jobs: BTreeMap<JobId, Job>,
    /// The schedule, and the sequence of the record that it is based on.
    pub schedule: Option<(u64, TargetSchedule)>,
    /// The record's sequence and the number of the Decofile's changes, when the schedule was last shown the Decofile.
    shown_to_schedule: Option<(u64, u64)>,
    watched_pods: Option<u64>,
    timer: Option<u64>,
    postponed: BTreeMap<Rank, Postponed>,
    /// The follower's timer.
    pub look: Option<(u64, Look)>,
    /// When the follower next has the record brought in line with the holds and the rollouts.
    pub reconcile_at: Option<u64>,
    /// The saver has a timer.
    pub will_save: bool,
    /// The janitor has a timer.
    pub will_clean: bool,
}

impl Worker {
    pub fn started(life: u32, now: u64) -> Self {
        Self {
            life,
            alive: true,
            started: now,
            frozen_until: 0,
            draining: false,
            aborting: false,
            connection: 1,
            machine: None,
            awaited: BTreeSet::new(),
            jobs: BTreeMap::new(),
            schedule: None,
            shown_to_schedule: None,
            watched_pods: None,
            timer: None,
            postponed: BTreeMap::new(),
            look: None,
            reconcile_at: None,
            will_save: false,
            will_clean: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.machine.is_none()
    }
}

impl World {
    pub fn worker_time(&self, worker: usize) -> Now {
        Now {
            server: self.server_time(),
            local: Uptime(Duration::from_millis(self.now - self.workers[worker].started)),
        }
    }

    pub fn tell_worker(&mut self, worker: usize, delay: u64, event: WorkerEvent) {
        self.after(delay, Happening::Worker { worker, life: self.workers[worker].life, event });
    }

    /// Tells every worker, as a watch would.
    pub fn broadcast(&mut self, event: impl Fn() -> WorkerEvent) {
        (0..WORKERS).for_each(|worker| self.tell_worker(worker, WATCH_DELAY + worker as u64, event()));
    }

    fn is_running(&self, worker: usize) -> bool {
        self.workers[worker].alive && self.workers[worker].frozen_until <= self.now
    }

    pub fn any_running_worker(&self) -> Option<usize> {
        (0..WORKERS).find(|worker| self.is_running(*worker) && !self.workers[*worker].draining)
    }

    /// A quick sweep is made only for a site whose file watchers may load a stored copy that is not wanted.
    pub fn sweep(&mut self, is_quick: bool) {
        let Some(worker) = self.any_running_worker() else { return };
        let Some((_, schedule)) = &self.workers[worker].schedule else { return };
        if is_quick && !schedule.is_swept_often(self.server_time()) {
            return;
        }
        let Some(wanted) = schedule.to_sweep(Duration::ZERO, self.worker_time(worker)) else { return };
        let sum = self.pods.iter().map(|pod| pod.swept(&wanted.revision)).fold(0, u64::wrapping_add);
        self.tell_worker(worker, 2, WorkerEvent::Swept(wanted.id, sum));
    }

    /// Whether NATS has lost the worker's connection. The worker reconnects shortly after it wakes.
    pub fn is_cut_off(&self, worker: usize) -> bool {
        self.gone.contains(&self.worker_id(worker))
    }

    /// Whether a worker that is running and connected still waits for this request.
    pub fn is_awaited(&self, call: Call) -> bool {
        self.is_running(call.worker)
            && !self.is_cut_off(call.worker)
            && self.workers[call.worker].awaited.contains(&call)
    }

    /// Whether a worker is telling the consumer that it works on this event.
    pub fn is_being_worked_on(&self, sequence: u64) -> bool {
        let has_it = |job: &Job| matches!(job, Job::Delivery { sequence: own, .. } if *own == sequence);
        (0..WORKERS).any(|worker| self.is_running(worker) && self.workers[worker].jobs.values().any(has_it))
    }

    pub fn worker_event(&mut self, index: usize, life: u32, event: WorkerEvent) {
        let worker = &mut self.workers[index];
        if !worker.alive || worker.life != life {
            return;
        }
        if worker.frozen_until > self.now {
            let delay = worker.frozen_until - self.now;
            return self.tell_worker(index, delay, event);
        }
        if worker.frozen_until + RECONNECT_DELAY <= self.now && self.gone.remove(&self.worker_id(index)) {
            self.strike(index, Fault::Reconnect);
        }
        let worker = &mut self.workers[index];
        match event {
            WorkerEvent::Delivered { sequence, mut delivery } => {
                delivery.watched_head = worker.schedule.as_ref().and_then(|(_, schedule)| schedule.summary.last_event);
                let ack = delivery.event.ack_address.subject.clone();
                // The intake begins a rollout at once, so that no later event is admitted without knowing of it.
                if !delivery.redelivered && delivery.message.details.waves.is_some() {
                    RolloutUpdate::begin(&delivery.event, &delivery.message, None)
                        .iter()
                        .for_each(|it| self.update_rollouts(it));
                }
                let job = self.start_job(index, Job::Delivery { sequence, ack, since: self.now });
                self.step(index, Input::Delivery(job, delivery));
            }
            WorkerEvent::Send(call, trace, request) => {
                if worker.awaited.contains(&call) {
                    self.send(call, trace, request);
                }
            }
            WorkerEvent::Respond(call, response) => {
                if worker.awaited.remove(&call) {
                    self.step(index, Input::Response(call.id, response));
                }
            }
            WorkerEvent::RecordSeen(sequence, summary) => {
                let (last_event, has_deploy) = (summary.last_event, summary.follow_at.is_some());
                self.schedule_record(index, sequence, summary);
                self.step_if_running(index, Input::RecordChanged(sequence));
                if let Some(delay) = has_deploy.then(|| self.follow_in(index)).flatten() {
                    self.follow_after(index, delay, Look::default());
                }
                self.plan_reconcile(index, 0);
                self.wake_postponed(index, |rank, _| last_event > Some(rank));
                self.plan_chores(index);
            }
            WorkerEvent::RecordRemoved(sequence) => {
                worker.schedule.take_if(|(known, _)| *known <= sequence);
                self.step_if_running(index, Input::RecordChanged(sequence));
                self.follow_after(index, AFTER_A_CHANGE, Look::default());
            }
            WorkerEvent::DecofileSeen => {
                worker.schedule.iter_mut().for_each(|(_, schedule)| schedule.decofile_changed());
                self.step_if_running(index, Input::SiteChanged);
                self.follow_after(index, AFTER_A_CHANGE, Look::default());
                self.wake_postponed(index, |_, reason| reason.waits_for_decofile() || reason.is_planned_wait());
                self.plan_reconcile(index, 0);
                self.plan_chores(index);
            }
            WorkerEvent::RolloutsSeen => {
                self.wake_postponed(index, |_, _| true);
                self.plan_reconcile(index, 0);
            }
            WorkerEvent::WideHoldsSeen => self.plan_reconcile(index, 0),
            WorkerEvent::PodsSeen(sum) => {
                worker.watched_pods = Some(sum);
                self.step_if_running(index, Input::SiteChanged);
            }
            WorkerEvent::Swept(head, sum) => {
                if let Some((_, schedule)) = &mut worker.schedule {
                    schedule.swept(head, sum);
                }
            }
            WorkerEvent::FollowTimer => {
                if let Some(look) = self.due_look(index) {
                    let job = self.start_job(index, Job::Follow(look));
                    self.step(index, Input::Follow(job));
                }
            }
            WorkerEvent::ReconcileTimer => {
                if worker.reconcile_at.take_if(|at| *at <= self.now).is_some() {
                    match self.reconcile_in(index) {
                        Some(0) => {
                            let job = self.start_job(index, Job::Reconcile);
                            self.step(index, Input::Reconcile(job));
                        }
                        _ => self.plan_reconcile(index, 0),
                    }
                }
            }
            WorkerEvent::Chore(chore) => self.do_chore(index, chore),
            WorkerEvent::RollCall => {}
            WorkerEvent::Timer if worker.timer != Some(self.now) && worker.frozen_until != self.now => return,
            WorkerEvent::Timer => {
                worker.timer = None;
                self.step_if_running(index, Input::Timer);
            }
            WorkerEvent::Abort => {
                worker.aborting = true;
                self.step_if_running(index, Input::Abort);
            }
        }
        self.settle(index);
    }

    fn wake_postponed(&mut self, index: usize, is_over: impl Fn(Rank, Reason) -> bool) {
        let woken: Vec<_> =
            self.workers[index].postponed.extract_if(.., |rank, it| is_over(*rank, it.reason)).collect();
        for (_, Postponed { ack, due, .. }) in woken {
            if due > self.now {
                self.answer_consumer(&ack, Disposition::Redeliver(Duration::ZERO));
            }
        }
    }

    /// `since` is when the event was delivered. What the event waits for may have come after that.
    fn postpone(&mut self, index: usize, rank: Rank, postponed: Postponed, since: u64) {
        let worker = &mut self.workers[index];
        let last_event = worker.schedule.as_ref().and_then(|(_, schedule)| schedule.summary.last_event);
        let has_changed = (postponed.reason.waits_for_decofile() && self.expectations.decofile_changed_at >= since)
            || self.nats.rollouts_changed_at >= Some(since);
        worker.postponed.insert(rank, postponed);
        self.wake_postponed(index, |other, _| other == rank && (has_changed || last_event > Some(rank)));
    }

    pub fn schedule_record(&mut self, index: usize, sequence: u64, summary: Summary) {
        let now = self.worker_time(index).local;
        match &mut self.workers[index].schedule {
            Some((known, _)) if *known >= sequence => {}
            Some((known, schedule)) => {
                *known = sequence;
                schedule.record_changed(summary, now);
            }
            none => {
                *none = Some((sequence, TargetSchedule::new(summary, now)));
                self.workers[index].shown_to_schedule = None;
            }
        }
    }

    /// Claims the target if it is due, exits if it has drained, and sets the next timer.
    fn settle(&mut self, index: usize) {
        let (now, worker) = (self.worker_time(index), &mut self.workers[index]);
        if !worker.alive {
            return;
        }
        if worker.draining && worker.is_idle() {
            self.tell(|| format!("worker {index} exits"));
            return self.kill(index, RESTART_DELAY);
        }
        let mut claim_at = None;
        if !worker.draining
            && let Some((sequence, schedule)) = &mut worker.schedule
        {
            // The schedule hashes the Decofile, which is too slow to repeat after every event.
            let state = (*sequence, self.kubernetes.changes);
            if worker.shown_to_schedule.replace(state) != Some(state) {
                schedule.see_decofile(self.kubernetes.decofile.as_deref());
            }
            self.gone.iter().for_each(|gone| schedule.worker_is_gone(*gone));
            claim_at = schedule.claim_at(worker.watched_pods, now);
            if claim_at.is_some_and(|at| at <= now.local) {
                let due = schedule.begin_claim(now);
                let job = self.start_job(index, Job::Claim(due));
                self.step(index, Input::Claim(job, due));
                return self.settle(index);
            }
        }
        let wake_at = earliest(claim_at, worker.machine.as_ref().and_then(|(_, machine)| machine.wake_at()));
        let wake_at = wake_at.map(|at| self.now + millis(at.since(now.local)));
        if wake_at != worker.timer {
            worker.timer = wake_at;
            wake_at.into_iter().for_each(|at| self.tell_worker(index, at - self.now, WorkerEvent::Timer));
        }
    }

    fn start_job(&mut self, index: usize, job: Job) -> JobId {
        let id = JobId(self.new_id());
        self.workers[index].jobs.insert(id, job);
        id
    }

    fn step_if_running(&mut self, index: usize, input: Input) {
        if !self.workers[index].is_idle() {
            self.step(index, input);
        }
    }

    fn step(&mut self, index: usize, input: Input) {
        let id = self.worker_id(index);
        let (now, fresh_id, worker) = (self.worker_time(index), self.new_id(), &mut self.workers[index]);
        let (machine_id, machine) = worker.machine.get_or_insert_with(|| {
            let config = Config { worker: id, ..Config::clone(&self.config) };
            let mut machine = Machine::new(Arc::new(config), worker.connection, fresh_id);
            let stopping = [(worker.draining, Input::Drain), (worker.aborting, Input::Abort)];
            stopping.into_iter().filter(|(applies, _)| *applies).for_each(|(_, input)| drop(machine.step(input, now)));
            (fresh_id, machine)
        });
        let (machine_id, effects) = (*machine_id, machine.step(input, now));
        worker.machine.take_if(|(_, machine)| machine.is_idle());
        effects.into_iter().for_each(|effect| self.carry_out(index, machine_id, effect));
    }

    fn carry_out(&mut self, index: usize, machine: u64, effect: Effect) {
        let worker = &mut self.workers[index];
        match effect {
            Effect::Request(id, trace, request) => {
                let call = Call { worker: index, machine, id };
                worker.awaited.insert(call);
                self.tell_worker(index, 1, WorkerEvent::Send(call, trace, request));
            }
            Effect::Cancel(id) => {
                worker.awaited.remove(&Call { worker: index, machine, id });
                self.abandon_uploads();
            }
            Effect::LeaseTaken(job) => {
                if let (Some(Job::Claim(due)), Some((_, schedule))) = (worker.jobs.get(&job), &mut worker.schedule) {
                    schedule.claimed(*due);
                }
                self.tell(|| format!("worker {index} has the lease"));
            }
            Effect::JobDone(job, disposition) => match (worker.jobs.remove(&job), disposition) {
                (Some(Job::Delivery { ack, since, .. }), Disposition::Postpone { rank, delay, reason }) => {
                    self.answer_consumer(&ack, Disposition::Redeliver(delay));
                    self.postpone(index, rank, Postponed { ack, due: self.now + millis(delay), reason }, since);
                }
                (Some(Job::Follow(look)), disposition) => self.followed(index, look, disposition),
                (Some(Job::Reconcile), Disposition::Nothing) => {}
                (Some(Job::Reconcile), _) => self.plan_reconcile(index, 1000),
                (Some(Job::Delivery { ack, .. }), disposition) => self.answer_consumer(&ack, disposition),
                (Some(Job::Claim(due)), Disposition::Failed(_)) => {
                    worker.schedule.iter_mut().for_each(|(_, schedule)| schedule.claim_failed(due))
                }
                (_, Disposition::NoHead) => worker.schedule = None,
                _ => {}
            },
            Effect::Notice(Notice::LeaseAbandoned) => self.tell(|| format!("worker {index} gives up its lease")),
            Effect::Notice(Notice::NotFollowed(why)) => {
                self.tell(|| format!("worker {index} stops the stored copy: {why}"))
            }
            Effect::Notice(Notice::BakeEnded(rank, stage)) => {
                self.tell(|| format!("worker {index} ends the bake of event {} as {stage:?}", rank.order.sequence));
            }
            Effect::Notice(Notice::LetterStored { decofile_uid }) => {
                if self.kubernetes.decofile.as_ref().is_none_or(|live| live.uid != decofile_uid) {
                    self.tell_worker(index, 1, WorkerEvent::Chore(Chore::ReadLetter { after: 0, was_deleted: false }));
                }
            }
            Effect::Notice(_) | Effect::OnlyWaiting | Effect::LeaseEnded => {}
        }
    }

    /// What a fault does to the worker itself.
    pub fn strike(&mut self, index: usize, fault: Fault) {
        let worker = &mut self.workers[index];
        match fault {
            Fault::Crash => self.kill(index, RESTART_DELAY),
            Fault::Away { seconds } => (0..WORKERS).for_each(|index| self.kill(index, seconds * 1000)),
            Fault::Freeze { seconds } => worker.frozen_until = self.now + seconds * 1000,
            Fault::CutOff { seconds } => {
                worker.frozen_until = self.now + seconds * 1000;
                self.disconnect(index);
                self.tell_worker(index, seconds * 1000 + RECONNECT_DELAY, WorkerEvent::RollCall);
            }
            Fault::Stop { millis } => {
                worker.draining = true;
                self.step_if_running(index, Input::Drain);
                self.tell_worker(index, millis, WorkerEvent::Abort);
            }
            Fault::Reconnect => {
                worker.connection += 1;
                let connection = worker.connection;
                self.step_if_running(index, Input::Reconnected(connection));
            }
            Fault::LoseAnswer | Fault::LoseRequest | Fault::Delay { .. } => {}
        }
    }

    fn worker_id(&self, index: usize) -> u64 {
        u64::from(self.workers[index].life) * WORKERS as u64 + index as u64
    }

    fn disconnect(&mut self, index: usize) {
        self.gone.insert(self.worker_id(index));
        self.broadcast(|| WorkerEvent::RollCall);
        self.abandon_uploads();
    }

    fn kill(&mut self, index: usize, restarts_in: u64) {
        self.workers[index] = Worker { alive: false, ..Worker::started(self.workers[index].life, self.now) };
        self.disconnect(index);
        self.after(restarts_in, Happening::Restart { worker: index });
    }

    pub fn restart_worker(&mut self, index: usize) {
        if self.workers[index].alive {
            return;
        }
        self.workers[index] = Worker::started(self.workers[index].life + 1, self.now);
        self.tell_worker(index, WATCH_DELAY, WorkerEvent::PodsSeen(self.site_pods().checksum.sum));
        self.follow_after(index, AFTER_A_CHANGE, Look::default());
        if let Some((sequence, record)) = &self.nats.record {
            self.tell_worker(index, WATCH_DELAY, WorkerEvent::RecordSeen(*sequence, Summary::of(record)));
        }
    }
}
