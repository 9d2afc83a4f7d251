//! Storing and closing a target's dead letters.

use std::sync::Arc;

use tracing::Instrument;

use super::send_span;
use crate::{
    domain::{
        event::{Message, ObjectCopy, Source, order::Rank},
        machine::effect::{EventResult, NoContent},
        target::Target,
        versions::version::ContentAddress,
    },
    nats::{
        Connection, NatsError,
        jetstream::once::Placed,
        stores::{
            activity::ActivityLog,
            letters::{Letters, copy_name},
            objects::ObjectError,
        },
    },
    telemetry::trace::Traced,
    wire::{
        Encoding,
        names::Names,
        proto::{ActivityRecord, DeadLetter},
    },
    worker::{
        Settings,
        content::{ContentObjects, Fetcher},
        janitor::{CleanupQueue, Suspicion},
        watches::DecofileIndex,
    },
};

pub struct LetterWriter {
    cluster: String,
    encoding: Encoding,
    max_content: u64,
    names: Names,
    letters: Letters,
    activity: ActivityLog,
    objects: ContentObjects,
    content: Arc<Fetcher>,
    decofiles: Arc<DecofileIndex>,
    cleanups: Arc<CleanupQueue>,
}

impl LetterWriter {
    pub fn new(
        connection: &Connection,
        settings: &Settings,
        content: Arc<Fetcher>,
        decofiles: Arc<DecofileIndex>,
        cleanups: Arc<CleanupQueue>,
    ) -> Self {
        Self {
            cluster: settings.cluster.clone(),
            encoding: settings.encoding,
            max_content: settings.max_content.0,
            names: connection.names().clone(),
            letters: Letters::new(connection),
            activity: ActivityLog::new(connection),
            objects: ContentObjects::new(connection),
            content,
            decofiles,
            cleanups,
        }
    }

    pub async fn store(
        &self,
        target: &Target,
        result: &EventResult,
        message: Option<&Message>,
    ) -> Result<Placed, NatsError> {
        let span = send_span("send dead letter", &self.names.subject("dead.>"), &self.cluster, target, result);
        let store = async {
            let mut letter = DeadLetter::new(&self.names, &self.cluster, target, result, message);
            if let Some(message) = message {
                letter.content_object = self.copy_object(target, result.event.rank, message).await?.unwrap_or_default();
            }
            self.letters.store(target, result.report.reason, letter, self.encoding, &span.traceparent()).await
        };
        store.instrument(span.clone()).await
    }

    /// Copies the event's object, which expires long before the letter does. Gives the copy's name, if there is one.
    async fn copy_object(&self, target: &Target, rank: Rank, message: &Message) -> Result<Option<String>, NatsError> {
        let Ok(Source::Object(name)) = &message.source else { return Ok(None) };
        let ((bucket, name), copy) = (self.objects.locate(message, name), copy_name(&self.cluster, rank, "content"));
        let copied = async {
            if let Some(ObjectCopy::Version(revision)) = &message.object_copy {
                return self.copy_version(target, revision, &copy).await;
            }
            let (original, earlier_copy) = tokio::join!(bucket.find(name), self.letters.copies.find(&copy));
            match original {
                _ if earlier_copy.is_ok() => Ok(true),
                Ok(object) if object.size > self.max_content => Ok(false),
                object => {
                    bucket.download(&object?).await?.copy_to(self.letters.copies.upload(&copy)).await.map(|()| true)
                }
            }
        };
        match copied.await {
            Ok(copied) => Ok(copied.then_some(copy)),
            // A bucket that is full must not keep the letter from being stored.
            Err(ObjectError::Nats(error)) if !matches!(error, NatsError::Api(_) | NatsError::Full { .. }) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// An event that was kept for a hold has its content in the store of versions, which keeps that no longer than the
    /// hold.
    async fn copy_version(&self, target: &Target, revision: &str, copy: &str) -> Result<bool, ObjectError> {
        if self.letters.copies.find(copy).await.is_ok() {
            return Ok(true);
        }
        let address = ContentAddress { revision: revision.into(), event: None };
        let content = match self.content.version_bytes(target, &address, None).await {
            Ok(content) => content,
            Err(NoContent::Missing(_) | NoContent::Invalid(_)) => return Ok(false),
            Err(_) => return Err(NatsError::Interrupted("the store of versions".into()).into()),
        };
        let mut upload = self.letters.copies.upload(copy);
        upload.write(content).await?;
        upload.finish().await?;
        Ok(true)
    }

    /// The Decofile may have been deleted before its letter was stored, and then no watch would tell the janitor.
    pub fn check_decofile(&self, target: &Target, uid: &str) {
        if !self.decofiles.has(target, uid) {
            self.cleanups.check_letters(target, Suspicion::Replaced);
        }
    }

    pub async fn next(&self, target: &Target, after: u64) -> Result<Option<(u64, Option<Rank>)>, NatsError> {
        Ok(self
            .letters
            .next_closable(&self.cluster, target, after)
            .await?
            .map(|letter| (letter.sequence, letter.rank())))
    }

    pub async fn close(&self, target: &Target, number: u64) -> Result<(), NatsError> {
        let Some(letter) = self.letters.get_for(&self.cluster, target, number).await? else { return Ok(()) };
        self.letters.close(&letter).await?;
        // If a replay has closed the letter, its result has been recorded by now, and readers show that in place of
        // this cause.
        let why = "its content or a later publish was delivered";
        self.activity.note(&ActivityRecord::of_closing(&self.cluster, target, (number, letter.time), why)).await;
        Ok(())
    }
}
