//! The publish stream's epoch, and each cluster's checkpoint.

use serde::{Deserialize, Serialize};

use super::{Stored, Unreadable};
use crate::domain::{
    order::{Checkpoint, Epoch},
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredEpoch {
    epoch: u64,
    created: i64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredCheckpoint {
    epoch: u64,
    finished: u64,
}

impl Stored for Epoch {
    const VERSION: u32 = 1;
    type Format = StoredEpoch;

    fn to_format(&self) -> StoredEpoch {
        StoredEpoch { epoch: self.epoch, created: self.created.0 }
    }

    fn from_format(stored: StoredEpoch) -> Result<Self, Unreadable> {
        Ok(Self { epoch: stored.epoch, created: Millis(stored.created) })
    }
}

impl Stored for Checkpoint {
    const VERSION: u32 = 1;
    type Format = StoredCheckpoint;

    fn to_format(&self) -> StoredCheckpoint {
        StoredCheckpoint { epoch: self.epoch, finished: self.finished }
    }

    fn from_format(stored: StoredCheckpoint) -> Result<Self, Unreadable> {
        Ok(Self { epoch: stored.epoch, finished: stored.finished })
    }
}
