//! Recording a change before it is made, and again when it has ended.

use std::sync::OnceLock;

use super::{Action, Item, Outcome, Scope, Source};
use crate::{
    nats::{
        Connection, NatsError,
        stores::activity::{ActivityLog, Step},
    },
    ops::OpsError,
    wire::proto::ActivityRecord,
};

/// Who asks for one change, and why.
pub struct Actor {
    /// The entry's id. A change under an id that is on record is not made again.
    pub id: String,
    pub author: String,
    pub note: String,
    source: Source,
    unrecorded: OnceLock<NatsError>,
}

impl Actor {
    pub fn new(source: Source, author: String, note: String) -> Self {
        Self { id: Self::new_id(), author, note, source, unrecorded: OnceLock::new() }
    }

    pub fn under_id(self, id: String) -> Self {
        Self { id, ..self }
    }

    pub fn new_id() -> String {
        format!("{:032x}", fastrand::u128(..))
    }

    /// The error that kept this change or its outcome out of the activity, if there was one. The user should be told.
    pub fn unrecorded(&self) -> Option<&NatsError> {
        self.unrecorded.get()
    }
}

/// An entry that has been begun. A change that cannot be recorded is made all the same: a full stream or a permission
/// that an upgrade has missed must not keep ops from a rollback.
pub struct Recording<'a> {
    log: ActivityLog,
    actor: &'a Actor,
    record: ActivityRecord,
    is_begun: bool,
    /// The use case keeps the items current, and [`Self::end`] records them.
    pub items: Vec<Item>,
}

impl<'a> Recording<'a> {
    pub fn new(connection: &Connection, actor: &'a Actor, action: Action, scopes: &[Scope]) -> Self {
        let record = ActivityRecord {
            author: actor.author.clone(),
            note: actor.note.clone(),
            ..ActivityRecord::new(&actor.id, action, actor.source, scopes)
        };
        Self { log: ActivityLog::new(connection), actor, record, is_begun: false, items: Vec::new() }
    }

    /// Adds what was asked for beyond the action, such as "to sequence 41".
    pub fn with_detail(mut self, detail: String) -> Self {
        self.record.detail = detail;
        self
    }

    pub fn with_items(self, items: Vec<Item>) -> Self {
        Self { items, ..self }
    }

    /// Fails only if the actor's id is on record already, and then the change must not be made.
    pub async fn begin(mut self) -> Result<Self, OpsError> {
        self.record.items.clone_from(&self.items);
        let Self { record, actor, .. } = &self;
        match self.log.add(record, Step::Begun).await {
            Ok(false) => return Err(OpsError::AlreadyMade),
            Ok(true) => self.is_begun = true,
            // Writing the end is still worth a try, and that record then carries the whole entry.
            Err(NatsError::Timeout(_)) => {}
            Err(error) => drop(actor.unrecorded.set(error)),
        }
        let ActivityRecord { id, author, action, note, scopes, detail, items, .. } = &self.record;
        let (scopes, items) = (scopes.join(" "), items.len());
        tracing::info!(change = id, author, action, note, scopes, detail, items, "a change begins");
        Ok(self)
    }

    /// Records what came of the change, and hands `result` on.
    pub async fn end<T>(self, result: Result<T, OpsError>) -> Result<T, OpsError> {
        let Self { log, actor, mut record, is_begun, mut items } = self;
        match &result {
            Ok(_) => record.set_outcome(Outcome::Done),
            Err(error) => {
                record.set_outcome(error.outcome());
                record.message = error.plain_words();
                tracing::warn!(change = record.id, %error, "a change has failed");
            }
        }
        if is_begun {
            let mut recorded = record.items.iter();
            items.retain(|item| recorded.next() != Some(item));
            record.scopes.clear();
        }
        if actor.unrecorded().is_none()
            && let Err(error) = log.add(&ActivityRecord { items, ..record }, Step::Ended).await
        {
            let _ = actor.unrecorded.set(error);
        }
        actor.unrecorded().iter().for_each(|error| tracing::warn!(change = actor.id, %error, "a change is unrecorded"));
        result
    }
}
