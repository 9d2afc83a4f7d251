//! A sweep's question. It is asked of every pod each minute, and through an HTTP client it would cost twice the CPU.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{PROBE, ROUTE_WITH_REVISION, USER_AGENT, reply};

const LONGEST_HEAD: usize = 16 << 10;
const MOST_HEADERS: usize = 100;

/// The revision that the pod names. It has no deadline of its own.
pub async fn ask(pod: SocketAddr) -> Option<String> {
    let request = format!(
        "POST {ROUTE_WITH_REVISION} HTTP/1.1\r\nhost: {pod}\r\nuser-agent: {USER_AGENT}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{PROBE}",
        PROBE.len()
    );
    let mut stream = TcpStream::connect(pod).await.ok()?;
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut received = Vec::with_capacity(512);
    while received.len() < LONGEST_HEAD && stream.read_buf(&mut received).await.ok()? > 0 {
        if let httparse::Status::Complete(revision) = revision_in(&received) {
            return revision;
        }
    }
    None
}

/// What is not HTTP names no revision.
pub fn revision_in(received: &[u8]) -> httparse::Status<Option<String>> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    httparse::Status::Complete(match response.parse(received) {
        Ok(httparse::Status::Partial) => return httparse::Status::Partial,
        Ok(httparse::Status::Complete(_)) => {
            let named = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(reply::REVISION));
            named.and_then(|header| reply::revision(header.value))
        }
        Err(_) => None,
    })
}
