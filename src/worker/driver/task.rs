//! One target's driver: it waits for an input, steps the machine, and starts the effects.

use std::{
    collections::{HashMap, VecDeque},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, oneshot},
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Drivers, Job, JobDone, Slot, Spans, Work, notices};
use crate::domain::{
    machine::{
        Effect, Input, Machine,
        effect::{Failure, Notice, Request, RequestId, Response, Trace},
        input::JobId,
    },
    target::Target,
};

pub struct Driver {
    drivers: Arc<Drivers>,
    target: Arc<Target>,
    machine: Machine,
    /// The number of the NATS connection, as the machine was last told.
    connection: u64,
    last_job: u64,
    jobs: HashMap<JobId, RunningJob>,
    /// The slot of the job that took the lease, or the waiting place that it has been traded for.
    lease_slot: Slot,
    /// Set once the owner has only waited for pods, and from then on requests to Kubernetes go through the pacer. The
    /// target's next event cancels the token, which ends that pacing.
    waiting: Option<CancellationToken>,
    requests: JoinSet<(RequestId, Result<Response, Failure>)>,
    cancellers: HashMap<RequestId, AbortHandle>,
    spans: Spans,
}

struct RunningJob {
    slot: Slot,
    took_lease: bool,
    done: oneshot::Sender<JobDone>,
}

impl Driver {
    pub fn new(drivers: Arc<Drivers>, target: Target, spans: Spans) -> Self {
        let connection = drivers.connection.number();
        Self {
            machine: Machine::new(drivers.config.clone(), connection, fastrand::u64(..)),
            drivers,
            target: Arc::new(target),
            connection,
            last_job: 0,
            jobs: HashMap::new(),
            lease_slot: Slot::new(),
            waiting: None,
            requests: JoinSet::new(),
            cancellers: HashMap::new(),
            spans,
        }
    }

    pub async fn run(mut self: Box<Self>, mail_arrived: Arc<Notify>) {
        let drivers = self.drivers.clone();
        let mut draining = std::pin::pin!(drivers.shutdown.draining.cancelled().fuse());
        let mut aborting = std::pin::pin!(drivers.shutdown.aborting.cancelled().fuse());
        loop {
            let timer = self.machine.wake_at().map(|at| tokio::time::sleep_until(drivers.clock.instant(at)));
            tokio::select! {
                biased;
                () = &mut aborting => self.step(Input::Abort),
                () = &mut draining => self.step(Input::Drain),
                // A cancelled request ends here too, as an error.
                Some(joined) = self.requests.join_next() => if let Ok((id, response)) = joined {
                    self.cancellers.remove(&id);
                    self.step(Input::Response(id, response));
                },
                () = mail_arrived.notified() => self.read_mail(),
                Some(()) = futures::future::OptionFuture::from(timer) => self.step(Input::Timer),
            }
            if self.machine.is_idle() && drivers.retire(&self.target) {
                return;
            }
        }
    }

    fn read_mail(&mut self) {
        let mail = self.drivers.take_mail(&self.target);
        if let Some(sequence) = mail.record_changed {
            self.step(Input::RecordChanged(sequence));
        }
        if mail.site_changed {
            self.step(Input::SiteChanged);
        }
        for Job { work, slot, done } in mail.jobs {
            self.last_job += 1;
            let id = JobId(self.last_job);
            self.jobs.insert(id, RunningJob { slot, took_lease: false, done });
            let input = match work {
                Work::Delivery(delivery) => {
                    self.waiting.take().iter().for_each(CancellationToken::cancel);
                    self.spans.expect(id, &delivery);
                    Input::Delivery(id, delivery)
                }
                Work::Claim(due) => Input::Claim(id, due),
                Work::Follow => Input::Follow(id),
                Work::Reconcile => Input::Reconcile(id),
            };
            self.step(input);
        }
    }

    fn step(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        let connection = self.drivers.connection.number();
        if std::mem::replace(&mut self.connection, connection) != connection {
            inputs.push_front(Input::Reconnected(connection));
        }
        while let Some(input) = inputs.pop_front() {
            for effect in self.machine.step(input, self.drivers.clock.now()) {
                inputs.extend(self.carry_out(effect));
            }
        }
    }

    /// Gives the response, if the effect has one at once.
    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Request(id, _, Request::OpenSpan { job, event, parent, link }) => {
                let traceparent = self.spans.open(job, &self.target, &event, &parent, link.as_deref());
                return Some(Input::Response(id, Ok(Response::Traceparent(traceparent))));
            }
            Effect::Request(id, trace, request) => self.start_request(id, &trace, request),
            Effect::Cancel(id) => self.cancellers.remove(&id)?.abort(),
            Effect::JobDone(id, disposition) => {
                self.spans.close(id);
                let job = self.jobs.remove(&id)?;
                let _ = job.done.send(JobDone { disposition, took_lease: job.took_lease });
            }
            Effect::LeaseTaken(id) => {
                let job = self.jobs.get_mut(&id)?;
                (self.lease_slot, job.took_lease) = (std::mem::take(&mut job.slot), true);
            }
            Effect::OnlyWaiting => {
                self.waiting.get_or_insert_default();
                if let Ok(place) = self.drivers.waiting_places.clone().try_acquire_owned() {
                    self.lease_slot = vec![place];
                }
            }
            Effect::LeaseEnded => {
                self.lease_slot.clear();
                self.spans.close_heads();
            }
            Effect::Notice(notice) => self.notice(notice),
        }
        None
    }

    fn start_request(&mut self, id: RequestId, trace: &Trace, request: Request) {
        let span = self.spans.under(trace, &self.target);
        // In an outage the pods of many sites time out together, and each time-out leads to a lookup and a write of the
        // condition. Those requests are paced, so that they do not queue at the API server.
        let calls_kubernetes =
            matches!(request, Request::ReadSite | Request::ReadDecofile | Request::WriteConditions { .. });
        let work = self.drivers.executor.clone().execute(self.target.clone(), request).instrument(span);
        let work = match self.waiting.clone().filter(|_| calls_kubernetes) {
            Some(new_event) => {
                let drivers = self.drivers.clone();
                async move { drivers.pacer.in_turn_until(&new_event, work).await }.boxed().left_future()
            }
            None => work.right_future(),
        };
        // The machine waits for every request, so even one that panics must be answered.
        let answered =
            AssertUnwindSafe(work).catch_unwind().map(move |done| (id, done.unwrap_or(Err(Failure::WrongResponse))));
        self.cancellers.insert(id, self.requests.spawn(answered));
    }

    fn notice(&mut self, notice: Notice) {
        notices::log(&self.target, &notice, self.drivers.clock.now().server);
        self.drivers.executor.results.kube_events.iter().for_each(|events| events.notice(&self.target, &notice));
        self.drivers.executor.activity.notice(&self.target, &notice);
        match notice {
            Notice::Superseding(job, displaced) => self.spans.supersede(job, &displaced),
            Notice::Repair { answer, .. } => self.drivers.executor.pods.count_repair(answer),
            Notice::LetterStored { decofile_uid } => {
                self.drivers.executor.letters.check_decofile(&self.target, &decofile_uid)
            }
            _ => {}
        }
    }
}

impl Drop for Driver {
    /// After a panic, the target's next job must start a new driver.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.drivers.running.lock().remove(&self.target);
        }
    }
}
