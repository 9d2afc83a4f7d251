//! Logs, traces and metrics.

pub mod logs;
pub mod metrics;
pub mod sites;
pub mod trace;

/// Logs about one event, with the fields by which ops find it. `now` is the time by NATS.
macro_rules! log_event {
    ($level:ident, $target:expr, $event:expr, $now:expr, $($rest:tt)+) => {
        tracing::$level!(
            target = %$target,
            sequence = $event.rank.order.sequence,
            trace_id = %$event.trace_id(),
            id = $crate::telemetry::unless_empty(&$event.id),
            commit = $crate::telemetry::unless_empty(&$event.commit),
            author = $crate::telemetry::unless_empty(&$event.details.author),
            duration_ms = $now.0.saturating_sub($event.published_at.0).max(0),
            $($rest)+
        )
    };
}
pub(crate) use log_event;

pub fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
