//! An id that was published before. NATS stores nothing for it, so what the caller gave may not be what pods serve.

use super::{OpsError, check::Site, contents};
use crate::{
    content,
    nats::{
        NatsError,
        stores::{events::Events, results::Results},
    },
    wire::proto::Outcome,
};

/// Why a repeated publish is not live. Each message completes "this id was published as sequence N, …".
#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error("with other content")]
    OtherContent,
    #[error("and sequence {0} has replaced it since")]
    Replaced(u64),
}

/// Compares what the caller gave, if that has a `revision`, with what became of the first publish.
pub async fn conflict(site: Site<'_>, sequence: u64, revision: Option<&str>) -> Result<Option<Conflict>, OpsError> {
    let Site { connection, target, .. } = site;
    let (results, created) = (Results::new(connection), Events::new(connection).created().await?);
    let (mut after, mut first_revision, mut successor) = (0, None, None);
    loop {
        let message = match results.next(Some(target), after).await {
            Ok(Some(message)) => message,
            Ok(None) | Err(NatsError::Refused(_)) => break,
            Err(error) => return Err(error.into()),
        };
        after = message.sequence;
        let Some(result) = message.result().ok().filter(|_| message.time >= created) else { continue };
        if result.sequence == sequence && !result.revision.is_empty() {
            first_revision = Some(result.revision.clone());
        }
        if result.sequence > sequence && (result.outcome() == Outcome::Delivered || !result.pods.is_empty()) {
            successor = Some(result.sequence);
        }
    }
    if first_revision.is_none() && revision.is_some() {
        let first = contents::in_event(site, sequence).await.ok().flatten();
        first_revision = first.map(|first| content::revision(first.as_bytes()));
    }
    if first_revision.as_deref().zip(revision).is_some_and(|(first, given)| first != given) {
        return Ok(Some(Conflict::OtherContent));
    }
    Ok(successor.map(Conflict::Replaced))
}
