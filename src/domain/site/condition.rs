//! Our condition in a Decofile's status.
//!
//! Its message ends in words that say which event it is about, so that the order of events outlives a target's record
//! and NATS itself: `published:<time> [head:<order>] order:<order>`.

use serde_json::{Value, json};

use super::decofile::Decofile;
use crate::domain::{
    event::{Event, order::Order, reason::Reason},
    time::Millis,
    versions::LastEvent,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub reason: Reason,
    pub summary: String,
    /// False for an event that still waits to be admitted. Pods have not been sent it, so it supersedes nothing.
    pub took_over: bool,
}

/// A writer's place in the order of events. The condition never goes back to an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    pub order: Order,
    pub published_at: Millis,
    /// The order of the newest event that has taken over. It is below `order` for a deploy after a refused event.
    pub head: Order,
    /// See [`Event::overrides`].
    pub overrides: Option<Order>,
}

/// The content that a condition is about.
#[derive(Clone, Debug)]
pub struct About {
    pub commit: String,
    pub revision: String,
    pub mark: Mark,
}

impl Mark {
    pub fn of(event: &Event) -> Self {
        let order = event.rank.order;
        Self { order, published_at: event.published_at, head: order, overrides: event.overrides }
    }

    /// A stored copy has no order of its own. It goes on naming the latest event, by which later events are ordered.
    pub fn of_copy(observed: Option<ObservedCondition>, last_event: Option<LastEvent>, now: Millis) -> Self {
        let last = last_event.map(|last| (last.rank.order, last.stored_at));
        let named = observed.and_then(|observed| Some((observed.order?, observed.published_at.unwrap_or(now))));
        let (order, published_at) = last.max(named).unwrap_or((Order::default(), now));
        // A condition whose head is newer than every version would make the record look restored from a backup.
        let took_over = last_event.filter(|last| last.made_version).map(|last| last.rank.order);
        let head = took_over.max(observed.and_then(|observed| observed.head)).unwrap_or_default();
        Self { order, published_at, head, overrides: None }
    }

    /// What the condition names when it is written for an event that has not taken over.
    fn not_taken_over(self, observed: Option<ObservedCondition>) -> Self {
        match observed {
            // NATS has been restored, and has lost the head. Only that head's own order and time tell the events that
            // came back with the backup from those that were published after it.
            Some(ObservedCondition {
                order: Some(order), head: Some(head), published_at: Some(published_at), ..
            }) if head >= self.order && published_at < self.published_at => {
                Self { order, published_at, head, overrides: None }
            }
            _ => {
                let just_before = Order { sequence: self.order.sequence.saturating_sub(1), ..self.order };
                Self { head: observed.and_then(|it| it.head).unwrap_or_default().min(just_before), ..self }
            }
        }
    }
}

impl About {
    pub fn event(event: &Event) -> Self {
        Self { commit: event.any_commit().into(), revision: event.revision.clone(), mark: Mark::of(event) }
    }
}

/// Our condition, as it was read from a Decofile. The orders are `None` if another program wrote it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedCondition {
    /// The condition's status is True.
    pub notified: bool,
    /// The order of the event that the condition is about.
    pub order: Option<Order>,
    /// The order of the newest event that is known to have taken over.
    pub head: Option<Order>,
    /// When the event was stored. Release 0.1 did not write this time.
    pub published_at: Option<Millis>,
    pub generation: Option<i64>,
    changed_at: Option<Millis>,
}

impl Condition {
    pub fn new(reason: Reason, summary: impl Into<String>) -> Self {
        Self { reason, summary: summary.into(), took_over: true }
    }

    pub fn notified(&self) -> bool {
        self.reason == Reason::NotificationSucceeded
    }

    /// The whole list of conditions to write, or `None` if nothing would change.
    pub fn apply(&self, kind: &str, about: &About, decofile: &Decofile, now: Millis) -> Option<Vec<Value>> {
        let observed = observed_condition(kind, &decofile.conditions);
        let status = if self.notified() { "True" } else { "False" };
        let mut all = decofile.conditions.clone();
        let old = all.iter_mut().find(|condition| condition["type"] == kind);
        let unchanged = old.as_deref().filter(|old| old["status"] == status);
        let since = unchanged
            .and_then(|old| old["lastTransitionTime"].as_str())
            .map_or_else(|| format!("{:.0}", jiff::Timestamp::from(now)), str::to_owned);
        let new = json!({
            "type": kind,
            "status": status,
            "reason": self.reason.as_str(),
            "message": self.message(about, observed),
            "observedGeneration": decofile.generation,
            "lastTransitionTime": since,
        });
        match old {
            Some(old) if *old == new => return None,
            Some(old) => *old = new,
            None => all.push(new),
        }
        Some(all)
    }

    /// The condition's message. Clients match on its `commit:` or `timestamp:`.
    fn message(&self, About { commit, revision, mark }: &About, observed: Option<ObservedCondition>) -> String {
        let content = match (commit.as_str(), revision.as_str()) {
            ("", "") => String::new(),
            ("", revision) => format!("timestamp:{revision} "),
            (commit, _) => format!("commit:{commit} "),
        };
        let Mark { order, published_at, head, .. } = if self.took_over { *mark } else { mark.not_taken_over(observed) };
        let head = if head == order { String::new() } else { format!("head:{head} ") };
        let published = jiff::Timestamp::from(published_at);
        format!("{}; {content}published:{published} {head}order:{order}", self.summary)
    }
}

impl ObservedCondition {
    /// Whether a writer with this mark must leave the condition alone.
    pub fn is_newer_than(&self, mark: &Mark) -> bool {
        // A restored NATS hands out the lost order again, and only the time tells the two events apart.
        let is_overridden = self.order == mark.overrides && self.published_at < Some(mark.published_at);
        self.order > Some(mark.order) && !is_overridden
    }

    /// The newer event that has taken over from the writer with this mark, if the condition names one.
    pub fn successor_of(&self, mark: &Mark) -> Option<Order> {
        self.head.filter(|head| *head > mark.order && self.is_newer_than(mark))
    }

    /// The order that the condition names, if it is above that of `event` although `event` was stored later. NATS has
    /// then been restored from a backup, and hands out sequences for the second time.
    pub fn order_lost_before(&self, event: &Event) -> Option<Order> {
        // Without the event's time, the status's last change is the best guess. A replay must not rest on a guess.
        let time = self.published_at.or(self.changed_at.filter(|_| event.rank.replay == 0))?;
        self.order.filter(|order| *order > event.rank.order && event.published_at > time)
    }
}

pub fn observed_condition(kind: &str, conditions: &[Value]) -> Option<ObservedCondition> {
    let ours = conditions.iter().find(|condition| condition["type"] == kind)?;
    let time = |text: &str| text.parse::<jiff::Timestamp>().ok().map(Millis::from);
    let mut words = ours["message"].as_str().unwrap_or("").rsplit(' ').peekable();
    let mut take = |prefix: &str| words.next_if(|word| word.starts_with(prefix))?.strip_prefix(prefix);
    let order = take("order:").and_then(|text| text.parse().ok());
    let head = take("head:").and_then(|text| text.parse().ok()).or(order);
    Some(ObservedCondition {
        notified: ours["status"] == "True",
        order,
        head,
        published_at: take("published:").and_then(time),
        generation: ours["observedGeneration"].as_i64(),
        changed_at: ours["lastTransitionTime"].as_str().and_then(time),
    })
}
