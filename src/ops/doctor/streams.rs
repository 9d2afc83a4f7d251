//! Whether the streams exist, are suitable, and have room.

use crate::nats::stores::records::PodLimit;
use bytesize::ByteSize;
use futures::future::join_all;
use strum::VariantArray;

use super::{Area, Check, CheckStatus};
use crate::{
    domain::text::count,
    nats::{
        Connection, NatsError,
        setup::{
            account::Account,
            layout::Store,
            suitability::StreamFlaw,
            survey::{StreamState, Survey},
            topology,
        },
    },
};

/// The shares of a limit at which storage gives a warning, and a failure. The alerts use the same thresholds.
const FILLING: f64 = 0.8;
const FULL: f64 = 0.98;
/// How many pods a large site has on its busiest day.
const LARGE_SITE: usize = 1000;
const MORE_STREAMS: &str = "Raise the account's max_streams: decocast needs 8";
const MAKE_ROOM: &str = "Raise its limit, or remove old messages: see DecocastStorageFull in docs/runbook.md";

pub struct Streams {
    survey: Survey,
    missing: Vec<(Store, String)>,
    /// How many of the required streams this user may not look at.
    hidden: usize,
    lacks_activity: bool,
}

impl Streams {
    pub async fn read(connection: &Connection) -> Result<Self, NatsError> {
        let mut streams = Self { survey: Survey(Vec::new()), missing: Vec::new(), hidden: 0, lacks_activity: false };
        let states = join_all(Store::VARIANTS.iter().map(|store| StreamState::read(connection, *store))).await;
        for (&store, state) in Store::VARIANTS.iter().zip(states) {
            match state {
                Ok(Some(state)) => streams.survey.0.push(state),
                Ok(None) if store == Store::Activity => streams.lacks_activity = true,
                Ok(None) | Err(NatsError::Refused(_)) if !Store::REQUIRED.contains(&store) => {}
                Ok(None) => streams.missing.push((store, store.stream(connection.names()))),
                Err(NatsError::Refused(_)) => streams.hidden += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(streams)
    }

    pub fn existence(&self) -> Vec<Check> {
        let missing: Vec<&str> = self.missing.iter().map(|(_, name)| name.as_str()).collect();
        let fix = "Start a worker, which creates them or says why not on /readyz. Or check --prefix and --nats-domain";
        let found = match missing.is_empty() {
            true => Area::Streams.ok(format!("found {}", count(self.survey.0.len(), "stream"))),
            false => Area::Streams.failed(format!("missing: {}", missing.join(", ")), fix),
        };
        let hidden = Area::Streams.skipped(format!("this user may not look at {} more", self.hidden));
        let unrecorded = (self.lacks_activity && missing.is_empty()).then(|| {
            let fix = "A worker of this release creates it, if it may and the account has room for another stream";
            Area::Streams.warning("the activity stream is missing, so changes are not recorded", fix)
        });
        [found].into_iter().chain(unrecorded).chain((self.hidden > 0).then_some(hidden)).collect()
    }

    pub async fn suitability(&self, connection: &Connection) -> Vec<Check> {
        let missing: Vec<Store> = self.missing.iter().map(|(store, _)| *store).collect();
        let overlap = topology::overlap_with_missing(connection, &missing).await;
        let optional = Store::OPTIONAL.map(|store| store.stream(connection.names()));
        let describe = |StreamFlaw { stream, problem, fix, is_fatal }: &StreamFlaw| {
            let message = format!("the stream {stream} {problem}");
            if *is_fatal && !optional.contains(stream) {
                Area::Streams.failed(message, fix)
            } else {
                Area::Streams.warning(message, fix)
            }
        };
        let mut checks: Vec<Check> = self.survey.flaws().chain(&overlap).map(describe).collect();
        if self.survey.of(Store::State).is_some_and(|state| state.replicas > 1)
            && let Some(version) = topology::unsafe_to_replicate(connection)
        {
            let message = format!("the state is replicated on NATS {version}, where two workers can hold one lease");
            checks.push(Area::Streams.failed(message, "Upgrade NATS to 2.10 or later"));
        }
        let limit = PodLimit::of(connection);
        if limit.pods < LARGE_SITE {
            checks.push(Area::Streams.warning(limit.words(), "Raise the server's max_payload, whose default is 1MB"));
        }
        checks
    }

    pub fn nearly_full(&self) -> Vec<Check> {
        self.survey
            .0
            .iter()
            .filter_map(|stream| {
                let check = fullness(&format!("the stream {}", stream.name), stream.used?)?;
                Some(if Store::OPTIONAL.contains(&stream.store) {
                    Check { status: CheckStatus::Warning, ..check }
                } else {
                    check
                })
            })
            .collect()
    }

    pub async fn storage(&self, connection: &Connection) -> Vec<Check> {
        let held = ByteSize(self.survey.0.iter().map(|stream| stream.bytes).sum());
        let mut checks = vec![Area::Storage.ok(format!("the streams hold {held}"))];
        checks.extend(self.nearly_full());
        let is_uncapped = |store| self.survey.of(store).filter(|stream| stream.max_bytes.is_none());
        let uncapped: Vec<&str> =
            [Store::Publish, Store::Content].into_iter().filter_map(is_uncapped).map(|it| it.name.as_str()).collect();
        if !uncapped.is_empty() {
            checks.push(Area::Storage.warning(
                format!(
                    "without max_bytes on {}, publishes can take the room that results need",
                    uncapped.join(" and ")
                ),
                "Set max_bytes and discard new, as --max-storage does for new streams: see Storage in docs/nats.md",
            ));
        }
        match Account::read(connection, self.survey.of(Store::Publish).map_or(1, |stream| stream.replicas)).await {
            Ok(account) => {
                checks.extend(account_limits(&account, self.missing.len() as u64));
                checks.extend(self.room_for_versions(&account));
            }
            Err(error) => checks.push(Area::Storage.unanswered(&error)),
        }
        checks
    }

    fn room_for_versions(&self, account: &Account) -> Option<Check> {
        let most = account.max_streams().filter(|most| account.streams >= *most)?;
        let message = format!("the account has all of its {most} streams, so the store of versions cannot be created");
        self.survey.of(Store::Versions).is_none().then(|| Area::Storage.warning(message, MORE_STREAMS))
    }
}

fn fullness(what: &str, used: f64) -> Option<Check> {
    let message = format!("{what} is {:.0}% full", (used * 100.0).floor());
    match used {
        FULL.. => Some(Area::Storage.failed(message, MAKE_ROOM)),
        FILLING.. => Some(Area::Storage.warning(message, MAKE_ROOM)),
        _ => None,
    }
}

fn account_limits(account: &Account, missing_streams: u64) -> Vec<Check> {
    /// Each download, and each `status`, takes a consumer for a moment.
    const SPARE_CONSUMERS: u64 = 8;
    let storage = account.max_storage().map_or_else(|| "no limit".into(), |most| ByteSize(most).to_string());
    let required = if account.requires_max_bytes() { ", and requires max_bytes" } else { "" };
    let mut checks = vec![Area::Storage.ok(format!("the account has {storage} on storage{required}"))];
    checks.extend(account.used().and_then(|used| fullness("the account's storage", used)));
    if let Some(most) = account.max_streams().filter(|most| account.streams + missing_streams > *most) {
        let message =
            format!("the account has {} of {most} streams, and {missing_streams} are missing", account.streams);
        checks.push(Area::Storage.failed(message, MORE_STREAMS));
    }
    if let Some(most) = account.max_consumers().filter(|most| account.consumers + SPARE_CONSUMERS > *most) {
        let message =
            format!("the account has {} of {most} consumers, so reading content may have to wait", account.consumers);
        checks.push(Area::Storage.warning(message, "Raise the account's max_consumers"));
    }
    checks
}
