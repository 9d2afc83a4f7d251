//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use prometheus_client::registry::Registry;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `not_ready` says why the process is not ready, if it is not.
pub fn routes(registry: Registry, not_ready: impl Fn() -> Option<String> + Clone + Send + Sync + 'static) -> Router {
    let readyz = async move || match not_ready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    };
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &registry);
        encoded.map(|()| ([("content-type", OPENMETRICS)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz)).route("/metrics", get(metrics))
}
