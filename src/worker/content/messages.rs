//! Finding the message that an event came in: in its dead letter, or in the publish stream.

use std::sync::Arc;

use crate::{
    domain::{
        event::{Event, Message, ObjectCopy, Origin},
        machine::effect::{Letter, OpenLetter},
        site::decofile::DecofileIdentity,
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        stores::{events::Events, letters::Letters, objects::ObjectError},
    },
    wire::{
        Encoding,
        event::read_publish,
        names::Names,
        proto::{DeadLetter, PublishEvent},
    },
};

/// No NATS server has a larger `max_payload`, so no event is larger.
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

    /// The message of `event`, or `None` once NATS no longer holds that message.
    pub async fn find(&self, target: &Target, event: &Event) -> Result<Option<Arc<Message>>, NatsError> {
        if let Some(number) = event.letter
            && let Letter::Open(letter) = self.read_letter(target, number).await?
            && letter.message.is_some()
        {
            return Ok(letter.message);
        }
        if let Origin::Held { is_stored } = event.origin {
            return Ok(Some(Arc::new(self.in_place_of_expired(target, event, is_stored))));
        }
        self.in_stream(target, event.rank.order.sequence, event.published_at).await
    }

    /// The target's publish that was stored with this sequence and at this time, while the stream holds it.
    pub async fn in_stream(
        &self,
        target: &Target,
        sequence: u64,
        stored_at: Millis,
    ) -> Result<Option<Arc<Message>>, NatsError> {
        let Some(stored) = self.events.get(sequence).await? else { return Ok(None) };
        // In a recreated stream, the sequence is another event's.
        if stored.time != stored_at
            || ![self.names.publish(target), self.names.publish_by_ops(target)].contains(&stored.subject)
        {
            return Ok(None);
        }
        Ok(Some(Arc::new(read_publish(
            &self.names,
            &stored.subject,
            stored.header("Content-Type"),
            stored.payload.clone(),
        ))))
    }

    /// Makes up a message for a held event whose own message may have expired. The new message says enough to be
    /// dead-lettered and replayed.
    fn in_place_of_expired(&self, target: &Target, event: &Event, is_stored: bool) -> Message {
        let object_copy = (!is_stored).then(|| ObjectCopy::Version(event.revision.clone()));
        let object = (!is_stored).then(|| event.revision.clone());
        let publish = PublishEvent {
            id: event.id.clone(),
            commit: event.commit.clone(),
            object,
            ..event.details.as_ref().into()
        };
        let (content_type, payload) = (Encoding::Json.content_type(), Encoding::Json.encode(&publish));
        Message { object_copy, ..read_publish(&self.names, &self.names.publish(target), content_type, payload) }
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
        let object_copy = Some(letter.content_object).filter(|name| !name.is_empty()).map(ObjectCopy::Letter);
        Ok(Some(Message { object_copy, ..read_publish(&self.names, &letter.subject, &letter.content_type, payload) }))
    }
}
