//! Copies of content that no event carries, such as a Decofile's stored copy, so that it can be read and rolled back to.
//!
//! Each is named by its revision, so clusters share them. They expire like the objects of events.

use std::time::Duration;

use super::objects::{ObjectError, Objects};
use crate::{
    domain::{event::Content, target::Target},
    nats::{
        Connection, NatsError,
        setup::{layout::Store, topology},
    },
};

/// The bucket keeps an object a day longer than the stream keeps an event.
const FRESH: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone)]
pub struct Copies {
    pub bucket: Objects,
    connection: Connection,
}

pub fn name(target: &Target, revision: &str) -> String {
    format!("{target}/{revision}")
}

impl Copies {
    pub fn new(connection: &Connection) -> Self {
        Self { bucket: Objects::new(connection, connection.names().copies_bucket()), connection: connection.clone() }
    }

    /// Gives the copy's name. One that will outlast an event of today is not made again.
    pub async fn put(&self, target: &Target, content: &Content) -> Result<String, NatsError> {
        let name = name(target, &content.revision);
        match self.bucket.find(&name).await {
            Ok(object) if object.is_younger_than(FRESH) => return Ok(name),
            Err(ObjectError::Nats(error)) => return Err(error),
            Ok(_) | Err(_) => topology::ensure_bucket(&self.connection, Store::Copies).await?,
        }
        let mut upload = self.bucket.upload(&name);
        upload.write(content.bytes.clone()).await?;
        upload.finish().await.map(|()| name)
    }
}
