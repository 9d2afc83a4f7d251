//! Keeping a status current. After the first reading, only what has changed is read again.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{
    Place, READS_AT_ONCE, Row, Scope, Status,
    backlog::{Backlog, Unfinished},
    index::Indexes,
    present::State,
    reader::{OpenLetters, Read, Reader},
};
use crate::{
    nats::{
        Connection, NatsError,
        stores::{
            letters::{LetterFilter, Letters},
            records::{ChangedRecords, Records},
            results::Results,
        },
    },
    ops::OpsError,
};

/// What is left over is taken in by the next update.
const MOST_RECORD_CHANGES: usize = 2000;
/// A record's removal and a waiting event's next attempt go unannounced, so troubled sites are read this often anyway.
const REREAD_TROUBLED: Duration = Duration::from_secs(30);

pub struct Tracker {
    connection: Connection,
    scope: Scope,
    /// It is dropped after a failure, since NATS may have lost its storage meanwhile.
    known: Option<Known>,
}

struct Known {
    /// The number of the NATS connection on which it was read.
    connection: u64,
    backlog: Backlog,
    indexes: Indexes,
    changed_records: ChangedRecords,
    letters: OpenLetters,
    letters_version: Option<(u64, u64)>,
    places: BTreeMap<Place, Read>,
    troubled_read_at: Instant,
}

impl Tracker {
    pub fn new(connection: &Connection, scope: Scope) -> Self {
        Self { connection: connection.clone(), scope, known: None }
    }

    /// Gives the places that may have changed since the last call.
    pub async fn update(&mut self) -> Result<BTreeSet<Place>, OpsError> {
        let (connection, scope, mut changed) = (&self.connection, &self.scope, BTreeSet::new());
        let (is_first, mut known) = match self.known.take() {
            Some(known) if known.connection == connection.number() => (false, known),
            outdated => {
                changed.extend(
                    outdated.into_iter().flat_map(|it| it.places.into_keys().chain(it.backlog.publishes.into_keys())),
                );
                (true, Known::nothing(connection).await?)
            }
        };
        // Read in this order, an event that ends meanwhile is still found: as pending, or by its result and its letter.
        let before = known.backlog.clone();
        known.backlog.update(connection, scope).await?;
        known.indexes.update(&Results::new(connection), scope, &mut changed).await?;
        known.update_letters(connection, scope, &mut changed).await?;
        if is_first {
            changed.extend(known.places_with_records(connection, scope).await?);
        } else {
            known.note_changed_records(&mut changed).await?;
        }
        changed.retain(|place| scope.includes(place));
        known.read(connection, scope, &changed).await?;
        if known.backlog != before {
            changed.extend(known.backlog.differences(&before));
        }
        self.known = Some(known);
        Ok(changed)
    }

    /// As of the last update that succeeded, and empty after one that failed.
    pub fn status(&self) -> Status {
        let Some(known) = &self.known else { return Status::default() };
        let places: BTreeSet<&Place> = known.places.keys().chain(known.backlog.publishes.keys()).collect();
        let mut rows: Vec<Row> = places.into_iter().flat_map(|place| known.rows(place)).collect();
        if self.scope.history {
            rows.sort_by_key(|row| Reverse(row.result.rank()));
        }
        let foreign = known.indexes.foreign.iter().map(|sequence| (*sequence, "no worker wrote it".into()));
        let unreadable = foreign.chain(known.places.values().flat_map(|read| read.unreadable.clone())).collect();
        Status { rows, unreadable }
    }
}

impl Known {
    async fn nothing(connection: &Connection) -> Result<Self, NatsError> {
        Ok(Self {
            connection: connection.number(),
            backlog: Backlog::default(),
            indexes: Indexes::default(),
            changed_records: ChangedRecords::from_now(connection).await?,
            letters: OpenLetters::new(),
            letters_version: None,
            places: BTreeMap::new(),
            troubled_read_at: Instant::now(),
        })
    }

    async fn update_letters(
        &mut self,
        connection: &Connection,
        scope: &Scope,
        changed: &mut BTreeSet<Place>,
    ) -> Result<(), NatsError> {
        let (letters, mut open) = (Letters::new(connection), OpenLetters::new());
        let version = Some(letters.version().await?);
        if std::mem::replace(&mut self.letters_version, version) == version {
            return Ok(());
        }
        let mut cursor =
            letters.index(LetterFilter { target: scope.target.as_ref(), ..LetterFilter::default() }).await?;
        while let Some(letter) = cursor.next().await? {
            let address = letters.address(&letter);
            let numbers = open.entry((address.target, address.cluster)).or_default();
            numbers.extend(letter.rank().map(|rank| (rank.order, letter.sequence)));
        }
        let places = open.keys().chain(self.letters.keys());
        changed.extend(places.filter(|place| open.get(*place) != self.letters.get(*place)).cloned());
        self.letters = open;
        Ok(())
    }

    /// A site that is held may have no result.
    async fn places_with_records(&self, connection: &Connection, scope: &Scope) -> Result<Vec<Place>, NatsError> {
        let mut places = Vec::new();
        for cluster in self.backlog.floors.keys() {
            let targets = match &scope.target {
                Some(target) => vec![target.clone()],
                None => Records::new(connection, cluster).targets().await?,
            };
            places.extend(targets.into_iter().map(|target| (target, cluster.clone())));
        }
        Ok(places)
    }

    async fn note_changed_records(&mut self, changed: &mut BTreeSet<Place>) -> Result<(), NatsError> {
        for _ in 0..MOST_RECORD_CHANGES {
            let Some(place) = self.changed_records.next().await? else { break };
            changed.insert(place);
        }
        if self.troubled_read_at.elapsed() > REREAD_TROUBLED {
            let is_calm = |read: &Read| {
                read.holds.hold.is_none() && read.rows.last().is_none_or(|row| row.state == Some(State::Live))
            };
            changed.extend(self.places.iter().filter(|(_, read)| !is_calm(read)).map(|(place, _)| place.clone()));
            self.troubled_read_at = Instant::now();
        }
        Ok(())
    }

    async fn read(
        &mut self,
        connection: &Connection,
        scope: &Scope,
        changed: &BTreeSet<Place>,
    ) -> Result<(), NatsError> {
        let (reader, indexes) =
            (&Reader { connection, letters: &self.letters, history: scope.history }, &self.indexes.by_place);
        let read =
            |place: Place| async move { reader.read(&place, indexes.get(&place)).await.map(|read| (place, read)) };
        let mut reads = stream::iter(changed.clone()).map(read).buffer_unordered(READS_AT_ONCE);
        while let Some((place, read)) = reads.try_next().await? {
            self.places.insert(place, read);
        }
        Ok(())
    }

    /// Adds what the publish stream says to what was read of a place.
    fn rows(&self, place: &Place) -> Vec<Row> {
        let nothing = Read::default();
        let (read, pending) = (self.places.get(place).unwrap_or(&nothing), self.backlog.publishes.get(place));
        let (mut rows, hold) = (read.rows.clone(), read.holds.in_force(self.backlog.hold_request(place), None));
        if rows.last().is_none_or(|row| row.state.is_none()) && (pending.is_some() || hold.is_some()) {
            rows.push(Row::without_result(place, if pending.is_some() { State::Waiting } else { State::Held }));
        }
        if let Some(newest) = rows.last_mut().filter(|row| row.state.is_some()) {
            let answered = newest
                .result
                .published_at
                .map(|at| Unfinished { published_at: at.into(), sequence: newest.result.sequence });
            if let Some(Unfinished { published_at, sequence }) = pending.filter(|it| Some(**it) > answered) {
                (newest.pending_sequence, newest.pending_since) =
                    (Some(sequence.to_string()), Some((*published_at).into()));
            }
            newest.hold = hold.map(Into::into);
        }
        rows
    }
}
