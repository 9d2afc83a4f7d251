//! Finding out whether a site whose Decofile is missing belongs to other clusters.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;

use crate::{
    domain::{machine::effect::SitePlacement, target::Target},
    nats::{Connection, NatsError, stores::records::Records, workers::clusters::Clusters},
    worker::watches::DecofileIndex,
};

pub struct PlacementReader {
    pub connection: Connection,
    pub cluster: String,
    pub decofiles: Arc<DecofileIndex>,
    pub decofile_wait: Duration,
}

impl PlacementReader {
    pub async fn read(&self, target: &Target) -> Result<SitePlacement, NatsError> {
        match self.decofiles.has_used(target.namespace(), self.decofile_wait) {
            Some(true) => return Ok(SitePlacement::MayBeHere),
            None => return Ok(SitePlacement::Unknown),
            Some(false) => {}
        }
        let mut others = Clusters::new(&self.connection).names().await?;
        others.retain(|cluster| *cluster != self.cluster);
        if others.is_empty() {
            return Ok(SitePlacement::MayBeHere);
        }
        let read = async |cluster: &String| Records::new(&self.connection, cluster).read(target).await;
        let records = join_all(others.iter().map(read)).await;
        // A record that cannot be read is no sign that the site is elsewhere, so the event goes on waiting.
        let is_elsewhere = records.into_iter().filter_map(|read| read.ok()?.0).any(|record| record.shows_decofile());
        Ok(if is_elsewhere { SitePlacement::Elsewhere } else { SitePlacement::Unknown })
    }
}
