//! Following the results with one consumer, for the chart and for all who listen to `/api/v1/events`.
//!
//! A listener that is behind reads what it lacks from NATS, so it misses nothing after a restart or at another replica.

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast, mpsc};

use super::{
    Console,
    refusal::Refusal,
    tallies::{PERIOD, PERIODS, Tallies},
};
use crate::{
    domain::time::Millis,
    ops::{
        self, Connection, OpsError,
        feed::{Position, Reader, Stored},
    },
};

/// How many results a listener may fall behind before it has to read from NATS.
const SHARED: usize = 1024;
/// Listeners share the HTTP server's limit on connections with the pages, and must leave room for those.
const MOST_LISTENERS: usize = 128;
/// Each listener that catches up has a batch of results in memory.
const CATCHING_UP_AT_ONCE: usize = 8;
/// A listener that reads slowly then goes to the back of the line, so that it keeps no other from catching up.
const LONGEST_TURN: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A result as JSON, or `None` for one that cannot be read.
type Item = (Position, Option<Arc<str>>);

pub enum Heard {
    /// A result, with the id by which a listener can resume after it.
    Result { id: String, json: Arc<str> },
    /// Some results since the listener's last have expired.
    Gap,
}

pub struct Feed {
    pub tallies: Mutex<Tallies>,
    listeners: Arc<Semaphore>,
    catching_up: Semaphore,
    new: broadcast::Sender<Item>,
}

impl Default for Feed {
    fn default() -> Self {
        Self {
            tallies: Mutex::default(),
            listeners: Arc::new(Semaphore::new(MOST_LISTENERS)),
            catching_up: Semaphore::new(CATCHING_UP_AT_ONCE),
            new: broadcast::Sender::new(SHARED),
        }
    }
}

fn item((position, result): Stored) -> Item {
    (position, result.and_then(|result| serde_json::to_string(&result).ok()).map(Into::into))
}

impl Feed {
    pub async fn follow(&self, connection: &Connection) -> Infallible {
        let mut position = Position { time: Millis(ops::now().0 - PERIOD.as_millis() as i64 * PERIODS), sequence: 0 };
        loop {
            let Err(error) = self.read(connection, &mut position).await;
            tracing::debug!(%error, "following the results again");
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }

    async fn read(&self, connection: &Connection, position: &mut Position) -> Result<Infallible, OpsError> {
        let mut reader = Reader::after(connection, *position).await?;
        loop {
            let (at, result) = reader.follow().await?;
            result.iter().for_each(|result| self.tallies.lock().add(result, at.time));
            if self.new.receiver_count() > 0 {
                let _ = self.new.send(item((at, result)));
            }
            *position = at;
        }
    }
}

struct Listener {
    console: Arc<Console>,
    /// The position of the last result that the listener has been given.
    position: Position,
    to: mpsc::Sender<Heard>,
}

impl Console {
    /// Gives the results after the one with `last_id`, or from now on if that is empty.
    pub(super) async fn listen(self: &Arc<Self>, last_id: &str) -> Result<mpsc::Receiver<Heard>, Refusal> {
        let too_many = |_| Refusal::unavailable("there are too many listeners: read the result stream on NATS instead");
        let place = self.feed.listeners.clone().try_acquire_owned().map_err(too_many)?;
        let (connection, new) = (self.connection()?, self.feed.new.subscribe());
        let parts: Result<Vec<u64>, _> = last_id.split('-').map(str::parse).collect();
        let position = match parts.as_deref() {
            _ if last_id.is_empty() => Position::latest(connection).await?,
            Ok(&[sequence, time]) => Position { time: Millis(time.try_into().unwrap_or(0)), sequence },
            // Release 0.2 gave the sequence alone.
            Ok(&[sequence]) => Position::of_sequence(connection, sequence).await?,
            _ => return Err(Refusal::bad_request("Last-Event-ID is not the id of an event")),
        };
        let (to, heard) = mpsc::channel(1);
        let mut listener = Listener { console: self.clone(), position, to: to.clone() };
        tokio::spawn(async move {
            tokio::select! {
                () = listener.serve(new) => {}
                () = to.closed() => {}
            }
            drop(place);
        });
        Ok(heard)
    }
}

impl Listener {
    async fn serve(&mut self, mut new: broadcast::Receiver<Item>) {
        loop {
            while let Err(error) = self.catch_up().await {
                tracing::debug!(%error, "a listener catches up again");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
            // Anything but the very next result shows that this listener lacks some.
            while let Ok((position, json)) = new.recv().await {
                if position.is_after(self.position) {
                    if Some(position.sequence) != self.position.sequence.checked_add(1) {
                        break;
                    }
                    self.give((position, json)).await;
                }
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), OpsError> {
        let console = self.console.clone();
        loop {
            let (_turn, connection) = (console.feed.catching_up.acquire().await, console.connected()?);
            if let Ok(done) = tokio::time::timeout(LONGEST_TURN, self.give_stored(connection)).await {
                return done;
            }
        }
    }

    async fn give_stored(&mut self, connection: &Connection) -> Result<(), OpsError> {
        if self.position.is_out_of_reach(connection).await? {
            let _ = self.to.send(Heard::Gap).await;
        }
        let mut reader = Reader::after(connection, self.position).await?;
        while let Some(stored) = reader.next().await? {
            self.give(item(stored)).await;
        }
        Ok(())
    }

    async fn give(&mut self, (position, json): Item) {
        if let Some(json) = json {
            let _ =
                self.to.send(Heard::Result { id: format!("{}-{}", position.sequence, position.time.0), json }).await;
        }
        self.position = position;
    }
}
