//! Running the machines. Each target that has work gets one task, its *driver*, which ends when the machine is idle.

mod executor;
mod notices;
mod placement;
mod pods;
mod sites;
mod spans;
mod task;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

pub use self::{executor::Executor, placement::PlacementReader, pods::PodCaller, sites::SiteAccess};
use self::{spans::Spans, task::Driver};
use super::{Settings, pacer::Pacer, shutdown::Shutdown};
use crate::{
    domain::{
        machine::{
            Config,
            effect::{Disposition, Failure},
            input::Delivery,
        },
        record::schedule::Due,
        target::Target,
    },
    nats::{Connection, workers::clock::Clock},
};

/// The permits that a job holds. If the job takes the lease, they are kept until the lease ends or its owner only waits
/// for pods.
pub type Slot = Vec<OwnedSemaphorePermit>;

/// The number of waiting places. An owner that only waits for slow pods trades its slot for such a place, if one is
/// free.
const MOST_WAITING: usize = 4096;

pub struct Drivers {
    pub pacer: Pacer,
    waiting_places: Arc<Semaphore>,
    running: Mutex<HashMap<Target, Mailbox>>,
    cluster: Arc<str>,
    config: Arc<Config>,
    executor: Arc<Executor>,
    connection: Connection,
    clock: Arc<Clock>,
    shutdown: Shutdown,
}

/// What a driver has yet to pass to its machine. Slots bound the jobs, and changes of one kind count once.
#[derive(Default)]
struct Mail {
    jobs: Vec<Job>,
    record_changed: Option<u64>,
    site_changed: bool,
}

struct Mailbox {
    mail: Mail,
    arrived: Arc<Notify>,
}

struct Job {
    work: Work,
    slot: Slot,
    done: oneshot::Sender<JobDone>,
}

enum Work {
    Delivery(Box<Delivery>),
    Claim(Due),
    Follow,
    Reconcile,
}

pub struct JobDone {
    pub disposition: Disposition,
    pub took_lease: bool,
}

impl Drivers {
    pub fn new(
        settings: &Settings,
        worker: u64,
        executor: Executor,
        connection: Connection,
        clock: Arc<Clock>,
        shutdown: Shutdown,
    ) -> Self {
        let (cluster, config) = (settings.cluster.as_str().into(), Arc::new(settings.machine_config(worker)));
        Self {
            pacer: Pacer::default(),
            waiting_places: Arc::new(Semaphore::new(MOST_WAITING)),
            running: Mutex::default(),
            cluster,
            config,
            executor: Arc::new(executor),
            connection,
            clock,
            shutdown,
        }
    }

    pub async fn deliver(
        self: &Arc<Self>,
        target: &Target,
        delivery: Delivery,
        slot: OwnedSemaphorePermit,
    ) -> Disposition {
        if delivery.watched_head < Some(delivery.event.rank) {
            self.pacer.event_arrived();
        }
        self.run_job(target, Work::Delivery(Box::new(delivery)), vec![slot]).await.disposition
    }

    pub async fn claim(self: &Arc<Self>, target: &Target, due: Due, slot: Slot) -> JobDone {
        self.run_job(target, Work::Claim(due), slot).await
    }

    pub async fn follow(self: &Arc<Self>, target: &Target, slot: OwnedSemaphorePermit) -> Disposition {
        self.run_job(target, Work::Follow, vec![slot]).await.disposition
    }

    pub async fn reconcile(self: &Arc<Self>, target: &Target, slot: OwnedSemaphorePermit) -> Disposition {
        self.run_job(target, Work::Reconcile, vec![slot]).await.disposition
    }

    pub fn record_changed(&self, target: &Target, sequence: u64) {
        self.tell_if_running(target, |mail| mail.record_changed = Some(sequence));
    }

    /// Tells the target's driver, if there is one, that its Decofile or pods have changed.
    pub fn site_changed(&self, target: &Target) {
        self.tell_if_running(target, |mail| mail.site_changed = true);
    }

    fn tell_if_running(&self, target: &Target, write: impl FnOnce(&mut Mail)) {
        if let Some(mailbox) = self.running.lock().get_mut(target) {
            write(&mut mailbox.mail);
            mailbox.arrived.notify_one();
        }
    }

    async fn run_job(self: &Arc<Self>, target: &Target, work: Work, slot: Slot) -> JobDone {
        let (done, result) = oneshot::channel();
        let new = {
            let mut running = self.running.lock();
            let is_new = !running.contains_key(target);
            let mailbox = running
                .entry(target.clone())
                .or_insert_with(|| Mailbox { mail: Mail::default(), arrived: Arc::default() });
            mailbox.mail.jobs.push(Job { work, slot, done });
            mailbox.arrived.notify_one();
            is_new.then(|| mailbox.arrived.clone())
        };
        if let Some(arrived) = new {
            let spans = Spans::new(self.cluster.clone(), self.connection.names());
            self.shutdown.tasks.spawn(Box::new(Driver::new(self.clone(), target.clone(), spans)).run(arrived));
        }
        // Only a driver that has panicked drops a job.
        result.await.unwrap_or(JobDone { disposition: Disposition::Failed(Failure::WrongResponse), took_lease: false })
    }

    fn take_mail(&self, target: &Target) -> Mail {
        self.running.lock().get_mut(target).map(|mailbox| std::mem::take(&mut mailbox.mail)).unwrap_or_default()
    }

    /// Removes an idle driver's mailbox, unless a job has arrived. Says whether the mailbox was removed.
    fn retire(&self, target: &Target) -> bool {
        let mut running = self.running.lock();
        let has_jobs = running.get(target).is_some_and(|mailbox| !mailbox.mail.jobs.is_empty());
        !has_jobs && running.remove(target).is_some()
    }
}
