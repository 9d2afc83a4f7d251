//! Creating the streams that are missing, within the server's limits. Those that exist are left as they are.

use std::time::Duration;

use async_nats::jetstream::{ErrorCode, stream::Config};

use super::{
    account::Account,
    layout::Store,
    suitability::StreamFlaw,
    survey::{StreamState, Survey},
};
use crate::nats::{Connection, NatsError, jetstream::message::headers};

/// The total size of the streams in an account that requires `max_bytes` and has no storage limit of its own.
const DEFAULT_STORAGE: u64 = 1 << 30;
pub const LEAST_STORAGE: u64 = 1 << 20;
/// A server names its limit on the duplicate window only in an error's text, so these are tried in turn. Zero stands
/// for the server's default.
const SHORTER_WINDOWS: [Duration; 3] = [Duration::from_secs(3600), Duration::from_secs(600), Duration::ZERO];
/// How long the probe for another domain waits. If some client subscribes to all subjects, the server never says "no
/// responders", and the probe ends only by this deadline.
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

/// How the streams that are missing are made.
#[derive(Clone, Copy, Debug)]
pub struct NewStreams {
    pub replicas: u8,
    /// The total size, which is divided among the streams.
    pub max_storage: Option<u64>,
}

/// The server's version, if it is older than 2.10. On such a server's replicated streams, two rival compare-and-swaps
/// can both succeed.
pub fn unsafe_to_replicate(connection: &Connection) -> Option<String> {
    (!connection.client().is_server_compatible(2, 10, 0)).then(|| connection.server_version())
}

/// Creates the missing streams. Fails if an existing stream is unsuitable, and then nothing is stored over this
/// connection until a later call succeeds.
pub async fn ensure_streams(connection: &Connection, mut new: NewStreams) -> Result<Survey, NatsError> {
    let survey = Survey::take(connection, &Store::REQUIRED).await?;
    let fatal = survey.flaws().find(|flaw| flaw.is_fatal).cloned();
    connection.refuse_writes_for(fatal);
    connection.check_streams()?;
    let missing: Vec<Store> = Store::REQUIRED.into_iter().filter(|store| survey.of(*store).is_none()).collect();
    if missing.is_empty() {
        return Ok(survey);
    }
    if missing.contains(&Store::Letters) {
        check_no_other_domain(connection).await?;
    }
    for store in missing {
        create(connection, store, &mut new).await?;
    }
    // The optional streams are created now and not on first use: NATS 2.9 can crash on a read of a stream that is being
    // created, and workers read the store of versions as they deliver.
    for store in Store::OPTIONAL {
        offer(connection, store).await;
    }
    Survey::take(connection, &Store::REQUIRED).await
}

/// Creates a stream that is not required, if it is missing and can be created. `doctor` says why it cannot.
pub async fn offer(connection: &Connection, store: Store) {
    if let Err(error) = ensure_optional(connection, store).await {
        tracing::debug!(%error, stream = store.stream(connection.names()), "a stream is left to be created later");
    }
}

/// Creates an optional stream if it is missing, and fails if it is unsuitable. Its size and replicas are worked out
/// from those of the publish stream.
pub(in crate::nats) async fn ensure_optional(connection: &Connection, store: Store) -> Result<(), NatsError> {
    let survey = Survey::take(connection, &[store, Store::Publish]).await?;
    match (survey.of(store), survey.of(Store::Publish)) {
        (Some(stream), _) => match stream.flaws.iter().find(|flaw| flaw.is_fatal) {
            Some(flaw) => Err(flaw.clone().into()),
            None => Ok(()),
        },
        (None, Some(publish)) => {
            let max_storage = publish.max_bytes.map(|bytes| (bytes / Store::Publish.percent()).saturating_mul(100));
            let replicas = publish.replicas.try_into().unwrap_or(1);
            create(connection, store, &mut NewStreams { replicas, max_storage }).await
        }
        (None, None) => Err(NatsError::NoStream(connection.names().subject("publish.>"))),
    }
}

/// Creates one stream. If the account requires a size and `new` has none, the total that is chosen is stored in `new`
/// for the next streams.
async fn create(connection: &Connection, store: Store, new: &mut NewStreams) -> Result<(), NatsError> {
    // A cluster accepts an identical request for a stream that exists, and gives the stream a new creation time. On the
    // publish stream that would begin an epoch, so no two requests for it are alike.
    let description = (store == Store::Publish).then(|| format!("Created by decocast at {}", jiff::Timestamp::now()));
    let sized = |new: &NewStreams| Config {
        description: description.clone(),
        num_replicas: new.replicas.into(),
        ..store.config(connection.names(), new.max_storage)
    };
    let (mut config, mut windows) = (sized(new), SHORTER_WINDOWS.into_iter());
    let name = config.name.clone();
    loop {
        let request = connection.jetstream().create_stream(config.clone());
        let Err(error) = connection.api(&format!("STREAM.CREATE.{name}"), request).await else {
            tracing::info!(stream = name, max_bytes = config.max_bytes, "created a stream");
            return Ok(());
        };
        let is_too_large = matches!(error, NatsError::Full { .. }) || error.is(ErrorCode::CLUSTER_NO_PEERS);
        if error.is(ErrorCode::STREAM_NAME_EXIST) {
            // Another worker has just created the stream.
            return Ok(());
        } else if error.is(ErrorCode::STREAM_MAX_BYTES_REQUIRED) && new.max_storage.is_none() {
            let account = Account::read(connection, new.replicas.into()).await?;
            new.max_storage = Some(account.fair_storage().unwrap_or(DEFAULT_STORAGE).max(LEAST_STORAGE));
            config = Config { duplicate_window: config.duplicate_window, ..sized(new) };
        } else if error.is(ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED) && config.max_bytes > LEAST_STORAGE as i64 {
            config.max_bytes /= 2;
        } else if error.is(ErrorCode::STREAM_INVALID_CONFIG)
            && !config.duplicate_window.is_zero()
            && let Some(window) = windows.next()
        {
            config.duplicate_window = window;
        } else if error.is(ErrorCode::STREAM_SUBJECT_OVERLAP) {
            let named = overlap(connection, &config).await;
            return Err(named.unwrap_or_else(|| StreamFlaw::overlap(&name, &config.subjects, None)).into());
        } else if is_too_large && config.max_bytes > 0 {
            return Err(NatsError::NoRoom { stream: name, bytes: config.max_bytes as u64, source: error.into() });
        } else {
            return Err(error);
        }
    }
}

/// Names another stream of this JetStream that has some of the subjects, if this user may ask.
async fn overlap(connection: &Connection, config: &Config) -> Option<StreamFlaw> {
    for subject in &config.subjects {
        let found = connection.api("STREAM.NAMES", connection.jetstream().stream_by_subject(subject)).await;
        if let Some(other) = found.ok().filter(|other| *other != config.name) {
            return Some(StreamFlaw::overlap(&config.name, &config.subjects, Some(&other)));
        }
    }
    None
}

/// The first overlap that keeps one of the streams that are `missing` from being created.
pub async fn overlap_with_missing(connection: &Connection, missing: &[Store]) -> Option<StreamFlaw> {
    for store in missing {
        if let Some(flaw) = overlap(connection, &store.config(connection.names(), None)).await {
            return Some(flaw);
        }
    }
    None
}

/// Fails if decocast's streams exist in another JetStream domain. Over a leaf node, a hub's streams receive their
/// subjects although the leaf's own JetStream does not list them.
///
/// A second set of streams would split the workers. The probe expects a stream that does not exist, so none stores it.
async fn check_no_other_domain(connection: &Connection) -> Result<(), NatsError> {
    let subject = format!("$O.{}.C.probe", connection.names().letters_bucket());
    let probe = connection.store(&subject, headers([("Nats-Expected-Stream", "NONE")]), Default::default());
    let answer = tokio::time::timeout(PROBE_DEADLINE, probe).await;
    let is_heard = matches!(answer, Ok(Err(error)) if error.is(ErrorCode::STREAM_NOT_MATCH));
    // The stream that answered may be in this domain, if another worker has just created it.
    if !is_heard || StreamState::read(connection, Store::Letters).await?.is_some() {
        return Ok(());
    }
    Err(overlap_with_missing(connection, &[Store::Letters]).await.map_or(NatsError::OtherDomain, Into::into))
}
