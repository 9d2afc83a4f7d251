//! Creating the streams and buckets that are missing. Those that exist are left as they are.
//!
//! Buckets are created as the streams that hold them: the library's `create_key_value` fails on NATS 2.9.

use std::time::Duration;

use async_nats::jetstream::{
    ErrorCode,
    stream::{Config, DiscardPolicy},
};

use super::{Connection, NatsError, error::absent_on, state::StateBucket, stream::Stream};
use crate::domain::retention::Retention;

const DAY: Duration = Duration::from_secs(86_400);

/// The server's version, if it is one on whose replicated streams two rival compare-and-swaps can both succeed.
pub fn unsafe_to_replicate(connection: &Connection) -> Option<String> {
    let client = connection.client();
    (!client.is_server_compatible(2, 10, 0)).then(|| client.server_info().version)
}

pub async fn ensure_streams(connection: &Connection, replicas: u8) -> Result<(), NatsError> {
    for config in configs(connection) {
        ensure(connection, config, replicas).await?;
    }
    Ok(())
}

/// This one is created when it is first needed, so that an account with no room for it can do all else.
pub(super) async fn ensure_wanted_bucket(connection: &Connection, replicas: u8) -> Result<(), NatsError> {
    ensure(connection, objects(connection.names().wanted_bucket(), 0), replicas).await
}

/// The shorter of the age limits on events and on their objects, if there is one.
pub async fn retention(connection: &Connection) -> Result<Option<Retention>, NatsError> {
    let names = connection.names();
    let [events, objects] =
        [names.publish_stream(), format!("OBJ_{}", names.content_bucket())].map(|name| Stream::new(connection, name));
    let (events, objects) = tokio::try_join!(events.info(), objects.info())?;
    Ok([events.config.max_age, objects.config.max_age].into_iter().filter(|age| !age.is_zero()).min().map(Retention))
}

async fn ensure(connection: &Connection, config: Config, replicas: u8) -> Result<(), NatsError> {
    let name = config.name.clone();
    if absent_on(ErrorCode::STREAM_NOT_FOUND, Stream::new(connection, name.clone()).info().await)?.is_none() {
        let create = connection.jetstream().create_stream(Config { num_replicas: replicas.into(), ..config });
        // Another worker may have been first.
        absent_on(ErrorCode::STREAM_NAME_EXIST, connection.api(&format!("STREAM.CREATE.{name}"), create).await)?;
        tracing::info!(stream = name, "created a stream");
    }
    Ok(())
}

fn bucket() -> Config {
    Config { discard: DiscardPolicy::New, allow_rollup: true, ..Config::default() }
}

/// With 0 `days`, objects never expire.
fn objects(name: String, days: u32) -> Config {
    Config {
        subjects: vec![format!("$O.{name}.C.>"), format!("$O.{name}.M.>")],
        name: format!("OBJ_{name}"),
        max_age: DAY * days,
        allow_direct: true,
        ..bucket()
    }
}

/// The publish stream comes last, so that nobody can publish before the rest is in place.
fn configs(connection: &Connection) -> [Config; 6] {
    let (names, state) = (connection.names(), StateBucket::new(connection));
    let messages = |name: String, kinds: &[&str], days: u32| Config {
        name,
        subjects: kinds.iter().map(|kind| names.subject(&format!("{kind}.>"))).collect(),
        max_age: DAY * days,
        duplicate_window: DAY,
        ..Config::default()
    };
    [
        Config { subjects: vec![state.subject(">")], name: state.stream.name, max_messages_per_subject: 1, ..bucket() },
        objects(names.content_bucket(), 8),
        objects(names.letters_bucket(), 31),
        messages(names.result_stream(), &["result"], 7),
        messages(names.dead_stream(), &["dead"], 30),
        messages(names.publish_stream(), &["publish", "replay"], 7),
    ]
}
