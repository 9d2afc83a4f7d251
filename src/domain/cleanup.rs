//! What the janitor may remove of a target whose Decofile has been deleted.

use std::time::Duration;

use super::{
    record::{Record, head::Head},
    site::decofile::Decofile,
    time::Millis,
};

/// After this long, NATS has dropped an event.
pub const LONGEST_EVENT_LIFE: Duration = Duration::from_secs(8 * 86_400);
/// How long a record outlives its Decofile while it overrides the stored copy. Each redeploy deletes a Decofile, and
/// every worker watches every record, so no record is kept for ever.
const OVERRIDE_OUTLIVES_DECOFILE: Duration = Duration::from_secs(7 * 86_400);

/// Whether `record` may be removed, once its Decofile is gone.
pub fn is_removable(record: &Record, now: Millis) -> bool {
    // An unsaved version is waited for only while NATS may still have its event.
    let awaits_saver = record.versions.unsaved.iter().any(|version| now.since(version.at) < LONGEST_EVENT_LIFE);
    let is_idle = record.lease.is_none() && record.head.as_ref().is_none_or(Head::has_result);
    is_idle && !awaits_saver && record.gate.holds.kept_until.is_none() && !overrides_stored_copy(record, now)
}

/// Whether a Decofile that is made again would undo a recent rollback, refusal or change, were the record gone.
fn overrides_stored_copy(record: &Record, now: Millis) -> bool {
    let (Some(wanted), Some(copy)) = (record.newest_version(), &record.versions.stored_copy) else { return false };
    record.versions.stored_copy_differs(wanted) == Some(true)
        && now.since(wanted.at.max(copy.noticed_at)) < OVERRIDE_OUTLIVES_DECOFILE
}

/// Whether a dead letter has lost its Decofile. `uid` is that of the Decofile which the letter's event was checked
/// against, `live` is the present Decofile, and `was_deleted` says that a watch has seen a deletion.
pub fn is_orphaned(uid: Option<&str>, commit: &str, live: Option<&Decofile>, was_deleted: bool) -> bool {
    match uid {
        // A Decofile that has been created again with the letter's commit still stands for the letter.
        Some(uid) => live.is_none_or(|live| live.uid != uid && live.names(commit) != Some(true)),
        // The event never found a Decofile. A Decofile may yet come, unless one was seen to come and go.
        None => was_deleted && live.is_none(),
    }
}
