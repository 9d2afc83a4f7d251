//! The Kubernetes API. Every call has a deadline, and objects are read only as far as needed. Retries are left to the
//! caller, except that a 401 is tried once more with newer credentials.

pub mod access;
mod credentials;
pub mod decofiles;
mod error;
pub mod events;
mod item;
pub mod knative;
mod kubeconfig;
mod ping;
pub mod pods;
mod session;
mod settings;
mod token;
pub mod watch;

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::api::{ListParams, ObjectList};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

pub use self::{error::KubeError, kubeconfig::KubeConfigError, settings::KubeSettings};
use self::{
    item::Kind,
    session::{SendError, Session},
};
use crate::{
    domain::policy::retry_after,
    telemetry::metrics::{Limiter, Metrics},
};

pub const DEPLOYMENT_ID: &str = "app.deco/deploymentId";
/// The most requests at once, and so the most sockets.
pub const CONNECTIONS: usize = 64;
const LARGEST_ANSWER: usize = 256 << 20;
const MOST_PAGES: usize = 10_000;

type BuiltRequest = Result<Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Kube {
    session: Arc<Session>,
    deadline: Duration,
    connections: Arc<Semaphore>,
    /// When a watch was last refused, or its kind was not found.
    watch_refused: tokio::sync::watch::Sender<Option<tokio::time::Instant>>,
    metrics: Option<Metrics>,
}

impl Kube {
    /// Sends a request that kube has built. `action` completes "asked to …" in errors.
    ///
    /// kube's `Api` would send it too, but it drops a 429's `Retry-After` header and reads a body of any size.
    async fn send(&self, action: &'static str, request: BuiltRequest) -> Result<Bytes, KubeError> {
        let request = request.map_err(|_| KubeError::Malformed(action))?.map(Into::into);
        self.session.ready().await.map_err(KubeError::Credentials)?;
        let exchange = async {
            let _permit = self.connections.acquire().await;
            self.metrics.as_ref().map(|metrics| metrics.kubernetes_requests.inc());
            let response = self.session.send(request).await.map_err(|error| match error {
                SendError::Credentials(error) => KubeError::Credentials(error),
                SendError::Silence => KubeError::Timeout(action),
                SendError::Transport(error) => KubeError::Unreachable(action, root_cause(&error)),
            })?;
            let (parts, body) = response.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await;
            match parts.status {
                status if status.is_success() => {
                    Ok(body.map_err(|error| KubeError::Unreachable(action, root_cause(error.as_ref())))?.to_bytes())
                }
                StatusCode::TOO_MANY_REQUESTS => {
                    self.metrics.as_ref().map(|metrics| metrics.rate_limited(Limiter::Kubernetes).inc());
                    let asked = parts.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
                    Err(KubeError::Throttled(action, asked.and_then(|text| retry_after(text, SystemTime::now()))))
                }
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(KubeError::Forbidden(action, parts.status)),
                status => Err(KubeError::Status(action, status)),
            }
        };
        tokio::time::timeout(self.deadline, exchange).await.unwrap_or_else(|_| {
            self.session.went_silent();
            Err(KubeError::Timeout(action))
        })
    }

    /// Sends a request and parses its answer. Gives `None` on a 404.
    async fn read<T: DeserializeOwned>(
        &self,
        action: &'static str,
        request: BuiltRequest,
    ) -> Result<Option<T>, KubeError> {
        match self.send(action, request).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            answer => serde_json::from_slice(&answer?).map(Some).map_err(|_| KubeError::Malformed(action)),
        }
    }

    /// Lists page by page, keeping only what `keep` makes of each item. Gives `None` if the cluster has no such kind.
    async fn list<T: Clone + DeserializeOwned, U>(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &str,
        mut keep: impl FnMut(T) -> Option<U>,
    ) -> Result<Option<Vec<U>>, KubeError> {
        let (mut kept, mut params) = (Vec::new(), ListParams::default().labels(selector).limit(kind.page));
        for _ in 0..MOST_PAGES {
            let page = match self.read::<ObjectList<T>>(kind.listing, kind.requests(namespace).list(&params)).await? {
                Some(page) => page,
                None if params.continue_token.is_none() => return Ok(None),
                None => return Err(KubeError::Status(kind.listing, StatusCode::NOT_FOUND)),
            };
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Some(kept));
            }
        }
        Err(KubeError::Malformed(kind.listing))
    }
}

/// The innermost cause, which is the one that says what went wrong.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
