//! `decocast publish`

use std::{path::PathBuf, time::Duration};

use bytes::Bytes;
use bytesize::ByteSize;
use serde_json::json;
use tracing::Span;

use super::{
    Failure, Outcome, Status,
    follow::{self, Awaited, Since},
    output::{self, Output},
};
use crate::nats::clusters::Clusters;
use crate::nats::results::Results;
use crate::{
    content::{files, gzip::Unpacker, revision, text::decode},
    domain::{target::Target, time::duration},
    nats::{
        Connection, NatsError,
        events::{Events, Placed},
        objects::{ObjectError, Objects},
        settings::NatsSettings,
    },
    telemetry::trace::Traced,
    wire::{
        Encoding,
        event::{LONGEST_FIELD, Publish, Source, is_plain},
        names::{Route, token},
        proto::PublishEvent,
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("content").required(true).args(["path", "from", "stored"]))]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A JSON file, - for standard input, a .deco/blocks folder, or the site's root
    path: Option<PathBuf>,
    /// Publish an earlier publish's content again; the rollback lasts only until pods restart
    #[arg(long, value_name = "SEQUENCE", conflicts_with = "commit")]
    from: Option<u64>,
    /// Deliver the copy that the Decofile has stored
    #[arg(long)]
    stored: bool,
    /// The commit that the content is of; delivery waits until the Decofile names it
    #[arg(long, value_parser = plain)]
    commit: Option<String>,
    /// An id of your own; within 24 hours, the same id is published once
    #[arg(long, value_parser = plain)]
    id: Option<String>,
    /// Only these clusters, separated by commas
    #[arg(long, env = "DECOCAST_CLUSTERS", value_delimiter = ',', value_name = "NAMES", value_parser = token)]
    clusters: Vec<String>,
    /// Wait for each cluster's outcome, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// How long to wait
    #[arg(long, env = "DECOCAST_TIMEOUT", default_value = "2m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// The largest content that the workers accept
    #[arg(long, env = "DECOCAST_MAX_CONTENT", default_value = "64MiB", value_name = "SIZE")]
    max_content: ByteSize,
}

fn plain(text: &str) -> Result<String, String> {
    if is_plain(text) {
        Ok(text.into())
    } else {
        Err(format!("use at most {LONGEST_FIELD} bytes, and no control characters"))
    }
}

pub async fn run(args: Args, nats: &NatsSettings, out: &Output) -> Outcome {
    let read = args.path.as_ref().map(|path| files::read(path, args.max_content.0));
    let mut content = read.transpose().map_err(|error| format!("{error}. Nothing was published"))?;
    let bus = nats.connect().await?;
    let clusters = concerned(&bus, &args.clusters).await?;
    if let Some(sequence) = args.from {
        content = Some(earlier(&bus, &args, sequence).await?);
        output::note(
            "This rollback is in pod memory only: it lasts until pods restart. To keep it, update the Decofile.",
        );
    }
    let before = if args.wait { Results::new(&bus).last_sequence().await? } else { 0 };

    let (size, revision) =
        content.as_ref().map(|content| (ByteSize(content.len() as u64), revision(content.as_bytes()))).unzip();
    let span = sending(&bus, &args);
    let ack =
        send(&bus, &args, content, &span).await.inspect_err(|Failure(message)| span.fail("NotPublished", message))?;
    span.tag("messaging.message.id", ack.sequence.to_string());
    let trace_id = span.traceparent().split('-').nth(1).filter(|_| !ack.duplicate).map(str::to_owned);
    drop(span);
    let what = size.map_or_else(|| "the stored copy".into(), |size| size.to_string());
    out.line(&match &trace_id {
        Some(trace) => format!("published {what} to {} as sequence {} (trace {trace})", args.target, ack.sequence),
        None => {
            format!(
                "this id was published to {} before, as sequence {}; nothing new was sent",
                args.target, ack.sequence
            )
        }
    });

    let mut awaited =
        Awaited::new(clusters.iter().filter(|_| args.wait).map(|cluster| (cluster.clone(), ack.sequence, 0)));
    if args.wait {
        let start = match ack.duplicate {
            true => Since { after: 0, stored: Events::new(&bus).created().await? },
            false => Since { after: before, ..Since::default() },
        };
        awaited
            .follow(&bus, Some(&args.target), start, args.timeout, |result| follow::show(out, &result.cluster, result))
            .await?;
    }
    let unanswered: Vec<&str> = awaited.unanswered.iter().map(|(cluster, ..)| cluster.as_str()).collect();
    out.json(&json!({
        "namespace": args.target.namespace(), "decofile": args.target.name(), "sequence": ack.sequence.to_string(),
        "duplicate": ack.duplicate, "revision": revision.filter(|_| !ack.duplicate), "traceId": trace_id,
        "clusters": clusters, "results": awaited.results.values().collect::<Vec<_>>(), "unanswered": unanswered,
    }));
    if !unanswered.is_empty() {
        let (clusters, timeout) = (unanswered.join(", "), humantime::format_duration(args.timeout));
        output::note(&format!(
            "No final result from {clusters} within {timeout}. The publish stands: see `decocast status {}`.",
            args.target
        ));
    }
    if awaited.status() == Status::BadNews {
        output::note(&format!("See `decocast dlq list --target {}`.", args.target));
    }
    Ok(awaited.status())
}

/// The clusters asked for, or all. A name that no cluster has would never be answered.
pub async fn concerned(bus: &Connection, asked: &[String]) -> Result<Vec<String>, Failure> {
    let mut known = Clusters::new(bus).names().await?;
    if known.is_empty() {
        return Err("no cluster is listening: start a worker with `decocast run --cluster NAME`".to_owned().into());
    }
    if let Some(unknown) = asked.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no cluster {unknown}: choose from {}", known.join(", ")).into());
    }
    known.retain(|name| asked.is_empty() || asked.contains(name));
    Ok(known)
}

fn sending(bus: &Connection, args: &Args) -> Span {
    let span = tracing::info_span!(
        "send publish",
        otel.kind = "producer",
        messaging.system = "nats",
        messaging.operation.name = "send",
        messaging.destination.name = bus.names().publish(&args.target),
        decocast.site = %args.target,
        decocast.commit = args.commit,
        decocast.event_id = args.id,
    );
    let span = span.under(&std::env::var("TRACEPARENT").unwrap_or_default());
    span.tag("messaging.operation.type", "send");
    span
}

async fn send(bus: &Connection, args: &Args, content: Option<String>, span: &Span) -> Result<Placed, Failure> {
    let (id, commit) = (args.id.clone().unwrap_or_default(), args.commit.clone().unwrap_or_default());
    let mut event = PublishEvent { id, commit, clusters: args.clusters.clone(), content: None, object: None };
    if let Some(content) = content {
        let room = Events::new(bus).room_for(&args.target, &event, &span.traceparent());
        event.content = (content.len() < room).then(|| content.clone());
        if event.content.is_none() || Encoding::Json.encode(&event).len() > room {
            (event.content, event.object) = (None, Some(upload(bus, &args.target, content.into()).await?));
        }
    }
    Events::new(bus).publish(&args.target, &event, &span.traceparent()).await.map_err(|error| match error {
        NatsError::Timeout(_) => {
            format!("{error}. The event may be stored all the same: with --id, trying again is safe").into()
        }
        _ => error.into(),
    })
}

async fn upload(bus: &Connection, target: &Target, mut content: Bytes) -> Result<String, NatsError> {
    let name = format!("{}/{:032x}", target.namespace(), fastrand::u128(..));
    let bar = output::progress(content.len() as u64, "uploading [{bar:30}] {bytes} of {total_bytes}");
    let mut upload = Objects::content(bus).upload(&name);
    while !content.is_empty() {
        let part = content.split_to(content.len().min(512 << 10));
        bar.inc(part.len() as u64);
        upload.write(part).await?;
    }
    upload.finish().await?;
    bar.finish_and_clear();
    Ok(name)
}

/// The content of an earlier publish. It is uploaded anew, so that it lasts as long as the new event.
async fn earlier(bus: &Connection, args: &Args, sequence: u64) -> Result<String, Failure> {
    let refuse =
        |why: String| Failure(format!("sequence {sequence} {why}. See `decocast status {} --history`", args.target));
    let message = Events::new(bus).get(sequence).await?;
    let message = message.ok_or_else(|| refuse("is not in the publish stream, which keeps 7 days".into()))?;
    let Some(Route::Publish { target }) = bus.names().route(&message.subject) else {
        return Err(refuse("is not a publish".into()));
    };
    // A redeploy brings a new Decofile, so the site is known by its namespace.
    let target = Target::lossy(target);
    if target.namespace() != args.target.namespace() {
        return Err(refuse(format!("was published to another site, {target}")));
    }
    let limit = args.max_content.0;
    let bytes = match Publish::decode(message.header("Content-Type"), &message.payload).source {
        Err(cause) => return Err(refuse(format!("is invalid: {cause}"))),
        Ok(Source::Stored) => {
            return Err(refuse("delivered the stored copy, so NATS does not hold its content".into()));
        }
        Ok(Source::Inline(bytes)) => bytes,
        Ok(Source::Object(name)) => Objects::content(bus).read(&name, limit).await.map_err(|error| match error {
            ObjectError::Nats(error) => error.into(),
            _ => refuse(format!("has an object that cannot be read: {error}")),
        })?,
    };
    // Content that does not fit is cut short here, and then refused for its size.
    let mut room = vec![0; limit.min(1 << 30) as usize + 4];
    let unpacked = Unpacker::new(std::io::Cursor::new(&mut room[..])).push(&bytes).and_then(Unpacker::finish);
    let length = unpacked.map_err(|error| refuse(format!("has invalid content: {error}")))?.position() as usize;
    let text = decode(&room[..length]).and_then(|text| files::check(&text, limit).map(|()| text.into_owned()));
    text.map_err(|cause| refuse(format!("has invalid content: {cause}")))
}
