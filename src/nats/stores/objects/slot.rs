//! Taking an upload back.
//!
//! A publisher may not purge a stream, since it could then remove what others have published. It may roll up the
//! subjects of its own upload, which frees the same room.

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures::stream::FuturesOrdered;

use super::{Object, Objects, Upload, largest_chunk, meta_subject, nuid_in, rollup};
use crate::{
    nats::{Connection, NatsError},
    wire,
};

/// The place of one object. Until an event names the object, it can be replaced or removed.
pub struct Slot {
    connection: Connection,
    /// The object's record, as it is before the first chunk.
    empty: Object,
    is_used: bool,
}

impl Objects {
    pub fn slot(&self, name: &str) -> Slot {
        let nuid = format!("{:032x}", fastrand::u128(..));
        let empty = Object { name: name.into(), bucket: self.bucket.clone(), nuid, ..Object::default() };
        Slot { connection: self.stream.connection.clone(), empty, is_used: false }
    }
}

impl Slot {
    pub fn name(&self) -> &str {
        &self.empty.name
    }

    /// If `size` bytes fit one chunk, takes the nuid from the end of the object's name, so that a worker can read the
    /// chunk and the record in one round trip. After the first upload the nuid stays, since a rollup must reach the
    /// earlier chunks.
    pub fn expect_size(&mut self, size: usize) {
        let is_one_chunk = size <= largest_chunk(&self.connection);
        if let Some(nuid) = nuid_in(&self.empty.name).filter(|_| is_one_chunk && !self.is_used) {
            self.empty.nuid = nuid.into();
        }
    }

    /// Begins an upload, which takes the place of whatever the slot holds.
    pub fn upload(&mut self) -> Upload {
        Upload {
            connection: self.connection.clone(),
            object: self.empty.clone(),
            hash: Context::new(&SHA256),
            replaces: std::mem::replace(&mut self.is_used, true),
            unconfirmed: FuturesOrdered::new(),
        }
    }

    /// Removes what has been uploaded, whole or not. An empty chunk and the record of a deleted object stay, until they
    /// expire.
    pub async fn clear(&mut self) -> Result<(), NatsError> {
        if !self.is_used {
            return Ok(());
        }
        let deleted = Object { deleted: true, mtime: jiff::Timestamp::now().to_string(), ..self.empty.clone() };
        // The chunks go first, because a full bucket may have no room for the record until then.
        self.connection.store(&deleted.chunk_subject(), rollup(), Bytes::new()).await?;
        self.connection.store(&meta_subject(&deleted.bucket, &deleted.name), rollup(), wire::json(&deleted)).await?;
        Ok(())
    }
}
