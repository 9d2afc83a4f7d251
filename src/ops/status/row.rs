//! One row of `status`, as programs get it.

use serde::Serialize;

use super::Place;
use crate::{
    domain::{target::Target, text::count, time::Millis, versions::version::Version},
    ops::{
        naming::{Name, RevisionPrefix},
        rollout::RolloutView,
    },
    wire::proto::{self, Hold, Outcome, ResultEvent},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Live,
    /// Some pod lacks the newest version, or the Decofile has long named a commit that the pods were never given.
    Stale,
    /// A publish is being retried or has an open dead letter, the guard has stopped a deploy, or a version was
    /// withdrawn.
    Failing,
    /// The newest publish's dead letter has closed without a replay, and no pod is known to be in trouble.
    Discarded,
    /// A publish is deferred or has no result yet, or a deploy is on its way.
    Waiting,
    /// The newest publish was superseded or skipped, and no version has been settled since.
    Superseded,
    /// The site is held, and has had no publish lately.
    Held,
    /// The Decofile has had no publish, and no stored copy of it has been read.
    #[strum(serialize = "no version")]
    NoVersion,
}

/// How the content that new pods boot from compares with the newest version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum StoredCopy {
    Same,
    Differs,
}

/// Content that the Decofile asks for, and that has been neither accepted nor stopped.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PendingDeploy {
    /// Empty for an inline source.
    pub commit: String,
    /// Empty until the operator's copy has been read.
    pub revision: String,
    pub since: jiff::Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoppedDeploy {
    /// Empty for an inline source.
    pub commit: String,
    pub revision: String,
    pub reason: String,
    pub message: String,
}

/// A row is about one publish, or about one version. Outside a history, it is about whichever says more about the
/// site's present state.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// For a version that has no result, this is filled in from the version. With neither, it only names the site.
    #[serde(flatten)]
    pub result: ResultEvent,
    /// What `diff` and `rollback --to` call the row's content.
    pub name: Option<String>,
    /// When the row's version became wanted, or else when its publish was stored.
    pub time: Option<jiff::Timestamp>,
    /// In a history, the version that the row stands for. Otherwise the site's newest, whatever the row is about.
    pub version: Option<proto::Version>,
    /// The row's content is what the pods are kept on.
    pub live: bool,
    /// The sequence of the newest publish that was delivered in this cluster.
    pub last_delivered: Option<String>,
    #[serde(flatten)]
    pub now: Now,
}

/// How the site stands. In a history, only the newest row of each target and cluster has any of this.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Now {
    pub state: Option<State>,
    /// Why the site is stale or failing, where the row's own result does not say.
    pub trouble: Option<String>,
    /// The number of the dead letter that makes the site fail, while that is open.
    pub letter: Option<u64>,
    pub stale_pods: u32,
    /// How many repairs the content that is wanted now has needed.
    pub repairs: u32,
    pub repaired_at: Option<jiff::Timestamp>,
    /// The sequence of a newer publish that has no result in this cluster yet.
    pub pending_sequence: Option<String>,
    pub pending_since: Option<jiff::Timestamp>,
    pub pending_deploy: Option<PendingDeploy>,
    pub stopped_deploy: Option<StoppedDeploy>,
    /// `None` until both the stored copy and a version are known.
    pub stored_copy: Option<StoredCopy>,
    /// How many versions should be in the store of versions by now, and are not.
    pub unsaved_versions: usize,
    /// The first of the `holds`.
    pub hold: Option<Hold>,
    /// Every hold that covers the site, the narrowest first.
    pub holds: Vec<Hold>,
    /// How many publishes wait for a release.
    pub held_publishes: u32,
    /// The scopes of the holds during which the site was redeployed. The site is frozen on the content that the
    /// redeploy brought.
    pub redeployed_under: Vec<String>,
    /// The rollout of the site's newest publish, while that is under way or has stopped. It is the same in every
    /// cluster.
    pub rollout: Option<RolloutView>,
}

impl Row {
    pub(super) fn blank((target, cluster): &Place) -> Self {
        let (namespace, decofile) = (target.namespace().into(), target.name().into());
        let result = ResultEvent { cluster: cluster.clone(), namespace, decofile, ..ResultEvent::default() };
        Self { result, ..Self::default() }
    }

    pub(super) fn of_result(result: ResultEvent) -> Self {
        let name = Some(Name::Sequence(result.sequence).to_string());
        Self { name, time: result.published_at.map(|at| Millis::from(at).into()), result, ..Self::default() }
    }

    /// The row of a version that no event made, or whose result is missing.
    pub(super) fn of_version(place: &Place, version: &Version) -> Self {
        let shown = proto::Version::from(version);
        let result = ResultEvent {
            id: shown.id.clone(),
            sequence: shown.sequence.unwrap_or(0),
            epoch: shown.epoch,
            commit: shown.commit.clone(),
            revision: shown.revision.clone(),
            published_at: version.publish.as_ref().map(|publish| publish.stored_at.into()),
            author: shown.author.clone(),
            note: shown.note.clone(),
            changed_blocks: shown.changed_blocks,
            rollback: shown.rollback.clone(),
            ..Self::blank(place).result
        };
        let name = Some(shown.name().to_string());
        Self { result, name, time: Some(version.at.into()), version: Some(shown), ..Self::default() }
    }

    /// Names the row's version by its revision, which no recreated stream gives out again.
    pub(super) fn name_by_revision(&mut self) {
        if let Some(version) = &self.version {
            self.name = Some(RevisionPrefix::of(&version.revision).to_string());
        }
    }

    pub fn target(&self) -> Target {
        Target::lossy(&format!("{}.{}", self.result.namespace, self.result.decofile))
    }

    /// Whether the row is about a result that NATS still has.
    pub fn has_result(&self) -> bool {
        !self.result.reason.is_empty()
    }

    /// Whether on-call should look at the row. In a history, that includes each publish that was dead-lettered.
    pub fn is_failing(&self) -> bool {
        match self.now.state {
            Some(state) => state.is_trouble(),
            None => self.result.outcome() == Outcome::DeadLettered,
        }
    }

    /// Whether the row is about a publish that waits, is being retried, has an open letter, or was superseded.
    pub fn is_unsettled(&self) -> bool {
        match self.result.outcome() {
            Outcome::Unspecified | Outcome::Delivered | Outcome::Skipped => false,
            Outcome::DeadLettered => self.now.letter.is_some(),
            Outcome::Deferred | Outcome::Retrying | Outcome::Superseded => true,
        }
    }

    /// Whether the row's version is one that has taken the pods back from a withdrawn version.
    pub fn follows_withdrawal(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.rollback.is_some() && version.sequence.is_none())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.version.as_ref().is_some_and(|version| !version.withdrawn.is_empty())
    }

    pub fn stored_copy_warning(&self) -> Option<&'static str> {
        (self.now.stored_copy == Some(StoredCopy::Differs))
            .then_some("the stored copy, which new pods boot from, differs from what is wanted")
    }

    pub fn unsaved_warning(&self) -> Option<String> {
        let versions = count(self.now.unsaved_versions, "version");
        (self.now.unsaved_versions > 0)
            .then(|| format!("{versions} could not be stored yet, so a rollback may fail: run `decocast doctor`"))
    }
}

impl State {
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Failing | Self::Stale)
    }
}

/// A deploy as it reads in a sentence.
pub(super) fn deploy_words(commit: &str) -> String {
    match commit {
        "" => "the deploy of the inline content".into(),
        commit => format!("the deploy of {}", commit.chars().take(12).collect::<String>()),
    }
}

impl PendingDeploy {
    pub fn words(&self) -> String {
        deploy_words(&self.commit)
    }
}
