//! The Kubernetes API. Every call has a deadline, none is retried here, and objects are read only as far as needed.

pub mod decofiles;
mod item;
pub mod knative;
pub mod pods;
mod token;
pub mod watch;

use std::{
    error::Error,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::{
    Client, Config,
    api::{ListParams, ObjectList},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::item::Kind;
use crate::{
    domain::{admission::Blocker, policy::retry_after, reason::Reason},
    telemetry::metrics::{Limiter, Metrics},
};

pub const DEPLOYMENT_ID: &str = "app.deco/deploymentId";
/// The most requests at once, and so the most sockets.
pub const CONNECTIONS: usize = 64;
const LARGEST_ANSWER: usize = 256 << 20;
const MOST_PAGES: usize = 10_000;

type BuiltRequest = Result<Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeSettings {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, env = "DECOCAST_KUBECONFIG", global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// How long Kubernetes has to answer one request
    #[arg(long, env = "DECOCAST_KUBE_TIMEOUT", global = true, default_value = "10s", value_name = "DURATION",
          value_parser = crate::domain::time::duration)]
    kube_timeout: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeError {
    #[error("Kubernetes answered 429 when asked to {0}")]
    Throttled(&'static str, Option<Duration>),
    #[error("Kubernetes answered {1} when asked to {0}: check this account's credentials and RBAC rules")]
    Forbidden(&'static str, StatusCode),
    #[error("Kubernetes answered {1} when asked to {0}")]
    Status(&'static str, StatusCode),
    #[error("Kubernetes did not answer in time when asked to {0}")]
    Timeout(&'static str),
    #[error("Kubernetes could not be reached to {0}: {1}")]
    Unreachable(&'static str, String),
    #[error("Kubernetes sent an answer that cannot be read when asked to {0}")]
    Malformed(&'static str),
}

impl KubeError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status(_, found) if *found == status)
    }

    pub fn was_answered(&self) -> bool {
        !matches!(self, Self::Timeout(_) | Self::Unreachable(..))
    }
}

impl From<KubeError> for Blocker {
    fn from(error: KubeError) -> Self {
        match error {
            KubeError::Throttled(_, retry_after) => {
                Self { retry_after, ..Self::new(Reason::RateLimited, error.to_string()) }
            }
            _ => Self::new(Reason::KubernetesUnavailable, error.to_string()),
        }
    }
}

#[derive(Clone)]
pub struct Kube {
    client: Client,
    deadline: Duration,
    connections: Arc<Semaphore>,
    metrics: Option<Metrics>,
}

impl KubeSettings {
    pub async fn connect(&self, metrics: Option<Metrics>) -> Result<Kube, String> {
        // The causes are left out: a parser's message can quote the file, and so its credentials.
        let mut config = match &self.kubeconfig {
            Some(path) => {
                let unusable = |_| format!("{} is missing, or is not a usable kubeconfig", path.display());
                let file = Kubeconfig::read_from(path).map_err(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
            }
            None => Config::infer()
                .await
                .map_err(|_| "found no usable Kubernetes configuration: give --kubeconfig or KUBECONFIG")?,
        };
        config.default_retry = false;
        // Pod specs hold tokens, so they take no proxy either.
        config.proxy_url = None;
        config.connect_timeout = Some(self.kube_timeout);
        config.read_timeout = Some(watch::QUIETEST);
        let client =
            Client::try_from(config).map_err(|error| format!("cannot use the Kubernetes configuration: {error}"))?;
        Ok(Kube { client, deadline: self.kube_timeout, connections: Arc::new(Semaphore::new(CONNECTIONS)), metrics })
    }
}

impl Kube {
    pub async fn ping(&self) -> Result<(), KubeError> {
        let request = Request::get("/version").body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        self.send("tell its version", request).await.map(drop)
    }

    /// Sends a request that kube has built. `action` completes "asked to …" in errors.
    ///
    /// kube's `Api` would send it too, but it drops a 429's `Retry-After` header and reads a body of any size.
    async fn send(&self, action: &'static str, request: BuiltRequest) -> Result<Bytes, KubeError> {
        let request = request.map_err(|_| KubeError::Malformed(action))?.map(Into::into);
        let exchange = async {
            let _permit = self.connections.acquire().await;
            self.metrics.as_ref().map(|metrics| metrics.kubernetes_requests.inc());
            let response =
                self.client.send(request).await.map_err(|error| KubeError::Unreachable(action, root_cause(&error)))?;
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
        tokio::time::timeout(self.deadline, exchange).await.unwrap_or(Err(KubeError::Timeout(action)))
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
