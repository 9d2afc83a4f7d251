//! `decocast console`: pages and JSON over the use cases in [`crate::ops`]. The console needs only NATS.
//!
//! What many tabs show is read once: the fleet by [`fleet`], results by [`feed`], and the rest through a [`cache`].
//! A page follows changes by asking for itself again, which is answered from memory.

mod access;
mod api;
mod cache;
mod changes;
mod feed;
mod fleet;
mod pages;
mod reads;
mod refusal;
mod sessions;
mod settings;
mod short_diff;
mod tallies;
mod token;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{Router, extract::DefaultBodyLimit, http::StatusCode, middleware, routing::get};
use tokio::sync::Semaphore;

pub use self::settings::Settings;
use self::{changes::Changes, feed::Feed, fleet::Fleet, reads::Reads, refusal::Refusal, sessions::Sessions};
use crate::{
    ops::{ConnectError, Connection, NatsSettings, OpsError},
    server::{
        listener::{ListenError, Listener},
        signals::{SignalError, Signals},
    },
};

const CONNECTIONS: usize = 512;
const LARGEST_BODY: usize = 256 << 10;
/// How many reads that no other request shares may run at once. Each may hold two contents.
const READS_AT_ONCE: usize = 4;
const BETWEEN_CONNECTS: Duration = Duration::from_secs(1);
/// How long changes that are under way get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ConsoleError {
    #[error(
        "{0} is not a loopback address, so anyone could read your sites' content: give --token-file or --user-header"
    )]
    Unprotected(std::net::SocketAddr),
    #[error(transparent)]
    Token(#[from] token::TokenError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Signals(#[from] SignalError),
}

struct Console {
    settings: Settings,
    connection: OnceLock<Connection>,
    fleet: Fleet,
    feed: Feed,
    reads: Reads,
    changes: Changes,
    sessions: Sessions,
    unshared_reads: Semaphore,
}

impl Console {
    fn connected(&self) -> Result<&Connection, OpsError> {
        self.connection.get().filter(|connection| connection.is_connected()).ok_or(OpsError::NatsIsAway)
    }

    fn connection(&self) -> Result<&Connection, Refusal> {
        Ok(self.connected()?)
    }

    /// Connects to NATS and keeps the shared readings current. This ends only on a setting that can never work. Until
    /// NATS is reached, the pages say that it is away.
    async fn follow_nats(&self, nats: &NatsSettings) -> ConnectError {
        let connection = loop {
            match nats.connect().await {
                Ok(connection) => break connection,
                Err(error @ ConnectError::Unreachable(..)) => {
                    self.fleet.failed(&error, OpsError::NatsIsAway.plain_words())
                }
                Err(error) => return error,
            }
            tokio::time::sleep(BETWEEN_CONNECTS).await;
        };
        // The sign-outs are read before any page can use the connection, so that a restart revives no session that was
        // signed out.
        let has_sessions = self.settings.token_file.is_some();
        if has_sessions && let Err(error) = self.sessions.exchange(&connection).await {
            tracing::warn!(%error, "the sign-outs cannot be read yet");
        }
        let connection = self.connection.get_or_init(|| connection);
        tokio::select! {
            never = self.sessions.follow(connection), if has_sessions => match never {},
            never = self.fleet.follow(connection) => match never {},
            never = self.fleet.follow_workers(connection) => match never {},
            never = self.feed.follow(connection) => match never {},
        }
    }
}

/// Runs until a signal.
pub async fn run(settings: Settings, nats: &NatsSettings) -> Result<(), ConsoleError> {
    if !settings.listen.ip().is_loopback() && settings.token_file.is_none() && settings.user_header.is_none() {
        return Err(ConsoleError::Unprotected(settings.listen));
    }
    if let Some(path) = &settings.token_file {
        token::Token::read(path).await?;
    }
    let (mut signals, listener) = (Signals::new()?, Listener::bind(settings.listen, "--listen").await?);
    let console = Arc::new(Console {
        settings,
        connection: OnceLock::new(),
        fleet: Fleet::default(),
        feed: Feed::default(),
        reads: Reads::default(),
        changes: Changes::default(),
        sessions: Sessions::default(),
        unshared_reads: Semaphore::new(READS_AT_ONCE),
    });
    tokio::spawn(listener.serve(routes(console.clone()), CONNECTIONS, None));
    tokio::select! {
        error = console.follow_nats(nats) => return Err(error.into()),
        () = signals.next() => {}
    }
    let _ = tokio::time::timeout(DRAIN, console.changes.finish()).await;
    Ok(())
}

fn routes(console: Arc<Console>) -> Router {
    let asked = console.clone();
    // The console is ready also while NATS is away, since its pages must be reachable in order to say so.
    let readyz = async move || match asked.fleet.snapshot().tried_at {
        Some(_) => (StatusCode::OK, "ready\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "reading the fleet\n"),
    };
    pages::routes()
        .nest("/api/v1", api::routes())
        .layer(middleware::from_fn_with_state(console.clone(), access::check))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .with_state(console)
}
