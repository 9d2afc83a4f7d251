//! Carrying a trace across processes, and marking spans.

use std::collections::HashMap;

use opentelemetry::{
    Context, Value,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::domain::{
    event::{Event, blocker::Blocker, reason::Outcome},
    target::Target,
};

fn context(traceparent: &str) -> Context {
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

pub trait Traced: Sized {
    /// Continues the trace that `traceparent` names. If that is malformed, the span starts a trace of its own.
    fn under(self, traceparent: &str) -> Self;
    fn linked_to(self, traceparent: &str) -> Self;
    fn traceparent(&self) -> String;
    fn tag(&self, key: &'static str, value: impl Into<Value>);
    /// `cause` is one of a few fixed words; `detail` is for people.
    fn fail(&self, cause: &'static str, detail: &str);
    /// Adds the attributes by which ops search for an event.
    fn about(&self, cluster: &str, target: &Target, event: &Event);
    fn about_site(&self, cluster: &str, target: &Target);
    /// Marks the span as failed, unless the blocker only defers the event.
    fn blocked_by(&self, blocker: &Blocker);
}

impl Traced for Span {
    fn under(self, traceparent: &str) -> Self {
        let _ = self.set_parent(context(traceparent));
        self
    }

    fn linked_to(self, traceparent: &str) -> Self {
        self.add_link(context(traceparent).span().span_context().clone());
        self
    }

    fn traceparent(&self) -> String {
        let context = self.context();
        let span = context.span();
        let ids = span.span_context();
        if !ids.is_valid() {
            return String::new();
        }
        format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), u8::from(ids.is_sampled()))
    }

    fn tag(&self, key: &'static str, value: impl Into<Value>) {
        self.set_attribute(key, value);
    }

    fn fail(&self, cause: &'static str, detail: &str) {
        self.set_attribute("error.type", cause);
        self.set_status(Status::error(detail.to_owned()));
    }

    fn about_site(&self, cluster: &str, target: &Target) {
        self.tag("decocast.cluster", cluster.to_owned());
        self.tag("decocast.site", target.to_string());
    }

    fn about(&self, cluster: &str, target: &Target, event: &Event) {
        self.about_site(cluster, target);
        self.tag("decocast.sequence", event.rank.order.sequence.to_string());
        for (key, text) in [("decocast.event_id", &event.id), ("decocast.commit", &event.commit)] {
            if !text.is_empty() {
                self.tag(key, text.clone());
            }
        }
    }

    fn blocked_by(&self, blocker: &Blocker) {
        match blocker.reason.waiting() {
            Some(Outcome::Deferred) => self.tag("decocast.cause", blocker.reason.as_str()),
            _ => self.fail(blocker.reason.as_str(), &blocker.message),
        }
    }
}
