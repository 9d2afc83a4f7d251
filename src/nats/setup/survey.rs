//! Looking at the streams that exist, without changing them.

use std::time::Duration;

use async_nats::jetstream::{ErrorCode, stream::DiscardPolicy};
use futures::future::try_join_all;

use super::{
    layout::Store,
    suitability::{self, StreamFlaw},
};
use crate::{
    domain::event::retention::Retention,
    nats::{Connection, NatsError, connection::error::absent_on, jetstream::stream::Stream},
};

pub struct StreamState {
    pub store: Store,
    pub name: String,
    pub bytes: u64,
    pub messages: u64,
    pub last_sequence: u64,
    pub max_bytes: Option<u64>,
    /// How near the stream is to a limit at which messages are refused or lost, from 0 to 1. `None` without such a
    /// limit.
    pub used: Option<f64>,
    pub replicas: usize,
    max_age: Duration,
    pub flaws: Vec<StreamFlaw>,
}

/// The state of each stream that was asked for and exists.
pub struct Survey(pub Vec<StreamState>);

impl StreamState {
    pub async fn read(connection: &Connection, store: Store) -> Result<Option<Self>, NatsError> {
        let stream = Stream::new(connection, store.stream(connection.names()));
        let Some(info) = absent_on(ErrorCode::STREAM_NOT_FOUND, stream.info().await)? else { return Ok(None) };
        let (config, state) = (&info.config, &info.state);
        let part = |amount: u64, limit: i64| (limit > 0).then(|| amount as f64 / limit as f64);
        let parts = [part(state.bytes, config.max_bytes), part(state.messages, config.max_messages)];
        let makes_room = store.drops_oldest() && config.discard == DiscardPolicy::Old;
        Ok(Some(Self {
            store,
            name: stream.name,
            bytes: state.bytes,
            messages: state.messages,
            last_sequence: state.last_sequence,
            max_bytes: config.max_bytes.try_into().ok().filter(|limit| *limit > 0),
            used: if makes_room { None } else { parts.into_iter().flatten().reduce(f64::max) },
            replicas: config.num_replicas,
            max_age: config.max_age,
            flaws: suitability::flaws(store, connection.names(), config),
        }))
    }
}

impl Survey {
    pub async fn take(connection: &Connection, stores: &[Store]) -> Result<Self, NatsError> {
        let states = try_join_all(stores.iter().map(|store| StreamState::read(connection, *store))).await?;
        Ok(Self(states.into_iter().flatten().collect()))
    }

    pub fn of(&self, store: Store) -> Option<&StreamState> {
        self.0.iter().find(|state| state.store == store)
    }

    pub fn flaws(&self) -> impl Iterator<Item = &StreamFlaw> {
        self.0.iter().flat_map(|state| &state.flaws)
    }

    /// The shorter of the age limits on events and on their objects, if there is one.
    pub fn retention(&self) -> Option<Retention> {
        let ages = [Store::Publish, Store::Content].into_iter().filter_map(|store| Some(self.of(store)?.max_age));
        ages.filter(|age| !age.is_zero()).min().map(Retention)
    }
}
