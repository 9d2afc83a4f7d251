//! Answers "can this site take a hot swap?" and "what content is it kept on?". It changes nothing on pods or in records.

mod heads;
mod sync;
mod wanted;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

pub use self::{heads::Heads, sync::Comparer, wanted::ContentCheck};
use super::{Settings, watches::DecofileIndex};
use crate::{
    domain::{
        event::{
            blocker::Blocker,
            reason::{Cause, Reason},
        },
        record::sync::{RevisionKey, Sync},
        site::{
            decofile::{Decofile, Storage},
            knative::{Assessment, KnativeRevision, SwapVerdict, assess},
            pod::Pod,
        },
        target::Target,
    },
    k8s::{Kube, KubeError, pods::Neighbourhood},
    nats::workers::checks::{Ask, CheckRequest, Checks},
    reload::Inspection,
    wire::{
        Encoding,
        proto::{self, CheckReply, PodCheck, RevisionCheck, SitePage, Verdict},
    },
};

const AT_ONCE: usize = 16;
/// The asker is waiting, so a hung pod gets less time than in a delivery.
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const MOST_PODS: usize = 1000;
/// It fits the smallest `max_payload` in common use.
const PAGE_BYTES: usize = 60_000;

pub struct Checker {
    cluster: String,
    encoding: Encoding,
    fanout: usize,
    kube: Kube,
    comparer: Comparer,
    content: ContentCheck,
    decofiles: Arc<DecofileIndex>,
}

impl Checker {
    pub fn new(
        settings: &Settings,
        kube: Kube,
        comparer: Comparer,
        content: ContentCheck,
        decofiles: Arc<DecofileIndex>,
    ) -> Self {
        Self {
            cluster: settings.cluster.clone(),
            encoding: settings.encoding,
            fanout: settings.fanout.into(),
            kube,
            comparer,
            content,
            decofiles,
        }
    }

    pub async fn serve(self, checks: Checks, draining: CancellationToken) {
        let answer = async |request: CheckRequest| {
            let reply = self.check(&request).await;
            // If this fails, the asker's time-out says so.
            let _ = checks.reply(request, &reply, self.encoding).await;
        };
        loop {
            if !draining.is_cancelled()
                && let Ok(requests) = checks.requests(&self.cluster).await
            {
                requests.take_until(draining.cancelled()).for_each_concurrent(AT_ONCE, answer).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn check(&self, request: &CheckRequest) -> CheckReply {
        let mut reply = CheckReply { cluster: self.cluster.clone(), ..CheckReply::default() };
        if request.ask == Ask::Sites {
            return CheckReply { sites: self.sites_after(request.target.as_ref().ok()), ..reply };
        }
        let assessment = match self.answer(request, &mut reply).await {
            Ok(None) => return reply,
            Ok(Some(assessment)) => assessment,
            Err(blocker) => Assessment::new(SwapVerdict::Unknown, blocker.reason.as_str(), blocker.message),
        };
        reply.set_verdict(match assessment.verdict {
            SwapVerdict::HotSwap => Verdict::HotSwap,
            SwapVerdict::FullDeploy => Verdict::FullDeploy,
            SwapVerdict::Unknown => Verdict::Unknown,
        });
        CheckReply { reason: assessment.reason.into(), message: assessment.message, ..reply }
    }

    fn sites_after(&self, after: Option<&Target>) -> Option<SitePage> {
        let mut bytes = 0;
        let fits = |name: &String| {
            bytes += name.len() + ",\"\"".len();
            bytes <= PAGE_BYTES
        };
        Some(SitePage {
            targets: self.decofiles.targets_after(after)?.iter().map(Target::to_string).take_while(fits).collect(),
        })
    }

    /// Gives `None` if no verdict was asked for.
    async fn answer(&self, request: &CheckRequest, reply: &mut CheckReply) -> Result<Option<Assessment>, Blocker> {
        let target = request.target.as_ref().map_err(|error| Blocker::new(Reason::InvalidEvent, error.to_string()))?;
        let decofile = self.kube.decofile(target).await?;
        let decofile = decofile.ok_or_else(|| Blocker::new(Reason::DecofileNotFound, "there is no such Decofile"))?;
        let filled = self.content.fill(reply, target, &decofile, request.ask, request.event()).await;
        if request.ask != Ask::Verdict {
            return filled.map(|()| None).map_err(|error| Blocker::new(Reason::ContentUnavailable, error.to_string()));
        }
        // The verdict needs no JetStream.
        if let (Err(error), Some(_)) = (filled, request.event()) {
            reply.review_error = error.to_string();
        }
        Ok(Some(self.examine(target, &decofile, reply).await?))
    }

    async fn examine(
        &self,
        target: &Target,
        decofile: &Decofile,
        reply: &mut CheckReply,
    ) -> Result<Assessment, KubeError> {
        if decofile.storage == Storage::Podless {
            return Ok(Assessment::new(
                SwapVerdict::FullDeploy,
                "NoPods",
                "the Decofile's target is tanstack-kv, which has no pods to notify",
            ));
        }
        let (namespace, id) = (target.namespace(), decofile.deployment_id.as_str());
        let (site, services, revisions) = tokio::try_join!(
            self.kube.site_pods(namespace, id, Neighbourhood::Shared),
            self.kube.services(Some(namespace), None),
            self.kube.revisions(Some(namespace))
        )?;
        let takes_them = |revision: &KnativeRevision| {
            let service = services.iter().find(|service| service.name == revision.service);
            let has_pods = site.pods.iter().any(|pod| pod.address.is_ok() && pod.owner.revision == revision.name);
            has_pods || revision.takes_publishes(service, false) == Some(id)
        };
        let revisions: Vec<KnativeRevision> = revisions.into_iter().filter(takes_them).collect();
        reply.revisions = revisions
            .iter()
            .map(|it| RevisionCheck {
                name: it.name.clone(),
                service: it.service.clone(),
                has_token: it.token.obstacle().is_none(),
            })
            .collect();

        let probes: Vec<_> = site.pods.iter().map(|pod| self.probe(pod)).collect();
        let probed: Vec<(Option<Cause>, PodCheck)> = stream::iter(probes).buffered(self.fanout).collect().await;
        let serving = site.pods.iter().zip(&probed).filter(|(pod, _)| pod.address.is_ok());
        let assessment = assess(&revisions, &serving.map(|(pod, (refusal, _))| (pod, *refusal)).collect::<Vec<_>>());
        reply.pods = probed.into_iter().map(|(_, check)| check).take(MOST_PODS).collect();
        let named = site.pods.iter().zip(&reply.pods).filter(|(_, check)| !check.revision.is_empty());
        let named: Vec<_> = named.map(|(pod, check)| (pod, RevisionKey::of(&check.revision))).collect();
        let found = self.comparer.compare(target, decofile, &named).await;
        for check in &mut reply.pods {
            check.set_sync(match found.get(&RevisionKey::of(&check.revision)) {
                Some(Sync::Current) => proto::Sync::Current,
                Some(Sync::Stale) => proto::Sync::Stale,
                Some(Sync::Unknown) | None => proto::Sync::Unknown,
            });
        }
        Ok(assessment)
    }

    async fn probe(&self, pod: &Pod) -> (Option<Cause>, PodCheck) {
        let inspect = async { Some(self.comparer.reloader.client(pod).await?.inspect().await) };
        let (cause, status, revision) = match tokio::time::timeout(PROBE_DEADLINE, inspect).await {
            Ok(Some(Inspection { refusal, status, revision })) => {
                (refusal.and_then(|answer| answer.cause), status, revision.unwrap_or_default())
            }
            Ok(None) => (pod.address.err(), 0, String::new()),
            Err(_) => (Some(Cause::Timeout), 0, String::new()),
        };
        let answer = cause.map_or("Accepted", Cause::as_str).into();
        (
            cause,
            PodCheck { name: pod.name.clone(), answer, http_status: status.into(), revision, ..PodCheck::default() },
        )
    }
}
