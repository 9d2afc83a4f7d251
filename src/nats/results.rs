//! The result stream.

use super::{
    NatsError,
    connection::{Ack, Connection, headers},
    cursor::{Scan, Start},
    stream::{RANK, StoredMessage},
};
use crate::{
    domain::{order::Rank, record::Event, target::Target},
    wire::{
        self, Encoding, Undecodable,
        proto::{Outcome, ResultEvent},
    },
};

/// With the rank, it lets results be sorted out by their headers alone.
const OUTCOME: &str = "Decocast-Outcome";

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

impl Connection {
    pub async fn has_final_result(&self, cluster: &str, target: &Target, event: &Event) -> Result<bool, NatsError> {
        let (stream, subject) = (self.names().result_stream(), self.names().result(cluster, target));
        if self.last_on(&stream, &subject).await?.is_none_or(|last| last.time < event.published_at) {
            return Ok(false);
        }
        let mut results = Scan::new(stream, subject, Start::Time(event.published_at)).headers_only().open(self).await?;
        while let Some(result) = results.next().await? {
            if result.header("Nats-Msg-Id") == final_id(cluster, event.rank) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Of an event's final results, the stream keeps the first and calls the others duplicates.
    pub async fn publish_result(
        &self,
        target: &Target,
        mut result: ResultEvent,
        encoding: Encoding,
        traceparent: &str,
    ) -> Result<Ack, NatsError> {
        let id = if result.is_final() { final_id(&result.cluster, result.rank()) } else { String::new() };
        let headers = headers([
            ("Content-Type", encoding.content_type()),
            ("Nats-Msg-Id", &id),
            ("traceparent", traceparent),
            (RANK, &result.rank().to_string()),
            (OUTCOME, result.outcome().as_str_name()),
        ]);
        let mut payload = encoding.encode(&result);
        while payload.len() > self.room(&headers) && result.shorten() {
            payload = encoding.encode(&result);
        }
        self.store(&self.names().result(&result.cluster, target), headers, payload).await
    }
}
