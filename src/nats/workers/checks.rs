//! `check` requests and their replies. They are plain NATS messages, and no stream holds them.

use std::time::Duration;

use async_nats::{Request, Subject};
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
        proto::{CheckReply, PublishEvent},
    },
};

const ASK: &str = "Decocast-Ask";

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
    Content,
    Stored,
    Sites,
}

#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub ask: Ask,
    /// An event to look for findings in.
    pub event: Option<&'a PublishEvent>,
}

pub struct CheckRequest {
    pub target: Result<Target, BadTarget>,
    pub ask: Ask,
    content_type: String,
    payload: Bytes,
    reply_subject: Subject,
}

impl CheckRequest {
    /// The event that it carries, if any.
    pub fn event(&self) -> Option<Publish> {
        (!self.payload.is_empty()).then(|| Publish::decode(&self.content_type, &self.payload))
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
        Question { ask, event }: Question<'_>,
        deadline: Duration,
    ) -> Result<Result<CheckReply, Undecodable>, NatsError> {
        let subject = self.0.names().check(cluster, target);
        let (content_type, payload) =
            event.map(|it| (Encoding::Json.content_type(), Encoding::Json.encode(it))).unwrap_or_default();
        let request =
            Request::new().headers(headers([("Content-Type", content_type), (ASK, ask.into())])).payload(payload);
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
            // The asker names the reply's subject, and must not get us to write where it may not.
            let reply_subject =
                message.reply.filter(|to| !to.starts_with('$') && !to.starts_with(&names.subject("")))?;
            let headers = message.headers.unwrap_or_default();
            Some(CheckRequest {
                target: Target::from_tokens(names.after(&kind, &message.subject)?),
                ask: header(&headers, ASK).parse().unwrap_or_default(),
                content_type: header(&headers, "Content-Type").into(),
                payload: message.payload,
                reply_subject,
            })
        };
        let messages = self.0.within(&subject, DEADLINE, subscribed).await?;
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }

    pub async fn reply(&self, request: CheckRequest, reply: &CheckReply, encoding: Encoding) -> Result<(), NatsError> {
        let (subject, headers) = (request.reply_subject, headers([("Content-Type", encoding.content_type())]));
        let sent = self.0.client().publish_with_headers(subject.clone(), headers, encoding.encode(reply));
        self.0.within(&subject, DEADLINE, sent).await
    }
}
