//! The client that requests go through. It is replaced when its credentials end or are refused, and when one of its
//! connections has gone silent, since the others in its pool have most likely done so too.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    credentials,
    kubeconfig::{KubeConfigError, Loaded, Origin, client_cause},
};

/// The least time between two clients. Otherwise a plugin that always fails, or credentials that are always refused,
/// would be loaded again for each request.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(15);

/// Whether `HTTPS_PROXY` counts. A kubeconfig's own `proxy-url` always does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProxyVariables {
    Honour,
    /// A worker's pod often has proxy variables for traffic that leaves the cluster, and that proxy cannot reach the
    /// API server.
    Ignore,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error(transparent)]
    Credentials(KubeConfigError),
    #[error("no answer in time")]
    Silence,
    #[error(transparent)]
    Transport(kube::Error),
}

pub(super) struct Session {
    origin: Origin,
    options: Options,
    current: Mutex<Shared<BoxFuture<'static, Arc<Generation>>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub deadline: Duration,
    pub proxy_variables: ProxyVariables,
}

/// One client, or the failure to make it.
struct Generation {
    made: Result<Made, KubeConfigError>,
    since: Instant,
    was_refused: AtomicBool,
    was_silent: AtomicBool,
}

struct Made {
    client: Client,
    config: Config,
    expires: Option<Timestamp>,
}

impl Session {
    /// Fails if the first credentials cannot be loaded.
    pub async fn start(loaded: Loaded, options: Options) -> Result<Self, KubeConfigError> {
        let origin = loaded.origin.clone();
        let made = authenticate(loaded, options).await?;
        Ok(Self { origin, options, current: Mutex::new(generation(async { Ok(made) })) })
    }

    /// Waits for any credentials that are being loaded. An exec plugin has a deadline of its own.
    pub async fn ready(&self) -> Result<(), KubeConfigError> {
        self.current().await.made.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Waits for the response's headers. After a 401 the request is sent once more, if there are newer credentials.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let first = self.current().await;
        let response = first.send(request.clone(), self.options.deadline).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let second = self.current().await;
        if Arc::ptr_eq(&first, &second) { Ok(response) } else { second.send(request, self.options.deadline).await }
    }

    /// Has the client replaced. A caller uses this when its own deadline has passed without an answer.
    pub fn went_silent(&self) {
        self.current.lock().peek().inspect(|generation| generation.was_silent.store(true, Relaxed));
    }

    async fn current(&self) -> Arc<Generation> {
        let current = {
            let mut current = self.current.lock();
            if let Some(next) = current.peek().and_then(|generation| self.successor(generation)) {
                *current = next;
            }
            current.clone()
        };
        current.await
    }

    fn successor(&self, last: &Generation) -> Option<Shared<BoxFuture<'static, Arc<Generation>>>> {
        let (origin, options) = (self.origin.clone(), self.options);
        let is_ending = |made: &Made| made.expires.is_some_and(|end| Timestamp::now() + RENEW_BEFORE_EXPIRY > end);
        match &last.made {
            _ if last.since.elapsed() < SHORTEST_LIFE => None,
            Ok(made) if !last.was_refused.load(Relaxed) && !is_ending(made) => {
                last.was_silent.load(Relaxed).then(|| {
                    let (config, expires) = (made.config.clone(), made.expires);
                    generation(async move { make(config, expires, &origin) })
                })
            }
            _ => Some(generation(async move { authenticate(origin.load().await?, options).await })),
        }
    }
}

impl Generation {
    async fn send(&self, request: Request<Bytes>, deadline: Duration) -> Result<Response<Body>, SendError> {
        let made = self.made.as_ref().map_err(|error| SendError::Credentials(error.clone()))?;
        let Ok(answered) = tokio::time::timeout(deadline, made.client.send(request.map(Body::from))).await else {
            self.was_silent.store(true, Relaxed);
            return Err(SendError::Silence);
        };
        // A certificate that is refused, or a server's new one, shows as a failed connection and not as a 401.
        let may_be_outdated = match &answered {
            Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
            Err(error) => is_tls(error),
        };
        self.was_refused.fetch_or(may_be_outdated, Relaxed);
        answered.map_err(SendError::Transport)
    }
}

/// An `io::Error` hides the error that it wraps from `source`.
fn is_tls(mut error: &(dyn std::error::Error + 'static)) -> bool {
    loop {
        let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        match wrapped.map(|inner| inner as _).or_else(|| error.source()) {
            Some(inner) => error = inner,
            None => return error.is::<rustls::Error>(),
        }
    }
}

fn generation(
    making: impl Future<Output = Result<Made, KubeConfigError>> + Send + 'static,
) -> Shared<BoxFuture<'static, Arc<Generation>>> {
    let new = |made| Generation { made, since: Instant::now(), was_refused: false.into(), was_silent: false.into() };
    making.map(move |made| Arc::new(new(made))).boxed().shared()
}

async fn authenticate(
    Loaded { mut config, origin, has_proxy_url }: Loaded,
    options: Options,
) -> Result<Made, KubeConfigError> {
    let resolved = credentials::resolve(&mut config.auth_info, options.deadline).await;
    let expires = resolved.map_err(|error| origin.unusable(error))?;
    if !has_proxy_url && (options.proxy_variables == ProxyVariables::Ignore || !is_remote_https(&config.cluster_url)) {
        config.proxy_url = None;
    }
    config.default_retry = false;
    config.connect_timeout = Some(options.deadline);
    make(config, expires, &origin)
}

fn make(config: Config, expires: Option<Timestamp>, origin: &Origin) -> Result<Made, KubeConfigError> {
    let client = Client::try_from(config.clone()).map_err(|error| origin.unusable(client_cause(&error)))?;
    Ok(Made { client, config, expires })
}

/// kubectl uses `HTTPS_PROXY` only for an HTTPS server that is not on loopback.
fn is_remote_https(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or("").trim_matches(['[', ']']);
    url.scheme_str() == Some("https") && host != "localhost" && !host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
