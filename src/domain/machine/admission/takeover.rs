//! Making an event the head, and ending the one that it replaces.

use std::sync::Arc;

use super::{Candidate, State, Transition, redelivered_head};
use crate::domain::{
    event::{Content, Event, order::Rank, pending::PendingEvent, report::EventReport},
    gate::findings::Outline,
    machine::{
        context::{Context, Lifecycle, Step},
        effect::{Disposition, Failure, Notice, Request, Response},
        finish::Finish,
        lookup::Snapshot,
        owner::{Handover, NewLease},
        update::{Applied, Update},
    },
    record::{
        Record,
        head::{Head, Stage},
    },
    time::Uptime,
};

pub enum TakeOver {
    /// `begun` is when the write was asked for, from which a lease that it takes is counted.
    Writing { admitted: Admitted, begun: Uptime },
    /// The old head was about to be dead-lettered, and that is completed first.
    FinishingOldHead { admitted: Admitted, old: OldHead, finish: Finish },
    /// That failed, as when a stream is full. Its report is stored as a pending event's instead, from where it is
    /// completed when NATS delivers that event again.
    PostponingOldHead { admitted: Admitted, old: OldHead },
    /// The event is the head now, and the one that it displaced is ended as superseded.
    Superseding(Finish),
}

pub struct Admitted {
    head: Box<Head>,
    content: Arc<Content>,
    snapshot: Arc<Snapshot>,
}

pub struct OldHead {
    event: Arc<Event>,
    report: Box<EventReport>,
}

impl TakeOver {
    pub(super) fn start(
        content: Arc<Content>,
        outline: Option<Arc<Outline>>,
        snapshot: Arc<Snapshot>,
        candidate: &Candidate,
        cx: &mut Context,
    ) -> Transition {
        let head = Head::new(candidate.event.clone(), candidate.pending.since, cx.now.server, &cx.config.policy);
        Self::write(Admitted { head: Box::new(Head { outline, ..head }), content, snapshot }, None, cx)
    }

    pub(super) fn resume(
        self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match self {
            Self::Writing { admitted, begun } => match response?.updated()? {
                (_, applied) if applied.took_over => Self::took_over(admitted, applied, begun, candidate, cx),
                (record, _) => Self::held_back(admitted, &record, candidate, cx)?,
            },
            Self::FinishingOldHead { admitted, old, finish } => {
                match response.and_then(|response| finish.resume(response, cx)) {
                    Ok(Step::Next(finish)) => Self::FinishingOldHead { admitted, old, finish }.into(),
                    Ok(Step::Done(())) => Self::write(admitted, Some(old.event.rank), cx),
                    Err(_) => {
                        cx.request(Request::ReadPending(old.event.rank));
                        Self::PostponingOldHead { admitted, old }.into()
                    }
                }
            }
            Self::PostponingOldHead { admitted, old } => match response? {
                Response::Pending(Some(pending), _) if pending.final_report().is_some() => {
                    Self::write(admitted, Some(old.event.rank), cx)
                }
                Response::Pending(_, version) => {
                    let mut pending = PendingEvent::new(cx.now.server);
                    pending.remember(&old.event, Some(&old.report));
                    cx.request(Request::WritePending(old.event.rank, Box::new(pending), version));
                    Self::PostponingOldHead { admitted, old }.into()
                }
                Response::Written(Some(_)) => Self::write(admitted, Some(old.event.rank), cx),
                // Another worker that has a newer event is doing the same.
                Response::Written(None) => {
                    cx.request(Request::ReadPending(old.event.rank));
                    Self::PostponingOldHead { admitted, old }.into()
                }
                _ => return Err(Failure::WrongResponse),
            },
            Self::Superseding(finish) => match response.and_then(|response| finish.resume(response, cx)) {
                Ok(Step::Next(finish)) => Self::Superseding(finish).into(),
                // After a failure the displaced event is delivered again, and finds by itself that it is superseded.
                Ok(Step::Done(())) | Err(_) => candidate.clean_up(Disposition::Nothing, cx),
            },
        })
    }

    fn write(admitted: Admitted, letter_is_safe: Option<Rank>, cx: &mut Context) -> Transition {
        // A worker that is stopping leaves the lease to another.
        let lease = (cx.lifecycle == Lifecycle::Running).then(|| cx.new_lease());
        let decofile = admitted.snapshot.decofile.clone();
        cx.update_record(Update::TakeOver { head: admitted.head.clone(), lease, letter_is_safe, decofile });
        Self::Writing { admitted, begun: cx.now.local }.into()
    }

    fn took_over(
        Admitted { head, content, snapshot }: Admitted,
        applied: Applied,
        begun: Uptime,
        candidate: &Candidate,
        cx: &mut Context,
    ) -> Transition {
        cx.notice(Notice::TookOver(candidate.shared_event()));
        let rank = head.event.rank;
        let then = match applied.displaced.map(Arc::from) {
            Some(displaced) => {
                cx.notice(Notice::Superseding(candidate.job, Arc::clone(&displaced)));
                Self::Superseding(Finish::start(displaced, EventReport::superseded(rank.order), None, cx)).into()
            }
            None => candidate.clean_up(Disposition::Nothing, cx),
        };
        let lease = applied.leased.map(|record| NewLease { record, begun });
        Transition::TookOver(Box::new(Handover { rank, content, snapshot, lease }), Box::new(then))
    }

    /// The record's head is not older, or must be dead-lettered first.
    fn held_back(
        admitted: Admitted,
        record: &Record,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let head = record.head.as_ref().ok_or(Failure::WrongResponse)?;
        let (old, rank) = (head.event.rank, candidate.event.rank);
        Ok(match &head.stage {
            _ if old == rank => Transition::Done(redelivered_head(head.has_result(), cx)),
            Stage::DeadLetterPending(report) if old < rank => {
                let old = OldHead { event: Arc::new(head.event.clone()), report: report.clone() };
                let finish = Finish::start(old.event.clone(), EventReport::clone(report), None, cx);
                Self::FinishingOldHead { admitted, old, finish }.into()
            }
            _ => candidate.reject(EventReport::superseded(old.order), cx),
        })
    }
}

impl From<TakeOver> for Transition {
    fn from(state: TakeOver) -> Self {
        Self::To(State::TakingOver(state))
    }
}
