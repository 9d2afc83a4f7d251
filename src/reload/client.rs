//! The one HTTP client for pods, and what its errors mean.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, redirect, retry};

use crate::domain::site::answer::HttpResult;

const USER_AGENT: &str = concat!("decocast/", env!("CARGO_PKG_VERSION"));
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

/// A client for requests that the caller gives up after `timeout`. The client itself limits only the time to connect.
pub fn build(timeout: Duration) -> Client {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        // A token goes to its own pod and nowhere else.
        .no_proxy()
        .redirect(redirect::Policy::none())
        // Only the target's state machine knows whether content may be sent again.
        .retry(retry::never())
        // The pool bounds idle connections for each host and not in all, so a fleet of pods would use up every file.
        .pool_max_idle_per_host(0)
        .tcp_keepalive(None)
        .tcp_keepalive_interval(None)
        .tcp_keepalive_retries(None)
        // Pods speak plain HTTP, so the system's certificates need not be read, or even exist.
        .tls_certs_only([])
        .connect_timeout((timeout / 2).min(LONGEST_CONNECT));
    // Otherwise the kernel would go on sending what is left of an upload long after the socket was closed.
    #[cfg(target_os = "linux")]
    let builder = builder.tcp_user_timeout(timeout + Duration::from_secs(1));
    builder.build().expect("these settings read nothing from outside the program")
}

/// Waits for the head of the response, with no deadline of its own.
pub async fn send(request: RequestBuilder) -> Result<Response, HttpResult> {
    request.send().await.map_err(|error| match (error.is_connect(), error.is_timeout()) {
        (true, true) => HttpResult::ConnectTimeout,
        (true, false) => HttpResult::Refused,
        (false, _) => HttpResult::Broken,
    })
}
