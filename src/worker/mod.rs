//! The worker. Any of a cluster's workers takes an event in and raises its target's head. The one that holds the
//! target's lease sends the head to the pods and reports on it. All that must survive a crash is in NATS.

mod board;
mod budget;
mod census;
mod check;
mod condition;
mod consume;
mod content;
mod driver;
mod error;
mod finish;
mod flights;
mod intake;
mod janitor;
mod known;
mod origin;
mod parked;
mod report;
mod run;
mod schedule;
mod settings;
mod site;
mod stored_copy;
mod tenure;
mod upkeep;
mod waiting;
mod watches;

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{board::Board, budget::Budget, janitor::Chores, known::Known, parked::Parked, site::Sites};
pub use self::{error::WorkerError, run::run, settings::Settings};
use crate::{
    domain::policy::Policy,
    k8s::Kube,
    nats::{clock::Clock, clusters::Membership, connection::Connection},
    reload::Reloader,
    telemetry::metrics::Metrics,
};

/// What the worker's tasks share.
struct Worker {
    settings: Settings,
    policy: Policy,
    bus: Connection,
    clock: Arc<Clock>,
    kube: Kube,
    reloader: Reloader,
    /// For stored copies at a URL. Built on first use, since most clusters have none.
    web: OnceCell<reqwest::Client>,
    metrics: Metrics,
    /// `None` while the cluster's consumer is being looked for.
    membership: Mutex<Option<Membership>>,
    kube_answers: AtomicBool,
    budget: Budget,
    /// One for each event being taken in, and each target being served.
    slots: Arc<Semaphore>,
    sites: Sites,
    board: Board,
    known: Mutex<Known>,
    parked: Mutex<Parked>,
    chores: Chores,
    /// What a drain waits for.
    tasks: TaskTracker,
    draining: CancellationToken,
    aborting: CancellationToken,
}

impl Worker {
    fn cluster(&self) -> &str {
        &self.settings.cluster
    }
}
