//! Following the records, the holds, the rollouts, the Decofiles and the pods, and telling the components that a change
//! concerns.
//!
//! Watches only say when to look. A delivery always goes by live reads.

mod decofile_index;
mod pod_index;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use self::decofile_index::DecofileChange;
pub use self::{
    decofile_index::DecofileIndex,
    pod_index::{PodIndex, group_key},
};
use super::{
    driver::Drivers,
    follower::FollowQueue,
    intake::{Postponed, Wake},
    janitor::{CleanupQueue, Suspicion},
    scheduler::Scheduler,
    versions::SaveQueue,
};
use crate::{
    domain::target::Target,
    k8s::{
        Kube,
        watch::{PodKind, WatchEvent},
    },
    nats::{
        NatsError,
        stores::records::{RecordChange, Records},
        workers::inbox::Acks,
    },
    worker::controls::ControlReader,
};

const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How often the wide holds are polled. An admission reads the holds for itself, so this only decides how soon a
/// release frees waiting events, and how soon a hold stops a trial.
const HOLDS_EVERY: Duration = Duration::from_millis(500);
const ROLLOUTS_REMOVED_EVERY: Duration = Duration::from_secs(3600);

pub struct Watches {
    pub scheduler: Arc<Scheduler>,
    pub drivers: Arc<Drivers>,
    pub decofiles: Arc<DecofileIndex>,
    pub pods: Arc<PodIndex>,
    pub postponed: Arc<Postponed>,
    pub follows: Arc<FollowQueue>,
    pub controls: Arc<ControlReader>,
    pub saves: Arc<SaveQueue>,
    pub acks: Acks,
    pub cleanups: Arc<CleanupQueue>,
}

impl Watches {
    pub async fn follow_records(self: Arc<Self>, records: Records) {
        loop {
            let Err(error) = self.watch_records(&records).await;
            tracing::debug!(%error, "watching the records again");
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }

    async fn watch_records(&self, records: &Records) -> Result<Infallible, NatsError> {
        let mut cursor = records.watch().await?;
        self.scheduler.records_listing();
        while let Some(message) = cursor.next().await? {
            records.change(&message).into_iter().for_each(|change| self.record_changed(change));
        }
        self.scheduler.records_listed();
        // NATS may have lost its records while the watch was down, so every Decofile is checked again.
        self.decofiles.targets().iter().for_each(|target| self.follows.listed(target));
        loop {
            if let Some(change) = cursor.follow().await?.and_then(|message| records.change(&message)) {
                self.record_changed(change);
            }
        }
    }

    fn record_changed(&self, RecordChange { target, sequence, summary }: RecordChange) {
        self.drivers.record_changed(&target, sequence);
        self.saves.record_changed(&target, summary.as_ref().map_or(0, |summary| summary.unsaved));
        let Some(summary) = summary else {
            self.follows.listed(&target);
            return self.scheduler.record_removed(&target, sequence);
        };
        let (last_event, is_renewal) = (summary.last_event, summary.lease.is_some_and(|lease| lease.renewals > 0));
        let has_deploy = summary.follow_at.is_some();
        self.scheduler.record_changed(&target, sequence, summary);
        if let Some(delay) = has_deploy.then(|| self.scheduler.follow_in(&target)).flatten() {
            self.follows.due_in(&target, delay);
        }
        self.check_holds(&target);
        self.check_rollouts(&target);
        // Until the owner had saved which groups its pods are in, no change to them could be passed on to it.
        if is_renewal && self.scheduler.has_other_pods(&target) {
            self.drivers.site_changed(&target);
        }
        if let Some(last_event) = last_event {
            self.wake_events(&target, Wake::Head(last_event));
        }
        if self.decofiles.lacks(&target) {
            self.cleanups.check_record(&target);
        }
    }

    pub async fn follow_decofiles(self: Arc<Self>, kube: Kube) {
        kube.watch_decofiles(|event| {
            let listed = matches!(event, WatchEvent::Listed);
            for (target, change) in self.decofiles.apply(event) {
                self.decofile_changed(&target, change);
            }
            if listed {
                self.cleanups.check_everything();
            }
        })
        .await;
    }

    fn decofile_changed(&self, target: &Target, change: DecofileChange) {
        self.check_holds(target);
        self.check_rollouts(target);
        self.wake_events(target, Wake::DecofileChanged);
        if self.decofiles.is_listed() {
            self.follows.changed(target)
        } else {
            self.follows.listed(target)
        }
        match change {
            // The Decofile may only be new to the first listing, and no head can be waiting for its Decofile to appear.
            DecofileChange::Appeared => return self.scheduler.decofile_appeared(target),
            DecofileChange::Changed => {}
            DecofileChange::Replaced => {
                self.cleanups.check_letters(target, Suspicion::Replaced);
            }
            DecofileChange::Deleted => {
                self.cleanups.check_letters(target, Suspicion::Deleted);
                if self.scheduler.has(target) {
                    self.cleanups.check_record(target);
                }
            }
        }
        self.scheduler.decofile_changed(target);
        self.drivers.site_changed(target);
    }

    pub async fn follow_pods(self: Arc<Self>, kube: Kube, kind: PodKind) {
        kube.watch_pods(kind, |event| {
            let listed = matches!(event, WatchEvent::Listed);
            let targets = self.scheduler.pods_changed(&self.pods.apply(kind, event));
            targets.iter().for_each(|target| self.drivers.site_changed(target));
            if listed {
                self.scheduler.reschedule();
            }
        })
        .await;
    }

    pub async fn follow_wide_holds(self: Arc<Self>) {
        let mut seen = Arc::default();
        loop {
            if let Err(error) = self.controls.save_wide_holds().await {
                tracing::debug!(%error, "the holds of namespaces and of the fleet could not be read or stored");
            }
            let table = self.controls.wide_holds.last_read();
            if std::mem::replace(&mut seen, table) != seen {
                self.scheduler.targets().iter().for_each(|target| self.check_holds(target));
            }
            tokio::time::sleep(HOLDS_EVERY).await;
        }
    }

    pub async fn follow_rollouts(self: Arc<Self>) {
        loop {
            let Err(error) = self.watch_rollouts().await;
            tracing::debug!(%error, "watching the rollouts again");
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }

    async fn watch_rollouts(&self) -> Result<Infallible, NatsError> {
        let rollouts = &self.controls.rollouts;
        let (mut cursor, mut removed_at) = (rollouts.store.watch().await?, Instant::now());
        rollouts.forget_watched();
        loop {
            if let Some(change) = cursor.follow().await?.and_then(|message| rollouts.store.change(&message)) {
                rollouts.see(&change);
                self.wake_events(&change.target, Wake::RolloutsChanged);
                self.check_rollouts(&change.target);
            }
            if removed_at.elapsed() > ROLLOUTS_REMOVED_EVERY {
                removed_at = Instant::now();
                rollouts.remove_forgotten().await?;
            }
        }
    }

    fn check_rollouts(&self, target: &Target) {
        if self.scheduler.lags_rollouts(target, self.controls.rollouts.watched(target).checksum) {
            self.follows.rollouts_changed(target);
        }
    }

    fn check_holds(&self, target: &Target) {
        if let Some(delay) = self.scheduler.reconcile_holds_in(target, &self.controls.last_wide_holds(target)) {
            self.follows.holds_due_in(target, delay);
        }
    }

    fn wake_events(&self, target: &Target, wake: Wake) {
        for subject in self.postponed.wake(target, wake) {
            let acks = self.acks.clone();
            tokio::spawn(async move { acks.redeliver_in(&subject, Duration::ZERO).await });
        }
    }
}
