//! The log lines for what the machine notices.

use crate::{
    domain::{
        gate::{canary::CanaryVerdict, hold::HoldRequest},
        machine::effect::Notice,
        target::Target,
        time::Millis,
    },
    telemetry::log_event,
};

pub fn log(target: &Target, notice: &Notice, now: Millis) {
    match notice {
        Notice::TookOver(event) => log_event!(debug, target, event, now, "took over"),
        Notice::Followed(event) => {
            tracing::info!(%target, commit = event.commit, revision = event.revision, "following the Decofile")
        }
        Notice::NotFollowed(flaw) => tracing::warn!(%target, flaw, "the stored copy is invalid, and is not followed"),
        Notice::ReportFailed(event, error) => {
            log_event!(warn, target, event, now, %error, "a report will be made again")
        }
        Notice::Repair { event, pod, answer, detail } => match answer.cause {
            None => log_event!(info, target, event, now, pod, "repaired a stale pod"),
            Some(cause) => log_event!(warn, target, event, now, pod, %cause, detail, "could not repair a stale pod"),
        },
        Notice::AnotherWriter { event, pod } => {
            log_event!(warn, target, event, now, pod, "another writer keeps undoing a pod's repairs, so they pause")
        }
        Notice::NotKept(event, error) => {
            log_event!(warn, target, event, now, %error, "wanted content cannot be kept past its event's expiry")
        }
        Notice::NotCopied(event, error) => {
            log_event!(info, target, event, now, %error, "the stored copy was not saved, so it cannot be rolled back to")
        }
        Notice::ContentGone(event) => {
            log_event!(info, target, event, now, "the content can no longer be read, so pods are left alone")
        }
        Notice::CanaryConcluded(event, verdict) => match verdict {
            CanaryVerdict::Accepted { remark, .. } => {
                log_event!(info, target, event, now, remark, "a canary has ended")
            }
            CanaryVerdict::Failed(failure) => log_event!(warn, target, event, now, failure, "a canary has failed"),
            CanaryVerdict::Blocked(blocker) => {
                log_event!(info, target, event, now, cause = blocker.message, "a canary will be tried again")
            }
            CanaryVerdict::Interrupted => {
                log_event!(info, target, event, now, "a canary was cut off, and starts again")
            }
        },
        Notice::HoldChanged(HoldRequest { release, author, note, .. }) => {
            tracing::info!(%target, author, note, "the site is {}", if *release { "released" } else { "held" })
        }
        Notice::LeaseAbandoned => tracing::warn!(%target, "gave up a target's lease before the work was done"),
        Notice::Superseding(..) | Notice::LetterStored { .. } => {}
    }
}
