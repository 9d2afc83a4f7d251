//! Bounded HTTP exchanges with pods. A token goes to its own pod only: no proxy, no redirect.

mod body;
pub mod detail;
pub mod reply;
mod sockets;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, header};
use reqwest::{Body, Response};
use secrecy::ExposeSecret;
use tracing::{Instrument, Span};

use self::{
    body::Upload,
    reply::{Reply, read, revision_in},
    sockets::{Socket, Sockets},
};
use crate::{
    domain::{
        answer::{Answer, HttpResult},
        event::Content,
        machine::effect::Unread,
        pod::{Pod, Token},
        reason::PodState,
    },
    telemetry::trace::Traced,
};

const ROUTE: &str = "/.decofile/reload";
/// Changes nothing in any runtime. `{"decofile":{}}` would wipe the site.
const PROBE: &str = "{}";
const CONTENT_ROUTE: &str = "/.decofile";
/// Two bytes each way take no time, and a slow answer holds up a sweep.
const QUESTION_DEADLINE: Duration = Duration::from_secs(5);
const PAGE_DEADLINE: Duration = Duration::from_secs(10);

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
    pub revision: Option<String>,
}

/// What one attempt came to. The detail is what the pod said, if it failed.
pub struct Attempted {
    pub answer: Answer,
    pub detail: String,
}

/// The body of `GET /.decofile`.
pub struct Download(Response);

impl Download {
    pub fn length(&self) -> Option<u64> {
        self.0.content_length()
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, reqwest::Error> {
        self.0.chunk().await
    }
}

impl Reloader {
    /// Keeps at most `sockets` open.
    pub fn new(timeout: Duration, sockets: usize) -> Result<Self, reqwest::Error> {
        Ok(Self { sockets: Sockets::new(timeout, sockets)?, timeout })
    }

    /// The revision that the pod at `address` names. No token is sent, because a watch's address may be out of date.
    pub async fn sweep(&self, address: SocketAddr) -> Option<String> {
        let socket = self.sockets.take_for_sweep().await?;
        let request =
            socket.client.post(reload_url(address)).header(header::CONTENT_TYPE, "application/json").body(PROBE);
        revision_in(&request.timeout(QUESTION_DEADLINE.min(self.timeout)).send().await.ok()?)
    }

    /// Waits for a free socket. Every exchange has a deadline, so this wait ends too. `None` for a pod with no address.
    pub async fn client<'a>(&'a self, pod: &'a Pod) -> Option<PodClient<'a>> {
        let address = pod.address.ok()?;
        Some(PodClient { socket: self.sockets.take(address).await?, pod, address, timeout: self.timeout })
    }
}

impl PodClient<'_> {
    /// Gives the pod's refusal, or `None` if it let the probe in.
    pub async fn probe(&self) -> Option<Attempted> {
        let span = self.span("probe");
        let reply = self.post(Some(&self.pod.token), PROBE.into(), &span).await;
        Some(self.attempted(Answer::of_probe(reply.result, self.pod)?, &reply, &span))
    }

    /// It lets go of the content once that is written. One that stalls while memory is short counts as timed out.
    pub async fn upload(&self, content: Arc<Content>, is_memory_short: impl Fn() -> bool) -> Attempted {
        let (span, token) = (self.span("POST"), Some(&self.pod.token));
        let ((body, progress), revision) = (Upload::new(&content), content.revision.clone());
        drop(content);
        let reply = tokio::select! {
            biased;
            reply = self.post(token, Body::wrap(body), &span) => reply,
            () = progress.must_give_way(is_memory_short) => Reply { result: HttpResult::Timeout, revision: None, body: Vec::new() },
        };
        if reply.result == HttpResult::Broken {
            let probe = self.post(token, PROBE.into(), &span.in_scope(|| self.span("probe"))).await;
            return self.attempted(Answer::of_broken_upload(probe.result, self.pod), &probe, &span);
        }
        let answer = Answer::of_upload(reply.result, self.pod);
        self.attempted(answer.checked_against(&revision, reply.revision.as_deref()), &reply, &span)
    }

    /// Also marks the span with what went wrong.
    fn attempted(&self, answer: Answer, reply: &Reply, span: &Span) -> Attempted {
        let mut detail = String::new();
        if let Some(cause) = answer.cause {
            span.tag("decocast.cause", cause.as_str());
            if cause.state() == PodState::Failed {
                span.fail(cause.as_str(), cause.as_str());
                // Without a status, the reply is to a probe that was let in.
                if answer.status != 0 {
                    detail = detail::detail(&reply.body, answer.status, &self.pod.token);
                    span.tag("decocast.detail", detail.clone());
                }
            }
        }
        Attempted { answer, detail }
    }

    /// A probe with the token, for `check`.
    pub async fn inspect(&self) -> Inspection {
        let Reply { result, revision, .. } = self.post(Some(&self.pod.token), PROBE.into(), &self.span("probe")).await;
        let status = if let HttpResult::Response { status, .. } = result { status } else { 0 };
        Inspection { refusal: Answer::of_probe(result, self.pod), status, revision }
    }

    /// A probe without the token. A pod names its revision on a 401 too.
    pub async fn ask_revision(&self) -> (HttpResult, Option<String>) {
        let span = self.span("ask");
        let asked = tokio::time::timeout(QUESTION_DEADLINE, self.post(None, PROBE.into(), &span)).await;
        asked.map_or((HttpResult::Timeout, None), |reply| (reply.result, reply.revision))
    }

    /// Asks for the content that the pod has in memory. The body must have arrived within the time-out too.
    pub async fn get_content(&self) -> Result<Download, Unread> {
        let request = self.socket.client.get(format!("http://{}{CONTENT_ROUTE}", self.address)).timeout(self.timeout);
        let response = request.send().await.map_err(|_| Unread::ForNow)?;
        match response.status().as_u16() {
            200 => Ok(Download(response)),
            408 | 429 | 500.. => Err(Unread::ForNow),
            _ => Err(Unread::ForGood),
        }
    }

    /// The status of one of the site's pages, or 0 for no answer. It is asked for without the token.
    pub async fn get_page(&self, path: &str) -> u16 {
        // Any other start could make the text before it a user name, or a part of the port.
        let Some(path) = path.strip_prefix('/') else { return 0 };
        let span = tracing::info_span!(
            "request",
            otel.name = "GET page",
            otel.kind = "client",
            url.path = format!("/{path}"),
            k8s.pod.name = self.pod.name
        );
        let request =
            self.socket.client.get(format!("http://{}/{path}", self.address)).header(header::ACCEPT, "text/html");
        let response = request.timeout(PAGE_DEADLINE.min(self.timeout)).send().instrument(span.clone()).await;
        let status = response.map_or(0, |response| response.status().as_u16());
        span.tag("http.response.status_code", i64::from(status));
        status
    }

    async fn post(&self, token: Option<&Token>, body: Body, span: &Span) -> Reply {
        let url = reload_url(self.address);
        span.tag("url.full", url.clone());
        let mut request = self.socket.client.post(url).header(header::CONTENT_TYPE, "application/json").body(body);
        if let Some(Token::Readable(token)) = token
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
        Reply { result, revision: None, body: Vec::new() }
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

/// `?__d` has the pod name its revision, as it is once the request has been handled.
fn reload_url(address: SocketAddr) -> String {
    format!("http://{address}{ROUTE}?__d")
}
