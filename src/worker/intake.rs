//! Taking an event in: it ends here, waits, or becomes its target's head.
//!
//! A crash at any point leaves the event unacknowledged, so that it is taken in again.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tracing::{Instrument, Span};

use super::{
    Worker,
    consume::Reply,
    content::Unready,
    driver::Driver,
    origin::{Ask, Origin, Request},
    site::{Handover, Site, View},
    tenure::Tenure,
};
use crate::{
    domain::{
        admission::{Rejection, admit},
        event::{Content, Event, Source},
        head::{Head, Stage},
        order::Rank,
        pending::PendingEvent,
        reason::Reason,
        record::{Record, Version},
        report::EventReport,
    },
    nats::{NatsError, inbox::Delivery, records::Records, results::Results},
    telemetry::{log_event, trace::Traced},
};

const WHEN_BUSY: Duration = Duration::from_secs(1);

/// An event that has not taken over.
pub struct Candidate {
    pub site: Arc<Site>,
    pub event: Event,
    pub origin: Origin,
    pub note: PendingEvent,
    pub note_version: Version,
    pub view: Option<Arc<View>>,
    /// The Decofile by the watch, before the lookup began.
    pub stamp: Option<u64>,
    /// It may have been finished before, with nothing left to show for it but its result.
    pub forgotten: bool,
}

/// Why a candidate does not take over now.
enum Stop {
    Refused(Rejection),
    Reply(Reply),
    Nats(NatsError),
}

#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
enum Raise {
    Done {
        displaced: Option<Event>,
        claimed: Option<Record>,
    },
    Behind(Rank),
    /// The head has a dead letter coming, which must not be lost with it.
    After(Event, Box<EventReport>),
}

impl<T: Into<Rejection>> From<T> for Stop {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

impl Stop {
    fn unready(unready: Unready) -> Self {
        match unready {
            Unready::Invalid(flaw) => Rejection::invalid(format!("the content is invalid: {flaw}")).into(),
            Unready::Unavailable(blocker) => blocker.into(),
            Unready::Busy | Unready::Outgrown => Self::Reply(Reply::AgainIn(WHEN_BUSY)),
        }
    }
}

impl Worker {
    /// Gives the reply that is still to be sent for the delivery, if any.
    pub(super) async fn take_in(
        self: &Arc<Self>,
        delivery: Delivery,
        slot: OwnedSemaphorePermit,
    ) -> Result<Option<Reply>, NatsError> {
        let Some(Request { target, mut event, origin, ask, link }) = self.request(&delivery).await? else {
            return Ok(Some(Reply::Done));
        };
        let site = self.sites.open(&target);
        let (mut note, mut note_version) = (None, Version::absent(self.bus.number()));
        // Two requests may ask for one replay.
        if delivery.redelivered || event.rank.replay > 0 {
            (note, note_version) = Records::new(&self.bus, self.cluster()).read_pending(event.rank).await?;
            if let Some(reply) = self.as_head(&site, event.rank).await? {
                Records::new(&self.bus, self.cluster()).erase(&note_version).await?;
                return Ok(Some(reply));
            }
        }
        let forgotten = delivery.redelivered && note.is_none();
        let note = note.unwrap_or_else(|| PendingEvent {
            decofile_identity: event.decofile_identity.clone(),
            ..PendingEvent::new(self.clock.now().server)
        });
        let parent = Some(note.traceparent.as_str()).filter(|it| !it.is_empty());
        let span = self.receiving(&delivery, &site, &event);
        let span = span.under(parent.unwrap_or(delivery.message.header("traceparent"))).linked_to(&link);
        event.traceparent = span.traceparent();
        (event.decofile_identity, event.revision) = (note.decofile_identity.clone(), note.revision.clone());
        let stamp = self.known.lock().stamp(&target);
        drop(delivery);
        let candidate = Candidate { site, event, origin, note, note_version, view: None, stamp, forgotten };
        self.consider(candidate, ask, slot).instrument(span).await
    }

    fn receiving(&self, delivery: &Delivery, site: &Site, event: &Event) -> Span {
        let span = tracing::info_span!(
            parent: None,
            "process",
            otel.name = if event.rank.replay > 0 { "process replay" } else { "process publish" },
            otel.kind = "consumer",
            messaging.system = "nats",
            messaging.operation.name = "process",
            messaging.destination.name = delivery.message.subject,
            messaging.consumer.group.name = self.bus.names().consumer(self.cluster()),
            messaging.message.id = %delivery.message.sequence,
        );
        span.tag("messaging.operation.type", "process");
        span.about(self.cluster(), &site.target, event);
        span
    }

    /// The reply for an event that is the head already. Its driver acknowledges it when it ends.
    async fn as_head(&self, site: &Site, rank: Rank) -> Result<Option<Reply>, NatsError> {
        let head = |record: &Record| record.head.as_ref().filter(|head| head.event.rank == rank).map(Head::has_result);
        let finished = self.recall(site, head).await?;
        Ok(finished.map(|finished| if finished { Reply::Done } else { Reply::AgainIn(self.settings.ack_wait * 2) }))
    }

    async fn consider(
        self: &Arc<Self>,
        mut candidate: Candidate,
        ask: Ask,
        slot: OwnedSemaphorePermit,
    ) -> Result<Option<Reply>, NatsError> {
        let stop = match (candidate.note.final_report().cloned(), ask) {
            (Some(verdict), _) => verdict.into(),
            (None, Ask::Invalid(cause)) => Rejection::invalid(cause).into(),
            (None, Ask::Closed(number)) => {
                EventReport::ended(Reason::Superseded, format!("letter {number} is not open")).into()
            }
            (None, Ask::Deliver(source)) => {
                match self.draining.run_until_cancelled(self.qualify(&mut candidate, &source)).await {
                    Some(Ok((content, view))) => return self.take_over(candidate, content, view, slot).await,
                    Some(Err(stop)) => stop,
                    None => Stop::Reply(Reply::AgainIn(Duration::ZERO)),
                }
            }
        };
        match stop {
            Stop::Refused(Rejection::End(verdict)) => self.end(candidate, *verdict).await,
            Stop::Refused(Rejection::Wait(blocker)) => self.wait(candidate, blocker).await,
            Stop::Reply(reply) => Ok(Some(reply)),
            Stop::Nats(error) => Err(error),
        }
    }

    /// Goes down the table of outcomes as far as the pods. The reads run together; their findings count in order.
    async fn qualify(&self, candidate: &mut Candidate, source: &Source) -> Result<(Arc<Content>, Arc<View>), Stop> {
        let Candidate { site, event, origin, .. } = candidate;
        let (since, stored) = (Instant::now(), *source == Source::Stored);
        let unread = !stored && event.revision.is_empty();
        let behind = self.board.rank(&site.target) > Some(event.rank);
        let (early, lookup, head) = tokio::join!(
            async { if unread { Some(self.fetch(&site.target, origin, source, None).await) } else { None } },
            async { if behind { None } else { Some(self.look(site, since).await) } },
            self.recall(site, Record::rank),
        );
        let early = match early {
            Some(Err(invalid @ Unready::Invalid(_))) => return Err(Stop::unready(invalid)),
            other => other,
        };
        if let Some(Ok(content)) = &early {
            event.revision.clone_from(&content.revision);
        }
        if let Some(newer) = head.map_err(Stop::Nats)?.filter(|head| *head > event.rank) {
            return Err(EventReport::superseded(newer.order).into());
        }
        if candidate.forgotten
            && Results::new(&self.bus).has_final(self.cluster(), &site.target, event).await.map_err(Stop::Nats)?
        {
            self.close_replayed(&site.target, event).await.map_err(Stop::Nats)?;
            return Err(Stop::Reply(Reply::Done));
        }
        let view = match lookup {
            Some(lookup) => lookup?,
            None => self.look(site, since).await?,
        };
        candidate.view = Some(view.clone());
        let decofile = admit(event, stored, view.decofile.as_ref(), &self.settings.condition_type)?;
        let content = match early {
            Some(fetched) => fetched,
            None => self.fetch(&site.target, origin, source, Some(decofile)).await,
        };
        let content = content.map_err(Stop::unready)?;
        event.revision.clone_from(&content.revision);
        Ok((content, view))
    }

    async fn take_over(
        self: &Arc<Self>,
        candidate: Candidate,
        content: Arc<Content>,
        view: Arc<View>,
        slot: OwnedSemaphorePermit,
    ) -> Result<Option<Reply>, NatsError> {
        let Candidate { site, event, .. } = &candidate;
        let head = Head::new(event.clone(), candidate.note.since, self.clock.now().server, &self.policy);
        let (tenure, displaced, claimed) = loop {
            let tenure = Tenure::begin(self.settings.ack_wait);
            match self.update(site, |record| self.raise(record, &head, &tenure)).await? {
                Raise::Done { displaced, claimed } => break (tenure, displaced, claimed),
                Raise::Behind(rank) if rank == event.rank => return self.as_head(site, rank).await,
                Raise::Behind(rank) => return self.end(candidate, EventReport::superseded(rank.order)).await,
                Raise::After(condemned, verdict) => {
                    self.finish(&site.target, &condemned, &verdict, None).await?;
                    self.update(site, |record| {
                        record.head_at(condemned.rank).map(|head| head.advance(Stage::Finished))
                    })
                    .await?;
                }
            }
        };
        log_event!(debug, site.target, event, "took over");
        site.hand_over(Handover { rank: event.rank, content, view });
        if let Some(record) = claimed {
            Driver::spawn(self, site.clone(), record, tenure, (slot, None));
        }
        if let Some(displaced) = displaced {
            let span = tracing::info_span!(parent: None, "supersede").under(&displaced.traceparent);
            // If this fails, that event comes again and finds itself behind.
            let _ = self
                .finish(&site.target, &displaced, &EventReport::superseded(event.rank.order), None)
                .instrument(span)
                .await;
        }
        Records::new(&self.bus, self.cluster()).erase(&candidate.note_version).await?;
        Ok(None)
    }

    /// Raises the head, and takes the lease in the same write if it is free.
    fn raise(&self, record: &mut Record, head: &Head, tenure: &Tenure) -> Raise {
        let displaced = match record.head.as_ref() {
            Some(old) if old.event.rank >= head.event.rank => return Raise::Behind(old.event.rank),
            Some(Head { stage: Stage::DeadLetterPending(verdict), event, .. }) => {
                return Raise::After(event.clone(), verdict.clone());
            }
            old => old.filter(|old| old.is_open()).map(|old| old.event.clone()),
        };
        record.replace_head(head.clone(), self.clock.now().server);
        let claimed = if self.draining.is_cancelled() { None } else { record.take_lease(tenure.lease, None) };
        Raise::Done { displaced, claimed }
    }
}
