//! Turning a kubeconfig's exec plugin or token file into plain credentials.
//!
//! kube would run the plugin itself, but without a deadline, and it keeps a token that the server has refused.

use std::{io::IsTerminal, process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

const LARGEST_OUTPUT: u64 = 1 << 20;
/// How long a token from a file is used before the file is read again. The kubelet replaces a projected token minutes
/// before it expires.
const TOKEN_FILE_LIFE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialsError {
    #[error("its tokenFile {0} cannot be read: {1}")]
    TokenFile(String, std::io::Error),
    #[error("its exec plugin {0} cannot be run: {1}")]
    Start(String, std::io::Error),
    #[error("its exec plugin {0} failed ({1})")]
    Failed(String, std::process::ExitStatus),
    #[error("its exec plugin {0} did not end within --kube-timeout ({timeout})", timeout = humantime::format_duration(*.1))]
    Hung(String, Duration),
    #[error("its exec plugin {0} printed no ExecCredential")]
    Output(String),
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<SecretString>,
    client_certificate_data: Option<String>,
    client_key_data: Option<SecretString>,
    expiration_timestamp: Option<Timestamp>,
}

/// Puts a token or a certificate into `user`, and gives the time at which that must be renewed, if ever.
pub(super) async fn resolve(user: &mut AuthInfo, deadline: Duration) -> Result<Option<Timestamp>, CredentialsError> {
    user.token.take_if(|token| token.expose_secret().is_empty());
    let (file, plugin) = (user.token_file.take().filter(|path| !path.is_empty()), user.exec.take());
    if user.token.is_some() {
        return Ok(None);
    }
    if let Some(path) = file {
        let text = tokio::fs::read_to_string(&path).await.map_err(|error| CredentialsError::TokenFile(path, error))?;
        user.token = Some(text.trim().into());
        return Ok(Timestamp::now().checked_add(TOKEN_FILE_LIFE).ok());
    }
    let Some(plugin) = plugin else { return Ok(None) };
    let status = run(&plugin, deadline).await?;
    user.token = status.token;
    if let (Some(certificate), Some(key)) = (status.client_certificate_data, status.client_key_data) {
        user.client_certificate_data = Some(STANDARD.encode(certificate));
        user.client_key_data = Some(STANDARD.encode(key.expose_secret()).into());
    }
    Ok(status.expiration_timestamp)
}

async fn run(plugin: &ExecConfig, deadline: Duration) -> Result<Status, CredentialsError> {
    let program = plugin.command.clone().unwrap_or_default();
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let info = json!({
        "apiVersion": plugin.api_version, "kind": "ExecCredential",
        "spec": { "interactive": interactive, "cluster": plugin.cluster },
    });
    let mut command = Command::new(&program);
    command.args(plugin.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    if !interactive {
        // A process group lets a script be killed together with its children. An interactive plugin gets no group of
        // its own, since it could then not read the terminal.
        command.stdin(Stdio::null()).process_group(0);
    }
    let cannot_run = |error| CredentialsError::Start(program.clone(), error);
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().map_err(cannot_run)?;
    let group = child.id().filter(|_| !interactive).and_then(|id| Pid::from_raw(id.try_into().ok()?));

    let mut output = Vec::new();
    let finish = async {
        if let Some(stdout) = child.stdout.take() {
            stdout.take(LARGEST_OUTPUT).read_to_end(&mut output).await?;
        }
        child.wait().await
    };
    let Ok(ended) = tokio::time::timeout(deadline, finish).await else {
        group.map(|group| kill_process_group(group, Signal::KILL));
        return Err(CredentialsError::Hung(program, deadline));
    };
    match ended.map_err(cannot_run)? {
        status if status.success() => serde_saphyr::from_slice(&output)
            .map(|it: ExecCredential| it.status)
            .map_err(|_| CredentialsError::Output(program)),
        status => Err(CredentialsError::Failed(program, status)),
    }
}
