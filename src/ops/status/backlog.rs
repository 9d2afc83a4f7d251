//! The publishes and hold requests that a cluster has not finished with. Ops may create no consumer on their stream, so
//! each is read by itself, and only once.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Place, READS_AT_ONCE, Scope};
use crate::{
    domain::{gate::hold::HoldRequest, target::Target, time::Millis},
    nats::{
        Connection, NatsError, jetstream::message::StoredMessage, stores::events::Events, workers::clusters::Clusters,
    },
    wire::names::{Names, Route},
};

/// This many of the latest messages are all read. In a longer backlog, each target's last message is read as well.
const MOST_SCANNED: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Unfinished {
    pub published_at: Millis,
    pub sequence: u64,
}

#[derive(Clone, Default, PartialEq)]
pub struct Backlog {
    /// For each cluster, its floor: the sequence up to which it has finished everything.
    pub floors: BTreeMap<String, u64>,
    /// Each place's newest publish above its cluster's floor. That publish may have a result already.
    pub publishes: BTreeMap<Place, Unfinished>,
    /// Each target's latest hold request, while that is above some cluster's floor.
    hold_requests: BTreeMap<Target, HoldRequest>,
    scanned: u64,
}

impl Backlog {
    pub async fn update(&mut self, connection: &Connection, scope: &Scope) -> Result<(), NatsError> {
        let (events, clusters) = (Events::new(connection), Clusters::new(connection));
        let (last, mut floors) = (events.last_sequence().await?, BTreeMap::new());
        for cluster in clusters.names().await? {
            floors.extend(clusters.consumer(&cluster).await?.map(|consumer| (cluster, consumer.finished_up_to())));
        }
        let went_back =
            |(cluster, floor): (&String, &u64)| self.floors.get(cluster).is_none_or(|before| floor < before);
        if last < self.scanned || floors.iter().any(went_back) {
            *self = Self::default();
        }
        let lowest = floors.values().copied().min().unwrap_or(last);
        self.floors = floors;
        let wanted_after = lowest.max(self.scanned);
        let scanned_after = wanted_after.max(last.saturating_sub(MOST_SCANNED));
        if scanned_after > wanted_after {
            self.read_each_targets_last(&events, connection.names(), scope).await?;
        }
        let mut recent =
            stream::iter(scanned_after + 1..=last).map(|sequence| events.get(sequence)).buffered(READS_AT_ONCE);
        while let Some(message) = recent.try_next().await? {
            message.iter().for_each(|message| self.add(message, connection.names(), scope));
        }
        self.scanned = last;
        let floors = &self.floors;
        self.publishes.retain(|(_, cluster), it| floors.get(cluster).is_some_and(|floor| it.sequence > *floor));
        self.hold_requests.retain(|_, request| request.place.sequence > lowest);
        Ok(())
    }

    async fn read_each_targets_last(&mut self, events: &Events, names: &Names, scope: &Scope) -> Result<(), NatsError> {
        let (published, held) = match &scope.target {
            Some(target) => (vec![target.clone()], vec![target.clone()]),
            None => (events.targets().await?, events.targets_of_hold_requests().await?),
        };
        let last = |target: Target| async move { events.last_publish(&target).await };
        let mut publishes = stream::iter(published).map(last).buffered(READS_AT_ONCE);
        while let Some(message) = publishes.try_next().await? {
            message.iter().for_each(|message| self.add(message, names, scope));
        }
        for target in held {
            self.hold_requests.extend(events.latest_hold_request(&target).await?.map(|request| (target, request)));
        }
        Ok(())
    }

    fn add(&mut self, message: &StoredMessage, names: &Names, scope: &Scope) {
        match message.route(names) {
            Some(Route::Publish { target, .. }) => {
                let Ok(target) = Target::from_tokens(target) else { return };
                let (publish, unfinished) =
                    (message.publish(names), Unfinished { published_at: message.time, sequence: message.sequence });
                let places = self
                    .floors
                    .keys()
                    .filter(|cluster| publish.concerns(cluster))
                    .map(|cluster| (target.clone(), cluster.clone()));
                for place in places.filter(|place| scope.includes(place)) {
                    let known = self.publishes.entry(place).or_insert(unfinished);
                    if known.sequence < unfinished.sequence {
                        *known = unfinished;
                    }
                }
            }
            Some(Route::Hold { target }) => {
                self.hold_requests.extend(Target::from_tokens(target).ok().zip(message.hold_request(names)));
            }
            Some(Route::Replay { .. } | Route::WideHold | Route::Promote { .. }) | None => {}
        }
    }

    /// The places about which the two backlogs differ.
    pub fn differences(&self, other: &Self) -> Vec<Place> {
        let held = self.hold_requests.keys().chain(other.hold_requests.keys());
        let held = held.flat_map(|target| self.floors.keys().map(|cluster| (target.clone(), cluster.clone())));
        let places = self.publishes.keys().chain(other.publishes.keys()).cloned().chain(held);
        let differs = |place: &Place| {
            self.publishes.get(place) != other.publishes.get(place)
                || self.hold_request(place) != other.hold_request(place)
        };
        places.filter(differs).collect()
    }

    /// The target's latest hold request, unless the cluster has dealt with it. From then on, the cluster's record says
    /// whether the request was for a Decofile that it has.
    pub fn hold_request(&self, (target, cluster): &Place) -> Option<&HoldRequest> {
        self.hold_requests
            .get(target)
            .filter(|request| self.floors.get(cluster).is_some_and(|floor| request.place.sequence > *floor))
    }
}
