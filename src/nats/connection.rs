//! Requests to NATS that end in an answer, a refusal or a time-out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client, HeaderMap, HeaderValue, Message, Request, RequestErrorKind, Subscriber, connection::State,
    jetstream::response::Response,
};
use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::broadcast::{self, error::RecvError};

use super::NatsError;
use crate::wire::{self, names::Names};

pub const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    client: Client,
    names: Names,
    refusals: broadcast::Sender<String>,
    missed_a_stream: AtomicBool,
    round_trips: AtomicU64,
}

#[derive(Debug, Deserialize)]
pub struct Ack {
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
}

/// Headers from pairs, without the empty ones.
pub fn headers<const N: usize>(pairs: [(&'static str, &str); N]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        map.insert(name, HeaderValue::from_lossy(value));
    }
    map
}

/// A header's value, or "". Clients differ in how they capitalise names.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let found = headers.iter().find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name));
    found.and_then(|(_, values)| values.first()).map_or("", HeaderValue::as_str)
}

impl Connection {
    pub(super) fn new(client: Client, names: Names, refusals: broadcast::Sender<String>) -> Self {
        Self(Arc::new(Shared { client, names, refusals, missed_a_stream: false.into(), round_trips: 0.into() }))
    }

    pub fn names(&self) -> &Names {
        &self.0.names
    }

    pub(super) fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn is_connected(&self) -> bool {
        self.0.client.connection_state() == State::Connected
    }

    /// Grows with each reconnection, after which the server may have lost its storage.
    pub fn connections(&self) -> u64 {
        self.0.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub fn round_trips(&self) -> u64 {
        self.0.round_trips.load(Ordering::Relaxed)
    }

    /// Whether a stream was found missing since the last call.
    pub fn missed_a_stream(&self) -> bool {
        self.0.missed_a_stream.swap(false, Ordering::Relaxed)
    }

    /// The largest payload that fits in a message beside `headers`.
    pub fn room(&self, headers: &HeaderMap) -> usize {
        let lines = headers.iter().flat_map(|(name, values)| {
            values.iter().map(|value| AsRef::<str>::as_ref(name).len() + value.as_str().len() + ": \r\n".len())
        });
        self.0.client.max_payload().saturating_sub("NATS/1.0\r\n\r\n".len() + lines.sum::<usize>())
    }

    /// Runs one exchange on `subject`, and ends it early if the server says that we lack a permission for it.
    pub(super) async fn exchange<T>(
        &self,
        subject: &str,
        deadline: Duration,
        work: impl Future<Output = Result<T, NatsError>>,
    ) -> Result<T, NatsError> {
        unless_refused(self.0.refusals.subscribe(), subject, deadline, work).await
    }

    pub async fn request(
        &self,
        subject: &str,
        headers: HeaderMap,
        payload: Bytes,
        deadline: Duration,
    ) -> Result<Message, NatsError> {
        if payload.len() > self.room(&headers) {
            return Err(NatsError::TooLarge(subject.into()));
        }
        self.0.round_trips.fetch_add(1, Ordering::Relaxed);
        let mut request = Request::new().payload(payload).timeout(None);
        if !headers.is_empty() {
            request = request.headers(headers);
        }
        let sent = async {
            self.0.client.send_request(subject.to_owned(), request).await.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => NatsError::NoResponders(subject.into()),
                _ => NatsError::Connection(error.to_string()),
            })
        };
        self.exchange(subject, deadline, sent).await
    }

    /// Calls `$JS.API.<operation>`.
    pub(super) async fn api<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: serde_json::Value,
    ) -> Result<T, NatsError> {
        let payload = if body.is_null() { Bytes::new() } else { wire::json(&body) };
        self.jetstream(&format!("$JS.API.{operation}"), HeaderMap::new(), payload).await
    }

    /// Publishes to a stream, and waits until the message is stored.
    pub async fn store(&self, subject: &str, headers: HeaderMap, payload: Bytes) -> Result<Ack, NatsError> {
        self.jetstream(subject, headers, payload).await
    }

    async fn jetstream<T: DeserializeOwned>(
        &self,
        subject: &str,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<T, NatsError> {
        let answer = self.request(subject, headers, payload, DEADLINE).await.and_then(|reply| parse(subject, &reply));
        if answer.as_ref().is_err_and(|error| error.is_missing_stream() || matches!(error, NatsError::NoResponders(_)))
        {
            self.0.missed_a_stream.store(true, Ordering::Relaxed);
        }
        answer
    }

    /// Queues a message for a stream now, and gives the wait for its acknowledgement.
    pub(super) async fn begin_store(
        self,
        subject: String,
        payload: Bytes,
    ) -> Result<impl Future<Output = Result<Ack, NatsError>>, NatsError> {
        let refusals = self.0.refusals.subscribe();
        let (inbox, mut subscriber) = self.mailbox().await?;
        queued(&subject, self.0.client.publish_with_reply(subject.clone(), inbox, payload)).await?;
        Ok(async move {
            let answer = async {
                let reply = subscriber.next().await.filter(|reply| reply.status.is_none());
                parse(&subject, &reply.ok_or_else(|| NatsError::NoResponders(subject.clone()))?)
            };
            unless_refused(refusals, &subject, DEADLINE * 6, answer).await
        })
    }

    /// Publishes without waiting for an answer.
    pub async fn send(&self, subject: &str, headers: HeaderMap, payload: Bytes) -> Result<(), NatsError> {
        let sent = self.0.client.publish_with_headers(subject.to_owned(), headers, payload);
        queued(subject, sent).await
    }

    /// Asks a consumer for messages, which then arrive on `inbox`.
    pub(super) async fn pull(&self, subject: &str, inbox: &str, request: serde_json::Value) -> Result<(), NatsError> {
        self.0.round_trips.fetch_add(1, Ordering::Relaxed);
        queued(subject, self.0.client.publish_with_reply(subject.to_owned(), inbox.to_owned(), wire::json(&request)))
            .await
    }

    /// A subscription to a new reply subject.
    pub(super) async fn mailbox(&self) -> Result<(String, Subscriber), NatsError> {
        let inbox = self.0.client.new_inbox();
        let subscriber = queued(&inbox, self.0.client.subscribe(inbox.clone())).await?;
        Ok((inbox, subscriber))
    }

    /// A subscription that gives each message to one member of `group`.
    pub async fn share(&self, subject: &str, group: &str) -> Result<Subscriber, NatsError> {
        queued(subject, self.0.client.queue_subscribe(subject.to_owned(), group.to_owned())).await
    }

    /// Sends what is still queued, before the process ends.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.0.client.flush()).await;
    }
}

/// The client's queue fills up while it is disconnected.
async fn queued<T, E: ToString>(subject: &str, work: impl Future<Output = Result<T, E>>) -> Result<T, NatsError> {
    let done = tokio::time::timeout(DEADLINE, work).await.map_err(|_| NatsError::Timeout(subject.into()))?;
    done.map_err(|error| NatsError::Connection(error.to_string()))
}

async fn unless_refused<T>(
    mut refusals: broadcast::Receiver<String>,
    subject: &str,
    deadline: Duration,
    work: impl Future<Output = Result<T, NatsError>>,
) -> Result<T, NatsError> {
    // The protocol reports a refusal only as text, and apart from the request.
    let refused = async {
        loop {
            let text = match refusals.recv().await {
                Ok(text) => text,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => std::future::pending().await,
            };
            let lower = text.to_ascii_lowercase();
            let ours = lower.contains(&format!("\"{}\"", subject.to_ascii_lowercase()));
            if lower.contains("permissions violation") && (ours || lower.contains("for subscription")) {
                return text;
            }
        }
    };
    tokio::select! {
        biased;
        done = tokio::time::timeout(deadline, work) => done.unwrap_or_else(|_| Err(NatsError::Timeout(subject.into()))),
        text = refused => Err(NatsError::Refused(text)),
    }
}

fn parse<T: DeserializeOwned>(subject: &str, reply: &Message) -> Result<T, NatsError> {
    match serde_json::from_slice(&reply.payload).map_err(|_| NatsError::Malformed(subject.into()))? {
        Response::Ok(value) => Ok(value),
        Response::Err { error } => Err(NatsError::Api(error)),
    }
}
