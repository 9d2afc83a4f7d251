//! Reading a head's content outside a delivery.

use std::sync::Arc;

use crate::{
    domain::{
        event::{Content, Origin, Source, retention::Kept},
        record::{Record, head::Head},
        site::{condition::observed_condition, decofile::Decofile},
        target::Target,
    },
    nats::{NatsError, stores::records::Records},
    worker::content::{Fetcher, Messages},
};

pub struct Heads {
    pub condition_type: String,
    pub records: Records,
    pub messages: Messages,
    pub content: Arc<Fetcher>,
}

impl Heads {
    pub async fn record(&self, target: &Target) -> Result<Record, NatsError> {
        Ok(self.records.read(target).await?.0.unwrap_or_default())
    }

    /// The head, if its content is wanted.
    pub fn wanted<'a>(&self, record: &'a Record, decofile: &Decofile) -> Option<&'a Head> {
        let head = record.head.as_ref().filter(|_| record.wants_head(decofile))?;
        let observed = observed_condition(&self.condition_type, &decofile.conditions);
        let is_outranked =
            head.event.origin != Origin::Copy && observed.and_then(|it| it.successor_of(&head.event)).is_some();
        (!is_outranked).then_some(head)
    }

    /// Its own bytes, or the stored copy if that is known to have the same value.
    pub async fn content(&self, target: &Target, head: &Head, decofile: &Decofile) -> Option<Arc<Content>> {
        let is_its_own = |content: &Arc<Content>| content.revision == head.event.revision;
        if let Some(content) = self.where_it_was_put(target, head).await.filter(is_its_own) {
            return Some(content);
        }
        if let Ok(content) = self.content.saved_copy(target, &head.event.revision).await {
            return Some(content);
        }
        let stored = self.content.stored_copy(target, decofile).await.ok()?;
        (is_its_own(&stored) || head.value == Some(self.content.hash(&stored).await.ok()?)).then_some(stored)
    }

    async fn where_it_was_put(&self, target: &Target, head: &Head) -> Option<Arc<Content>> {
        if head.kept == Some(Kept::Object) {
            return self.content.kept(target).await.ok();
        }
        let message = self.messages.find(target, &head.event).await.ok()??;
        let source = message.source.as_ref().ok().filter(|source| **source != Source::Stored)?;
        self.content.fetch(target, &message, source, None).await.ok()
    }
}
