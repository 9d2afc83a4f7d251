//! The activity stream, and the changes that the console of release 0.2 left in the publish stream.

use super::events::OPS_REQUEST;
use crate::{
    domain::time::Millis,
    nats::{
        Connection, NatsError,
        jetstream::{
            cursor::{Cursor, Query},
            message::{StoredMessage, headers, millis},
            once::{self, Outgoing},
            stream::Stream,
        },
        setup::{layout::Store, topology},
    },
    wire::{
        self, Encoding,
        activity::{Action, FORMAT},
        details::{LONGEST_NOTE, cut},
        proto::{ActivityRecord, ChangeRecord},
    },
};

const MARK: &str = "activity";
/// A reader has many records in flight at once, so records are kept well below NATS's `max_payload`.
const LARGEST_RECORD: usize = 64 << 10;
/// What the step and the part's number add to an id.
const LONGEST_SUFFIX: usize = 32;

#[derive(Clone)]
pub struct ActivityLog(Stream);

/// Which of an entry's writes a record is. Each is stored once.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    Begun,
    Ended,
}

/// How far the stream has come. A stream that was recreated has another `created`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Extent {
    pub created: Millis,
    pub last: u64,
}

impl StoredMessage {
    /// `None` for a message without the header that marks activity, and for a format of a later release.
    pub fn activity(&self) -> Option<ActivityRecord> {
        let record: ActivityRecord = wire::decode(self.header("Content-Type"), &self.payload).ok()?;
        (self.header(OPS_REQUEST) == MARK && record.format <= FORMAT).then_some(record)
    }

    pub fn change_of_0_2(&self) -> Option<ChangeRecord> {
        wire::decode(self.header("Content-Type"), &self.payload).ok().filter(|_| !self.header(OPS_REQUEST).is_empty())
    }
}

impl ActivityLog {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().activity_stream()))
    }

    /// Stores one step of an entry. False if that step is stored already.
    pub async fn add(&self, record: &ActivityRecord, step: Step) -> Result<bool, NatsError> {
        let connection = &self.0.connection;
        let headers = headers([("Content-Type", Encoding::Json.content_type()), (OPS_REQUEST, MARK)]);
        let room = connection.room_beside(&headers).saturating_sub(once::header_bytes(&record.id) + LONGEST_SUFFIX);
        let mut is_new = false;
        for (index, part) in parts(record.clone(), room.min(LARGEST_RECORD)).iter().enumerate() {
            let message = Outgoing {
                subject: connection.names().activity(&record.action),
                id: format!("{}:{step}:{index}", record.id),
                headers: headers.clone(),
                payload: Encoding::Json.encode(part),
            };
            let placed = self.0.store_once_unread(message).await?;
            is_new |= index == 0 && !placed.duplicate;
        }
        Ok(is_new)
    }

    /// For workers: stores a record from [`ActivityRecord::by_worker`], once within a day however many workers give it.
    ///
    /// No delivery depends on the activity, so a failure is logged. The answer says whether the record is stored.
    pub async fn note(&self, record: &ActivityRecord) -> bool {
        let stored = async {
            match self.add(record, Step::Ended).await {
                Err(error) if error.is_missing_stream() => {
                    topology::ensure_optional(&self.0.connection, Store::Activity).await?;
                    self.add(record, Step::Ended).await
                }
                stored => stored,
            }
        };
        let failure = stored.await.err();
        failure.iter().for_each(|error| tracing::warn!(%error, entry = record.id, "activity cannot be recorded"));
        failure.is_none()
    }

    /// `None` while no worker has created the stream.
    pub async fn extent(&self) -> Result<Option<Extent>, NatsError> {
        match self.0.info().await {
            Ok(info) => Ok(Some(Extent { created: millis(info.created), last: info.state.last_sequence })),
            Err(error) if error.is_missing_stream() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn last_of(&self, action: Action) -> Result<Option<StoredMessage>, NatsError> {
        self.0.last_on(&self.0.connection.names().activity(action.into())).await
    }

    /// Passes `each` the messages that follow the sequence `after`, at least up to `last`. If `after` is 0, the
    /// messages from before `since` are skipped.
    pub async fn read(
        &self,
        only: Option<Action>,
        (after, last): (u64, u64),
        since: Option<Millis>,
        mut each: impl FnMut(StoredMessage),
    ) -> Result<(), NatsError> {
        let all = Query::messages(self.0.connection.names().activity(only.map_or(">", Into::into)));
        let query = Query { after: (after > 0).then_some(after), since, batch: 128, ..all };
        let mut cursor = Cursor::open(&self.0, query).await?;
        while let Some(message) = cursor.next_through(last).await? {
            each(message);
        }
        Ok(())
    }

    /// The first of 0.2's changes after the sequence `after` of the publish stream.
    pub async fn next_of_0_2(&self, after: u64) -> Result<Option<StoredMessage>, NatsError> {
        let (connection, names) = (&self.0.connection, self.0.connection.names());
        Stream::new(connection, names.publish_stream()).next_on(&names.change(), after).await
    }
}

/// Divides a record's lists among records that each take at most `room` bytes.
fn parts(mut record: ActivityRecord, room: usize) -> Vec<ActivityRecord> {
    let messages = record.items.iter_mut().map(|item| &mut item.message).chain([&mut record.message]);
    messages.for_each(|message| *message = cut(message, LONGEST_NOTE));
    let (scopes, items) = (std::mem::take(&mut record.scopes), std::mem::take(&mut record.items));
    let (fixed, mut parts, mut part) = (wire::json(&record).len(), Vec::new(), record.clone());
    let mut size = fixed;
    let mut make_room = |part: &mut ActivityRecord, more: usize| {
        if size > fixed && size + more + 1 > room {
            parts.push(std::mem::replace(part, record.clone()));
            size = fixed;
        }
        size += more + 1;
    };
    for scope in scopes {
        make_room(&mut part, wire::json(&scope).len());
        part.scopes.push(scope);
    }
    for item in items {
        make_room(&mut part, wire::json(&item).len());
        part.items.push(item);
    }
    parts.push(part);
    parts
}
