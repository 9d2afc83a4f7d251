//! Reaching Kubernetes: the kubeconfig, or the pod's ServiceAccount.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::{Semaphore, watch};

use super::{
    CONNECTIONS, Kube, KubeConfigError, kubeconfig,
    session::{Options, ProxyVariables, Session},
};
use crate::telemetry::metrics::Metrics;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeSettings {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, env = "DECOCAST_KUBECONFIG", global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context; audit and doctor take several [default: its current-context]
    #[arg(long, env = "DECOCAST_CONTEXT", global = true, value_name = "NAME")]
    context: Vec<String>,
    /// How long Kubernetes has to answer one request, and an exec plugin to give credentials
    #[arg(long, env = "DECOCAST_KUBE_TIMEOUT", global = true, default_value = "10s", value_name = "DURATION",
          value_parser = crate::domain::time::duration)]
    kube_timeout: Duration,
}

impl KubeSettings {
    /// The contexts that were asked for, each once. `None` stands for the default.
    pub fn contexts(&self) -> Vec<Option<&str>> {
        let mut contexts = Vec::new();
        for name in self.context.iter().map(|name| Some(name.as_str())) {
            contexts.extend((!contexts.contains(&name)).then_some(name));
        }
        if contexts.is_empty() { vec![None] } else { contexts }
    }

    pub async fn connect_command(&self, context: Option<&str>) -> Result<Kube, KubeConfigError> {
        self.connect(context, ProxyVariables::Honour, None).await
    }

    pub async fn connect_worker(&self, metrics: Metrics) -> Result<Kube, KubeConfigError> {
        let [context] = self.contexts()[..] else { return Err(KubeConfigError::SeveralContexts) };
        self.connect(context, ProxyVariables::Ignore, Some(metrics)).await
    }

    async fn connect(
        &self,
        context: Option<&str>,
        proxy_variables: ProxyVariables,
        metrics: Option<Metrics>,
    ) -> Result<Kube, KubeConfigError> {
        let (loaded, deadline) = (kubeconfig::find(self.kubeconfig.as_deref(), context).await?, self.kube_timeout);
        Ok(Kube {
            session: Arc::new(Session::start(loaded, Options { deadline, proxy_variables }).await?),
            deadline,
            connections: Arc::new(Semaphore::new(CONNECTIONS)),
            watch_refused: watch::Sender::new(None),
            metrics,
        })
    }
}
