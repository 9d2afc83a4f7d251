//! The record of the changes that were made through the console. It lasts as long as the publish stream keeps events.

use std::collections::VecDeque;

use super::events::OPS_REQUEST;
use crate::{
    domain::time::Millis,
    nats::{
        Connection, NatsError,
        jetstream::{message::headers, once::Outgoing, stream::Stream},
    },
    wire::{self, Encoding, proto::ChangeRecord},
};

pub struct ChangeLog(Stream);

impl ChangeLog {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().publish_stream()))
    }

    /// False if a record with this id is stored already.
    pub async fn add(&self, record: &ChangeRecord) -> Result<bool, NatsError> {
        let message = Outgoing {
            subject: self.0.connection.names().change(),
            id: format!("change:{}", record.id),
            headers: headers([("Content-Type", Encoding::Json.content_type()), (OPS_REQUEST, "change")]),
            payload: Encoding::Json.encode(record),
        };
        Ok(!self.0.store_once_unread(message).await?.duplicate)
    }

    /// The newest first.
    pub async fn latest(&self, most: usize) -> Result<Vec<(Millis, ChangeRecord)>, NatsError> {
        let (subject, mut after, mut found) = (self.0.connection.names().change(), 0, VecDeque::new());
        while let Some(message) = self.0.next_on(&subject, after).await? {
            after = message.sequence;
            if !message.header(OPS_REQUEST).is_empty()
                && let Ok(record) = wire::decode(message.header("Content-Type"), &message.payload)
            {
                found.push_front((message.time, record));
                found.truncate(most);
            }
        }
        Ok(found.into())
    }
}
