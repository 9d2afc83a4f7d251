//! Telling the world about an event: its dead letter, then its result, then the acknowledgement.
//!
//! Anyone may repeat this after a crash. The streams keep the first letter and the first final result.

use std::time::Duration;

use tracing::{Instrument, Span};

use super::{Worker, consume::Reply, janitor::Chore, origin::Origin, site::Site};
use crate::{
    domain::{
        event::{Event, Source},
        reason::Outcome,
        report::EventReport,
        target::Target,
        text::printable,
    },
    nats::{
        NatsError,
        events::Placed,
        letters::{Letters, copy_name},
        objects::ObjectError,
        results::Results,
    },
    telemetry::{log_event, trace::Traced},
    wire::proto::{self, DeadLetter, Redeploy, ResultEvent},
};

/// A letter announced on the record this long ago has been stored, or its writer has gone.
const LETTER_IN_FLIGHT: Duration = Duration::from_secs(120);

impl Worker {
    pub(super) async fn progress(
        &self,
        target: &Target,
        event: &Event,
        verdict: &EventReport,
    ) -> Result<(), NatsError> {
        let result = ResultEvent::new(self.cluster(), target, event, verdict, self.clock.now().server);
        self.announce(target, event, verdict, result).await.map(drop)
    }

    /// `origin` saves a read, where the caller has it.
    pub(super) async fn finish(
        &self,
        target: &Target,
        event: &Event,
        verdict: &EventReport,
        origin: Option<Origin>,
    ) -> Result<(), NatsError> {
        let mut result = ResultEvent::new(self.cluster(), target, event, verdict, self.clock.now().server);
        let mut letter = None;
        if verdict.outcome() == Outcome::DeadLettered {
            let span = self.sending("dead", target, event, verdict);
            let ack = self.bury(target, event, verdict, result.clone(), origin).instrument(span).await?;
            if ack.duplicate {
                let first =
                    Letters::new(&self.bus).get(ack.sequence).await?.and_then(|message| message.letter().ok()?.result);
                result = first.unwrap_or(result);
            }
            letter = Some(ack.sequence);
        }
        let ack = self.announce(target, event, verdict, result).await?;
        if let Some(number) = letter {
            self.settle_letter(target, event, number, &ack).await?;
        }
        self.close_replayed(target, event).await?;
        // To a later consumer the receipt means nothing. That one brings the event again, and it is acknowledged then.
        if self.membership.lock().is_none_or(|membership| membership.consumer != event.ack_address.consumer) {
            return Ok(());
        }
        crate::worker::consume::reply_to(&self.bus, &event.ack_address.subject, Reply::Done).await
    }

    async fn announce(
        &self,
        target: &Target,
        event: &Event,
        verdict: &EventReport,
        result: ResultEvent,
    ) -> Result<Placed, NatsError> {
        let span = self.sending("result", target, event, verdict);
        let ack = Results::new(&self.bus).publish(target, result, self.settings.encoding, &span.traceparent()).await?;
        let (outcome, reason) = (verdict.outcome(), verdict.reason);
        if ack.duplicate {
            return Ok(ack);
        }
        self.metrics.events(outcome, reason).inc();
        if outcome.is_final() && event.rank.replay == 0 {
            self.metrics.latency.observe(self.clock.now().server.since(event.published_at).as_secs_f64());
        }
        let (label, text) = (outcome.label(), printable(&verdict.message, 1000));
        if matches!(outcome, Outcome::DeadLettered | Outcome::Retrying) {
            span.fail(reason.as_str(), &text);
            log_event!(warn, target, event, outcome = %label, %reason, "{text}");
        } else {
            log_event!(info, target, event, outcome = %label, %reason, "{text}");
        }
        Ok(ack)
    }

    fn sending(&self, kind: &'static str, target: &Target, event: &Event, verdict: &EventReport) -> Span {
        let span = tracing::info_span!(
            "send",
            otel.name = if kind == "dead" {
                "send dead letter".into()
            } else {
                format!("send result: {}", verdict.outcome().label())
            },
            otel.kind = "producer",
            messaging.system = "nats",
            messaging.operation.name = "send",
            messaging.destination.template = self.bus.names().subject(&format!("{kind}.>")),
            decocast.outcome = verdict.outcome().label(),
            decocast.reason = verdict.reason.as_str(),
        );
        span.tag("messaging.operation.type", "send");
        span.about(self.cluster(), target, event);
        span
    }

    async fn bury(
        &self,
        target: &Target,
        event: &Event,
        verdict: &EventReport,
        result: ResultEvent,
        origin: Option<Origin>,
    ) -> Result<Placed, NatsError> {
        let origin = match origin {
            Some(origin) => Some(origin).filter(|origin| !origin.subject.is_empty()),
            None => self.origin(target, event).await?,
        };
        let content_object = match &origin {
            Some(origin) => self.keep_object(event, origin).await?,
            None => None,
        };
        let redeploy =
            verdict.redeploy.iter().map(|it| Redeploy { service: it.service.clone(), revision: it.revision.clone() });
        let (event_lost, origin) = (origin.is_none(), origin.unwrap_or_default());
        let letter = DeadLetter {
            result: Some(result),
            subject: if event_lost { self.bus.names().publish(target) } else { origin.subject },
            event: origin.payload.into(),
            content_type: origin.content_type,
            event_object: String::new(),
            content_object: content_object.unwrap_or_default(),
            redeploy: redeploy.collect(),
            decofile_uid: event.decofile_identity.uid.clone(),
            decofile_generation: event.decofile_identity.generation.unwrap_or(0),
            event_lost,
        };
        Letters::new(&self.bus)
            .store(target, verdict.reason, letter, self.settings.encoding, &Span::current().traceparent())
            .await
    }

    /// Copies the event's object, which expires long before the letter does. `None` if there is none to be had.
    async fn keep_object(&self, event: &Event, origin: &Origin) -> Result<Option<String>, NatsError> {
        let Ok(Source::Object(name)) = origin.publish(self.bus.names()).source else { return Ok(None) };
        let (copies, copy) = (Letters::new(&self.bus).copies, copy_name(self.cluster(), event.rank, "content"));
        let copied = async {
            let (bucket, name) = origin.object(&self.bus, &name);
            let (object, earlier) = tokio::join!(bucket.find(&name), copies.find(&copy));
            match object {
                _ if earlier.is_ok() => Ok(true),
                Ok(object) if object.size > self.settings.max_content.0 => Ok(false),
                object => bucket.download(&object?).await?.copy_to(copies.upload(&copy)).await.map(|()| true),
            }
        };
        match copied.await {
            Ok(kept) => Ok(kept.then_some(copy)),
            // A bucket that is full must not keep the letter from being stored.
            Err(ObjectError::Nats(error)) if !matches!(error, NatsError::Api(_)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Takes a letter back if the event turns out to have ended otherwise, or its Decofile is gone.
    async fn settle_letter(
        &self,
        target: &Target,
        event: &Event,
        number: u64,
        result: &Placed,
    ) -> Result<(), NatsError> {
        if result.duplicate
            && let Some(first) = Results::new(&self.bus).get(result.sequence).await?
            && first.result().is_ok_and(|first| first.outcome() != proto::Outcome::DeadLettered)
            && let Some(letter) = Letters::new(&self.bus).get(number).await?
        {
            Letters::new(&self.bus).close(&letter).await?;
        }
        if !event.decofile_identity.uid.is_empty() && !self.known.lock().has(target, &event.decofile_identity.uid) {
            self.chores.add(target, Chore::Replaced);
        }
        Ok(())
    }

    pub(super) async fn close_replayed(&self, target: &Target, event: &Event) -> Result<(), NatsError> {
        let Some(number) = event.letter else { return Ok(()) };
        match self.own_letter(target, number).await? {
            Some(letter) => Letters::new(&self.bus).close(&letter).await,
            None => Ok(()),
        }
    }

    /// Closes the letters that the delivery of `event` has made pointless.
    pub(super) async fn close_older_letters(&self, site: &Site, event: &Event) -> Result<(), NatsError> {
        let Some(letter_begun_at) = self.recall(site, |record| record.letter_begun_at).await? else { return Ok(()) };
        let (mut after, mut newer) = (0, false);
        while let Some(letter) = Letters::new(&self.bus).next_closable(self.cluster(), &site.target, after).await? {
            after = letter.sequence;
            if event.letter == Some(after) {
                continue;
            }
            match letter.rank() {
                Some(rank) if rank <= event.rank => Letters::new(&self.bus).close(&letter).await?,
                _ => newer = true,
            }
        }
        if !newer && self.clock.now().server.since(letter_begun_at) > LETTER_IN_FLIGHT {
            self.update(site, |record| record.letter_begun_at.take_if(|at| *at == letter_begun_at)).await?;
        }
        Ok(())
    }
}
