//! Following the results with one consumer, for the chart and for all who listen to `/api/v1/events`.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast};

use super::tallies::{PERIOD, PERIODS, Tallies};
use crate::{
    domain::time::Millis,
    nats::{Connection, NatsError, jetstream::message::StoredMessage, stores::results::Results},
    ops,
};

/// How far a listener may fall behind, or have been away, without missing a result.
const KEPT: usize = 1024;
/// They share the listener's connections with the pages.
const MOST_LISTENERS: usize = 128;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A result's sequence in its stream, and its JSON.
pub type Item = (u64, Arc<str>);

pub struct Feed {
    pub tallies: Mutex<Tallies>,
    pub listeners: Arc<Semaphore>,
    /// It is locked while an item is sent, so that a new listener gets each item once.
    kept: Mutex<VecDeque<Item>>,
    new: broadcast::Sender<Item>,
}

impl Default for Feed {
    fn default() -> Self {
        let listeners = Arc::new(Semaphore::new(MOST_LISTENERS));
        Self { tallies: Mutex::default(), listeners, kept: Mutex::default(), new: broadcast::Sender::new(KEPT) }
    }
}

/// The last result that was taken in.
struct Position {
    time: Millis,
    sequence: u64,
    /// Results up to this sequence were there before the console was.
    old_until: Option<u64>,
}

impl Feed {
    /// Gives what has come after the sequence `after`, as far as it is kept, and what is yet to come.
    pub fn listen(&self, after: Option<u64>) -> (Vec<Item>, broadcast::Receiver<Item>) {
        let kept = self.kept.lock();
        (
            kept.iter().filter(|(sequence, _)| after.is_some_and(|after| *sequence > after)).cloned().collect(),
            self.new.subscribe(),
        )
    }

    pub async fn follow(&self, connection: &Connection) -> Infallible {
        let day_ago = Millis(ops::now().0 - PERIOD.as_millis() as i64 * PERIODS);
        let mut position = Position { time: day_ago, sequence: 0, old_until: None };
        loop {
            let Err(error) = self.read(&Results::new(connection), &mut position).await;
            if error.is_missing_stream() {
                position.old_until = Some(0);
            }
            tracing::debug!(%error, "following the results again");
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }

    /// It goes on from a time, which unlike a sequence still holds after NATS has lost its storage.
    async fn read(&self, results: &Results, position: &mut Position) -> Result<Infallible, NatsError> {
        if position.old_until.is_none() {
            position.old_until = Some(results.last_sequence().await?);
        }
        let (resumed, mut cursor) = ((position.time, position.sequence), results.read_since(position.time).await?);
        loop {
            let Some(message) = cursor.follow().await? else {
                position.old_until = Some(0);
                continue;
            };
            if (message.time, message.sequence) > resumed {
                self.take(&message, Some(message.sequence) > position.old_until);
                (position.time, position.sequence) = (message.time, message.sequence);
            }
        }
    }

    fn take(&self, message: &StoredMessage, is_new: bool) {
        let Ok(result) = message.result() else { return };
        self.tallies.lock().add(&result, message.time);
        if is_new {
            let (item, mut kept) =
                ((message.sequence, serde_json::to_string(&result).unwrap_or_default().into()), self.kept.lock());
            if kept.len() == KEPT {
                kept.pop_front();
            }
            kept.push_back(Item::clone(&item));
            let _ = self.new.send(item);
        }
    }
}
