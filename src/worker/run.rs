//! Making the worker's components, connecting them, and stopping them.

use std::sync::{Arc, OnceLock};

use prometheus_client::registry::Registry;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};

use super::{
    Settings, WorkerError,
    announcer::Announcer,
    check::{self, Checker},
    content::{Budget, Fetcher, Messages},
    driver::{Drivers, Executor, PodCaller, SiteAccess},
    follower::{DecofileFollower, FollowQueue},
    health::{Health, Running},
    intake::{Backlog, Handler, Intake, JoinStatus, Postponed, Turns},
    janitor::{CleanupQueue, Janitor},
    peers::Peers,
    reachability,
    readiness::{Need, NotReady, NotReadyReason, Readiness},
    reporter::{KubeEvents, LetterWriter, ResultWriter},
    scheduler::{Claims, Scheduler},
    shutdown::Shutdown,
    startup,
    sweep::{Share, Sweeper},
    upkeep::NatsUpkeep,
    versions::{History, Pruner, SaveQueue, Saver},
    watches::{DecofileIndex, PodIndex, Watches},
};
use crate::{
    domain::site::decofile::DELETION_GRACE,
    k8s::{Kube, KubeSettings, watch::PodKind},
    nats::{
        Connection,
        connection::settings::NatsSettings,
        stores::{activity::ActivityLog, events::Events, letters::Letters, records::Records, versions::VersionStore},
        workers::{clock::Clock, clusters::Clusters, inbox::Acks, presence::Presence},
    },
    reload::Reloader,
    server::{health, listener::Listener, signals::Signals},
    telemetry::metrics::{Live, Metrics},
    worker::{controls::ControlReader, driver::PlacementReader, reporter::ActivityWriter},
};

const HEALTH_CONNECTIONS: usize = 16;

/// The systems around the worker.
struct Clients {
    nats: Connection,
    clock: Arc<Clock>,
    kube: Kube,
    reloader: Arc<Reloader>,
    metrics: Metrics,
    readiness: Arc<Readiness>,
}

/// Runs until a signal.
pub async fn run(settings: Settings, nats: &NatsSettings, kube: &KubeSettings) -> Result<(), WorkerError> {
    settings.check()?;
    let mut signals = Signals::new()?;
    let mut registry = Registry::default();
    let metrics = Metrics::new(&mut registry);
    let kube = kube.connect_worker(metrics.clone()).await?;
    let reloader = Arc::new(Reloader::new(settings.request_timeout, startup::pod_sockets()?));

    let readiness = Arc::new(Readiness::new());
    let health = Arc::new(Health { readiness: readiness.clone(), running: OnceLock::new() });
    let (scraped, asked) = (health.clone(), health.clone());
    registry.register_collector(Box::new(Live(move || scraped.readings())));
    let routes = health::routes(registry, move || asked.not_ready().map(|it| it.message));
    tokio::spawn(Listener::bind(settings.listen, "--listen").await?.serve(routes, HEALTH_CONNECTIONS, None));

    let (connection, clock) = tokio::select! {
        reached = startup::reach_nats(&settings, nats, &readiness) => reached?,
        () = signals.next() => return Ok(()),
    };
    let (shutdown, clock) = (Shutdown::default(), Arc::new(clock));
    let clients = Clients { nats: connection.clone(), clock, kube, reloader, metrics, readiness: readiness.clone() };
    let (mut components, running) = start(&settings, clients, &shutdown);
    components.spawn(reachability::follow_nats(connection.clone(), nats.clone(), readiness.clone()));
    health.running.get_or_init(|| running);
    tracing::info!(cluster = settings.cluster, version = env!("CARGO_PKG_VERSION"), "started");

    let ended = tokio::select! {
        () = signals.next() => Ok(()),
        // A worker without one of its components would look healthy and do nothing.
        _ = components.join_next() => Err(WorkerError::ComponentStopped),
    };
    tracing::info!("draining");
    readiness.set(Need::NoShutdown, Some(NotReady::new(NotReadyReason::Draining, "draining")));
    shutdown.stop(settings.drain_timeout, signals.next()).await;
    connection.flush().await;
    tracing::info!("stopped");
    ended
}

/// Gives the tasks that run for as long as the worker does.
fn start(settings: &Settings, clients: Clients, shutdown: &Shutdown) -> (JoinSet<()>, Running) {
    let Clients { nats, clock, kube, reloader, metrics, readiness } = &clients;
    let (cluster, concurrency) = (&settings.cluster, usize::from(settings.concurrency));
    let records = Records::new(nats, cluster);
    // One slot is held for each event that is being admitted, for each look of the follower, and for each lease whose
    // owner does more than wait for pods.
    let slots = Arc::new(Semaphore::new(concurrency));
    let budget = Arc::new(Budget::new(settings.memory_budget.0, settings.max_content.0, concurrency));
    let (join, joined) = watch::channel(None);
    let pods = Arc::new(PodIndex::default());
    let decofiles = Arc::new(DecofileIndex::new(settings.condition_type.clone()));
    let scheduler = Arc::new(Scheduler::new(decofiles.clone(), pods.clone(), clock.clone()));
    let postponed = Arc::new(Postponed::default());
    // An event that waits for a Decofile to come back still needs the record, to know whether it is superseded.
    let cleanups = Arc::new(CleanupQueue::new(settings.decofile_wait.max(settings.ack_wait).max(DELETION_GRACE)));

    let content = Arc::new(Fetcher::new(nats, kube.clone(), budget.clone(), settings));
    let (kube_events, sending_kube_events) =
        settings.kube_events.then(|| KubeEvents::new(kube.clone(), decofiles.clone(), clock.clone())).unzip();
    let controls = Arc::new(ControlReader::new(nats, cluster, clock.clone()));
    let executor = Executor {
        records: records.clone(),
        scheduler: scheduler.clone(),
        sites: SiteAccess::new(nats, kube.clone(), decofiles.clone(), pods.clone()),
        pods: PodCaller::new(reloader.clone(), metrics.clone(), clock.clone()),
        messages: Messages::new(nats, cluster),
        placement: PlacementReader {
            connection: nats.clone(),
            cluster: cluster.clone(),
            decofiles: decofiles.clone(),
            decofile_wait: settings.decofile_wait,
        },
        activity: ActivityWriter::new(nats, cluster, controls.clone(), shutdown.tasks.clone()),
        controls: controls.clone(),
        content: content.clone(),
        results: ResultWriter::new(nats, settings, joined.clone(), metrics.clone(), kube_events),
        letters: LetterWriter::new(nats, settings, content.clone(), decofiles.clone(), cleanups.clone()),
    };
    let own = fastrand::u64(..);
    let drivers = Arc::new(Drivers::new(settings, own, executor, nats.clone(), clock.clone(), shutdown.clone()));
    let handler = Handler {
        drivers: drivers.clone(),
        acks: Acks::new(nats),
        postponed: postponed.clone(),
        rollouts: controls.rollouts.clone(),
        decofiles: decofiles.clone(),
        scheduler: scheduler.clone(),
        backlog: Backlog::new(Events::new(nats), clock.clone()),
        turns: Arc::new(Turns::new(settings.concurrency.into())),
    };
    let follows = Arc::<FollowQueue>::default();
    let (update_share, share) = watch::channel(Share::default());
    let saves = Arc::new(SaveQueue::new(share.clone()));
    let pruner = Arc::new(Pruner::new(nats, settings, clock.clone(), share.clone()));
    let saver = Saver {
        cluster: cluster.clone(),
        queue: saves.clone(),
        records: records.clone(),
        store: VersionStore::new(nats),
        history: History::new(nats, cluster),
        content: content.clone(),
        pruner: pruner.clone(),
        decofiles: decofiles.clone(),
        scheduler: scheduler.clone(),
        drivers: drivers.clone(),
        clock: clock.clone(),
    };
    let watches = Arc::new(Watches {
        scheduler: scheduler.clone(),
        drivers: drivers.clone(),
        decofiles: decofiles.clone(),
        pods: pods.clone(),
        postponed,
        follows: follows.clone(),
        controls: controls.clone(),
        saves: saves.clone(),
        acks: Acks::new(nats),
        cleanups: cleanups.clone(),
    });
    let janitor = Janitor {
        cluster: cluster.clone(),
        queue: cleanups,
        records: records.clone(),
        letters: Letters::new(nats),
        activity: ActivityLog::new(nats),
        kube: kube.clone(),
        decofiles: decofiles.clone(),
        scheduler: scheduler.clone(),
        clock: clock.clone(),
    };
    let status = JoinStatus { joined: join, readiness: readiness.clone() };
    let intake = Intake::new(nats, settings, clock.clone(), slots.clone(), status, handler, shutdown.clone());
    let shared = check::Shared {
        kube: kube.clone(),
        clock: clock.clone(),
        joined: joined.clone(),
        fetcher: content,
        controls: controls.clone(),
        reloader: reloader.clone(),
        decofiles: decofiles.clone(),
    };
    let checker = Checker::new(nats, settings, own, shared);

    let mut components = JoinSet::new();
    components.spawn(shutdown.tasks.track_future(intake.run()));
    let announcer = Announcer {
        own,
        lease_length: settings.ack_wait,
        presence: Presence::new(nats, cluster),
        readiness: readiness.clone(),
        sweep: settings.sweep,
        share: update_share,
        draining: shutdown.draining.clone(),
    };
    components.spawn(shutdown.tasks.track_future(announcer.run()));
    let peers = Peers {
        own,
        cluster: cluster.clone(),
        clusters: Clusters::new(nats),
        presence: Presence::new(nats, cluster),
        scheduler: scheduler.clone(),

        draining: shutdown.draining.clone(),
    };
    components.spawn(shutdown.tasks.track_future(peers.run()));
    if !settings.sweep.is_zero() {
        let sweeper =
            Sweeper { interval: settings.sweep, scheduler: scheduler.clone(), pods, reloader: reloader.clone() };
        components.spawn(sweeper.run(share.clone(), shutdown.clone()));
    }
    let follower = DecofileFollower {
        queue: follows,
        controls: controls.clone(),
        scheduler: scheduler.clone(),
        drivers: drivers.clone(),
        slots: slots.clone(),
        share,
    };
    components.spawn(follower.run(shutdown.clone()));
    components.spawn(Claims::new(scheduler.clone(), drivers, slots, shutdown.clone()).run());
    components.spawn(watches.clone().follow_records(records));
    components.spawn(watches.clone().follow_wide_holds());
    components.spawn(watches.clone().follow_rollouts());
    components.spawn(watches.clone().follow_decofiles(kube.clone()));
    components.spawn(watches.clone().follow_pods(kube.clone(), PodKind::Labelled));
    components.spawn(watches.follow_pods(kube.clone(), PodKind::UnlabelledRevision));
    components.spawn(janitor.run());
    components.spawn(saver.run(shutdown.clone()));
    components.spawn(pruner.run());
    components.extend(sending_kube_events);
    components.spawn(checker.serve(shutdown.draining.clone()));
    let upkeep =
        NatsUpkeep::new(nats, settings, clock.clone(), joined, metrics.clone(), scheduler.clone(), readiness.clone());
    components.spawn(upkeep.run());
    components.spawn(reachability::follow_kubernetes(kube.clone(), readiness.clone()));
    (components, Running { connection: nats.clone(), decofiles, scheduler, saves, budget, controls })
}
