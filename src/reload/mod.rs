//! Bounded HTTP exchanges with pods. A token goes to its own pod only: no proxy, no redirect.

mod body;
mod sockets;

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderValue, header};
use reqwest::{Body, Response};
use secrecy::ExposeSecret;
use tracing::{Instrument, Span};

use self::{
    body::Parts,
    sockets::{Socket, Sockets},
};
use crate::{
    domain::{
        answer::{Answer, HttpResult},
        event::Content,
        pod::{Pod, Token},
        policy::retry_after,
        reason::PodState,
    },
    telemetry::trace::Traced,
};

const ROUTE: &str = "/.decofile/reload";
/// Changes nothing in any runtime. `{"decofile":{}}` would wipe the site.
const PROBE: &str = "{}";
const MOST_READ: usize = 16 << 10;
const READ_DEADLINE: Duration = Duration::from_millis(100);

pub struct Reloader {
    sockets: Sockets,
    timeout: Duration,
}

/// A socket to one pod, held for one exchange.
pub struct PodClient<'a> {
    socket: Socket<'a>,
    pod: &'a Pod,
    address: SocketAddr,
    timeout: Duration,
}

/// What a pod says about itself.
pub struct Inspection {
    /// `None` when the probe was let in.
    pub refusal: Option<Answer>,
    pub status: u16,
    pub revision: String,
}

impl Reloader {
    /// Keeps at most `sockets` open.
    pub fn new(timeout: Duration, sockets: usize) -> Result<Self, reqwest::Error> {
        Ok(Self { sockets: Sockets::new(timeout, sockets)?, timeout })
    }

    /// Waits for a free socket. Every exchange has a deadline, so this wait ends too. `None` for a pod with no address.
    pub async fn client<'a>(&'a self, pod: &'a Pod) -> Option<PodClient<'a>> {
        let address = pod.address.ok()?;
        Some(PodClient { socket: self.sockets.take(address).await?, pod, address, timeout: self.timeout })
    }
}

impl PodClient<'_> {
    /// Gives the pod's refusal, or `None` if it let the probe in.
    pub async fn probe(&self) -> Option<Answer> {
        let span = self.span("probe");
        Answer::of_probe(self.post("", PROBE.into(), &span).await.0, self.pod).map(|refusal| mark(&span, refusal))
    }

    pub async fn upload(&self, content: &Content) -> Answer {
        let span = self.span("POST");
        let opening = format!(r#"{{"timestamp":"{}","source":"decocast","decofile":"#, content.revision);
        let body = Body::wrap(Parts::new([opening.into(), content.bytes.clone(), "}".into()]));
        let answer = match self.post("", body, &span).await.0 {
            HttpResult::Broken => {
                let probe = span.in_scope(|| self.span("probe"));
                Answer::of_broken_upload(self.post("", PROBE.into(), &probe).await.0, self.pod)
            }
            result => Answer::of_upload(result, self.pod),
        };
        mark(&span, answer)
    }

    /// A probe that also asks which revision the pod serves.
    pub async fn inspect(&self) -> Inspection {
        let (result, revision) = self.post("?__d", PROBE.into(), &self.span("probe")).await;
        let status = if let HttpResult::Response { status, .. } = result { status } else { 0 };
        Inspection { refusal: Answer::of_probe(result, self.pod), status, revision }
    }

    /// What the request came to, and the revision that the pod says it serves.
    async fn post(&self, query: &str, body: Body, span: &Span) -> (HttpResult, String) {
        let url = format!("http://{}{ROUTE}{query}", self.address);
        span.tag("url.full", url.clone());
        let mut request = self.socket.client.post(url).header(header::CONTENT_TYPE, "application/json").body(body);
        if let Token::Readable(token) = &self.pod.token
            && let Ok(mut value) = HeaderValue::from_str(&format!("Token {}", token.expose_secret()))
        {
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        if let Some(traceparent) = Some(span.traceparent()).filter(|text| !text.is_empty()) {
            request = request.header("traceparent", traceparent);
        }
        let result = match tokio::time::timeout(self.timeout, request.send().instrument(span.clone())).await {
            Ok(Ok(response)) => {
                span.tag("http.response.status_code", i64::from(response.status().as_u16()));
                return read(response).await;
            }
            Ok(Err(error)) if error.is_connect() && error.is_timeout() => HttpResult::ConnectTimeout,
            Ok(Err(error)) if error.is_connect() => HttpResult::Refused,
            Ok(Err(error)) if !error.is_timeout() => HttpResult::Broken,
            _ => HttpResult::Timeout,
        };
        (result, String::new())
    }

    fn span(&self, kind: &str) -> Span {
        tracing::info_span!(
            "request",
            otel.name = format!("{kind} {ROUTE}"),
            otel.kind = "client",
            http.request.method = "POST",
            server.address = %self.address.ip(),
            server.port = i64::from(self.address.port()),
            k8s.pod.name = self.pod.name,
            peer.service = Some(&self.pod.owner.service).filter(|name| !name.is_empty()),
        )
    }
}

fn mark(span: &Span, answer: Answer) -> Answer {
    if let Some(cause) = answer.cause {
        span.tag("decocast.cause", cause.as_str());
        if cause.state() == PodState::Failed {
            span.fail(cause.as_str(), cause.as_str());
        }
    }
    answer
}

/// Reads a little of the body: enough to know a page by its first character, and to keep the connection.
async fn read(mut response: Response) -> (HttpResult, String) {
    let text = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let mut html = text("content-type").to_ascii_lowercase().contains("html");
    let retry_after = retry_after(text("retry-after"), SystemTime::now());
    let revision = crate::domain::text::printable(text("x-deco-revision"), 128);
    let status = response.status().as_u16();
    let mut seen = 0;
    let rest = async {
        while let Ok(Some(chunk)) = response.chunk().await {
            html |= seen == 0 && chunk.trim_ascii_start().starts_with(b"<");
            seen += Bytes::len(&chunk);
            if seen > MOST_READ {
                break;
            }
        }
    };
    let _ = tokio::time::timeout(READ_DEADLINE, rest).await;
    (HttpResult::Response { status, html, retry_after }, revision)
}
