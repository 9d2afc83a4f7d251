//! The driver's way to the pods: a view of them, the content, a plan, and the requests.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{Driver, Serving};
use crate::{
    domain::{
        blocker::Blocker,
        condition::observed_condition,
        event::{Content, Event, Source},
        head::Head,
        order::Rank,
        plan::plan,
        pod::Pod,
        progress::Sent,
        reason::Reason,
        time::Millis,
    },
    telemetry::trace::Traced,
    worker::{
        Worker,
        content::Unready,
        flights::{FRESH, Flight, Landing},
        site::{Lookup, Site, View},
    },
};

/// A plan looks at every pod, so for a large site one is made only this often while answers come in.
const PLAN_EVERY: Duration = Duration::from_millis(25);
const SMALL_SITE: usize = 16;

pub enum Prepared {
    View(Box<Head>, Lookup),
    /// `None` when the stored copy is no longer the event's.
    Content(Rank, Result<Option<Arc<Content>>, Unready>),
}

impl Serving {
    pub fn pods(&self) -> &[Pod] {
        self.view.fleet.as_ref().map_or(&[], |fleet| &fleet.pods)
    }
}

impl Driver {
    /// The span of our turn at `event`. It ends when we turn to another.
    pub(super) fn span_for(&mut self, event: &Event) -> Span {
        if let Some((_, span)) = self.span.as_ref().filter(|(rank, _)| *rank == event.rank) {
            return span.clone();
        }
        let span = tracing::info_span!(parent: None, "deliver").under(&event.traceparent);
        span.about(self.worker.cluster(), &self.site.target, event);
        self.span.insert((event.rank, span)).1.clone()
    }

    pub(super) fn accept_handover(&mut self, now: Millis) {
        let Some(handover) = self.site.take_handover(self.record.rank()) else { return };
        let Some(head) = self.record.head_at(handover.rank).cloned() else { return };
        let later =
            self.serving.as_ref().map(|serving| serving.view.clone()).filter(|view| view.begun > handover.view.begun);
        self.preparing = None;
        self.viewed(head, Ok(later.unwrap_or(handover.view)), now);
        self.content = Some(handover.content);
    }

    pub(super) fn prepared(&mut self, prepared: Prepared) {
        let now = self.worker.clock.now().server;
        self.dirty = true;
        match prepared {
            Prepared::View(head, lookup) => self.viewed(*head, lookup, now),
            Prepared::Content(_, Ok(Some(content))) => self.content = Some(content),
            Prepared::Content(rank, Ok(None)) => self.moved_on(rank),
            Prepared::Content(rank, Err(Unready::Unavailable(blocker))) => {
                self.record_failure(rank, blocker, self.decofile(), None)
            }
            Prepared::Content(rank, Err(Unready::Invalid(flaw))) => {
                let blocker =
                    Blocker::new(Reason::ContentUnavailable, format!("this worker cannot send the content: {flaw}"));
                self.record_failure(rank, blocker, self.decofile(), None);
            }
            Prepared::Content(rank, Err(Unready::Busy | Unready::Outgrown)) => self.pause(rank, Duration::from_secs(2)),
        }
    }

    /// `lookup` was begun after `head` took over.
    fn viewed(&mut self, head: Head, lookup: Lookup, now: Millis) {
        let (rank, span) = (head.event.rank, self.span_for(&head.event));
        let head = self.record.head_at(rank).cloned().unwrap_or(head);
        (self.serving, self.next_due, self.dirty) = (None, None, true);
        self.queue.clear();
        self.content.take_if(|content| content.revision != head.event.revision);
        let view = match lookup {
            Ok(view) => view,
            Err(blocker) => return self.record_failure(rank, blocker, None, None),
        };
        let Some(decofile) =
            view.decofile.as_ref().filter(|it| !head.event.decofile_identity.moved_on(&head.event.commit, Some(it)))
        else {
            return self.moved_on(rank);
        };
        self.record.notified =
            observed_condition(&self.worker.settings.condition_type, &decofile.conditions).map(|it| it.notified);
        match &view.fleet {
            Ok(fleet) => {
                self.record.track_pods(&fleet.pods, &head, now);
                self.record.pods = fleet.checksum();
                self.serving = Some(Serving { head, view, span });
            }
            Err(blocker) => self.record_failure(rank, blocker.clone(), Some(decofile.clone()), None),
        }
    }

    fn plans_freely(&self) -> bool {
        self.flights.is_empty() || self.record.progress.len() <= SMALL_SITE || self.planned.elapsed() >= PLAN_EVERY
    }

    /// When a plan that was put off is to be made.
    pub(super) fn replan_at(&self, now: Millis) -> Option<Millis> {
        (self.dirty && self.serving.is_some())
            .then(|| now + PLAN_EVERY.saturating_sub(self.planned.elapsed()) + Duration::from_millis(1))
    }

    /// Whether it made a new plan.
    pub(super) fn replan(&mut self, now: Millis) -> bool {
        if !self.dirty || !self.plans_freely() {
            return false;
        }
        let Some(serving) = &mut self.serving else { return false };
        if let Some(head) = self.record.head_at(serving.head.event.rank) {
            serving.head.stage = head.stage.clone();
        }
        let plan = plan(
            &serving.head,
            serving.pods(),
            &self.record.progress,
            |pod| self.flights.has(pod),
            serving.view.begun,
            now,
        );
        self.look_again |= plan.needs_lookup && self.preparing.is_none();
        (self.queue, self.next_due, self.dirty, self.planned) = (plan.send.into(), plan.wake_at, false, Instant::now());
        true
    }

    pub(super) fn send(&mut self, now: Millis) {
        let (Some(serving), Some(content)) = (&self.serving, &self.content) else { return };
        while self.flights.len() < usize::from(self.worker.settings.fanout) && !self.queue.is_empty() {
            if serving.view.finished.elapsed() > FRESH {
                self.look_again |= self.preparing.is_none();
                return;
            }
            let Some(pod) = self.queue.pop_front().and_then(|index| serving.pods().get(index)) else { continue };
            let sent = Sent {
                rank: serving.head.event.rank,
                revision: content.revision.clone(),
                container_start: pod.container_start,
                at: now,
            };
            let (view, tenure, span) = (serving.view.clone(), self.tenure.clone(), serving.span.clone());
            self.flights
                .launch(&self.worker, Flight { view, pod: pod.clone(), content: content.clone(), sent, tenure, span });
        }
    }

    pub(super) fn landed(&mut self, Landing { uid, sent, answer }: Landing) {
        self.dirty = true;
        if let (Some(lane), Some(answer)) = (self.record.progress.get_mut(&uid), answer) {
            lane.record_answer(&sent, answer, self.worker.clock.now().server, &self.worker.policy, fastrand::f64());
        }
    }

    pub(super) fn wants_view(&self) -> bool {
        self.look_again || self.serving.as_ref().map(|serving| serving.head.event.rank) != self.record.rank()
    }

    /// Begins to read what is missing: the content for pods that are due, else a view.
    pub(super) fn prepare(&mut self) {
        let behind = self.serving.as_ref().is_some_and(|serving| Some(serving.head.event.rank) < self.record.rank());
        // A slow read for an older head must not hold up the newest.
        let overtaken =
            self.preparing.take_if(|(since, _)| behind && self.content.is_none() && since.elapsed() > FRESH).is_some();
        // Without a view, the report under way is about why there is none.
        if self.preparing.is_some() || self.serving.is_none() && (self.reporting.is_some() || self.is_condemned()) {
            return;
        }
        let (worker, site) = (self.worker.clone(), self.site.clone());
        let task = match (&self.serving, &self.record.head) {
            (Some(serving), _) if !self.queue.is_empty() && self.content.is_none() && !overtaken => {
                let (event, view) = (serving.head.event.clone(), serving.view.clone());
                let fetch =
                    async move { Prepared::Content(event.rank, worker.fetch_again(&site, &event, &view).await) };
                tokio::spawn(fetch.instrument(serving.span.clone()))
            }
            (_, Some(head)) if self.wants_view() => {
                let (head, since) = (Box::new(head.clone()), Instant::now());
                let span = self.span_for(&head.event);
                self.look_again = false;
                tokio::spawn(async move { Prepared::View(head, worker.look(&site, since).await) }.instrument(span))
            }
            _ => return,
        };
        self.preparing = Some((Instant::now(), AbortOnDropHandle::new(task)));
    }
}

impl Worker {
    async fn fetch_again(&self, site: &Site, event: &Event, view: &View) -> Result<Option<Arc<Content>>, Unready> {
        let origin = self.origin(&site.target, event).await.map_err(|error| Unready::unavailable(error.to_string()))?;
        let origin = origin.ok_or_else(|| Unready::unavailable("NATS no longer holds the event"))?;
        let source = origin.publish(self.bus.names()).source.map_err(Unready::unavailable)?;
        let content = self.fetch(&site.target, &origin, &source, view.decofile.as_ref()).await?;
        match source {
            _ if content.revision == event.revision => Ok(Some(content)),
            Source::Stored => Ok(None),
            _ => Err(Unready::unavailable("the object has been replaced since the event took over")),
        }
    }
}
