//! Starting the worker, and draining it.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    Settings, Worker, WorkerError, board::Board, budget::Budget, check, consume, janitor, schedule, upkeep, watches,
};
use crate::{
    k8s::{self, KubeSettings, watch::PodKind},
    nats::{
        NatsError,
        clock::{Clock, ServerTime},
        connection::Connection,
        settings::{ConnectError, NatsSettings},
    },
    reload::Reloader,
    server::{health, listener::Listener, signals::Signals},
    telemetry::metrics::{Live, Metrics, Readings},
};

const HEALTH_CONNECTIONS: usize = 16;
/// Files kept for NATS, watches, stored copies, health and the runtime.
const OTHER_FILES: usize = 80 + k8s::CONNECTIONS;
const RETRY: Duration = Duration::from_secs(1);

/// Runs until a signal. An error is a setting that can never work.
pub async fn run(settings: Settings, nats: &NatsSettings, kube: &KubeSettings) -> Result<(), WorkerError> {
    settings.check()?;
    let mut signals = Signals::new()?;
    let mut registry = Registry::default();
    let metrics = Metrics::new(&mut registry);
    let kube = kube.connect(Some(metrics.clone())).await?;
    let reloader = Reloader::new(settings.request_timeout, pod_sockets()?)?;

    let started = Arc::new(OnceLock::<Arc<Worker>>::new());
    let (registry, seen) = (Arc::new(Mutex::new(registry)), started.clone());
    let routes = health::routes(registry.clone(), move || seen.get().ok_or("NATS has not been reached")?.readiness());
    let listener = Listener::bind(settings.listen, "--listen").await?;
    tokio::spawn(listener.serve(routes, HEALTH_CONNECTIONS, None));

    let (bus, clock) = tokio::select! {
        reached = reach(&settings, nats) => reached?,
        () = signals.next() => return Ok(()),
    };
    let (clock, concurrency) = (Arc::new(clock), usize::from(settings.concurrency));
    let worker = Arc::new(Worker {
        policy: settings.policy(),
        budget: Budget::new(settings.memory_budget.0, settings.max_content.0, concurrency),
        slots: Arc::new(Semaphore::new(concurrency)),
        board: Board::new(clock.clone()),
        settings,
        bus,
        clock,
        kube,
        reloader,
        metrics,
        web: Default::default(),
        membership: Default::default(),
        kube_answers: Default::default(),
        sites: Default::default(),
        known: Default::default(),
        parked: Default::default(),
        chores: Default::default(),
        tasks: Default::default(),
        draining: Default::default(),
        aborting: Default::default(),
    });
    let scraped = started.get_or_init(|| worker.clone()).clone();
    registry.lock().register_collector(Box::new(Live(move || scraped.readings())));

    let mut loops = spawn_loops(&worker);
    tracing::info!(cluster = worker.cluster(), version = env!("CARGO_PKG_VERSION"), "started");
    let ended = tokio::select! {
        () = signals.next() => Ok(()),
        // A worker without one of its loops would look healthy and do nothing.
        _ = loops.join_next() => Err(WorkerError::ComponentStopped),
    };
    drain(&worker, &mut signals).await;
    ended
}

fn spawn_loops(worker: &Arc<Worker>) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    loops.spawn(worker.tasks.track_future(consume::run(worker.clone())));
    loops.spawn(schedule::run(worker.clone()));
    loops.spawn(watches::records(worker.clone()));
    loops.spawn(watches::decofiles(worker.clone()));
    loops.spawn(watches::pods(worker.clone(), PodKind::Labelled));
    loops.spawn(watches::pods(worker.clone(), PodKind::UnlabelledRevision));
    loops.spawn(upkeep::nats(worker.clone()));
    loops.spawn(upkeep::kubernetes(worker.clone()));
    loops.spawn(janitor::run(worker.clone()));
    loops.spawn(check::serve(worker.clone()));
    loops
}

async fn drain(worker: &Worker, signals: &mut Signals) {
    tracing::info!("draining");
    worker.draining.cancel();
    worker.tasks.close();
    tokio::select! {
        _ = tokio::time::timeout(worker.settings.drain_timeout, worker.tasks.wait()) => {}
        () = signals.next() => {}
    }
    worker.aborting.cancel();
    let _ = tokio::time::timeout(Duration::from_secs(2), worker.tasks.wait()).await;
    worker.bus.flush().await;
    tracing::info!("stopped");
}

/// Waits for NATS for as long as it takes: a worker that exits would only be started again.
async fn reach(settings: &Settings, nats: &NatsSettings) -> Result<(Connection, Clock), WorkerError> {
    let bus = loop {
        match nats.connect().await {
            Ok(bus) => break bus,
            Err(error @ ConnectError::Unreachable(..)) => tracing::warn!(%error, "waiting for NATS"),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(RETRY).await;
    };
    if let Some(version) = crate::nats::topology::unsafe_to_replicate(&bus).filter(|_| settings.replicas > 1) {
        return Err(WorkerError::UnsafeReplicas { replicas: settings.replicas, version });
    }
    loop {
        let prepared = async {
            crate::nats::topology::ensure_streams(&bus, settings.replicas).await?;
            ServerTime::new(&bus, &settings.cluster).read().await.map(Clock::new)
        };
        match prepared.await {
            Ok(clock) => return Ok((bus, clock)),
            Err(error @ NatsError::Refused(_)) => return Err(error.into()),
            Err(error) => tracing::warn!(%error, "waiting for JetStream; check that it is enabled for this account"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Raises the file limit as far as allowed, and says how much of it pods may take.
fn pod_sockets() -> Result<usize, WorkerError> {
    const ENOUGH: u64 = 16_384;
    let limit = getrlimit(Resource::Nofile);
    let (current, wanted) = (limit.current.unwrap_or(ENOUGH), limit.maximum.unwrap_or(ENOUGH).min(ENOUGH));
    let raised = current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok();
    let files = if raised { wanted } else { current.min(ENOUGH) } as usize;
    let sockets = files.checked_sub(OTHER_FILES).filter(|sockets| *sockets >= 16);
    sockets.ok_or(WorkerError::FileLimit(files))
}

impl Worker {
    fn readiness(&self) -> Result<(), &'static str> {
        if self.draining.is_cancelled() {
            Err("draining")
        } else if !self.bus.is_connected() || self.membership.lock().is_none() {
            Err("NATS has not been reached")
        } else if !self.kube_answers.load(Ordering::Relaxed) {
            Err("Kubernetes has not been reached")
        } else {
            Ok(())
        }
    }

    fn readings(&self) -> Readings {
        let notified = self.known.lock().notified();
        Readings {
            ready: self.readiness().is_ok(),
            // Until Kubernetes has let us list the Decofiles, the records remember their conditions.
            notified: notified.unwrap_or_else(|| self.board.notified()),
            content_bytes: self.budget.in_use(),
            nats_round_trips: self.bus.round_trips(),
        }
    }
}
