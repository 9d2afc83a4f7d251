//! Giving a site's results in pages. A publisher may create no consumer, and would need a request for each result.

use std::ops::ControlFlow;

use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        stores::{events::Events, results::Results},
    },
    wire::{Encoding, proto::ResultPage},
};

/// The most bytes that a reply takes beside its results.
const BESIDE_A_PAGE: usize = 512;
/// The most bytes that encoding a list adds to each item.
const BESIDE_A_RESULT: usize = 8;

pub struct ResultPages {
    events: Events,
    results: Results,
    encoding: Encoding,
}

impl ResultPages {
    pub fn new(connection: &Connection, encoding: Encoding) -> Self {
        Self { events: Events::new(connection), results: Results::new(connection), encoding }
    }

    /// The results after the sequence `after` that fit a reply of `room` bytes.
    pub async fn page(&self, target: &Target, after: u64, room: usize) -> Result<ResultPage, NatsError> {
        let (created, room) = (self.events.created().await?, room.saturating_sub(BESIDE_A_PAGE));
        let (mut page, mut used) = (ResultPage { next_offset: after, ..ResultPage::default() }, 0);
        let read = self.results.read_after(target, after, |message| {
            // Results of an earlier publish stream may carry the same sequences.
            if let Some(mut result) = message.result().ok().filter(|_| message.time >= created) {
                let mut size = self.encoding.encode(&result).len() + BESIDE_A_RESULT;
                while size > room && result.shorten() {
                    size = self.encoding.encode(&result).len() + BESIDE_A_RESULT;
                }
                used += size;
                if used > room && !page.results.is_empty() {
                    page.has_more = true;
                    return ControlFlow::Break(());
                }
                page.results.push(result);
            }
            page.next_offset = message.sequence;
            ControlFlow::Continue(())
        });
        read.await?;
        Ok(page)
    }
}
