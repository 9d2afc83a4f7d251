//! An urgent publish that passes a hold. The guard judges it like any other, and the hold stays.

use std::collections::BTreeSet;

use super::{
    OpsError,
    activity::{Actor, Recording},
    check::Site,
    publish::Published,
    wanted::WantedByCluster,
};
use crate::{domain::scope::Scope, wire::activity::Action};

/// What has waited under the hold, and is superseded once the urgent publish has passed the guard.
#[derive(Default)]
pub struct Superseded {
    pub publishes: BTreeSet<u64>,
    /// The revisions of content that waits without an event: a deploy, or a publish that has outlived its message.
    pub other: BTreeSet<String>,
}

impl Superseded {
    /// `None` if every cluster says that the site is not held.
    pub async fn read(site: Site<'_>) -> Result<Option<Self>, OpsError> {
        let clusters = match WantedByCluster::ask(site.briefly()).await {
            Err(OpsError::CannotTell { .. }) => return Ok(Some(Self::default())),
            clusters => clusters?,
        };
        let wanted = || clusters.each().iter().map(|it| &it.wanted);
        let publishes = wanted().flat_map(|it| it.held_sequences.iter().copied().chain([it.unfinished_sequence]));
        let other = wanted().filter(|it| it.held_sequences.is_empty() && it.unfinished_sequence == 0);
        let superseded = Self {
            publishes: publishes.filter(|sequence| *sequence > 0).collect(),
            other: other.map(|it| it.waiting_revision.clone()).filter(|revision| !revision.is_empty()).collect(),
        };
        Ok((clusters.hold().is_some() || !clusters.have_all_answered()).then_some(superseded))
    }

    /// Lists what waits, in words. Empty if nothing does.
    pub fn words(&self) -> String {
        let publishes = self.publishes.iter().map(|sequence| format!("publish {sequence}"));
        publishes.chain(self.other.iter().map(|revision| format!("rev:{revision:.12}"))).collect::<Vec<_>>().join(", ")
    }
}

/// Records `storing` in the activity. The workers add what comes of the event.
pub async fn recorded(
    site: Site<'_>,
    actor: &Actor,
    superseded: &Superseded,
    storing: impl Future<Output = Result<Published, OpsError>>,
) -> Result<Published, OpsError> {
    let detail = Some(superseded.words()).filter(|words| !words.is_empty()).map(|words| format!("ahead of {words}"));
    let recording = Recording::new(site.connection, actor, Action::ThroughHold, &[Scope::Site(site.target.clone())]);
    let mut recording = recording.with_detail(detail.unwrap_or_default()).begin().await?;
    let stored = storing.await;
    recording.items = stored.iter().filter(|it| !it.duplicate).flat_map(|it| it.items(site.target)).collect();
    recording.end(stored).await
}
