//! Objects in NATS's object store format, read and written chunk by chunk.
//!
//! The `ObjectStore` of async-nats is not used. It looks objects up by direct get, a right that would let the admin
//! forge messages. Its reader waits for ever on missing chunks and cannot be paced, and its writer reports errors as
//! text.

mod chunks;
mod slot;
mod window;

use std::collections::VecDeque;

use async_nats::HeaderMap;
use aws_lc_rs::digest::{Context, Digest, SHA256};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream::FuturesOrdered};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(in crate::nats) use self::chunks::read_chunks;
pub use self::slot::Slot;
use self::window::{Place, Window};
use crate::{
    nats::{
        Connection, NatsError,
        connection::{CHUNK_DEADLINE, DEADLINE},
        jetstream::{
            cursor::{Cursor, Query},
            message::headers,
            stream::Stream,
        },
    },
    wire,
};

const CHUNK: usize = 128 * 1024;
/// An object of so few chunks is read sooner with a request for each than through a consumer.
const FEW_CHUNKS: u64 = 2;
/// The most chunks that one download asks for ahead, which bounds its places in the window when the chunks are tiny.
const MOST_CHUNKS_ASKED: usize = 128;
/// The key in an object's metadata that gives the size of gzipped content once it is unpacked.
const UNPACKED_SIZE: &str = "decocast-unpacked-size";
const UNCONFIRMED_CHUNKS: usize = 16;
/// Objects of few chunks have a window of their own, so that they do not wait in line behind large ones.
static FOR_FEW_CHUNKS: Window = Window::new();
static FOR_MANY_CHUNKS: Window = Window::new();

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("it does not exist, or its upload did not finish")]
    Missing,
    #[error("parts of it are gone")]
    Incomplete,
    #[error("it does not match its size or digest")]
    Corrupt,
    #[error(transparent)]
    Nats(#[from] NatsError),
}

/// What a bucket records about an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    name: String,
    bucket: String,
    nuid: String,
    pub size: u64,
    chunks: u64,
    digest: String,
    mtime: String,
    deleted: bool,
    #[serde(skip_serializing_if = "Value::is_null")]
    metadata: Value,
    /// The object's only chunk, if that has come with the record.
    #[serde(skip)]
    only_chunk: Option<Bytes>,
}

/// One bucket.
#[derive(Clone)]
pub struct Objects {
    stream: Stream,
    bucket: String,
}

pub struct Download {
    object: Object,
    source: ChunkSource,
    hash: Context,
    size: u64,
    chunks: u64,
}

enum ChunkSource {
    /// `after` is the sequence of the latest chunk.
    Requests { stream: Stream, after: u64 },
    /// `asked` has a place in the window for each chunk that is on its way. More chunks are asked for once only
    /// `ask_at` places are left, since a pull for each chunk would cost nearly as much as the chunk.
    Consumer { cursor: Box<Cursor>, asked: VecDeque<Place<'static>>, ask_at: usize },
}

pub struct Upload {
    connection: Connection,
    object: Object,
    hash: Context,
    /// True if the next chunk must remove the chunks of an earlier upload to the same [`Slot`].
    replaces: bool,
    unconfirmed: FuturesOrdered<BoxFuture<'static, Result<(), NatsError>>>,
}

impl Object {
    /// How much memory the object's content is likely to take once unpacked. The publisher gave that size, and may be
    /// wrong.
    pub fn expected_size(&self) -> u64 {
        self.metadata[UNPACKED_SIZE].as_str().and_then(|size| size.parse().ok()).unwrap_or(0).max(self.size)
    }

    fn matches(&self, size: u64, digest: Digest) -> bool {
        // Clients differ in the base64 alphabet and padding that they use.
        let given = self.digest.get("SHA-256=".len()..).unwrap_or("").replace('+', "-").replace('/', "_");
        size == self.size && given.trim_end_matches('=') == URL_SAFE.encode(digest).trim_end_matches('=')
    }

    fn chunk_subject(&self) -> String {
        format!("$O.{}.C.{}", self.bucket, self.nuid)
    }
}

/// A message with these headers removes every earlier message on its subject.
fn rollup() -> HeaderMap {
    headers([("Nats-Rollup", "sub")])
}

/// Any chunk may have to carry the rollup header, and must still fit the server's `max_payload`.
fn largest_chunk(connection: &Connection) -> usize {
    CHUNK.min(connection.room_beside(&rollup())).max(1)
}

fn meta_subject(bucket: &str, name: &str) -> String {
    format!("$O.{bucket}.M.{}", URL_SAFE.encode(name))
}

/// Publishers end the name of a one-chunk object with its nuid, which names the chunk's subject. So a reader can ask
/// for the chunk before it has the object's record.
fn nuid_in(name: &str) -> Option<&str> {
    name.rsplit('/').next().filter(|end| end.len() == 32 && end.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Objects {
    pub(in crate::nats) fn new(connection: &Connection, bucket: String) -> Self {
        Self { stream: Stream::new(connection, format!("OBJ_{bucket}")), bucket }
    }

    /// The bucket that publishers upload to.
    pub fn content(connection: &Connection) -> Self {
        Self::new(connection, connection.names().content_bucket())
    }

    pub async fn find(&self, name: &str) -> Result<Object, ObjectError> {
        let subject = meta_subject(&self.bucket, name);
        let mut meta = match self.stream.last_on(&subject).await {
            // Some buckets are created only when they are first written to.
            Err(error) if error.is_missing_stream() => return Err(ObjectError::Missing),
            found => found?,
        };
        // Some clients encode the name without padding.
        if meta.is_none() && subject.ends_with('=') {
            meta = self.stream.last_on(subject.trim_end_matches('=')).await?;
        }
        let meta = meta.ok_or(ObjectError::Missing)?;
        let object: Object = serde_json::from_slice(&meta.payload).map_err(|_| ObjectError::Corrupt)?;
        if object.deleted {
            return Err(ObjectError::Missing);
        }
        // The publisher chose the nuid, and it goes into a subject.
        wire::names::token(&object.nuid).map_err(|_| ObjectError::Corrupt)?;
        Ok(Object { bucket: self.bucket.clone(), ..object })
    }

    /// Like [`Self::find`], for a caller that will download the object. An object of one chunk then takes one round
    /// trip in all.
    pub async fn find_to_download(&self, name: &str) -> Result<Object, ObjectError> {
        let Some(nuid) = nuid_in(name) else { return self.find(name).await };
        let first_chunk = async {
            // The chunk's size is not known yet, so a place for a whole chunk is needed. If none is free, the download
            // asks for the chunk later, with a place of the size that the record gives.
            let place = FOR_FEW_CHUNKS.try_take(CHUNK as u64)?;
            let subject =
                Object { bucket: self.bucket.clone(), nuid: nuid.into(), ..Object::default() }.chunk_subject();
            // A failure here is ignored, since the download then asks for the chunk again and reports its own failure.
            let chunk = self.stream.next_on(&subject, 0).await.ok()??;
            place.arrived();
            // An oversized chunk is dropped, since the chunk is outside the memory budget until the download begins.
            Some(chunk.payload).filter(|payload| payload.len() <= CHUNK)
        };
        let (object, chunk) = tokio::join!(self.find(name), first_chunk);
        let object = object?;
        Ok(Object { only_chunk: chunk.filter(|_| object.nuid == nuid && object.chunks == 1), ..object })
    }

    /// Starts to read an object that was found in this bucket.
    pub async fn download(&self, object: &Object) -> Result<Download, NatsError> {
        let source = if object.chunks <= FEW_CHUNKS {
            ChunkSource::Requests { stream: self.stream.clone(), after: 0 }
        } else {
            let cursor = Cursor::open(&self.stream, Query { batch: 1, ..Query::messages(object.chunk_subject()) });
            ChunkSource::Consumer { cursor: Box::new(cursor.await?), asked: VecDeque::new(), ask_at: 0 }
        };
        Ok(Download { object: object.clone(), source, hash: Context::new(&SHA256), size: 0, chunks: 0 })
    }

    pub fn upload(&self, name: &str) -> Upload {
        self.slot(name).upload()
    }

    /// Reads a whole object of at most `limit` bytes into memory. The read needs no consumer, since the admin may not
    /// create one.
    pub async fn read(&self, name: &str, limit: u64) -> Result<Bytes, ObjectError> {
        let object = self.find(name).await?;
        if object.size > limit {
            return Err(ObjectError::Corrupt);
        }
        let bytes = read_chunks(&self.stream, &object.chunk_subject(), object.size).await?;
        if object.matches(bytes.len() as u64, crate::content::sha256(&bytes)) {
            Ok(bytes.into())
        } else {
            Err(ObjectError::Corrupt)
        }
    }

    pub async fn delete(&self, name: &str) -> Result<(), NatsError> {
        match self.find(name).await {
            Ok(object) => self.stream.purge(&object.chunk_subject()).await?,
            Err(ObjectError::Nats(error)) => return Err(error),
            Err(_) => {}
        }
        self.stream.purge(&meta_subject(&self.bucket, name)).await
    }
}

impl Download {
    pub async fn next(&mut self) -> Result<Option<Bytes>, ObjectError> {
        if self.chunks == self.object.chunks {
            return Ok(None);
        }
        let chunk = self.fetch().await?.ok_or(ObjectError::Incomplete)?;
        self.hash.update(&chunk);
        (self.chunks, self.size) = (self.chunks + 1, self.size + chunk.len() as u64);
        if self.size > self.object.size { Err(ObjectError::Corrupt) } else { Ok(Some(chunk)) }
    }

    async fn fetch(&mut self) -> Result<Option<Bytes>, NatsError> {
        if let Some(chunk) = self.object.only_chunk.take() {
            return Ok(Some(chunk));
        }
        let (chunk_size, left) = (self.object.size.div_ceil(self.object.chunks), self.object.chunks - self.chunks);
        let (chunk, place) = match &mut self.source {
            ChunkSource::Requests { stream, after } => {
                let place = FOR_FEW_CHUNKS.take(chunk_size).await;
                let chunk = stream.next_on(&self.object.chunk_subject(), *after).await?;
                *after = chunk.as_ref().map_or(*after, |chunk| chunk.sequence);
                (chunk, Some(place))
            }
            ChunkSource::Consumer { cursor, asked, ask_at } => {
                let (before, most) = (asked.len(), left.min(MOST_CHUNKS_ASKED as u64) as usize);
                if before <= *ask_at {
                    if asked.is_empty() {
                        asked.push_back(FOR_MANY_CHUNKS.take(chunk_size).await);
                    }
                    let more = most.saturating_sub(asked.len());
                    asked.extend(std::iter::from_fn(|| FOR_MANY_CHUNKS.try_take(chunk_size)).take(more));
                    cursor.ask_ahead(asked.len() - before).await?;
                    *ask_at = asked.len() / 2;
                }
                (cursor.next_through(u64::MAX).await?, asked.pop_front())
            }
        };
        place.into_iter().filter(|_| chunk.is_some()).for_each(Place::arrived);
        Ok(chunk.map(|chunk| chunk.payload))
    }

    /// Copies the rest of the object, without holding it in memory.
    pub async fn copy_to(mut self, mut upload: Upload) -> Result<(), ObjectError> {
        while let Some(chunk) = self.next().await? {
            upload.write(chunk).await?;
        }
        self.verify()?;
        Ok(upload.finish().await?)
    }

    /// Checks what was read against the object's record, and gives its SHA-256.
    pub fn verify(self) -> Result<Digest, ObjectError> {
        let digest = self.hash.finish();
        if self.object.matches(self.size, digest) { Ok(digest) } else { Err(ObjectError::Corrupt) }
    }
}

impl Upload {
    pub fn set_unpacked_size(&mut self, size: usize) {
        self.object.metadata = json!({ UNPACKED_SIZE: size.to_string() });
    }

    pub async fn write(&mut self, mut bytes: Bytes) -> Result<(), NatsError> {
        let most = largest_chunk(&self.connection);
        while !bytes.is_empty() {
            let chunk = bytes.split_to(most.min(bytes.len()));
            self.hash.update(&chunk);
            (self.object.chunks, self.object.size) = (self.object.chunks + 1, self.object.size + chunk.len() as u64);
            let (subject, violations) = (self.object.chunk_subject(), self.connection.violations());
            // Chunks must leave in order, so each is queued before the next is begun.
            let headers = if std::mem::take(&mut self.replaces) { rollup() } else { HeaderMap::new() };
            let queued = self.connection.jetstream().publish_with_headers(subject.clone(), headers, chunk);
            let ack = self.connection.within(&subject, DEADLINE, queued).await?;
            let confirmed = self.connection.within_since(violations, &subject, CHUNK_DEADLINE, ack);
            self.unconfirmed.push_back(confirmed.map_ok(drop).boxed());
            if self.unconfirmed.len() >= UNCONFIRMED_CHUNKS {
                self.unconfirmed.next().await.transpose()?;
            }
        }
        Ok(())
    }

    /// The object exists only once this has succeeded.
    pub async fn finish(mut self) -> Result<(), NatsError> {
        while self.unconfirmed.try_next().await?.is_some() {}
        self.object.digest = format!("SHA-256={}", URL_SAFE.encode(self.hash.finish()));
        self.object.mtime = jiff::Timestamp::now().to_string();
        let subject = meta_subject(&self.object.bucket, &self.object.name);
        self.connection.store(&subject, rollup(), wire::json(&self.object)).await.map(drop)
    }
}
