//! This worker's copy of the target's record, and its queue of updates.
//!
//! Updates go to the store one at a time, so a burst of events costs few reads and conflicts only with other workers.
//! Only notes on events share a write, since a burst leaves one for each event that it supersedes.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    context::{Requests, Task},
    effect::{Failure, Request, RequestId, Response, Trace},
    update::{Applied, Update, Updated},
};
use crate::domain::{
    record::{KeyState, Record},
    time::{Now, Uptime},
};

/// An update that has waited this long fails before its next request.
const DEADLINE: Duration = Duration::from_secs(15);
const MOST_CONFLICTS: u32 = 32;

pub struct RecordCache {
    known: Option<(Arc<Record>, KeyState)>,
    /// The record's latest sequence, as the watch has seen it.
    watched: u64,
    /// The number of the worker's NATS connection.
    pub connection: u64,
    /// The waiting updates. The first is in progress.
    queue: VecDeque<Queued>,
    state: State,
}

struct Queued {
    id: RequestId,
    update: Update,
    since: Uptime,
    conflicts: u32,
}

enum State {
    Idle,
    Reading,
    /// The outcome of each update that the write carries.
    Writing(Vec<Updated>),
}

impl RecordCache {
    pub fn new(connection: u64) -> Self {
        Self { known: None, watched: 0, connection, queue: VecDeque::new(), state: State::Idle }
    }

    /// Notes a write that the watch has seen.
    pub fn changed(&mut self, sequence: u64) {
        self.watched = sequence;
    }

    /// Whether the record must be read because the watch has seen a change that the cache lacks. No read is needed if
    /// an update has yet to start, since that reads the record too.
    pub fn needs_read(&self) -> bool {
        let begun = if let State::Writing(updates) = &self.state { updates.len() } else { 1 };
        self.queue.len() <= begun && self.current().is_none()
    }

    fn current(&self) -> Option<&(Arc<Record>, KeyState)> {
        self.known
            .as_ref()
            .filter(|(_, version)| version.connection == self.connection && version.sequence >= self.watched)
    }

    pub fn enqueue(&mut self, id: RequestId, update: Update, now: Now, requests: &mut Requests) {
        self.queue.push_back(Queued { id, update, since: now.local, conflicts: 0 });
        self.run(now, requests);
    }

    pub fn resume(&mut self, response: Result<Response, Failure>, now: Now, requests: &mut Requests) {
        match (std::mem::replace(&mut self.state, State::Idle), response) {
            (State::Reading, Ok(Response::Record(record, version))) => {
                let record = Arc::new(record.map(|record| *record).unwrap_or_default());
                self.known = Some((record.clone(), version.clone()));
                self.apply_first(record, version, now, requests);
            }
            (State::Writing(updates), Ok(Response::Written(Some(version)))) => {
                self.known = updates.last().map(|last| (last.record.clone(), version));
                updates.into_iter().for_each(|updated| self.answer_first(Ok(updated), requests));
            }
            (State::Writing(_), Ok(Response::Written(None))) => {
                self.known = None;
                self.queue.iter_mut().take(1).for_each(|first| first.conflicts += 1);
            }
            (_, response) => {
                self.known = None;
                self.answer_first(Err(response.err().unwrap_or_else(Failure::wrong_response)), requests);
            }
        }
        self.run(now, requests);
    }

    /// Works through the queue until an update has to wait for the store.
    fn run(&mut self, now: Now, requests: &mut Requests) {
        while let (State::Idle, Some(first)) = (&self.state, self.queue.front()) {
            if !requests.is_awaited(first.id) {
                self.queue.pop_front();
            } else if first.conflicts >= MOST_CONFLICTS {
                self.answer_first(Err(Failure::RecordContended), requests);
            } else if now.local.since(first.since) > DEADLINE {
                self.answer_first(Err(Failure::RecordTimeout), requests);
            } else if let Some((record, version)) = self.current().cloned() {
                self.apply_first(record, version, now, requests);
            } else {
                requests.send(Task::RecordCache, Trace::None, Request::ReadRecord);
                self.state = State::Reading;
            }
        }
    }

    fn apply_first(&mut self, before: Arc<Record>, version: KeyState, now: Now, requests: &mut Requests) {
        let Some(first) = self.queue.front().filter(|first| requests.is_awaited(first.id)) else { return };
        if matches!(first.update, Update::Read) {
            return self.answer_first(
                Ok(Updated { before: before.clone(), record: before, applied: Applied::default() }),
                requests,
            );
        }
        let is_note = |queued: &&Queued| matches!(queued.update, Update::Note { .. }) && requests.is_awaited(queued.id);
        let count = self.queue.iter().take_while(is_note).count().max(1);
        let (mut updates, mut latest) = (Vec::new(), before.clone());
        for queued in self.queue.iter().take(count) {
            let mut record = Record::clone(&latest);
            let applied = queued.update.apply(&mut record, now.server);
            let before = std::mem::replace(&mut latest, Arc::new(record));
            updates.push(Updated { before, record: latest.clone(), applied });
        }
        if latest == before {
            return updates.into_iter().for_each(|updated| self.answer_first(Ok(updated), requests));
        }
        requests.send(Task::RecordCache, Trace::None, Request::WriteRecord(latest, version));
        self.state = State::Writing(updates);
    }

    fn answer_first(&mut self, result: Result<Updated, Failure>, requests: &mut Requests) {
        if let Some(first) = self.queue.pop_front() {
            requests.ready.push_back((first.id, result.map(Response::Updated)));
        }
    }
}
