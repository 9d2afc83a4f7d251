//! Whether the Decofile lets an event become its target's head.

use super::{Event, blocker::Blocker, reason::Reason, report::EventReport};
use crate::domain::{
    site::{
        condition::observed_condition,
        decofile::{Decofile, Storage},
    },
    text::printable,
};

/// Why an event does not take over now.
#[derive(Debug)]
pub enum Rejection {
    /// It never will, and ends with this report.
    End(Box<EventReport>),
    /// It may later.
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

/// What is left to check about an event that its Decofile lets through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admissible {
    AsItIs,
    /// No commit ties it to the Decofile, and a deploy has come since it was stored. It must not undo that deploy.
    IfEqualToStoredCopy,
}

/// Checks an event against its Decofile, and notes in the event which Decofile that was.
///
/// `stored` says that the event asks for the stored copy.
pub fn admit(
    event: &mut Event,
    stored: bool,
    decofile: Option<&Decofile>,
    condition_type: &str,
) -> Result<Admissible, Rejection> {
    if decofile.is_some_and(|decofile| decofile.storage == Storage::Podless) {
        return Err(Rejection::invalid("the Decofile's target is tanstack-kv, which has no pods to notify"));
    }
    if event.decofile_identity.moved_on(&event.commit, decofile) {
        return Err(EventReport::moved_on().into());
    }
    let decofile = decofile.ok_or_else(|| Blocker::new(Reason::DecofileNotFound, "there is no such Decofile"))?;
    // The condition also names the newest head, which matters if the target's record has been lost or restored.
    if let Some(observed) = observed_condition(condition_type, &decofile.conditions) {
        event.overrides = observed.order_lost_before(event);
        if let Some(newer) = observed.successor_of(event) {
            return Err(EventReport::superseded(newer).into());
        }
    }
    if event.decofile_identity.generation.is_none() {
        if !stored && decofile.names(&event.commit).is_none() && decofile.was_deployed_after(event.published_at) {
            event.decofile_identity.uid.clone_from(&decofile.uid);
            return Ok(Admissible::IfEqualToStoredCopy);
        }
        event.decofile_identity = decofile.identity(&event.commit);
    }
    let mismatch = |field: &str, found: &Option<String>, wanted: &str| {
        let found = printable(found.as_deref().unwrap_or("unset"), 128);
        format!("the Decofile's {field} is {found}, not {}", printable(wanted, 128))
    };
    if decofile.names(&event.commit) == Some(false) {
        let message = mismatch("commit", &decofile.commit, &event.commit);
        return Err(match event.letter {
            // The Decofile has never named it, and may yet. Ops are waiting, so it is a letter again at once.
            Some(_) => EventReport::ended(Reason::CommitMismatch, message).into(),
            None => Blocker::new(Reason::CommitMismatch, message).into(),
        });
    }
    if stored && decofile.stores_another(&event.commit) {
        let message = mismatch("stored commit", &decofile.stored_commit, decofile.commit.as_deref().unwrap_or(""));
        return Err(Blocker::new(Reason::CommitMismatch, message).into());
    }
    Ok(Admissible::AsItIs)
}
