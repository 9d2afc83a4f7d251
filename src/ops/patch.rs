//! Changing some blocks. The publisher builds the whole content, so no partial event is ever stored.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    OpsError,
    check::Site,
    publish::{Draft, PublishRequest, Published},
    wanted::Clusters,
};
use crate::{
    content::{blocks, files},
    nats::stores::events::Storing,
    wire::proto::WantedSource,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Patch {
    /// Each block's id and JSON text.
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
}

impl Patch {
    /// Stores the changed content unless another publish has come between, and else builds it again.
    pub async fn publish(&self, site: Site<'_>, request: PublishRequest) -> Result<Published, OpsError> {
        let deadline = Instant::now() + site.timeout;
        loop {
            let (content, newest) = self.build_by(site, deadline).await?;
            let draft = Draft::new(site, PublishRequest { content: Some(content), ..request.clone() }, |_| ()).await?;
            match draft.store(Storing::After(newest)).await {
                Err(OpsError::Overtaken) if Instant::now() < deadline => {}
                done => return done,
            }
        }
    }

    pub async fn build(&self, site: Site<'_>) -> Result<String, OpsError> {
        Ok(self.build_by(site, Instant::now() + site.timeout).await?.0)
    }

    /// Also gives the sequence of the site's last publish. It builds on what is wanted once that has its result, and
    /// so never on content that the guard has stopped.
    async fn build_by(&self, site: Site<'_>, deadline: Instant) -> Result<(String, u64), OpsError> {
        let clusters = settled(site, deadline).await?;
        if let Some(deployed) = clusters.each().iter().find(|it| !matches!(it.wanted.source(), WantedSource::Publish)) {
            return Err(OpsError::NothingToPatch(deployed.cluster.clone()));
        }
        let base = clusters.agreed()?;
        let content = blocks::patch(&base.content(site).await?, &self.set, &self.unset)?;
        files::check(&content, site.max_content).map_err(OpsError::PatchedContent)?;
        Ok((content, base.wanted.newest_sequence))
    }
}

/// Waits until every publish so far has its final result in each cluster.
async fn settled(site: Site<'_>, deadline: Instant) -> Result<Clusters, OpsError> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let clusters = Clusters::ask(site).await?;
        if let Some(hold) = clusters.hold() {
            return Err(OpsError::Held(hold.message()));
        }
        let newest = clusters.each().iter().map(|it| it.wanted.newest_sequence).max().unwrap_or(0);
        let behind =
            clusters.each().iter().find(|it| it.wanted.unfinished_sequence > 0 || it.wanted.newest_sequence < newest);
        let Some(behind) = behind else { return Ok(clusters) };
        if Instant::now() >= deadline {
            let sequence = Some(behind.wanted.unfinished_sequence).filter(|it| *it > 0).unwrap_or(newest);
            return Err(OpsError::Unfinished { cluster: behind.cluster.clone(), sequence });
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
