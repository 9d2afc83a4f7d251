//! Connections to pods, busy and idle, within a bound.
//!
//! They are hyper's own, without a client's pool. A pooled connection outlives a request that is given up, and goes on
//! holding its content for as long as the pod does not read.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, response::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::body::Body;
use crate::domain::site::answer::HttpResult;

/// An idle connection is closed after one or two of these.
const IDLE: Duration = Duration::from_secs(15);
/// Each idle connection keeps its buffers, about 25 KB.
const MOST_IDLE: usize = 256;
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

type Idle = Mutex<HashMap<SocketAddr, (Connection, Instant)>>;

pub struct Sockets {
    busy: Semaphore,
    /// The part of those that sweeps may take, so that hung pods in a sweep leave the rest to publishes.
    sweeping: Semaphore,
    idle: Arc<Idle>,
    most_idle: usize,
    timeout: Duration,
}

/// The right to one connection at a time.
pub struct Socket<'a> {
    sockets: &'a Sockets,
    pub address: SocketAddr,
    _permits: (SemaphorePermit<'a>, Option<SemaphorePermit<'a>>),
}

/// Dropping it closes the socket.
struct Connection {
    sender: http1::SendRequest<Body>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

/// A response, with the connection that its body comes over.
pub struct Response {
    pub head: Parts,
    pub body: Incoming,
    connection: Connection,
}

impl Response {
    pub async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        Ok(self.body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()))
    }
}

impl Sockets {
    pub fn new(timeout: Duration, sockets: usize) -> Self {
        let (idle, most_idle) = (Arc::default(), (sockets / 4).min(MOST_IDLE));
        // A probe can begin before the broken upload's socket is closed, so each permit stands for two.
        let busy = ((sockets - most_idle) / 2).max(1);
        tokio::spawn(close_idle(Arc::downgrade(&idle)));
        Self { busy: Semaphore::new(busy), sweeping: Semaphore::new(busy.div_ceil(4)), idle, most_idle, timeout }
    }

    pub async fn take_for_sweep(&self, address: SocketAddr) -> Option<Socket<'_>> {
        let sweeping = self.sweeping.acquire().await.ok()?;
        Some(Socket { sockets: self, address, _permits: (self.busy.acquire().await.ok()?, Some(sweeping)) })
    }

    pub async fn take(&self, address: SocketAddr) -> Option<Socket<'_>> {
        Some(Socket { sockets: self, address, _permits: (self.busy.acquire().await.ok()?, None) })
    }
}

async fn close_idle(idle: Weak<Idle>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(idle) = idle.upgrade() else { return };
        idle.lock().retain(|_, (_, since)| since.elapsed() < IDLE);
    }
}

impl Socket<'_> {
    /// Only connecting has a deadline of its own.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response, HttpResult> {
        let idle = self.sockets.idle.lock().remove(&self.address);
        if let Some((mut connection, _)) = idle.filter(|(connection, _)| connection.sender.is_ready()) {
            match connection.sender.try_send_request(request).await {
                Ok(response) => return Ok(connection.with(response)),
                // The request comes back only if none of it was sent.
                Err(mut error) => request = error.take_message().ok_or(HttpResult::Broken)?,
            }
        }
        let mut connection = self.connect().await?;
        let response = connection.sender.send_request(request).await.map_err(|_| HttpResult::Broken)?;
        Ok(connection.with(response))
    }

    /// Keeps the connection for the next publish. After a refusal it may still be holding an upload that nobody reads.
    pub fn finish(&self, Response { head, connection, .. }: Response) {
        let mut idle = self.sockets.idle.lock();
        if head.status == StatusCode::OK && idle.len() < self.sockets.most_idle {
            idle.insert(self.address, (connection, Instant::now()));
        }
    }

    async fn connect(&self) -> Result<Connection, HttpResult> {
        let timeout = self.sockets.timeout;
        let connecting = tokio::time::timeout((timeout / 2).min(LONGEST_CONNECT), TcpStream::connect(self.address));
        let stream = connecting.await.map_err(|_| HttpResult::ConnectTimeout)?.map_err(|_| HttpResult::Refused)?;
        let _ = stream.set_nodelay(true);
        // Otherwise the kernel would go on sending what is left of an upload long after we have closed the socket.
        #[cfg(target_os = "linux")]
        let _ =
            rustix::net::sockopt::set_tcp_user_timeout(&stream, (timeout.as_millis() + 1000).try_into().unwrap_or(0));
        let (sender, task) = http1::handshake(TokioIo::new(stream)).await.map_err(|_| HttpResult::Broken)?;
        Ok(Connection { sender, _task: AbortOnDropHandle::new(tokio::spawn(task)) })
    }
}

impl Connection {
    fn with(self, response: http::Response<Incoming>) -> Response {
        let (head, body) = response.into_parts();
        Response { head, body, connection: self }
    }
}
