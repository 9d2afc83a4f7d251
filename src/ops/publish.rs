//! Publishing content: inline if it fits in a message, and as a gzipped object otherwise.

use bytes::Bytes;
use tokio::time::Instant;
use tracing::Span;

use super::{
    OpsError,
    check::Site,
    clusters, duplicate,
    expect::Expectation,
    results::{ResultReader, Run},
    wanted::WantedByCluster,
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
        proto::{self, Finding, PublishEvent},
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
    /// What the site's newest content must be for the event to be stored.
    pub expected: Option<Expectation>,
    /// Whether the caller will wait for the results, which takes the right to read them.
    pub will_wait: bool,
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
    /// Set if the caller will wait for the results.
    pub results: Option<ResultReader>,
}

/// An event that is ready to be stored. Its object, if it needs one, has been uploaded.
pub struct Draft<'a> {
    site: Site<'a>,
    event: PublishEvent,
    revision: Option<String>,
    clusters: Vec<String>,
    expected: Option<Expectation>,
    will_wait: bool,
    span: Span,
}

/// What the workers say about a draft.
pub struct Review {
    /// Those of all clusters, each once.
    pub findings: Vec<Finding>,
    pub clusters: WantedByCluster,
}

impl<'a> Draft<'a> {
    /// `uploaded` is told how many more bytes have left, if the content goes as an object.
    pub async fn new(site: Site<'a>, request: PublishRequest, uploaded: impl FnMut(usize)) -> Result<Self, OpsError> {
        let (clusters, span) = (clusters::choose(site.connection, site.clusters).await?, span(site, &request));
        let PublishRequest { content, commit, id, details, expected, will_wait, .. } = request;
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
        Ok(Self { site, event, revision, clusters, expected, will_wait, span })
    }

    /// Asks what the guard would find. Nothing is stored.
    pub async fn review(&self, timeout: std::time::Duration) -> Result<Review, OpsError> {
        let question = Question { event: Some(&self.event), ..Ask::Wanted.into() };
        let replies = Site { timeout, ..self.site }.ask(question).await?;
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
        Ok(Review { findings, clusters: WantedByCluster::of(self.site, replies)? })
    }

    /// Notes that the user has seen the findings against the content that `shown` names, and wants to go on.
    /// A level that the user has asked for stands.
    pub fn accept_findings(&mut self, shown: Expectation) {
        if self.event.guard() == proto::Guard::Unspecified {
            self.event.set_guard(proto::Guard::Warn);
        }
        self.expected.get_or_insert(shown);
    }

    /// Stores the event, unless the site's newest content is not what the request expects.
    pub async fn store_if_expected(&self) -> Result<Published, OpsError> {
        let Some(expected) = &self.expected else { return self.store(Storing::Plainly).await };
        let deadline = Instant::now() + self.site.timeout;
        loop {
            let newest = match expected.check(self.site).await {
                Ok(newest) => newest,
                Err(error) => return self.unless_repeated(error).await,
            };
            match self.store(Storing::After(newest)).await {
                Err(OpsError::Overtaken) if Instant::now() < deadline => {}
                done => return done,
            }
        }
    }

    /// Gives `error`, unless that is an expectation which an earlier publish with this very id may have ended.
    pub(super) async fn unless_repeated(&self, error: OpsError) -> Result<Published, OpsError> {
        if matches!(error, OpsError::Unexpected { .. })
            && let Some(sequence) = duplicate::sequence_of(self.site, &self.event.id).await?
        {
            return self.repeat_of(sequence).await;
        }
        Err(error)
    }

    /// Stores nothing, since the publish with this sequence has used the draft's id.
    pub(super) async fn repeat_of(&self, sequence: u64) -> Result<Published, OpsError> {
        self.published(Placed { sequence, duplicate: true }, 0).await
    }

    pub(super) async fn store(&self, storing: Storing) -> Result<Published, OpsError> {
        let (Site { connection, target, .. }, traceparent) = (self.site, self.span.traceparent());
        let results_before = if self.will_wait { Results::new(connection).last_sequence().await? } else { 0 };
        let stored =
            Events::new(connection).publish(target, &self.event, &traceparent, storing).await.map_err(|error| {
                match error {
                    NatsError::Timeout(_) => OpsError::MaybePublished(error),
                    error if error.is_conflict() => OpsError::Overtaken,
                    error => error.into(),
                }
            });
        let placed = stored.inspect_err(|error| self.span.fail("NotPublished", &error.to_string()))?;
        self.span.tag("messaging.message.id", placed.sequence.to_string());
        self.published(placed, results_before).await
    }

    /// `results_before` is how far the result stream had come before the event was stored.
    async fn published(&self, placed: Placed, results_before: u64) -> Result<Published, OpsError> {
        let (Site { connection, target, .. }, Placed { sequence, duplicate }) = (self.site, placed);
        let runs = self.clusters.iter().map(|cluster| Run { cluster: cluster.clone(), sequence, replay: 0 });
        let reader = |after: u64| ResultReader::new(connection, Some(target.clone()), runs, after);
        let results = match self.will_wait {
            false => None,
            // The first publish may have had its results long ago.
            true if duplicate => Some(reader(0).not_before(Events::new(connection).created().await?)),
            true => Some(reader(results_before)),
        };
        Ok(Published {
            sequence,
            duplicate,
            revision: self.revision.clone(),
            trace_id: (!duplicate).then(|| trace_id(&self.span.traceparent()).into()),
            clusters: self.clusters.clone(),
            results,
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
