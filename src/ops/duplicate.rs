//! Publishes under an id that was used before. NATS stores nothing for such a publish, so the content that the caller
//! gave may not be what pods serve.

use std::time::Duration;

use super::{
    OpsError,
    check::{Site, ask},
    clusters, contents,
    wanted::WantedByCluster,
};
use crate::{
    content,
    nats::{
        NatsError,
        stores::{events::Events, results::Results},
        workers::checks::{Ask, Checks, Question},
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
    #[error("and it has been withdrawn since")]
    Withdrawn,
}

/// Says why a repeated publish is not live, if it is not. `sequence` is the first publish's, and `revision` is that of
/// the content which the caller gave this time.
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
    // Deploys and withdrawals have no result, so only the workers can tell of one.
    let Ok(clusters) = WantedByCluster::ask(site.briefly()).await else { return Ok(None) };
    let delivered = clusters.each().iter().filter(|it| delivered_in.contains(&it.cluster));
    let newest = delivered.filter_map(|it| it.wanted.version.as_ref());
    Ok(newest.filter(|it| first_revision.as_ref() != Some(&it.revision)).find_map(|it| {
        match (it.cause(), it.sequence) {
            (VersionCause::Deploy, _) => Some(Conflict::Deployed),
            (VersionCause::Rollback, None) => Some(Conflict::Withdrawn),
            _ => None,
        }
    }))
}

/// The sequence of the publish that has used `id` before, or else the `error` with which this call has failed.
///
/// A repeated call is always tried first, and NATS stores its id once. But the call can fail before it gets that far,
/// because the first call has changed the site. The TypeScript client has the same rule.
pub(super) async fn first_or(site: Site<'_>, id: &str, error: OpsError) -> Result<u64, OpsError> {
    if matches!(error, OpsError::NoClusters | OpsError::NoStreams | OpsError::Nats(NatsError::Refused(_))) {
        return Err(error);
    }
    sequence_of(site, id).await.ok().flatten().ok_or(error)
}

/// The sequence of the publish that the stream remembers under `id`.
pub(super) async fn sequence_of(site: Site<'_>, id: &str) -> Result<Option<u64>, OpsError> {
    if id.is_empty() {
        return Ok(None);
    }
    let (mut sequence, mut after, now) = (None, 0, super::now());
    let read = each_result(site, |result| {
        after = after.max(result.sequence);
        if result.id == id && result.published_at.is_some_and(|at| now.since(at.into()) < ID_LIFE) {
            sequence = Some(result.sequence);
        }
    });
    read.await?;
    // Events can be large, so only those that have no result yet are searched.
    let events = Events::new(site.connection);
    loop {
        let event = match events.next_publish(site.target, after).await {
            Ok(Some(event)) => event,
            Ok(None) | Err(NatsError::Refused(_)) => return Ok(sequence),
            Err(error) => return Err(error.into()),
        };
        after = event.sequence;
        if event.publish(site.connection.names()).id == id && now.since(event.time) < ID_LIFE {
            sequence = Some(after);
        }
    }
}

/// Calls `each` with all of the site's results. Any cluster's workers can give them, in pages. If no worker answers,
/// the results are read one by one from NATS, if this user may.
async fn each_result(site: Site<'_>, mut each: impl FnMut(ResultEvent)) -> Result<(), OpsError> {
    let (checks, mut after) = (Checks::new(site.connection), 0);
    for cluster in clusters::choose(site.connection, site.clusters).await? {
        loop {
            let question = Question { offset: after, ..Ask::Results.into() };
            let reply = ask(&checks, &cluster, site.target, question, site.briefly().timeout).await;
            let Some(page) = reply.ok().and_then(|reply| reply.results) else { break };
            page.results.into_iter().for_each(&mut each);
            if !page.has_more || page.next_offset <= after {
                return Ok(());
            }
            after = page.next_offset;
        }
    }
    let (results, created) = (Results::new(site.connection), Events::new(site.connection).created().await?);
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
