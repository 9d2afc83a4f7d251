//! `decocast audit`

use super::{
    CommandResult, Exit,
    output::{self, Output},
};
use crate::{
    domain::{target::is_namespace, text::count},
    k8s::Kube,
    ops::audit::{Audit, Problem, SHARED_ID, audit},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this namespace
    #[arg(short, long, env = "DECOCAST_NAMESPACE", value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    if is_namespace(text) { Ok(text.into()) } else { Err("a namespace has lower-case letters, digits and dashes") }
}

pub async fn run(args: Args, kube: &Kube, out: &Output) -> CommandResult {
    let Audit { examined, problems } = audit(kube, args.namespace.as_deref()).await?;
    out.json(&problems);
    let row = |it: &Problem| {
        let pods = if it.reason == SHARED_ID {
            ""
        } else if it.running {
            "running"
        } else {
            "none"
        };
        [&it.namespace, &it.service, &it.revision, &it.decofile, it.reason, pods].map(String::from)
    };
    out.table(["NAMESPACE", "SERVICE", "REVISION", "DECOFILE", "REASON", "PODS"], problems.iter().map(row));
    let examined = count(examined, "revision");
    if problems.is_empty() {
        output::note(&format!("Found {examined} taking publishes, and none without a token."));
        return Ok(Exit::Fine);
    }
    let (shared, refusing): (Vec<_>, Vec<_>) = problems.iter().partition(|problem| problem.reason == SHARED_ID);
    if !refusing.is_empty() {
        output::note(&format!(
            "Of {examined} taking publishes, {} would refuse the next. Redeploy each Service.",
            refusing.len()
        ));
    }
    if !shared.is_empty() {
        output::note(&format!(
            "{} Decofiles share a deployment id, so their publishes overwrite each other. Keep one for each id.",
            shared.len()
        ));
    }
    Ok(Exit::BadNews)
}
