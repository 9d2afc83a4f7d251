//! A model of NATS: the publish stream and its consumer, the state bucket, the results and the dead letters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    contents::{VersionStore, content, value_of},
    fleet::Observation,
    model::{self, Cause},
    scenario::{Fault, Store},
    workers::{WORKERS, WorkerEvent},
    world::{ACK_WAIT, Happening, RETENTION, World, millis},
};
use crate::domain::{
    event::{
        AckAddress, Content, Details, Event, Message, ObjectCopy, Origin, Source,
        order::{Order, Rank},
        pending::PendingEvent,
        reason::{Outcome, Reason},
    },
    gate::{
        controls::Controls,
        hold::{Hold, HoldRequest, Place},
        rollout::{Rollouts, standing::RolloutStage, update::RolloutUpdate},
        wide_holds::WideHolds,
    },
    machine::{
        effect::{Disposition, EventResult, Letter, NoContent, OpenLetter, Request, Response, SitePlacement},
        input::{Delivery, OpsRequest, ReplayRequest},
    },
    record::{KeyState, Record, summary::Summary},
    target::Target,
    time::Millis,
    versions::version::{Version, VersionCause},
};

#[derive(Clone)]
pub enum Payload {
    Publish { revision: String, commit: String, readable_from: u64 },
    Invalid,
    Replay { letter: u64, expected_rank: Rank, force: bool },
    Hold { release: bool },
}

#[derive(Clone)]
pub struct StoredEvent {
    pub payload: Payload,
    /// The rank under which the event gets its result.
    pub rank: Rank,
    pub stored_at: u64,
    pub time: Millis,
    message: Arc<Message>,
    pub acked: bool,
    deliveries: u32,
    deliver_at: u64,
}

#[derive(Clone)]
pub struct StoredLetter {
    pub result: Arc<EventResult>,
    message: Option<Arc<Message>>,
    pub open: bool,
}

/// Sequences and letter numbers are indexes, counted from 1.
#[derive(Clone, Default)]
pub struct Nats {
    pub events: Vec<StoredEvent>,
    /// Counts the consumer's replacements.
    consumer: i64,
    last_worker: usize,
    /// The record and the pending events, each with its sequence.
    pub record: Option<(u64, Record)>,
    pending: BTreeMap<Rank, (u64, PendingEvent)>,
    /// The final results.
    pub results: Vec<Arc<EventResult>>,
    pub letters: Vec<StoredLetter>,
    pub versions: VersionStore,
    pub rollouts: Arc<Rollouts>,
    pub rollouts_changed_at: Option<u64>,
    pub wide_holds: WideHolds,
    /// The names of the consumers, in a fleet.
    pub clusters: Vec<String>,
    /// This cluster lacks the site, and another has a record of it.
    pub site_is_elsewhere: bool,
    /// The store that is full, and until when.
    pub full: Option<(Store, u64)>,
}

impl StoredEvent {
    pub fn has_expired(&self, now: u64) -> bool {
        now >= self.stored_at + millis(RETENTION.0)
    }

    pub fn hold_request(&self) -> Option<HoldRequest> {
        let Payload::Hold { release } = self.payload else { return None };
        let place = Place { at: self.time, sequence: self.rank.order.sequence };
        Some(HoldRequest { place, release, ..HoldRequest::default() })
    }
}

impl Nats {
    /// The number and rank of an open letter, counted from the newest.
    pub fn open_letter(&self, back: usize) -> Option<(u64, Rank)> {
        let open = self.letters.iter().zip(1..).filter(|(letter, _)| letter.open).collect::<Vec<_>>();
        open.into_iter().rev().nth(back).map(|(letter, number)| (number, letter.result.event.rank))
    }

    /// The number and the event of the first open letter after the number `after`. Only ops close an invalid event's.
    pub fn next_closable_letter(&self, after: u64) -> Option<(u64, &Event)> {
        let is_closable = |letter: &StoredLetter| letter.open && letter.result.report.reason != Reason::InvalidEvent;
        let next = self.letters.iter().zip(1..).find(|(letter, number)| *number > after && is_closable(letter));
        next.map(|(letter, number)| (number, &*letter.result.event))
    }

    pub fn wide_holds_at(&self, now: Millis) -> Vec<Hold> {
        self.wide_holds.covering(&Target::new("sites", "a").unwrap(), now)
    }

    pub fn has_no_room_for(&self, request: &Request, now: u64) -> bool {
        match request {
            Request::StoreLetter { .. } => self.is_full(Store::Letters, now),
            Request::PublishResult { .. } => self.is_full(Store::Results, now),
            Request::SaveContent(_) => self.is_full(Store::Versions, now),
            _ => false,
        }
    }

    pub fn is_full(&self, store: Store, now: u64) -> bool {
        self.full.is_some_and(|(full, until)| full == store && now < until)
    }

    pub fn final_result(&self, rank: Rank) -> Option<&Arc<EventResult>> {
        self.results.iter().find(|result| result.event.rank == rank)
    }
}

fn as_the_model_knows(version: &Version, at: u64) -> model::Version {
    let cause = match (version.cause, &version.publish) {
        (_, Some(publish)) => Cause::Event(publish.order.sequence),
        (VersionCause::Found, None) => Cause::Found,
        (_, None) => Cause::Deploy,
    };
    model::Version { number: version.number, below: version.below, cause, content: value_of(&version.revision), at }
}

pub fn name(rank: Rank) -> String {
    match rank.replay {
        0 => format!("event {}", rank.order.sequence),
        replay => format!("replay {replay} of event {}", rank.order.sequence),
    }
}

impl World {
    pub fn store_event(&mut self, payload: Payload, details: Details) -> Rank {
        let sequence = self.nats.events.len() as u64 + 1;
        let own_rank = Rank { order: Order { epoch: 1, sequence }, replay: 0 };
        let (rank, source) = match payload {
            Payload::Publish { .. } => (own_rank, Ok(Source::Object(sequence.to_string()))),
            Payload::Invalid | Payload::Hold { .. } => (own_rank, Err("it is noise".into())),
            Payload::Replay { expected_rank, .. } => (expected_rank, Err("it is no publish".into())),
        };
        let message = Message {
            subject: String::new(),
            content_type: String::new(),
            payload: Default::default(),
            source,
            object_copy: None,
            clusters: Vec::new(),
            details: Arc::new(details),
        };
        let (time, message) = (self.server_time(), Arc::new(message));
        self.nats.events.push(StoredEvent {
            payload,
            rank,
            stored_at: self.now,
            time,
            message,
            acked: false,
            deliveries: 0,
            deliver_at: 0,
        });
        self.tell(|| format!("   it is {}", name(rank)));
        self.deliver_in(sequence, 1);
        rank
    }

    /// Stores a message that no machine of this cluster is given.
    pub fn store_unrelated(&mut self) {
        self.store_event(Payload::Invalid, Details::default());
        self.nats.events.last_mut().unwrap().acked = true;
    }

    pub fn update_rollouts(&mut self, update: &RolloutUpdate) {
        let mut rollouts = Rollouts::clone(&self.nats.rollouts);
        update.apply(&mut rollouts, &self.nats.clusters, self.server_time());
        if rollouts == *self.nats.rollouts {
            return;
        }
        self.tell(|| format!("the rollouts get {update:?}"));
        if let RolloutUpdate::Report { rank, stage, .. } = update {
            self.observations.extend(match stage {
                RolloutStage::Failed(failed) if failed.is_of_bake => Some(Observation::BakeFailed(rank.order.sequence)),
                RolloutStage::Undecided => Some(Observation::GaveUp(rank.order.sequence)),
                _ => None,
            });
        }
        self.store_rollouts(Arc::new(rollouts));
    }

    pub fn store_rollouts(&mut self, rollouts: Arc<Rollouts>) {
        (self.nats.rollouts, self.nats.rollouts_changed_at) = (rollouts, Some(self.now));
        self.broadcast(|| WorkerEvent::RolloutsSeen);
    }

    fn deliver_in(&mut self, sequence: u64, delay: u64) {
        self.nats.events[sequence as usize - 1].deliver_at = self.now + delay;
        self.after(delay, Happening::Deliver { sequence });
    }

    pub fn deliver(&mut self, sequence: u64) {
        let index = sequence as usize - 1;
        let stored = &self.nats.events[index];
        if stored.acked || stored.deliver_at != self.now || stored.has_expired(self.now) {
            return;
        }
        if self.is_being_worked_on(sequence) {
            return self.deliver_in(sequence, millis(ACK_WAIT));
        }
        let mut in_turn = (1..=WORKERS).map(|step| (self.nats.last_worker + step) % WORKERS);
        let Some(worker) = in_turn.find(|index| self.workers[*index].alive && !self.workers[*index].draining) else {
            return self.deliver_in(sequence, 500);
        };
        self.deliver_in(sequence, millis(ACK_WAIT));
        self.nats.last_worker = worker;
        let (consumer, stored) = (self.nats.consumer, &mut self.nats.events[index]);
        stored.deliveries += 1;
        let mut event = Event {
            rank: Rank { order: Order { epoch: 1, sequence }, replay: 0 },
            published_at: stored.time,
            ack_address: AckAddress { subject: format!("{consumer}.{sequence}"), consumer: Millis(consumer) },
            ..Event::default()
        };
        let mut request = None;
        match stored.payload {
            Payload::Publish { ref commit, .. } => event.commit.clone_from(commit),
            Payload::Replay { letter, expected_rank, force } => {
                request = Some(OpsRequest::Replay(ReplayRequest { letter, expected_rank: Some(expected_rank), force }))
            }
            Payload::Hold { .. } => request = stored.hold_request().map(OpsRequest::Hold),
            Payload::Invalid => {}
        }
        let (message, redelivered) = (stored.message.clone(), stored.deliveries > 1);
        let keep_at = Some(RETENTION.keep_at(event.published_at));
        let delivery =
            Delivery { event, message, request, keep_at, redelivered, traceparent: String::new(), watched_head: None };
        self.tell(|| format!("worker {worker} is given message {sequence}"));
        self.tell_worker(worker, 1, WorkerEvent::Delivered { sequence, delivery: Box::new(delivery) });
    }

    pub fn answer_consumer(&mut self, ack_subject: &str, disposition: Disposition) {
        let (consumer, sequence) = ack_subject.split_once('.').unwrap();
        let sequence: u64 = sequence.parse().unwrap();
        if consumer != self.nats.consumer.to_string() {
            return;
        }
        let delay = match disposition {
            Disposition::Nothing | Disposition::NoHead => return,
            Disposition::Ack => {
                self.tell(|| format!("message {sequence} is acknowledged"));
                self.nats.events[sequence as usize - 1].acked = true;
                let event = &self.nats.events[sequence as usize - 1];
                return event
                    .hold_request()
                    .is_none()
                    .then_some(event.rank)
                    .into_iter()
                    .for_each(|rank| self.check_acknowledged(rank));
            }
            Disposition::Redeliver(delay) | Disposition::Postpone { delay, .. } => delay,
            Disposition::Blocked(_) | Disposition::Failed(_) => Duration::from_secs(1),
        };
        self.deliver_in(sequence, millis(delay).max(1));
    }

    /// NATS comes back as it was in `backup`, to workers that have all been restarted.
    pub fn restore(&mut self, backup: Nats) {
        self.expect_losses();
        self.nats = Nats { consumer: self.nats.consumer, ..backup };
        // A restore takes time, so what is published after it is later than all that it lost.
        self.clock_offset += 1;
        self.forget_requests();
        (0..WORKERS).for_each(|worker| self.strike(worker, Fault::Crash));
        self.replace_consumer();
    }

    pub fn replace_consumer(&mut self) {
        self.model.disturb(self.now, self.now);
        self.nats.consumer += 1;
        let oldest = self.nats.events.iter().position(|event| !event.acked && !event.has_expired(self.now));
        let oldest = oldest.unwrap_or(self.nats.events.len());
        for index in oldest..self.nats.events.len() {
            self.nats.events[index].acked = false;
            self.nats.events[index].deliveries += 1;
            self.deliver_in(index as u64 + 1, 100);
        }
    }

    pub fn serve_nats(&mut self, worker: usize, request: Request) -> Response {
        let connection = self.workers[worker].connection;
        let version = |sequence: Option<u64>| KeyState { sequence: sequence.unwrap_or(0), connection, original: None };
        let (next_sequence, nats) = (self.new_id(), &mut self.nats);
        match request {
            Request::ReadRecord => {
                let (sequence, record) = nats.record.clone().unzip();
                Response::Record(record.map(Box::new), version(sequence))
            }
            Request::WriteRecord(_, read) if read != version(nats.record.as_ref().map(|it| it.0)) => {
                Response::Written(None)
            }
            Request::WriteRecord(record, _) => {
                Response::Written(Some(version(Some(self.store_record(worker, &record)))))
            }
            Request::ReadPending(rank) => {
                let (sequence, pending) = nats.pending.get(&rank).cloned().unzip();
                Response::Pending(pending.map(Box::new), version(sequence))
            }
            Request::WritePending(rank, _, read) if read != version(nats.pending.get(&rank).map(|it| it.0)) => {
                Response::Written(None)
            }
            Request::WritePending(rank, pending, _) => {
                nats.pending.insert(rank, (next_sequence, *pending));
                Response::Written(Some(version(Some(next_sequence))))
            }
            Request::ErasePending(read) => {
                nats.pending.retain(|_, (sequence, _)| version(Some(*sequence)) != read);
                Response::Done
            }
            Request::ReadControls => {
                let kept = || nats.events.iter().rev().filter(|event| !event.has_expired(self.now));
                let requests = || kept().filter_map(StoredEvent::hold_request);
                let repeats = requests().take_while(|it| !it.release).skip(1).last().map(|it| it.place);
                let hold_request = requests().next().map(|latest| HoldRequest { repeats, ..latest });
                let wide_holds = nats.wide_holds_at(Millis(self.clock_offset + self.now as i64));
                Response::Controls(Controls { hold_request, wide_holds, rollouts: nats.rollouts.clone() })
            }
            Request::UpdateRollouts(update) => {
                self.update_rollouts(&update);
                Response::Rollouts(self.nats.rollouts.clone())
            }
            Request::ReadPlacement if nats.site_is_elsewhere => Response::Placement(SitePlacement::Elsewhere),
            Request::ReadPlacement => Response::Placement(SitePlacement::MayBeHere),
            Request::SaveContent(content) => {
                nats.versions.contents.insert(content.revision.clone());
                Response::Done
            }
            Request::ReadVersions => Response::Versions(nats.versions.log.values().cloned().collect()),
            Request::Redeliver(address) => {
                self.answer_consumer(&address.subject, Disposition::Redeliver(Duration::ZERO));
                Response::Done
            }
            Request::FindMessage(event) => Response::Message(self.find_message(&event)),
            Request::PublishResult { result, letter } => {
                let letter = letter
                    .filter(|it| it.is_earlier)
                    .map(|it| &nats.letters[it.number as usize - 1])
                    .filter(|letter| letter.open);
                let result = letter.map_or(result, |letter| letter.result.clone());
                self.publish_result(worker, result)
            }
            Request::ReadOutcome(sequence) => {
                Response::Outcome(Some(nats.results[sequence as usize - 1].report.outcome()))
            }
            Request::FindFinalResult(event) => Response::HasResult(nats.final_result(event.rank).is_some()),
            Request::Ack(address) => {
                self.answer_consumer(&address.subject, Disposition::Ack);
                Response::Done
            }
            request => self.serve_letters(worker, request),
        }
    }

    /// Gives the record's new sequence.
    pub fn store_record(&mut self, worker: usize, record: &Record) -> u64 {
        let (sequence, summary) = (self.new_id(), Summary::of(record));
        let old = self.nats.record.replace((sequence, record.clone())).unwrap_or_default().1;
        let number = |record: &Record| record.head.as_ref().map(|head| head.version.number);
        if let Some(head) = record.head.as_ref().filter(|_| number(record) != number(&old)) {
            let version = as_the_model_knows(&head.version, self.now);
            self.tell(|| format!("worker {worker} makes {version:?}"));
            self.model.version_is_made(version, &mut self.judge);
        }
        if old.lease.is_some() && record.lease.is_none() {
            self.tell(|| format!("worker {worker} releases the lease"));
        }
        // A worker's schedule learns of its own write before the watch brings that.
        self.schedule_record(worker, sequence, summary.clone());
        self.broadcast(|| WorkerEvent::RecordSeen(sequence, summary.clone()));
        sequence
    }

    pub fn message_in_stream(&self, sequence: u64, time: Millis) -> Option<&StoredEvent> {
        let stored = self.nats.events.get((sequence as usize).checked_sub(1)?)?;
        (stored.time == time && !stored.has_expired(self.now)).then_some(stored)
    }

    fn find_message(&self, event: &Event) -> Option<Arc<Message>> {
        let sequence = event.rank.order.sequence;
        if let Origin::Held { .. } = event.origin {
            return Some(Arc::new(Message {
                subject: String::new(),
                content_type: String::new(),
                payload: Default::default(),
                source: Ok(Source::Object(sequence.to_string())),
                object_copy: Some(ObjectCopy::Version(event.revision.clone())),
                clusters: Vec::new(),
                details: event.details.clone(),
            }));
        }
        let letter = event.letter.map(|number| &self.nats.letters[number as usize - 1]).filter(|letter| letter.open);
        let in_stream = || self.message_in_stream(sequence, event.published_at).map(|stored| stored.message.clone());
        letter.and_then(|letter| letter.message.clone()).or_else(in_stream)
    }

    /// An object outlasts every message that names it, since a letter has a copy of its own.
    pub fn object_of(&self, sequence: u64) -> Result<Arc<Content>, NoContent> {
        match &self.nats.events[sequence as usize - 1].payload {
            Payload::Publish { revision, readable_from, .. } if *readable_from <= self.now => {
                Ok(content(revision.clone()))
            }
            _ => Err(NoContent::unavailable("the object cannot be read")),
        }
    }

    fn publish_result(&mut self, worker: usize, result: Arc<EventResult>) -> Response {
        let (rank, outcome) = (result.event.rank, result.report.outcome());
        let first = self.nats.results.iter().position(|first| first.event.rank == rank);
        if let Some(index) = first.filter(|_| outcome.is_final()) {
            self.check_repeated_result(rank, self.nats.results[index].report.outcome(), outcome);
            return Response::Placed { sequence: index as u64 + 1, duplicate: true };
        }
        self.tell(|| {
            format!("worker {worker} reports {} as {}: {}", name(rank), outcome.label(), result.report.message)
        });
        if outcome.is_final() {
            self.check_final_result(&result);
            self.observations.extend(match (outcome, result.report.reason) {
                (Outcome::Delivered, _) => Some(Observation::Delivered(rank.order.sequence)),
                (Outcome::Skipped, _) => Some(Observation::Skipped),
                (Outcome::Superseded, _) => None,
                (_, Reason::CanaryFailed) => Some(Observation::CanaryFailed(rank.order.sequence)),
                (_, Reason::StoppedElsewhere) => Some(Observation::StoppedElsewhere(rank.order.sequence)),
                _ => Some(Observation::GaveUp(rank.order.sequence)),
            });
            self.nats.results.push(result);
        }
        Response::Placed { sequence: self.nats.results.len() as u64, duplicate: false }
    }

    fn serve_letters(&mut self, worker: usize, request: Request) -> Response {
        let letters = &mut self.nats.letters;
        match request {
            Request::StoreLetter { result, message } => {
                let rank = result.event.rank;
                if let Some(index) = letters.iter().position(|letter| letter.result.event.rank == rank) {
                    return Response::Placed { sequence: index as u64 + 1, duplicate: true };
                }
                letters.push(StoredLetter { result, message, open: true });
                let number = letters.len() as u64;
                self.tell(|| format!("worker {worker} stores letter {number} for {}", name(rank)));
                Response::Placed { sequence: number, duplicate: false }
            }
            Request::ReadLetter(number) => Response::Letter(match &letters[number as usize - 1] {
                StoredLetter { open: false, .. } => Letter::NotOpen,
                StoredLetter { result, message, .. } => Letter::Open(Box::new(OpenLetter {
                    rank: result.event.rank,
                    id: String::new(),
                    commit: result.event.commit.clone(),
                    published_at: Some(result.event.published_at),
                    decofile_identity: result.event.decofile_identity.clone(),
                    message: message.clone(),
                    traceparent: String::new(),
                })),
            }),
            Request::NextLetter { after } => {
                Response::NextLetter(self.nats.next_closable_letter(after).map(|(number, it)| (number, Some(it.rank))))
            }
            Request::CloseLetter(number) => {
                if std::mem::take(&mut letters[number as usize - 1].open) {
                    self.tell(|| format!("worker {worker} closes letter {number}"));
                    self.check_closed_letter(number);
                }
                Response::Done
            }
            other => unreachable!("{other:?} is not for NATS"),
        }
    }
}
