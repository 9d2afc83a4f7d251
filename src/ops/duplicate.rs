//! An id that was published before. NATS stores nothing for it, so what the caller gave may not be what pods serve.

use std::time::Duration;

use super::{OpsError, check::Site, contents, wanted::WantedByCluster};
use crate::{
    content,
    nats::{
        NatsError,
        stores::{events::Events, results::Results},
    },
    wire::proto::{Outcome, ResultEvent, VersionCause},
};

/// For how long the publish stream remembers an id.
const ID_LIFE: Duration = Duration::from_secs(86_400);

/// Why a repeated publish is not live. Each message completes "this id was published as sequence N, …".
#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error("with other content")]
    OtherContent,
    #[error("and sequence {0} has replaced it since")]
    Replaced(u64),
    #[error("and a deploy has replaced it since")]
    Deployed,
}

/// Compares what the caller gave, if that has a `revision`, with what became of the first publish.
pub async fn conflict(site: Site<'_>, sequence: u64, revision: Option<&str>) -> Result<Option<Conflict>, OpsError> {
    let (mut first_revision, mut delivered_in, mut successor) = (None, Vec::new(), None);
    let read = each_result(site, |result| {
        let is_delivered = result.outcome() == Outcome::Delivered;
        if result.sequence > sequence && (is_delivered || !result.pods.is_empty()) {
            successor = Some(result.sequence);
        }
        if result.sequence == sequence && !result.revision.is_empty() {
            first_revision = Some(result.revision);
            delivered_in.extend(is_delivered.then_some(result.cluster));
        }
    });
    read.await?;
    if first_revision.is_none() && revision.is_some() {
        let first = contents::of_publish(site, sequence).await.ok();
        first_revision = first.map(|(first, _)| content::revision(first.as_bytes()));
    }
    if first_revision.as_deref().zip(revision).is_some_and(|(first, given)| first != given) {
        return Ok(Some(Conflict::OtherContent));
    }
    if successor.is_some() || delivered_in.is_empty() {
        return Ok(successor.map(Conflict::Replaced));
    }
    // A deploy has no result, so only the workers can tell of one.
    let Ok(clusters) = WantedByCluster::ask(site.briefly()).await else { return Ok(None) };
    let delivered = clusters.each().iter().filter(|it| delivered_in.contains(&it.cluster));
    let is_deployed = delivered
        .filter_map(|it| it.wanted.version.as_ref())
        .any(|newest| newest.cause() == VersionCause::Deploy && first_revision.as_ref() != Some(&newest.revision));
    Ok(is_deployed.then_some(Conflict::Deployed))
}

/// The publish that the stream remembers under `id`, if that has a result.
pub(super) async fn sequence_of(site: Site<'_>, id: &str) -> Result<Option<u64>, OpsError> {
    if id.is_empty() {
        return Ok(None);
    }
    let (mut sequence, now) = (None, super::now());
    let read = each_result(site, |result| {
        if result.id == id && result.published_at.is_some_and(|at| now.since(at.into()) < ID_LIFE) {
            sequence = Some(result.sequence);
        }
    });
    read.await?;
    Ok(sequence)
}

/// Shows `each` the site's results, if this user may read them.
async fn each_result(site: Site<'_>, mut each: impl FnMut(ResultEvent)) -> Result<(), OpsError> {
    let (results, created) = (Results::new(site.connection), Events::new(site.connection).created().await?);
    let mut after = 0;
    loop {
        let message = match results.next(Some(site.target), after).await {
            Ok(Some(message)) => message,
            Ok(None) | Err(NatsError::Refused(_)) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        after = message.sequence;
        // Results of an earlier publish stream may carry the same sequences.
        message.result().ok().filter(|_| message.time >= created).into_iter().for_each(&mut each);
    }
}
