//! Reading content that was uploaded as an object.

use super::{FetchError, Fetched, Fetcher};
use crate::{
    content::gzip::Unpacker,
    domain::event::{Message, ObjectCopy},
    nats::{
        Connection,
        stores::{
            letters::Letters,
            objects::{ObjectError, Objects},
        },
    },
};

const CORRUPT_GZIP: &str = "the object starts as gzip, and is corrupt or cut short";

/// The buckets that an event's object can be in.
pub struct ContentObjects {
    uploads: Objects,
    letter_copies: Objects,
}

impl ContentObjects {
    pub fn new(connection: &Connection) -> Self {
        Self { uploads: Objects::content(connection), letter_copies: Letters::new(connection).copies }
    }

    /// The bucket and the stored name of the object that `message` calls `name`. A replay uses its letter's copy, since
    /// the original expires. Content that was kept for a hold is in the store of versions, and is not found here.
    pub fn locate<'a>(&'a self, message: &'a Message, name: &'a str) -> (&'a Objects, &'a str) {
        match &message.object_copy {
            Some(ObjectCopy::Letter(copy)) => (&self.letter_copies, copy),
            Some(ObjectCopy::Version(_)) | None => (&self.uploads, name),
        }
    }
}

impl Fetcher {
    /// `name` is the publisher's name for the object, which error messages use.
    pub(super) async fn read_object(
        &self,
        (bucket, stored_name): (&Objects, &str),
        name: &str,
        least: u64,
    ) -> Result<Fetched, FetchError> {
        let failed = |error: ObjectError| {
            let cause = if let ObjectError::Nats(error) = &error { error.reported() } else { error.to_string() };
            let message = format!("the object {name} cannot be read: {cause}");
            match error {
                ObjectError::Missing | ObjectError::Incomplete => FetchError::missing(message),
                ObjectError::Corrupt | ObjectError::Nats(_) => FetchError::unavailable(message),
            }
        };
        let object = bucket.find_to_download(stored_name).await.map_err(failed)?;
        self.within_limit(object.size)?;
        // Memory is reserved before the download begins, so that no large content waits outside the budget.
        let mut unpacker =
            Unpacker::new(self.budget.buffer(object.expected_size().max(least), self.max_content).await?);
        let mut download = bucket.download(&object).await.map_err(|error| failed(error.into()))?;
        while let Some(chunk) = download.next().await.map_err(failed)? {
            unpacker = unpacker.push(&chunk).map_err(|error| self.write_failed(&error, CORRUPT_GZIP))?;
            if unpacker.is_gzip() {
                // Chunks arrive in batches, and decompressing a whole one would hold up the thread's other tasks.
                tokio::task::yield_now().await;
            }
        }
        let digest = download.verify().map_err(failed)?;
        let digest = if unpacker.is_gzip() { None } else { Some(digest) };
        let buffer = unpacker.finish().map_err(|error| self.write_failed(&error, CORRUPT_GZIP))?;
        Ok(Fetched { bytes: buffer.finish(), digest })
    }
}
