//! Reaching Kubernetes: the kubeconfig, or the pod's ServiceAccount.

use std::{path::PathBuf, sync::Arc, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::sync::Semaphore;

use super::{CONNECTIONS, Kube, watch};
use crate::telemetry::metrics::Metrics;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeSettings {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, env = "DECOCAST_KUBECONFIG", global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// How long Kubernetes has to answer one request
    #[arg(long, env = "DECOCAST_KUBE_TIMEOUT", global = true, default_value = "10s", value_name = "DURATION",
          value_parser = crate::domain::time::duration)]
    kube_timeout: Duration,
}

/// The first two keep no source: a parser's message can quote the file, and so its credentials.
#[derive(Debug, thiserror::Error)]
pub enum KubeConfigError {
    #[error("{} is missing, or is not a usable kubeconfig", .0.display())]
    Unusable(PathBuf),
    #[error("found no usable Kubernetes configuration: give --kubeconfig or KUBECONFIG")]
    NotFound,
    #[error("cannot use the Kubernetes configuration: {0}")]
    Client(#[source] Box<kube::Error>),
}

impl KubeSettings {
    pub async fn connect(&self, metrics: Option<Metrics>) -> Result<Kube, KubeConfigError> {
        let mut config = match &self.kubeconfig {
            Some(path) => {
                let unusable = |_| KubeConfigError::Unusable(path.clone());
                let file = Kubeconfig::read_from(path).map_err(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
            }
            None => Config::infer().await.map_err(|_| KubeConfigError::NotFound)?,
        };
        config.default_retry = false;
        // Pod specs hold reload tokens, so they must not pass through a proxy.
        config.proxy_url = None;
        config.connect_timeout = Some(self.kube_timeout);
        config.read_timeout = Some(watch::LONGEST_SILENCE);
        let client = Client::try_from(config).map_err(|error| KubeConfigError::Client(error.into()))?;
        Ok(Kube { client, deadline: self.kube_timeout, connections: Arc::new(Semaphore::new(CONNECTIONS)), metrics })
    }
}
