//! Events that wait, or end, without having taken over.

use std::time::Duration;

use super::{Worker, consume::Reply, intake::Candidate};
use crate::{
    domain::{
        blocker::Blocker,
        reason::{Outcome, Reason},
        report::EventReport,
    },
    nats::{NatsError, records::Records},
};

/// Another worker has the same event, and has written first.
const AFTER_RIVAL: Reply = Reply::AgainIn(Duration::from_secs(1));

impl Worker {
    /// The event goes back to NATS until it is due, so that it holds no slot and outlives this worker.
    pub(super) async fn wait(&self, mut candidate: Candidate, blocker: Blocker) -> Result<Option<Reply>, NatsError> {
        let now = self.clock.now().server;
        let verdict = candidate.note.record_failure(blocker, now, &self.policy, fastrand::f64());
        let Candidate { site, event, .. } = &candidate;
        if let Some(condition) = verdict.condition(event)
            && let Some(decofile) = candidate.view.as_ref().and_then(|view| view.decofile.clone())
        {
            // Written if it can be. The next attempt tries again.
            let _ = self.write_condition(&site.target, event, &condition, Some(decofile), || true).await;
        }
        let Some(next_attempt_at) = verdict.next_attempt_at else { return self.end(candidate, verdict).await };
        if candidate.note.report.as_ref().map(EventReport::fingerprint) != Some(verdict.fingerprint()) {
            self.progress(&site.target, event, &verdict).await?;
        }
        if !self.note_down(&mut candidate, &verdict).await? {
            return Ok(Some(AFTER_RIVAL));
        }
        let Candidate { site, event, stamp, .. } = candidate;
        let delay = next_attempt_at.since(self.clock.now().server).max(Duration::from_millis(1));
        let for_decofile = matches!(verdict.reason, Reason::DecofileNotFound | Reason::CommitMismatch);
        crate::worker::consume::reply_to(&self.bus, &event.ack_address.subject, Reply::AgainIn(delay)).await?;
        self.parked.lock().park(&site.target, &event, delay, for_decofile);
        // What it waits for may have come while we looked.
        let arrived = for_decofile && self.known.lock().stamp(&site.target) != stamp;
        Ok((arrived || self.board.rank(&site.target) > Some(event.rank)).then_some(Reply::AgainIn(Duration::ZERO)))
    }

    pub(super) async fn end(
        &self,
        mut candidate: Candidate,
        mut verdict: EventReport,
    ) -> Result<Option<Reply>, NatsError> {
        // An invalid event is invalid on every attempt, so its verdict needs no freezing.
        if verdict.outcome() == Outcome::DeadLettered
            && verdict.reason != Reason::InvalidEvent
            && candidate.note.final_report().is_none()
        {
            let (rank, now) = (candidate.event.rank, self.clock.now().server);
            let head = self.update(&candidate.site, |record| {
                record.letter_begun_at = Some(now);
                record.rank()
            });
            match head.await? {
                Some(head) if head == rank => return Ok(Some(AFTER_RIVAL)),
                Some(head) if head > rank => verdict = EventReport::superseded(head.order),
                _ if !self.note_down(&mut candidate, &verdict).await? => return Ok(Some(AFTER_RIVAL)),
                _ => {}
            }
        }
        self.finish(&candidate.site.target, &candidate.event, &verdict, Some(candidate.origin)).await?;
        Records::new(&self.bus, self.cluster()).erase(&candidate.note_version).await?;
        Ok(None)
    }

    /// False if another worker wrote the note first.
    async fn note_down(&self, candidate: &mut Candidate, verdict: &EventReport) -> Result<bool, NatsError> {
        let Candidate { event, note, note_version, .. } = candidate;
        (note.decofile_identity, note.revision, note.report) =
            (event.decofile_identity.clone(), event.revision.clone(), Some(verdict.clone()));
        if note.traceparent.is_empty() {
            note.traceparent.clone_from(&event.traceparent);
        }
        let written = Records::new(&self.bus, self.cluster()).write_pending(event.rank, note, note_version).await?;
        Ok(written.map(|version| *note_version = version).is_some())
    }
}
