//! What waits at a site's gate: what a release would let through, and a rollback would drop.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    OpsError,
    check::Site,
    contents,
    diff::preview,
    status::{HistoryFilter, Scope, status},
    wanted::{InCluster, WantedByCluster},
};
use crate::{
    content::{self, diff::Diff},
    nats::stores::events::Events,
    wire::proto::{ResultEvent, Version},
};

pub struct Queue {
    /// The waiting publishes, the newest first, each by its latest result. A publish with no result yet lacks its
    /// revision.
    pub publishes: Vec<ResultEvent>,
}

/// The newest content that waits in some clusters.
pub struct Next {
    pub clusters: Vec<String>,
    pub revision: String,
    /// `None` for a deploy.
    pub publish: Option<ResultEvent>,
    /// The diff against the content that those clusters want now, or why it cannot be shown.
    pub diff: Result<Diff, OpsError>,
}

impl Queue {
    pub async fn read(site: Site<'_>) -> Result<Self, OpsError> {
        let rows = status(site.connection, Scope::history_of(site.target, HistoryFilter::default())).await?.rows;
        let mut publishes = Vec::new();
        let is_known = |sequence: u64| rows.iter().any(|row| row.result.sequence == sequence);
        if let Some(last) =
            Events::new(site.connection).last_publish(site.target).await?.filter(|it| !is_known(it.sequence))
        {
            let details = last.publish(site.connection.names()).details;
            let (author, note, published_at) = (details.author, details.note, Some(last.time.into()));
            let is_pending = rows.iter().any(|row| row.now.pending_sequence == Some(last.sequence.to_string()));
            publishes.extend(is_pending.then(|| ResultEvent {
                sequence: last.sequence,
                author,
                note,
                published_at,
                ..ResultEvent::default()
            }));
        }
        let waiting =
            rows.into_iter().filter(|row| row.has_result() && !row.result.is_final() && row.version.is_none());
        publishes.extend(waiting.map(|row| row.result));
        publishes.sort_by_key(|result| Reverse(result.sequence));
        publishes.dedup_by_key(|result| result.sequence);
        Ok(Self { publishes })
    }

    /// Gives an entry for each distinct pair of waiting and wanted content, so usually one or none.
    pub async fn next(&self, site: Site<'_>, clusters: &WantedByCluster) -> Vec<Next> {
        let mut alike = BTreeMap::<_, (&InCluster, Vec<String>)>::new();
        for it in clusters.each().iter().filter(|it| !it.wanted.waiting_revision.is_empty()) {
            let key = (&it.wanted.waiting_revision, it.wanted.version.as_ref().map(|version| &version.value));
            alike.entry(key).or_insert((it, Vec::new())).1.push(it.cluster.clone());
        }
        let mut all = Vec::new();
        for (cluster, clusters) in alike.into_values() {
            let (publish, after) = self.content_waiting_in(site, cluster).await;
            let diff = async {
                let before = match &cluster.wanted.version {
                    Some(version) => contents::of_version(site, version).await?,
                    None => "{}".into(),
                };
                preview(before, after?).await
            };
            all.push(Next { clusters, revision: cluster.wanted.waiting_revision.clone(), publish, diff: diff.await });
        }
        all
    }

    /// The content is checked against its revision, so that a preview is never of anything else.
    async fn content_waiting_in(
        &self,
        site: Site<'_>,
        cluster: &InCluster,
    ) -> (Option<ResultEvent>, Result<String, OpsError>) {
        let revision = &cluster.wanted.waiting_revision;
        let fits = |text: &String| content::revision(text.as_bytes()) == *revision;
        for publish in self.publishes.iter().filter(|it| it.revision == *revision || it.revision.is_empty()) {
            if let Some(text) =
                contents::of_publish(site, publish.sequence).await.ok().map(|(text, _)| text).filter(fits)
            {
                return (Some(publish.clone()), Ok(text));
            }
        }
        let publish = self.publishes.iter().find(|it| it.revision == *revision).cloned();
        if let Some(text) = contents::stored_copy(site, &cluster.cluster).await.ok().filter(fits) {
            return (publish, Ok(text));
        }
        // A publish that has outlived its event under a hold is in the store of versions.
        (publish, contents::of_version(site, &Version { revision: revision.clone(), ..Version::default() }).await)
    }
}
