//! Finding the Knative revisions whose next publish would fail. The audit needs only Kubernetes, and only reads.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::OpsError;
use crate::{
    domain::{
        site::decofile::{Decofile, Storage},
        target::Target,
    },
    k8s::{Kube, KubeSettings},
};

#[derive(Default)]
pub struct Audit {
    /// How many revisions take publishes.
    pub examined: usize,
    pub problems: Vec<Problem>,
}

/// A revision that would refuse a publish, or a Decofile that shares its deployment id and so names no revision.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// The kubeconfig context, if the user has named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    pub namespace: String,
    pub service: String,
    pub revision: String,
    pub deployment_id: String,
    /// Empty while no Decofile has that deployment id.
    pub decofile: String,
    pub reason: &'static str,
    pub running: bool,
}

/// Audits each context that `settings` name. A context that fails does not stop the others, and is returned with its
/// error.
pub async fn audit_contexts(
    settings: &KubeSettings,
    namespace: Option<&str>,
) -> (Audit, Vec<(Option<String>, OpsError)>) {
    let (mut all, mut failures) = (Audit::default(), Vec::new());
    // The contexts are audited in turn, since an exec plugin may prompt on the terminal.
    for context in settings.contexts() {
        let audited = async { audit(&settings.connect_command(context).await?, namespace).await };
        let context = context.map(str::to_owned);
        match audited.await {
            Ok(Audit { examined, problems }) => {
                all.examined += examined;
                all.problems
                    .extend(problems.into_iter().map(|problem| Problem { context: context.clone(), ..problem }));
            }
            Err(error) => failures.push((context, error)),
        }
    }
    (all, failures)
}

/// The reason given for Decofiles that share a deployment id. Their publishes have no common order, so on the same pods
/// they would overwrite each other.
pub const SHARED_ID: &str = "SharedDeploymentId";

fn shared_ids(decofiles: &[(Target, Decofile)]) -> Vec<Problem> {
    let mut by_id = BTreeMap::<_, Vec<&Target>>::new();
    for (target, decofile) in decofiles.iter().filter(|(_, decofile)| decofile.storage != Storage::Podless) {
        by_id.entry((target.namespace(), &decofile.deployment_id)).or_default().push(target);
    }
    let sharing = by_id.iter().filter(|(_, targets)| targets.len() > 1);
    let sharing = sharing.flat_map(|((_, id), targets)| targets.iter().map(move |target| (*id, *target)));
    sharing
        .map(|(id, target)| Problem {
            namespace: target.namespace().into(),
            deployment_id: id.clone(),
            decofile: target.name().into(),
            reason: SHARED_ID,
            ..Problem::default()
        })
        .collect()
}

async fn audit(kube: &Kube, namespace: Option<&str>) -> Result<Audit, OpsError> {
    let (decofiles, services, revisions, with_pods) = tokio::try_join!(
        kube.decofiles(namespace),
        kube.services(namespace, None),
        kube.revisions(namespace),
        kube.revisions_with_pods(namespace),
    )?;
    let shared = shared_ids(&decofiles);
    let decofiles: HashMap<_, _> =
        decofiles.iter().map(|(target, it)| ((target.namespace(), &*it.deployment_id), (target, it))).collect();
    let services: HashMap<_, _> =
        services.iter().map(|service| ((&service.namespace, &service.name), service)).collect();
    let with_pods: HashSet<_> = with_pods.iter().map(|(namespace, name)| (namespace, name)).collect();

    let mut audit = Audit { examined: 0, problems: shared };
    for revision in &revisions {
        let running = with_pods.contains(&(&revision.namespace, &revision.name));
        let service = services.get(&(&revision.namespace, &revision.service)).copied();
        let Some(deployment_id) = revision.takes_publishes(service, running) else { continue };
        let decofile = decofiles.get(&(&*revision.namespace, deployment_id));
        if decofile.is_some_and(|(_, decofile)| decofile.storage == Storage::Podless) {
            continue;
        }
        audit.examined += 1;
        if let Some(cause) = revision.token.obstacle() {
            audit.problems.push(Problem {
                context: None,
                namespace: revision.namespace.clone(),
                service: revision.service.clone(),
                revision: revision.name.clone(),
                deployment_id: deployment_id.into(),
                decofile: decofile.map_or("", |(target, _)| target.name()).into(),
                reason: cause.as_str(),
                running,
            });
        }
    }
    Ok(audit)
}
