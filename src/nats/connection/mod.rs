//! The one connection to NATS. Every call on it ends in an answer, a refusal or a time-out.

mod credentials;
pub mod domain;
pub mod error;
pub mod settings;
mod urls;
pub mod violation;

use std::{
    borrow::BorrowMut,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client, HeaderMap, Subscriber,
    connection::State,
    jetstream::{self, context::ContextBuilder, publish::PublishAck},
};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use self::{error::StorageLimit, violation::Violation};
use super::{NatsError, setup::suitability::StreamFlaw};
use crate::wire::names::Names;

/// How long NATS has to answer one request.
pub const DEADLINE: Duration = Duration::from_secs(5);
/// How long NATS has to store a chunk of an object, which waits behind the chunks before it.
pub(in crate::nats) const CHUNK_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    client: Client,
    jetstream: jetstream::Context,
    names: Names,
    domain: Option<String>,
    violations: broadcast::Sender<Violation>,
    missed_a_stream: AtomicBool,
    round_trips: AtomicU64,
    /// A fatal flaw of a stream. While there is one, writes are refused, since NATS could confirm a write and still
    /// lose it.
    unsuitable: Mutex<Option<StreamFlaw>>,
    refusals: Mutex<StorageRefusals>,
}

/// Writes that NATS had no room for.
#[derive(Default)]
struct StorageRefusals {
    count: u64,
    /// The size of the latest refused write that suggests that records will not fit either.
    latest_size: Option<usize>,
}

impl Connection {
    pub(in crate::nats) fn new(
        client: Client,
        names: Names,
        domain: Option<String>,
        violations: broadcast::Sender<Violation>,
    ) -> Self {
        // The library's own time-out is longer than any of ours, so that ours decide.
        let builder = ContextBuilder::new().timeout(CHUNK_DEADLINE * 2);
        let jetstream = match &domain {
            Some(domain) => builder.domain(domain).build(client.clone()),
            None => builder.build(client.clone()),
        };
        let (missed_a_stream, round_trips, unsuitable, refusals) = Default::default();
        Self(Arc::new(Shared {
            client,
            jetstream,
            names,
            domain,
            violations,
            missed_a_stream,
            round_trips,
            unsuitable,
            refusals,
        }))
    }

    pub fn names(&self) -> &Names {
        &self.0.names
    }

    pub fn is_connected(&self) -> bool {
        self.0.client.connection_state() == State::Connected
    }

    /// Counts the connections so far. After a reconnection the server may have lost its storage, so callers compare
    /// this number to tell whether what they read earlier still holds.
    pub fn number(&self) -> u64 {
        self.0.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub fn round_trips(&self) -> u64 {
        self.0.round_trips.load(Ordering::Relaxed)
    }

    /// Whether a stream was found missing since the last call.
    pub fn missed_a_stream(&self) -> bool {
        self.0.missed_a_stream.swap(false, Ordering::Relaxed)
    }

    pub fn server_version(&self) -> String {
        self.0.client.server_info().version
    }

    /// How many writes NATS has had no room for.
    pub fn storage_refusals(&self) -> u64 {
        self.0.refusals.lock().count
    }

    /// The size of the latest write that NATS had no room for since the last call. A write that only met the limit of
    /// its own stream does not count, unless that stream is the state bucket.
    pub fn take_refused_size(&self) -> Option<usize> {
        self.0.refusals.lock().latest_size.take()
    }

    /// Fails while a stream is known to be unsuitable.
    pub fn check_streams(&self) -> Result<(), NatsError> {
        self.0.unsuitable.lock().clone().map_or(Ok(()), |flaw| Err(flaw.into()))
    }

    pub(in crate::nats) fn refuse_writes_for(&self, flaw: Option<StreamFlaw>) {
        *self.0.unsuitable.lock() = flaw;
    }

    /// Sends what is still queued, before the process ends.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.0.client.flush()).await;
    }

    pub(in crate::nats) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(in crate::nats) fn jetstream(&self) -> &jetstream::Context {
        &self.0.jetstream
    }

    pub(in crate::nats) fn routed(&self, subject: &str) -> String {
        domain::routed(subject, self.0.domain.as_deref())
    }

    /// The violations that the server reports from now on.
    pub(in crate::nats) fn violations(&self) -> broadcast::Receiver<Violation> {
        self.0.violations.subscribe()
    }

    /// The largest payload that fits in a message beside `headers`.
    pub(in crate::nats) fn room_beside(&self, headers: &HeaderMap) -> usize {
        let lines = headers.iter().flat_map(|(name, values)| {
            values.iter().map(|value| AsRef::<str>::as_ref(name).len() + value.as_str().len() + ": \r\n".len())
        });
        self.0.client.max_payload().saturating_sub("NATS/1.0\r\n\r\n".len() + lines.sum::<usize>())
    }

    /// Awaits a library call that makes one request to `$JS.API.<operation>`, or to a subject below it.
    pub(in crate::nats) async fn api<T, E: Into<async_nats::Error>>(
        &self,
        operation: &str,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, NatsError> {
        self.round_trip(&format!("$JS.API.{operation}"), DEADLINE, call).await
    }

    /// Publishes to a stream, and waits until the message is stored.
    pub(in crate::nats) async fn store(
        &self,
        subject: &str,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<PublishAck, NatsError> {
        self.check_streams()?;
        let (routed, size) = (self.routed(subject), payload.len());
        let stored = async { self.0.jetstream.publish_with_headers(routed, headers, payload).await?.await };
        let stored = self.round_trip(subject, DEADLINE, stored).await;
        if let Err(NatsError::Full { limit, .. }) = &stored
            && (*limit != StorageLimit::Stream || subject.starts_with("$KV."))
        {
            self.0.refusals.lock().latest_size = Some(size);
        }
        stored
    }

    /// Like [`Self::within`], for a call that is counted in `decocast_nats_round_trips_total`.
    pub(in crate::nats) async fn round_trip<T, E: Into<async_nats::Error>>(
        &self,
        subject: &str,
        deadline: Duration,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, NatsError> {
        self.0.round_trips.fetch_add(1, Ordering::Relaxed);
        self.within(subject, deadline, call).await
    }

    /// Awaits a library call about `subject`. The wait ends early if the server reports, from now on, that this user
    /// may not use that subject.
    ///
    /// The library alone would wait out its time-out on a refusal, and for ever while it is disconnected.
    pub(in crate::nats) fn within<T, E, C>(
        &self,
        subject: &str,
        deadline: Duration,
        call: C,
    ) -> impl Future<Output = Result<T, NatsError>> + use<T, E, C>
    where
        E: Into<async_nats::Error>,
        C: IntoFuture<Output = Result<T, E>>,
    {
        self.within_since(self.violations(), subject, deadline, call)
    }

    /// Like [`Self::within`], for the answer to something that was sent earlier. The refusal may have come already, so
    /// `violations` must be from before the sending.
    pub(in crate::nats) fn within_since<T, E, C, V>(
        &self,
        mut violations: V,
        subject: &str,
        deadline: Duration,
        call: C,
    ) -> impl Future<Output = Result<T, NatsError>> + use<T, E, C, V>
    where
        E: Into<async_nats::Error>,
        C: IntoFuture<Output = Result<T, E>>,
        V: BorrowMut<broadcast::Receiver<Violation>>,
    {
        let (shared, subject, call) = (self.0.clone(), subject.to_owned(), call.into_future());
        async move {
            let error = tokio::select! {
                biased;
                done = tokio::time::timeout(deadline, call) => match done {
                    Ok(Ok(value)) => return Ok(value),
                    Ok(Err(error)) => NatsError::classify(&subject, error.into()),
                    Err(_) => NatsError::Timeout(subject.clone()),
                },
                violation = refusal(violations.borrow_mut(), &subject) => NatsError::Refused(violation),
            };
            if error.is_missing_stream() || matches!(error, NatsError::NoJetStream) {
                shared.missed_a_stream.store(true, Ordering::Relaxed);
            }
            if matches!(error, NatsError::Full { .. }) {
                shared.refusals.lock().count += 1;
            }
            Err(error)
        }
    }

    /// Subscribes to a new reply subject.
    pub(in crate::nats) async fn reply_subject(&self) -> Result<(async_nats::Subject, Subscriber), NatsError> {
        let subject = async_nats::Subject::from(self.0.client.new_inbox());
        let subscriber = self.within(&subject, DEADLINE, self.0.client.subscribe(subject.clone())).await?;
        Ok((subject, subscriber))
    }
}

/// Waits for a violation that stops requests on `subject`.
async fn refusal(violations: &mut broadcast::Receiver<Violation>, subject: &str) -> Violation {
    loop {
        match violations.recv().await {
            Ok(violation) if violation.stops(subject) => return violation,
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
