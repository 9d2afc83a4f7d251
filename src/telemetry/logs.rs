//! Sets up logs and the export of traces, and flushes them at the end.

use std::{io::IsTerminal, time::Duration};

use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::{Level, Metadata};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

const FLUSH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogSettings {
    /// How log lines are written to standard error
    #[arg(long, env = "DECOCAST_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "DECOCAST_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Debug, thiserror::Error)]
pub enum TelemetryError {
    #[error("check the OTEL_* variables: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot set up logging: {0}")]
    Subscriber(#[from] tracing_subscriber::util::TryInitError),
}

pub struct Telemetry(SdkTracerProvider);

impl Telemetry {
    /// Without `logs`, nothing is logged: a command says what matters in its own output.
    pub fn start(logs: Option<&LogSettings>) -> Result<Self, TelemetryError> {
        let provider = provider()?;
        let ours = |meta: &Metadata<'_>| meta.target().starts_with("decocast") && *meta.level() <= Level::INFO;
        let spans = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("decocast"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_context_activation(false)
            .with_filter(filter_fn(move |meta| meta.is_span() && ours(meta)));
        let lines = logs.map(|logs| {
            // Other crates stay silent at every level: they log whole bodies, and pod specs hold tokens.
            let wanted =
                Targets::new().with_target("decocast", logs.log_level).with_target("opentelemetry", Level::WARN);
            let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
            let layer = match logs.log_format {
                LogFormat::Json => {
                    layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
                }
                LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal() && colour_allowed()).boxed(),
            };
            layer.with_filter(wanted.and(filter_fn(|meta| meta.is_event())))
        });
        tracing_subscriber::registry().with(spans).with(lines).try_init()?;
        Ok(Self(provider))
    }

    /// Waits briefly for the last spans to leave. A hung collector must not hold up the exit.
    pub async fn finish(self) {
        let flushed = tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH));
        let _ = tokio::time::timeout(FLUSH, flushed).await;
    }
}

pub fn colour_allowed() -> bool {
    variable("NO_COLOR").is_none()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn provider() -> Result<SdkTracerProvider, TelemetryError> {
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let in_attributes = variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    if variable("OTEL_SERVICE_NAME").is_none() && !in_attributes {
        resource = resource.with_service_name("decocast");
    }
    let mut provider = SdkTracerProvider::builder().with_resource(resource.build());
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
    if endpoint.is_some() && !off {
        let exporter = opentelemetry_otlp::SpanExporter::builder().build();
        provider = provider.with_batch_exporter(exporter?);
    }
    Ok(provider.build())
}
