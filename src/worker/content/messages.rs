//! Finding the message that an event came in: in its dead letter, or in the publish stream.

use std::sync::Arc;

use crate::{
    domain::{
        decofile::DecofileIdentity,
        event::{Event, Message},
        machine::effect::{Letter, OpenLetter},
        target::Target,
    },
    nats::{Connection, NatsError, events::Events, letters::Letters, objects::ObjectError},
    wire::{event::read_publish, names::Names, proto::DeadLetter},
};

/// No server's `max_payload` is larger.
const LARGEST_EVENT: u64 = 64 << 20;

pub struct Messages {
    cluster: String,
    names: Names,
    events: Events,
    letters: Letters,
}

impl Messages {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        let (events, letters) = (Events::new(connection), Letters::new(connection));
        Self { cluster: cluster.into(), names: connection.names().clone(), events, letters }
    }

    /// `None` once NATS no longer holds it.
    pub async fn find(&self, target: &Target, event: &Event) -> Result<Option<Arc<Message>>, NatsError> {
        if let Some(number) = event.letter
            && let Letter::Open(letter) = self.read_letter(target, number).await?
            && letter.message.is_some()
        {
            return Ok(letter.message);
        }
        let Some(stored) = self.events.get(event.rank.order.sequence).await? else { return Ok(None) };
        // In a recreated stream, the sequence is another event's.
        if stored.time != event.published_at || stored.subject != self.names.publish(target) {
            return Ok(None);
        }
        Ok(Some(Arc::new(read_publish(
            &self.names,
            &stored.subject,
            stored.header("Content-Type"),
            stored.payload.clone(),
        ))))
    }

    pub async fn read_letter(&self, target: &Target, number: u64) -> Result<Letter, NatsError> {
        let Some(stored) = self.letters.get_for(&self.cluster, target, number).await? else {
            return Ok(Letter::NotOpen);
        };
        let Ok(mut letter) = stored.letter() else { return Ok(Letter::Unreadable) };
        let Some(result) = letter.result.take() else { return Ok(Letter::Unreadable) };
        let generation = Some(letter.decofile_generation).filter(|generation| *generation != 0);
        Ok(Letter::Open(Box::new(OpenLetter {
            rank: result.rank(),
            id: result.id,
            commit: result.commit,
            published_at: result.published_at.map(Into::into),
            decofile_identity: DecofileIdentity { uid: std::mem::take(&mut letter.decofile_uid), generation },
            message: self.message_in(letter).await?.map(Arc::new),
            traceparent: stored.header("traceparent").into(),
        })))
    }

    async fn message_in(&self, letter: DeadLetter) -> Result<Option<Message>, NatsError> {
        let payload = match letter.event_object.as_str() {
            _ if letter.event_lost => return Ok(None),
            "" => letter.event.into(),
            name => match self.letters.copies.read(name, LARGEST_EVENT).await {
                Ok(payload) => payload,
                Err(ObjectError::Nats(error)) => return Err(error),
                Err(_) => return Ok(None),
            },
        };
        let object_copy = Some(letter.content_object).filter(|name| !name.is_empty());
        Ok(Some(Message { object_copy, ..read_publish(&self.names, &letter.subject, &letter.content_type, payload) }))
    }
}
