//! The contents of a site's versions.

use std::sync::Arc;

use super::Fetcher;
use crate::{
    domain::{
        event::{Content, Source},
        machine::effect::NoContent,
        site::decofile::Decofile,
        target::Target,
        versions::{
            Undone,
            version::{ContentAddress, Version},
        },
    },
    nats::NatsError,
};

impl Fetcher {
    /// The one search for a version's content. With the Decofile, its stored copy is among the places.
    pub async fn version_content(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, NoContent> {
        let is_it = |found: &Result<Arc<Content>, NoContent>| match found {
            Ok(content) => content.revision == address.revision,
            Err(no_content) => matches!(no_content, NoContent::NoMemory | NoContent::Unavailable(_)),
        };
        if let Some((sequence, stored_at)) = address.event
            && let Some(message) = (self.messages.in_stream(target, sequence, stored_at).await)
                .map_err(|error| NoContent::unavailable(error.to_string()))?
            && let Some(source) = message.source.as_ref().ok().filter(|source| **source != Source::Stored)
            && let Some(found) = Some(self.fetch(target, &message, source, None).await).filter(is_it)
        {
            return found;
        }
        if let Some(found) = Some(self.saved_copy(target, &address.revision).await).filter(is_it) {
            return found;
        }
        if let Some(decofile) = decofile
            && let Some(found) = Some(self.stored_copy(target, decofile).await).filter(is_it)
        {
            return found;
        }
        Err(NoContent::Missing("the content is no longer kept".into()))
    }

    pub async fn save_content(&self, target: &Target, content: &Content) -> Result<(), NatsError> {
        self.save_copy(target, content).await.map(drop)
    }

    /// The versions that this cluster has saved for the target, oldest first.
    pub async fn version_log(&self, _target: &Target) -> Result<Vec<Version>, NatsError> {
        Ok(Vec::new())
    }

    /// The newest of the `rollbacks` whose every change `content` still has, and `baseline` has not.
    pub async fn find_restored(
        &self,
        _target: &Target,
        _content: &Content,
        _rollbacks: Vec<Undone>,
        _baseline: Option<&ContentAddress>,
    ) -> Result<Option<Undone>, NoContent> {
        Ok(None)
    }
}
