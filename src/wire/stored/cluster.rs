//! The publish stream's epoch, and each cluster's checkpoint.

use serde::{Deserialize, Serialize};

use super::{Stored, Unreadable};
use crate::domain::{
    event::order::{Checkpoint, Epoch, Rewind},
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredEpoch {
    epoch: u64,
    created: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rewound: Option<StoredRewind>,
}

#[derive(Serialize, Deserialize)]
struct StoredRewind {
    until: i64,
    earlier_epoch: u64,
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
        let rewound = self.rewound.map(|it| StoredRewind { until: it.until.0, earlier_epoch: it.earlier_epoch });
        StoredEpoch { epoch: self.epoch, created: self.created.0, rewound }
    }

    fn from_format(stored: StoredEpoch) -> Result<Self, Unreadable> {
        let rewound = stored.rewound.map(|it| Rewind { until: Millis(it.until), earlier_epoch: it.earlier_epoch });
        Ok(Self { epoch: stored.epoch, created: Millis(stored.created), rewound })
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
