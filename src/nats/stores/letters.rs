//! The dead-letter stream, and the bucket of what its letters keep. A letter is open while the stream holds it.

use super::objects::Objects;
use crate::{
    domain::{
        event::{order::Rank, reason::Reason},
        target::Target,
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
        names::LetterAddress,
        proto::{DeadLetter, ResultEvent},
    },
};

/// This header lets letters be matched to Decofiles without reading their events.
const DECOFILE_UID: &str = "Decocast-Decofile-Uid";

#[derive(Clone)]
pub struct Letters {
    stream: Stream,
    /// Letters' own copies of events and content, which outlive the originals.
    pub copies: Objects,
}

/// Which letters to read. `None` stands for any.
#[derive(Clone, Copy, Default)]
pub struct LetterFilter<'a> {
    pub cluster: Option<&'a str>,
    pub reason: Option<Reason>,
    pub target: Option<&'a Target>,
}

impl StoredMessage {
    pub fn letter(&self) -> Result<DeadLetter, Undecodable> {
        wire::decode(self.header("Content-Type"), &self.payload)
    }

    /// The UID of the Decofile that the letter's event was checked against, if there was one.
    pub fn letter_decofile_uid(&self) -> Option<&str> {
        Some(self.header(DECOFILE_UID)).filter(|uid| !uid.is_empty())
    }
}

/// The name of one letter's copy of its `part`.
pub fn copy_name(cluster: &str, rank: Rank, part: &str) -> String {
    format!("{cluster}/{rank}/{part}")
}

impl Letters {
    pub fn new(connection: &Connection) -> Self {
        let names = connection.names();
        Self {
            stream: Stream::new(connection, names.dead_stream()),
            copies: Objects::new(connection, names.letters_bucket()),
        }
    }

    fn subjects(&self, LetterFilter { cluster, reason, target }: LetterFilter<'_>) -> String {
        self.stream.connection.names().dead_filter(cluster, reason.map(Reason::as_str), target)
    }

    pub fn address(&self, letter: &StoredMessage) -> LetterAddress {
        self.stream.connection.names().letter_address(&letter.subject)
    }

    /// Of an event's letters, the stream keeps the first and calls the others duplicates.
    pub async fn store(
        &self,
        target: &Target,
        reason: Reason,
        mut letter: DeadLetter,
        encoding: Encoding,
        traceparent: &str,
    ) -> Result<Placed, NatsError> {
        let connection = &self.stream.connection;
        let (cluster, rank) = letter.result.as_ref().map(|it| (it.cluster.clone(), it.rank())).unwrap_or_default();
        let id = format!("dead:{cluster}:{rank}");
        let headers = headers([
            ("Content-Type", encoding.content_type()),
            ("traceparent", traceparent),
            (RANK, &rank.to_string()),
            (DECOFILE_UID, &letter.decofile_uid),
        ]);
        // An event that just fitted in a message does not fit in one together with its result.
        let room = connection.room_beside(&headers).saturating_sub(once::header_bytes(&id));
        if !letter.event.is_empty() && encoding.encode(&letter).len() > room {
            letter.event_object = copy_name(&cluster, rank, "event");
            let mut upload = self.copies.upload(&letter.event_object);
            upload.write(std::mem::take(&mut letter.event).into()).await?;
            upload.finish().await?;
        }
        while encoding.encode(&letter).len() > room && letter.result.as_mut().is_some_and(ResultEvent::shorten) {}
        let subject = connection.names().dead(&cluster, reason, target);
        self.stream.store_once(Outgoing { subject, id, headers, payload: encoding.encode(&letter) }).await
    }

    pub async fn get(&self, number: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.stream.get(number).await
    }

    /// The letter with this number, if it is open and about `target` in `cluster`.
    pub async fn get_for(
        &self,
        cluster: &str,
        target: &Target,
        number: u64,
    ) -> Result<Option<StoredMessage>, NatsError> {
        Ok(self.get(number).await?.filter(|letter| {
            let address = self.address(letter);
            address.cluster == cluster && address.target == *target
        }))
    }

    /// A target's next letter after the number `after` that a worker may close by itself.
    ///
    /// A worker may close any letter but an `InvalidEvent`, which ops should see whatever is delivered or deleted
    /// later.
    pub async fn next_closable(
        &self,
        cluster: &str,
        target: &Target,
        mut after: u64,
    ) -> Result<Option<StoredMessage>, NatsError> {
        let subjects = self.subjects(LetterFilter { cluster: Some(cluster), target: Some(target), reason: None });
        while let Some(letter) = self.stream.next_on(&subjects, after).await? {
            if self.address(&letter).reason != Reason::InvalidEvent.as_str() {
                return Ok(Some(letter));
            }
            after = letter.sequence;
        }
        Ok(None)
    }

    pub async fn read(&self, filter: LetterFilter<'_>) -> Result<Cursor, NatsError> {
        Cursor::open(&self.stream, Query::messages(self.subjects(filter))).await
    }

    /// Like [`Self::read`], for subjects and headers alone.
    pub async fn index(&self, filter: LetterFilter<'_>) -> Result<Cursor, NatsError> {
        Cursor::open(&self.stream, Query::headers(self.subjects(filter))).await
    }

    /// A pair of numbers that changes whenever any letter opens or closes.
    pub async fn version(&self) -> Result<(u64, u64), NatsError> {
        let state = self.stream.info().await?.state;
        Ok((state.messages, state.last_sequence))
    }

    /// How many letters each site has in `cluster`, for each reason.
    pub async fn count_by_site(&self, cluster: &str) -> Result<Vec<(Target, Reason, u64)>, NatsError> {
        let filter = self.subjects(LetterFilter { cluster: Some(cluster), ..LetterFilter::default() });
        let counted = |(subject, count): (String, usize)| {
            let LetterAddress { reason, target, .. } = self.stream.connection.names().letter_address(&subject);
            Some((target, reason.parse().ok()?, count.try_into().ok()?))
        };
        Ok(self.stream.counts(&filter).await?.into_iter().filter_map(counted).collect())
    }

    /// Removes a letter, then its copies. Copies left by a crash in between expire.
    pub async fn close(&self, message: &StoredMessage) -> Result<(), NatsError> {
        self.stream.remove(message.sequence).await?;
        let letter = message.letter().unwrap_or_default();
        for name in [&letter.event_object, &letter.content_object].into_iter().filter(|name| !name.is_empty()) {
            self.copies.delete(name).await?;
        }
        Ok(())
    }
}
