//! Live reads of the Decofile and its pods. Tasks that ask while a read is under way share the next read.

use std::sync::Arc;

use super::{
    context::{Requests, Task},
    effect::{Failure, LiveSite, Request, RequestId, Response, Trace},
};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason},
    site::{SitePods, decofile::Decofile, pod::Pod},
    time::{Millis, Now, Uptime},
};

/// A blocker here means that not even the Decofile could be read.
pub type Lookup = Result<Arc<Snapshot>, Blocker>;

/// The Decofile and its pods, as one lookup found them.
#[derive(Debug)]
pub struct Snapshot {
    pub decofile: Option<Arc<Decofile>>,
    pub pods: Result<SitePods, Blocker>,
    pub begun: Millis,
    pub finished: Uptime,
}

impl Snapshot {
    /// The pods, or none if they could not be listed.
    pub fn listed_pods(&self) -> &[Pod] {
        self.pods.as_ref().map_or(&[], |site| &site.pods)
    }
}

#[derive(Default)]
pub struct Lookups {
    running: Option<Running>,
    next: Vec<(RequestId, Trace)>,
}

struct Running {
    request: RequestId,
    begun: Millis,
    askers: Vec<RequestId>,
}

impl Lookups {
    pub fn enqueue(&mut self, asker: RequestId, trace: Trace, now: Now, requests: &mut Requests) {
        self.next.push((asker, trace));
        self.run(now, requests);
    }

    pub fn resume(&mut self, response: Result<Response, Failure>, now: Now, requests: &mut Requests) {
        let Some(Running { begun, askers, .. }) = self.running.take() else { return };
        let lookup = match response {
            Ok(Response::Site(Ok(LiveSite { decofile, pods }))) => {
                Ok(Arc::new(Snapshot { decofile, pods, begun, finished: now.local }))
            }
            Ok(Response::Site(Err(blocker))) => Err(blocker),
            _ => Err(Blocker::new(Reason::KubernetesUnavailable, Failure::wrong_response().to_string())),
        };
        requests.ready.extend(askers.into_iter().map(|asker| (asker, Ok(Response::Lookup(lookup.clone())))));
        self.run(now, requests);
    }

    /// Cancels a lookup that nobody waits for any more, and starts the next.
    pub fn run(&mut self, now: Now, requests: &mut Requests) {
        if let Some(unwanted) =
            self.running.take_if(|running| !running.askers.iter().any(|id| requests.is_awaited(*id)))
        {
            requests.cancel(unwanted.request);
        }
        if self.running.is_some() {
            return;
        }
        self.next.retain(|(asker, _)| requests.is_awaited(*asker));
        if let Some((_, trace)) = self.next.first() {
            let request = requests.send(Task::Lookups, trace.clone(), Request::ReadSite);
            let askers = self.next.drain(..).map(|(asker, _)| asker).collect();
            self.running = Some(Running { request, begun: now.server, askers });
        }
    }
}
