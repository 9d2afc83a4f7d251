//! Choosing among a site's versions: what a name means, what a diff compares with, and what a rollback goes back to.
//!
//! These rules are pure. The TypeScript client has the same rules, and both run `tests/cases/versions.json`.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::naming::{Name, RevisionPrefix};
use crate::{
    domain::time::Millis,
    wire::proto::{Version, VersionCause},
};

/// A site's versions by cluster, each list with the newest first.
#[derive(Clone, Debug, Default)]
pub struct VersionLists(pub BTreeMap<String, Vec<Version>>);

/// A version in its cluster's list.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    pub cluster: &'a str,
    pub version: &'a Version,
    list: &'a [Version],
}

#[derive(Debug, PartialEq)]
pub enum NoChoice {
    NotFound,
    /// The prefix fits all of these revisions.
    Ambiguous(Vec<String>),
    /// The clusters have different content under the name. Each text says what one cluster has.
    Disagree(Vec<String>),
    /// No version under the newest has other content.
    NothingEarlier,
}

impl Version {
    /// Whether the two have the same content by value.
    pub fn is_equal_to(&self, other: &Self) -> bool {
        self.revision == other.revision || (!self.value.is_empty() && self.value == other.value)
    }

    pub fn at(&self) -> Millis {
        self.time.map(Into::into).unwrap_or_default()
    }

    fn fits(&self, name: &Name) -> bool {
        match name {
            Name::Sequence(sequence) => self.sequence == Some(*sequence),
            Name::Revision(prefix) => prefix.fits(&self.revision),
            Name::At(time) => self.at() <= Millis::from(*time),
        }
    }
}

impl<'a> Listed<'a> {
    fn newest_where(self, fits: impl Fn(&Version) -> bool) -> Option<Self> {
        self.list.iter().find(|version| fits(version)).map(|version| Self { version, ..self })
    }

    fn before(self) -> Option<Self> {
        self.newest_where(|other| other.number < self.version.number)
    }

    /// The next version down the stack. Its number must be lower, so that a damaged list cannot cause an endless loop.
    fn below(self) -> Option<Self> {
        self.newest_where(|other| other.number == self.version.below && other.number < self.version.number)
    }

    /// The sequence of the publish that brought this content before any rollback did.
    pub fn first_sequence(self) -> Option<u64> {
        let Version { number, revision, .. } = self.version;
        let is_origin = |other: &Version| {
            other.number <= *number && other.revision == *revision && other.cause() != VersionCause::Rollback
        };
        self.newest_where(is_origin)?.version.sequence
    }

    /// Whether this version comes after `other`, which is another cluster's. Times are the last resort, since a cluster
    /// that trails makes older content a version at a later time.
    fn leads(self, other: Self) -> bool {
        let order = |it: Self| it.version.sequence.map(|sequence| (it.version.epoch, sequence));
        let has_had = |one: Self, other: Self| one.list.iter().any(|version| version.is_equal_to(other.version));
        match (order(self).zip(order(other)), has_had(self, other), has_had(other, self)) {
            _ if self.version.is_equal_to(other.version) => false,
            (Some((own, others)), ..) => own > others,
            (None, own, others) if own != others => own,
            (None, ..) => self.version.at() > other.version.at(),
        }
    }
}

fn latest<'a>(candidates: impl Iterator<Item = Listed<'a>>) -> Option<Listed<'a>> {
    candidates.reduce(|so_far, next| if next.leads(so_far) { next } else { so_far })
}

impl VersionLists {
    /// Each cluster's newest version.
    pub fn tops(&self) -> impl Iterator<Item = Listed<'_>> {
        self.0.iter().filter_map(|(cluster, list)| Some(Listed { cluster, version: list.first()?, list }))
    }

    /// The newest version of the cluster that leads.
    pub fn newest(&self) -> Option<Listed<'_>> {
        latest(self.tops())
    }

    /// What each cluster has under `name` or, without one, as its newest version.
    fn in_each(&self, name: Option<&Name>) -> impl Iterator<Item = Listed<'_>> {
        self.tops().filter_map(move |top| top.newest_where(|version| name.is_none_or(|name| version.fits(name))))
    }

    pub fn find(&self, name: &Name) -> Result<Listed<'_>, NoChoice> {
        if let Name::Revision(prefix) = name {
            self.check_unique(prefix)?;
        }
        let mut found: Vec<Listed<'_>> = self.in_each(Some(name)).collect();
        // A recreated stream hands its sequences out again, and a cluster may not have come to the later use yet.
        let epoch = found.iter().map(|it| it.version.epoch).max();
        found.retain(|it| !matches!(name, Name::Sequence(_)) || Some(it.version.epoch) == epoch);
        let first = *found.first().ok_or(NoChoice::NotFound)?;
        if found.iter().all(|other| other.version.is_equal_to(first.version)) {
            return Ok(first);
        }
        let describe = |it: &Listed<'_>| format!("{} has {}", it.cluster, RevisionPrefix::of(&it.version.revision));
        Err(NoChoice::Disagree(found.iter().map(describe).collect()))
    }

    fn check_unique(&self, prefix: &RevisionPrefix) -> Result<(), NoChoice> {
        let revisions = self.0.values().flatten().map(|version| &version.revision);
        let fitting: BTreeSet<&String> = revisions.filter(|revision| prefix.fits(revision)).collect();
        if fitting.len() > 1 { Err(NoChoice::Ambiguous(fitting.into_iter().cloned().collect())) } else { Ok(()) }
    }

    /// The version with this name, or else the newest, and the version that a diff compares it with.
    pub fn with_baseline(&self, name: Option<&Name>) -> Result<(Listed<'_>, Option<Listed<'_>>), NoChoice> {
        let chosen = match name {
            Some(name) => self.find(name)?,
            None => self.newest().ok_or(NoChoice::NotFound)?,
        };
        let equal = self.in_each(name).filter(|other| other.version.is_equal_to(chosen.version));
        Ok((chosen, latest(equal.filter_map(Listed::before))))
    }

    /// What a publish that made no version is compared with: the newest version that came before it.
    pub fn baseline_of_publish(&self, sequence: u64, published_at: Millis) -> Option<Listed<'_>> {
        let is_earlier =
            |version: &Version| version.at() <= published_at || version.sequence.is_some_and(|other| other < sequence);
        latest(self.tops().filter_map(|top| top.newest_where(is_earlier)))
    }

    /// The version that a rollback restores when the user names none. Such a rollback undoes [`Self::newest`].
    pub fn previous(&self) -> Result<Listed<'_>, NoChoice> {
        let undone = self.newest().ok_or(NoChoice::NotFound)?.version;
        let first_other = |top| {
            std::iter::successors(Some(top), |above: &Listed<'_>| above.below())
                .find(|it| !it.version.is_equal_to(undone))
        };
        let equal = self.tops().filter(|top| top.version.is_equal_to(undone));
        latest(equal.filter_map(first_other)).ok_or(NoChoice::NothingEarlier)
    }
}
