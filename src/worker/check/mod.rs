//! Answers "can this site take a hot swap?", and questions about its content. It changes nothing on pods or in NATS.

mod lanes;
mod results;
mod review;
mod sync;
mod unfinished;
mod versions;
mod wanted;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{
    lanes::{Lanes, Turn},
    results::ResultPages,
    sync::Comparer,
    unfinished::{Backlog, BacklogReader},
    versions::VersionReader,
    wanted::{Site, SiteReader},
};
use super::{Settings, content::Fetcher, intake::Joined, watches::DecofileIndex};
use crate::{
    domain::{
        event::{
            blocker::Blocker,
            reason::{Cause, Reason},
        },
        machine::effect::NoContent,
        record::sync::{RevisionKey, Sync},
        site::{
            decofile::{Decofile, Storage},
            knative::{Assessment, KnativeRevision, SwapVerdict, assess},
            pod::Pod,
        },
        target::Target,
    },
    k8s::{Kube, KubeError, pods::Neighbourhood},
    nats::{
        Connection, NatsError,
        stores::records::Records,
        workers::{
            checks::{Ask, CheckRequest, Checks, NO_ANSWER, Selection},
            clock::Clock,
        },
    },
    reload::{Inspection, Reloader},
    wire::{
        Encoding,
        proto::{self, CheckReply, PodCheck, RevisionCheck, SitePage, SiteSpec, Verdict},
    },
    worker::controls::ControlReader,
};

/// The asker is waiting, so a hung pod gets less time than in a delivery.
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const TOO_MANY_REQUESTS: &str = "the worker has too many such requests waiting: try again";
const MOST_PODS: usize = 1000;
/// A page that does not fit one message is cut when it is sent.
const SITES_PER_PAGE: usize = 1000;

pub struct Checker {
    cluster: String,
    encoding: Encoding,
    fanout: usize,
    kube: Kube,
    checks: Checks,
    fetcher: Arc<Fetcher>,
    decofiles: Arc<DecofileIndex>,
    sites: SiteReader,
    backlogs: BacklogReader,
    versions: VersionReader,
    results: ResultPages,
    comparer: Comparer,
    lanes: Lanes,
    /// The permits that bound how many sockets the probes of all checks hold.
    probes: Semaphore,
}

/// The parts of the worker that a [`Checker`] shares with the rest.
pub struct Shared {
    pub kube: Kube,
    pub clock: Arc<Clock>,
    pub joined: Joined,
    pub fetcher: Arc<Fetcher>,
    pub controls: Arc<ControlReader>,
    pub reloader: Arc<Reloader>,
    pub decofiles: Arc<DecofileIndex>,
}

impl Checker {
    pub fn new(connection: &Connection, settings: &Settings, worker: u64, shared: Shared) -> Self {
        let Shared { kube, clock, joined, fetcher, controls, reloader, decofiles } = shared;
        let records = Records::new(connection, &settings.cluster);
        Self {
            cluster: settings.cluster.clone(),
            encoding: settings.encoding,
            fanout: settings.fanout.into(),
            kube,
            checks: Checks::new(connection),
            decofiles,
            sites: SiteReader { config: settings.machine_config(worker), clock, records: records.clone(), controls },
            backlogs: BacklogReader::new(connection, &settings.cluster, joined, fetcher.clone()),
            versions: VersionReader { records, fetcher: fetcher.clone() },
            results: ResultPages::new(connection, settings.encoding),
            comparer: Comparer::new(fetcher.clone(), reloader),
            lanes: Lanes::default(),
            probes: Semaphore::new(lanes::AT_ONCE * usize::from(settings.fanout)),
            fetcher,
        }
    }

    pub async fn serve(self, draining: CancellationToken) {
        let answer = async |request: CheckRequest| {
            let mut reply = CheckReply { cluster: self.cluster.clone(), ..CheckReply::default() };
            let mut turn = self.lanes.enter(&request).await;
            let failure = match &mut turn {
                Some(turn) => Box::pin(self.answer(&request, turn, &mut reply)).await.err(),
                None => {
                    conclude(&mut reply, Assessment::new(SwapVerdict::Unknown, NO_ANSWER, TOO_MANY_REQUESTS));
                    None
                }
            };
            if let Some(Blocker { reason, message, .. }) = failure {
                conclude(&mut reply, Assessment::new(SwapVerdict::Unknown, reason.as_str(), message));
            }
            // If the reply cannot be sent, the asker times out and reports that.
            let _ = self.checks.reply(request, reply, self.encoding).await;
        };
        loop {
            if !draining.is_cancelled()
                && let Ok(requests) = self.checks.requests(&self.cluster).await
            {
                requests.take_until(draining.cancelled()).for_each_concurrent(lanes::MOST_IN_HAND, answer).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn answer(&self, request: &CheckRequest, turn: &mut Turn<'_>, reply: &mut CheckReply) -> Result<(), Blocker> {
        let invalid = |error: &dyn std::error::Error| Blocker::new(Reason::InvalidEvent, error.to_string());
        let target = request.target.as_ref().map_err(|error| invalid(error));
        let Selection { before, revision, offset } = request.selection.as_ref().map_err(|error| invalid(error))?;
        let part = |content| versions::part(content, *offset, self.checks.room(self.encoding));
        match request.ask {
            Ask::Sites => reply.sites = self.sites_after(target.ok()),
            Ask::Holds => reply.wide_holds = self.sites.wide_holds(&self.decofiles).await.ok().flatten(),
            Ask::Versions => reply.versions = Some(self.versions.page(target?, *before).await?),
            Ask::Results => {
                let page = self.results.page(target?, *offset, self.checks.room(self.encoding)).await;
                reply.results = Some(page.map_err(|error| Blocker::new(Reason::ContentUnavailable, error.reported()))?);
            }
            Ask::Content => {
                // Versions outlive their Decofile, whose stored copy is only one more place to look.
                let (target, revision) = (target?, revision.as_deref());
                let decofile = self.decofile(target).await.ok();
                reply.content = Some(part(self.versions.content(target, revision, decofile.as_ref()).await?).await?);
            }
            Ask::Stored => {
                let target = target?;
                let content = self.versions.stored_copy(target, &self.decofile(target).await?).await?;
                reply.content = Some(part(content).await?);
            }
            Ask::Wanted => {
                let target = target?;
                let decofile = self.decofile(target).await?;
                let unavailable = |error: NatsError| Blocker::new(Reason::ContentUnavailable, error.reported());
                let (backlog, site) = self.backlog_and_site(target, &decofile).await.map_err(unavailable)?;
                self.describe(&site, backlog, request, reply).await;
            }
            Ask::Verdict => {
                let target = target?;
                let decofile = self.decofile(target).await?;
                // The verdict needs no JetStream, so it is given even if this read fails.
                let site = self.sites.read(target, &decofile).await;
                match &site {
                    Ok(site) => self.describe(site, Backlog::default(), request, reply).await,
                    Err(error) if request.event().is_some() => reply.review_error = error.reported(),
                    Err(_) => {}
                }
                let assessment = self.examine(target, &decofile, site.ok(), turn, reply).await?;
                conclude(reply, assessment);
            }
        }
        Ok(())
    }

    async fn decofile(&self, target: &Target) -> Result<Decofile, Blocker> {
        let decofile = self.kube.decofile(target).await?;
        decofile.ok_or_else(|| Blocker::new(Reason::DecofileNotFound, "there is no such Decofile"))
    }

    /// Reads the backlog and the site, and reads both again if an event has passed the gate in between. The backlog may
    /// not know of that event, and its version would then look like a disagreement with the other clusters.
    async fn backlog_and_site<'a>(
        &self,
        target: &'a Target,
        decofile: &'a Decofile,
    ) -> Result<(Backlog, Site<'a>), NatsError> {
        const MOST_READS: usize = 3;
        let mut reads = 0;
        loop {
            let backlog = self.backlogs.read(target).await?;
            let site = self.sites.read(target, decofile).await?;
            reads += 1;
            if backlog.passed == site.record.versions.last_rank() || reads == MOST_READS {
                return Ok((backlog, site));
            }
        }
    }

    async fn describe(&self, site: &Site<'_>, backlog: Backlog, request: &CheckRequest, reply: &mut CheckReply) {
        (reply.wanted, reply.hold) = (Some(site.describe(backlog)), site.shown_hold());
        let Some(event) = request.event() else { return };
        match review::review(&self.fetcher, site, event).await {
            Ok(findings) => reply.findings = findings.iter().map(Into::into).collect(),
            Err(cause) => reply.review_error = cause,
        }
    }

    fn sites_after(&self, after: Option<&Target>) -> Option<SitePage> {
        let describe = |target: &Target, decofile: &Decofile| {
            let has_pods = decofile.storage != Storage::Podless;
            let commit = decofile.github_commit().filter(|_| has_pods);
            let inline_source = (has_pods && decofile.is_inline).then(|| decofile.source());
            let spec = SiteSpec {
                deployment_id: decofile.deployment_id.clone(),
                commit: commit.unwrap_or("").into(),
                changed_at: decofile
                    .changed_at()
                    .filter(|_| commit.is_some() || inline_source.is_some())
                    .map(Into::into),
                inline_source,
            };
            (target.to_string(), spec)
        };
        let (targets, specs) = self.decofiles.page_after(after, SITES_PER_PAGE, describe)?.into_iter().unzip();
        Some(SitePage { targets, specs })
    }

    /// Without `known`, which is what NATS has about the site, no pod can be compared.
    async fn examine(
        &self,
        target: &Target,
        decofile: &Decofile,
        known: Option<Site<'_>>,
        turn: &mut Turn<'_>,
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
        let probed: Vec<(Option<Cause>, PodCheck)> =
            turn.step_aside(stream::iter(probes).buffered(self.fanout).collect()).await;
        let serving = site.pods.iter().zip(&probed).filter(|(pod, _)| pod.address.is_ok());
        let assessment = assess(&revisions, &serving.map(|(pod, (refusal, _))| (pod, *refusal)).collect::<Vec<_>>());
        reply.pods = probed.into_iter().map(|(_, check)| check).take(MOST_PODS).collect();
        let named = site.pods.iter().zip(&reply.pods).filter(|(_, check)| !check.revision.is_empty());
        let named: Vec<_> = named.map(|(pod, check)| (pod, RevisionKey::of(&check.revision))).collect();
        let found = match &known {
            Some(known) => self.comparer.compare(known, &named).await,
            None => Default::default(),
        };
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
        let _socket = self.probes.acquire().await;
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

fn conclude(reply: &mut CheckReply, Assessment { verdict, reason, message }: Assessment) {
    reply.set_verdict(match verdict {
        SwapVerdict::HotSwap => Verdict::HotSwap,
        SwapVerdict::FullDeploy => Verdict::FullDeploy,
        SwapVerdict::Unknown => Verdict::Unknown,
    });
    (reply.reason, reply.message) = (reason.into(), message);
}

fn why(no_content: NoContent) -> String {
    match no_content {
        NoContent::Invalid(flaw) => format!("the content is invalid: {flaw}"),
        other => other.blocker().map_or_else(|| "the worker has no memory for it now".into(), |it| it.message),
    }
}
