//! Reading a head's content outside a delivery.

use std::sync::Arc;

use crate::{
    domain::{
        event::Content,
        record::{Record, head::Head},
        site::decofile::Decofile,
        target::Target,
        versions::wanted::is_outdated,
    },
    nats::{NatsError, stores::records::Records},
    worker::content::Fetcher,
};

pub struct Heads {
    pub condition_type: String,
    pub records: Records,
    pub content: Arc<Fetcher>,
}

impl Heads {
    pub async fn record(&self, target: &Target) -> Result<Record, NatsError> {
        Ok(self.records.read(target).await?.0.unwrap_or_default())
    }

    /// The head, if its content is wanted.
    pub fn wanted<'a>(&self, record: &'a Record, decofile: &Decofile) -> Option<&'a Head> {
        record.head.as_ref().filter(|head| !is_outdated(head, record, decofile, &self.condition_type))
    }

    pub async fn content(&self, target: &Target, head: &Head, decofile: &Decofile) -> Option<Arc<Content>> {
        self.content.version_content(target, &head.version.address(), Some(decofile)).await.ok()
    }
}
