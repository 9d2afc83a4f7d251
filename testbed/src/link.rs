//! A long, narrow link to NATS, as a worker or a command in another region has.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Nats, address};

pub struct Link {
    pub url: String,
    longest_chain: Arc<AtomicU64>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
struct Shape {
    one_way: Duration,
    bytes_per_second: f64,
}

impl Link {
    /// Each connection has `bytes_per_second` in each direction.
    pub async fn start(nats: &Nats, round_trip: Duration, bytes_per_second: f64) -> Self {
        let (listener, upstream) = (TcpListener::bind((address(), 14_222)).await.unwrap(), (nats.ip, 14_222));
        let (url, longest_chain) = (format!("nats://{}", listener.local_addr().unwrap()), Arc::<AtomicU64>::default());
        let (shape, chain) = (Shape { one_way: round_trip / 2, bytes_per_second }, longest_chain.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let sockets = [listener.accept().await.unwrap().0, TcpStream::connect(upstream).await.unwrap()];
                sockets.iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let ([(from_client, to_client), (from_nats, to_nats)], chain) =
                    (sockets.map(TcpStream::into_split), chain.clone());
                connections.spawn(async move {
                    let (at_client, at_nats) = (AtomicU64::new(0), AtomicU64::new(0));
                    tokio::join!(
                        shape.carry((from_client, &at_client), (to_nats, &at_nats), &chain),
                        shape.carry((from_nats, &at_nats), (to_client, &at_client), &chain),
                    );
                });
            }
        });
        Self { url, longest_chain, _task: AbortOnDropHandle::new(task) }
    }

    /// The most round trips that a connection has made one after another since the last call, with its handshake.
    /// Requests that are on their way together count once.
    pub fn take_round_trips(&self) -> u64 {
        self.longest_chain.swap(0, Ordering::Relaxed) / 2
    }
}

impl Shape {
    /// Each end has a count of the crossings that lead up to what it has received, which the next crossing adds one to.
    async fn carry(
        self,
        (mut from, crossings_before): (OwnedReadHalf, &AtomicU64),
        (mut to, crossings_after): (OwnedWriteHalf, &AtomicU64),
        longest_chain: &AtomicU64,
    ) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let (mut buffer, mut free_at) = (vec![0; 16 << 10], Instant::now());
            while let Ok(read @ 1..) = from.read(&mut buffer).await {
                free_at = free_at.max(Instant::now()) + Duration::from_secs_f64(read as f64 / self.bytes_per_second);
                let crossings = crossings_before.load(Ordering::Relaxed) + 1;
                let _ = queue.send((free_at + self.one_way, crossings, buffer[..read].to_vec()));
            }
        };
        let write = async move {
            while let Some((due, crossings, bytes)) = queued.recv().await {
                sleep_until(due).await;
                crossings_after.fetch_max(crossings, Ordering::Relaxed);
                longest_chain.fetch_max(crossings, Ordering::Relaxed);
                let _ = to.write_all(&bytes).await;
            }
        };
        tokio::join!(read, write);
    }
}
