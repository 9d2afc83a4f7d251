//! Carrying the machine's requests out on the models, and letting the faults strike.

use std::{io, sync::Arc};

use super::{
    scenario::Fault,
    workers::{Call, WorkerEvent},
    world::{ACK_WAIT, Happening, World, millis},
};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason},
    machine::effect::{Failure, NoContent, Request, Response, Trace},
};

/// How long a worker waits for an answer that never comes.
pub const DEADLINE: u64 = 5000;

impl World {
    pub fn send(&mut self, call: Call, trace: Trace, request: Request) {
        if let Request::OpenSpan { .. } = request {
            return self.respond(call, 0, Ok(Response::Traceparent("trace".into())));
        }
        let (worker, fault) = (call.worker, self.draw_fault(call.worker));
        match (fault, request) {
            (Some(Fault::Freeze { .. } | Fault::CutOff { .. }), request) => {
                self.tell_worker(worker, 0, WorkerEvent::Send(call, trace, request))
            }
            // What can go wrong between a worker and a pod is part of the pod's behaviour.
            (_, Request::Probe { pod, not_after }) => self.call_pod(call, &trace, &pod, None, not_after),
            (_, Request::Upload { pod, content, not_after }) => {
                self.call_pod(call, &trace, &pod, Some(&content.revision), not_after)
            }
            (_, Request::AskRevision { pod, not_after }) => self.inspect_pod(call, &trace, &pod, None, not_after),
            (_, Request::HashPodContent { pod, revision, not_after }) => {
                self.inspect_pod(call, &trace, &pod, Some(revision), not_after)
            }
            (_, Request::FetchPages { pod, views, .. }) => self.fetch_pages(call, &pod, &views),
            (_, request) if self.nats.has_no_room_for(&request, self.now) => {
                self.respond(call, 1, unanswered(&request))
            }
            (Some(Fault::LoseRequest), request) => self.respond(call, DEADLINE, unanswered(&request)),
            (Some(Fault::LoseAnswer), request) => {
                self.respond(call, DEADLINE, unanswered(&request));
                self.serve(call, &trace, request);
            }
            (Some(Fault::Delay { millis }), request) => self.after(millis, Happening::Arrive(call, trace, request)),
            (_, request) => self.arrive(call, &trace, request),
        }
        fault.into_iter().for_each(|fault| self.strike(worker, fault));
    }

    /// Counts one more effect of this worker, and gives the fault that strikes it, if any does.
    pub fn draw_fault(&mut self, worker: usize) -> Option<Fault> {
        self.effects_run += 1;
        let due = self.armed.iter().position(|(after, _)| *after == 0).map(|index| self.armed.remove(index).1);
        self.armed.iter_mut().for_each(|(after, _)| *after = after.saturating_sub(1));
        if let Some(fault) = due {
            let lasts = match fault {
                Fault::Freeze { seconds } | Fault::CutOff { seconds } | Fault::Away { seconds } => seconds * 1000,
                Fault::Delay { millis } | Fault::Stop { millis } => millis,
                _ => 0,
            };
            self.model.disturb(self.now, self.now + lasts);
            self.expectations.has_late_worker |= lasts >= millis(ACK_WAIT);
            let is_loss = matches!(fault, Fault::LoseAnswer | Fault::LoseRequest);
            self.expectations.real_failure |= is_loss;
            self.model.may_have_lost_content |= is_loss;
            self.tell(|| format!("** {fault:?} strikes worker {worker}"));
        }
        due
    }

    pub fn arrive(&mut self, call: Call, trace: &Trace, request: Request) {
        let response = self.serve(call, trace, request);
        self.respond(call, 1, Ok(response));
    }

    pub fn respond(&mut self, call: Call, delay: u64, response: Result<Response, Failure>) {
        self.tell_worker(call.worker, delay, WorkerEvent::Respond(call, response));
    }

    fn serve(&mut self, call: Call, trace: &Trace, request: Request) -> Response {
        match request {
            Request::ReadSite => Response::Site(self.read_site()),
            Request::ReadDecofile => Response::Decofile(self.read_decofile()),
            Request::FetchStoredCopy(decofile) => Response::Content(self.read_stored_copy(&decofile)),
            Request::FetchContent { message, source, .. } => Response::Content(self.fetch_content(&message, &source)),
            Request::FetchVersion(address, decofile) => {
                Response::Content(self.fetch_version(&address, decofile.as_deref()))
            }
            Request::HashAsFile(address, decofile) => Response::FileRevision(self.hash_as_file(&address, &decofile)),
            Request::FindRestored { content, rollbacks, baseline } => {
                Response::Restored(Ok(self.find_restored(&content, rollbacks, baseline)))
            }
            Request::WriteConditions { read, conditions, .. } => {
                Response::Patch(self.write_conditions(call.worker, trace, &read, conditions))
            }
            request => self.serve_nats(call.worker, request),
        }
    }
}

/// What the worker tells the machine when a request's deadline passes.
fn unanswered(request: &Request) -> Result<Response, Failure> {
    let blocker = Blocker::new(Reason::KubernetesUnavailable, "no answer");
    match request {
        Request::ReadSite => Ok(Response::Site(Err(blocker))),
        Request::ReadDecofile => Ok(Response::Decofile(Err(blocker))),
        Request::WriteConditions { .. } => Ok(Response::Patch(Err(blocker))),
        Request::HashAsFile(..) => Ok(Response::FileRevision(None)),
        Request::FindRestored { .. } => Ok(Response::Restored(Err(NoContent::unavailable("no answer")))),
        Request::FetchContent { .. } | Request::FetchStoredCopy(_) | Request::FetchVersion(..) => {
            Ok(Response::Content(Err(NoContent::unavailable("no answer"))))
        }
        _ => Err(Failure::Nats(Arc::new(io::Error::from(io::ErrorKind::TimedOut)))),
    }
}
