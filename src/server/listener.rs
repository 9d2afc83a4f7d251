//! An HTTP listener with a bound on its connections, and a deadline for each step of a client.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Extension, Router};
use axum_server::{
    Server,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use tokio::{
    net::TcpListener,
    sync::{AcquireError, Semaphore},
};

/// How long a client may take over a handshake or a request's headers, or leave an answer unread.
const CLIENT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}. Choose another address for {flag}")]
pub struct ListenError {
    address: SocketAddr,
    flag: &'static str,
    source: io::Error,
}

pub struct Listener(Server<SocketAddr>);

impl Listener {
    /// `flag` is the setting that chose the address, for the log and for errors.
    pub async fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, ListenError> {
        let failed = |source: io::Error| ListenError { address, flag, source };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        // Accepted sockets inherit this, so a client that stops reading does not keep its connection.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&socket, CLIENT_DEADLINE.as_millis() as u32)
            .map_err(|error| failed(error.into()))?;
        tracing::info!(address = %socket.local_addr().map_err(failed)?, flag, "listening");
        let mut server = Server::from_listener(socket).http1_only();
        server.http_builder().http1().header_read_timeout(CLIENT_DEADLINE);
        Ok(Self(server))
    }

    /// Serves at most `connections` at once, over TLS if there is a configuration for it.
    pub async fn serve(self, routes: Router, connections: usize, tls: Option<RustlsConfig>) {
        let free = Arc::new(Semaphore::new(connections));
        // The server accepts no connection while it waits here for a permit, and a connection holds its permit until it
        // closes.
        let per_connection = tower::service_fn(move |_: SocketAddr| {
            let (free, routes) = (free.clone(), routes.clone());
            async move { Ok::<_, AcquireError>(routes.layer(Extension(Arc::new(free.acquire_owned().await?)))) }
        });
        let served = match tls {
            Some(config) => {
                let acceptor = RustlsAcceptor::new(config).handshake_timeout(CLIENT_DEADLINE);
                self.0.acceptor(acceptor).serve(per_connection).await
            }
            None => self.0.serve(per_connection).await,
        };
        if let Err(error) = served {
            tracing::error!(%error, "a listener has stopped");
        }
    }
}
