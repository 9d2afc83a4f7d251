//! An HTTP listener with a bound on its connections, and a deadline for each step of a client.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

const PATIENCE: Duration = Duration::from_secs(10);
const CONNECTION_LIFE: Duration = Duration::from_secs(60);

pub async fn bind(address: SocketAddr, purpose: &str) -> Result<TcpListener, String> {
    let failed =
        |error: io::Error| format!("cannot listen on {address}: {error}. Choose another address for {purpose}");
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    tracing::info!(address = %listener.local_addr().map_err(failed)?, flag = purpose, "listening");
    Ok(listener)
}

/// Serves at most `connections` at once, each after `prepare` has had it, for example to add TLS.
pub async fn serve<S, F>(listener: TcpListener, routes: Router, connections: usize, prepare: impl Fn(TcpStream) -> F)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = io::Result<S>> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(connections));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (prepared, service) = (prepare(socket), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            let _permit = permit;
            let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, prepared).await else { return };
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
            let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
            if tokio::time::timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(PATIENCE, connection).await;
            }
        });
    }
}
