//! Reporting on a head: the condition first, then the result.

use std::sync::Arc;

use super::{Worker, condition::Written, site::Site, tenure::Tenure};
use crate::{
    domain::{
        blocker::Blocker, condition::Condition, decofile::Decofile, event::Event, head::Stage, reason::Outcome,
        record::Record, report::EventReport,
    },
    nats::NatsError,
};

pub struct Report {
    pub event: Event,
    pub condition: Option<Condition>,
    pub decofile: Option<Decofile>,
    /// Without its condition, the verdict must not be announced.
    pub insist: bool,
    /// `None` when only the condition is written.
    pub verdict: Option<EventReport>,
    /// What the head has been told of afterwards.
    pub fingerprint: Option<u64>,
}

pub enum Reported {
    Made { written: Option<Written>, ended: Option<Stage> },
    Unwritten(Blocker),
    MovedOn,
    Failed(NatsError),
}

impl Worker {
    pub(super) async fn report(&self, site: &Arc<Site>, report: &Report, tenure: &Tenure) -> Reported {
        let mut written = None;
        if let Some(condition) = &report.condition {
            match self
                .write_condition(&site.target, &report.event, condition, report.decofile.clone(), || tenure.holds())
                .await
            {
                Ok(Written::MovedOn) => return Reported::MovedOn,
                Ok(done) => written = Some(done),
                Err(blocker) if report.insist => return Reported::Unwritten(blocker),
                Err(_) => {}
            }
        }
        let ended = match &report.verdict {
            Some(verdict) => self.conclude(site, &report.event, verdict).await,
            None => Ok(None),
        };
        ended.map_or_else(Reported::Failed, |ended| Reported::Made { written, ended })
    }

    /// Publishes a verdict, and gives the stage that it takes the head to.
    async fn conclude(&self, site: &Site, event: &Event, verdict: &EventReport) -> Result<Option<Stage>, NatsError> {
        let target = &site.target;
        match verdict.outcome() {
            Outcome::Retrying | Outcome::Deferred => self.progress(target, event, verdict).await.map(|()| None),
            Outcome::Superseded => self.finish(target, event, verdict, None).await.map(|()| Some(Stage::Obsolete)),
            Outcome::Delivered => {
                self.close_older_letters(site, event).await?;
                self.finish(target, event, verdict, None).await.map(|()| Some(Stage::Finished))
            }
            Outcome::DeadLettered => {
                // The letter and the result are two writes, so the verdict is frozen for whoever makes the second.
                let now = self.clock.now().server;
                let freeze = |record: &mut Record| {
                    let head = record.head_at(event.rank)?;
                    head.advance(Stage::DeadLetterPending(Box::new(verdict.clone())));
                    let Stage::DeadLetterPending(final_report) = head.stage.clone() else { return None };
                    record.letter_begun_at = Some(now);
                    Some(final_report)
                };
                if let Some(final_report) = self.update(site, freeze).await? {
                    self.finish(target, event, &final_report, None).await?;
                }
                Ok(Some(Stage::Finished))
            }
        }
    }
}
