//! What a lease owner does when it has to stop before its work is done: it notes on the record what it had sent, so
//! that the next owner sends the head again after those requests can no longer arrive.

use std::time::Duration;

use super::{
    context::{Context, Task},
    effect::Trace,
    update::Update,
};
use crate::domain::{record::unconfirmed::UnconfirmedSend, time::Uptime};

const MOST_TRIES: u32 = 20;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub struct Abandon {
    lease_id: u64,
    sent: Option<UnconfirmedSend>,
    tries: u32,
    /// When to try the write next. `None` while a try is under way.
    pub retry_at: Option<Uptime>,
}

impl Abandon {
    pub fn new(lease_id: u64, sent: Option<UnconfirmedSend>, now: Uptime) -> Self {
        Self { lease_id, sent, tries: 0, retry_at: Some(now) }
    }

    pub fn advance(&mut self, cx: &mut Context) {
        if self.retry_at.take_if(|at| *at <= cx.now.local).is_some() {
            self.tries += 1;
            let update = Update::Abandon { lease_id: self.lease_id, sent: self.sent.clone() };
            cx.acting_as(Task::Abandon(self.lease_id), Trace::None).update_record(update);
        }
    }

    /// Schedules another try after a failed one. Gives `None` when it is time to give up: the lease then expires by
    /// itself.
    pub fn retry(self, now: Uptime) -> Option<Self> {
        (self.tries < MOST_TRIES).then_some(Self { retry_at: Some(now + BETWEEN_TRIES), ..self })
    }
}
