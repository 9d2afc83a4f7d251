//! Making the stored copy the head. See [`crate::domain::follow`].

use std::{sync::Arc, time::Duration};

use super::{
    context::{Context, Step},
    effect::{Disposition, Failure, NoContent, Notice, Request, Response},
    update::Update,
};
use crate::domain::{
    condition::observed_condition,
    decofile::Decofile,
    event::Event,
    follow::{Follow, Successor, decide},
    head::Head,
    record::Record,
};

const AGAIN: Step<Following, Disposition> = Step::Done(Disposition::Redeliver(Duration::from_secs(1)));

pub enum Following {
    ReadingRecord,
    ReadingDecofile(Arc<Record>),
    ReadingCopy(Arc<Record>, Arc<Decofile>),
    Writing(Arc<Event>),
}

impl Following {
    pub fn start(cx: &mut Context) -> Self {
        cx.update_record(Update::Read);
        Self::ReadingRecord
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Result<Step<Self, Disposition>, Failure> {
        Ok(match (self, response) {
            (Self::ReadingRecord, response) => {
                cx.request(Request::ReadDecofile);
                Step::Next(Self::ReadingDecofile(response.updated()?.0))
            }
            (Self::ReadingDecofile(_), Response::Decofile(Ok(None))) => Step::Done(Disposition::Nothing),
            (Self::ReadingDecofile(record), Response::Decofile(Ok(Some(decofile)))) => {
                match decide(record.head.as_ref(), &decofile) {
                    Follow::Nothing => Step::Done(Disposition::Nothing),
                    Follow::Later => AGAIN,
                    Follow::Revive(event) => write(successor(&record, &decofile, cx).head(event.clone()), &record, cx),
                    Follow::StoredCopy => {
                        cx.request(Request::FetchStoredCopy(decofile.clone()));
                        Step::Next(Self::ReadingCopy(record, decofile))
                    }
                }
            }
            (Self::ReadingCopy(record, decofile), Response::Content(Ok(content))) => {
                write(successor(&record, &decofile, cx).stored_copy(&decofile, &content.revision), &record, cx)
            }
            (_, Response::Content(Err(NoContent::Invalid(flaw)))) => {
                cx.notice(Notice::NotFollowed(flaw));
                Step::Done(Disposition::Nothing)
            }
            (_, Response::Decofile(Err(_)) | Response::Content(Err(_))) => AGAIN,
            (Self::Writing(event), response) => {
                if !response.updated()?.1.took_over {
                    return Ok(AGAIN);
                }
                cx.notice(Notice::Followed(event));
                Step::Done(Disposition::Nothing)
            }
            _ => return Err(Failure::WrongResponse),
        })
    }
}

fn successor<'a>(record: &'a Record, decofile: &Decofile, cx: &'a Context) -> Successor<'a> {
    let observed = observed_condition(&cx.config.condition_type, &decofile.conditions);
    Successor { old: record.head.as_ref(), observed, now: cx.now.server, policy: &cx.config.policy }
}

fn write(head: Head, record: &Record, cx: &mut Context) -> Step<Following, Disposition> {
    let event = Arc::new(head.event.clone());
    cx.update_record(Update::Follow { head: Box::new(head), replaces: record.rank() });
    Step::Next(Following::Writing(event))
}
