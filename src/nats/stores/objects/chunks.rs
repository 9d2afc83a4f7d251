//! Reading the chunks on one subject without a consumer, which the admin may not create.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::ObjectError;
use crate::nats::jetstream::stream::Stream;

const MOST_BYTES_AHEAD: usize = 1 << 20;
const MOST_CHUNKS_AHEAD: usize = 16;
/// The number of requests in a round grows only after a round as quick as this. After a slower round, a larger one
/// could run into the deadline.
const QUICK_ROUND: Duration = Duration::from_secs(1);

/// Joins the messages on `subject`, until they come to `size` bytes or more.
///
/// One request gives the first chunk after some sequence. An upload's chunks are usually next to each other in the
/// stream, so a round asks after several sequences in a row. A wrong guess gives a chunk twice, and never skips one.
pub(in crate::nats) async fn read_chunks(stream: &Stream, subject: &str, size: u64) -> Result<Vec<u8>, ObjectError> {
    let (mut bytes, mut after, mut ahead) = (Vec::new(), 0, 1);
    while (bytes.len() as u64) < size {
        let (start, requests) = (Instant::now(), (after..).take(ahead).map(|after| stream.next_on(subject, after)));
        let (mut new, mut chunk_size) = (0, 1);
        for chunk in try_join_all(requests).await?.into_iter().flatten() {
            if chunk.sequence > after && (bytes.len() as u64) < size {
                bytes.extend_from_slice(&chunk.payload);
                (after, new, chunk_size) = (chunk.sequence, new + 1, chunk_size.max(chunk.payload.len()));
            }
        }
        if new == 0 {
            return Err(ObjectError::Incomplete);
        }
        let left = (size as usize).saturating_sub(bytes.len()).min(MOST_BYTES_AHEAD).div_ceil(chunk_size);
        let growth = if new == ahead && start.elapsed() < QUICK_ROUND { 4 } else { 1 };
        ahead = (new * growth).min(left).min(MOST_CHUNKS_AHEAD);
    }
    Ok(bytes)
}
