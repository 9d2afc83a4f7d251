//! The worker's metrics. Labels come from fixed sets, apart from the one gauge per Decofile.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::{IntoStaticStr, VariantArray};

use crate::domain::{
    reason::{Outcome, PodState, Reason},
    target::Target,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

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
    pub latency: Histogram,
    pub backlog: Gauge,
    pub kubernetes_requests: Counter,
}

/// What is read from the running worker at each scrape.
#[derive(Default)]
pub struct Readings {
    pub ready: bool,
    pub notified: Vec<(Target, bool)>,
    pub stale_pods: u32,
    pub content_bytes: u64,
    pub nats_round_trips: u64,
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
            latency: Histogram::new(exponential_buckets(0.005, 2.5, 16)),
            backlog: Gauge::default(),
            kubernetes_requests: Counter::default(),
        };
        let Self { events, pod_requests, repairs, rate_limited, dead_letters, latency, backlog, kubernetes_requests } =
            metrics.clone();
        registry.register("decocast_events", "Results published, final or progress", events);
        registry.register("decocast_pod_requests", "Attempts to deliver to a pod", pod_requests);
        registry.register("decocast_repairs", "Attempts to repair a stale pod", repairs);
        registry.register("decocast_rate_limited", "Answers of 429", rate_limited);
        registry.register("decocast_dead_letters", "Open dead letters of this cluster", dead_letters);
        registry.register(
            "decocast_publish_latency_seconds",
            "From an event being stored to its final result",
            latency,
        );
        registry.register("decocast_backlog", "Events without a final result in this cluster", backlog);
        registry.register("decocast_kubernetes_requests", "Requests to Kubernetes, watches aside", kubernetes_requests);
        for reason in Reason::VARIANTS {
            for outcome in reason.waiting().into_iter().chain([reason.ending()]) {
                metrics.events(outcome, *reason);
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

    pub fn pod_requests(&self, state: PodState) -> Counter {
        self.pod_requests.get_or_create(&[("result", state.into())]).clone()
    }

    pub fn repairs(&self, state: PodState) -> Counter {
        self.repairs.get_or_create(&[("result", state.into())]).clone()
    }

    pub fn rate_limited(&self, by: Limiter) -> Counter {
        self.rate_limited.get_or_create(&[("source", by.into())]).clone()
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
        let help = "Whether /readyz says ready.";
        ConstGauge::new(i64::from(readings.ready)).encode(encoder.encode_descriptor(
            "decocast_ready",
            help,
            None,
            MetricType::Gauge,
        )?)?;
        let help = "Pods that are known to serve other content than is wanted.";
        ConstGauge::new(i64::from(readings.stale_pods)).encode(encoder.encode_descriptor(
            "decocast_stale_pods",
            help,
            None,
            MetricType::Gauge,
        )?)?;
        let help = "The part of --memory-budget in use.";
        ConstGauge::new(i64::try_from(readings.content_bytes).unwrap_or(i64::MAX))
            .encode(encoder.encode_descriptor("decocast_content_bytes", help, None, MetricType::Gauge)?)?;
        let help = "Requests to NATS that wait for an answer.";
        ConstCounter::new(readings.nats_round_trips).encode(encoder.encode_descriptor(
            "decocast_nats_round_trips",
            help,
            None,
            MetricType::Counter,
        )?)
    }
}
