//! Content that a worker puts on NATS itself, because no event has it or its event will expire.

use std::sync::Arc;

use super::Fetcher;
use crate::{
    domain::{event::Content, machine::effect::NoContent, target::Target},
    nats::{NatsError, stores::copies},
};

impl Fetcher {
    pub async fn keep(&self, target: &Target, content: &Content) -> Result<(), NatsError> {
        self.objects.wanted.put(&self.objects.wanted.name(target), content.bytes.clone()).await
    }

    /// The copy that was kept of a target's wanted content.
    pub async fn kept(&self, target: &Target) -> Result<Arc<Content>, NoContent> {
        let name = self.objects.wanted.name(target);
        self.read_valid(|least| self.read_object((&self.objects.wanted.bucket, &name), &name, least)).await
    }

    pub async fn discard_kept(&self, target: &Target) -> Result<(), NatsError> {
        self.objects.wanted.discard(&self.objects.wanted.name(target)).await
    }

    pub async fn keep_held(&self, target: &Target, content: &Content) -> Result<(), NatsError> {
        self.objects.wanted.put(&self.objects.wanted.held_name(target), content.bytes.clone()).await
    }

    /// Gives the copy's name.
    pub async fn save_copy(&self, target: &Target, content: &Content) -> Result<String, NatsError> {
        self.copies.put(target, content).await
    }

    pub async fn saved_copy(&self, target: &Target, revision: &str) -> Result<Arc<Content>, NoContent> {
        let name = copies::name(target, revision);
        self.read_valid(|least| self.read_object((&self.copies.bucket, &name), &name, least)).await
    }
}
