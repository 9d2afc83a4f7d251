//! Putting entries together from their records.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use prost::Message;

use super::{Action, Entry, Filter, Item, Outcome, Scope, Source};
use crate::{
    domain::time::Millis,
    nats::{
        Connection,
        stores::activity::{ActivityLog, Extent},
    },
    ops::OpsError,
    wire::proto::{ActivityRecord, ChangeRecord},
};

/// About how many bytes of records a long-running reader keeps, which is over 100,000 of them. Beyond that, the oldest
/// go.
const ROOM: usize = 64 << 20;
/// The same limit for a one-off reading. It is higher, since that memory is soon freed.
const ROOM_OF_ONE_READING: usize = 512 << 20;
/// About how many bytes a record, an item or a scope takes beside its text.
const OVERHEAD: usize = 160;
/// Somebody else's replay of a letter may have ended up to this long before an entry asked for the same replay. An
/// older result belongs to another event, whose sequence a recreated stream has given out again.
const RESULT_PRECEDES_BY: Duration = Duration::from_secs(600);

/// The records that have been read so far. Each is read from NATS once.
pub struct Journal {
    room: usize,
    since: Option<Millis>,
    read: Extent,
    /// The sequence of the last change that was read from the publish stream, where release 0.2 recorded them.
    read_of_0_2: u64,
    records: VecDeque<(Millis, ActivityRecord)>,
    kept: usize,
    /// True once the oldest records have been dropped to bound the memory.
    pub is_cut: bool,
}

/// An event in one cluster: its site, cluster, sequence and replay.
type Run<'a> = (&'a str, &'a str, u64, u32);

fn run(item: &Item) -> Option<Run<'_>> {
    Some((&item.site, &item.cluster, item.sequence?, item.replay))
}

/// The entries that match, the newest first, and whether older ones had to be left out.
pub async fn read(connection: &Connection, filter: &Filter) -> Result<(Vec<Entry>, bool), OpsError> {
    // Reading starts a day early. Otherwise the end of an entry that began just before `since` would pass for a later
    // entry.
    let since = filter.since.map(|since| Millis(since.0 - Duration::from_hours(24).as_millis() as i64));
    let mut journal = Journal::new(ROOM_OF_ONE_READING, since);
    journal.update(connection).await?;
    Ok((journal.entries().into_iter().filter(|entry| filter.includes(entry)).collect(), journal.is_cut))
}

impl Default for Journal {
    fn default() -> Self {
        Self::new(ROOM, None)
    }
}

impl Journal {
    fn new(room: usize, since: Option<Millis>) -> Self {
        Self { room, since, read: Extent::default(), read_of_0_2: 0, records: VecDeque::new(), kept: 0, is_cut: false }
    }

    /// Reads the new records, and says whether there were any.
    pub async fn update(&mut self, connection: &Connection) -> Result<bool, OpsError> {
        let log = ActivityLog::new(connection);
        let (extent, before) = (log.extent().await?.unwrap_or_default(), (self.read, self.read_of_0_2));
        if extent.created != self.read.created || extent.last < self.read.last {
            *self = Self { read: Extent { last: 0, ..extent }, ..Self::new(self.room, self.since) };
        }
        while let Some(message) = log.next_of_0_2(self.read_of_0_2).await? {
            self.read_of_0_2 = message.sequence;
            message.change_of_0_2().into_iter().for_each(|change| self.keep(message.time, of_0_2(change)));
        }
        if extent.last > self.read.last {
            log.read(None, (self.read.last, extent.last), self.since, |message| {
                self.read.last = message.sequence;
                message.activity().into_iter().for_each(|record| self.keep(message.time, record));
            })
            .await?;
            self.read.last = self.read.last.max(extent.last);
        }
        Ok(before != (self.read, self.read_of_0_2))
    }

    fn keep(&mut self, time: Millis, record: ActivityRecord) {
        let weight =
            |record: &ActivityRecord| record.encoded_len() + OVERHEAD * (1 + record.items.len() + record.scopes.len());
        self.kept += weight(&record);
        self.records.push_back((time, record));
        while self.kept > self.room
            && let Some((_, oldest)) = self.records.pop_front()
        {
            (self.kept, self.is_cut) = (self.kept - weight(&oldest), true);
        }
    }

    fn of_action(&self, action: Action) -> impl Iterator<Item = &(Millis, ActivityRecord)> {
        self.records.iter().filter(move |(_, record)| record.action == <&str>::from(action))
    }

    /// Why workers have closed letters, each as an entry with one item.
    pub fn closings(&self) -> Vec<Entry> {
        merged(self.of_action(Action::LetterClosed))
    }

    /// The entries with the workers' results filled in, the newest first.
    pub fn entries(&self) -> Vec<Entry> {
        let is_entry = |record: &ActivityRecord| {
            !matches!(record.action.parse(), Ok(Action::Result | Action::LetterClosed | Action::SignedOut))
        };
        let mut entries = merged(self.records.iter().filter(|(_, record)| is_entry(record)));
        let mut results = HashMap::<Run<'_>, Vec<_>>::new();
        for (time, record) in self.of_action(Action::Result) {
            for (run, item) in record.items.iter().filter_map(|item| Some((run(item)?, item))) {
                results.entry(run).or_default().push((*time, &record.id, item));
            }
        }
        let mut asked_for = HashSet::new();
        for entry in &mut entries {
            let is_recent = |time: Millis| time + RESULT_PRECEDES_BY >= entry.time.into();
            for item in entry.items.iter_mut().filter(|it| !matches!(it.outcome(), Outcome::Failed | Outcome::NoEffect))
            {
                let of_run = run(item).and_then(|run| results.get(&run)?.iter().find(|(time, ..)| is_recent(*time)));
                if let Some((id, result)) = of_run.map(|(_, id, result)| (*id, (*result).clone())) {
                    asked_for.insert(id);
                    *item = Item { letter: item.letter, ..result };
                }
            }
        }
        let unasked = self.of_action(Action::Result).filter(|(_, record)| !asked_for.contains(&record.id));
        entries.extend(merged(unasked.filter_map(of_a_program).collect::<Vec<_>>().iter()));
        entries.sort_by_key(|entry| entry.time);
        entries.into_iter().rev().map(Entry::concluded).collect()
    }
}

/// Merges the records that share an id into one entry. The entries are in the order of their first records.
fn merged<'a>(records: impl Iterator<Item = &'a (Millis, ActivityRecord)>) -> Vec<Entry> {
    let (mut entries, mut places, mut item_places) = (Vec::<Entry>::new(), HashMap::new(), HashMap::new());
    for (time, record) in records {
        let place = *places.entry(&record.id).or_insert(entries.len());
        if place == entries.len() {
            let ActivityRecord { id, action, author, note, source, cluster, .. } = record.clone();
            entries.push(Entry { id, time: (*time).into(), action, author, note, source, cluster, ..Entry::default() });
        }
        let entry = &mut entries[place];
        // The write of a beginning can time out, and still be stored after the record of the end.
        let is_late = record.outcome() == Outcome::Unspecified && entry.outcome != Outcome::Unspecified;
        if !is_late {
            (entry.outcome, entry.message) = (record.outcome(), record.message.clone());
            entry.detail.clone_from(&record.detail);
        }
        entry.scopes.extend(record.scopes.iter().cloned());
        for item in &record.items {
            let at = *item_places.entry((place, &item.site, &item.cluster, item.letter)).or_insert(entry.items.len());
            match entry.items.get_mut(at) {
                Some(earlier) if !is_late => earlier.clone_from(item),
                Some(_) => {}
                None => entry.items.push(item.clone()),
            }
        }
    }
    entries
}

/// Makes an entry of a result that no recorded request accounts for, such as that of the admin's rollback. A rollback's
/// results in all clusters get the same id, and so become one entry.
fn of_a_program((time, record): &(Millis, ActivityRecord)) -> Option<(Millis, ActivityRecord)> {
    let action: Action = record.detail.parse().ok()?;
    let id = if matches!(action, Action::Rollback | Action::ThroughHold) {
        record.id.rsplit(':').next()?
    } else {
        &record.id
    };
    let ActivityRecord { author, note, items, outcome, .. } = record.clone();
    let bare = ActivityRecord::new(&format!("{action}-{id}"), action, Source::Program, &[]);
    Some((*time, ActivityRecord { author, note, items, outcome, ..bare }))
}

/// Converts a change that release 0.2 recorded. Such a change has no outcome, and no site for a letter. Only its
/// summary shows that a replay was forced, or where a rollback led.
fn of_0_2(ChangeRecord { id, author, action, summary, note, letters, target }: ChangeRecord) -> ActivityRecord {
    let scopes: Vec<Scope> = target.parse().into_iter().collect();
    let items = letters.into_iter().map(|letter| Item { letter: Some(letter), ..Item::default() }).collect();
    let bare = ActivityRecord::new(&id, Action::Hold, Source::Console, &scopes);
    let action = if summary.ends_with("past the guard") { Action::Force.to_string() } else { action };
    let detail = summary.split_once(" back ").map(|(_, to)| to.into()).unwrap_or_default();
    ActivityRecord { action, author, note, detail, items, ..bare }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(id: &str, action: Action, outcome: Outcome, item: Outcome) -> ActivityRecord {
        let item = Item { site: "a/b".into(), sequence: Some(7), replay: 1, ..Item::default() }.ended(item, "");
        ActivityRecord {
            outcome: outcome.into(),
            items: vec![item],
            ..ActivityRecord::new(id, action, Source::Command, &[])
        }
    }

    fn outcomes(journal: &Journal) -> Vec<Outcome> {
        journal.entries().iter().map(|entry| entry.outcome).collect()
    }

    #[test]
    fn a_late_beginning_undoes_no_end_and_a_result_from_long_before_ends_no_entry() {
        let mut journal = Journal::default();
        journal.keep(Millis(0), record("old", Action::Result, Outcome::Done, Outcome::Done));
        journal.keep(Millis(1_000_000), record("a", Action::Replay, Outcome::Done, Outcome::Pending));
        journal.keep(Millis(1_000_001), record("a", Action::Replay, Outcome::Unspecified, Outcome::Unspecified));
        assert_eq!(outcomes(&journal), [Outcome::Pending]);
        journal.keep(Millis(1_000_002), record("new", Action::Result, Outcome::Done, Outcome::Failed));
        assert_eq!(outcomes(&journal), [Outcome::Failed]);
    }

    #[test]
    fn long_notes_count_against_the_room_and_the_oldest_entries_go() {
        let mut journal = Journal::new(10_000, None);
        for id in 0..10 {
            let bare = ActivityRecord::new(&id.to_string(), Action::Hold, Source::Command, &[]);
            journal.keep(Millis(id), ActivityRecord { note: "x".repeat(4000), ..bare });
        }
        let ids: Vec<String> = journal.entries().into_iter().map(|entry| entry.id).collect();
        assert_eq!((ids, journal.is_cut), (vec!["9".into(), "8".into()], true));
    }
}
