//! Publishing content: inline if it fits in a message, and as an object otherwise.

use bytes::Bytes;
use tracing::Span;

use super::{
    OpsError, clusters,
    follow::{Follower, Run},
};
use crate::{
    content,
    domain::{event::trace_id, target::Target},
    nats::{Connection, NatsError, events::Events, objects::Objects, once::Placed, results::Results},
    telemetry::trace::Traced,
    wire::{Encoding, proto::PublishEvent},
};

/// How much is uploaded between two reports of progress.
const UPLOAD_STEP: usize = 512 << 10;

pub struct PublishRequest {
    pub target: Target,
    /// Valid content, or `None` for the copy that the Decofile has stored.
    pub content: Option<String>,
    pub commit: Option<String>,
    pub id: Option<String>,
    /// Empty means all.
    pub clusters: Vec<String>,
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

/// `uploaded` is told how many more bytes have left, if the content goes as an object.
pub async fn publish(
    connection: &Connection,
    request: PublishRequest,
    uploaded: impl FnMut(usize),
) -> Result<Published, OpsError> {
    let clusters = clusters::choose(connection, &request.clusters).await?;
    let results_before = if request.follow { Some(Results::new(connection).last_sequence().await?) } else { None };
    let (target, span) = (request.target.clone(), span(connection, &request));
    let revision = request.content.as_ref().map(|content| content::revision(content.as_bytes()));

    let stored = store(connection, request, &span.traceparent(), uploaded).await;
    let Placed { sequence, duplicate } = stored.inspect_err(|error| span.fail("NotPublished", &error.to_string()))?;
    span.tag("messaging.message.id", sequence.to_string());

    let runs = clusters.iter().map(|cluster| Run { cluster: cluster.clone(), sequence, replay: 0 });
    let follower = match results_before {
        None => None,
        // The first publish may have had its results long ago.
        Some(_) if duplicate => {
            Some(Follower::new(connection, Some(target), runs, 0).not_before(Events::new(connection).created().await?))
        }
        Some(before) => Some(Follower::new(connection, Some(target), runs, before)),
    };
    let trace_id = (!duplicate).then(|| trace_id(&span.traceparent()).into());
    Ok(Published { sequence, duplicate, revision, trace_id, clusters, follower })
}

fn span(connection: &Connection, request: &PublishRequest) -> Span {
    let span = tracing::info_span!(
        "send publish",
        otel.kind = "producer",
        messaging.system = "nats",
        messaging.operation.name = "send",
        messaging.destination.name = connection.names().publish(&request.target),
        decocast.site = %request.target,
        decocast.commit = request.commit,
        decocast.event_id = request.id,
    );
    let span = span.under(request.traceparent.as_deref().unwrap_or(""));
    span.tag("messaging.operation.type", "send");
    span
}

async fn store(
    connection: &Connection,
    PublishRequest { target, content, commit, id, clusters, .. }: PublishRequest,
    traceparent: &str,
    uploaded: impl FnMut(usize),
) -> Result<Placed, OpsError> {
    let events = Events::new(connection);
    let (id, commit) = (id.unwrap_or_default(), commit.unwrap_or_default());
    let mut event = PublishEvent { id, commit, clusters, content, object: None };
    let room = events.room_for(&target, &event, traceparent);
    // Quoting only makes content longer, so what is too long already need not be encoded to tell.
    let fits = event
        .content
        .as_ref()
        .is_none_or(|content| content.len() < room && Encoding::Json.encode(&event).len() <= room);
    if !fits && let Some(content) = event.content.take() {
        event.object = Some(upload(connection, &target, content.into(), uploaded).await?);
    }
    events.publish(&target, &event, traceparent).await.map_err(|error| match error {
        NatsError::Timeout(_) => OpsError::MaybePublished(error),
        _ => error.into(),
    })
}

/// Gives the new object's name.
async fn upload(
    connection: &Connection,
    target: &Target,
    mut content: Bytes,
    mut uploaded: impl FnMut(usize),
) -> Result<String, NatsError> {
    let name = format!("{}/{:032x}", target.namespace(), fastrand::u128(..));
    let mut upload = Objects::content(connection).upload(&name);
    while !content.is_empty() {
        let part = content.split_to(content.len().min(UPLOAD_STEP));
        uploaded(part.len());
        upload.write(part).await?;
    }
    upload.finish().await?;
    Ok(name)
}
