//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `ready` says what the process still waits for, if anything.
pub fn routes(
    registry: Arc<Mutex<Registry>>,
    ready: impl Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
) -> Router {
    let readyz = async move || match ready() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(waiting) => (StatusCode::SERVICE_UNAVAILABLE, format!("{waiting}\n")),
    };
    let metrics = async move || {
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &registry.lock());
        encoded.map(|()| ([("content-type", OPENMETRICS)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz)).route("/metrics", get(metrics))
}
