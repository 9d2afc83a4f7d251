//! `decocast audit`

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{
    Outcome, Status,
    output::{self, Output},
};
use crate::{
    domain::{decofile::Storage, target::is_namespace, text::count},
    k8s::Kube,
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding<'a> {
    namespace: &'a str,
    service: &'a str,
    revision: &'a str,
    deployment_id: &'a str,
    /// Empty while no Decofile has that deployment id.
    decofile: &'a str,
    reason: &'static str,
    running: bool,
}

pub async fn run(args: Args, kube: &Kube, out: &Output) -> Outcome {
    let namespace = args.namespace.as_deref();
    let (decofiles, services, revisions, with_pods) = tokio::try_join!(
        kube.decofiles(namespace),
        kube.services(namespace, None),
        kube.revisions(namespace),
        kube.revisions_with_pods(namespace),
    )?;
    let decofiles: HashMap<_, _> =
        decofiles.iter().map(|(target, it)| ((target.namespace(), &*it.deployment_id), (target, it))).collect();
    let services: HashMap<_, _> =
        services.iter().map(|service| ((&service.namespace, &service.name), service)).collect();
    let with_pods: HashSet<_> = with_pods.iter().map(|(namespace, name)| (namespace, name)).collect();

    let (mut findings, mut examined) = (Vec::new(), 0);
    for revision in &revisions {
        let running = with_pods.contains(&(&revision.namespace, &revision.name));
        let service = services.get(&(&revision.namespace, &revision.service)).copied();
        let Some(deployment_id) = revision.takes_publishes(service, running) else { continue };
        let decofile = decofiles.get(&(&*revision.namespace, deployment_id));
        if decofile.is_some_and(|(_, decofile)| decofile.storage == Storage::Podless) {
            continue;
        }
        examined += 1;
        findings.extend(revision.token.obstacle().map(|reason| Finding {
            namespace: &revision.namespace,
            service: &revision.service,
            revision: &revision.name,
            deployment_id,
            decofile: decofile.map_or("", |(target, _)| target.name()),
            reason: reason.as_str(),
            running,
        }));
    }
    out.json(&findings);
    let row = |it: &Finding<'_>| {
        [it.namespace, it.service, it.revision, it.decofile, it.reason, if it.running { "running" } else { "none" }]
            .map(String::from)
    };
    out.table(["NAMESPACE", "SERVICE", "REVISION", "DECOFILE", "REASON", "PODS"], findings.iter().map(row));
    let examined = count(examined, "revision");
    if findings.is_empty() {
        output::note(&format!("Found {examined} taking publishes, and none without a token."));
        return Ok(Status::Fine);
    }
    output::note(&format!(
        "Of {examined} taking publishes, {} would refuse the next. Redeploy each Service.",
        findings.len()
    ));
    Ok(Status::BadNews)
}
