//! Reading what the gate goes by from outside a target's record. See [`Controls`].

mod wide_holds;

use std::sync::Arc;

pub use self::wide_holds::WideHoldCache;
use crate::{
    domain::{
        gate::{controls::Controls, hold::Hold},
        target::Target,
    },
    nats::{Connection, NatsError, stores::events::Events, workers::clock::Clock},
};

pub struct ControlReader {
    pub wide_holds: WideHoldCache,
    events: Events,
    clock: Arc<Clock>,
}

impl ControlReader {
    pub fn new(connection: &Connection, clock: Arc<Clock>) -> Self {
        Self { wide_holds: WideHoldCache::new(connection), events: Events::new(connection), clock }
    }

    pub async fn read(&self, target: &Target) -> Result<Controls, NatsError> {
        let (hold_request, table) =
            tokio::try_join!(self.events.latest_hold_request(target), self.wide_holds.current())?;
        Ok(Controls { hold_request, wide_holds: table.covering(target, self.clock.now().server) })
    }

    /// The wide holds on `target`, as they were last read.
    pub fn last_wide_holds(&self, target: &Target) -> Vec<Hold> {
        self.wide_holds.last_read().covering(target, self.clock.now().server)
    }

    pub async fn save_wide_holds(&self) -> Result<(), NatsError> {
        self.wide_holds.save(self.clock.now().server).await
    }
}
