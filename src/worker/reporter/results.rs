//! Publishing an event's results, and acknowledging it.

use std::time::Duration;

use tracing::Span;

use super::{KubeEvents, send_span};
use crate::{
    domain::{
        event::{AckAddress, Event, reason::Outcome},
        machine::effect::{EventResult, OwnLetter},
        target::Target,
        text::printable,
    },
    nats::{
        Connection, NatsError,
        jetstream::once::Placed,
        stores::{activity::ActivityLog, letters::Letters, results::Results},
        workers::inbox::Acks,
    },
    telemetry::{log_event, metrics::Metrics, trace::Traced},
    wire::{
        Encoding,
        proto::{ActivityRecord, ResultEvent},
    },
    worker::{Settings, intake::Joined},
};

const LONGEST_LOGGED: usize = 1000;

pub struct ResultWriter {
    cluster: String,
    encoding: Encoding,
    /// The subjects of all results, for spans.
    destination: String,
    results: Results,
    letters: Letters,
    activity: ActivityLog,
    acks: Acks,
    joined: Joined,
    metrics: Metrics,
    pub kube_events: Option<KubeEvents>,
}

impl ResultWriter {
    pub fn new(
        connection: &Connection,
        settings: &Settings,
        joined: Joined,
        metrics: Metrics,
        kube_events: Option<KubeEvents>,
    ) -> Self {
        Self {
            cluster: settings.cluster.clone(),
            encoding: settings.encoding,
            destination: connection.names().subject("result.>"),
            results: Results::new(connection),
            letters: Letters::new(connection),
            activity: ActivityLog::new(connection),
            acks: Acks::new(connection),
            joined,
            metrics,
            kube_events,
        }
    }

    pub async fn publish(
        &self,
        target: &Target,
        result: &EventResult,
        letter: Option<OwnLetter>,
    ) -> Result<Placed, NatsError> {
        let in_letter = match letter.filter(|letter| letter.is_earlier).map(|letter| letter.number) {
            Some(number) => self.letters.get(number).await?.and_then(|message| message.letter().ok()?.result),
            None => None,
        };
        let message = in_letter.unwrap_or_else(|| ResultEvent::new(&self.cluster, target, result));
        let message = ResultEvent { dead_letter: letter.map(|letter| letter.number), ..message };
        let name = format!("send result: {}", result.report.outcome().label());
        let span = send_span(&name, &self.destination, &self.cluster, target, result);
        let for_activity = ActivityRecord::of_result(&message, &result.event);
        let placed = self.results.publish(target, message, self.encoding, &span.traceparent()).await?;
        if !placed.duplicate {
            let letter = letter.map(|letter| letter.number);
            self.count_and_log(target, result, letter, &span);
            self.kube_events.iter().for_each(|events| events.result(target, result, letter));
        }
        match for_activity {
            Some(_) if placed.duplicate => self.note_stored(placed.sequence, &result.event).await,
            Some(record) => _ = self.activity.note(&record).await,
            None => {}
        }
        Ok(placed)
    }

    /// Records an earlier result in the activity, since the worker that stored the result may have died before doing
    /// so.
    async fn note_stored(&self, sequence: u64, event: &Event) {
        let stored = self.results.get(sequence).await.ok().flatten().and_then(|message| message.result().ok());
        if let Some(record) = stored.and_then(|result| ActivityRecord::of_result(&result, event)) {
            self.activity.note(&record).await;
        }
    }

    fn count_and_log(
        &self,
        target: &Target,
        EventResult { event, report, at }: &EventResult,
        letter: Option<u64>,
        span: &Span,
    ) {
        let (outcome, reason) = (report.outcome(), report.reason);
        self.metrics.events(outcome, reason).inc();
        if outcome.is_final() && event.rank.replay == 0 {
            self.metrics
                .latency(outcome)
                .observe(at.since(event.details.resumed_at.unwrap_or(event.published_at)).as_secs_f64());
        }
        let (label, text) = (outcome.label(), printable(&report.message, LONGEST_LOGGED));
        if matches!(outcome, Outcome::DeadLettered | Outcome::Retrying) {
            span.fail(reason.as_str(), &text);
            log_event!(warn, target, event, at, outcome = %label, %reason, letter, detail = report.detail(), "{text}");
        } else {
            log_event!(info, target, event, at, outcome = %label, %reason, "{text}");
        }
    }

    /// `None` if the result with this sequence is gone, or names no outcome that this release knows.
    pub async fn outcome_of(&self, sequence: u64) -> Result<Option<Outcome>, NatsError> {
        Ok(self.results.get(sequence).await?.and_then(|message| message.result().ok()?.outcome().known()))
    }

    pub async fn has_final(&self, target: &Target, event: &Event) -> Result<bool, NatsError> {
        self.results.has_final(&self.cluster, target, event).await
    }

    pub async fn acknowledge(&self, address: &AckAddress) -> Result<(), NatsError> {
        if self.is_current(address) { self.acks.ack(&address.subject).await } else { Ok(()) }
    }

    pub async fn redeliver(&self, address: &AckAddress) -> Result<(), NatsError> {
        if self.is_current(address) { self.acks.redeliver_in(&address.subject, Duration::ZERO).await } else { Ok(()) }
    }

    /// Whether the address belongs to the current consumer. To a recreated consumer it would mean another delivery, and
    /// that consumer brings the event again by itself.
    fn is_current(&self, address: &AckAddress) -> bool {
        self.joined.borrow().is_some_and(|membership| membership.consumer == address.consumer)
    }
}
