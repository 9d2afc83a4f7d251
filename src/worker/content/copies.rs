//! Content that a worker puts on NATS itself, because no event has it or its event will expire.

use std::sync::Arc;

use super::Fetcher;
use crate::{
    domain::{event::Content, machine::effect::NoContent, target::Target},
    nats::{NatsError, stores::copies},
};

impl Fetcher {
    /// Gives the copy's name.
    pub async fn save_copy(&self, target: &Target, content: &Content) -> Result<String, NatsError> {
        self.copies.put(target, content).await
    }

    pub async fn saved_copy(&self, target: &Target, revision: &str) -> Result<Arc<Content>, NoContent> {
        let name = copies::name(target, revision);
        self.read_valid(|least| self.read_object((&self.copies.bucket, &name), &name, least)).await
    }
}
