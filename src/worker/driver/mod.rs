//! The lease holder's loop for one target: new events, retries, late pods and replays alike.
//!
//! It sends only while its tenure holds. If it dies, the next holder doubts what it may have been sending.

mod judging;
mod sending;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use self::sending::Prepared;
use super::{
    Worker,
    flights::Flights,
    report::{Report, Reported},
    site::{Site, View},
    tenure::Tenure,
};
use crate::domain::{
    event::Content,
    head::{Head, Stage},
    order::Rank,
    record::{LeaseAction, Record},
    time::{Millis, earliest},
};

/// A wait this short is not worth giving up the lease and the content for.
const LINGER: Duration = Duration::from_millis(1200);
const AFTER_NATS_FAILURE: Duration = Duration::from_millis(250);
/// While draining, a request this slow means that the lease will be ours for a while yet.
const STUCK: Duration = Duration::from_secs(2);
const ABANDON_ATTEMPTS: usize = 20;

/// The worker's slot, and for background work its share of those.
pub type Slots = (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>);

pub struct Driver {
    worker: Arc<Worker>,
    site: Arc<Site>,
    tenure: Tenure,
    /// The NATS connection on which the lease was last confirmed.
    connections: u64,
    record: Record,
    serving: Option<Serving>,
    span: Option<(Rank, Span)>,
    content: Option<Arc<Content>>,
    flights: Flights,
    /// Pods that are due, by their index in the view.
    queue: VecDeque<usize>,
    preparing: Option<(Instant, AbortOnDropHandle<Prepared>)>,
    reporting: Option<AbortOnDropHandle<(Report, Reported)>>,
    /// A report that waits for the one under way.
    pending: Option<Report>,
    look_again: bool,
    /// Set by whatever may change the plan or the verdict.
    dirty: bool,
    planned: Instant,
    next_due: Option<Millis>,
    /// Once we have written the condition, the Decofile in a view may be out of date.
    wrote_condition: bool,
}

/// The head that pods are being sent. The record's may be newer, while that one is prepared.
struct Serving {
    head: Head,
    view: Arc<View>,
    span: Span,
}

/// The lease is no longer ours, or we can no longer tell what we sent.
struct Lost;

impl Driver {
    pub fn spawn(worker: &Arc<Worker>, site: Arc<Site>, record: Record, tenure: Tenure, slots: Slots) {
        let driver = Box::new(Self {
            worker: worker.clone(),
            site,
            tenure,
            connections: worker.bus.number(),
            record,
            serving: None,
            span: None,
            content: None,
            flights: Flights::default(),
            queue: VecDeque::new(),
            preparing: None,
            reporting: None,
            pending: None,
            look_again: false,
            dirty: true,
            planned: Instant::now(),
            next_due: None,
            wrote_condition: false,
        });
        worker.tasks.spawn(async move {
            driver.run().await;
            drop(slots);
        });
    }

    async fn run(mut self: Box<Self>) {
        let (worker, tenure) = (self.worker.clone(), self.tenure.clone());
        let released = tokio::select! {
            biased;
            () = tenure.lapsed() => false,
            () = worker.aborting.cancelled() => false,
            done = self.work() => done.is_ok(),
        };
        if !released {
            self.abandon().await;
        }
    }

    async fn work(&mut self) -> Result<(), Lost> {
        let (worker, mut news) = (self.worker.clone(), self.site.news());
        loop {
            // The server may have come back without our lease.
            while self.connections != worker.bus.number() {
                self.save(None).await?;
            }
            let draining = worker.draining.is_cancelled();
            let wake_at = self.advance(draining && !self.flights.any_older_than(STUCK));
            let idle = self.flights.is_empty() && self.preparing.is_none() && self.reporting.is_none();
            if idle && (draining || wake_at.is_none_or(|at| at > worker.clock.now().server + LINGER)) {
                if self.save(Some(wake_at)).await? {
                    return Ok(());
                }
                continue;
            }
            let renew_at = self.tenure.renew_at();
            // While draining, what is due is held back: wake only to see whether we are stuck.
            let wake = if draining {
                Some(Instant::now() + STUCK / 20)
            } else {
                wake_at.map(|at| worker.clock.instant(worker.clock.now().local_time_of(at)))
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(renew_at) => drop(self.save(None).await?),
                landing = self.flights.next() => self.landed(landing.ok_or(Lost)?),
                prepared = ended(self.preparing.as_mut().map(|(_, task)| task)) => {
                    self.preparing = None;
                    self.prepared(prepared?);
                }
                reported = ended(self.reporting.as_mut()) => {
                    self.reporting = None;
                    let (report, reported) = reported?;
                    self.reported(report, reported);
                }
                _ = news.changed() => self.refresh().await?,
                () = tokio::time::sleep_until(wake.unwrap_or(renew_at)) => self.dirty = true,
                () = worker.draining.cancelled(), if !draining => {}
            }
        }
    }

    /// Starts whatever can start, unless on `hold`. Gives the time at which more can.
    fn advance(&mut self, hold: bool) -> Option<Millis> {
        let now = self.worker.clock.now().server;
        self.accept_handover(now);
        let head = self.record.head.as_ref()?;
        if head.stage == Stage::Obsolete {
            self.record.abandoned = None;
            return None;
        }
        let give_up_at = Some(head.give_up_at).filter(|at| head.is_open() && *at > now);
        self.start_pending();
        if let Some(until) = self.record.head.as_ref()?.paused_until.filter(|until| *until > now) {
            return Some(until);
        }
        let planned = self.replan(now);
        if planned || self.reporting.is_none() && self.is_condemned() {
            self.judge(now);
        }
        if hold {
            let unfinished = self.dirty || !self.queue.is_empty() || self.wants_view();
            return earliest(self.next_due, give_up_at).filter(|_| !unfinished).or(unfinished.then_some(now));
        }
        self.send(now);
        self.prepare();
        earliest(earliest(self.next_due, give_up_at), self.replan_at(now))
    }

    fn is_condemned(&self) -> bool {
        self.record.head.as_ref().is_some_and(|head| matches!(head.stage, Stage::DeadLetterPending(_)))
    }

    /// Takes in what others have stored.
    async fn refresh(&mut self) -> Result<(), Lost> {
        self.look_again |= self.site.was_disturbed();
        let (id, rank) = (self.tenure.lease.id, self.record.rank());
        let news = |stored: &Record| {
            let plain = stored.is_held_by(id) && stored.abandoned.is_none();
            plain.then(|| stored.head.as_ref().filter(|head| Some(head.event.rank) > rank).cloned())
        };
        match self.worker.recall(&self.site, news).await {
            Ok(Some(Some(head))) => (self.record.head, self.dirty) = (Some(head), true),
            Ok(None) => drop(self.save(None).await?),
            // The next renewal reads the record anyway.
            Ok(Some(None)) | Err(_) => {}
        }
        Ok(())
    }

    /// Stores our progress and renews the lease. With `release`, lets it go unless there is news; true if it did.
    async fn save(&mut self, release: Option<Option<Millis>>) -> Result<bool, Lost> {
        let (begun, id, mine) = (Instant::now(), self.tenure.lease.id, &self.record);
        let connections = self.worker.bus.number();
        let saved = self
            .worker
            .update(&self.site, |stored| {
                mine.save_to(stored, id, release.map_or(LeaseAction::Renew, |due_at| LeaseAction::Release { due_at }))
            })
            .await;
        let Ok(saved) = saved else {
            tokio::time::sleep(AFTER_NATS_FAILURE).await;
            return Ok(false);
        };
        let saved = saved.ok_or(Lost)?;
        self.look_again |= saved.abandoned.is_some();
        (self.record, self.connections, self.dirty) = (saved, connections, true);
        self.tenure.renew(begun);
        Ok(self.record.lease.is_none())
    }

    /// Stops at once, and leaves word of what may still land.
    async fn abandon(&mut self) {
        (self.preparing, self.reporting) = (None, None);
        let unconfirmed = self.flights.abandon().await;
        let (worker, id) = (&self.worker, self.tenure.lease.id);
        tracing::warn!(target = %self.site.target, "gave up a target's lease before the work was done");
        for _ in 0..ABANDON_ATTEMPTS {
            let leave = |record: &mut Record| record.abandon(id, unconfirmed.clone(), worker.clock.now().server);
            if worker.update(&self.site, leave).await.is_ok() {
                return;
            }
            tokio::time::sleep(AFTER_NATS_FAILURE * 4).await;
        }
    }
}

/// Waits for ever while there is no task.
async fn ended<T>(task: Option<&mut AbortOnDropHandle<T>>) -> Result<T, Lost> {
    match task {
        Some(task) => task.await.map_err(|_| Lost),
        None => std::future::pending().await,
    }
}
