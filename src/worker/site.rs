//! What this process shares about a target while it works on it, so that a burst costs few reads and no conflicts.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tracing::Instrument;

use super::Worker;
use crate::{
    domain::{
        blocker::Blocker,
        decofile::Decofile,
        event::Content,
        order::Rank,
        pod::SitePods,
        record::{Record, Version},
        summary::Summary,
        target::Target,
        time::Millis,
    },
    nats::{NatsError, records::Records},
    telemetry::trace::Traced,
};

const RECORD_DEADLINE: Duration = Duration::from_secs(15);
const MOST_CONFLICTS: usize = 32;

type Registry = Mutex<HashMap<Target, Weak<Site>>>;

#[derive(Default)]
pub struct Sites(Arc<Registry>);

pub struct Site {
    pub target: Target,
    registry: Arc<Registry>,
    record: tokio::sync::Mutex<Option<(Record, Version)>>,
    view: tokio::sync::Mutex<Option<(Instant, Lookup)>>,
    /// The record's latest version by the watch.
    watched: AtomicU64,
    disturbed: AtomicBool,
    handover: Mutex<Option<Handover>>,
    news: watch::Sender<()>,
}

pub type Lookup = Result<Arc<View>, Blocker>;

/// The Decofile and its pods, as read live.
pub struct View {
    pub decofile: Option<Decofile>,
    pub fleet: Result<SitePods, Blocker>,
    pub begun: Millis,
    pub finished: Instant,
}

/// What intake has in hand for a new head, so that the driver need not read it again.
pub struct Handover {
    pub rank: Rank,
    pub content: Arc<Content>,
    pub view: Arc<View>,
}

impl Sites {
    pub fn open(&self, target: &Target) -> Arc<Site> {
        let mut sites = self.0.lock();
        sites.get(target).and_then(Weak::upgrade).unwrap_or_else(|| {
            let site = Arc::new(Site {
                target: target.clone(),
                registry: self.0.clone(),
                record: Default::default(),
                view: Default::default(),
                watched: Default::default(),
                disturbed: Default::default(),
                handover: Default::default(),
                news: watch::Sender::new(()),
            });
            sites.insert(target.clone(), Arc::downgrade(&site));
            site
        })
    }

    pub fn active(&self, target: &Target) -> Option<Arc<Site>> {
        self.0.lock().get(target).and_then(Weak::upgrade)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let mut sites = self.registry.lock();
        if sites.get(&self.target).is_some_and(|site| site.strong_count() == 0) {
            sites.remove(&self.target);
        }
    }
}

impl Site {
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    pub fn record_changed(&self, sequence: u64) {
        self.watched.store(sequence, Ordering::Relaxed);
        self.news.send_replace(());
    }

    /// Its pods or its Decofile have changed.
    pub fn disturb(&self) {
        self.disturbed.store(true, Ordering::Relaxed);
        self.news.send_replace(());
    }

    pub fn was_disturbed(&self) -> bool {
        self.disturbed.swap(false, Ordering::Relaxed)
    }

    pub fn hand_over(&self, handover: Handover) {
        let mut slot = self.handover.lock();
        if slot.as_ref().is_none_or(|waiting| waiting.rank < handover.rank) {
            *slot = Some(handover);
        }
        self.news.send_replace(());
    }

    /// Takes the handover, unless it is for a head above `known`.
    pub fn take_handover(&self, known: Option<Rank>) -> Option<Handover> {
        self.handover.lock().take_if(|handover| Some(handover.rank) <= known)
    }
}

impl Worker {
    /// Reads from the record as last known, which may be a moment old.
    pub(super) async fn recall<T>(&self, site: &Site, read: impl FnOnce(&Record) -> T) -> Result<T, NatsError> {
        self.bounded(site, async {
            let mut cache = site.record.lock().await;
            let known = self.current(site, cache.take()).await?;
            Ok(read(&cache.insert(known).0))
        })
        .await
    }

    /// Stores what `change` makes of the record. After a conflict it runs again, on the newer record.
    pub(super) async fn update<T>(
        &self,
        site: &Site,
        mut change: impl FnMut(&mut Record) -> T,
    ) -> Result<T, NatsError> {
        self.bounded(site, async {
            let mut cache = site.record.lock().await;
            for _ in 0..MOST_CONFLICTS {
                let (before, version) = self.current(site, cache.take()).await?;
                let mut record = before.clone();
                let outcome = change(&mut record);
                let stored = if record == before {
                    Some(version.clone())
                } else {
                    Records::new(&self.bus, self.cluster()).write(&site.target, &record, &version).await?
                };
                if let Some(version) = stored {
                    self.board.observe(&site.target, version.sequence, Summary::of(&record));
                    *cache = Some((record, version));
                    return Ok(outcome);
                }
            }
            Err(NatsError::Contended(site.target.to_string()))
        })
        .await
    }

    async fn bounded<T>(&self, site: &Site, work: impl Future<Output = Result<T, NatsError>>) -> Result<T, NatsError> {
        let late = |_| NatsError::Timeout(format!("the record of {}", site.target));
        tokio::time::timeout(RECORD_DEADLINE, work).await.map_err(late)?
    }

    async fn current(&self, site: &Site, cached: Option<(Record, Version)>) -> Result<(Record, Version), NatsError> {
        let watched = site.watched.load(Ordering::Relaxed);
        if let Some(known) =
            cached.filter(|(_, version)| version.connection == self.bus.number() && version.sequence >= watched)
        {
            return Ok(known);
        }
        let (record, version) = Records::new(&self.bus, self.cluster()).read(&site.target).await?;
        Ok((record.unwrap_or_default(), version))
    }

    /// A lookup begun no earlier than `since`. Those who ask while one is under way share the next.
    pub(super) async fn look(&self, site: &Site, since: Instant) -> Lookup {
        let mut latest = site.view.lock().await;
        if let Some((_, lookup)) = latest.as_ref().filter(|(begun, _)| *begun >= since) {
            return lookup.clone();
        }
        let (begun, span) = (Instant::now(), tracing::info_span!("resolve pods"));
        let lookup = self.resolve(&site.target).instrument(span.clone()).await;
        match lookup.as_ref().and_then(|view| view.fleet.as_ref()) {
            Ok(fleet) => span.tag("decocast.pods", fleet.pods.len() as i64),
            Err(blocker) => span.blocked_by(blocker),
        }
        latest.insert((begun, lookup)).1.clone()
    }

    async fn resolve(&self, target: &Target) -> Lookup {
        let begun = self.clock.now().server;
        // The watch's deployment id lets both reads run at once. The live Decofile then confirms it.
        let guess = self.known.lock().deployment_id(target);
        let guessed = async { Some(self.kube.site_pods(target.namespace(), guess.as_deref()?).await) };
        let (decofile, guessed) = tokio::join!(self.kube.decofile(target), guessed);
        let decofile = decofile?;
        let fleet = match (&decofile, guessed) {
            (None, _) => Ok(SitePods::default()),
            (Some(live), Some(fleet)) if Some(&live.deployment_id) == guess.as_ref() => fleet,
            (Some(live), _) => self.kube.site_pods(target.namespace(), &live.deployment_id).await,
        };
        Ok(Arc::new(View { decofile, fleet: fleet.map_err(Into::into), begun, finished: Instant::now() }))
    }
}
