//! `check` requests and their replies. They are plain NATS messages, and no stream holds them.

use std::time::Duration;

use async_nats::{HeaderMap, Request, Subject};
use bytes::Bytes;
use futures::{Stream, StreamExt};

use crate::{
    domain::target::{BadTarget, Target},
    nats::{
        Connection, NatsError,
        connection::DEADLINE,
        jetstream::message::{header, headers},
    },
    wire::{
        self, Encoding, Undecodable,
        event::Publish,
        proto::{CheckReply, PublishEvent, Sync, Verdict},
    },
};

/// The reason in a reply that carries no answer, because the worker is overloaded or the answer is too large.
pub const NO_ANSWER: &str = "NoAnswer";

const ASK: &str = "Decocast-Ask";
const BEFORE: &str = "Decocast-Before";
const REVISION: &str = "Decocast-Revision";
const OFFSET: &str = "Decocast-Offset";
/// The asker may be behind a server with NATS's default `max_payload`, whatever this worker's server allows.
const LARGEST_REPLY: usize = (1 << 20) - 1024;

#[derive(Clone)]
pub struct Checks(Connection);

/// What a request wants to know. See `proto/decocast/v1/check.proto`.
#[derive(Clone, Copy, Default, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Ask {
    #[default]
    #[strum(serialize = "")]
    Verdict,
    Wanted,
    Versions,
    Content,
    Stored,
    Sites,
    Holds,
    Results,
}

#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub ask: Ask,
    /// An event to look for findings in.
    pub event: Option<&'a PublishEvent>,
    /// For versions: only those with a lower number.
    pub before: Option<u64>,
    /// For content: the version's revision, or "" for the wanted one.
    pub revision: &'a str,
    /// For content and the stored copy: the first byte to give. For results: the place to go on from.
    pub offset: u64,
}

impl From<Ask> for Question<'_> {
    fn from(ask: Ask) -> Self {
        Self { ask, ..Self::default() }
    }
}

/// What the headers beside `Decocast-Ask` say. Each field is as in [`Question`].
#[derive(Debug, Default)]
pub struct Selection {
    pub before: Option<u64>,
    pub revision: Option<String>,
    pub offset: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BadHeader {
    #[error("{0} must be a whole number")]
    Number(&'static str),
    #[error("Decocast-Revision must be a whole revision: 64 hex digits in lower case")]
    Revision,
}

impl Selection {
    fn read(headers: &HeaderMap) -> Result<Self, BadHeader> {
        let given = |name: &str| Some(header(headers, name)).filter(|text| !text.is_empty());
        let number = |name| given(name).map(str::parse).transpose().map_err(|_| BadHeader::Number(name));
        let is_revision =
            |text: &str| text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if !given(REVISION).is_none_or(is_revision) {
            return Err(BadHeader::Revision);
        }
        Ok(Self {
            before: number(BEFORE)?,
            revision: given(REVISION).map(Into::into),
            offset: number(OFFSET)?.unwrap_or(0),
        })
    }
}

pub struct CheckRequest {
    pub target: Result<Target, BadTarget>,
    pub ask: Ask,
    pub selection: Result<Selection, BadHeader>,
    content_type: String,
    payload: Bytes,
    reply_subject: Subject,
}

impl CheckRequest {
    /// The event that the request carries, if any.
    pub fn event(&self) -> Option<Publish> {
        (!self.payload.is_empty()).then(|| Publish::decode(&self.content_type, &self.payload))
    }

    pub fn event_bytes(&self) -> usize {
        self.payload.len()
    }
}

impl Checks {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.clone())
    }

    /// Asks one of a cluster's workers.
    pub async fn ask(
        &self,
        cluster: &str,
        target: &Target,
        Question { ask, event, before, revision, offset }: Question<'_>,
        deadline: Duration,
    ) -> Result<Result<CheckReply, Undecodable>, NatsError> {
        let subject = self.0.names().check(cluster, target);
        let (content_type, payload) =
            event.map(|it| (Encoding::Json.content_type(), Encoding::Json.encode(it))).unwrap_or_default();
        let [before, offset] =
            [before, Some(offset).filter(|it| *it > 0)].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let pairs = [
            ("Content-Type", content_type),
            (ASK, ask.into()),
            (BEFORE, &before),
            (REVISION, revision),
            (OFFSET, &offset),
        ];
        let request = Request::new().headers(headers(pairs)).payload(payload);
        let asked = self.0.client().send_request(subject.clone(), request.timeout(None));
        let answer = self.0.round_trip(&subject, deadline, asked).await?;
        Ok(wire::decode(header(&answer.headers.unwrap_or_default(), "Content-Type"), &answer.payload))
    }

    /// This worker's share of its cluster's requests.
    pub async fn requests(&self, cluster: &str) -> Result<impl Stream<Item = CheckRequest> + use<>, NatsError> {
        let (names, kind) = (self.0.names().clone(), format!("check.{cluster}"));
        let subject = names.subject(&format!("{kind}.>"));
        let subscribed = self.0.client().queue_subscribe(subject.clone(), "decocast".into());
        let read = move |message: async_nats::Message| {
            // The asker names the reply's subject, and must not get this worker to publish on system subjects or on
            // decocast's own.
            let reply_subject =
                message.reply.filter(|to| !to.starts_with('$') && !to.starts_with(&names.subject("")))?;
            let headers = message.headers.unwrap_or_default();
            Some(CheckRequest {
                target: Target::from_tokens(names.after(&kind, &message.subject)?),
                ask: header(&headers, ASK).parse().unwrap_or_default(),
                selection: Selection::read(&headers),
                content_type: header(&headers, "Content-Type").into(),
                payload: message.payload,
                reply_subject,
            })
        };
        let messages = self.0.within(&subject, DEADLINE, subscribed).await?;
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }

    /// The most bytes that a reply may take.
    pub fn room(&self, encoding: Encoding) -> usize {
        self.0.room_beside(&reply_headers(encoding)).min(LARGEST_REPLY)
    }

    /// Sends as much of `reply` as fits one message.
    pub async fn reply(
        &self,
        request: CheckRequest,
        mut reply: CheckReply,
        encoding: Encoding,
    ) -> Result<(), NatsError> {
        let (subject, room, mut payload) = (request.reply_subject, self.room(encoding), encoding.encode(&reply));
        while payload.len() > room && (shorten(&mut reply) || drop_notes(&mut reply)) {
            payload = encoding.encode(&reply);
        }
        if payload.len() > room {
            let message = format!("the answer takes {} bytes, and NATS's max_payload leaves {room}", payload.len());
            let (cluster, verdict, reason) = (reply.cluster, Verdict::Unknown.into(), NO_ANSWER.into());
            payload = encoding.encode(&CheckReply { cluster, verdict, reason, message, ..CheckReply::default() });
        }
        let sent = self.0.client().publish_with_headers(subject.clone(), reply_headers(encoding), payload);
        self.0.within(&subject, DEADLINE, sent).await
    }
}

fn reply_headers(encoding: Encoding) -> HeaderMap {
    headers([("Content-Type", encoding.content_type())])
}

/// Leaves out the second half of one of the reply's lists. False when no list has more than one item.
fn shorten(reply: &mut CheckReply) -> bool {
    fn halve<T>(list: &mut Vec<T>) -> bool {
        !list.split_off(list.len().div_ceil(2)).is_empty()
    }
    if let Some(page) = &mut reply.versions {
        let is_shorter = halve(&mut page.versions);
        page.has_more |= is_shorter;
        return is_shorter;
    }
    if let Some(page) = &mut reply.sites {
        halve(&mut page.specs);
        return halve(&mut page.targets);
    }
    // Stale and failing pods are dropped last, since they decide the command's exit status.
    reply.pods.sort_by_key(|pod| (pod.sync() != Sync::Stale, pod.answer == "Accepted"));
    halve(&mut reply.pods) || halve(&mut reply.revisions) || halve(&mut reply.findings)
}

/// Leaves out what users have written about a hold and about versions. False when the reply has none of that.
fn drop_notes(reply: &mut CheckReply) -> bool {
    let listed = reply.versions.iter_mut().flat_map(|page| &mut page.versions);
    let versions = listed.chain(reply.wanted.iter_mut().flat_map(|wanted| &mut wanted.version));
    let notes = versions.map(|version| &mut version.note).chain(reply.hold.iter_mut().map(|hold| &mut hold.note));
    notes.map(|note| std::mem::take(note).len()).sum::<usize>() > 0
}
