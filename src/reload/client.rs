//! One HTTP request to a pod, on a connection of its own.
//!
//! No connection is kept, since a fleet of pods would use up every file. There is no proxy and no redirect, so a token
//! goes to its own pod and nowhere else. There is no retry, since only the target's state machine knows whether content
//! may be sent again.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http::{HeaderValue, header, request};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use reqwest::{Body, Response};
use tokio::{net::TcpStream, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::domain::site::answer::HttpResult;

const USER_AGENT: &str = concat!("decocast/", env!("CARGO_PKG_VERSION"));
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

pub struct Client {
    /// The time after which the caller gives a request up. The client itself limits only the time to connect.
    pub timeout: Duration,
}

impl Client {
    /// Sends `request` with the parts of `body`, and waits for the head of the response with no deadline of its own.
    ///
    /// Each part is dropped once it is written. Dropping the future or the response closes the connection, and drops
    /// the parts that are left.
    pub async fn send(
        &self,
        pod: SocketAddr,
        request: request::Builder,
        body: Vec<Bytes>,
    ) -> Result<Response, HttpResult> {
        let length: usize = body.iter().map(Bytes::len).sum();
        let frames = body.into_iter().map(|part| Ok::<_, Infallible>(Frame::data(part)));
        let mut request = request.body(StreamBody::new(stream::iter(frames))).map_err(|_| HttpResult::Broken)?;
        let host = HeaderValue::try_from(pod.to_string()).map_err(|_| HttpResult::Broken)?;
        let headers = request.headers_mut();
        headers.entry(header::HOST).or_insert(host);
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if length > 0 {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }

        let socket = TokioIo::new(self.connect(pod).await?);
        let (mut sender, connection) = http1::handshake(socket).await.map_err(|_| HttpResult::Broken)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut response = sender.send_request(request).await.map_err(|_| HttpResult::Broken)?;
        response.extensions_mut().insert(Arc::new(connection));
        Ok(response.map(Body::wrap).into())
    }

    async fn connect(&self, pod: SocketAddr) -> Result<TcpStream, HttpResult> {
        let socket = match timeout((self.timeout / 2).min(LONGEST_CONNECT), TcpStream::connect(pod)).await {
            Ok(Ok(socket)) => socket,
            Ok(Err(error)) if error.kind() != io::ErrorKind::TimedOut => return Err(HttpResult::Refused),
            _ => return Err(HttpResult::ConnectTimeout),
        };
        // A request works without these options, and some sandboxes refuse them.
        let _ = socket.set_nodelay(true);
        #[cfg(target_os = "linux")]
        {
            let options = socket2::SockRef::from(&socket);
            // The kernel would otherwise copy up to 4 MB for each pod, outside the memory budget. A small queue also
            // stays in the processor's cache, which makes a large upload about twice as cheap.
            let _ = options.set_tcp_notsent_lowat(48 << 10);
            // The kernel would otherwise go on sending what is left of an upload long after the socket was closed.
            let _ = options.set_tcp_user_timeout(Some(self.timeout + Duration::from_secs(1)));
        }
        Ok(socket)
    }
}
