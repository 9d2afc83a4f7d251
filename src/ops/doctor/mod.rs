//! Checking an installation, and saying how to mend it. Nothing here changes anything.

mod kubernetes;
mod permissions;
mod streams;
mod versions;
mod workers;

use serde::Serialize;

use self::streams::Streams;
use crate::{
    domain::target::Target,
    k8s::KubeSettings,
    nats::{Connection, NatsError, connection::settings::NatsSettings, setup::permissions::Role},
    ops::workers::ClusterWorkers,
};

pub struct Request {
    /// Without a role, the check goes by the inbox prefix, or else by what this user is allowed.
    pub role: Option<Role>,
    /// Permissions are tried for this cluster and site, since they may be narrowed to some.
    pub cluster: Option<String>,
    pub target: Option<Target>,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// True if no check has failed.
    pub ok: bool,
    pub role: Option<Role>,
    pub checks: Vec<Check>,
    pub clusters: Vec<ClusterWorkers>,
}

#[derive(Serialize)]
pub struct Check {
    pub area: Area,
    pub status: CheckStatus,
    pub message: String,
    /// How to mend the problem. Every warning and failure has a fix.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Area {
    Nats,
    Permissions,
    Streams,
    Storage,
    Workers,
    Versions,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// This role cannot make the check, or does not need what is checked.
    Skipped,
    /// Publishes still go live, but some guarantee is weakened.
    Warning,
    Failed,
}

impl Area {
    fn ok(self, message: impl ToString) -> Check {
        Check { area: self, status: CheckStatus::Ok, message: message.to_string(), fix: None }
    }

    fn skipped(self, message: impl ToString) -> Check {
        Check { status: CheckStatus::Skipped, ..self.ok(message) }
    }

    fn warning(self, message: impl ToString, fix: impl ToString) -> Check {
        Check { status: CheckStatus::Warning, fix: Some(fix.to_string()), ..self.ok(message) }
    }

    fn failed(self, message: impl ToString, fix: impl ToString) -> Check {
        Check { status: CheckStatus::Failed, ..self.warning(message, fix) }
    }

    /// The check to report when NATS has refused a question or has not answered it.
    fn unanswered(self, error: &NatsError) -> Check {
        match error {
            NatsError::Refused(violation) => self.skipped(format!("this user may not ask: {violation}")),
            NatsError::NoJetStream => self
                .failed(error, "Enable JetStream for this account. Behind a leaf node, give the hub's --nats-domain"),
            _ => self.failed(error, "Look at the NATS servers' logs, and at whether their cluster has a leader"),
        }
    }
}

pub async fn doctor(nats: &NatsSettings, kube: &KubeSettings, request: Request) -> Report {
    let mut report = Report { role: request.role.or_else(|| nats.role()), ..Report::default() };
    match nats.connect().await {
        Ok(connection) => check_nats(&connection, &request, &mut report).await,
        Err(error) => report.checks.push(Area::Nats.failed(error, "Mend the NATS settings: see docs/connecting.md")),
    }
    for context in kube.contexts() {
        report.checks.extend(kubernetes::check(kube, context, report.role).await);
    }
    report.ok = report.checks.iter().all(|check| check.status != CheckStatus::Failed);
    report
}

async fn check_nats(connection: &Connection, request: &Request, report: &mut Report) {
    report.checks.push(Area::Nats.ok(format!("connected to NATS {}", connection.server_version())));
    if let Some(failure) = permissions::check_replies(connection).await {
        return report.checks.push(failure);
    }
    let (role, checks) = permissions::check(connection, report.role, request).await;
    report.role = role;
    report.checks.extend(checks);
    // The permission probes have ended, so a refusal of one of these requests cannot be mistaken for a probe's answer.
    let (streams, (clusters, of_clusters)) = tokio::join!(check_streams(connection), check_clusters(connection));
    match streams {
        Ok(of_streams) => {
            report.checks.extend(of_streams.into_iter().chain(of_clusters));
            report.clusters = clusters;
        }
        Err(error) => report.checks.push(Area::Streams.unanswered(&error)),
    }
}

async fn check_streams(connection: &Connection) -> Result<Vec<Check>, NatsError> {
    let streams = Streams::read(connection).await?;
    let (suitability, storage) = tokio::join!(streams.suitability(connection), streams.storage(connection));
    Ok(streams.existence().into_iter().chain(suitability).chain(storage).collect())
}

async fn check_clusters(connection: &Connection) -> (Vec<ClusterWorkers>, Vec<Check>) {
    let (clusters, mut checks) = workers::check(connection).await;
    let names: Vec<&str> = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
    if !names.is_empty() {
        checks.extend(versions::check(connection, &names).await);
    }
    (clusters, checks)
}

/// The problems that keep publishes from going live, or soon will, as far as NATS shows them. This needs no permission
/// beyond those that `status` needs.
pub async fn obstacles(connection: &Connection) -> Vec<Check> {
    let Ok(streams) = Streams::read(connection).await else { return Vec::new() };
    let mut checks = streams.suitability(connection).await;
    checks.extend(workers::check(connection).await.1);
    checks.retain(|check| check.status == CheckStatus::Failed);
    checks.extend(streams.nearly_full());
    checks
}
