//! `decocast doctor`

use super::{
    Exit,
    output::{self, Output},
};
use crate::{
    domain::{target::Target, text::count},
    k8s::KubeSettings,
    nats::{connection::settings::NatsSettings, setup::permissions::Role},
    ops::doctor::{Check, CheckStatus, Request, doctor},
    wire::names::token,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The role to check these credentials for [default: by the inbox prefix, else the one that fits best]
    #[arg(long, env = "DECOCAST_ROLE")]
    role: Option<Role>,
    /// The cluster to try the permissions for, if they are narrowed to some
    #[arg(long, env = "DECOCAST_CLUSTER", value_name = "NAME", value_parser = token)]
    cluster: Option<String>,
    /// The site to try the permissions for, if they are narrowed to some
    #[arg(long, value_name = "NS/NAME")]
    target: Option<Target>,
}

pub async fn run(Args { role, cluster, target }: Args, nats: &NatsSettings, kube: &KubeSettings, out: &Output) -> Exit {
    let report = doctor(nats, kube, Request { role, cluster, target }).await;
    out.json(&report);
    for Check { area, status, message, fix } in &report.checks {
        let status = if *status == CheckStatus::Failed { "FAILED".into() } else { status.to_string() };
        out.line(&format!("{status:<8} {area:<12} {message}"));
        if let Some(fix) = fix {
            out.line(&format!("{:<21} Fix: {fix}.", ""));
        }
    }
    let tally = |status, noun| count(report.checks.iter().filter(|check| check.status == status).count(), noun);
    output::note(&format!("{} and {}.", tally(CheckStatus::Failed, "failure"), tally(CheckStatus::Warning, "warning")));
    if report.ok { Exit::Fine } else { Exit::BadNews }
}
