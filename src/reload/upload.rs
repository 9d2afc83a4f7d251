//! The body of an upload, which shares its content with the other pods' uploads, and how far it has come.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio::time::sleep;

use crate::domain::event::Content;

/// Progress is counted in parts of this size.
const PART: usize = 256 << 10;
/// An upload has stalled if it moves less than `LEAST_PROGRESS` bytes in this time.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const LEAST_PROGRESS: usize = 1 << 20;

pub struct Progress {
    /// The bytes of content that the connection has not written yet.
    unwritten: Arc<AtomicUsize>,
}

/// A part of the content. The connection drops it once it is written.
struct Part {
    bytes: Bytes,
    unwritten: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.unwritten.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

/// The parts of the body that carries `content`.
pub fn body(content: &Content) -> (Vec<Bytes>, Progress) {
    let opening = format!(r#"{{"timestamp":"{}","source":"decocast","decofile":"#, content.revision);
    let unwritten = Arc::new(AtomicUsize::new(content.bytes.len()));
    let part = |bytes| Bytes::from_owner(Part { bytes: content.bytes.slice_ref(bytes), unwritten: unwritten.clone() });
    let parts = iter::once(opening.into()).chain(content.bytes.chunks(PART).map(part)).chain(["}".into()]).collect();
    (parts, Progress { unwritten })
}

impl Progress {
    /// Ends only if the upload has stalled while `is_memory_short`, and still holds the content.
    pub async fn must_give_way(&self, is_memory_short: impl Fn() -> bool) {
        let unwritten = || self.unwritten.load(Ordering::Relaxed);
        loop {
            let before = unwritten();
            sleep(STALLED_AFTER).await;
            let after = unwritten();
            if after > 0 && before < after + LEAST_PROGRESS && is_memory_short() {
                return;
            }
        }
    }
}
