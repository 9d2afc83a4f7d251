//! The owner's side of its lease: how long it may act, and renewing or releasing it.

use std::{sync::Arc, time::Duration};

use super::Ended;
use crate::domain::{
    machine::{
        context::{Context, Task},
        effect::{Failure, RequestId, Response, Trace},
        update::Update,
    },
    record::{
        LeaseAction, Record,
        lease::{Lease, UPLOAD_WINDOW},
    },
    time::Uptime,
};

/// The part of [`UPLOAD_WINDOW`] that must be left for an upload to be asked for.
const LEAST_WINDOW: Duration = Duration::from_millis(400);
const AFTER_FAILED_SAVE: Duration = Duration::from_millis(250);

pub struct OwnLease {
    lease: Lease,
    /// When the last write that kept the lease was asked for.
    renewed: Uptime,
    renew_at: Uptime,
    /// The NATS connection on which the store last showed the lease as ours. After a reconnection, the server may have
    /// come back without it. `None` once we have asked for its release, which may succeed without our hearing of it.
    confirmed_on: Option<u64>,
    /// NATS or this worker is too slow for the upload window, so the lease must do without it.
    is_too_slow: bool,
    state: State,
}

enum State {
    Idle,
    Saving { request: RequestId, begun: Uptime, connection: u64 },
    Failed { retry_at: Uptime },
}

pub enum Saved {
    /// The lease is still ours. This is the record that our copy replaced.
    Over(Arc<Record>),
    Failed,
}

impl OwnLease {
    pub fn new(lease: Lease, begun: Uptime, cx: &Context) -> Self {
        let (renew_at, confirmed_on) = (begun + lease.renew_every(), Some(cx.record.connection));
        Self { lease, renewed: begun, renew_at, confirmed_on, is_too_slow: false, state: State::Idle }
    }

    pub fn id(&self) -> u64 {
        self.lease.id
    }

    pub fn ends_at(&self) -> Uptime {
        self.renewed + self.lease.usable_for()
    }

    /// No upload may begin after this.
    pub fn uploads_until(&self) -> Uptime {
        if self.lease.worker.is_some() { self.ends_at().min(self.renewed + UPLOAD_WINDOW) } else { self.ends_at() }
    }

    fn has_window(&self, now: Uptime) -> bool {
        self.lease.worker.is_none() || now + LEAST_WINDOW < self.renewed + UPLOAD_WINDOW
    }

    /// Whether an upload may be asked for now. If not, the lease is renewed first.
    pub fn open_window(&mut self, cx: &Context) -> bool {
        let has_window = self.has_window(cx.now.local);
        if !has_window {
            self.renew_soon();
        }
        has_window
    }

    pub fn missed_window(&mut self) {
        self.is_too_slow = true;
    }

    pub fn is_confirmed(&self, cx: &Context) -> bool {
        self.confirmed_on == Some(cx.record.connection)
    }

    pub fn renew_within(&mut self, delay: Duration, cx: &Context) {
        self.renew_at = self.renew_at.min(cx.now.local + delay);
    }

    pub fn renew_soon(&mut self) {
        self.renew_at = self.renewed;
    }

    pub fn renewal_is_due(&self, cx: &Context) -> bool {
        self.renew_at <= cx.now.local || !self.is_confirmed(cx) || matches!(self.state, State::Failed { .. })
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        matches!(self.state, State::Saving { request, .. } if request == id)
    }

    pub fn wake_at(&self) -> Uptime {
        match self.state {
            State::Idle => self.renew_at.min(self.ends_at()),
            State::Saving { .. } => self.ends_at(),
            State::Failed { retry_at } => retry_at.min(self.ends_at()),
        }
    }

    /// Saves the owner's copy, unless a save is under way or has only just failed.
    pub fn save(&mut self, copy: &Record, action: LeaseAction, cx: &mut Context) {
        match self.state {
            State::Saving { .. } => return,
            State::Failed { retry_at } if cx.now.local < retry_at => return,
            State::Idle | State::Failed { .. } => {}
        }
        if action != LeaseAction::Renew {
            self.confirmed_on = None;
        }
        let action = if action == LeaseAction::Renew && self.is_too_slow { LeaseAction::RenewUnnamed } else { action };
        let update = Update::Save { copy: Box::new(copy.clone()), lease_id: self.lease.id, action };
        let request = cx.acting_as(Task::Owner, Trace::None).update_record(update);
        self.state = State::Saving { request, begun: cx.now.local, connection: cx.record.connection };
    }

    pub fn saved(&mut self, response: Result<Response, Failure>, cx: &Context) -> Result<Saved, Ended> {
        let failed = State::Failed { retry_at: cx.now.local + AFTER_FAILED_SAVE };
        let (State::Saving { begun, connection, .. }, Ok(Response::Updated(updated))) =
            (std::mem::replace(&mut self.state, failed), response)
        else {
            return Ok(Saved::Failed);
        };
        if !updated.before.is_owned_by(self.lease.id) {
            return Err(Ended::Lost);
        }
        if !updated.record.is_owned_by(self.lease.id) {
            return Err(Ended::Released);
        }
        let (lease, is_too_slow) = (updated.record.lease.unwrap_or(self.lease), self.is_too_slow);
        *self = Self { confirmed_on: Some(connection), is_too_slow, ..Self::new(lease, begun, cx) };
        self.is_too_slow |= !self.has_window(cx.now.local);
        Ok(Saved::Over(updated.before))
    }
}
