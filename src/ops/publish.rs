//! Publishing content: inline if it fits in a message, and as a gzipped object otherwise.

use bytes::Bytes;
use tracing::Span;

use super::{
    OpsError,
    check::Site,
    clusters,
    follow::{Follower, Run},
    wanted::Clusters,
};
use crate::{
    content,
    content::gzip,
    domain::{
        event::{Details, trace_id},
        target::Target,
    },
    nats::{
        Connection, NatsError,
        jetstream::once::Placed,
        stores::{
            events::{Events, Storing},
            objects::Objects,
            results::Results,
        },
        workers::checks::{Ask, Question},
    },
    telemetry::trace::Traced,
    wire::{
        Encoding,
        proto::{Finding, PublishEvent},
    },
};

/// How much is uploaded between two reports of progress.
const UPLOAD_STEP: usize = 512 << 10;

#[derive(Clone, Default)]
pub struct PublishRequest {
    /// Valid content, or `None` for the copy that the Decofile has stored.
    pub content: Option<String>,
    pub commit: Option<String>,
    pub id: Option<String>,
    pub details: Details,
    /// The trace to continue.
    pub traceparent: Option<String>,
    /// Whether the caller will follow the results, which takes the right to read them.
    pub follow: bool,
}

pub struct Published {
    pub sequence: u64,
    /// The id had been published before, and `sequence` is that publish's. Nothing new was stored.
    pub duplicate: bool,
    /// Of the content that was given. `None` for the stored copy.
    pub revision: Option<String>,
    /// `None` for a duplicate.
    pub trace_id: Option<String>,
    /// The clusters that will answer.
    pub clusters: Vec<String>,
    /// Set if the request asked to follow the results.
    pub follower: Option<Follower>,
}

/// An event that is ready to be stored. Its object, if it needs one, has been uploaded.
pub struct Draft<'a> {
    site: Site<'a>,
    event: PublishEvent,
    revision: Option<String>,
    clusters: Vec<String>,
    follow: bool,
    span: Span,
}

/// What the workers say about a draft.
pub struct Review {
    /// Those of all clusters, each once.
    pub findings: Vec<Finding>,
    pub clusters: Clusters,
}

impl<'a> Draft<'a> {
    /// `uploaded` is told how many more bytes have left, if the content goes as an object.
    pub async fn new(site: Site<'a>, request: PublishRequest, uploaded: impl FnMut(usize)) -> Result<Self, OpsError> {
        let (clusters, span) = (clusters::choose(site.connection, site.clusters).await?, span(site, &request));
        let PublishRequest { content, commit, id, details, follow, .. } = request;
        let revision = content.as_ref().map(|content| content::revision(content.as_bytes()));
        let (id, commit) = (id.unwrap_or_default(), commit.unwrap_or_default());
        let mut event = PublishEvent { id, commit, clusters: site.clusters.into(), content, ..(&details).into() };
        let room = Events::new(site.connection).room_for(site.target, &event, &span.traceparent());
        // Quoting only makes content longer, so what is too long already need not be encoded to tell.
        let fits = event
            .content
            .as_ref()
            .is_none_or(|content| content.len() < room && Encoding::Json.encode(&event).len() <= room);
        if !fits && let Some(content) = event.content.take() {
            let name = upload(site.connection, site.target, content.into(), uploaded).await;
            event.object = Some(name.inspect_err(|error| span.fail("NotPublished", &error.to_string()))?);
        }
        Ok(Self { site, event, revision, clusters, follow, span })
    }

    /// Asks what the guard would find. Nothing is stored.
    pub async fn review(&self, timeout: std::time::Duration) -> Result<Review, OpsError> {
        let replies =
            Site { timeout, ..self.site }.ask(Question { ask: Ask::Wanted, event: Some(&self.event), ..Question::default() }).await?;
        let mut findings = Vec::new();
        for reply in &replies {
            if !reply.review_error.is_empty() {
                return Err(OpsError::NotReviewed {
                    cluster: reply.cluster.clone(),
                    cause: reply.review_error.clone(),
                });
            }
            let new: Vec<Finding> = reply.findings.iter().filter(|it| !findings.contains(*it)).cloned().collect();
            findings.extend(new);
        }
        Ok(Review { findings, clusters: Clusters::of(self.site, replies)? })
    }

    pub async fn store(&self, storing: Storing) -> Result<Published, OpsError> {
        let (Site { connection, target, .. }, traceparent) = (self.site, self.span.traceparent());
        let results_before = if self.follow { Some(Results::new(connection).last_sequence().await?) } else { None };
        let stored =
            Events::new(connection).publish(target, &self.event, &traceparent, storing).await.map_err(|error| {
                match error {
                    NatsError::Timeout(_) => OpsError::MaybePublished(error),
                    error if error.is_conflict() => OpsError::Overtaken,
                    error => error.into(),
                }
            });
        let Placed { sequence, duplicate } =
            stored.inspect_err(|error| self.span.fail("NotPublished", &error.to_string()))?;
        self.span.tag("messaging.message.id", sequence.to_string());

        let runs = self.clusters.iter().map(|cluster| Run { cluster: cluster.clone(), sequence, replay: 0 });
        let follower = |after: u64| Follower::new(connection, Some(target.clone()), runs, after);
        let follower = match results_before {
            None => None,
            // The first publish may have had its results long ago.
            Some(_) if duplicate => Some(follower(0).not_before(Events::new(connection).created().await?)),
            Some(before) => Some(follower(before)),
        };
        let trace_id = (!duplicate).then(|| trace_id(&traceparent).into());
        Ok(Published {
            sequence,
            duplicate,
            revision: self.revision.clone(),
            trace_id,
            clusters: self.clusters.clone(),
            follower,
        })
    }
}

fn span(site: Site<'_>, request: &PublishRequest) -> Span {
    let span = tracing::info_span!(
        "send publish",
        otel.kind = "producer",
        messaging.system = "nats",
        messaging.operation.name = "send",
        messaging.destination.name = site.connection.names().publish(site.target),
        decocast.site = %site.target,
        decocast.commit = request.commit,
        decocast.event_id = request.id,
    );
    let span = span.under(request.traceparent.as_deref().unwrap_or(""));
    span.tag("messaging.operation.type", "send");
    span
}

/// Gives the new object's name.
async fn upload(
    connection: &Connection,
    target: &Target,
    content: Bytes,
    mut uploaded: impl FnMut(usize),
) -> Result<String, NatsError> {
    let name = format!("{}/{:032x}", target.namespace(), fastrand::u128(..));
    let mut upload = Objects::content(connection).upload(&name);
    let (size, plain) = (content.len(), content.clone());
    let packed = tokio::task::spawn_blocking(move || gzip::pack(&plain)).await.ok().flatten();
    let mut rest = packed.map_or(content, Bytes::from);
    upload.set_unpacked_size(size);
    // Progress is told in bytes of the content itself.
    let shrinkage = size as f64 / rest.len().max(1) as f64;
    while !rest.is_empty() {
        let part = rest.split_to(rest.len().min(UPLOAD_STEP));
        uploaded((part.len() as f64 * shrinkage) as usize);
        upload.write(part).await?;
    }
    upload.finish().await?;
    Ok(name)
}
