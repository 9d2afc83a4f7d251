//! The clusters' logs of versions, for a history. One cursor reads them all, however many sites there are.

use std::collections::{BTreeMap, BTreeSet};

use super::{Place, Scope};
use crate::{
    domain::versions::version::Version,
    nats::{Connection, NatsError, stores::versions::VersionStore},
};

#[derive(Default)]
pub struct Logs {
    /// Each place's versions, by number.
    pub by_place: BTreeMap<Place, BTreeMap<u64, Version>>,
    /// The store's last sequence when it was last read.
    read_through: u64,
}

impl Logs {
    /// Takes in the versions that have been saved since the last call, and notes their places in `changed`.
    pub async fn update(
        &mut self,
        connection: &Connection,
        scope: &Scope,
        changed: &mut BTreeSet<Place>,
    ) -> Result<(), NatsError> {
        let store = VersionStore::new(connection);
        let last = store.last_sequence().await?;
        if last < self.read_through {
            changed.extend(std::mem::take(self).by_place.into_keys());
        }
        if last == self.read_through {
            return Ok(());
        }
        let add = |place: Place, version: Version| {
            if scope.includes(&place) {
                self.by_place.entry(place.clone()).or_default().insert(version.number, version);
                changed.insert(place);
            }
        };
        store.read_all_logs(scope.target.as_ref(), self.read_through + 1..=last, add).await?;
        self.read_through = last;
        Ok(())
    }
}
