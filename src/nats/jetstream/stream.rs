//! One stream: reading and removing single messages, and its consumers.

use async_nats::jetstream::{
    self, ErrorCode,
    consumer::{PullConsumer, pull},
    message::StreamMessage,
    response::Response,
    stream::{Info, RawMessage},
};
use futures::TryStreamExt;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::message::{StoredMessage, millis};
use crate::nats::{Connection, NatsError, connection::error::absent_on};

#[derive(Clone)]
pub(in crate::nats) struct Stream {
    pub connection: Connection,
    pub name: String,
}

impl Stream {
    pub fn new(connection: &Connection, name: String) -> Self {
        Self { connection: connection.clone(), name }
    }

    /// Awaits a library call that makes one request to `$JS.API.<operation>.<stream>`, or to a subject below it.
    pub async fn api<T, E: Into<async_nats::Error>>(
        &self,
        operation: &str,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, NatsError> {
        self.connection.api(&format!("{operation}.{}", self.name), call).await
    }

    /// The library's handle. Making it takes no request.
    async fn handle(&self) -> Result<jetstream::stream::Stream<()>, NatsError> {
        let handle = self.connection.jetstream().get_stream_no_info(&self.name).await;
        handle.map_err(|error| NatsError::Client(error.into()))
    }

    pub async fn info(&self) -> Result<Info, NatsError> {
        self.api("STREAM.INFO", self.handle().await?.get_info()).await
    }

    /// The subjects under `filter` that have messages, and how many each has.
    pub async fn counts(&self, filter: &str) -> Result<Vec<(String, usize)>, NatsError> {
        let handle = self.handle().await?;
        self.api("STREAM.INFO", async { handle.info_with_subjects(filter).await?.try_collect().await }).await
    }

    /// The subjects under `filter` that have a message.
    pub async fn subjects(&self, filter: &str) -> Result<Vec<String>, NatsError> {
        Ok(self.counts(filter).await?.into_iter().map(|(subject, _)| subject).collect())
    }

    pub async fn purge(&self, filter: &str) -> Result<(), NatsError> {
        self.api("STREAM.PURGE", self.handle().await?.purge().filter(filter)).await.map(drop)
    }

    pub async fn create_consumer(&self, config: pull::Config) -> Result<PullConsumer, NatsError> {
        self.api("CONSUMER.CREATE", self.connection.jetstream().create_consumer_on_stream(config, &self.name)).await
    }

    pub async fn consumer(&self, name: &str) -> Result<Option<PullConsumer>, NatsError> {
        let found = self.connection.jetstream().get_consumer_from_stream(name, &self.name);
        absent_on(ErrorCode::CONSUMER_NOT_FOUND, self.api("CONSUMER.INFO", found).await)
    }

    pub async fn consumer_names(&self) -> Result<Vec<String>, NatsError> {
        self.api("CONSUMER.NAMES", self.handle().await?.consumer_names().try_collect()).await
    }

    pub async fn delete_consumer(&self, name: &str) -> Result<(), NatsError> {
        let deleted = self.connection.jetstream().delete_consumer_from_stream(name, &self.name);
        self.api("CONSUMER.DELETE", deleted).await.map(drop)
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<StoredMessage>, NatsError> {
        if sequence == 0 { Ok(None) } else { self.find(json!({ "seq": sequence })).await }
    }

    pub async fn last_on(&self, subject: &str) -> Result<Option<StoredMessage>, NatsError> {
        self.find(json!({ "last_by_subj": subject })).await
    }

    /// The first message after the sequence `after` that matches `filter`.
    pub async fn next_on(&self, filter: &str, after: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.find(json!({ "seq": after.saturating_add(1), "next_by_subj": filter })).await
    }

    /// Asks the stream's leader, since a direct get could be answered by a replica that is behind.
    ///
    /// The library's `get_raw_message` fails on garbled headers, and such an event must still get its dead letter.
    async fn find(&self, query: Value) -> Result<Option<StoredMessage>, NatsError> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let found = absent_on(ErrorCode::NO_MESSAGE_FOUND, self.request("STREAM.MSG.GET", query).await)?;
        let Some(Found { message: mut raw }) = found else { return Ok(None) };
        let headers = RawMessage { headers: raw.headers.take(), payload: String::new(), subject: String::new(), ..raw };
        let headers = StreamMessage::try_from(headers).map(|message| message.headers);
        let message = StreamMessage::try_from(raw).map_err(|_| NatsError::Malformed(self.name.clone()))?;
        Ok(Some(StoredMessage {
            subject: message.subject.to_string(),
            sequence: message.sequence,
            time: millis(message.time),
            garbled: headers.is_err(),
            headers: headers.unwrap_or_default(),
            payload: message.payload,
        }))
    }

    /// Removes a message. A message that is already gone is no error.
    ///
    /// The library's `delete_message` has the server overwrite the message on disk, which holds up the whole stream.
    pub async fn remove(&self, sequence: u64) -> Result<(), NatsError> {
        match self.request::<IgnoredAny>("STREAM.MSG.DELETE", json!({ "seq": sequence, "no_erase": true })).await {
            // Servers have several error codes for a message that is not there, so a read settles whether it is gone.
            Err(NatsError::Api(_)) if self.get(sequence).await?.is_none() => Ok(()),
            other => other.map(drop),
        }
    }

    async fn request<T: DeserializeOwned>(&self, operation: &str, body: Value) -> Result<T, NatsError> {
        let request = async {
            match self.connection.jetstream().request(format!("{operation}.{}", self.name), &body).await? {
                Response::Ok(value) => Ok(value),
                Response::Err { error } => Err(async_nats::Error::from(error)),
            }
        };
        self.api(operation, request).await
    }
}
