//! The entries that workers add to the activity, for what happens without anybody's asking.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use crate::{
    domain::{machine::effect::Notice, scope::Scope, target::Target},
    nats::{Connection, stores::activity::ActivityLog},
    wire::proto::ActivityRecord,
    worker::controls::ControlReader,
};

const TRIES: u32 = 3;

pub struct ActivityWriter {
    cluster: String,
    log: ActivityLog,
    controls: Arc<ControlReader>,
    /// The writes in flight, which a draining worker waits for.
    tasks: TaskTracker,
}

impl ActivityWriter {
    pub fn new(connection: &Connection, cluster: &str, controls: Arc<ControlReader>, tasks: TaskTracker) -> Self {
        Self { cluster: cluster.into(), log: ActivityLog::new(connection), controls, tasks }
    }

    pub fn notice(&self, target: &Target, notice: &Notice) {
        let Some(entry) = self.entry(target, notice) else { return };
        let log = self.log.clone();
        self.tasks.spawn(async move {
            for _ in 0..TRIES {
                if log.note(&entry).await {
                    return;
                }
            }
        });
    }

    fn entry(&self, target: &Target, notice: &Notice) -> Option<ActivityRecord> {
        match notice {
            Notice::HoldRanOut(hold) => {
                ActivityRecord::holds_ended(vec![(Scope::Site(target.clone()), Arc::new(hold.clone()))]).pop()
            }
            Notice::Followed(version, deployed_at) => {
                let holds = self.controls.last_wide_holds(target);
                let hold = holds.iter().find(|hold| hold.has_frozen_redeploy(version, *deployed_at))?;
                Some(ActivityRecord::frozen(&self.cluster, target, version, hold))
            }
            Notice::Withdrawn(version, was_top) => {
                Some(ActivityRecord::withdrawal(&self.cluster, target, version, *was_top))
            }
            _ => None,
        }
    }
}
