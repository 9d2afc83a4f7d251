//! The buckets `wanted` and `copies` of release 0.2, which are only read until their contents are saved as versions.

use super::objects::Objects;
use crate::{
    domain::target::Target,
    nats::{Connection, NatsError, jetstream::stream::Stream},
};

pub struct OldBuckets {
    wanted: Objects,
    copies: Objects,
    cluster: String,
}

impl OldBuckets {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        let [wanted, copies] = connection.names().old_buckets().map(|bucket| Objects::new(connection, bucket));
        Self { wanted, copies, cluster: cluster.into() }
    }

    /// The objects that may be the content with this revision: a saved stored copy, the head's, and a held event's.
    pub fn places(&self, target: &Target, revision: &str) -> [(&Objects, String); 3] {
        let kept = format!("{}/{target}", self.cluster);
        [(&self.copies, format!("{target}/{revision}")), (&self.wanted, kept.clone()), (&self.wanted, kept + "/held")]
    }

    /// The streams of those of the two buckets that still exist.
    pub async fn streams(connection: &Connection) -> Result<Vec<String>, NatsError> {
        let mut found = Vec::new();
        for bucket in connection.names().old_buckets() {
            let stream = Stream::new(connection, format!("OBJ_{bucket}"));
            match stream.info().await {
                Ok(_) => found.push(stream.name),
                Err(error) if error.is_missing_stream() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }
}
