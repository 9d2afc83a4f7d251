//! The rows of a history: one for each version, and one for each publish that made no version.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    HistoryFilter,
    present::Facts,
    row::{Row, State},
};
use crate::domain::{time::Millis, versions::version::Version};

/// The versions that a cluster has saved, by number.
type Log = BTreeMap<u64, Version>;

/// The rows of all these places, the newest first.
pub fn rows<'a>(places: impl Iterator<Item = (Facts<'a>, Option<&'a Log>)>, filter: &HistoryFilter) -> Vec<Row> {
    let each = places.flat_map(|(facts, log)| of_place(facts, log));
    let mut dated: Vec<(Millis, Row)> = each.filter(|(_, row)| filter.includes(row)).collect();
    // The sort is stable, so rows of one date keep the order that their place gave them.
    dated.sort_by_key(|(date, _)| Reverse(*date));
    dated.into_iter().map(|(_, row)| row).collect()
}

/// One place's rows, the newest first, each with the date by which it is sorted.
fn of_place(facts: Facts<'_>, log: Option<&Log>) -> Vec<(Millis, Row)> {
    let mut rows: Vec<Row> = facts.read.results.iter().cloned().map(Row::of_result).collect();
    let results = rows.len();
    for version in versions(facts, log) {
        match rows.get_mut(..results).and_then(|results| run_that_made(version, results)) {
            Some(row) => (row.version, row.time) = (Some(version.into()), Some(version.at.into())),
            None => rows.push(Row::of_version(facts.place, version)),
        }
    }
    let (last_delivered, epoch) = (facts.last_delivered(), rows.iter().map(|row| row.result.epoch).max());
    for row in &mut rows {
        row.last_delivered.clone_from(&last_delivered);
        if Some(row.result.epoch) < epoch {
            row.name_by_revision();
        }
    }
    let mut dated = newest_first(rows);
    let Some(now) = facts.standing() else { return dated };
    if let Some(newest) = facts.newest().filter(|newest| newest.has_arrived) {
        // Only the last run of a publish and its replays is marked as live.
        let is_live = |row: &Row| match newest.order() {
            Some(order) => row.result.rank().order == order,
            None => row.version.as_ref().is_some_and(|version| version.number == newest.version.number),
        };
        if let Some((_, row)) = dated.iter_mut().find(|(_, row)| is_live(row)) {
            row.live = true;
        }
    }
    match dated.first_mut() {
        Some((_, newest)) => newest.now = now,
        None if now.state == Some(State::NoVersion) => {}
        None => dated.push((Millis::default(), Row { now, ..Row::blank(facts.place) })),
    }
    dated
}

/// All of a place's versions, oldest first. A saved entry knows more than the record does, and so replaces the
/// record's.
fn versions<'a>(facts: Facts<'a>, log: Option<&'a Log>) -> impl Iterator<Item = &'a Version> {
    let unsaved = facts.read.record.iter().flat_map(|record| &record.versions.unsaved);
    let known = facts.newest().map(|newest| &newest.version).into_iter().chain(unsaved);
    let by_number: BTreeMap<u64, &Version> =
        known.chain(log.into_iter().flat_map(Log::values)).map(|version| (version.number, version)).collect();
    by_number.into_values()
}

/// Finds the run that made `version`. That may be a forced replay, if the publish itself was refused. `results` must be
/// in the order of their ranks.
fn run_that_made<'a>(version: &Version, results: &'a mut [Row]) -> Option<&'a mut Row> {
    let order = version.publish.as_ref()?.order;
    let first = results.partition_point(|row| row.result.rank().order < order);
    let runs = results.iter_mut().skip(first).take_while(|row| row.result.rank().order == order);
    let had_ended = |row: &Row| row.result.finished_at.is_some_and(|at| Millis::from(at) < version.at);
    runs.filter(|row| row.version.is_none()).reduce(|earlier, later| if had_ended(earlier) { later } else { earlier })
}

/// Publishes keep the order of their sequences, though a later one may have been stored before an earlier one became a
/// version. Deploys go between them by their times.
fn newest_first(rows: Vec<Row>) -> Vec<(Millis, Row)> {
    let time = |row: &Row| row.time.map(Millis::from).unwrap_or_default();
    let (mut publishes, deploys): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row.result.sequence > 0);
    publishes.sort_by_key(|row| row.result.rank());
    let publishes = publishes.into_iter().scan(Millis::default(), |latest, row| {
        *latest = time(&row).max(*latest);
        Some((*latest, row))
    });
    let mut dated: Vec<(Millis, Row)> = publishes.chain(deploys.into_iter().map(|row| (time(&row), row))).collect();
    dated.sort_by_key(|(date, row)| (*date, row.result.sequence > 0));
    dated.reverse();
    dated
}
