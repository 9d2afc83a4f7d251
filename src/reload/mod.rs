//! Bounded HTTP exchanges with pods.

mod client;
pub mod detail;
pub mod page;
pub mod reply;
#[cfg(test)]
mod tests;
mod upload;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, header, request};
use reqwest::Response;
use secrecy::ExposeSecret;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};
use tracing::Span;

use self::{client::Client, reply::Reply};
use crate::{
    domain::{
        event::{Content, reason::PodState},
        machine::effect::Unread,
        site::{
            answer::{Answer, HttpResult},
            pod::{Pod, Token},
        },
    },
    telemetry::trace::Traced,
};

const ROUTE: &str = "/.decofile/reload";
/// Changes nothing in any runtime. `{"decofile":{}}` would wipe the site.
const PROBE: &str = "{}";
/// `?__d` has the pod name its revision, as it is once the request has been handled.
const ROUTE_WITH_REVISION: &str = "/.decofile/reload?__d";
const CONTENT_ROUTE: &str = "/.decofile";
/// The deadline for asking a pod its revision. The question and its answer are tiny, and a slow answer holds up a
/// sweep.
const QUESTION_DEADLINE: Duration = Duration::from_secs(5);

pub struct Reloader {
    http: Client,
    /// A permit is the right to one connection at a time.
    sockets: Semaphore,
    /// The part of the sockets that sweeps may take, so that hung pods in a sweep leave the rest to publishes.
    sweep_sockets: Semaphore,
}

/// A socket to one pod, held for one exchange.
pub struct PodClient<'a> {
    http: &'a Client,
    pod: &'a Pod,
    address: SocketAddr,
    _socket: SemaphorePermit<'a>,
}

/// What a pod says about itself.
pub struct Inspection {
    /// `None` when the probe was let in.
    pub refusal: Option<Answer>,
    pub status: u16,
    pub revision: Option<String>,
}

/// What one attempt came to. `detail` is what the pod said, if the attempt failed.
pub struct Attempted {
    pub answer: Answer,
    pub detail: String,
}

/// The body of `GET /.decofile`.
pub struct Download {
    response: Response,
    deadline: Instant,
}

impl Download {
    pub fn length(&self) -> Option<u64> {
        self.response.content_length()
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Unread> {
        timeout_at(self.deadline, self.response.chunk()).await.map_err(|_| Unread::ForNow)?.map_err(|_| Unread::ForNow)
    }
}

impl Reloader {
    /// Keeps at most `sockets` open.
    pub fn new(timeout: Duration, sockets: usize) -> Self {
        // A request can begin before the previous request's task has closed its socket, so each permit stands for two.
        let permits = (sockets / 2).max(1);
        Self {
            http: Client { timeout },
            sockets: Semaphore::new(permits),
            sweep_sockets: Semaphore::new(permits.div_ceil(4)),
        }
    }

    /// The revision that the pod at `address` names. No token is sent, because a watch's address may be out of date.
    pub async fn sweep(&self, address: SocketAddr) -> Option<String> {
        let _sweep_socket = self.sweep_sockets.acquire().await.ok()?;
        let _socket = self.sockets.acquire().await.ok()?;
        let question = self.http.send(address, reload_request(), vec![PROBE.into()]);
        let response = timeout(QUESTION_DEADLINE.min(self.http.timeout), question).await.ok()?.ok()?;
        reply::revision(&response)
    }

    /// Waits for a free socket. Every exchange has a deadline, so this wait ends too. `None` for a pod with no address.
    pub async fn client<'a>(&'a self, pod: &'a Pod) -> Option<PodClient<'a>> {
        let address = pod.address.ok()?;
        let _socket = self.sockets.acquire().await.ok()?;
        Some(PodClient { http: &self.http, pod, address, _socket })
    }
}

impl PodClient<'_> {
    /// Gives the pod's refusal, or `None` if it let the probe in.
    pub async fn probe(&self) -> Option<Attempted> {
        let span = self.span("probe");
        let reply = self.post_probe(Some(&self.pod.token), &span).await;
        Some(self.attempted(Answer::of_probe(reply.result, self.pod)?, &reply, &span))
    }

    /// Sends `content` to the pod, and lets go of the content once it is written. An upload that stalls while memory is
    /// short counts as timed out.
    pub async fn upload(&self, content: Arc<Content>, is_memory_short: impl Fn() -> bool) -> Attempted {
        let (span, token) = (self.span("POST"), Some(&self.pod.token));
        let ((body, progress), revision) = (upload::body(&content), content.revision.clone());
        drop(content);
        let sending = async {
            tokio::select! {
                biased;
                response = self.post(token, body, &span) => response,
                () = progress.must_give_way(is_memory_short) => Err(HttpResult::Timeout),
            }
        };
        let reply = self.reply_to(sending, &span).await;
        if reply.result == HttpResult::Broken {
            let probe = self.post_probe(token, &span.in_scope(|| self.span("probe"))).await;
            return self.attempted(Answer::of_broken_upload(probe.result, self.pod), &probe, &span);
        }
        let answer = Answer::of_upload(reply.result, self.pod);
        self.attempted(answer.checked_against(&revision, reply.revision.as_deref()), &reply, &span)
    }

    /// Adds what the pod said to a failed `answer`, and marks the span with what went wrong.
    fn attempted(&self, answer: Answer, reply: &Reply, span: &Span) -> Attempted {
        let mut detail = String::new();
        if let Some(cause) = answer.cause {
            span.tag("decocast.cause", cause.as_str());
            if cause.state() == PodState::Failed {
                span.fail(cause.as_str(), cause.as_str());
                // Without a status there is no refusal to quote: `reply` may be to a probe that was let in.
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
        let Reply { result, revision, .. } = self.post_probe(Some(&self.pod.token), &self.span("probe")).await;
        let status = if let HttpResult::Response { status, .. } = result { status } else { 0 };
        Inspection { refusal: Answer::of_probe(result, self.pod), status, revision }
    }

    /// Asks for the pod's revision with a probe that has no token, since a pod names its revision on a 401 too.
    pub async fn ask_revision(&self) -> (HttpResult, Option<String>) {
        let span = self.span("ask");
        let asked = timeout(QUESTION_DEADLINE, self.post_probe(None, &span)).await;
        asked.map_or((HttpResult::Timeout, None), |reply| (reply.result, reply.revision))
    }

    /// Asks for the content that the pod has in memory. The body must have arrived within the time-out too.
    pub async fn get_content(&self) -> Result<Download, Unread> {
        let deadline = Instant::now() + self.http.timeout;
        let sending = self.http.send(self.address, Request::get(CONTENT_ROUTE), Vec::new());
        let Ok(Ok(response)) = timeout_at(deadline, sending).await else {
            return Err(Unread::ForNow);
        };
        match response.status().as_u16() {
            200 => Ok(Download { response, deadline }),
            408 | 429 | 500.. => Err(Unread::ForNow),
            _ => Err(Unread::ForGood),
        }
    }

    async fn post_probe(&self, token: Option<&Token>, span: &Span) -> Reply {
        self.reply_to(self.post(token, vec![PROBE.into()], span), span).await
    }

    /// Posts `body` to the reload route.
    async fn post(&self, token: Option<&Token>, body: Vec<Bytes>, span: &Span) -> Result<Response, HttpResult> {
        span.tag("url.full", format!("http://{}{ROUTE_WITH_REVISION}", self.address));
        let mut request = reload_request();
        if let Some(Token::Readable(token)) = token
            && let Ok(mut value) = HeaderValue::from_str(&format!("Token {}", token.expose_secret()))
        {
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        if let Some(traceparent) = HeaderValue::try_from(span.traceparent()).ok().filter(|value| !value.is_empty()) {
            request = request.header("traceparent", traceparent);
        }
        self.http.send(self.address, request, body).await
    }

    async fn reply_to(&self, sending: impl Future<Output = Result<Response, HttpResult>>, span: &Span) -> Reply {
        match timeout(self.http.timeout, sending).await.unwrap_or(Err(HttpResult::Timeout)) {
            Ok(response) => {
                span.tag("http.response.status_code", i64::from(response.status().as_u16()));
                reply::read(response).await
            }
            Err(failure) => failure.into(),
        }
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

fn reload_request() -> request::Builder {
    Request::post(ROUTE_WITH_REVISION).header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
}
