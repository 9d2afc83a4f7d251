//! Reaching NATS: addresses, credentials and TLS.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use async_nats::{ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::broadcast;

use super::Connection;
use crate::{
    content::text::decode,
    wire::names::{self, Names},
};

const DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsSettings {
    /// Server URLs, separated by commas [default: $NATS_URL, else nats://127.0.0.1:4222]
    #[arg(long, env = "DECOCAST_NATS", hide_env_values = true, global = true, value_name = "URL")]
    nats: Option<SecretString>,
    /// Starts every subject, stream and bucket
    #[arg(long, env = "DECOCAST_PREFIX", global = true, default_value = "decocast", value_parser = names::token)]
    prefix: String,
    /// A credentials file, with a user JWT and its seed
    #[arg(long, env = "DECOCAST_NATS_CREDS", global = true, value_name = "PATH")]
    nats_creds: Option<PathBuf>,
    /// An NKey seed
    #[arg(long, env = "DECOCAST_NATS_NKEY", hide_env_values = true, global = true, value_name = "SEED")]
    nats_nkey: Option<SecretString>,
    /// A file that holds the NKey seed
    #[arg(long, env = "DECOCAST_NATS_NKEY_FILE", global = true, value_name = "PATH")]
    nats_nkey_file: Option<PathBuf>,
    /// A user name
    #[arg(long, env = "DECOCAST_NATS_USER", global = true, value_name = "NAME")]
    nats_user: Option<String>,
    /// The user's password
    #[arg(long, env = "DECOCAST_NATS_PASSWORD", hide_env_values = true, global = true, value_name = "PASSWORD")]
    nats_password: Option<SecretString>,
    /// A file that holds the password
    #[arg(long, env = "DECOCAST_NATS_PASSWORD_FILE", global = true, value_name = "PATH")]
    nats_password_file: Option<PathBuf>,
    /// A token
    #[arg(long, env = "DECOCAST_NATS_TOKEN", hide_env_values = true, global = true, value_name = "TOKEN")]
    nats_token: Option<SecretString>,
    /// A file that holds the token
    #[arg(long, env = "DECOCAST_NATS_TOKEN_FILE", global = true, value_name = "PATH")]
    nats_token_file: Option<PathBuf>,
    /// The certificate authority to trust, in PEM; requires TLS
    #[arg(long, env = "DECOCAST_NATS_CA", global = true, value_name = "PATH")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, in PEM; requires TLS
    #[arg(long, env = "DECOCAST_NATS_CERT", global = true, value_name = "PATH")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key, in PEM
    #[arg(long, env = "DECOCAST_NATS_KEY", global = true, value_name = "PATH")]
    nats_key: Option<PathBuf>,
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
        "cannot reach NATS at {0}: {1}. Check that it is running, and --nats or NATS_URL; for TLS, --nats-ca and --nats-cert"
    )]
    Unreachable(String, String),
}

impl NatsSettings {
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let (servers, options) = self.options().await?;
        let shown = servers.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect::<Vec<_>>().join(", ");
        let (violations, _) = broadcast::channel(16);
        let sender = violations.clone();
        let options = options.event_callback(move |event| {
            match event {
                Event::ServerError(ServerError::Other(text)) => {
                    tracing::warn!(error = text, "NATS reported an error");
                    if let Ok(violation) = text.parse() {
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
                    _ => ConnectError::Unreachable(shown, error.to_string()),
                });
            }
            Err(_) => return Err(ConnectError::Unreachable(shown, "no answer".into())),
        };
        Ok(Connection::new(client, Names::new(&self.prefix), violations))
    }

    async fn options(&self) -> Result<(Vec<ServerAddr>, ConnectOptions), ConnectError> {
        let mut options = ConnectOptions::new()
            .name("decocast")
            .custom_inbox_prefix(&self.nats_inbox_prefix)
            .connection_timeout(DEADLINE / 2)
            .ping_interval(Duration::from_secs(5))
            .read_buffer_capacity(u16::MAX)
            .max_reconnects(None)
            .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.saturating_sub(1).min(20) as u64));
        let from_env = std::env::var("NATS_URL").ok().filter(|urls| !urls.is_empty());
        let urls = self.nats.as_ref().map(|urls| urls.expose_secret().to_owned()).or(from_env);
        let mut servers = Vec::new();
        for text in urls.as_deref().unwrap_or("nats://127.0.0.1:4222").split(',') {
            // The text may hold a password, so it is never repeated.
            let bad =
                || ConnectError::Settings("--nats or NATS_URL is not a list of URLs like nats://host:4222".into());
            let mut url = text.trim().parse::<ServerAddr>().map_err(|_| bad())?.into_inner();
            let plain = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
            options = match (url.username(), url.password()) {
                ("", None) => options,
                (token, None) => options.token(plain(token)),
                (user, Some(password)) => options.user_and_password(plain(user), plain(password)),
            };
            url.host_str().filter(|host| !host.is_empty()).ok_or_else(bad)?;
            url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| bad())?;
            servers.push(ServerAddr::from_url(url).map_err(|_| bad())?);
        }
        Ok((servers, self.with_tls(self.with_credentials(options).await?).await?))
    }

    async fn with_credentials(&self, mut options: ConnectOptions) -> Result<ConnectOptions, ConnectError> {
        if let Some(path) = &self.nats_creds {
            let bad = |_| ConnectError::Settings(format!("{} is not a NATS credentials file", path.display()));
            options = options.credentials(&read(path).await?).map_err(bad)?;
        }
        if let Some(seed) = secret(&self.nats_nkey, &self.nats_nkey_file).await? {
            options = options.nkey(seed);
        }
        if let Some(token) = secret(&self.nats_token, &self.nats_token_file).await? {
            options = options.token(token);
        }
        match (&self.nats_user, secret(&self.nats_password, &self.nats_password_file).await?) {
            (Some(user), Some(password)) => Ok(options.user_and_password(user.clone(), password)),
            (None, None) => Ok(options),
            _ => Err(ConnectError::Settings("--nats-user goes with --nats-password or --nats-password-file".into())),
        }
    }

    async fn with_tls(&self, mut options: ConnectOptions) -> Result<ConnectOptions, ConnectError> {
        for path in [&self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            read(path).await?;
            options = options.require_tls(true);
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

async fn secret(value: &Option<SecretString>, file: &Option<PathBuf>) -> Result<Option<String>, ConnectError> {
    Ok(match file {
        Some(path) => Some(read(path).await?.trim_end_matches(['\r', '\n']).to_owned()),
        None => value.as_ref().map(|value| value.expose_secret().to_owned()),
    })
}

async fn read(path: &Path) -> Result<String, ConnectError> {
    let failed = |cause: String| ConnectError::Settings(format!("cannot read {}: {cause}", path.display()));
    let bytes = tokio::fs::read(path).await.map_err(|error| failed(error.to_string()))?;
    Ok(decode(&bytes).map_err(|flaw| failed(flaw.to_string()))?.into_owned())
}
