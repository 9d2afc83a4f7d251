//! Reading the holds and rollouts that the gate needs from outside a target's record. See [`Controls`].

mod rollouts;
mod wide_holds;

use std::sync::Arc;

pub use self::{
    rollouts::{QueuedUpdate, RolloutAccess},
    wide_holds::WideHoldCache,
};
use crate::{
    domain::{
        gate::{controls::Controls, hold::Hold},
        target::Target,
    },
    nats::{Connection, NatsError, stores::events::Events, workers::clock::Clock},
};

pub struct ControlReader {
    pub wide_holds: WideHoldCache,
    pub rollouts: Arc<RolloutAccess>,
    events: Events,
    clock: Arc<Clock>,
}

impl ControlReader {
    pub fn new(connection: &Connection, cluster: &str, clock: Arc<Clock>) -> Self {
        let rollouts = Arc::new(RolloutAccess::new(connection, cluster, clock.clone()));
        Self { wide_holds: WideHoldCache::new(connection), rollouts, events: Events::new(connection), clock }
    }

    pub async fn read(&self, target: &Target) -> Result<Controls, NatsError> {
        let (hold_request, table, rollouts) = tokio::try_join!(
            self.events.latest_hold_request(target),
            self.wide_holds.current(),
            self.rollouts.update(target, None)
        )?;
        Ok(Controls { hold_request, wide_holds: table.covering(target, self.clock.now().server), rollouts })
    }

    /// The wide holds on `target`, as they were last read.
    pub fn last_wide_holds(&self, target: &Target) -> Vec<Hold> {
        self.wide_holds.last_read().covering(target, self.clock.now().server)
    }

    pub async fn save_wide_holds(&self) -> Result<(), NatsError> {
        self.wide_holds.save(self.clock.now().server).await
    }
}
