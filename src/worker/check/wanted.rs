//! What a check says about content: what is wanted, whether the site is held, and what the guard would find in an event.

use std::sync::Arc;

use super::Heads;
use crate::{
    domain::{
        event::{
            Event,
            order::{Order, Rank},
        },
        machine::effect::NoContent,
        record::{Record, head::Head},
        site::decofile::Decofile,
        target::Target,
    },
    k8s::Kube,
    nats::{
        Connection, NatsError,
        jetstream::message::StoredMessage,
        stores::{events::Events, results::Results},
        workers::{checks::Ask, clusters::Clusters},
    },
    reload::Reloader,
    wire::{
        event::Publish,
        names::Names,
        proto::{CheckReply, Finding, Wanted, WantedSource},
    },
    worker::intake::Joined,
};

const MOST_PODS_READ: usize = 3;
/// Beyond this many publishes since the head, only the newest is looked at.
const MOST_SINCE_HEAD: usize = 32;

pub struct ContentCheck {
    cluster: String,
    names: Names,
    events: Events,
    results: Results,
    clusters: Clusters,
    joined: Joined,
    kube: Kube,
    heads: Arc<Heads>,
    reloader: Arc<Reloader>,
}

/// The site that one request is about.
struct Site<'a> {
    target: &'a Target,
    decofile: &'a Decofile,
    record: Record,
}

impl ContentCheck {
    pub fn new(
        connection: &Connection,
        cluster: &str,
        joined: Joined,
        kube: Kube,
        heads: Arc<Heads>,
        reloader: Arc<Reloader>,
    ) -> Self {
        let (events, results) = (Events::new(connection), Results::new(connection));
        Self {
            cluster: cluster.into(),
            names: connection.names().clone(),
            events,
            results,
            clusters: Clusters::new(connection),
            joined,
            kube,
            heads,
            reloader,
        }
    }

    pub async fn fill(
        &self,
        reply: &mut CheckReply,
        target: &Target,
        decofile: &Decofile,
        ask: Ask,
        event: Option<Publish>,
    ) -> Result<(), NatsError> {
        // This comes before the record is read, so that what has finished is in the record.
        let (newest_sequence, unfinished_sequence) =
            if ask == Ask::Verdict { (0, 0) } else { self.newest_and_unfinished(target).await? };
        let (record, request) = tokio::try_join!(self.heads.record(target), self.events.latest_hold_request(target))?;
        reply.hold = record.gate.holds.in_force(request.as_ref(), Some(decofile)).map(Into::into);
        let site = Site { target, decofile, record };
        let head = self.heads.wanted(&site.record, decofile);
        let wanted = Wanted { newest_sequence, unfinished_sequence, ..describe(head) };
        if matches!(ask, Ask::Content | Ask::Stored) {
            let _ = self.copy(&site, head, ask).await;
        }
        if let Some(event) = event {
            match self.review(&site, event).await {
                Ok(findings) => reply.findings = findings,
                Err(cause) => reply.review_error = cause,
            }
        }
        reply.wanted = Some(wanted);
        Ok(())
    }

    async fn newest_and_unfinished(&self, target: &Target) -> Result<(u64, u64), NatsError> {
        let (newest, record) = tokio::try_join!(self.events.last_publish(target), self.heads.record(target))?;
        let (newest_sequence, mut after) = (newest.as_ref().map_or(0, |it| it.sequence), 0);
        let epoch = self.joined.borrow().map(|membership| membership.epoch.epoch);
        if let Some(last) = record.versions.last_rank().filter(|last| Some(last.order.epoch) == epoch) {
            if record.head_of(last).is_some_and(|head| !head.has_result()) {
                return Ok((newest_sequence, last.order.sequence));
            }
            after = last.order.sequence;
        }
        for count in 0..=MOST_SINCE_HEAD {
            let next = match count {
                _ if after >= newest_sequence => None,
                MOST_SINCE_HEAD => newest.clone(),
                _ => self.events.next_publish(target, after).await?,
            };
            let Some(message) = next else { break };
            if !self.has_ended(target, &message).await? {
                return Ok((newest_sequence, message.sequence));
            }
            after = message.sequence;
        }
        Ok((newest_sequence, 0))
    }

    async fn has_ended(&self, target: &Target, message: &StoredMessage) -> Result<bool, NatsError> {
        let Some(membership) = *self.joined.borrow() else { return Ok(false) };
        let order = Order { epoch: membership.epoch.at(message.time), sequence: message.sequence };
        let event = Event { rank: Rank { order, replay: 0 }, published_at: message.time, ..Event::default() };
        if !message.publish(&self.names).concerns(&self.cluster)
            || self.results.has_final(&self.cluster, target, &event).await?
        {
            return Ok(true);
        }
        // A cluster that joined later was never given it.
        Ok(self
            .clusters
            .consumer(&self.cluster)
            .await?
            .is_some_and(|consumer| consumer.finished_up_to() >= message.sequence))
    }

    async fn copy(&self, site: &Site<'_>, wanted: Option<&Head>, ask: Ask) -> Result<String, String> {
        let stored_copy = async || self.heads.content.stored_copy(site.target, site.decofile).await.map_err(why);
        let content = match wanted {
            _ if ask == Ask::Stored => stored_copy().await?,
            Some(head) => self.heads.content(site.target, head, site.decofile).await.ok_or("it is no longer kept")?,
            None => stored_copy().await?,
        };
        self.heads
            .content
            .save_copy(site.target, &content)
            .await
            .map_err(|error| format!("the worker could not copy it: {error}"))
    }

    /// Whatever the event's level, it finds what `refuse` would.
    async fn review(&self, site: &Site<'_>, publish: Publish) -> Result<Vec<Finding>, String> {
        let (fetcher, source) = (&self.heads.content, publish.source.clone()?);
        let message = publish.into_message("", "", Default::default());
        let content = fetcher.fetch(site.target, &message, &source, Some(site.decofile)).await.map_err(why)?;
        let baseline = site.record.head.as_ref().and_then(|head| head.outline.as_deref());
        Ok(content.inventory.findings(baseline).iter().map(Into::into).collect())
    }
}

fn describe(head: Option<&Head>) -> Wanted {
    let Some(head) = head else { return Wanted { source: WantedSource::None.into(), ..Wanted::default() } };
    let publish = head.version.publish.as_ref();
    Wanted {
        source: if publish.is_some() { WantedSource::Publish } else { WantedSource::StoredCopy }.into(),
        sequence: publish.map_or(0, |publish| publish.order.sequence),
        revision: head.version.revision.clone(),
        restores: head.event.as_ref().and_then(|event| event.details.restores),
        version: Some((&head.version).into()),
        ..Wanted::default()
    }
}

fn why(no_content: NoContent) -> String {
    match no_content {
        NoContent::Invalid(flaw) => format!("the content is invalid: {flaw}"),
        other => other.blocker().map_or_else(|| "the worker has no memory for it now".into(), |it| it.message),
    }
}
