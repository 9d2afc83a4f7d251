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
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use self::item::Kind;
use crate::{
    domain::{admission::Setback, policy::retry_after, reason::Reason},
    telemetry::metrics::{Limiter, Metrics},
};

pub const DEPLOYMENT_ID: &str = "app.deco/deploymentId";
/// The most requests at once, and so the most sockets.
pub const CONNECTIONS: usize = 64;
const LARGEST_ANSWER: usize = 256 << 20;
const MOST_PAGES: usize = 10_000;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeSettings {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, env = "DECOCAST_KUBECONFIG", global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// How long Kubernetes has to answer one request
    #[arg(long, env = "DECOCAST_KUBE_TIMEOUT", global = true, default_value = "10s", value_name = "DURATION",
          value_parser = crate::domain::time::span)]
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

impl From<KubeError> for Setback {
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
        self.call("tell its version", Request::get("/version"), Bytes::new()).await.map(drop)
    }

    /// `action` completes "asked to …" in errors.
    async fn call(
        &self,
        action: &'static str,
        request: http::request::Builder,
        body: Bytes,
    ) -> Result<Bytes, KubeError> {
        let request = request.body(body.into()).map_err(|_| KubeError::Malformed(action))?;
        let exchange = async {
            let _permit = self.connections.acquire().await;
            self.metrics.as_ref().map(|metrics| metrics.kubernetes_requests.inc());
            let response =
                self.client.send(request).await.map_err(|error| KubeError::Unreachable(action, root(&error)))?;
            let (parts, body) = response.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER).collect().await;
            match parts.status {
                status if status.is_success() => {
                    Ok(body.map_err(|error| KubeError::Unreachable(action, root(error.as_ref())))?.to_bytes())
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

    /// `None` on a 404.
    async fn get<T: DeserializeOwned>(&self, action: &'static str, path: &str) -> Result<Option<T>, KubeError> {
        match self.call(action, Request::get(path), Bytes::new()).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            answer => serde_json::from_slice(&answer?).map(Some).map_err(|_| KubeError::Malformed(action)),
        }
    }

    /// Lists page by page, keeping only what `keep` makes of each item. `None` if the cluster has no such kind.
    async fn list<T: DeserializeOwned, U>(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &str,
        mut keep: impl FnMut(T) -> Option<U>,
    ) -> Result<Option<Vec<U>>, KubeError> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Vec<T>,
            metadata: Rest,
        }
        #[derive(Deserialize)]
        struct Rest {
            #[serde(default, rename = "continue")]
            token: String,
        }
        let (mut kept, mut token) = (Vec::new(), String::new());
        for page in 0..MOST_PAGES {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("labelSelector", selector), ("limit", &kind.page.to_string()), ("continue", &token)])
                .finish();
            let found = self.get::<Page<T>>(kind.listing, &format!("{}?{query}", kind.path(namespace))).await?;
            let Some(Page { items, metadata }) = found else {
                return if page == 0 { Ok(None) } else { Err(KubeError::Status(kind.listing, StatusCode::NOT_FOUND)) };
            };
            kept.extend(items.into_iter().filter_map(&mut keep));
            token = metadata.token;
            if token.is_empty() {
                return Ok(Some(kept));
            }
        }
        Err(KubeError::Malformed(kind.listing))
    }
}

fn root(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
