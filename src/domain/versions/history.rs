//! Turning the publishes from before a record was migrated into the versions under its first one.

use super::{
    Undone,
    stack::{Placement, stack},
    version::{Publication, Version, VersionCause},
};
use crate::domain::record::Record;

/// Numbers the `delivered` publishes that came before all of `record`'s own versions, and gives them oldest first.
///
/// Each number is the time at which the publish was stored, so that every worker comes to the same one.
pub fn earlier_versions(mut delivered: Vec<Version>, record: &Record) -> Vec<Version> {
    let order = |version: &Version| version.publish.as_ref().map(|publish| publish.order);
    let own = record.all_versions(Vec::new());
    let first_own = own.iter().filter_map(order).min();
    delivered.retain(|version| first_own.is_none() || order(version) < first_own);
    delivered.sort_by_key(order);
    delivered.dedup_by_key(|version| order(version));
    let mut next = own.first().map_or(u64::MAX, |version| version.number);
    for version in delivered.iter_mut().rev() {
        version.number = u64::try_from(version.at.0).unwrap_or(0).min(next.saturating_sub(1));
        next = version.number;
    }
    delivered.retain(|version| version.number > 0);
    delivered
}

/// The number of the version that `version` lies on, if it follows the `earlier` ones. A rollback pops them.
pub fn below(version: &Version, earlier: &[Version]) -> Option<u64> {
    let is_restored = |other: &&Version| other.has_content(&version.revision, version.value);
    let restored = (version.cause == VersionCause::Rollback).then(|| stack(earlier).into_iter().find(is_restored));
    let placement = restored.flatten().map_or(Placement::OnTop, |restored| Placement::Above(restored.below));
    placement.below(version, earlier.last())
}

impl Record {
    /// Puts the record's own versions on top of the `earlier` ones, which have been saved. `valued` has those of the
    /// record's own that lacked a value, with that value.
    pub fn link_to_history(&mut self, earlier: &[Version], valued: &[Version]) {
        if !std::mem::take(&mut self.versions.lacks_history) {
            return;
        }
        self.versions.equal_copy = None;
        for version in self.versions.unsaved.iter_mut().chain(self.head.as_mut().map(|head| &mut head.version)) {
            if let Some(valued) = valued.iter().find(|valued| valued.number == version.number) {
                version.learn_from(valued);
            }
            version.below = version.below.or_else(|| below(version, earlier));
        }
        // The earlier release did not remember what its rollback undid, and the guard must until other content comes.
        if let ([own], Some(undone)) = (self.versions.unsaved.as_slice(), earlier.last())
            && let Some(Publication { author, note, rollback: Some(_), .. }) = own.publish.clone()
            && self.versions.undone.is_empty()
            && !own.has_content(&undone.revision, undone.value)
        {
            self.versions.undone.push(Undone { restored: own.address(), undone: undone.address(), author, note });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{event::Event, time::Millis};

    fn publish(sequence: u64, stored_at: i64, revision: &str) -> Version {
        let mut event = Event { published_at: Millis(stored_at), revision: revision.into(), ..Event::default() };
        event.rank.order.sequence = sequence;
        Version::of(&event)
    }

    fn migrated(version: Version) -> Record {
        let mut record = Record::default();
        record.versions.lacks_history = true;
        record.versions.unsaved.push(Version { number: 50, ..version });
        record
    }

    #[test]
    fn publishes_before_the_records_own_get_rising_numbers_even_within_a_millisecond() {
        let delivered = [(3, 50), (1, 10), (2, 50), (1, 10), (4, 50), (5, 60)];
        let delivered = delivered.map(|(sequence, stored_at)| publish(sequence, stored_at, "a"));
        let earlier = earlier_versions(delivered.into(), &migrated(publish(4, 50, "a")));
        assert_eq!(earlier.iter().map(|version| version.number).collect::<Vec<_>>(), [10, 48, 49]);
    }

    #[test]
    fn the_guard_learns_what_a_migrated_rollback_undid() {
        let mut rollback = publish(3, 50, "good");
        rollback.publish.as_mut().unwrap().rollback = Some(Default::default());
        for (own, expected) in [(rollback, &["bad"][..]), (publish(3, 50, "good"), &[])] {
            let mut record = migrated(own);
            record.link_to_history(&[publish(1, 10, "good"), publish(2, 20, "bad")], &[]);
            assert_eq!(record.versions.undone.iter().map(|it| &it.undone.revision).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_rollback_pops_and_an_equal_publish_takes_the_tops_place() {
        // Each letter is a publish of that content, a capital is a rollback to it, and the last is the record's own.
        for (story, expected) in [("abc", "cba"), ("abb", "ba"), ("abcB", "ba"), ("abAc", "ca"), ("abX", "xba")] {
            let mut versions = Vec::new();
            for (number, letter) in (1..).zip(story.chars()) {
                let cause = if letter.is_uppercase() { VersionCause::Rollback } else { VersionCause::Publish };
                let version = Version { number, cause, ..publish(number, 0, &letter.to_lowercase().to_string()) };
                versions.push(Version { below: below(&version, &versions), ..version });
            }
            let mut record = migrated(Version { below: None, ..versions.pop().unwrap() });
            record.link_to_history(&versions, &[]);
            let all = record.all_versions(versions);
            assert_eq!(stack(&all).iter().map(|it| it.revision.as_str()).collect::<String>(), expected, "{story}");
        }
    }
}
