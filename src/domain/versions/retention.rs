//! Which of a target's stored versions and contents may go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{stack::stack, version::Version};
use crate::domain::{record::Record, time::Millis};

/// How many of a living site's latest versions are kept at any age.
const LATEST_KEPT: usize = 20;
/// The most versions of a target that a cluster keeps, however young they are.
pub const MOST_KEPT: usize = 4096;
/// Content is stored before a log or a record names it, so it is no orphan until it has been there this long.
const ORPHAN_AFTER: Duration = Duration::from_secs(600);

/// All that the store of versions has of one target. Each list is in the order of storing.
#[derive(Clone, Debug, Default)]
pub struct Shelf {
    /// Each cluster's log of versions, by the cluster's name.
    pub logs: BTreeMap<String, Vec<Entry>>,
    pub contents: Vec<StoredContent>,
    pub parts: Vec<StoredPart>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub sequence: u64,
    pub stored_at: Millis,
    /// `None` says that the cluster no longer had the target.
    pub version: Option<Version>,
}

#[derive(Clone, Debug)]
pub struct StoredContent {
    pub sequence: u64,
    pub stored_at: Millis,
    pub revision: String,
    /// The revision that this content is a delta on.
    pub base: Option<String>,
    /// Names the content's parts, if it has any.
    pub upload: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StoredPart {
    pub sequence: u64,
    pub stored_at: Millis,
    pub upload: String,
}

/// Why versions are to go.
#[derive(Clone, Copy, Debug)]
pub enum Limit<'a> {
    /// This cluster keeps a version for this long after it was last wanted. Other clusters prune their own logs.
    Age { cluster: &'a str, keep: Duration },
    /// The store is running out of room, so the versions that any cluster made up to this time go.
    Room { made_by: Millis },
}

#[derive(Debug, Default, PartialEq)]
pub struct Pruning {
    /// The sequences of the messages to remove, in an order that leaves the rest readable if the removal stops
    /// part-way.
    pub remove: Vec<u64>,
    /// The cluster no longer has the target, and its log has yet to say so.
    pub notes_gone: bool,
}

/// `records` has the record of each cluster that still has the target.
pub fn prune(shelf: &Shelf, records: &BTreeMap<String, Record>, limit: Limit<'_>, now: Millis) -> Pruning {
    let mut pruning = Pruning::default();
    let mut needed: BTreeSet<&str> = records.values().flat_map(named_by).collect();
    let mut released = BTreeSet::new();
    for (cluster, log) in &shelf.logs {
        let record = records.get(cluster);
        let kept = kept_numbers(log, record, cluster, limit, now);
        let listed = listed_numbers(log, &kept);
        for (index, entry) in log.iter().enumerate() {
            let stays = match &entry.version {
                Some(version) if kept.contains(&version.number) => {
                    needed.insert(&version.revision);
                    true
                }
                Some(version) => {
                    released.insert(version.revision.as_str());
                    listed.contains(&version.number)
                }
                None => index + 1 == log.len() && !kept.is_empty(),
            };
            pruning.remove.extend((!stays).then_some(entry.sequence));
        }
        pruning.notes_gone |= matches!(limit, Limit::Age { cluster: own, .. } if own == cluster)
            && record.is_none()
            && log.last().is_some_and(|entry| entry.version.is_some());
    }
    pruning.remove.extend(unneeded_contents(shelf, needed, released, now));
    pruning
}

/// The revisions of the contents that a record needs, whether or not a log has them.
fn named_by(record: &Record) -> impl Iterator<Item = &str> {
    let versions = record.newest_version().into_iter().chain(&record.versions.unsaved).map(|it| &it.revision);
    let undone = record.versions.undone.iter().flat_map(|it| [&it.restored.revision, &it.undone.revision]);
    versions.chain(undone).chain(record.gate.holds.kept.as_ref().map(|event| &event.revision)).map(String::as_str)
}

fn kept_numbers(log: &[Entry], record: Option<&Record>, cluster: &str, limit: Limit<'_>, now: Millis) -> BTreeSet<u64> {
    let saved: Vec<Version> = log.iter().filter_map(|entry| entry.version.clone()).collect();
    let last_appended = saved.last().map(|version| version.number);
    let versions = record.unwrap_or(&Record::default()).all_versions(saved);
    let gone_at = log.last().filter(|entry| entry.version.is_none() && record.is_none()).map(|entry| entry.stored_at);

    let mut kept = BTreeSet::new();
    let mut wanted_until = gone_at.unwrap_or(now);
    for (newer, version) in versions.iter().rev().enumerate() {
        let stays = match limit {
            Limit::Age { cluster: own, .. } if own != cluster => true,
            Limit::Age { .. } if record.is_some() && newer < LATEST_KEPT => true,
            Limit::Age { keep, .. } => newer < MOST_KEPT && now.since(wanted_until) < keep,
            Limit::Room { made_by } => version.at > made_by,
        };
        kept.extend(stays.then_some(version.number));
        wanted_until = version.at;
    }
    if let Some(record) = record {
        kept.extend(down_to_rollback(&versions));
        // A saver makes the next delta on the content that it appended last.
        kept.extend(last_appended.filter(|_| !record.versions.unsaved.is_empty()));
    }
    kept
}

/// The versions whose entries stay, with or without their contents: all since the oldest that is `kept`. A rollback's
/// target can be far older than the rest, and across a gap in the log it would seem to have been wanted all that time.
fn listed_numbers(log: &[Entry], kept: &BTreeSet<u64>) -> BTreeSet<u64> {
    let Some(oldest) = kept.first() else { return BTreeSet::new() };
    let numbers: BTreeSet<u64> = log.iter().filter_map(|entry| Some(entry.version.as_ref()?.number)).collect();
    numbers.range(oldest..).rev().take(MOST_KEPT).copied().collect()
}

/// The numbers of the wanted version, of the one that a rollback would restore, and of those that link the two.
fn down_to_rollback(versions: &[Version]) -> Vec<u64> {
    let stack = stack(versions);
    let is_wanted =
        |version: &Version| stack.first().is_some_and(|top| top.has_content(&version.revision, version.value));
    let equal = stack.iter().take_while(|version| is_wanted(version)).count();
    stack.iter().take(equal + 1).map(|version| version.number).collect()
}

/// The sequences of the contents and parts to remove. A delta comes before its base, and parts come last. `released`
/// has the revisions of the versions that are not kept.
fn unneeded_contents<'a>(
    shelf: &'a Shelf,
    needed: BTreeSet<&'a str>,
    mut released: BTreeSet<&'a str>,
    now: Millis,
) -> Vec<u64> {
    let bases: BTreeMap<&str, &str> =
        shelf.contents.iter().filter_map(|it| Some((it.revision.as_str(), it.base.as_deref()?))).collect();
    // A base needs no grace as new content: it was stored long enough ago to be named, and may have stayed only for the
    // sake of its deltas.
    released.extend(bases.values());
    let is_new = |stored_at: Millis| now.since(stored_at) < ORPHAN_AFTER;
    let awaiting_a_name = shelf.contents.iter().filter(|it| is_new(it.stored_at) && !released.contains(&*it.revision));

    let mut staying = BTreeSet::new();
    for revision in needed.into_iter().chain(awaiting_a_name.map(|it| it.revision.as_str())) {
        let mut next = Some(revision);
        while let Some(revision) = next.filter(|revision| staying.insert(*revision)) {
            next = bases.get(revision).copied();
        }
    }
    let stays = |content: &StoredContent| staying.contains(content.revision.as_str());
    let uploads: BTreeMap<&str, bool> =
        shelf.contents.iter().filter_map(|it| Some((it.upload.as_deref()?, stays(it)))).collect();
    let part_stays = |part: &StoredPart| uploads.get(part.upload.as_str()).copied().unwrap_or(is_new(part.stored_at));
    let contents = shelf.contents.iter().rev().filter(|it| !stays(it)).map(|it| it.sequence);
    contents.chain(shelf.parts.iter().filter(|it| !part_stays(it)).map(|it| it.sequence)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        event::Event,
        versions::{
            Undone,
            version::{ContentAddress, VersionCause},
        },
    };

    const DAY: i64 = 86_400_000;
    const NOW: Millis = Millis(1000 * DAY);
    const BY_AGE: Limit<'_> = Limit::Age { cluster: "eks", keep: Duration::from_secs(90 * 86_400) };
    const FOR_ROOM: Limit<'_> = Limit::Room { made_by: NOW };
    /// The content of version `n` has the sequence `CONTENT + n`. Its entry in the first log has the sequence `n`.
    const CONTENT: u64 = 10_000;

    fn version(number: u64, days_ago: i64) -> Version {
        Version {
            number,
            below: number.checked_sub(1),
            cause: VersionCause::Deploy,
            at: Millis(NOW.0 - days_ago * DAY),
            revision: format!("r{number}"),
            value: None,
            commit: String::new(),
            changed_blocks: None,
            publish: None,
            is_proven: false,
            withdrawn: None,
            withdrawal: None,
        }
    }

    /// A site that lives in eks, and has had a version each of these many days ago.
    struct Site(Shelf, BTreeMap<String, Record>);

    impl Site {
        fn new(days_ago: impl IntoIterator<Item = i64>) -> Self {
            let mut site = Self(Shelf::default(), BTreeMap::from([("eks".into(), Record::default())]));
            for (number, days_ago) in (1..).zip(days_ago) {
                let version = version(number, days_ago);
                site.store(number, version.at);
                site.log("eks").push(Entry { sequence: number, stored_at: version.at, version: Some(version) });
            }
            site
        }

        fn store(&mut self, number: u64, stored_at: Millis) {
            let (sequence, revision) = (CONTENT + number, format!("r{number}"));
            self.0.contents.push(StoredContent { sequence, stored_at, revision, base: None, upload: None });
        }

        fn log(&mut self, cluster: &str) -> &mut Vec<Entry> {
            self.0.logs.entry(cluster.into()).or_default()
        }

        fn version(&mut self, number: usize) -> &mut Version {
            self.log("eks")[number - 1].version.as_mut().unwrap()
        }

        fn record(&mut self) -> &mut Record {
            self.1.get_mut("eks").unwrap()
        }

        fn delete(&mut self, days_ago: i64) {
            self.1.clear();
            self.log("eks").push(Entry { sequence: 99, stored_at: Millis(NOW.0 - days_ago * DAY), version: None });
        }

        fn trail_in_gke(&mut self) {
            self.1.insert("gke".into(), Record::default());
            self.log("gke").push(Entry { sequence: 98, stored_at: NOW, version: Some(version(1, 200)) });
        }
    }

    type Case = (&'static str, Vec<i64>, fn(&mut Site), &'static [u64], &'static [u64]);

    fn check(limit: Limit<'_>, cases: Vec<Case>) {
        for (name, days_ago, change, entries, contents) in cases {
            let mut site = Site::new(days_ago);
            change(&mut site);
            let expected: Vec<u64> = entries.iter().copied().chain(contents.iter().map(|n| CONTENT + n)).collect();
            assert_eq!(prune(&site.0, &site.1, limit, NOW).remove, expected, "{name}");
        }
    }

    #[test]
    fn a_version_goes_once_it_has_not_been_wanted_for_long_enough() {
        let after = |old: &[i64]| [old, &[10; 20]].concat();
        check(
            BY_AGE,
            vec![
                ("the latest 20 stay at any age", vec![200; 22], |_| {}, &[1, 2], &[2, 1]),
                ("age counts from the next version", after(&[300, 200, 80]), |_| {}, &[1], &[1]),
                ("a deleted site's last version stays", vec![300, 200], |it| it.delete(89), &[1], &[1]),
                ("a deleted site goes in the end", vec![300, 200], |it| it.delete(91), &[1, 2, 99], &[2, 1]),
                ("another cluster's log keeps its content", vec![200; 22], Site::trail_in_gke, &[1, 2], &[2]),
                ("the way back stays, with no gap", vec![200; 23], |it| it.version(23).below = Some(1), &[], &[3, 2]),
                ("a log has a bound", vec![1; MOST_KEPT + 1], |_| {}, &[1], &[1]),
            ],
        );
    }

    #[test]
    fn when_room_runs_out_only_what_is_needed_stays() {
        fn address(number: u64) -> ContentAddress {
            ContentAddress { revision: format!("r{number}"), event: None }
        }
        let undo = |it: &mut Site| {
            let undone = Undone { restored: address(1), undone: address(2), author: "".into(), note: "".into() };
            it.record().versions.undone.push(undone);
        };
        let hold = |it: &mut Site| {
            it.record().gate.holds.kept = Some(Box::new(Event { revision: "r2".into(), ..Event::default() }));
        };
        let publish_again = |it: &mut Site| {
            it.record().versions.unsaved.push(Version { revision: "r1".into(), ..version(5, 0) });
        };
        let chain = |it: &mut Site| {
            (it.0.contents[3].base, it.0.contents[1].base) = (Some("r2".into()), Some("r1".into()));
        };
        check(
            FOR_ROOM,
            vec![
                ("the wanted one and the next stay", vec![0; 4], |_| {}, &[1, 2], &[2, 1]),
                ("the next is other content", vec![0; 4], |it| it.version(3).revision = "r4".into(), &[1], &[1]),
                ("a trailing cluster's wanted one stays", vec![0; 4], Site::trail_in_gke, &[1, 2], &[2]),
                ("the bases of a delta stay", vec![0; 4], chain, &[1, 2], &[]),
                ("what the guard remembers stays", vec![0; 4], undo, &[1, 2], &[]),
                ("what is kept for a hold stays", vec![0; 4], hold, &[1, 2], &[1]),
                ("what is unsaved stays", vec![0; 4], publish_again, &[1, 2, 3], &[3, 2]),
                ("a deleted site has nothing that is wanted", vec![0; 2], |it| it.delete(0), &[1, 2, 99], &[2, 1]),
            ],
        );
        let made_by = Millis(NOW.0 - 4 * DAY);
        check(Limit::Room { made_by }, vec![("the oldest go first", vec![5, 4, 3, 2, 1], |_| {}, &[1, 2], &[2, 1])]);
    }

    #[test]
    fn orphans_go_once_no_saver_can_be_about_to_name_them() {
        fn part(site: &mut Site, number: u64, stored_at: Millis) {
            site.0.parts.push(StoredPart { sequence: CONTENT + number, stored_at, upload: "u".into() });
        }
        let in_parts = |it: &mut Site| {
            it.0.contents[0].upload = Some("u".into());
            part(it, 7, Millis(0));
        };
        check(
            BY_AGE,
            vec![
                ("new content", vec![1], |it| it.store(7, NOW), &[], &[]),
                ("old content", vec![1], |it| it.store(7, Millis(0)), &[], &[7]),
                ("a new part", vec![1], |it| part(it, 7, NOW), &[], &[]),
                ("an old part", vec![1], |it| part(it, 7, Millis(0)), &[], &[7]),
                ("a part of content that stays", vec![1], in_parts, &[], &[]),
                ("a part of content that goes", vec![200; 21], in_parts, &[1], &[1, 7]),
            ],
        );
    }

    #[test]
    fn a_log_is_told_once_that_its_target_is_gone() {
        let mut site = Site::new([200]);
        assert_eq!(prune(&site.0, &site.1, BY_AGE, NOW), Pruning::default());
        site.1.clear();
        assert_eq!(prune(&site.0, &site.1, BY_AGE, NOW), Pruning { remove: vec![], notes_gone: true });
        site.delete(0);
        assert_eq!(prune(&site.0, &site.1, BY_AGE, NOW), Pruning::default());
    }
}
