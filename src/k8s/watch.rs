//! Watches that start again when they are dropped or expire. They are hints: deliveries use live reads.

use std::{fmt::Debug, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::{
    DEPLOYMENT_ID, Kube,
    decofiles::{DECOFILES, DecofileItem},
    item::{Item, Kind},
    knative::REVISION,
    pods::{PODS, PodItem},
};
use crate::domain::{decofile::Decofile, pod::Pod, target::Target};

/// The server ends each watch sooner than this, so a longer silence is a dead connection.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(320);
/// The pauses before a failed watch is tried again. Jitter can double each.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_secs(4))
    .with_jitter()
    .without_max_times();
/// Watches are dropped routinely, so only this many failures in a row are worth a warning.
const WARN_AFTER: usize = 6;

pub enum WatchEvent<T> {
    /// A full listing begins. What it does not bring again by [`Self::Listed`] is gone.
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

    async fn watch<Spec, Status, T>(
        &self,
        kind: Kind,
        selector: &str,
        keep: impl Fn(Item<Spec, Status>) -> Option<T>,
        mut on_event: impl FnMut(WatchEvent<T>),
    ) where
        Item<Spec, Status>: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let api = Api::<Item<Spec, Status>>::all_with(self.client.clone(), &kind);
        let config = watcher::Config::default().labels(selector).page_size(kind.page);
        let start = || watcher::watcher(api.clone(), config.clone()).boxed();
        let (mut events, mut listing, mut pauses) = (start(), true, BACKOFF.build().zip(1..));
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
