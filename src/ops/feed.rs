//! Reading all results in order from some point on, also across a NATS that has lost its storage.

use super::OpsError;
use crate::{
    domain::time::Millis,
    nats::{
        Connection,
        jetstream::{cursor::Cursor, message::StoredMessage},
        stores::results::Results,
    },
    wire::proto::ResultEvent,
};

/// A place in the result stream. The time keeps positions in order when a recreated stream gives out the sequences
/// again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub time: Millis,
    pub sequence: u64,
}

pub struct Reader {
    cursor: Cursor,
    start: Position,
}

/// A result and its position. The result is `None` for a message that cannot be read.
pub type Stored = (Position, Option<ResultEvent>);

impl Position {
    fn of(message: &StoredMessage) -> Self {
        Self { time: message.time, sequence: message.sequence }
    }

    pub fn is_after(self, other: Self) -> bool {
        self.time > other.time || self.sequence > other.sequence
    }

    /// Where the stream ends now.
    pub async fn latest(connection: &Connection) -> Result<Self, OpsError> {
        let last = Results::new(connection).last_sequence().await?;
        Self::of_sequence(connection, last).await
    }

    /// The position of the result with this sequence. If the stream lacks that result, it has expired or was in an
    /// earlier stream, so every result that is kept comes after the position.
    pub async fn of_sequence(connection: &Connection, sequence: u64) -> Result<Self, OpsError> {
        let found = Results::new(connection).get(sequence).await?;
        Ok(found.map_or(Self { time: Millis(0), sequence }, |message| Self::of(&message)))
    }

    /// Whether some results after this position have expired.
    pub async fn is_out_of_reach(self, connection: &Connection) -> Result<bool, OpsError> {
        Ok(*Results::new(connection).sequences().await?.start() > self.sequence.saturating_add(1))
    }
}

impl Reader {
    pub async fn after(connection: &Connection, start: Position) -> Result<Self, OpsError> {
        Ok(Self { cursor: Results::new(connection).read_since(start.time).await?, start })
    }

    /// The next result, or `None` at the end of what is stored now.
    pub async fn next(&mut self) -> Result<Option<Stored>, OpsError> {
        while let Some(message) = self.cursor.next().await? {
            if let Some(stored) = self.unless_seen(&message) {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// Waits for the next result, for as long as that takes.
    pub async fn follow(&mut self) -> Result<Stored, OpsError> {
        loop {
            if let Some(stored) = self.cursor.follow().await?.and_then(|message| self.unless_seen(&message)) {
                return Ok(stored);
            }
        }
    }

    fn unless_seen(&self, message: &StoredMessage) -> Option<Stored> {
        let position = Position::of(message);
        position.is_after(self.start).then(|| (position, message.result().ok()))
    }
}
