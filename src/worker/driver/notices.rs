//! The log lines for what the machine notices.

use crate::{
    domain::{
        gate::{canary::CanaryVerdict, hold::HoldRequest, rollout::standing::RolloutStage},
        machine::effect::Notice,
        target::Target,
        time::Millis,
    },
    telemetry::log_event,
};

/// Logs about a version, with its event's fields if an event has made it.
macro_rules! log_head {
    ($level:ident, $target:expr, $event:expr, $now:expr, $($rest:tt)+) => {
        match $event {
            Some(event) => log_event!($level, $target, event, $now, $($rest)+),
            None => tracing::$level!(target = %$target, $($rest)+),
        }
    };
}

pub fn log(target: &Target, notice: &Notice, now: Millis) {
    match notice {
        Notice::TookOver(event) => log_event!(debug, target, event, now, "took over"),
        Notice::Followed(version, _) => {
            let (cause, commit, revision) = (version.cause, &version.commit, &version.revision);
            tracing::info!(%target, %cause, commit, revision, "the stored copy is the newest version")
        }
        Notice::NotFollowed(flaw) => tracing::warn!(%target, flaw, "the stored copy is not followed"),
        Notice::NotSaved(event, error) => {
            log_event!(warn, target, event, now, %error, "the content could not be put in the store of versions")
        }
        Notice::ReportFailed(event, error) => {
            log_head!(warn, target, event, now, %error, "a report will be made again")
        }
        Notice::Repair { event, pod, answer, detail } => match answer.cause {
            None => log_head!(info, target, event, now, pod, "repaired a stale pod"),
            Some(cause) => log_head!(warn, target, event, now, pod, %cause, detail, "could not repair a stale pod"),
        },
        Notice::AnotherWriter { event, pod } => {
            log_head!(warn, target, event, now, pod, "another writer keeps undoing a pod's repairs, so they pause")
        }
        Notice::CanaryConcluded(event, verdict) => match verdict {
            CanaryVerdict::Accepted { remark, .. } => {
                log_head!(info, target, event, now, remark, "a canary has ended")
            }
            CanaryVerdict::Failed(failure) => log_head!(warn, target, event, now, failure, "a canary has failed"),
            CanaryVerdict::Blocked(blocker) => {
                log_head!(info, target, event, now, cause = blocker.message, "a canary will be tried again")
            }
            CanaryVerdict::Interrupted => {
                log_head!(info, target, event, now, "a canary was cut off, and starts again")
            }
        },
        Notice::HoldChanged(HoldRequest { release, author, note, .. }) => {
            tracing::info!(%target, author, note, "the site is {}", if *release { "released" } else { "held" })
        }
        Notice::HoldRanOut(hold) => tracing::info!(%target, author = hold.author, "the site's hold has run out"),
        Notice::Withdrawn(version, pods_go_back) => {
            tracing::warn!(%target, revision = version.revision, pods_go_back, why = version.withdrawn, "withdrew a version")
        }
        Notice::BakeEnded(rank, RolloutStage::Failed(failed)) => {
            tracing::warn!(%target, sequence = rank.order.sequence, failure = failed.message, "a bake has failed")
        }
        Notice::BakeEnded(rank, stage) => {
            tracing::info!(%target, sequence = rank.order.sequence, ?stage, "a bake has ended")
        }
        Notice::LeaseAbandoned => tracing::warn!(%target, "gave up a target's lease before the work was done"),
        Notice::Superseding(..) | Notice::LetterStored { .. } => {}
    }
}
