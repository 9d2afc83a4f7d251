//! The worker's metrics. Labels come from fixed sets, apart from those that name a Decofile.

use std::{collections::BTreeMap, fmt, sync::atomic::AtomicU64};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};
use strum::{IntoStaticStr, VariantArray};

use super::sites::{self, LettersBySite};
use crate::domain::{
    event::reason::{Outcome, PodState, Reason},
    target::Target,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// In seconds. The rules in `deploy` rely on the bucket of 5 seconds.
const LATENCY_BUCKETS: [f64; 15] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

/// What answered 429.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Limiter {
    Pod,
    Kubernetes,
}

#[derive(Clone, Debug)]
pub struct Metrics {
    events: Family<Labels<2>, Counter>,
    pod_requests: Family<Labels<1>, Counter>,
    repairs: Family<Labels<1>, Counter>,
    rate_limited: Family<Labels<1>, Counter>,
    dead_letters: Family<Labels<1>, Gauge>,
    storage_bytes: Family<Labels<1>, Gauge>,
    storage_used: Family<Labels<1>, Gauge<f64, AtomicU64>>,
    latency: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub site_letters: LettersBySite,
    pub backlog: Gauge,
    pub kubernetes_requests: Counter,
}

/// What is read from the running worker at each scrape.
#[derive(Default)]
pub struct Readings {
    pub ready: bool,
    /// Each reason, and whether it is the one that `/readyz` gives.
    pub not_ready: Vec<(&'static str, bool)>,
    pub notified: Vec<(Target, bool)>,
    /// How many stale pods each site has. Sites without any are left out.
    pub stale_pods: BTreeMap<Target, u64>,
    pub held_targets: usize,
    pub open_ended_holds: usize,
    pub unsaved_versions: u32,
    pub content_bytes: u64,
    pub nats_round_trips: u64,
    pub storage_refusals: u64,
}

/// The gauges that `F` reads at each scrape.
pub struct Live<F>(pub F);

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            events: Family::default(),
            pod_requests: Family::default(),
            repairs: Family::default(),
            rate_limited: Family::default(),
            dead_letters: Family::default(),
            storage_bytes: Family::default(),
            storage_used: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)),
            site_letters: LettersBySite::default(),
            backlog: Gauge::default(),
            kubernetes_requests: Counter::default(),
        };
        let Self {
            events,
            pod_requests,
            repairs,
            rate_limited,
            dead_letters,
            storage_bytes,
            storage_used,
            latency,
            site_letters,
            backlog,
            kubernetes_requests,
        } = metrics.clone();
        registry.register_collector(Box::new(site_letters));
        registry.register("decocast_events", "Results published, final or progress", events);
        registry.register("decocast_pod_requests", "Attempts to deliver to a pod", pod_requests);
        registry.register("decocast_repairs", "Attempts to repair a stale pod", repairs);
        registry.register("decocast_rate_limited", "Answers of 429", rate_limited);
        registry.register("decocast_dead_letters", "Open dead letters of this cluster", dead_letters);
        registry.register("decocast_storage_bytes", "What a stream or the account holds on NATS", storage_bytes);
        registry.register("decocast_storage_used_ratio", "How near it is to its limit, or 0 without one", storage_used);
        registry.register(
            "decocast_publish_latency_seconds",
            "From an event being stored, or from the end of a planned wait, to its final result",
            latency,
        );
        registry.register("decocast_backlog", "Events without a final result in this cluster", backlog);
        registry.register("decocast_kubernetes_requests", "Requests to Kubernetes, watches aside", kubernetes_requests);
        for reason in Reason::VARIANTS {
            // `Held` is only ever a reason for waiting, so it has no series for a final outcome.
            for outcome in reason.waiting().into_iter().chain((*reason != Reason::Held).then(|| reason.ending())) {
                metrics.events(outcome, *reason);
                if outcome.is_final() {
                    metrics.latency(outcome);
                }
            }
        }
        for &state in PodState::VARIANTS {
            metrics.pod_requests(state);
            metrics.repairs(state);
        }
        for &limiter in Limiter::VARIANTS {
            metrics.rate_limited(limiter);
        }
        Reason::of_dead_letters().for_each(|reason| drop(metrics.dead_letters(reason)));
        metrics
    }

    pub fn events(&self, outcome: Outcome, reason: Reason) -> Counter {
        self.events.get_or_create(&[("outcome", outcome.label()), ("reason", reason.as_str())]).clone()
    }

    pub fn latency(&self, outcome: Outcome) -> Histogram {
        self.latency.get_or_create(&[("outcome", outcome.label())]).clone()
    }

    pub fn pod_requests(&self, state: PodState) -> Counter {
        self.pod_requests.get_or_create(&[("result", state.into())]).clone()
    }

    pub fn repairs(&self, state: PodState) -> Counter {
        self.repairs.get_or_create(&[("result", state.into())]).clone()
    }

    pub fn rate_limited(&self, by: Limiter) -> Counter {
        self.rate_limited.get_or_create(&[("source", by.into())]).clone()
    }

    pub fn set_storage(&self, store: &'static str, bytes: u64, used: Option<f64>) {
        self.storage_bytes.get_or_create(&[("store", store)]).set(bytes.try_into().unwrap_or(i64::MAX));
        self.storage_used.get_or_create(&[("store", store)]).set(used.unwrap_or(0.0));
    }

    pub fn dead_letters(&self, reason: Reason) -> Gauge {
        self.dead_letters.get_or_create(&[("reason", reason.as_str())]).clone()
    }
}

impl<F> fmt::Debug for Live<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Live")
    }
}

impl<F: Fn() -> Readings + Send + Sync + 'static> Collector for Live<F> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let readings = self.0();
        let help = "Whether the Decofile's condition is True.";
        let mut family = encoder.encode_descriptor("decocast_pods_notified", help, None, MetricType::Gauge)?;
        for (target, notified) in &readings.notified {
            let labels = [("namespace", target.namespace()), ("decofile", target.name())];
            ConstGauge::new(i64::from(*notified)).encode(family.encode_family(&labels)?)?;
        }
        sites::encode_stale_pods(&readings.stale_pods, &mut encoder)?;
        let help = "The reason that /readyz gives.";
        let mut family = encoder.encode_descriptor("decocast_not_ready", help, None, MetricType::Gauge)?;
        for (reason, holds) in &readings.not_ready {
            ConstGauge::new(i64::from(*holds)).encode(family.encode_family(&[("reason", *reason)])?)?;
        }
        for (name, help, value) in [
            ("decocast_ready", "Whether /readyz says ready.", readings.ready.into()),
            (
                "decocast_stale_pods",
                "Pods that are known to serve other content than is wanted.",
                readings.stale_pods.values().sum::<u64>().try_into().unwrap_or(i64::MAX),
            ),
            (
                "decocast_held_targets",
                "Sites that ops have frozen.",
                readings.held_targets.try_into().unwrap_or(i64::MAX),
            ),
            (
                "decocast_open_ended_holds",
                "Holds of sites, namespaces and the fleet that do not end by themselves.",
                readings.open_ended_holds.try_into().unwrap_or(i64::MAX),
            ),
            ("decocast_unsaved_versions", "Versions that are not in the store yet.", readings.unsaved_versions.into()),
            (
                "decocast_content_bytes",
                "The part of --memory-budget in use.",
                readings.content_bytes.try_into().unwrap_or(i64::MAX),
            ),
        ] {
            ConstGauge::<i64>::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        for (name, help, value) in [
            ("decocast_nats_round_trips", "Requests to NATS that wait for an answer.", readings.nats_round_trips),
            ("decocast_storage_refusals", "Writes that NATS had no room for.", readings.storage_refusals),
        ] {
            ConstCounter::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }
        Ok(())
    }
}
