//! Whether the API server answers, and lets us do our work.

use std::time::Duration;

use http::{Request, StatusCode};
use kube::api::ListParams;

use super::{Kube, KubeError, decofiles::DECOFILES, pods::PODS};

/// How long a watch counts as refused. This must be longer than the pause before the watch tries again.
const REFUSAL_LASTS: Duration = Duration::from_secs(15);

impl Kube {
    /// Asks for the server's version. While watches are refused, this instead tries the lists that every delivery
    /// needs.
    pub async fn ping(&self) -> Result<(), KubeError> {
        if self.watch_refused.borrow().is_some_and(|at| at.elapsed() < REFUSAL_LASTS) {
            let one = ListParams::default().limit(1);
            return match self.send(DECOFILES.listing, DECOFILES.requests(None).list_metadata(&one)).await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => Err(KubeError::NoDecofileCrd),
                Err(error) => Err(error),
                Ok(_) => self.send(PODS.listing, PODS.requests(None).list_metadata(&one)).await.map(drop),
            };
        }
        let request = Request::get("/version").body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        match self.send("tell its version", request).await {
            // Some clusters forbid `/version`. A 403 still shows that the server has accepted our credentials.
            Ok(_) | Err(KubeError::Forbidden(_, StatusCode::FORBIDDEN)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Ends when a watch is next refused.
    pub fn next_refusal(&self) -> impl Future<Output = ()> + use<> {
        let mut refusals = self.watch_refused.subscribe();
        async move { drop(refusals.changed().await) }
    }
}
