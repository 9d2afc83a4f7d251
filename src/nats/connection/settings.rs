//! Reaching NATS: addresses, credentials and TLS.

use std::{path::PathBuf, time::Duration};

use async_nats::{AuthError, ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::broadcast;

use super::{
    credentials::{self, Credentials},
    urls,
    violation::Violation,
};
use crate::{
    nats::{Connection, setup::permissions::Role},
    wire::names::{self, Names},
};

const DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsSettings {
    /// Server URLs (nats, tls, ws or wss), separated by commas [default: $NATS_URL, else nats://127.0.0.1:4222]
    #[arg(long, env = "DECOCAST_NATS", hide_env_values = true, global = true, value_name = "URL")]
    nats: Option<SecretString>,
    /// Starts every subject, stream and bucket
    #[arg(long, env = "DECOCAST_PREFIX", global = true, default_value = "decocast", value_parser = names::token)]
    prefix: String,
    /// The JetStream domain that holds the streams, when it is behind a leaf node
    #[arg(long, env = "DECOCAST_NATS_DOMAIN", global = true, value_name = "NAME", value_parser = names::token)]
    nats_domain: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// The certificate authority to trust, in PEM; requires TLS
    #[arg(long, env = "DECOCAST_NATS_CA", global = true, value_name = "PATH")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, in PEM; requires TLS
    #[arg(long, env = "DECOCAST_NATS_CERT", global = true, value_name = "PATH")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key, in PEM
    #[arg(long, env = "DECOCAST_NATS_KEY", global = true, value_name = "PATH")]
    nats_key: Option<PathBuf>,
    /// Begin with the TLS handshake, for a server that has handshake_first
    #[arg(long, env = "DECOCAST_NATS_TLS_FIRST", global = true)]
    nats_tls_first: bool,
    /// Starts the subjects of replies, so that each role can be kept to its own
    #[arg(long, env = "DECOCAST_NATS_INBOX_PREFIX", global = true, default_value = "_INBOX", value_name = "TOKEN",
          value_parser = names::token)]
    nats_inbox_prefix: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Trying again cannot help.
    #[error("{0}")]
    Settings(String),
    #[error("NATS at {0} refused the credentials: check --nats-creds, --nats-nkey, --nats-user or --nats-token")]
    Refused(String),
    #[error(
        "cannot reach NATS at {0}: {1}. Check that it is running, and --nats or NATS_URL; for TLS, --nats-ca and --nats-cert, and --nats-tls-first if it has handshake_first"
    )]
    Unreachable(String, String),
}

impl NatsSettings {
    /// The documented role that connects with these settings, if their inbox prefix tells.
    pub fn role(&self) -> Option<Role> {
        Role::of_inbox_prefix(&self.nats_inbox_prefix)
    }

    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let (servers, options) = self.options()?;
        let shown = servers.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect::<Vec<_>>().join(", ");
        let (violations, _) = broadcast::channel(128);
        let sender = violations.clone();
        let options = options.event_callback(move |event| {
            match event {
                Event::ServerError(ServerError::Other(text)) => {
                    tracing::warn!(error = text, "NATS reported an error");
                    if let Ok(violation) = text.parse::<Violation>() {
                        let _ = sender.send(violation);
                    }
                }
                Event::Disconnected => tracing::warn!("lost the connection to NATS"),
                Event::Connected => tracing::info!("connected to NATS"),
                _ => {}
            }
            std::future::ready(())
        });
        let deadline = DEADLINE.saturating_mul(servers.len().try_into().unwrap_or(1));
        let client = match tokio::time::timeout(deadline, options.connect(servers)).await {
            Ok(Ok(client)) => client,
            Ok(Err(error)) => {
                return Err(match error.kind() {
                    ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                        ConnectError::Refused(shown)
                    }
                    ConnectErrorKind::Configuration => ConnectError::Settings(
                        "a ws:// URL cannot have TLS: write wss://, or drop the TLS settings".into(),
                    ),
                    _ => ConnectError::Unreachable(shown, error.to_string()),
                });
            }
            Err(_) => return Err(ConnectError::Unreachable(shown, "no answer".into())),
        };
        Ok(Connection::new(client, Names::new(&self.prefix), self.nats_domain.clone(), violations))
    }

    fn options(&self) -> Result<(Vec<ServerAddr>, ConnectOptions), ConnectError> {
        let from_env = std::env::var("NATS_URL").ok().filter(|urls| !urls.is_empty());
        let list = self.nats.as_ref().map(|urls| urls.expose_secret().to_owned()).or(from_env);
        let (servers, in_url) = urls::parse(list.as_deref().unwrap_or("nats://127.0.0.1:4222"))
            .map_err(|error| ConnectError::Settings(error.to_string()))?;

        let credentials = self.credentials.clone();
        // Reading the files now reports an unusable file by name. Later it would look like a refusal by the server.
        credentials.answer(in_url.as_ref(), b"")?;
        let authenticate = move |nonce: Vec<u8>| {
            let (credentials, in_url) = (credentials.clone(), in_url.clone());
            let answer = tokio::task::spawn_blocking(move || credentials.answer(in_url.as_ref(), &nonce));
            async move { answer.await.map_err(AuthError::new)?.map_err(AuthError::new) }
        };
        let options = ConnectOptions::with_auth_callback(authenticate)
            .name("decocast")
            .custom_inbox_prefix(&self.nats_inbox_prefix)
            .connection_timeout(DEADLINE / 2)
            .ping_interval(Duration::from_secs(5))
            .read_buffer_capacity(u16::MAX)
            .max_reconnects(None)
            .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.saturating_sub(1).min(20) as u64));
        Ok((servers, self.with_tls(options)?))
    }

    /// The library reads these files again for each connection.
    fn with_tls(&self, mut options: ConnectOptions) -> Result<ConnectOptions, ConnectError> {
        for path in [&self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            credentials::read(path)?;
            options = options.require_tls(true);
        }
        if self.nats_tls_first {
            options = options.tls_first();
        }
        if let Some(ca) = &self.nats_ca {
            options = options.add_root_certificates(ca.clone());
        }
        match (&self.nats_cert, &self.nats_key) {
            (Some(cert), Some(key)) => Ok(options.add_client_certificate(cert.clone(), key.clone())),
            (None, None) => Ok(options),
            _ => Err(ConnectError::Settings("--nats-cert and --nats-key go together".into())),
        }
    }
}
