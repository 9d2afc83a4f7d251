//! Publishing content: inline if it is small, and as a gzipped object otherwise.

use bytes::Bytes;
use tokio::time::Instant;
use tracing::Span;

use super::{
    OpsError,
    check::Site,
    clusters,
    contents::EventObject,
    duplicate,
    expect::Expectation,
    results::{ResultReader, Run},
    wanted::WantedByCluster,
};
use crate::{
    content,
    domain::{
        event::{Details, trace_id},
        target::Target,
    },
    nats::{
        NatsError,
        jetstream::once::Placed,
        stores::{
            events::{Events, Storing},
            results::Results,
        },
        workers::checks::{Ask, Question},
    },
    telemetry::trace::Traced,
    wire::{
        Encoding,
        proto::{self, ActivityItem as Item, ActivityOutcome as Outcome, Finding, PublishEvent, Wanted},
    },
};

/// NATS keeps each event for a week, so larger content goes as a gzipped object even if it fits in a message. Below
/// this size, an object saves too little to be worth its round trips. The TypeScript client has the same limit.
const LARGEST_INLINE: usize = 16 << 10;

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
    /// Whether the caller will wait for the results, which needs the permission to read them.
    pub will_wait: bool,
    /// The event is to pass a hold, which only ops may ask for.
    pub through_hold: bool,
}

pub struct Published {
    pub sequence: u64,
    /// The id had been published before, and `sequence` is that publish's. Nothing new was stored.
    pub duplicate: bool,
    /// The revision of the content that was given. `None` for the stored copy.
    pub revision: Option<String>,
    /// `None` for a duplicate.
    pub trace_id: Option<String>,
    /// The clusters that will answer.
    pub clusters: Vec<String>,
    /// Set if the caller will wait for the results.
    pub results: Option<ResultReader>,
}

impl Published {
    /// The activity's items for this event, one for each cluster. Each is pending until that cluster's result comes.
    pub fn items(&self, target: &Target) -> Vec<Item> {
        let item = |cluster: &String| {
            Item {
                site: target.to_string(),
                cluster: cluster.clone(),
                sequence: Some(self.sequence),
                ..Item::default()
            }
            .ended(Outcome::Pending, "it is published, and has no final result yet")
        };
        self.clusters.iter().map(item).collect()
    }
}

/// An event that is ready to be stored. A method that ends without storing the event discards its uploaded object.
pub struct Draft<'a> {
    site: Site<'a>,
    /// The event, without its content.
    event: PublishEvent,
    /// `None` for the stored copy.
    content: Option<DraftContent>,
    object: EventObject,
    clusters: Vec<String>,
    expected: Option<Expectation>,
    will_wait: bool,
    span: Span,
}

struct DraftContent {
    text: Bytes,
    revision: String,
    /// Whether the event fits in a message with this content inline.
    fits: bool,
}

/// What the workers say about a draft.
pub struct Review {
    /// The findings of all clusters, each once.
    pub findings: Vec<Finding>,
    pub clusters: WantedByCluster,
}

impl<'a> Draft<'a> {
    /// Content that does not fit in a message is uploaded now, and `uploaded` is told how many more bytes have been
    /// sent.
    pub async fn new(site: Site<'a>, request: PublishRequest, uploaded: impl FnMut(usize)) -> Result<Self, OpsError> {
        let draft = Self::with_object(site, request, EventObject::new(site)).await?;
        if draft.content.as_ref().is_some_and(|content| !content.fits) {
            draft.event_with_content(0, uploaded).await?;
        }
        Ok(draft)
    }

    /// Uploads nothing yet. The content goes into `object` once it is needed there.
    pub(super) async fn with_object(
        site: Site<'a>,
        request: PublishRequest,
        object: EventObject,
    ) -> Result<Self, OpsError> {
        let (clusters, span) = (clusters::choose(site.connection, site.clusters).await?, span(site, &request));
        let PublishRequest { content, commit, id, details, expected, will_wait, .. } = request;
        let (id, commit) = (id.unwrap_or_default(), commit.unwrap_or_default());
        let mut event = PublishEvent { id, commit, clusters: site.clusters.into(), content, ..(&details).into() };
        let room = Events::new(site.connection).room_for(site.target, &event, &span.traceparent());
        // JSON escapes only make content longer, so content that is too long already need not be encoded.
        let fits = event
            .content
            .as_ref()
            .is_none_or(|content| content.len() < room && Encoding::Json.encode(&event).len() <= room);
        let content = event.content.take().map(Bytes::from);
        let content = content.map(|text| DraftContent { revision: content::revision(&text), text, fits });
        Ok(Self { site, event, content, object, clusters, expected, will_wait, span })
    }

    /// The whole event. Its content is inline if that fits and has at most `largest_inline` bytes.
    async fn event_with_content(
        &self,
        largest_inline: usize,
        uploaded: impl FnMut(usize),
    ) -> Result<PublishEvent, NatsError> {
        let event = self.event.clone();
        let Some(DraftContent { text, revision, fits }) = &self.content else { return Ok(event) };
        if !fits || text.len() > largest_inline {
            let error = match self.object.fill(text, revision, uploaded).await {
                Ok(name) => return Ok(PublishEvent { object: Some(name), ..event }),
                Err(error) => error,
            };
            self.object.discard().await;
            // If the bucket is full or closed to this user, content that fits in a message goes inline instead.
            if !fits || !error.needs_a_change() {
                self.span.fail("NotPublished", &error.to_string());
                return Err(error);
            }
        }
        Ok(PublishEvent { content: Some(String::from_utf8_lossy(text).into()), ..event })
    }

    /// Asks the clusters of `site` what the guard would find.
    /// Nothing stays stored, also while the user then thinks about the answer.
    pub async fn review(&self, site: Site<'_>) -> Result<Review, OpsError> {
        let event = self.event_with_content(usize::MAX, |_| ()).await?;
        let replies = site.ask(Question { event: Some(&event), ..Ask::Wanted.into() }).await;
        self.object.discard().await;
        let replies = replies?;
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
        Ok(Review { findings, clusters: WantedByCluster::of(site, replies)? })
    }

    /// Notes that the user has seen the findings against the content that `shown` names, and wants to go on.
    /// A guard level that the user has asked for is kept.
    pub fn accept_findings(&mut self, shown: Expectation) {
        if self.event.guard() == proto::Guard::Unspecified {
            self.event.set_guard(proto::Guard::Warn);
        }
        self.expected.get_or_insert(shown);
    }

    /// Stores the event, unless the site's newest content is not what the request expects.
    pub async fn store_if_expected(&self, through_hold: bool) -> Result<Published, OpsError> {
        let Some(expected) = &self.expected else {
            return self.store(None, through_hold).await;
        };
        let stored = self.store_while(expected, through_hold).await;
        self.object.discard().await;
        match stored {
            Err(error) => self.repeat_of(duplicate::first_or(self.site, &self.event.id, error).await?).await,
            stored => stored,
        }
    }

    async fn store_while(&self, expected: &Expectation, through_hold: bool) -> Result<Published, OpsError> {
        let deadline = Instant::now() + self.site.timeout;
        loop {
            let seen = expected.check(self.site).await?;
            match self.store(Some(&seen), through_hold).await {
                Err(OpsError::Overtaken) if Instant::now() < deadline => {}
                done => return done,
            }
        }
    }

    /// Describes the earlier publish with this sequence, which has used the draft's id. Nothing is stored.
    pub(super) async fn repeat_of(&self, sequence: u64) -> Result<Published, OpsError> {
        self.published(Placed { sequence, duplicate: true }, 0).await
    }

    /// Stores the event. With `seen`, that fails as [`OpsError::Overtaken`] if a publish has come which those clusters
    /// did not know of. The object is then still there for the next try, and the caller must discard it.
    pub(super) async fn store(
        &self,
        seen: Option<&WantedByCluster>,
        through_hold: bool,
    ) -> Result<Published, OpsError> {
        let last = |on_subject: fn(&Wanted) -> u64| {
            seen.map(|clusters| clusters.each().iter().map(|it| on_subject(&it.wanted)).min().unwrap_or(0))
        };
        let storing = match through_hold {
            true => Storing::ThroughHold { after: last(|wanted| wanted.last_by_ops) },
            false => last(|wanted| wanted.newest_sequence).map_or(Storing::Plainly, Storing::After),
        };
        let stored = self.try_store(storing).await;
        if !matches!(stored, Err(OpsError::Overtaken)) {
            self.object.discard().await;
        }
        stored
    }

    async fn try_store(&self, storing: Storing) -> Result<Published, OpsError> {
        let (Site { connection, target, .. }, traceparent) = (self.site, self.span.traceparent());
        let results_before = if self.will_wait { Results::new(connection).last_sequence().await? } else { 0 };
        let event = self.event_with_content(LARGEST_INLINE, |_| ()).await?;
        let stored = Events::new(connection).publish(target, &event, &traceparent, storing).await;
        if stored.as_ref().map_or_else(|error| !is_refusal(error), |placed| !placed.duplicate) {
            self.object.keep().await;
        }
        let stored = stored.map_err(|error| match error {
            NatsError::Timeout(_) => OpsError::MaybePublished(error),
            error if error.is_conflict() => OpsError::Overtaken,
            error => error.into(),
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
            revision: self.content.as_ref().map(|content| content.revision.clone()),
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

/// Whether a publish that failed with this error is sure not to have been stored.
fn is_refusal(error: &NatsError) -> bool {
    error.is_conflict() || error.needs_a_change() || matches!(error, NatsError::TooLarge(_) | NatsError::IdUnusable)
}
