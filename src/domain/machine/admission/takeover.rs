//! Making an event the newest version, and ending the one that it replaces.

use std::{sync::Arc, time::Duration};

use super::{Candidate, Ending, Qualified, State, Transition, redelivered_head};
use crate::domain::{
    event::{Event, order::Rank, pending::PendingEvent, reason::Reason, report::EventReport},
    gate::bake::Bake,
    machine::{
        context::{Context, Lifecycle, Step},
        effect::{Disposition, Failure, Notice, Request, Response},
        finish::Finish,
        owner::{Handover, NewLease},
        update::{Applied, Update},
        version_update::{VersionUpdate, needs_new_judgement},
    },
    record::{
        Record,
        head::{Head, Stage},
    },
    time::Uptime,
    versions::{
        stack::{Placement, place_rollback, stack},
        version::Version,
    },
};

pub enum TakeOver {
    /// A rollback reads the earlier versions, to find how far it pops the stack.
    ReadingVersions(Qualified),
    /// The rollback undoes content that this cluster never had.
    DroppingWaiting,
    /// `begun` is when the write was asked for, from which a lease that it takes is counted.
    Writing { admitted: Admitted, begun: Uptime },
    /// The old head was about to be dead-lettered, and that is completed first.
    FinishingOldHead { admitted: Admitted, old: OldHead, finish: Finish },
    /// Dead-lettering the old head failed, as when a stream is full. Its report is stored as a pending event instead,
    /// and is completed when NATS delivers that event again.
    PostponingOldHead { admitted: Admitted, old: OldHead },
    /// The event is the head now, and the one that it displaced is ended as superseded.
    Superseding(Finish),
}

pub struct Admitted {
    head: Box<Head>,
    placement: Placement,
    qualified: Qualified,
    judged_by: Arc<Record>,
    bake: Option<Box<Bake>>,
}

pub struct OldHead {
    event: Arc<Event>,
    report: Box<EventReport>,
}

impl TakeOver {
    pub(super) fn start(qualified: Qualified, candidate: &Candidate, cx: &mut Context) -> Transition {
        if candidate.event.details.rollback.is_some() {
            cx.request(Request::ReadVersions);
            return Self::ReadingVersions(qualified).into();
        }
        Self::place(qualified, Placement::OnTop, candidate, cx)
    }

    fn place(qualified: Qualified, placement: Placement, candidate: &Candidate, cx: &mut Context) -> Transition {
        let (event, since) = (candidate.event.clone(), candidate.pending.since);
        let head = Head::of_event(event, &qualified.decofile, since, cx.now.server, &cx.config.policy);
        let head = Box::new(Head { outline: Some(Arc::new(qualified.content.inventory.outline())), ..head });
        let (judged_by, bake) = (candidate.record.clone(), candidate.bake(cx).map(Box::new));
        Self::write(Admitted { head, placement, qualified, judged_by, bake }, None, cx)
    }

    fn roll_back(qualified: Qualified, log: Vec<Version>, candidate: &Candidate, cx: &mut Context) -> Transition {
        let versions = candidate.record.all_versions(log);
        match place_rollback(&candidate.event, &stack(&versions)) {
            Some(placement) => Self::place(qualified, placement, candidate, cx),
            None => {
                let (event, judged_by) = (candidate.shared_event(), candidate.record.clone());
                cx.update_record(Update::Version(Box::new(VersionUpdate::DropWaiting { event, judged_by })));
                Self::DroppingWaiting.into()
            }
        }
    }

    pub(super) fn resume(
        self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match self {
            Self::ReadingVersions(qualified) => match response {
                Ok(Response::Versions(log)) => Self::roll_back(qualified, log, candidate, cx),
                // A rollback goes on without the log, since a store that NATS refuses to read must not keep bad content
                // on the pods.
                Err(Failure::NatsRefuses(_)) => Self::roll_back(qualified, Vec::new(), candidate, cx),
                other => return Err(other.err().unwrap_or_else(Failure::wrong_response)),
            },
            Self::DroppingWaiting => {
                let (record, applied) = response?.updated()?;
                let message = "this cluster never had the content to undo, so only what waited was dropped";
                let superseded = record.versions.supersede(&candidate.event, record.head.as_ref());
                if !applied.took_over && superseded.is_none() {
                    return Ok(Transition::Done(Disposition::Redeliver(Duration::ZERO)));
                }
                Ending::finish(
                    superseded.unwrap_or(EventReport::ended(Reason::NotificationSucceeded, message)),
                    candidate,
                    cx,
                )
            }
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
                _ => return Err(Failure::wrong_response()),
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
        let (head, placement, decofile) =
            (admitted.head.clone(), admitted.placement, admitted.qualified.decofile.clone());
        let (judged_by, bake) = (admitted.judged_by.clone(), admitted.bake.clone());
        let update = VersionUpdate::TakeOver { head, placement, lease, letter_is_safe, decofile, judged_by, bake };
        cx.update_record(Update::Version(Box::new(update)));
        Self::Writing { admitted, begun: cx.now.local }.into()
    }

    fn took_over(
        Admitted { qualified: Qualified { content, snapshot, .. }, .. }: Admitted,
        applied: Applied,
        begun: Uptime,
        candidate: &Candidate,
        cx: &mut Context,
    ) -> Transition {
        cx.notice(Notice::TookOver(candidate.shared_event()));
        let rank = candidate.event.rank;
        let then = match applied.displaced {
            Some(displaced) => {
                cx.notice(Notice::Superseding(candidate.job, Arc::clone(&displaced)));
                Self::Superseding(Finish::start(displaced, EventReport::superseded(rank.order), None, cx)).into()
            }
            None => candidate.clean_up(Disposition::Nothing, cx),
        };
        let lease = applied.leased.map(|record| NewLease { record, begun });
        Transition::TookOver(Box::new(Handover { rank, content, snapshot, lease }), Box::new(then))
    }

    /// Handles a takeover that was not applied: the event is the head already, is superseded or must be judged again,
    /// or the record's head must be dead-lettered first.
    fn held_back(
        admitted: Admitted,
        record: &Record,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        if let Some(head) = record.head_of(candidate.event.rank) {
            return Ok(Transition::Done(redelivered_head(head.has_result(), cx)));
        }
        if let Some(superseded) = record.versions.supersede(&candidate.event, record.head.as_ref()) {
            return Ok(candidate.reject(superseded, cx));
        }
        if needs_new_judgement(&candidate.event, &admitted.judged_by, record) {
            return Ok(Transition::Done(Disposition::Redeliver(Duration::ZERO)));
        }
        let Some(Head { stage: Stage::DeadLetterPending(report), event: Some(event), .. }) = &record.head else {
            return Err(Failure::wrong_response());
        };
        let old = OldHead { event: event.clone(), report: report.clone() };
        let finish = Finish::start(event.clone(), EventReport::clone(report), None, cx);
        Ok(Self::FinishingOldHead { admitted, old, finish }.into())
    }
}

impl From<TakeOver> for Transition {
    fn from(state: TakeOver) -> Self {
        Self::To(State::TakingOver(state))
    }
}
