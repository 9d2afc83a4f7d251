//! A request's body. An upload shares the content, so that no pod costs a copy, and shows how far the pod has read.

use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::domain::event::Content;

/// A pod that takes longer than this over one frame has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const FRAME: usize = 1 << 20;

#[derive(Default)]
pub struct Body {
    frames: VecDeque<Bytes>,
    taken: Weak<AtomicUsize>,
}

/// Counts the frames that the connection has taken, for as long as any part of the content is unwritten.
pub struct Progress(Weak<AtomicUsize>);

struct Counted(Bytes, #[expect(dead_code, reason = "held until dropped")] Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Self { frames: [text.into()].into(), taken: Weak::new() }
    }
}

impl Body {
    pub fn upload(content: &Content) -> (Self, Progress) {
        let counter = Arc::default();
        let (taken, mut rest) = (Arc::downgrade(&counter), Bytes::from_owner(Counted(content.bytes.clone(), counter)));
        let opening = format!(r#"{{"timestamp":"{}","source":"decocast","decofile":"#, content.revision);
        let mut frames = VecDeque::from([Bytes::from(opening)]);
        while !rest.is_empty() {
            frames.push_back(rest.split_to(rest.len().min(FRAME)));
        }
        frames.push_back("}".into());
        (Self { frames, taken: taken.clone() }, Progress(taken))
    }
}

impl Progress {
    /// Ends only if the upload has stalled while `is_memory_short`.
    pub async fn must_give_way(&self, is_memory_short: impl Fn() -> bool) {
        let taken = || self.0.upgrade().map(|counter| counter.load(Ordering::Relaxed));
        while let Some(before) = taken() {
            tokio::time::sleep(STALLED_AFTER).await;
            if taken() == Some(before) && is_memory_short() {
                return;
            }
        }
        std::future::pending().await
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.taken.upgrade().map(|counter| counter.fetch_add(1, Ordering::Relaxed));
        Poll::Ready(self.frames.pop_front().map(|frame| Ok(Frame::data(frame))))
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.frames.iter().map(|frame| frame.len() as u64).sum())
    }
}
