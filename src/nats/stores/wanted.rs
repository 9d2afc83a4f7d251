//! Copies of wanted content whose events are about to expire. A target has at most one such object, and one
//! for an event that has waited for a release as long.

use bytes::Bytes;

use super::objects::Objects;
use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        setup::{layout::Store, topology},
    },
};

#[derive(Clone)]
pub struct WantedCopies {
    pub bucket: Objects,
    connection: Connection,
    cluster: String,
}

impl WantedCopies {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        let bucket = Objects::new(connection, connection.names().wanted_bucket());
        Self { bucket, connection: connection.clone(), cluster: cluster.into() }
    }

    pub fn name(&self, target: &Target) -> String {
        format!("{}/{target}", self.cluster)
    }

    pub fn held_name(&self, target: &Target) -> String {
        format!("{}/held", self.name(target))
    }

    pub async fn put(&self, name: &str, content: Bytes) -> Result<(), NatsError> {
        topology::ensure_bucket(&self.connection, Store::Wanted).await?;
        // Nothing expires here, so an upload that fails must leave its chunks where the next one clears them.
        let mut upload = self.bucket.upload_in_place(name).await?;
        upload.write(content).await?;
        upload.finish().await
    }

    pub async fn discard(&self, name: &str) -> Result<(), NatsError> {
        unless_missing(self.bucket.delete(name).await)
    }

    /// Removes all of the cluster's copies.
    pub(in crate::nats) async fn purge(&self) -> Result<(), NatsError> {
        unless_missing(self.bucket.delete_under(&format!("{}/", self.cluster)).await)
    }
}

/// The bucket exists only once something has been kept.
fn unless_missing(result: Result<(), NatsError>) -> Result<(), NatsError> {
    result.or_else(|error| if error.is_missing_stream() { Ok(()) } else { Err(error) })
}
