//! Watches that start again when they are dropped or expire. They are hints: deliveries use live reads.

use std::{fmt::Debug, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::StreamExt;
use kube::{
    Api, Client,
    client::Body,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    DEPLOYMENT_ID, Kube,
    decofiles::{DECOFILES, DecofileItem},
    item::{Item, Kind},
    knative::REVISION,
    pods::{PODS, PodItem},
};
use crate::domain::{
    site::{decofile::Decofile, pod::Pod},
    target::Target,
};

/// The server is asked to end each watch after this many seconds, and the watch then resumes where it was. kube treats
/// five more seconds of silence as a dead connection.
const WATCH_SECONDS: u32 = 20;
/// A watch that has gone this long without failing has recovered, even if it has had nothing to tell.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);
/// The pauses before a failed watch is tried again. Jitter can double each.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(4))
    .with_jitter()
    .without_max_times();
/// Watches are dropped routinely, so only this many failures in a row are worth a warning.
const WARN_AFTER: usize = 6;

pub enum WatchEvent<T> {
    /// A full listing begins. An object that has not come again by [`Self::Listed`] is gone.
    Listing,
    Listed,
    Present(T),
    Gone(T),
}

/// The two kinds of pod that take publishes. No pod is of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodKind {
    Labelled,
    UnlabelledRevision,
}

impl Kube {
    pub async fn watch_decofiles(&self, on_event: impl FnMut(WatchEvent<(Target, Decofile)>)) {
        self.watch(DECOFILES, "", DecofileItem::decofile, on_event).await;
    }

    /// Each pod comes with its namespace.
    pub async fn watch_pods(&self, kind: PodKind, on_event: impl FnMut(WatchEvent<(String, Pod)>)) {
        let selector = match kind {
            PodKind::Labelled => DEPLOYMENT_ID.into(),
            PodKind::UnlabelledRevision => format!("{REVISION},!{DEPLOYMENT_ID}"),
        };
        self.watch(PODS, &selector, |item: PodItem| Some((item.namespace().to_owned(), item.pod())), on_event).await;
    }

    /// A client that sends through the session's current client, so that a watch keeps its place when the session
    /// replaces its client.
    fn watch_client(&self) -> Client {
        let session = self.session.clone();
        let send = move |get: http::Request<Body>| {
            let session = session.clone();
            async move { session.send(get.map(|_| Bytes::new())).await }
        };
        Client::new(tower::service_fn(send), "default")
    }

    async fn watch<Spec, Status, T>(
        &self,
        kind: Kind,
        selector: &str,
        keep: impl Fn(Item<Spec, Status>) -> Option<T>,
        mut on_event: impl FnMut(WatchEvent<T>),
    ) where
        Item<Spec, Status>: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let api = Api::<Item<Spec, Status>>::all_with(self.watch_client(), &kind);
        let config = watcher::Config::default().labels(selector).page_size(kind.page).timeout(WATCH_SECONDS);
        let start = || watcher::watcher(api.clone(), config.clone()).boxed();
        let (mut events, mut listing, mut pauses) = (start(), true, BACKOFF.build().zip(1..));
        let mut last_failure = Instant::now();
        loop {
            // kube puts no deadline on the pages of a listing.
            let event = if listing {
                tokio::time::timeout(self.deadline * 3, events.next()).await.ok().flatten()
            } else {
                events.next().await
            };
            match event {
                Some(Ok(Event::Init)) => {
                    listing = true;
                    on_event(WatchEvent::Listing);
                    continue;
                }
                Some(Ok(Event::InitDone)) => {
                    listing = false;
                    on_event(WatchEvent::Listed);
                }
                Some(Ok(Event::InitApply(item) | Event::Apply(item))) => {
                    keep(item).map(WatchEvent::Present).into_iter().for_each(&mut on_event)
                }
                Some(Ok(Event::Delete(item))) => keep(item).map(WatchEvent::Gone).into_iter().for_each(&mut on_event),
                failure => {
                    if failure.is_none() {
                        (events, listing) = (start(), true);
                    }
                    if matches!(&failure, Some(Err(error)) if is_refusal(error)) {
                        self.watch_refused.send_replace(Some(Instant::now()));
                    }
                    if std::mem::replace(&mut last_failure, Instant::now()).elapsed() > RECOVERED_AFTER {
                        pauses = BACKOFF.build().zip(1..);
                    }
                    let (pause, failures) = pauses.next().unwrap_or_default();
                    if failures == WARN_AFTER {
                        tracing::warn!(
                            kind = kind.name,
                            "a watch keeps failing: check Kubernetes and this account's RBAC rules"
                        );
                    }
                    tokio::time::sleep(pause).await;
                    continue;
                }
            }
            pauses = BACKOFF.build().zip(1..);
        }
    }
}

fn is_refusal(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => matches!(status.code, 403 | 404),
        _ => false,
    }
}
