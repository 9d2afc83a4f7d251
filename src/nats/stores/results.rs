//! The result stream.

use std::ops::{ControlFlow, RangeInclusive};

use crate::{
    domain::{
        event::{Event, order::Rank},
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        jetstream::{
            cursor::{Cursor, Query},
            message::{RANK, StoredMessage, headers},
            once::{self, Outgoing, Placed},
            stream::Stream,
        },
    },
    wire::{
        self, Encoding, Undecodable,
        proto::{Outcome, ResultEvent},
    },
};

/// Together with the rank's header, this one lets results be filtered without being read.
const OUTCOME: &str = "Decocast-Outcome";

#[derive(Clone)]
pub struct Results(Stream);

impl StoredMessage {
    pub fn outcome(&self) -> Outcome {
        Outcome::from_str_name(self.header(OUTCOME)).unwrap_or_default()
    }

    pub fn result(&self) -> Result<ResultEvent, Undecodable> {
        wire::decode(self.header("Content-Type"), &self.payload)
    }
}

fn final_id(cluster: &str, rank: Rank) -> String {
    format!("final:{cluster}:{rank}")
}

impl Results {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().result_stream()))
    }

    /// The subjects of one target's results in every cluster, or of all results.
    fn filter(&self, target: Option<&Target>) -> String {
        let names = self.0.connection.names();
        target.map_or_else(|| names.subject("result.>"), |target| names.result("*", target))
    }

    /// Of an event's final results, the stream keeps the first and calls the others duplicates.
    pub async fn publish(
        &self,
        target: &Target,
        mut result: ResultEvent,
        encoding: Encoding,
        traceparent: &str,
    ) -> Result<Placed, NatsError> {
        let connection = &self.0.connection;
        let id = if result.is_final() { final_id(&result.cluster, result.rank()) } else { String::new() };
        let headers = headers([
            ("Content-Type", encoding.content_type()),
            ("traceparent", traceparent),
            (RANK, &result.rank().to_string()),
            (OUTCOME, result.outcome().as_str_name()),
        ]);
        let mut payload = encoding.encode(&result);
        let room = connection.room_beside(&headers).saturating_sub(once::header_bytes(&id));
        while payload.len() > room && result.shorten() {
            payload = encoding.encode(&result);
        }
        self.0
            .store_once(Outgoing { subject: connection.names().result(&result.cluster, target), id, headers, payload })
            .await
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.0.get(sequence).await
    }

    /// The first result after the sequence `after`, of one target or of any.
    pub async fn next(&self, target: Option<&Target>, after: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.0.next_on(&self.filter(target), after).await
    }

    pub async fn last_sequence(&self) -> Result<u64, NatsError> {
        Ok(self.0.info().await?.state.last_sequence)
    }

    /// The sequences of the oldest and the newest result.
    pub async fn sequences(&self) -> Result<RangeInclusive<u64>, NatsError> {
        let state = self.0.info().await?.state;
        Ok(state.first_sequence..=state.last_sequence)
    }

    /// Reads the headers of one target's results or of all, after the sequence `after`.
    pub async fn index(&self, target: Option<&Target>, after: u64) -> Result<Cursor, NatsError> {
        Cursor::open(&self.0, Query { after: Some(after), ..Query::headers(self.filter(target)) }).await
    }

    /// A cursor over all results from the time `since` on, which can go on to follow new ones.
    pub async fn read_since(&self, since: Millis) -> Result<Cursor, NatsError> {
        Cursor::open(&self.0, Query { since: Some(since), batch: 256, ..Query::messages(self.filter(None)) }).await
    }

    /// The target and cluster that a result's subject names.
    pub fn address(&self, result: &StoredMessage) -> Option<(Target, String)> {
        let (cluster, tokens) = self.0.connection.names().after("result", &result.subject)?.split_once('.')?;
        Some((Target::lossy(tokens), cluster.into()))
    }

    /// Passes `each` all of a target's results. For a user who may create no consumer, they are read one by one.
    pub async fn read_all(&self, target: &Target, mut each: impl FnMut(StoredMessage)) -> Result<(), NatsError> {
        match Cursor::open(&self.0, Query::messages(self.filter(Some(target)))).await {
            Err(NatsError::Refused(_)) => {
                let mut after = 0;
                while let Some(message) = self.next(Some(target), after).await? {
                    after = message.sequence;
                    each(message);
                }
            }
            cursor => {
                let mut cursor = cursor?;
                while let Some(message) = cursor.next().await? {
                    each(message);
                }
            }
        }
        Ok(())
    }

    /// Passes `each` a target's results after the sequence `after`, until `each` breaks or there are no more.
    pub async fn read_after(
        &self,
        target: &Target,
        after: u64,
        mut each: impl FnMut(StoredMessage) -> ControlFlow<()>,
    ) -> Result<(), NatsError> {
        let query = Query { after: Some(after), batch: 256, ..Query::messages(self.filter(Some(target))) };
        let mut cursor = Cursor::open(&self.0, query).await?;
        while cursor.next_through(u64::MAX).await?.is_some_and(|message| each(message).is_continue()) {}
        Ok(())
    }

    pub async fn has_final(&self, cluster: &str, target: &Target, event: &Event) -> Result<bool, NatsError> {
        let subject = self.0.connection.names().result(cluster, target);
        let Some(last) = self.0.last_on(&subject).await?.filter(|last| last.time >= event.published_at) else {
            return Ok(false);
        };
        let results =
            Cursor::open(&self.0, Query { since: Some(event.published_at), ..Query::headers(subject) }).await?;
        Ok(results.find_id(&final_id(cluster, event.rank), last.sequence).await?.is_some())
    }
}
