//! `decocast audit`

use super::{
    CommandResult, Exit,
    output::{self, Output},
};
use crate::{
    domain::{target::namespace, text::count},
    k8s::KubeSettings,
    ops::audit::{Audit, Problem, SHARED_ID, audit_contexts},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this namespace
    #[arg(short, long, env = "DECOCAST_NAMESPACE", value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
}

pub async fn run(args: Args, kube: &KubeSettings, out: &Output) -> CommandResult {
    let (audit, mut failures) = audit_contexts(kube, args.namespace.as_deref()).await;
    let several = kube.contexts().len() > 1;
    if !several && let Some((_, error)) = failures.pop() {
        return Err(error.into());
    }
    print_table(out, &audit.problems, several);
    let exit = summarize(&audit);
    for (context, error) in &failures {
        output::note(&format!("error: {} was not audited: {error}", context.as_deref().unwrap_or_default()));
    }
    Ok(if failures.is_empty() { exit } else { exit.max(Exit::CannotTell) })
}

fn print_table(out: &Output, problems: &[Problem], with_contexts: bool) {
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
    if !with_contexts {
        return out.table(["NAMESPACE", "SERVICE", "REVISION", "DECOFILE", "REASON", "PODS"], problems.iter().map(row));
    }
    let with_context = |it: &Problem| {
        let [namespace, service, revision, decofile, reason, pods] = row(it);
        [it.context.clone().unwrap_or_default(), namespace, service, revision, decofile, reason, pods]
    };
    let header = ["CONTEXT", "NAMESPACE", "SERVICE", "REVISION", "DECOFILE", "REASON", "PODS"];
    out.table(header, problems.iter().map(with_context));
}

fn summarize(Audit { examined, problems }: &Audit) -> Exit {
    let examined = count(*examined, "revision");
    if problems.is_empty() {
        output::note(&format!("Found {examined} taking publishes, and none without a token."));
        return Exit::Fine;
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
    Exit::BadNews
}
