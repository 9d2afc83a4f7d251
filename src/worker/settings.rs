//! The flags of `decocast run`.

use std::{net::SocketAddr, time::Duration};

use bytesize::ByteSize;

use super::WorkerError;
use crate::{
    content::limits::DEFAULT_MAX_CONTENT,
    domain::{
        gate::guard::Guard,
        machine::Config,
        policy::Policy,
        time::{duration, duration_or_zero},
    },
    nats::setup::topology::{LEAST_STORAGE, NewStreams},
    wire::{Encoding, names::token},
};

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The name of this Kubernetes cluster, the same for all of its workers
    #[arg(long, env = "DECOCAST_CLUSTER", value_name = "NAME", value_parser = token)]
    pub cluster: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "DECOCAST_LISTEN", default_value = "0.0.0.0:9090", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// Targets at once
    #[arg(long, env = "DECOCAST_CONCURRENCY", default_value = "256", value_name = "N",
          value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// Pods at once per target
    #[arg(long, env = "DECOCAST_FANOUT", default_value = "128", value_name = "N",
          value_parser = clap::value_parser!(u16).range(1..))]
    pub fanout: u16,
    /// How long a pod has to answer
    #[arg(long, env = "DECOCAST_REQUEST_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    pub request_timeout: Duration,
    /// The first durable retry's delay, which doubles up to 5 minutes
    #[arg(long, env = "DECOCAST_RETRY_DELAY", default_value = "5s", value_name = "DURATION", value_parser = duration)]
    pub retry_delay: Duration,
    /// The wait after a 429 without Retry-After
    #[arg(long, env = "DECOCAST_RATE_LIMIT_DELAY", default_value = "20s", value_name = "DURATION", value_parser = duration)]
    pub rate_limit_delay: Duration,
    /// When an event that still waits is dead-lettered
    #[arg(long, env = "DECOCAST_GIVE_UP_AFTER", default_value = "1h", value_name = "DURATION", value_parser = duration)]
    pub give_up_after: Duration,
    /// How long an event waits for its Decofile to exist and name its commit, or for an unreadable baseline
    #[arg(long, env = "DECOCAST_DECOFILE_WAIT", default_value = "5m", value_name = "DURATION", value_parser = duration_or_zero)]
    pub decofile_wait: Duration,
    /// How long after a publish new, restarted and stale pods are sent it [default: for as long as it is wanted]
    #[arg(long, env = "DECOCAST_CATCH_UP", value_name = "DURATION", value_parser = duration_or_zero)]
    pub catch_up: Option<Duration>,
    /// How often each pod is asked what it serves; 0 turns that off
    #[arg(long, env = "DECOCAST_SWEEP", default_value = "60s", value_name = "DURATION", value_parser = duration_or_zero)]
    pub sweep: Duration,
    /// Send pods a Decofile's stored copy when it has changed and no event claims it; false only compares them with it
    #[arg(long, env = "DECOCAST_FOLLOW_DECOFILES", default_value = "true", value_name = "BOOL", num_args = 0..=1,
          require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub follow_decofiles: bool,
    /// How strictly content is checked, for a deploy and for an event that does not say
    #[arg(long, env = "DECOCAST_GUARD", default_value = "auto", value_name = "LEVEL")]
    pub guard: Guard,
    /// How long a canary's pod gets between the new content and its pages being fetched
    #[arg(long, env = "DECOCAST_CANARY_SETTLE", default_value = "1s", value_name = "DURATION", value_parser = duration_or_zero)]
    pub canary_settle: Duration,
    /// The longest that a silent worker keeps its events and leases
    #[arg(long, env = "DECOCAST_ACK_WAIT", default_value = "30s", value_name = "DURATION", value_parser = ack_wait)]
    pub ack_wait: Duration,
    /// The largest content, once decompressed
    #[arg(long, env = "DECOCAST_MAX_CONTENT", default_value = DEFAULT_MAX_CONTENT, value_name = "SIZE")]
    pub max_content: ByteSize,
    /// The most content held at once
    #[arg(long, env = "DECOCAST_MEMORY_BUDGET", default_value = "512MiB", value_name = "SIZE")]
    pub memory_budget: ByteSize,
    /// How long requests in flight get to finish after SIGTERM
    #[arg(long, env = "DECOCAST_DRAIN_TIMEOUT", default_value = "25s", value_name = "DURATION", value_parser = duration_or_zero)]
    pub drain_timeout: Duration,
    /// The type of the condition written on Decofiles
    #[arg(long, env = "DECOCAST_CONDITION_TYPE", default_value = "PodsNotified", value_name = "TYPE", value_parser = token)]
    pub condition_type: String,
    /// Record failures, repairs and holds as Events on the Decofile; needs the right to create them
    #[arg(long, env = "DECOCAST_KUBE_EVENTS")]
    pub kube_events: bool,
    /// How results and dead letters are written
    #[arg(long, env = "DECOCAST_ENCODING", default_value = "json")]
    pub encoding: Encoding,
    /// Replicas of the streams that this worker creates; more than one needs NATS 2.10
    #[arg(long, env = "DECOCAST_REPLICAS", default_value = "1", value_name = "N",
          value_parser = clap::value_parser!(u8).range(1..=5))]
    pub replicas: u8,
    /// How long a version is kept after it was last wanted; a living site's latest 20 are kept at any age
    #[arg(long, env = "DECOCAST_KEEP_VERSIONS", default_value = "90d", value_name = "DURATION", value_parser = duration)]
    pub keep_versions: Duration,
    /// The most that the streams which this worker creates may hold together [default: no limit, unless the account requires one]
    #[arg(long, env = "DECOCAST_MAX_STORAGE", value_name = "SIZE", value_parser = max_storage)]
    pub max_storage: Option<ByteSize>,
}

fn ack_wait(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|wait| *wait >= Duration::from_secs(1)).ok_or_else(|| "it must be at least 1s".into())
}

fn max_storage(text: &str) -> Result<ByteSize, String> {
    Some(text.parse::<ByteSize>()?)
        .filter(|size| size.0 >= LEAST_STORAGE)
        .ok_or_else(|| "it must be at least 1MiB".into())
}

impl Settings {
    pub fn new_streams(&self) -> NewStreams {
        NewStreams { replicas: self.replicas, max_storage: self.max_storage.map(|size| size.0) }
    }

    pub fn check(&self) -> Result<(), WorkerError> {
        if !(1..=1 << 30).contains(&self.max_content.0) {
            return Err(WorkerError::MaxContent);
        }
        if self.memory_budget < self.max_content {
            return Err(WorkerError::MemoryBudget(self.max_content));
        }
        Ok(())
    }

    pub fn machine_config(&self, worker: u64) -> Config {
        let Self { request_timeout, retry_delay, rate_limit_delay, give_up_after, decofile_wait, sweep, .. } = *self;
        let catch_up = self.catch_up.unwrap_or(Duration::MAX);
        let policy = Policy {
            request_timeout,
            retry_delay,
            rate_limit_delay,
            give_up_after,
            decofile_wait,
            catch_up,
            sweep,
            follow_decofiles: self.follow_decofiles,
        };
        Config {
            worker,
            cluster: self.cluster.clone(),
            policy,
            ack_wait: self.ack_wait,
            fanout: self.fanout.into(),
            condition_type: self.condition_type.clone(),
            guard: self.guard,
            canary_settle: self.canary_settle,
        }
    }
}
