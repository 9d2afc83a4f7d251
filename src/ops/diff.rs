//! Which two publishes to compare, when the caller names fewer.

use super::{OpsError, check::Site, history::History};
use crate::nats::stores::events::Events;

/// The latest publish, and the one before it if there is one.
pub async fn latest_two(site: Site<'_>) -> Result<(Option<u64>, u64), OpsError> {
    // The latest may have no result yet.
    let (history, last) = (History::read(site).await?, Events::new(site.connection).last_publish(site.target).await?);
    let concerns_them = |publish: crate::wire::event::Publish| {
        publish.source.is_ok()
            && (site.clusters.is_empty() || site.clusters.iter().any(|cluster| publish.concerns(cluster)))
    };
    let unanswered =
        last.filter(|it| !history.0.contains_key(&it.sequence) && concerns_them(it.publish(site.connection.names())));
    let latest = unanswered.map(|it| it.sequence).max(history.published_before(u64::MAX));
    let latest = latest.ok_or_else(|| OpsError::NothingEarlier("has content", site.target.clone()))?;
    Ok((history.published_before(latest), latest))
}
