//! The machine's requests to pods.

use std::sync::Arc;

use crate::{
    domain::{
        event::{Content, reason::PodState},
        gate::pages::{PageAnswer, View},
        machine::effect::PodResponse,
        record::sync::RevisionKey,
        site::{answer::Answer, pod::Pod},
        time::Uptime,
    },
    nats::workers::clock::Clock,
    reload::{Attempted, PodClient, Reloader},
    telemetry::metrics::{Limiter, Metrics},
    worker::content::Fetcher,
};

pub struct PodCaller {
    reloader: Arc<Reloader>,
    metrics: Metrics,
    clock: Arc<Clock>,
}

impl PodCaller {
    pub fn new(reloader: Arc<Reloader>, metrics: Metrics, clock: Arc<Clock>) -> Self {
        Self { reloader, metrics, clock }
    }

    pub async fn probe(&self, pod: &Pod, not_after: Uptime) -> PodResponse {
        let Some(client) = self.client(pod, not_after).await else { return PodResponse::NotSent };
        client.probe().await.map_or(PodResponse::ProbeAccepted, |refusal| self.counted(refusal))
    }

    pub async fn upload(&self, pod: &Pod, content: Arc<Content>, fetcher: &Fetcher, not_after: Uptime) -> PodResponse {
        let Some(client) = self.client(pod, not_after).await else { return PodResponse::NotSent };
        self.counted(client.upload(content, || fetcher.is_memory_short()).await)
    }

    pub async fn ask_revision(&self, pod: &Pod, not_after: Uptime) -> PodResponse {
        let Some(client) = self.client(pod, not_after).await else { return PodResponse::NotSent };
        let (result, named) = client.ask_revision().await;
        match Answer::of_unanswered_question(result, pod).filter(|_| named.is_none()) {
            Some(answer) => self.counted(Attempted { answer, detail: String::new() }),
            None => PodResponse::Revision(named.as_deref().map(RevisionKey::of)),
        }
    }

    pub async fn hash_content(
        &self,
        content: &Fetcher,
        pod: &Pod,
        revision: RevisionKey,
        not_after: Uptime,
    ) -> PodResponse {
        let Some(client) = self.client(pod, not_after).await else { return PodResponse::NotSent };
        PodResponse::Value(content.hash_pod_content(&client, revision).await)
    }

    pub async fn fetch_pages(&self, pod: &Pod, host: &str, views: &[View]) -> Vec<PageAnswer> {
        let fetch = async |view: &View| Some(self.reloader.client(pod).await?.get_page(view, host).await);
        futures::future::join_all(views.iter().map(fetch)).await.into_iter().map(Option::unwrap_or_default).collect()
    }

    pub fn count_repair(&self, answer: Answer) {
        self.metrics.repairs(answer.state()).inc();
    }

    /// `None` if the pod has no address, or `not_after` has passed. The time is checked last, because the wait for a
    /// socket, or a freeze of the whole process, can outlast the lease or the pod's address.
    async fn client<'a>(&'a self, pod: &'a Pod, not_after: Uptime) -> Option<PodClient<'a>> {
        let client = self.reloader.client(pod).await?;
        (self.clock.now().local < not_after).then_some(client)
    }

    fn counted(&self, Attempted { answer, detail }: Attempted) -> PodResponse {
        self.metrics.pod_requests(answer.state()).inc();
        if answer.state() == PodState::RateLimited {
            self.metrics.rate_limited(Limiter::Pod).inc();
        }
        PodResponse::Answered(answer, detail)
    }
}
