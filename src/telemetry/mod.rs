//! Logs, traces and metrics.

pub mod logs;
pub mod metrics;
pub mod trace;

/// Logs about one event, with the fields by which ops find it.
macro_rules! log_event {
    ($level:ident, $target:expr, $event:expr, $($rest:tt)+) => {
        tracing::$level!(
            target = %$target,
            sequence = $event.rank.order.sequence,
            trace_id = %$event.trace_id(),
            $($rest)+
        )
    };
}
pub(crate) use log_event;
