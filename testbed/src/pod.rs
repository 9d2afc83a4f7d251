//! A storefront's runtime, on a socket of its own: its reload route, `GET /.decofile`, its file watcher and its pages.
//! Like the real one, it refuses before it reads the body, and names its revision when a request has `?__d`.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

/// Larger uploads are only checksummed, so that a thousand pods can take 4 MB each.
const LARGEST_KEPT: usize = 32 << 10;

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
    /// A catch-all route that answers 200 with a page.
    Page,
    /// Answers this status with a body that never ends.
    Endless(u16),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub is_get: bool,
    /// The path, if it asks for one of the site's pages.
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
    pub swapped_at: Option<Instant>,
    pub most_in_flight: usize,
    in_flight: usize,
}

struct Shared {
    /// `None` has no token and refuses everyone. `Some("")` is an old runtime that lets everyone in.
    token: Option<String>,
    behavior: Mutex<Behavior>,
    released: watch::Sender<()>,
    memory: Mutex<Memory>,
    /// What a container of this pod boots from.
    file: Mutex<Bytes>,
    log: Mutex<Log>,
}

/// The content that the pod serves.
#[derive(Clone)]
struct Memory {
    revision: String,
    /// `None` for an upload that was too large to keep.
    content: Option<Bytes>,
}

impl Memory {
    /// The runtime names such content by a decimal hash of its key-sorted JSON.
    fn from_file(content: Bytes) -> Self {
        let mut crc = flate2::Crc::new();
        crc.update(value(&content).to_string().as_bytes());
        Self { revision: crc.sum().to_string(), content: Some(content) }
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
        for swaps in [&mut self.received, &mut self.swaps] {
            swaps.drain(..swaps.len().saturating_sub(1));
        }
    }
}

impl Swap {
    /// What a pod must have after being sent `content`, byte for byte.
    pub fn of(content: &[u8]) -> Self {
        let opening = format!(r#"{{"timestamp":"{}","source":"decocast","decofile":"#, super::revision(content));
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
            memory: Memory::from_file(super::content(0).into()).into(),
            file: Mutex::new(super::content(0).into()),
            log: Mutex::default(),
        });
        let (address, served) = (listener.local_addr().unwrap(), shared.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut socket, shared) = (listener.accept().await.unwrap().0, served.clone());
                while connections.try_join_next().is_some() {}
                connections.spawn(async move { while exchange(&mut socket, &shared).await.is_some() {} });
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
        let mut mounted = self.shared.file.lock();
        file.into_iter().for_each(|file| *mounted = file.to_owned().into());
        *self.shared.memory.lock() = Memory::from_file(mounted.clone());
        self.log(|log| log.swaps.clear());
    }

    /// The kubelet swaps its mounted file, and its watcher loads that whatever it had. An equal file changes nothing.
    pub fn mount(&self, file: &str) {
        *self.shared.file.lock() = file.to_owned().into();
        if !self.has(file) {
            *self.shared.memory.lock() = Memory::from_file(file.to_owned().into());
        }
    }

    /// Whether what it has in memory is equal to `content` by value, however it came by it.
    pub fn has(&self, content: &str) -> bool {
        self.shared.memory.lock().content.as_ref().is_some_and(|own| value(own) == value(content.as_bytes()))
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

    /// The paths of the pages that it has been asked for, in order.
    pub fn pages(&self) -> Vec<String> {
        self.requests().into_iter().filter_map(|request| request.page).collect()
    }

    /// The numbers of the contents that it has read. A pod that refuses uploads reads none: see [`Self::uploads`].
    pub fn received(&self) -> Vec<u64> {
        self.log(|log| log.received.iter().map(|swap| swap.n).collect())
    }

    /// The numbers of the contents that it has served.
    pub fn history(&self) -> Vec<u64> {
        self.log(|log| log.swaps.iter().map(|swap| swap.n).collect())
    }

    pub fn serves(&self, content: impl AsRef<[u8]>) -> bool {
        let last = self.log(|log| log.swaps.last().cloned());
        last.is_some_and(|last| last == Swap::of(content.as_ref()))
    }

    pub async fn until_serves(&self, content: impl AsRef<[u8]>) {
        let wanted = Swap::of(content.as_ref());
        super::eventually(&format!("the pod serves content {}", wanted.n), async || {
            self.log(|log| log.swaps.last() == Some(&wanted))
        })
        .await;
    }

    pub async fn until_sent(&self, n: u64) {
        super::eventually(&format!("the pod is sent content {n}"), async || self.received().contains(&n)).await;
    }
}

struct InFlight<'a>(&'a Shared);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.log.lock().in_flight -= 1;
    }
}

/// One request. `None` closes the connection.
async fn exchange(socket: &mut TcpStream, pod: &Shared) -> Option<()> {
    let mut buffer = Vec::with_capacity(1024);
    let head_length = loop {
        socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        if let Some(at) = memchr::memmem::find(&buffer, b"\r\n\r\n") {
            break at + 4;
        }
    };
    let head = String::from_utf8_lossy(&buffer[..head_length]).into_owned();
    let pairs = head.lines().filter_map(|line| line.split_once(": "));
    let headers: HashMap<String, String> = pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let given = headers.get("authorization").and_then(|value| value.strip_prefix("Token "));
    let let_in = pod.token.as_deref().is_some_and(|token| token.is_empty() || given == Some(token));
    let (behavior, mut released) = (pod.behavior.lock().clone(), pod.released.subscribe());
    let (is_get, asks) =
        (head.starts_with("GET /.decofile "), head.contains("?__d ") && behavior != Behavior::Nameless);
    let page = head.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).filter(|_| !is_get);
    let revision = || if asks { format!("x-deco-revision: {}\r\n", pod.memory.lock().revision) } else { String::new() };
    let flying = {
        let mut log = pod.log.lock();
        log.requests.push(Request { at: Instant::now(), is_get, page: page.map(Into::into), length, headers });
        log.in_flight += 1;
        log.most_in_flight = log.most_in_flight.max(log.in_flight);
        InFlight(pod)
    };
    let refusal = match &behavior {
        Behavior::Frozen => return released.changed().await.ok().and(None),
        Behavior::RefuseThenFreeze(status) => {
            respond(socket, *status, "", r#"{"error":"Refused"}"#).await?;
            return released.changed().await.ok().and(None);
        }
        Behavior::Reset => return socket.set_zero_linger().ok().and(None),
        Behavior::BreakUploads(_) if length > 2 => return socket.set_zero_linger().ok().and(None),
        Behavior::BreakUploads(status) => Some((*status, "")),
        Behavior::Refuse(status, lines) => Some((*status, lines.as_str())),
        Behavior::RefuseUploads(status) if length > 2 => Some((*status, "")),
        Behavior::HidesContent(status) if is_get => Some((*status, "")),
        _ if is_get => {
            let content = pod.memory.lock().content.clone();
            drop(flying);
            let (status, content) = content.map_or((404, Bytes::new()), |content| (200, content));
            return respond(socket, status, "content-type: application/json\r\n", &String::from_utf8_lossy(&content))
                .await;
        }
        _ if page.is_some() => {
            drop(flying);
            return serve_page(socket, pod, page?).await;
        }
        _ if !head.starts_with("POST /.decofile/reload") => Some((404, "")),
        _ => (!let_in).then_some((401, "")),
    };
    if let Some((status, lines)) = refusal {
        drop(flying);
        // Any other refusal comes from something in front of the runtime.
        let revision = if status == 401 { revision() } else { String::new() };
        return respond(socket, status, &format!("{lines}{revision}connection: close\r\n"), r#"{"error":"Refused"}"#)
            .await
            .and(None);
    }

    let (mut start, mut crc, mut read) = (Vec::new(), flate2::Crc::new(), buffer.len() - head_length);
    absorb(&mut start, &mut crc, &buffer[head_length..]);
    let mut body = (length <= LARGEST_KEPT).then(|| buffer[head_length..].to_vec());
    buffer = Vec::with_capacity(length.min(256 << 10));
    while read < length {
        buffer.clear();
        read += socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        absorb(&mut start, &mut crc, &buffer);
        body.iter_mut().for_each(|body| body.extend(&buffer));
    }
    if behavior == Behavior::Page {
        return respond(socket, 200, "content-type: text/html\r\n", "<!doctype html><p>Shop").await;
    }
    if length <= 2 {
        drop(flying);
        return respond(socket, 400, &revision(), r#"{"error":"No decofile"}"#).await;
    }
    if let Behavior::Explain(status, words) = &behavior {
        return respond(socket, *status, "", &words.replace("{token}", pod.token.as_deref().unwrap_or(""))).await;
    }
    let swap = Swap::from(&start, &crc);
    pod.log.lock().received.push(swap.clone());
    match behavior {
        Behavior::Slow(delay) => tokio::time::sleep(delay).await,
        Behavior::Hold => released.changed().await.ok()?,
        Behavior::BreakThenHold => {
            socket.shutdown().await.ok()?;
            released.changed().await.ok()?;
        }
        Behavior::Hang => return socket.read(&mut [0]).await.ok().and(None),
        _ => {}
    }
    if !matches!(behavior, Behavior::Endless(300..) | Behavior::Ignore) {
        let opening = br#""decofile":"#;
        let content = body.and_then(|body| {
            let start = memchr::memmem::find(&body, opening)? + opening.len();
            Some(Bytes::from(body).slice(start..length - 1))
        });
        *pod.memory.lock() = Memory { revision: swap.revision.clone(), content };
        let mut log = pod.log.lock();
        log.swaps.push(swap);
        log.swapped_at = Some(Instant::now());
    }
    drop(flying);
    if let Behavior::Endless(status) = behavior {
        socket.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await.ok()?;
        loop {
            socket.write_all(&[b' '; 8192]).await.ok()?;
        }
    }
    respond(socket, 200, &format!("{}content-type: application/json\r\n", revision()), r#"{"success":true}"#).await
}

/// Every page answers 200, unless the content says otherwise: see [`crate::storefront::answering`].
async fn serve_page(socket: &mut TcpStream, pod: &Shared, path: &str) -> Option<()> {
    let content = pod.memory.lock().content.clone().unwrap_or_default();
    match value(&content)["answers"][path].as_u64().unwrap_or(200) {
        0 => socket.read(&mut [0]).await.ok().and(None),
        status => respond(socket, status as u16, "location: /elsewhere\r\n", "<!doctype html><p>Shop").await,
    }
}

async fn respond(socket: &mut TcpStream, status: u16, lines: &str, body: &str) -> Option<()> {
    socket
        .write_all(format!("HTTP/1.1 {status} X\r\n{lines}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
        .ok()
}
