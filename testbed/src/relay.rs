//! A TCP relay in front of the API server, which sees only TLS.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Api, address};

pub struct Relay {
    pub address: SocketAddr,
    silence: watch::Sender<()>,
    connections: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn plain(api: &Api) -> Self {
        Self::start(api, false).await
    }

    /// An HTTP proxy that tunnels every CONNECT to the API server, whichever host it names.
    pub async fn http_proxy(api: &Api) -> Self {
        Self::start(api, true).await
    }

    async fn start(api: &Api, is_proxy: bool) -> Self {
        let listener = TcpListener::bind((address(), 18_443)).await.unwrap();
        let (address, upstream) = (listener.local_addr().unwrap(), api.cluster.url.trim_start_matches("https://"));
        let (silence, connections) = (watch::Sender::new(()), Arc::<AtomicUsize>::default());
        let (silenced, counted) = (silence.clone(), connections.clone());
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            loop {
                let (mut client, mut silenced) =
                    (BufReader::new(listener.accept().await.unwrap().0), silenced.subscribe());
                counted.fetch_add(1, Ordering::Relaxed);
                relays.spawn(async move {
                    if is_proxy {
                        let mut head = String::new();
                        while client.read_line(&mut head).await.ok()? > 2 {}
                        assert!(head.starts_with("CONNECT "), "{head}");
                        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
                    }
                    let mut server = TcpStream::connect(upstream).await.ok()?;
                    tokio::select! {
                        copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.ok(),
                        _ = silenced.changed() => {}
                    }
                    // Both sockets stay open, as behind a firewall that has forgotten them.
                    std::future::pending().await
                });
            }
        });
        Self { address, silence, connections, _task: AbortOnDropHandle::new(task) }
    }

    /// The connections that exist now carry nothing more, and are never closed. New ones work.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}
