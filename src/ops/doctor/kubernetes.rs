//! Whether a cluster has the CRD, and lets this account do its role's job.

use super::{Area, Check};
use crate::{
    k8s::{
        Kube, KubeConfigError, KubeError, KubeSettings,
        access::{AUDIT_RIGHTS, DecofileCrd, Right, WORKER_RIGHTS},
    },
    nats::setup::permissions::Role,
};

const AREA: Area = Area::Kubernetes;

/// Without a `role`, the account is checked for the rights that a worker needs.
pub async fn check(settings: &KubeSettings, context: Option<&str>, role: Option<Role>) -> Vec<Check> {
    if role == Some(Role::Admin) {
        return vec![AREA.skipped("a publisher needs no Kubernetes")];
    }
    let mut checks = match settings.connect_command(context).await {
        Ok(kube) => cluster(&kube, role).await.unwrap_or_else(|error| {
            vec![AREA.failed(error, "Check that kubectl works with the same kubeconfig and context, from here")]
        }),
        Err(KubeConfigError::NotFound) if role != Some(Role::Worker) => {
            vec![AREA.skipped("no kubeconfig was found, which only `run` and `audit` need")]
        }
        Err(error) => vec![AREA.failed(error, "Mend the kubeconfig, or give another with --kubeconfig and --context")],
    };
    if let Some(context) = context {
        checks.iter_mut().for_each(|check| check.message = format!("{context}: {}", check.message));
    }
    checks
}

async fn cluster(kube: &Kube, role: Option<Role>) -> Result<Vec<Check>, KubeError> {
    let crd = match kube.decofile_crd().await? {
        DecofileCrd::Complete => AREA.ok("the Decofile CRD is there"),
        DecofileCrd::Missing => AREA
            .failed("there is no Decofile CRD at deco.sites/v1alpha1", "Install the deco operator, or check --context"),
        DecofileCrd::WithoutStatus => AREA.failed(
            "the Decofile CRD has no status subresource, so no condition can be written",
            "Apply the CRD of the operator's current release",
        ),
    };
    let knative = match kube.has_knative().await? {
        true => AREA.ok("Knative Serving is there"),
        false => AREA.skipped("there is no Knative Serving, so pods are found by their label alone"),
    };
    let rights = match role {
        Some(Role::Ops) => match lacking(kube, &AUDIT_RIGHTS).await? {
            None => AREA.ok("this account can run `decocast audit`"),
            Some(lacking) => AREA.warning(
                format!("`decocast audit` fails: this account may not {lacking}"),
                "Bind the ClusterRole decocast-audit, or the one that `helm get notes` names",
            ),
        },
        _ => match lacking(kube, &WORKER_RIGHTS).await? {
            None => AREA.ok("this account has the RBAC rules that a worker needs"),
            Some(lacking) => AREA.failed(
                format!("this account may not {lacking} in all namespaces"),
                "Bind the ClusterRole in deploy/base/rbac.yaml. If it is not a worker's account, give --role ops",
            ),
        },
    };
    Ok(vec![crd, knative, rights])
}

/// Lists the `rights` that the account lacks, in words that complete "may not …". `None` if it lacks none.
async fn lacking(kube: &Kube, rights: &[Right]) -> Result<Option<String>, KubeError> {
    let allowed = futures::future::try_join_all(rights.iter().map(|right| kube.allows(*right))).await?;
    let lacking = rights.iter().zip(allowed).filter(|(_, allowed)| !allowed);
    let lacking: Vec<String> = lacking.map(|(right, _)| format!("{} {}", right.verb, right.resource)).collect();
    Ok((!lacking.is_empty()).then(|| lacking.join(", ")))
}
