//! Whether the Decofile lets an event go on to the gate.

use super::{Event, blocker::Blocker, reason::Reason, report::EventReport};
use crate::domain::{
    record::Record,
    site::{
        condition::{Mark, observed_condition},
        decofile::{Decofile, Storage},
    },
    text::printable,
};

/// Why an event does not take over now.
#[derive(Debug)]
pub enum Rejection {
    /// The event will never take over, and ends with this report.
    End(Box<EventReport>),
    /// The event may take over later.
    Wait(Blocker),
}

impl Rejection {
    pub fn invalid(cause: impl AsRef<str>) -> Self {
        EventReport::ended(Reason::InvalidEvent, printable(cause.as_ref(), 600)).into()
    }
}

impl From<EventReport> for Rejection {
    fn from(report: EventReport) -> Self {
        Self::End(Box::new(report))
    }
}

impl From<Blocker> for Rejection {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(blocker)
    }
}

/// Checks an event against its Decofile and the site's versions, and notes in the event which Decofile that was.
///
/// `stored` says that the event asks for the stored copy.
pub fn admit(
    event: &mut Event,
    stored: bool,
    decofile: Option<&Decofile>,
    record: &Record,
    condition_type: &str,
) -> Result<(), Rejection> {
    if decofile.is_some_and(|decofile| decofile.storage == Storage::Podless) {
        return Err(Rejection::invalid("the Decofile's target is tanstack-kv, which has no pods to notify"));
    }
    // A replay of the newest version changes nothing about what is wanted, wherever the Decofile has gone since.
    let is_wanted = !stored && decofile.is_some() && record.head.as_ref().is_some_and(|head| head.is_of(event));
    if !is_wanted && event.has_been_left(decofile) {
        return Err(EventReport::moved_on().into());
    }
    let decofile = decofile.ok_or_else(|| Blocker::new(Reason::DecofileNotFound, "there is no such Decofile"))?;
    // The condition also names the newest head, which matters if the target's record has been lost or restored.
    if let Some(observed) = observed_condition(condition_type, &decofile.conditions) {
        event.overrides = observed.order_lost_before(event);
        if let Some(newer) = observed.successor_of(&Mark::of(event)) {
            return Err(EventReport::superseded(newer).into());
        }
    }
    if is_wanted {
        return Ok(());
    }
    if !event.is_tied() {
        event.decofile_identity = decofile.identity(&event.commit);
    }
    if !stored
        && decofile.names(&event.commit).is_none()
        && record.versions.is_deployed_over(event, record.head.as_ref())
    {
        return Err(EventReport::deployed().into());
    }
    let mismatch = |field: &str, found: &Option<String>, wanted: &str| {
        let found = printable(found.as_deref().unwrap_or("unset"), 128);
        format!("the Decofile's {field} is {found}, not {}", printable(wanted, 128))
    };
    if decofile.names(&event.commit) == Some(false) {
        let message = mismatch("commit", &decofile.commit, &event.commit);
        return Err(match event.letter {
            // The Decofile has never named the commit, and may yet. But ops are waiting for this replay, so it is
            // dead-lettered again at once.
            Some(_) => EventReport::ended(Reason::CommitMismatch, message).into(),
            None => Blocker::new(Reason::CommitMismatch, message).into(),
        });
    }
    if stored && decofile.stores_another(&event.commit) {
        let message = mismatch("stored commit", &decofile.stored_commit, decofile.commit.as_deref().unwrap_or(""));
        return Err(Blocker::new(Reason::CommitMismatch, message).into());
    }
    Ok(())
}
