//! Bounded HTTP exchanges with pods. A token goes to its own pod only: no proxy, no redirect.

mod body;
pub mod detail;
pub mod question;
pub mod reply;
mod sockets;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Uri, header};
use http_body::Body as _;
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::Span;

use self::{
    body::Body,
    reply::{Reply, read},
    sockets::{Response, Socket, Sockets},
};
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
const USER_AGENT: &str = concat!("decocast/", env!("CARGO_PKG_VERSION"));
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
pub struct Download {
    response: Response,
    deadline: Instant,
}

impl Download {
    pub fn length(&self) -> Option<u64> {
        self.response.body.size_hint().exact()
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Unread> {
        timeout_at(self.deadline, self.response.chunk()).await.map_err(|_| Unread::ForNow)?.map_err(|_| Unread::ForNow)
    }
}

impl Reloader {
    /// Keeps at most `sockets` open.
    pub fn new(timeout: Duration, sockets: usize) -> Self {
        Self { sockets: Sockets::new(timeout, sockets), timeout }
    }

    /// The revision that the pod at `address` names. No token is sent, because a watch's address may be out of date.
    pub async fn sweep(&self, address: SocketAddr) -> Option<String> {
        let _socket = self.sockets.take_for_sweep(address).await?;
        timeout(QUESTION_DEADLINE.min(self.timeout), question::ask(address)).await.ok()?
    }

    /// Waits for a free socket. Every exchange has a deadline, so this wait ends too. `None` for a pod with no address.
    pub async fn client<'a>(&'a self, pod: &'a Pod) -> Option<PodClient<'a>> {
        Some(PodClient { socket: self.sockets.take(pod.address.ok()?).await?, pod, timeout: self.timeout })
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
        let ((body, progress), revision) = (Body::upload(&content), content.revision.clone());
        drop(content);
        let reply = tokio::select! {
            biased;
            reply = self.post(token, body, &span) => reply,
            () = progress.must_give_way(is_memory_short) => HttpResult::Timeout.into(),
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
        let deadline = Instant::now() + self.timeout;
        let request = request(Method::GET, self.socket.address, Uri::from_static(CONTENT_ROUTE), Body::default());
        let Ok(Ok(response)) = timeout_at(deadline, self.socket.send(request)).await else {
            return Err(Unread::ForNow);
        };
        match response.head.status.as_u16() {
            200 => Ok(Download { response, deadline }),
            408 | 429 | 500.. => Err(Unread::ForNow),
            _ => Err(Unread::ForGood),
        }
    }

    /// The status of one of the site's pages, or 0 for no answer. It is asked for without the token.
    pub async fn get_page(&self, path: &str) -> u16 {
        let Some(target) = page_target(path) else { return 0 };
        let span = tracing::info_span!(
            "request",
            otel.name = "GET page",
            otel.kind = "client",
            url.path = path,
            k8s.pod.name = self.pod.name
        );
        let mut request = request(Method::GET, self.socket.address, target, Body::default());
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("text/html"));
        let response = timeout(PAGE_DEADLINE.min(self.timeout), self.socket.send(request)).await;
        let status = response.ok().and_then(Result::ok).map_or(0, |response| response.head.status.as_u16());
        span.tag("http.response.status_code", i64::from(status));
        status
    }

    async fn post(&self, token: Option<&Token>, body: Body, span: &Span) -> Reply {
        span.tag("url.full", format!("http://{}{ROUTE_WITH_REVISION}", self.socket.address));
        let mut request = request(Method::POST, self.socket.address, Uri::from_static(ROUTE_WITH_REVISION), body);
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(Token::Readable(token)) = token
            && let Ok(mut value) = HeaderValue::from_str(&format!("Token {}", token.expose_secret()))
        {
            value.set_sensitive(true);
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        if let Some(traceparent) = HeaderValue::try_from(span.traceparent()).ok().filter(|value| !value.is_empty()) {
            request.headers_mut().insert("traceparent", traceparent);
        }
        match timeout(self.timeout, self.socket.send(request)).await.unwrap_or(Err(HttpResult::Timeout)) {
            Ok(mut response) => {
                span.tag("http.response.status_code", i64::from(response.head.status.as_u16()));
                let reply = read(&response.head, &mut response.body).await;
                self.socket.finish(response);
                reply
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
            server.address = %self.socket.address.ip(),
            server.port = i64::from(self.socket.address.port()),
            k8s.pod.name = self.pod.name,
            peer.service = Some(&self.pod.owner.service).filter(|name| !name.is_empty()),
        )
    }
}

fn request(method: Method, pod: SocketAddr, target: Uri, body: Body) -> Request<Body> {
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut()) = (method, target);
    let headers = request.headers_mut();
    headers.extend(HeaderValue::try_from(pod.to_string()).map(|host| (header::HOST, host)));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
    request
}

/// The path as a browser would send it.
fn page_target(path: &str) -> Option<Uri> {
    let url = reqwest::Url::parse(&format!("http://pod/{}", path.strip_prefix('/')?)).ok()?;
    Some(url.as_str().parse::<Uri>().ok()?.path_and_query()?.clone().into())
}
