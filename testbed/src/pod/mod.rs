//! A storefront's runtime, on a socket of its own: its reload route, `GET /.decofile`, its file watcher and its pages.
//! Like the real one, it refuses before it reads the body, and names its revision when a request has `?__d`.

mod hash;
mod http;
mod render;
mod routes;
mod runtime;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

pub use self::render::Upstream;
use self::{http::exchange, runtime::Runtime};

/// How long a container that crashed stays down.
const RESTART_DELAY: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Behavior {
    Healthy,
    /// Takes this long over content, and swaps it in even if the sender has gone by then.
    Slow(Duration),
    /// Like `Slow`, until [`Server::release`].
    Hold,
    /// Reads content and drops the connection, and swaps the content in at [`Server::release`].
    BreakThenHold,
    /// Reads content, and then neither swaps it in nor answers.
    Hang,
    /// Accepts connections, and then reads and answers nothing more, not even a probe.
    Frozen,
    /// Answers this status with these header lines, unread, and closes.
    Refuse(u16, String),
    /// The same for uploads alone.
    RefuseUploads(u16),
    /// Answers this status, unread, and then neither reads nor closes the connection.
    RefuseThenFreeze(u16),
    /// Reads content, and answers this status and text. `{token}` in it stands for the token that it was sent.
    Explain(u16, String),
    Reset,
    /// Breaks uploads without a word, and answers probes with this status.
    BreakUploads(u16),
    /// Answers 200 and swaps nothing, like a pod that is fed by an event stream.
    Ignore,
    /// A runtime from before 2026, which never names its revision.
    Nameless,
    /// Answers `GET /.decofile` with this status.
    HidesContent(u16),
    /// Answers `GET /.decofile` with a page, as a site does that lacks the route.
    PageForContent,
    /// A catch-all route that answers 200 with a page.
    Page,
    /// Answers this status with a body that never ends.
    Endless(u16),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub is_get: bool,
    /// The path and query, if the request is for one of the site's pages.
    pub page: Option<String>,
    pub length: usize,
    pub headers: HashMap<String, String>,
}

/// One upload of content that the pod read to its end.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Swap {
    /// The number given to [`crate::content`].
    pub n: u64,
    pub revision: String,
    /// The CRC-32 of the whole request body.
    pub checksum: u32,
}

#[derive(Default)]
pub struct Log {
    pub requests: Vec<Request>,
    /// In the order of arrival, and in the order in which they took effect.
    pub received: Vec<Swap>,
    pub swaps: Vec<Swap>,
    /// When each upload had been read to its end, and its revision.
    pub arrivals: Vec<(Instant, String)>,
    pub swapped_at: Option<Instant>,
    pub most_in_flight: usize,
    pub crashes: usize,
    in_flight: usize,
}

struct Shared {
    /// `None` has no token and refuses everyone. `Some("")` is an old runtime that lets everyone in.
    token: Option<String>,
    behavior: Mutex<Behavior>,
    released: watch::Sender<()>,
    runtime: Mutex<Runtime>,
    upstream: Mutex<Upstream>,
    /// True from a crash of the container until the next boot.
    crashed: watch::Sender<bool>,
    /// What a container of this pod boots from.
    file: Mutex<Bytes>,
    log: Mutex<Log>,
}

impl Shared {
    fn boot(&self) {
        let file = self.file.lock().clone();
        *self.runtime.lock() = Runtime::boot(file);
        self.log.lock().swaps.clear();
        self.crashed.send_replace(false);
    }
}

fn value(content: &[u8]) -> serde_json::Value {
    serde_json::from_slice(content).unwrap_or_default()
}

pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    task: Option<AbortOnDropHandle<()>>,
}

impl Behavior {
    pub fn status(status: u16) -> Self {
        Self::Refuse(status, String::new())
    }

    pub fn retry_after(value: &str) -> Self {
        Self::Refuse(429, format!("retry-after: {value}\r\n"))
    }
}

impl Log {
    /// Forgets all but the latest content.
    pub fn keep_last(&mut self) {
        self.requests.clear();
        self.arrivals.clear();
        for swaps in [&mut self.received, &mut self.swaps] {
            swaps.drain(..swaps.len().saturating_sub(1));
        }
    }
}

impl Swap {
    /// What a pod must have after being sent `content`, byte for byte.
    pub fn of(content: &[u8]) -> Self {
        Self::under(&super::revision(content), content)
    }

    /// Whether this is an upload of `content`, byte for byte, under its revision or its second revision.
    pub fn carries(&self, content: &[u8]) -> bool {
        let first = self.revision.strip_suffix(".2").unwrap_or(&self.revision);
        first == super::revision(content) && *self == Self::under(&self.revision, content)
    }

    fn under(revision: &str, content: &[u8]) -> Self {
        let opening = format!(r#"{{"timestamp":"{revision}","source":"decocast","decofile":"#);
        let (mut start, mut crc) = (Vec::new(), flate2::Crc::new());
        for part in [opening.as_bytes(), content, b"}"] {
            absorb(&mut start, &mut crc, part);
        }
        Self::from(&start, &crc)
    }

    fn from(start: &[u8], crc: &flate2::Crc) -> Self {
        let start = String::from_utf8_lossy(start);
        let after = |marker: &str, end: char| start.split_once(marker)?.1.split(end).next().map(str::to_owned);
        let n = after(r#""decofile":{"n":"#, ',').and_then(|n| n.trim_matches(['[', ']']).parse().ok()).unwrap_or(0);
        Self { n, revision: after(r#""timestamp":""#, '"').unwrap_or_default(), checksum: crc.sum() }
    }
}

fn absorb(start: &mut Vec<u8>, crc: &mut flate2::Crc, bytes: &[u8]) {
    start.extend(&bytes[..bytes.len().min(160 - start.len())]);
    crc.update(bytes);
}

impl Server {
    pub async fn start(address: SocketAddr, token: Option<String>, behavior: Behavior) -> Self {
        let listener =
            TcpListener::bind(address).await.unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        let shared = Arc::new(Shared {
            token,
            behavior: behavior.into(),
            released: watch::Sender::new(()),
            runtime: Runtime::boot(super::content(0).into()).into(),
            upstream: Mutex::default(),
            crashed: watch::Sender::new(false),
            file: Mutex::new(super::content(0).into()),
            log: Mutex::default(),
        });
        let (address, served) = (listener.local_addr().unwrap(), shared.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut socket, shared) = (listener.accept().await.unwrap().0, served.clone());
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    let mut crashed = shared.crashed.subscribe();
                    tokio::select! {
                        biased;
                        _ = crashed.wait_for(|crashed| *crashed) => {}
                        () = async { while exchange(&mut socket, &shared).await.is_some() {} } => {}
                    }
                });
            }
        });
        Self { address, shared, task: Some(AbortOnDropHandle::new(task)) }
    }

    /// Closes the listener and every connection.
    pub async fn stop(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
            let _ = task.await;
        }
    }

    pub fn set(&self, behavior: Behavior) {
        *self.shared.behavior.lock() = behavior;
    }

    /// Its container starts, from this file or else from the one it has. At first that is content number 0.
    pub fn boot(&self, file: Option<&str>) {
        if let Some(file) = file {
            *self.shared.file.lock() = file.to_owned().into();
        }
        self.shared.boot();
    }

    /// Does the kubelet's part: boots the container again after each crash, and then calls `restarted`.
    pub fn supervise<F: Future<Output = ()> + Send>(
        &self,
        restarted: impl Fn() -> F + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let (shared, mut crashed) = (self.shared.clone(), self.shared.crashed.subscribe());
        AbortOnDropHandle::new(tokio::spawn(async move {
            while crashed.wait_for(|crashed| *crashed).await.is_ok() {
                shared.log.lock().crashes += 1;
                tokio::time::sleep(RESTART_DELAY).await;
                shared.boot();
                restarted().await;
            }
        }))
    }

    pub fn set_upstream(&self, upstream: Upstream) {
        *self.shared.upstream.lock() = upstream;
    }

    /// The revision that the pod would name now.
    pub fn revision(&self) -> String {
        self.shared.runtime.lock().revision.clone()
    }

    /// The status of the page at `path`, for a shopper at a desktop.
    pub async fn visit(&self, path: &str) -> Option<u16> {
        let client = super::http_client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let response = client.get(format!("http://{}{path}", self.address)).timeout(super::PATIENCE).send().await;
        response.ok().map(|response| response.status().as_u16())
    }

    /// The kubelet swaps its mounted file, and its watcher loads that whatever it had. An equal file changes nothing.
    pub fn mount(&self, file: &str) {
        *self.shared.file.lock() = file.to_owned().into();
        self.shared.runtime.lock().load_file(file.to_owned().into());
    }

    /// What the pod has loaded. Null for an upload that was too large to keep.
    pub fn content(&self) -> serde_json::Value {
        self.shared.runtime.lock().content.as_deref().map(value).unwrap_or_default()
    }

    /// Whether the pod loaded something equal to `content` by value, from whatever source.
    pub fn has(&self, content: &str) -> bool {
        self.shared.runtime.lock().content.as_ref().is_some_and(|own| value(own) == value(content.as_bytes()))
    }

    pub async fn until_has(&self, content: &str) {
        super::eventually(&format!("the pod has {content}"), async || self.has(content)).await;
    }

    /// How often it has been asked for its revision without a token, and how often for its content.
    pub fn inspections(&self) -> (usize, usize) {
        let requests = self.requests();
        let is_probe = |request: &&Request| request.length == 2 && !request.headers.contains_key("authorization");
        (requests.iter().filter(is_probe).count(), requests.iter().filter(|request| request.is_get).count())
    }

    /// Waits until it has been probed this many more times.
    pub async fn until_swept(&self, times: usize) {
        let wanted = self.inspections().0 + times;
        super::eventually("the pod is swept", async || self.inspections().0 >= wanted).await;
    }

    pub fn release(&self) {
        self.shared.released.send_replace(());
    }

    pub fn log<T>(&self, read: impl FnOnce(&mut Log) -> T) -> T {
        read(&mut self.shared.log.lock())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log(|log| log.requests.clone())
    }

    /// How many uploads were begun, whether the pod read them or refused them. Probes do not count.
    pub fn uploads(&self) -> usize {
        self.log(|log| log.requests.iter().filter(|request| request.length > 2).count())
    }

    /// The paths of the pages that it has been asked for, in order and without their queries.
    pub fn pages(&self) -> Vec<String> {
        let targets = self.requests().into_iter().filter_map(|request| request.page);
        targets.filter_map(|target| target.split('?').next().map(str::to_owned)).collect()
    }

    /// The numbers of the contents that it has read. A pod that refuses uploads reads none: see [`Self::uploads`].
    pub fn received(&self) -> Vec<u64> {
        self.log(|log| log.received.iter().map(|swap| swap.n).collect())
    }

    /// The numbers of the contents that it has served.
    pub fn history(&self) -> Vec<u64> {
        self.log(|log| log.swaps.iter().map(|swap| swap.n).collect())
    }

    /// The revisions of the uploads that it has swapped in since it booted.
    pub fn revisions(&self) -> Vec<String> {
        self.log(|log| log.swaps.iter().map(|swap| swap.revision.clone()).collect())
    }

    pub fn serves(&self, content: impl AsRef<[u8]>) -> bool {
        let last = self.log(|log| log.swaps.last().cloned());
        last.is_some_and(|last| last.carries(content.as_ref()))
    }

    pub async fn until_serves(&self, content: impl AsRef<[u8]>) {
        let (content, wanted) = (content.as_ref(), Swap::of(content.as_ref()));
        let second = Swap::under(&format!("{}.2", wanted.revision), content);
        super::eventually(&format!("the pod serves content {}", wanted.n), async || {
            self.log(|log| log.swaps.last().is_some_and(|last| [&wanted, &second].contains(&last)))
        })
        .await;
    }

    pub async fn until_sent(&self, n: u64) {
        super::eventually(&format!("the pod is sent content {n}"), async || self.received().contains(&n)).await;
    }
}
