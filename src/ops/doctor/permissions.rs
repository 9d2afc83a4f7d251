//! Whether this NATS user may do all that its role takes.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::{Area, Check, Request};
use crate::{
    domain::{target::Target, text::first_few},
    nats::{
        Connection, NatsError,
        setup::permissions::{Role, refused_publishes, refuses_subscribing},
    },
};

/// The subjects that a role is refused, keyed by the feature that needs them. `None` stands for the role's whole job.
type Refused = BTreeMap<Option<&'static str>, Vec<String>>;

/// Gives a failure if this user may not subscribe to its own replies. No other check would then get an answer.
pub async fn check_replies(connection: &Connection) -> Option<Check> {
    let subject = refuses_subscribing(connection, None).await.ok()??;
    let fix = "Give this role's --nats-inbox-prefix: _ADMIN, _WORKER or _OPS in deploy/nats-permissions.conf";
    Some(Area::Permissions.failed(format!("this user may not subscribe to its replies on {subject}"), fix))
}

/// Checks the permissions of `role`, or else of the role that fits best, and also gives the role that was checked. A
/// user who may do what every role does has no role.
pub async fn check(connection: &Connection, role: Option<Role>, request: &Request) -> (Option<Role>, Vec<Check>) {
    let tried = match probe(connection, role.as_ref().map_or(Role::VARIANTS, std::slice::from_ref), request).await {
        Ok(tried) => tried,
        Err(error) => return (role, vec![Area::Permissions.skipped(format!("cannot tell: {error}"))]),
    };
    if role.is_none() && tried.iter().all(|(_, refused)| refused.is_empty()) {
        return (None, vec![Area::Permissions.ok("this user may do all that any role does")]);
    }
    let nearest = tried.into_iter().min_by_key(|(_, refused)| refused.get(&None).map_or(0, Vec::len));
    nearest.map_or_else(Default::default, |(role, refused)| (Some(role), describe(role, refused)))
}

fn describe(role: Role, refused: Refused) -> Vec<Check> {
    let grant = format!("Grant what DECOCAST_{} has in deploy/nats-permissions.conf", role.to_string().to_uppercase());
    let can_work = !refused.contains_key(&None);
    let lacks = refused.into_iter().map(|(loss, subjects)| {
        let refused = format!("the {role} role is refused {}", first_few(subjects.into_iter()));
        match loss {
            Some(loss) => Area::Permissions.warning(format!("{loss}: {refused}"), &grant),
            None => Area::Permissions.failed(
                refused,
                format!("{grant}. If this user is meant for less, give --role, --target or --cluster"),
            ),
        }
    });
    can_work
        .then(|| Area::Permissions.ok(format!("this user can do the job of the {role} role")))
        .into_iter()
        .chain(lacks)
        .collect()
}

/// What each of `roles` is refused. The server logs each probe, so none is made twice.
async fn probe(connection: &Connection, roles: &[Role], request: &Request) -> Result<Vec<(Role, Refused)>, NatsError> {
    let (names, cluster) = (connection.names(), request.cluster.as_deref().unwrap_or("doctor"));
    let target = request.target.clone().unwrap_or_else(|| Target::lossy("doctor.doctor"));
    let needed: Vec<_> = roles.iter().map(|role| role.permissions(names, cluster, &target)).collect();
    let subjects: BTreeSet<&str> = needed.iter().flatten().map(|permission| permission.subject.as_str()).collect();
    let answers = refused_publishes(connection, &Vec::from_iter(subjects)).await?;
    let mut tried = Vec::new();
    for (&role, permissions) in roles.iter().zip(&needed) {
        let mut refused = Refused::new();
        for permission in permissions {
            if let Some(subject) = answers.get(&permission.subject) {
                refused.entry(permission.only_for).or_default().push(subject.clone());
            }
        }
        if role == Role::Worker
            && let Some(subject) = refuses_subscribing(connection, Some(names.check(cluster, &target))).await?
        {
            refused.entry(None).or_default().push(format!("a subscription to {subject}"));
        }
        tried.push((role, refused));
    }
    Ok(tried)
}
