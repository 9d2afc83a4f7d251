//! Finding and reading the kubeconfig as kubectl does, with errors that name the file and the cause.
//!
//! No error quotes the file or keeps a source that does, since it holds credentials.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError, LoadDataError},
};

use crate::domain::text::{first_few, printable};

#[derive(Clone, Debug, thiserror::Error)]
pub enum KubeConfigError {
    #[error("found no usable Kubernetes configuration: give --kubeconfig or KUBECONFIG")]
    NotFound,
    #[error("{origin} is not a usable kubeconfig: {cause}")]
    Unusable { origin: Origin, cause: String },
    #[error("only audit and doctor take more than one --context")]
    SeveralContexts,
}

/// Where a configuration is read from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The files are merged. Where two define the same name, the first wins.
    Files {
        paths: Vec<PathBuf>,
        context: Option<String>,
    },
    ServiceAccount,
}

pub(super) struct Loaded {
    pub config: Config,
    /// The origin names the context that was used, so that a later load never moves to another cluster.
    pub origin: Origin,
    /// True if the proxy is the kubeconfig's own `proxy-url`, and not from the environment.
    pub has_proxy_url: bool,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files { paths, .. } => {
                f.write_str(&paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(":"))
            }
            Self::ServiceAccount => f.write_str("what the pod's ServiceAccount mounts"),
        }
    }
}

/// Loads the file of `--kubeconfig`, else the files of `KUBECONFIG`, else `~/.kube/config`, else the pod's
/// ServiceAccount.
pub(super) async fn find(flag: Option<&Path>, context: Option<&str>) -> Result<Loaded, KubeConfigError> {
    let files = |paths: Vec<PathBuf>| Origin::Files { paths, context: context.map(Into::into) };
    if let Some(path) = flag {
        return files(vec![path.into()]).load().await;
    }
    let listed: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default())
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    let in_home = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|_| listed.is_empty());
    let existing: Vec<PathBuf> = listed.iter().chain(&in_home).filter(|path| path.exists()).cloned().collect();
    let from_files = match (existing.is_empty(), listed.is_empty()) {
        (false, _) => files(existing).load().await,
        (true, false) => files(listed).load().await,
        (true, true) => Err(KubeConfigError::NotFound),
    };
    match from_files {
        Err(error) if context.is_none() => Origin::ServiceAccount.load().await.map_err(|_| error),
        other => other,
    }
}

impl Origin {
    pub(super) fn unusable(&self, cause: impl ToString) -> KubeConfigError {
        KubeConfigError::Unusable { origin: self.clone(), cause: printable(&cause.to_string(), 500) }
    }

    pub(super) async fn load(&self) -> Result<Loaded, KubeConfigError> {
        let Self::Files { paths, context } = self else {
            let config = Config::incluster().map_err(|error| self.unusable(error))?;
            return Ok(Loaded { config, origin: self.clone(), has_proxy_url: false });
        };
        let mut merged = Kubeconfig::default();
        for path in paths {
            let this_file = Self::Files { paths: vec![path.clone()], context: None };
            let mut file = Kubeconfig::read_from(path).map_err(|error| this_file.unusable(cause(&error)))?;
            file.current_context.take_if(|name| name.is_empty());
            merged = merged.merge(file).map_err(|error| this_file.unusable(cause(&error)))?;
        }
        let context = context.clone().or_else(|| merged.current_context.clone());
        let names = first_few(merged.contexts.iter().map(|it| it.name.clone()));
        let Some(chosen) = merged.contexts.iter().find(|it| Some(&it.name) == context.as_ref()) else {
            let missing = context.map_or_else(|| "no current-context".into(), |name| format!("no context {name}"));
            return Err(self.unusable(format!("it has {missing}. With --context, choose from: {names}")));
        };
        let cluster = merged.clusters.iter().find(|it| Some(&it.name) == chosen.context.as_ref().map(|it| &it.cluster));
        let has_proxy_url =
            cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.as_ref()).is_some_and(|url| !url.is_empty());

        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let config =
            Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| self.unusable(cause(&error)))?;
        if config.cluster_url.scheme().is_none() {
            return Err(self.unusable("its server does not start with https://"));
        }
        Ok(Loaded { config, origin: Self::Files { paths: paths.clone(), context }, has_proxy_url })
    }
}

fn cause(error: &KubeconfigError) -> String {
    let data = |field: &str, error: &LoadDataError| match error {
        LoadDataError::DecodeBase64(_) => format!("{field}-data is not base64 on one line"),
        LoadDataError::ReadFile(error, path) => {
            format!("{field} names {}, which cannot be read: {error}", path.display())
        }
        LoadDataError::NoBase64DataOrFile => format!("{field} is missing"),
    };
    match error {
        KubeconfigError::ReadConfig(error, _) => error.to_string(),
        KubeconfigError::Parse(error) => yaml_cause(error.without_snippet()),
        KubeconfigError::LoadClusterOfContext(name) => format!("its context names the cluster {name}, which it lacks"),
        KubeconfigError::LoadCertificateAuthority(error) => data("certificate-authority", error),
        KubeconfigError::LoadClientCertificate(error) => data("client-certificate", error),
        KubeconfigError::LoadClientKey(error) => data("client-key", error),
        KubeconfigError::ParseCertificates(_) => "its certificate authority is not PEM".into(),
        KubeconfigError::ParseProxyUrl(_) => "proxy-url or HTTPS_PROXY is not a URL".into(),
        other => other.to_string(),
    }
}

fn yaml_cause(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    let what = match error {
        Error::DuplicateMappingKey { key, .. } => {
            format!("the key {} is there twice", key.as_deref().unwrap_or("here"))
        }
        Error::SerdeMissingField { field, .. } => format!("{field} is missing"),
        Error::SerdeInvalidType { expected, .. } => format!("expected {expected}"),
        Error::SerdeUnknownVariant { expected, .. } => format!("expected one of {}", expected.join(", ")),
        Error::Unexpected { expected, .. } => format!("expected {expected}"),
        Error::InvalidScalar { ty, .. } => format!("expected a {ty}"),
        Error::NullIntoString { .. } => "the value is empty: remove it, or write \"\"".into(),
        _ => "this YAML cannot be read".into(),
    };
    let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
    format!("{}{what}. `kubectl config view --raw` may print a form that works", place.unwrap_or_default())
}

/// Why kube cannot make a client from a configuration that it has read.
pub(super) fn client_cause(error: &kube::Error) -> String {
    match error {
        kube::Error::ProxyProtocolUnsupported { .. } => {
            "its proxy does not start with http://, https:// or socks5://".into()
        }
        kube::Error::InferKubeconfig(error) => cause(error),
        // The output of an old auth-provider's command may hold a token.
        kube::Error::Auth(kube::client::AuthError::AuthExecRun { cmd, out }) => {
            format!("{cmd} failed ({})", out.status)
        }
        other => other.to_string(),
    }
}
