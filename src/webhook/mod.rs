//! An admission webhook that warns when a Service would start without its reload token. It admits everything.

mod certificate;
mod review;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use axum::{Router, body::Body};
use prometheus_client::{metrics::counter::Counter, registry::Registry};

use self::certificate::{Certificate, CertificateError};
use crate::server::{
    health,
    listener::{ListenError, Listener},
    signals::{SignalError, Signals},
};

/// A review holds the new object and the old, and the API server accepts 3 MiB of each.
const LARGEST_REVIEW: usize = 8 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(5);
const CONNECTIONS: usize = 64;

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Where to serve admission reviews, over TLS
    #[arg(long, env = "DECOCAST_TLS_LISTEN", default_value = "0.0.0.0:8443", value_name = "ADDRESS")]
    tls_listen: SocketAddr,
    /// The certificate chain, in PEM; read again when it changes
    #[arg(long, env = "DECOCAST_TLS_CERT", value_name = "PATH")]
    tls_cert: PathBuf,
    /// The certificate's key, in PEM
    #[arg(long, env = "DECOCAST_TLS_KEY", value_name = "PATH")]
    tls_key: PathBuf,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "DECOCAST_LISTEN", default_value = "0.0.0.0:9090", value_name = "ADDRESS")]
    listen: SocketAddr,
}

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Signals(#[from] SignalError),
}

pub async fn run(settings: Settings) -> Result<(), WebhookError> {
    let mut signals = Signals::new()?;
    let certificate = Certificate::load(settings.tls_cert, settings.tls_key).await?;
    let (mut registry, reviews, warnings) = (Registry::default(), Counter::<u64>::default(), Counter::<u64>::default());
    registry.register("decocast_webhook_reviews", "Admission reviews answered", reviews.clone());
    registry.register("decocast_webhook_warnings", "Services admitted without their reload token", warnings.clone());

    let admit = async move |body: Body| {
        let body = tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, LARGEST_REVIEW)).await;
        let review = review::review(&body.ok().and_then(Result::ok).unwrap_or_default());
        reviews.inc();
        if let Some(service) = &review.tokenless {
            warnings.inc();
            tracing::warn!(%service, "a Service that asks for injection will start without its reload token");
        }
        ([("content-type", "application/json")], review.reply)
    };
    let reviewing = Listener::bind(settings.tls_listen, "--tls-listen").await?;
    let health = Listener::bind(settings.listen, "--listen").await?;
    let health_routes = health::routes(registry, || None);
    tokio::select! {
        () = reviewing.serve(Router::new().fallback(admit), CONNECTIONS, Some(certificate.config())) => {}
        () = health.serve(health_routes, CONNECTIONS, None) => {}
        () = certificate.keep_fresh() => {}
        () = signals.next() => {}
    }
    Ok(())
}
