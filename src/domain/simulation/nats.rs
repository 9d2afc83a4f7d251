//! A model of NATS: the publish stream and its consumer, the state bucket, the results and the dead letters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    scenario::Fault,
    workers::{WORKERS, WorkerEvent},
    world::{ACK_WAIT, Happening, RETENTION, World, millis},
};
use crate::domain::{
    event::{
        AckAddress, Content, Details, Event, Message, Origin, Source,
        order::{Order, Rank},
        pending::PendingEvent,
        reason::Reason,
    },
    gate::{
        guard::Guard,
        hold::{HoldRequest, Place},
    },
    machine::{
        effect::{Disposition, EventResult, Letter, NoContent, OpenLetter, Request, Response},
        input::{Delivery, OpsRequest, ReplayRequest},
    },
    record::{KeyState, Record, summary::Summary},
    time::Millis,
};

#[derive(Clone, Copy)]
pub enum Payload {
    Publish { content: u8, commit: Option<u8>, readable_from: u64, guard: Option<Guard>, by_ops: bool },
    Invalid,
    Replay { letter: u64, expected_rank: Rank, force: bool },
    Hold { release: bool },
}

impl Payload {
    pub fn publish(content: u8, commit: Option<u8>, guard: Option<Guard>) -> Self {
        Self::Publish { content, commit, readable_from: 0, guard, by_ops: false }
    }
}

#[derive(Clone)]
pub struct StoredEvent {
    pub payload: Payload,
    /// The rank under which it gets its result.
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
    /// Each value with its sequence.
    pub record: Option<(u64, Record)>,
    pending: BTreeMap<Rank, (u64, PendingEvent)>,
    /// The final results.
    pub results: Vec<Arc<EventResult>>,
    pub letters: Vec<StoredLetter>,
    kept: Option<Arc<Content>>,
    /// By revision.
    copies: BTreeMap<String, Arc<Content>>,
    /// Whether it is the dead-letter stream that is full and not the result stream, and until when.
    pub full: Option<(bool, u64)>,
}

impl StoredEvent {
    pub fn hold_request(&self) -> Option<HoldRequest> {
        let Payload::Hold { release } = self.payload else { return None };
        let place = Place { at: self.time, sequence: self.rank.order.sequence };
        Some(HoldRequest { place, release, repeats: None, author: String::new(), note: String::new() })
    }
}

impl Nats {
    /// The number and rank of an open letter, counted from the newest.
    pub fn open_letter(&self, back: usize) -> Option<(u64, Rank)> {
        let open = self.letters.iter().zip(1..).filter(|(letter, _)| letter.open).collect::<Vec<_>>();
        open.into_iter().rev().nth(back).map(|(letter, number)| (number, letter.result.event.rank))
    }

    pub fn has_no_room_for(&self, request: &Request, now: u64) -> bool {
        let is_letter = match request {
            Request::StoreLetter { .. } => true,
            Request::PublishResult { .. } => false,
            _ => return false,
        };
        self.full.is_some_and(|(letters, until)| letters == is_letter && now < until)
    }

    pub fn final_result(&self, rank: Rank) -> Option<&Arc<EventResult>> {
        self.results.iter().find(|result| result.event.rank == rank)
    }
}

pub fn name(rank: Rank) -> String {
    match rank.replay {
        _ if rank.is_followed() => "the Decofile".into(),
        0 => format!("event {}", rank.order.sequence),
        replay => format!("replay {replay} of event {}", rank.order.sequence),
    }
}

impl World {
    pub fn store_event(&mut self, payload: Payload) -> Rank {
        let sequence = self.nats.events.len() as u64 + 1;
        let own_rank = Rank { order: Order { epoch: 1, sequence }, replay: 0 };
        let (rank, source) = match payload {
            Payload::Publish { .. } => (own_rank, Ok(Source::Object(sequence.to_string()))),
            Payload::Invalid | Payload::Hold { .. } => (own_rank, Err("it is noise".into())),
            Payload::Replay { expected_rank, .. } => (expected_rank, Err("it is no publish".into())),
        };
        let details = match payload {
            Payload::Publish { guard, by_ops, .. } => {
                Details { guard, passes_hold: by_ops, restores: by_ops.then_some(1), ..Details::default() }
            }
            _ => Details::default(),
        };
        let message = Message {
            subject: String::new(),
            content_type: String::new(),
            payload: Default::default(),
            source,
            object_copy: None,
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

    fn deliver_in(&mut self, sequence: u64, delay: u64) {
        self.nats.events[sequence as usize - 1].deliver_at = self.now + delay;
        self.after(delay, Happening::Deliver { sequence });
    }

    pub fn deliver(&mut self, sequence: u64) {
        let index = sequence as usize - 1;
        if self.nats.events[index].acked || self.nats.events[index].deliver_at != self.now {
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
            Payload::Publish { commit, .. } => event.commit = commit.map(|n| format!("commit{n}")).unwrap_or_default(),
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
            Disposition::Failed(_) => Duration::from_secs(1),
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
        self.expectations.disturb(self.now);
        self.nats.consumer += 1;
        let oldest = self.nats.events.iter().position(|event| !event.acked).unwrap_or(self.nats.events.len());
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
                self.store_record(worker, next_sequence, &record);
                Response::Written(Some(version(Some(next_sequence))))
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
            Request::ReadLatestHold => {
                let requests = || nats.events.iter().rev().filter_map(StoredEvent::hold_request);
                let repeats = requests().take_while(|it| !it.release).skip(1).last().map(|it| it.place);
                Response::HoldRequest(requests().next().map(|latest| HoldRequest { repeats, ..latest }))
            }
            Request::Copy(content) => {
                nats.copies.insert(content.revision.clone(), content);
                Response::Done
            }
            Request::FetchCopy(revision) => Response::Content(
                nats.copies.get(&revision).cloned().ok_or(NoContent::Missing("there is no copy".into())),
            ),
            // The model's objects never expire, so the event's own serves as the held one.
            Request::KeepHeld(_) => Response::Done,
            Request::Redeliver(address) => {
                self.answer_consumer(&address.subject, Disposition::Redeliver(Duration::ZERO));
                Response::Done
            }
            Request::FindMessage(event) => {
                let stored = nats.events.get((event.rank.order.sequence as usize).wrapping_sub(1));
                let in_letter = event.letter.is_some_and(|number| nats.letters[number as usize - 1].open);
                let is_held = |it: &&StoredEvent| {
                    it.time == event.published_at
                        && (in_letter
                            || matches!(event.origin, Origin::Held { .. })
                            || self.now < it.stored_at + millis(RETENTION.0))
                };
                Response::Message(stored.filter(is_held).map(|stored| stored.message.clone()))
            }
            Request::Keep(content) => {
                nats.kept = Some(content);
                Response::Done
            }
            Request::DiscardKept => {
                nats.kept = None;
                Response::Done
            }
            Request::FetchKept => {
                Response::Content(nats.kept.clone().ok_or(NoContent::Missing("nothing is kept".into())))
            }
            Request::FetchContent { source, .. } => Response::Content(self.fetch(&source)),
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

    fn store_record(&mut self, worker: usize, sequence: u64, record: &Record) {
        let (summary, old) =
            (Summary::of(record), self.nats.record.replace((sequence, record.clone())).unwrap_or_default().1);
        if let Some(rank) = record.rank().filter(|rank| old.rank() != Some(*rank)) {
            self.tell(|| format!("worker {worker} makes {} the head", name(rank)));
            record.head.iter().for_each(|head| self.check_new_head(&head.event));
        }
        if old.lease.is_some() && record.lease.is_none() {
            self.tell(|| format!("worker {worker} releases the lease"));
        }
        self.broadcast(|| WorkerEvent::RecordSeen(sequence, summary.clone()));
    }

    fn fetch(&self, source: &Source) -> Result<Arc<Content>, NoContent> {
        let Source::Object(sequence) = source else { unreachable!("every publish has an object") };
        match self.nats.events[sequence.parse::<usize>().unwrap() - 1].payload {
            Payload::Publish { content, readable_from, .. } if readable_from <= self.now => {
                Ok(Arc::new(Content { revision: format!("content {content}"), ..Content::default() }))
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
                let closable =
                    |letter: &StoredLetter| letter.open && letter.result.report.reason != Reason::InvalidEvent;
                let next = letters.iter().zip(1..).find(|(letter, number)| *number > after && closable(letter));
                Response::NextLetter(next.map(|(letter, number)| (number, Some(letter.result.event.rank))))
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
