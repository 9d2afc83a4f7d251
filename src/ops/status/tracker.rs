//! Keeping a status current. After the first reading, only what has changed is read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{
    Place, READS_AT_ONCE, Row, Scope, Status,
    backlog::Backlog,
    decofiles::Decofiles,
    history,
    index::Indexes,
    logs::Logs,
    present::Facts,
    reader::{self, Read},
    rollouts::NewestRollouts,
    row::State,
};
use crate::{
    domain::{event::order::Order, gate::wide_holds::WideHolds, time::Millis},
    nats::{
        Connection, NatsError,
        stores::{
            letters::{LetterFilter, Letters},
            records::{ChangedRecords, Records},
            results::Results,
            wide_holds::WideHoldStore,
        },
    },
    ops::{self, OpsError},
    wire::proto::Hold,
};

/// The most changed records that one update reads. The next update reads the rest.
const MOST_RECORD_CHANGES: usize = 2000;
/// Nothing announces a record's removal, a waiting event's next attempt, or that a deploy or a save is now overdue. So
/// a site that is not live, has unsaved versions or has a hold of its own is read again this often.
const REREAD_TROUBLED: Duration = Duration::from_secs(30);
/// Nothing announces that a deleted site's last result has expired either, so everything is read afresh this often.
const REREAD_ALL: Duration = Duration::from_secs(86_400);

/// The number of each event's open letter.
type OpenLetters = BTreeMap<Place, BTreeMap<Order, u64>>;

pub struct Tracker {
    connection: Connection,
    scope: Scope,
    /// What has been read so far. A failure drops it, since NATS may have lost its storage meanwhile.
    known: Option<Known>,
}

struct Known {
    /// The number of the NATS connection on which all this was read.
    connection: u64,
    backlog: Backlog,
    decofiles: Decofiles,
    rollouts: NewestRollouts,
    /// The holds of namespaces and the fleet, without those that have run out.
    wide_holds: WideHolds,
    indexes: Indexes,
    logs: Logs,
    changed_records: ChangedRecords,
    letters: OpenLetters,
    letters_version: Option<(u64, u64)>,
    places: BTreeMap<Place, Read>,
    troubled_read_at: Instant,
    begun_at: Instant,
}

impl Tracker {
    pub fn new(connection: &Connection, scope: Scope) -> Self {
        Self { connection: connection.clone(), scope, known: None }
    }

    /// Gives the places that may have changed since the last call.
    pub async fn update(&mut self) -> Result<BTreeSet<Place>, OpsError> {
        let (connection, scope, mut changed) = (&self.connection, &self.scope, BTreeSet::new());
        let (is_first, mut known) = match self.known.take() {
            Some(known) if known.connection == connection.number() && known.begun_at.elapsed() < REREAD_ALL => {
                (false, known)
            }
            outdated => {
                changed.extend(outdated.iter().flat_map(Known::all_places));
                (true, Known::nothing(connection).await?)
            }
        };
        // The backlog is read before the results and letters, so that an event which ends meanwhile is still found: as
        // pending, or by its result and its letter.
        let before = known.backlog.clone();
        known.backlog.update(connection, scope).await?;
        let (mut decofiles, clusters) =
            (std::mem::take(&mut known.decofiles), known.backlog.floors.keys().cloned().collect());
        let (read, relisted) = tokio::join!(
            known.read_changes(connection, scope, is_first, &mut changed),
            decofiles.update(connection, clusters, scope)
        );
        read?;
        known.decofiles = decofiles;
        changed.extend(relisted.places);
        // Whether a cluster's workers answer at all bears on each of its rows.
        changed.extend(known.places.keys().filter(|(_, cluster)| relisted.switched.contains(cluster)).cloned());
        if known.backlog != before {
            changed.extend(known.backlog.differences(&before));
        }
        for target in known.rollouts.update(connection, scope).await? {
            changed.extend(known.backlog.floors.keys().map(|cluster| (target.clone(), cluster.clone())));
        }
        let wide_holds = read_wide_holds(connection).await?;
        if wide_holds.holds != known.wide_holds.holds {
            changed.extend(known.all_places());
        }
        known.wide_holds = wide_holds;
        self.known = Some(known);
        Ok(changed)
    }

    /// The status as of the last update. It is empty if that update failed.
    pub fn status(&self) -> Status {
        let Some(known) = &self.known else { return Status::default() };
        let (places, nothing, now) = (known.all_places(), Read::default(), ops::now());
        let facts = places.iter().map(|place| known.facts(place, &nothing, now));
        let rows: Vec<Row> = match &self.scope.history {
            Some(filter) => history::rows(facts.map(|facts| (facts, known.logs.by_place.get(facts.place))), filter),
            None => facts.filter_map(Facts::row).collect(),
        };
        let foreign = known.indexes.foreign.iter().map(|sequence| (*sequence, "no worker wrote it".into()));
        let unreadable = foreign.chain(known.places.values().flat_map(|read| read.unreadable.clone())).collect();
        let wide_holds = known.wide_holds.in_force(now).filter(|(scope, _)| self.scope.overlaps(scope));
        let wide_holds = wide_holds.map(|(scope, hold)| Hold::new(scope, hold)).collect();
        Status { rows, unreadable, unlisted: known.decofiles.unlisted_clusters(), wide_holds }
    }
}

impl Known {
    async fn nothing(connection: &Connection) -> Result<Self, NatsError> {
        Ok(Self {
            connection: connection.number(),
            backlog: Backlog::default(),
            rollouts: NewestRollouts::default(),
            wide_holds: WideHolds::default(),
            decofiles: Decofiles::default(),
            indexes: Indexes::default(),
            logs: Logs::default(),
            changed_records: ChangedRecords::from_now(connection).await?,
            letters: OpenLetters::new(),
            letters_version: None,
            places: BTreeMap::new(),
            troubled_read_at: Instant::now(),
            begun_at: Instant::now(),
        })
    }

    /// Adds the places whose results, letters, records or logs have changed to `changed`, and reads them again.
    async fn read_changes(
        &mut self,
        connection: &Connection,
        scope: &Scope,
        is_first: bool,
        changed: &mut BTreeSet<Place>,
    ) -> Result<(), NatsError> {
        self.indexes.update(&Results::new(connection), scope, changed).await?;
        self.update_letters(connection, scope, changed).await?;
        if is_first {
            changed.extend(self.places_with_records(connection, scope).await?);
        } else {
            self.note_changed_records(changed).await?;
        }
        changed.retain(|place| scope.includes(place));
        self.read(connection, changed).await?;
        // The logs come after the records, so that a version which is saved meanwhile is in one of the two.
        if scope.history.is_some() {
            self.logs.update(connection, scope, changed).await?;
        }
        Ok(())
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

    async fn places_with_records(&self, connection: &Connection, scope: &Scope) -> Result<Vec<Place>, NatsError> {
        let mut places = Vec::new();
        for cluster in self.backlog.floors.keys().filter(|cluster| scope.includes_cluster(cluster)) {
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
            let (nothing, now) = (Read::default(), ops::now());
            let is_calm = |place: &&Place| {
                let facts = self.facts(place, &nothing, now);
                let is_saved = facts.read.record.as_ref().is_none_or(|record| record.versions.unsaved.is_empty());
                let has_own_hold = facts.read.record.as_ref().is_some_and(|record| record.holds.is_held());
                is_saved
                    && !has_own_hold
                    && facts.standing().is_none_or(|it| matches!(it.state, Some(State::Live | State::Held)))
            };
            changed.extend(self.places.keys().filter(|place| !is_calm(place)).cloned());
            self.troubled_read_at = Instant::now();
        }
        Ok(())
    }

    async fn read(&mut self, connection: &Connection, changed: &BTreeSet<Place>) -> Result<(), NatsError> {
        let indexes = &self.indexes.by_place;
        let read = |place: Place| async move {
            reader::read(connection, &place, indexes.get(&place)).await.map(|read| (place, read))
        };
        let mut reads = stream::iter(changed.clone()).map(read).buffer_unordered(READS_AT_ONCE);
        while let Some((place, read)) = reads.try_next().await? {
            self.places.insert(place, read);
        }
        Ok(())
    }

    /// Every place that may have a row.
    fn all_places(&self) -> BTreeSet<Place> {
        let read = self.places.keys().chain(self.backlog.publishes.keys()).chain(self.logs.by_place.keys());
        read.cloned().chain(self.decofiles.places()).collect()
    }

    /// `nothing` stands in for a place that has neither a record nor a result.
    fn facts<'a>(&'a self, place: &'a Place, nothing: &'a Read, now: Millis) -> Facts<'a> {
        Facts {
            place,
            listed: self.decofiles.get(place),
            read: self.places.get(place).unwrap_or(nothing),
            letters: self.letters.get(place),
            unfinished: self.backlog.publishes.get(place).copied(),
            hold_request: self.backlog.hold_request(place),
            wide_holds: &self.wide_holds,
            rollout: self.rollouts.by_target.get(&place.0),
            now,
        }
    }
}

async fn read_wide_holds(connection: &Connection) -> Result<WideHolds, NatsError> {
    let mut table = match WideHoldStore::new(connection).read().await {
        // If this user may not read the state bucket, the results are still worth showing.
        Err(NatsError::Refused(_)) => WideHolds::default(),
        read => read?.table,
    };
    table.take_run_out(ops::now());
    Ok(table)
}
