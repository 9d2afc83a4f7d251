//! Following the Decofile: reading its stored copy, and making that a version if it is the first or a deploy.
//!
//! A worker follows a Decofile whenever it has changed. An admission does so first when its event's outcome depends on
//! the stored copy.

mod deploying;

use std::{sync::Arc, time::Duration};

use self::deploying::Deploying;
use super::{
    context::{Context, Step},
    effect::{Failure, NoContent, Notice, Request, Response},
    finish::Finish,
    update::Update,
    version_update::{Sight, VersionUpdate},
};
use crate::domain::{
    event::{
        Content,
        blocker::{Blocker, LONGEST_MESSAGE},
        reason::Reason,
        report::EventReport,
    },
    machine::gate_update::GateUpdate,
    record::{
        Record,
        head::{Head, HeadId},
        sync::ValueHash,
    },
    site::{
        condition::{Mark, observed_condition},
        decofile::{Decofile, Storage},
    },
    text::printable,
    versions::{
        stored_copy::StoredCopy,
        version::{Version, VersionCause},
        wanted::is_outdated,
    },
};

const SOON: Duration = Duration::from_secs(1);

/// What following a Decofile has come to.
pub enum Followed {
    /// Nothing is left to do until the Decofile or the record changes.
    Settled,
    /// The operator has yet to store the commit that the spec names. The Decofile changes when it has.
    Lagging,
    /// A deploy waits for an event, for newer events or for its canary, or another worker has changed the record
    /// meanwhile.
    Later(Duration),
    /// The stored copy was not taken in, since memory is short or the Decofile changed while the copy was read.
    Interrupted(Duration),
    /// Something has failed that should soon work again.
    Blocked(Blocker),
    /// No stored copy can be expected soon. It is missing, is behind its inline source, or has long been unreadable.
    NoCopy(Blocker),
}

type Transition = Step<Following, Followed>;

pub enum Following {
    ReadingRecord,
    ReadingDecofile(Arc<Record>),
    ReadingCopy(Site),
    /// The Decofile is read again, since a copy that was read while it changed may be another commit's.
    Confirming(Site, Result<Arc<Content>, String>),
    /// Looking for a hold in the stream, since a cluster that joins during a hold is never delivered the request for
    /// it.
    LookingForHold(Site, Arc<Content>),
    ApplyingHold(Site, Arc<Content>),
    /// The copy is saved before it becomes a version, since the operator may replace it at any time.
    SavingFound(Site, Arc<Content>),
    Noting(Arc<Decofile>, Result<Arc<Content>, String>),
    /// Noting that the copy could not be read. The state keeps the outcome to give afterwards.
    NotingFailure(Followed),
    /// Noting a spec whose copy the operator has yet to store. The state keeps the id of the record's head from before.
    NotingSpec(Option<HeadId>),
    Deploying(Box<Deploying>),
    AddingVersion,
    /// The event that the new version has displaced is ended as superseded.
    Superseding(Finish),
}

/// The record, and the Decofile as it was read after that.
pub struct Site {
    record: Arc<Record>,
    decofile: Arc<Decofile>,
}

/// Whether the stored copy of `decofile` would be a found version.
pub fn lacks_version(record: &Record, decofile: &Decofile, condition_type: &str) -> bool {
    record.head.as_ref().is_none_or(|head| is_outdated(head, record, decofile, condition_type))
}

impl Following {
    pub fn start(cx: &mut Context) -> Self {
        cx.update_record(Update::Read);
        Self::ReadingRecord
    }

    /// Starts for a caller that has just read both the record and the Decofile.
    pub fn start_from(record: Arc<Record>, decofile: Arc<Decofile>, cx: &mut Context) -> Transition {
        let site = Site { record, decofile };
        let has_news = site.lacks_version(cx) || site.record.versions.may_have_deploy(&site.decofile);
        if !has_news || site.decofile.storage == Storage::Podless {
            return Step::Done(Followed::Settled);
        }
        if site.decofile.stored_commit_lags() {
            update(VersionUpdate::See(site.sight(None, cx)), cx);
            return Step::Next(Self::NotingSpec(site.record.head_id()));
        }
        cx.request(Request::FetchStoredCopy(site.decofile.clone()));
        Step::Next(Self::ReadingCopy(site))
    }

    pub fn resume(self, response: Result<Response, Failure>, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            // A version whose content could not be saved is a version all the same, and is saved later.
            (Self::SavingFound(site, content), _) => site.add_found(&content, cx),
            (Self::NotingFailure(followed), _) => Step::Done(followed),
            (Self::Deploying(deploying), response) => deploying.resume(response, cx)?,
            // After a failure the displaced event is delivered again, and finds by itself that it is superseded.
            (Self::Superseding(finish), response) => match response.and_then(|response| finish.resume(response, cx)) {
                Ok(Step::Next(finish)) => Step::Next(Self::Superseding(finish)),
                Ok(Step::Done(())) | Err(_) => Step::Done(Followed::Settled),
            },
            (_, Err(failure)) => return Err(failure),
            (Self::ReadingRecord, Ok(response)) => {
                cx.request(Request::ReadDecofile);
                Step::Next(Self::ReadingDecofile(response.updated()?.0))
            }
            (_, Ok(Response::Decofile(Err(blocker)))) => Step::Done(Followed::Blocked(blocker)),
            (_, Ok(Response::Decofile(Ok(None)))) => Step::Done(Followed::Settled),
            (Self::ReadingDecofile(record), Ok(Response::Decofile(Ok(Some(decofile))))) => {
                Self::start_from(record, decofile, cx)
            }
            (Self::ReadingCopy(site), Ok(Response::Content(content))) => site.after_reading(content, cx),
            (Self::Confirming(site, content), Ok(Response::Decofile(Ok(Some(now))))) => {
                if now.fingerprint() == site.decofile.fingerprint() {
                    Site { decofile: now, ..site }.take_in(content, cx)
                } else {
                    Step::Done(Followed::Interrupted(Duration::ZERO))
                }
            }
            (Self::LookingForHold(site, content), Ok(Response::Controls(controls))) => {
                let Some(request) = controls.hold_request.filter(|request| !request.release) else {
                    return Ok(site.save_found(content, cx));
                };
                cx.update_record(Update::Gate(Box::new(GateUpdate::Request(request, Some(site.decofile.clone())))));
                Step::Next(Self::ApplyingHold(site, content))
            }
            (Self::ApplyingHold(site, content), Ok(Response::Updated(_))) => site.save_found(content, cx),
            // The update is dropped if a version was made meanwhile. It is then tried again, since no watch fires while
            // the operator lags.
            (Self::NotingSpec(head), Ok(response)) => {
                let has_counted = response.updated()?.0.head_id() == head;
                Step::Done(if has_counted { Followed::Lagging } else { Followed::Later(SOON) })
            }
            (Self::Noting(decofile, content), Ok(response)) => {
                Deploying::start(Site { record: response.updated()?.0, decofile }, content, cx)
            }
            (Self::AddingVersion, Ok(response)) => {
                let (record, applied) = response.updated()?;
                let Some(version) = record.newest_version().filter(|_| applied.took_over) else {
                    return Ok(Step::Done(Followed::Later(SOON)));
                };
                cx.notice(Notice::Followed(Box::new(version.clone()), record.versions.deployed_at));
                match applied.displaced {
                    Some(event) => {
                        Step::Next(Self::Superseding(Finish::start(event, EventReport::deployed(), None, cx)))
                    }
                    None => Step::Done(Followed::Settled),
                }
            }
            _ => return Err(Failure::wrong_response()),
        })
    }
}

impl Site {
    fn lacks_version(&self, cx: &Context) -> bool {
        lacks_version(&self.record, &self.decofile, &cx.config.condition_type)
    }

    fn after_reading(self, content: Result<Arc<Content>, NoContent>, cx: &mut Context) -> Transition {
        let content = match content {
            Ok(content) => Ok(content),
            Err(NoContent::Invalid(flaw)) => Err(flaw),
            // The operator writes the Decofile's status after the first copy, so the watch says when there is one.
            Err(NoContent::Missing(_)) if self.decofile.stored_at.is_none() => return Step::Done(Followed::Settled),
            Err(no_content) => return self.after_failure(no_content, cx),
        };
        cx.request(Request::ReadDecofile);
        Step::Next(Following::Confirming(self, content))
    }

    fn after_failure(self, no_content: NoContent, cx: &mut Context) -> Transition {
        let is_long_unreadable = self.record.versions.is_long_unreadable(&cx.config.policy, cx.now.server);
        let may_soon_be_read = no_content.may_soon_be_read(is_long_unreadable);
        let Some(blocker) = no_content.blocker() else { return Step::Done(Followed::Interrupted(SOON)) };
        let cause = (blocker.reason == Reason::ContentUnavailable).then(|| blocker.message.clone());
        let followed = if may_soon_be_read { Followed::Blocked(blocker) } else { Followed::NoCopy(blocker) };
        match cause {
            Some(cause) => self.note_failure(cause, followed, cx),
            None => Step::Done(followed),
        }
    }

    fn take_in(self, content: Result<Arc<Content>, String>, cx: &mut Context) -> Transition {
        match (self.lacks_version(cx), content) {
            (true, Ok(content)) => {
                cx.request(Request::ReadControls);
                Step::Next(Following::LookingForHold(self, content))
            }
            (true, Err(flaw)) => {
                let cause = printable(&format!("its content is invalid: {flaw}"), LONGEST_MESSAGE);
                cx.notice(Notice::NotFollowed(flaw));
                self.note_failure(cause, Followed::Settled, cx)
            }
            (false, content) => {
                // All invalid copies count as one value, which the guard stops.
                let (revision, value) =
                    content.as_ref().map_or(("", ValueHash::INVALID), |it| (&it.revision, it.value()));
                let copy = StoredCopy::new(&self.decofile, revision, value, cx.now.server);
                update(VersionUpdate::See(self.sight(Some(copy), cx)), cx);
                Step::Next(Following::Noting(self.decofile, content))
            }
        }
    }

    fn note_failure(self, cause: String, followed: Followed, cx: &mut Context) -> Transition {
        update(VersionUpdate::CannotRead(self.decofile, cause), cx);
        Step::Next(Following::NotingFailure(followed))
    }

    fn save_found(self, content: Arc<Content>, cx: &mut Context) -> Transition {
        cx.request(Request::SaveContent(content.clone()));
        Step::Next(Following::SavingFound(self, content))
    }

    fn add_found(self, content: &Content, cx: &mut Context) -> Transition {
        let copy = StoredCopy::new(&self.decofile, &content.revision, content.value(), cx.now.server);
        let head = self.head(copy.version(VersionCause::Found, None), content, cx);
        update(VersionUpdate::Found(self.sight(Some(copy), cx), head), cx);
        Step::Next(Following::AddingVersion)
    }

    fn sight(&self, copy: Option<StoredCopy>, cx: &Context) -> Box<Sight> {
        let observed = observed_condition(&cx.config.condition_type, &self.decofile.conditions);
        let condition_is_old = observed.is_some_and(|it| it.generation != Some(self.decofile.generation));
        Box::new(Sight { decofile: self.decofile.clone(), copy, before: self.record.clone(), condition_is_old })
    }

    fn mark(&self, cx: &Context) -> Mark {
        let observed = observed_condition(&cx.config.condition_type, &self.decofile.conditions);
        Mark::of_copy(observed, self.record.versions.last_event, cx.now.server)
    }

    fn head(&self, version: Version, content: &Content, cx: &Context) -> Box<Head> {
        let head = Head::of_copy(version, self.mark(cx), &self.decofile, cx.now.server, &cx.config.policy);
        Box::new(Head { outline: Some(Arc::new(content.inventory.outline())), ..head })
    }
}

fn update(update: VersionUpdate, cx: &mut Context) {
    cx.update_record(Update::Version(Box::new(update)));
}
