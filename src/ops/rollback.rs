//! Publishing earlier content again.

use super::{
    OpsError,
    check::Site,
    contents::content_of,
    history::History,
    publish::{Draft, PublishRequest, Published},
    wanted::{Clusters, InCluster},
};
use crate::{
    content::diff::Diff,
    domain::{event::Details, gate::guard::Guard},
    nats::{
        NatsError,
        stores::events::{Events, Storing},
    },
    wire::proto::{HoldRequest, WantedSource},
};

/// A rollback that has been worked out, and not yet published.
pub struct Rollback {
    /// The publish whose content it brings back.
    pub to: u64,
    /// Against what the site serves, or why that is not known.
    pub diff: Result<Diff, OpsError>,
    pub was_delivered: bool,
    /// The publish that first brought that content.
    restores: u64,
    content: String,
    may_be_held: bool,
}

impl Rollback {
    /// Without `to`, it goes back to the content that was delivered before the wanted content first was.
    pub async fn plan(site: Site<'_>, to: Option<u64>) -> Result<Self, OpsError> {
        let (history, clusters) = tokio::join!(History::read(site), Clusters::ask(site));
        let history = history?;
        let (to, clusters) = match (to, clusters) {
            (_, Err(error @ OpsError::NoSuchSite(_))) | (None, Err(error)) => return Err(error),
            // A publish that is named needs no worker, so one cluster that is away does not hold up the others.
            (Some(to), clusters) => (to, clusters),
            (None, Ok(clusters)) => (previous(site, &clusters, &history)?, Ok(clusters)),
        };
        let content = content_of(site, to).await?;
        let restores =
            history.0.get(&to).and_then(|entries| entries.values().find_map(|entry| entry.restores)).unwrap_or(to);
        let may_be_held = clusters.as_ref().map_or(true, |clusters| clusters.hold().is_some());
        let diff = async { Ok(Diff::between(&clusters?.agreed()?.content(site).await?, &content)?) };
        let was_delivered = history.0.get(&to).is_some_and(|entries| entries.values().any(|entry| entry.was_delivered));
        Ok(Self { to, diff: diff.await, was_delivered, restores, content, may_be_held })
    }

    /// With `hold`, the site is frozen first, so that no publish can come between the two.
    pub async fn publish(self, site: Site<'_>, request: PublishRequest, hold: bool) -> Result<Published, OpsError> {
        let Details { author, note, .. } = request.details;
        let note = if note.is_empty() { format!("rollback to {}", self.restores) } else { note };
        let hold_request = HoldRequest { release: false, author: author.clone(), note: note.clone() };
        let details =
            Details { author, note, guard: Some(Guard::Off), restores: Some(self.restores), ..Details::default() };
        let draft =
            Draft::new(site, PublishRequest { content: Some(self.content), commit: None, details, ..request }, |_| ())
                .await?;
        if hold {
            Events::new(site.connection).request_hold(site.target, &hold_request).await?;
        }
        if hold || self.may_be_held {
            match draft.store(Storing::ThroughHold).await {
                // The admin's rollback waits for the release, like any publish.
                Err(OpsError::Nats(NatsError::Refused(_))) => {}
                done => return done,
            }
        }
        draft.store(Storing::Plainly).await
    }
}

fn previous(site: Site<'_>, clusters: &Clusters, history: &History) -> Result<u64, OpsError> {
    let earlier = |InCluster { cluster, wanted, .. }: &InCluster| {
        let origin = if wanted.source() == WantedSource::Publish {
            wanted.restores.unwrap_or(wanted.sequence)
        } else {
            u64::MAX
        };
        history
            .delivered_before(cluster, origin, &wanted.revision)
            .map(|(sequence, entry)| (sequence, entry.revision.as_str()))
    };
    let first = earlier(clusters.agreed()?);
    if clusters.each().iter().any(|it| earlier(it).map(|(_, revision)| revision) != first.map(|(_, revision)| revision))
    {
        let describe = |it: &InCluster| match earlier(it) {
            Some((sequence, _)) => format!("{} would go back to sequence {sequence}", it.cluster),
            None => format!("{} has nothing to go back to", it.cluster),
        };
        return Err(OpsError::ClustersDisagree(clusters.each().iter().map(describe).collect()));
    }
    first
        .map(|(sequence, _)| sequence)
        .ok_or_else(|| OpsError::NothingEarlier("was delivered with other content", site.target.clone()))
}
