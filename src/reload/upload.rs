//! An upload, which shares large content with the other pods' uploads, and lets go of it when it is given up.
//!
//! Dropping a reqwest request is not enough for that. Its connection runs in a task of its own, which first tries to
//! write what it has buffered. So a pod that has stopped reading would keep the socket open, and the whole content in
//! memory. A connection ends at once only when its request's body fails, and it asks the body only while its buffer has
//! room. So the body lends the connection one small frame at a time, and fails when the upload is given up.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::header;
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::{Body, RequestBuilder, Response};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client;
use crate::domain::{event::Content, site::answer::HttpResult};

/// Content up to this size is copied, and sent in one write. If a pod refuses the request without reading it, no later
/// write can then fail and hide the refusal's status.
const LARGEST_COPIED: usize = 64 << 10;
/// A frame must leave room in the connection's write buffer, which takes 408 KiB.
const FRAME: usize = 256 << 10;
/// An upload has stalled if it moves less than `LEAST_PROGRESS` bytes in this time.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const LEAST_PROGRESS: usize = 1 << 20;
/// How long a connection is given to notice that its request's body has failed.
const LONGEST_ABORT: Duration = Duration::from_secs(1);
const CLOSING: &[u8] = b"}";

/// Dropping this value aborts the upload, so it must be kept until the response has been read.
pub struct Upload {
    shared: Arc<Shared>,
    _give_up: DropGuard,
}

/// What an upload shares with its body, which is in the connection's task.
struct Shared {
    given_up: CancellationToken,
    /// The only permit is held by the frame that the connection is writing.
    loan: Arc<Semaphore>,
    /// The bytes of shared content that the connection has not written yet.
    unwritten: AtomicUsize,
}

struct LentFrame {
    bytes: Bytes,
    _loan: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for LentFrame {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    pub fn new() -> Self {
        let given_up = CancellationToken::new();
        let _give_up = given_up.clone().drop_guard();
        let shared = Shared { given_up, loan: Arc::new(Semaphore::new(1)), unwritten: AtomicUsize::new(0) };
        Self { shared: Arc::new(shared), _give_up }
    }

    /// Sends `content` as the body of `request`, and waits for the head of the response with no deadline.
    pub async fn send(&self, request: RequestBuilder, content: Arc<Content>) -> Result<Response, HttpResult> {
        let (request, shared) = (self.with_body(request, &content), self.shared.clone());
        drop(content);
        // A connection whose request is dropped no longer asks the body. So the request has a task of its own, and
        // outlives the upload until the failing body has made the connection drop its frame.
        let sending = tokio::spawn(async move {
            let aborted = async {
                shared.given_up.cancelled().await;
                let _ = timeout(LONGEST_ABORT, shared.loan.acquire()).await;
            };
            tokio::select! {
                biased;
                () = aborted => Err(HttpResult::Broken),
                response = client::send(request) => response,
            }
        });
        sending.await.unwrap_or(Err(HttpResult::Broken))
    }

    /// Ends only if the upload has stalled while `is_memory_short`, and still holds the content.
    pub async fn must_give_way(&self, is_memory_short: impl Fn() -> bool) {
        let unwritten = || self.shared.unwritten.load(Ordering::Relaxed);
        loop {
            let before = unwritten();
            sleep(STALLED_AFTER).await;
            let after = unwritten();
            if after > 0 && before < after + LEAST_PROGRESS && is_memory_short() {
                return;
            }
        }
    }

    fn with_body(&self, request: RequestBuilder, content: &Content) -> RequestBuilder {
        let opening = Bytes::from(format!(r#"{{"timestamp":"{}","source":"decocast","decofile":"#, content.revision));
        let bytes = content.bytes.clone();
        let request = request.header(header::CONTENT_LENGTH, opening.len() + bytes.len() + CLOSING.len());
        if bytes.len() <= LARGEST_COPIED {
            // The copy is outside the memory budget, so it is made only once there is a connection to take it.
            let copy = async move { Ok([&opening[..], &bytes[..], CLOSING].concat().into()) };
            return request.body(body_of(stream::once(copy)));
        }
        self.shared.unwritten.store(bytes.len(), Ordering::Relaxed);
        let rest = stream::try_unfold((self.shared.clone(), Some(bytes)), |(shared, rest)| async move {
            let Some(rest) = rest else { return io::Result::Ok(None) };
            let (frame, rest) = shared.next_frame(rest).await?;
            Ok(Some((frame, (shared, rest))))
        });
        request.body(body_of(stream::iter([Ok(opening)]).chain(rest)))
    }
}

fn body_of(frames: impl Stream<Item = io::Result<Bytes>> + Send + Sync + 'static) -> Body {
    Body::wrap(StreamBody::new(frames.map_ok(Frame::data)))
}

impl Shared {
    /// Waits until the connection has written the previous frame. Gives the next frame, and the content that is left.
    async fn next_frame(&self, mut rest: Bytes) -> io::Result<(Bytes, Option<Bytes>)> {
        let loan = tokio::select! {
            biased;
            () = self.given_up.cancelled() => return Err(io::ErrorKind::ConnectionAborted.into()),
            loan = self.loan.clone().acquire_owned() => loan.map_err(io::Error::other)?,
        };
        self.unwritten.store(rest.len(), Ordering::Relaxed);
        if rest.is_empty() {
            // The closing brace also waits for the previous frame, because a body that has ended can no longer fail.
            return Ok((Bytes::from_static(CLOSING), None));
        }
        let bytes = rest.split_to(rest.len().min(FRAME));
        Ok((Bytes::from_owner(LentFrame { bytes, _loan: loan }), Some(rest)))
    }
}
