//! Our condition in a Decofile's status.

use serde_json::{Value, json};

use super::{decofile::Decofile, event::Event, order::Order, reason::Reason, time::Millis};

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub reason: Reason,
    pub message: String,
    pub order: Order,
}

/// Our condition, as it was read from a Decofile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedCondition {
    /// Its status is True.
    pub notified: bool,
    /// `None` if another program wrote it.
    pub order: Option<Order>,
}

impl Condition {
    /// Clients match on `commit:` or `timestamp:`. The order goes last, where [`observed_condition`] looks for it.
    pub fn new(reason: Reason, summary: &str, event: &Event) -> Self {
        let order = event.rank.order;
        let content = match (event.commit.as_str(), event.revision.as_str()) {
            ("", "") => String::new(),
            ("", revision) => format!("timestamp:{revision} "),
            (commit, _) => format!("commit:{commit} "),
        };
        Self { reason, message: format!("{summary}; {content}order:{order}"), order }
    }

    pub fn notified(&self) -> bool {
        self.reason == Reason::NotificationSucceeded
    }

    /// The whole list of conditions to write, or `None` if nothing would change or a newer event has written.
    pub fn apply(&self, kind: &str, decofile: &Decofile, now: Millis) -> Option<Vec<Value>> {
        if observed_condition(kind, &decofile.conditions).and_then(|old| old.order).is_some_and(|old| old > self.order)
        {
            return None;
        }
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
            "message": self.message,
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
}

pub fn observed_condition(kind: &str, conditions: &[Value]) -> Option<ObservedCondition> {
    let ours = conditions.iter().find(|condition| condition["type"] == kind)?;
    let order = ours["message"].as_str().and_then(|text| text.rsplit_once(" order:")?.1.parse().ok());
    Some(ObservedCondition { notified: ours["status"] == "True", order })
}
