//! Publishing results and dead letters, with their logs, spans and counts.

mod activity;
mod kube_events;
mod letters;
mod results;

use tracing::Span;

pub use self::{activity::ActivityWriter, kube_events::KubeEvents, letters::LetterWriter, results::ResultWriter};
use crate::{
    domain::{machine::effect::EventResult, target::Target},
    telemetry::trace::Traced,
};

/// The span of one message to the subjects `destination`.
fn send_span(name: &str, destination: &str, cluster: &str, target: &Target, result: &EventResult) -> Span {
    let span = tracing::info_span!(
        "send",
        otel.name = name,
        otel.kind = "producer",
        messaging.system = "nats",
        messaging.operation.name = "send",
        messaging.destination.template = destination,
        decocast.outcome = result.report.outcome().label(),
        decocast.reason = result.report.reason.as_str(),
    );
    span.tag("messaging.operation.type", "send");
    span.about(cluster, target, &result.event);
    span
}
