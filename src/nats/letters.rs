//! The dead-letter stream. A letter is open for as long as the stream holds it.

use super::{
    NatsError,
    connection::{Ack, Connection, headers},
    cursor::{Scan, Start},
    stream::{RANK, StoredMessage},
};
use crate::{
    domain::{order::Rank, reason::Reason, target::Target},
    wire::{
        self, Encoding, Undecodable,
        proto::{DeadLetter, ResultEvent},
    },
};

/// Lets letters be matched to Decofiles without reading their events.
const DECOFILE_UID: &str = "Decocast-Decofile-Uid";

impl StoredMessage {
    pub fn letter(&self) -> Result<DeadLetter, Undecodable> {
        wire::decode(self.header("Content-Type"), &self.payload)
    }

    pub fn letter_decofile_uid(&self) -> &str {
        self.header(DECOFILE_UID)
    }
}

/// The name in the letters bucket of one letter's copy of its `part`.
pub fn copy_name(cluster: &str, rank: Rank, part: &str) -> String {
    format!("{cluster}/{rank}/{part}")
}

impl Connection {
    pub async fn store_letter(
        &self,
        target: &Target,
        reason: Reason,
        mut letter: DeadLetter,
        encoding: Encoding,
        traceparent: &str,
    ) -> Result<Ack, NatsError> {
        let (cluster, rank) = letter.result.as_ref().map(|it| (it.cluster.clone(), it.rank())).unwrap_or_default();
        let headers = headers([
            ("Content-Type", encoding.content_type()),
            ("Nats-Msg-Id", &format!("dead:{cluster}:{rank}")),
            ("traceparent", traceparent),
            (RANK, &rank.to_string()),
            (DECOFILE_UID, &letter.decofile_uid),
        ]);
        let room = self.room(&headers);
        if !letter.event.is_empty() && encoding.encode(&letter).len() > room {
            letter.event_object = copy_name(&cluster, rank, "event");
            let mut upload = self.upload(&self.names().letters_bucket(), &letter.event_object);
            upload.write(std::mem::take(&mut letter.event).into()).await?;
            upload.finish().await?;
        }
        while encoding.encode(&letter).len() > room && letter.result.as_mut().is_some_and(ResultEvent::shorten) {}
        self.store(&self.names().dead(&cluster, reason, target), headers, encoding.encode(&letter)).await
    }

    pub async fn letter(&self, number: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.message(&self.names().dead_stream(), number).await
    }

    /// The first of a target's open letters in one cluster after the letter numbered `after`.
    pub async fn next_letter(
        &self,
        cluster: &str,
        target: &Target,
        after: u64,
    ) -> Result<Option<StoredMessage>, NatsError> {
        let filter = self.names().dead_filter(Some(cluster), None, Some(target));
        self.first_on(&self.names().dead_stream(), &filter, after.saturating_add(1)).await
    }

    /// The subjects and headers of the letters that match `filter`.
    pub fn letter_index(&self, filter: String, start: Start) -> Scan {
        Scan::new(self.names().dead_stream(), filter, start).headers_only()
    }

    /// Removes a letter, then its copies. Copies left by a crash in between expire.
    pub async fn close_letter(&self, message: &StoredMessage) -> Result<(), NatsError> {
        self.remove(&self.names().dead_stream(), message.sequence).await?;
        let letter = message.letter().unwrap_or_default();
        for name in [&letter.event_object, &letter.content_object].into_iter().filter(|name| !name.is_empty()) {
            self.delete_object(&self.names().letters_bucket(), name).await?;
        }
        Ok(())
    }
}
