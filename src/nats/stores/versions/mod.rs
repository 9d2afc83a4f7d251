//! The store of versions: the contents of each target, which the clusters share, and each cluster's log of versions.
//!
//! The stream is configured as an object store, so that ops can create it as they create the others. Its messages are
//! not objects, because an object's metadata would be several times as large as a typical delta.
//!
//! | Subject, after `$O.<bucket>.C.<namespace>.<name>.` | Holds |
//! | --- | --- |
//! | `content.<revision>` | one content, compressed: see [`contents`] |
//! | `part.<upload>` | the start of a content that does not fit one message |
//! | `log.<cluster>` | a message for each version: see [`log`] |

pub mod contents;
pub mod log;
pub mod pruning;

use std::{sync::Arc, time::Duration};

use async_nats::HeaderMap;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        jetstream::stream::Stream,
        setup::{layout::Store, topology},
    },
};

/// How long the bucket is trusted to exist and be suitable, once it has been looked at.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct VersionStore {
    stream: Stream,
    /// What every subject starts with.
    start: String,
    checked_at: Arc<Mutex<Option<Instant>>>,
}

impl VersionStore {
    pub fn new(connection: &Connection) -> Self {
        let names = connection.names();
        Self {
            stream: Stream::new(connection, Store::Versions.stream(names)),
            start: format!("$O.{}.C.", names.versions_bucket()),
            checked_at: Arc::default(),
        }
    }

    /// The Decofile's name becomes one token, so that a wildcard after it matches no other target. Its dots become
    /// underscores, which no Kubernetes name has.
    fn subject(&self, target: &Target, kind: &str, key: &str) -> String {
        format!("{}{}.{}.{kind}.{key}", self.start, target.namespace(), target.name().replace('.', "_"))
    }

    /// The target, kind and key that [`Self::subject`] was given.
    fn address<'a>(&self, subject: &'a str) -> Option<(Target, &'a str, &'a str)> {
        let mut tokens = subject.strip_prefix(&self.start)?.splitn(4, '.');
        let target = Target::new(tokens.next()?, &tokens.next()?.replace('_', ".")).ok()?;
        Some((target, tokens.next()?, tokens.next()?))
    }

    /// Stores a message, and creates the bucket if that is missing.
    async fn write(&self, subject: &str, headers: HeaderMap, payload: Bytes) -> Result<(), NatsError> {
        let connection = &self.stream.connection;
        let is_trusted = self.checked_at.lock().is_some_and(|at| at.elapsed() < TRUSTED_FOR);
        if is_trusted {
            match connection.store(subject, headers.clone(), payload.clone()).await {
                Err(error) if error.is_missing_stream() => {}
                stored => return stored.map(drop),
            }
        }
        topology::ensure_optional(connection, Store::Versions).await?;
        *self.checked_at.lock() = Some(Instant::now());
        connection.store(subject, headers, payload).await.map(drop)
    }
}

/// After an upgrade, or in an account that had no room, the bucket exists only once something has been stored in it.
pub(super) fn empty_if_missing<T: Default>(result: Result<T, NatsError>) -> Result<T, NatsError> {
    result.or_else(|error| if error.is_missing_stream() { Ok(T::default()) } else { Err(error) })
}
