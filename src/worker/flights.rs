//! The requests that one driver has in flight: at most one for each pod.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::Instant};
use tracing::{Instrument, Span};

use super::{Worker, site::View, tenure::Tenure};
use crate::{
    domain::{
        answer::Answer,
        event::Content,
        pod::Pod,
        progress::{Sent, UnconfirmedSend},
        reason::PodState,
    },
    telemetry::metrics::Limiter,
};

/// A pod's address is trusted for this long after it was read.
pub const FRESH: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Flights {
    tasks: JoinSet<Landing>,
    /// By pod UID: since when.
    aloft: HashMap<String, Instant>,
    sent: Option<UnconfirmedSend>,
}

pub struct Flight {
    pub view: Arc<View>,
    pub pod: Pod,
    pub content: Arc<Content>,
    pub sent: Sent,
    pub tenure: Tenure,
    pub span: Span,
}

pub struct Landing {
    pub uid: String,
    pub sent: Sent,
    /// `None` if nothing was sent after all.
    pub answer: Option<Answer>,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.aloft.len()
    }

    pub fn is_empty(&self) -> bool {
        self.aloft.is_empty()
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.aloft.contains_key(&pod.uid)
    }

    pub fn any_older_than(&self, age: Duration) -> bool {
        self.aloft.values().any(|since| since.elapsed() > age)
    }

    pub fn launch(&mut self, worker: &Arc<Worker>, flight: Flight) {
        let Flight { view, pod, content, sent, tenure, span } = flight;
        self.aloft.insert(pod.uid.clone(), Instant::now());
        UnconfirmedSend::add(&mut self.sent, UnconfirmedSend::about(&sent.revision));
        let worker = worker.clone();
        let fly = async move {
            let answer = match worker.reloader.call(&pod).await {
                // The wait for a socket can outlast the address.
                Some(call) if view.finished.elapsed() <= FRESH * 2 => {
                    worker.reloader.deliver(call, &content, || tenure.holds()).await
                }
                _ => None,
            };
            if let Some(state) = answer.map(|answer| PodState::of(answer.cause)) {
                worker.metrics.pod_requests(state).inc();
                if state == PodState::RateLimited {
                    worker.metrics.rate_limited(Limiter::Pod).inc();
                }
            }
            Landing { uid: pod.uid, sent, answer }
        };
        self.tasks.spawn(fly.instrument(span));
    }

    /// Waits for ever while nothing is in flight. `None` if a task died, and its answer with it.
    pub async fn next(&mut self) -> Option<Landing> {
        let Some(joined) = self.tasks.join_next().await else { return std::future::pending().await };
        let landing = joined.ok()?;
        self.aloft.remove(&landing.uid);
        Some(landing)
    }

    /// Drops every request, and says what was sent. Even an answered one may have crossed with a rival's.
    pub async fn abandon(&mut self) -> Option<UnconfirmedSend> {
        self.tasks.shutdown().await;
        self.sent.take()
    }
}
