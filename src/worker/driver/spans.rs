//! The spans that one target's requests run under.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tracing::Span;

use crate::{
    domain::{
        event::{Event, order::Rank},
        machine::{
            effect::Trace,
            input::{Delivery, JobId},
        },
        target::Target,
    },
    telemetry::trace::Traced,
    wire::names::Names,
};

/// The most heads that have an open span. The owner serves one head while it prepares the next.
const MOST_HEADS: usize = 2;

pub struct Spans {
    cluster: Arc<str>,
    consumer: String,
    jobs: HashMap<JobId, JobSpan>,
    /// The heads' spans, by the rank of the head's event. The key is `None` for a head that has no event.
    heads: BTreeMap<Option<Rank>, Span>,
}

struct JobSpan {
    /// The subject of the message that was delivered, which for a replay is the request.
    subject: String,
    sequence: u64,
    span: Span,
}

impl Spans {
    pub fn new(cluster: Arc<str>, names: &Names) -> Self {
        Self { consumer: names.consumer(&cluster), cluster, jobs: HashMap::new(), heads: BTreeMap::new() }
    }

    /// Notes a delivery. Its span opens once the machine knows which trace it continues.
    pub fn expect(&mut self, job: JobId, delivery: &Delivery) {
        let (subject, sequence) = (delivery.message.subject.clone(), delivery.event.rank.order.sequence);
        self.jobs.insert(job, JobSpan { subject, sequence, span: Span::none() });
    }

    /// Opens a delivery's span, and gives that span's `traceparent`.
    pub fn open(&mut self, job: JobId, target: &Target, event: &Event, parent: &str, link: Option<&str>) -> String {
        let Some(job) = self.jobs.get_mut(&job) else { return String::new() };
        let span = tracing::info_span!(
            parent: None,
            "process",
            otel.name = if event.rank.replay > 0 { "process replay" } else { "process publish" },
            otel.kind = "consumer",
            messaging.system = "nats",
            messaging.operation.name = "process",
            messaging.destination.name = job.subject,
            messaging.consumer.group.name = self.consumer,
            messaging.message.id = %job.sequence,
        );
        span.tag("messaging.operation.type", "process");
        span.about(&self.cluster, target, event);
        job.span = span.under(parent).linked_to(link.unwrap_or(""));
        job.span.traceparent()
    }

    /// What the job does from now on belongs to the trace of the event that it has displaced.
    pub fn supersede(&mut self, job: JobId, displaced: &Event) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.span = tracing::info_span!(parent: None, "supersede").under(&displaced.traceparent);
        }
    }

    pub fn close(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    pub fn close_heads(&mut self) {
        self.heads.clear();
    }

    fn tag(&self, span: &Span, target: &Target, event: Option<&Event>) {
        match event {
            Some(event) => span.about(&self.cluster, target, event),
            None => span.about_site(&self.cluster, target),
        }
    }

    pub fn under(&mut self, trace: &Trace, target: &Target) -> Span {
        match trace {
            Trace::None => Span::none(),
            Trace::Job(job) => self.jobs.get(job).map_or_else(Span::none, |job| job.span.clone()),
            Trace::Repair(event) => {
                let span = tracing::info_span!(parent: &self.under(&Trace::Head(event.clone()), target), "repair");
                self.tag(&span, target, event.as_deref());
                span
            }
            Trace::Head(event) => {
                let rank = event.as_ref().map(|event| event.rank);
                if let Some(span) = self.heads.get(&rank) {
                    return span.clone();
                }
                let parent = event.as_ref().map_or("", |event| &event.traceparent);
                let span = tracing::info_span!(parent: None, "deliver").under(parent);
                self.tag(&span, target, event.as_deref());
                if self.heads.len() >= MOST_HEADS {
                    self.heads.pop_first();
                }
                self.heads.insert(rank, span.clone());
                span
            }
        }
    }
}
