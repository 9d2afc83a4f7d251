//! Changing some blocks. The publisher builds the whole content, so no partial event is ever stored.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    OpsError,
    check::Site,
    contents::{self, EventObject},
    duplicate,
    naming::Name,
    publish::{Draft, PublishRequest, Published},
    wanted::{InCluster, WantedByCluster},
};
use crate::{
    content::{self, blocks, files},
    domain::site::commit,
    wire::proto::Wanted,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Bounds the wait after a lost race.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

pub struct Patch {
    /// Each block's id and JSON text.
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
}

impl Patch {
    /// Builds the changed content and stores it. If another publish comes in between, the content is built again.
    pub async fn publish(&self, site: Site<'_>, request: PublishRequest) -> Result<Published, OpsError> {
        let object = EventObject::new(site);
        let stored = self.store(site, &request, &object).await;
        object.discard().await;
        let first = match stored {
            Ok(published) if !published.duplicate => return Ok(published),
            Ok(published) => published.sequence,
            Err(error) => duplicate::first_or(site, request.id.as_deref().unwrap_or(""), error).await?,
        };
        self.repeat_of(site, &request, first).await
    }

    /// The earlier publish that has used the request's id, if there is one. A caller looks for it before asking the
    /// user about a change that would not be stored anyway.
    pub async fn repeated(&self, site: Site<'_>, request: &PublishRequest) -> Result<Option<Published>, OpsError> {
        match duplicate::sequence_of(site, request.id.as_deref().unwrap_or("")).await? {
            Some(first) => self.repeat_of(site, request, first).await.map(Some),
            None => Ok(None),
        }
    }

    /// Describes the first call under the request's id. The change cannot be built again on the wanted content, since
    /// the first call has changed that: a block that it removed is gone.
    async fn repeat_of(&self, site: Site<'_>, request: &PublishRequest, sequence: u64) -> Result<Published, OpsError> {
        let first = contents::named(site, &Name::Sequence(sequence).into()).await?.content;
        // Repeating the same change leaves the first call's content as it is, while any other change gives another
        // revision.
        let is_left = |id: &&String| blocks::patch(&first, &[], std::slice::from_ref(*id)).is_ok();
        let again = blocks::patch(&first, &self.set, &self.unset.iter().filter(is_left).cloned().collect::<Vec<_>>())?;
        let published = Draft::new(site, request.clone(), |_| ()).await?.repeat_of(sequence).await?;
        Ok(Published { revision: Some(content::revision(again.as_bytes())), ..published })
    }

    async fn store(
        &self,
        site: Site<'_>,
        request: &PublishRequest,
        object: &EventObject,
    ) -> Result<Published, OpsError> {
        let (deadline, mut backoff) = (Instant::now() + site.timeout, Duration::ZERO);
        loop {
            let start = Instant::now();
            let (built, clusters) = self.build_by(site, request.clone(), deadline).await?;
            if let Some(expected) = &request.expected {
                expected.check_against(site, &clusters).await?;
            }
            let draft = Draft::with_object(site, built, object.clone()).await?;
            match draft.store(Some(&clusters), request.through_hold).await {
                Err(OpsError::Overtaken) if Instant::now() < deadline => {}
                done => return done,
            }
            // If competing publishers all tried again at once, each would upload the whole site and only one would win.
            backoff = (2 * backoff.max(start.elapsed())).min(LONGEST_BACKOFF);
            tokio::time::sleep_until(deadline.min(Instant::now() + backoff.mul_f32(fastrand::f32()))).await;
        }
    }

    /// Gives back `request` with the changed content in it.
    pub async fn build(&self, site: Site<'_>, request: PublishRequest) -> Result<PublishRequest, OpsError> {
        Ok(self.build_by(site, request, Instant::now() + site.timeout).await?.0)
    }

    /// Applies the change to the wanted content once nothing is left to be judged, so that it never builds on content
    /// that the guard stops.
    async fn build_by(
        &self,
        site: Site<'_>,
        mut request: PublishRequest,
        deadline: Instant,
    ) -> Result<(PublishRequest, WantedByCluster), OpsError> {
        let clusters = settled(site, &request, deadline).await?;
        let base = contents::wanted(site, clusters.agreed()?).await?;
        let changed = blocks::patch(&base, &self.set, &self.unset)?;
        files::check(&changed, site.max_content).map_err(OpsError::PatchedContent)?;
        request.details.built_on = content::revision(base.as_bytes());
        Ok((PublishRequest { content: Some(changed), ..request }, clusters))
    }
}

/// Waits until each cluster has judged every publish so far, and what its Decofile asks for.
async fn settled(site: Site<'_>, request: &PublishRequest, deadline: Instant) -> Result<WantedByCluster, OpsError> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let clusters = WantedByCluster::ask(site).await?;
        if let Some(hold) = clusters.hold().filter(|_| !request.through_hold) {
            return Err(OpsError::Held(hold.message()));
        }
        let own_commit = request.commit.as_ref().unwrap_or(&request.details.for_commit);
        let found = clusters.leading().find_map(|it| obstacle(it, &clusters, own_commit));
        match found {
            None => return Ok(clusters),
            Some(obstacle) if Instant::now() >= deadline => return Err(obstacle),
            Some(_) => tokio::time::sleep(pause).await,
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn obstacle(
    InCluster { cluster, wanted, hold }: &InCluster,
    all: &WantedByCluster,
    own_commit: &str,
) -> Option<OpsError> {
    // A cluster that answered a moment before another may not have known of the last publish.
    let missed =
        |last: fn(&Wanted) -> u64| all.each().iter().map(|it| last(&it.wanted)).filter(|it| *it > last(wanted)).max();
    let of_ops = wanted.last_by_ops_is_unfinished.then_some(wanted.last_by_ops).or(missed(|it| it.last_by_ops));
    let of_editors = Some(wanted.unfinished_sequence).filter(|it| *it > 0).or(missed(|it| it.newest_sequence));
    if let Some(sequence) = of_ops.or(of_editors.filter(|_| hold.is_none())) {
        return Some(OpsError::Unfinished { cluster: cluster.clone(), sequence });
    }
    // A Decofile that has moved to this change's own commit is waiting for this very event.
    let is_own = !own_commit.is_empty() && commit::same(own_commit, &wanted.pending_commit);
    (wanted.deploy_is_pending && !is_own).then(|| OpsError::DeployPending(cluster.clone()))
}
