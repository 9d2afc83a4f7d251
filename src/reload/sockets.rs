//! Keeps the sockets to pods, busy and idle, within a bound.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use parking_lot::Mutex;
use reqwest::{Client, redirect};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

const IDLE: Duration = Duration::from_secs(15);
/// The pool looks for idle connections once per `IDLE`, so one can linger twice as long.
const LINGER: Duration = Duration::from_secs(31);
/// Each idle connection keeps its buffers, about 25 KB.
const MOST_KEPT: usize = 256;

pub struct Sockets {
    busy: Semaphore,
    /// The part of those that sweeps may take, so that hung pods in a sweep leave the rest to publishes.
    sweeping: Semaphore,
    /// Pods to which a connection is kept, and when it is sure to be closed.
    kept: Mutex<Kept>,
    most_kept: usize,
    timeout: Duration,
    keeping: Client,
    closing: Client,
}

struct Kept {
    until: HashMap<SocketAddr, Instant>,
    swept: Instant,
}

pub struct Socket<'a> {
    pub(super) client: &'a Client,
    _permits: (SemaphorePermit<'a>, Option<SemaphorePermit<'a>>),
}

impl Sockets {
    pub fn new(timeout: Duration, sockets: usize) -> Result<Self, reqwest::Error> {
        let client = |kept_per_pod: usize| {
            let builder = Client::builder()
                .no_proxy()
                .redirect(redirect::Policy::none())
                .retry(reqwest::retry::never())
                .tls_certs_only([])
                .user_agent(concat!("decocast/", env!("CARGO_PKG_VERSION")))
                .connect_timeout((timeout / 2).min(Duration::from_secs(5)))
                .pool_idle_timeout(IDLE)
                .pool_max_idle_per_host(kept_per_pod);
            // Ends an upload that a pod has answered but neither reads nor closes.
            #[cfg(target_os = "linux")]
            let builder = builder.tcp_user_timeout(timeout + Duration::from_secs(1));
            builder.build()
        };
        let most_kept = (sockets / 4).min(MOST_KEPT);
        // A probe can begin before the broken upload's socket is closed, so each permit stands for two.
        let busy = ((sockets - most_kept) / 2).max(1);
        Ok(Self {
            busy: Semaphore::new(busy),
            sweeping: Semaphore::new(busy.div_ceil(4)),
            kept: Mutex::new(Kept { until: HashMap::new(), swept: Instant::now() }),
            most_kept,
            timeout,
            keeping: client(1)?,
            closing: client(0)?,
        })
    }

    /// Its connection is not kept, since the next sweep is far off.
    pub async fn take_for_sweep(&self) -> Option<Socket<'_>> {
        let sweeping = self.sweeping.acquire().await.ok()?;
        Some(Socket { client: &self.closing, _permits: (self.busy.acquire().await.ok()?, Some(sweeping)) })
    }

    pub async fn take(&self, address: SocketAddr) -> Option<Socket<'_>> {
        let permit = self.busy.acquire().await.ok()?;
        let (mut kept, now) = (self.kept.lock(), Instant::now());
        if kept.swept.elapsed() > Duration::from_secs(1) {
            kept.until.retain(|_, until| *until > now);
            kept.swept = now;
        }
        let keep = kept.until.len() < self.most_kept || kept.until.contains_key(&address);
        if keep {
            kept.until.insert(address, now + self.timeout + LINGER);
        }
        Some(Socket { client: if keep { &self.keeping } else { &self.closing }, _permits: (permit, None) })
    }
}
