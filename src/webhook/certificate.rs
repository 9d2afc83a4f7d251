//! A TLS certificate that is reloaded when its files change. While they are broken, the last good certificate is kept.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The files are polled, because a mounted Secret changes by a swap of links that file watches miss.
const EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, #[source] std::io::Error),
    #[error("--tls-cert is not PEM")]
    Chain,
    #[error("--tls-key holds no private key in PEM")]
    Key,
    #[error("--tls-cert and --tls-key are not a usable pair: {0}")]
    Pair(#[from] rustls::Error),
}

pub struct Certificate {
    chain: PathBuf,
    key: PathBuf,
    config: RustlsConfig,
    loaded: [Vec<u8>; 2],
}

impl Certificate {
    pub async fn load(chain: PathBuf, key: PathBuf) -> Result<Self, CertificateError> {
        let loaded = [read(&chain).await?, read(&key).await?];
        Ok(Self { chain, key, config: RustlsConfig::from_config(server_config(&loaded)?), loaded })
    }

    /// A configuration that follows the files while [`Self::keep_fresh`] runs.
    pub fn config(&self) -> RustlsConfig {
        self.config.clone()
    }

    pub async fn keep_fresh(&self) {
        let mut seen = self.loaded.clone();
        loop {
            tokio::time::sleep(EVERY).await;
            let files = [read(&self.chain).await.unwrap_or_default(), read(&self.key).await.unwrap_or_default()];
            if files == seen {
                continue;
            }
            match server_config(&files) {
                Ok(config) => {
                    self.config.reload_from_config(config);
                    tracing::info!("loaded a new certificate");
                }
                Err(error) => tracing::warn!(%error, "keeping the old certificate"),
            }
            seen = files;
        }
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, CertificateError> {
    tokio::fs::read(path).await.map_err(|error| CertificateError::Read(path.into(), error))
}

/// axum-server's own loader would offer HTTP/2, whose streams the bound on connections does not limit.
fn server_config([chain, key]: &[Vec<u8>; 2]) -> Result<Arc<ServerConfig>, CertificateError> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(|_| CertificateError::Chain)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| CertificateError::Key)?;
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config?))
}
