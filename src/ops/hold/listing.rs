//! The holds that are in force, and what waits under each.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    domain::{event::reason::Reason, fingerprint, scope::Scope},
    nats::Connection,
    ops::{
        OpsError,
        status::{self, Row, Status},
    },
    wire::proto::Hold,
};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedHold {
    #[serde(flatten)]
    pub hold: Hold,
    /// How many sites the hold covers. A site counts once, however many clusters have it.
    pub sites: usize,
    /// How many publishes wait.
    pub waiting: u32,
    /// How many sites have a deploy that waits.
    pub waiting_deploys: usize,
    /// The sites that were redeployed during the hold, and are frozen on the content that the redeploy brought.
    pub redeployed: BTreeSet<String>,
}

/// The newest content that waits for one site, and is judged first when the site is released.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Waiting {
    pub site: String,
    /// `None` for a deploy.
    pub sequence: Option<u64>,
    pub commit: String,
    pub revision: String,
    pub author: String,
    pub note: String,
}

pub async fn read(connection: &Connection, scopes: &[Scope]) -> Result<Status, OpsError> {
    let scope = match scopes {
        [Scope::Site(target)] => status::Scope { target: Some(target.clone()), ..status::Scope::default() },
        [Scope::Namespace(namespace)] => {
            status::Scope { namespace: Some(namespace.clone()), ..status::Scope::default() }
        }
        _ => status::Scope::default(),
    };
    status::status(connection, scope).await
}

/// Lists each hold once, the widest first.
pub fn holds(status: &Status) -> Vec<ListedHold> {
    let mut covered = BTreeMap::<Scope, (&Hold, Vec<&Row>)>::new();
    let of_rows = status.rows.iter().flat_map(|row| row.now.holds.iter().map(move |hold| (hold, Some(row))));
    for (hold, row) in status.wide_holds.iter().map(|hold| (hold, None)).chain(of_rows) {
        if let Ok(scope) = hold.scope.parse() {
            covered.entry(scope).or_insert((hold, Vec::new())).1.extend(row);
        }
    }
    covered.into_values().map(|(hold, rows)| listed(hold, &rows)).collect()
}

fn listed(hold: &Hold, rows: &[&Row]) -> ListedHold {
    let mut waiting = BTreeMap::new();
    for row in rows {
        let most: &mut u32 = waiting.entry(row.target()).or_default();
        *most = row.now.held_publishes.max(*most);
    }
    let sites = |has: &dyn Fn(&Row) -> bool| -> BTreeSet<String> {
        rows.iter().filter(|row| has(row)).map(|row| row.target().to_string()).collect()
    };
    ListedHold {
        hold: hold.clone(),
        sites: waiting.len(),
        waiting: waiting.values().sum(),
        waiting_deploys: sites(&|row| row.now.pending_deploy.is_some()).len(),
        redeployed: sites(&|row| row.now.redeployed_under.contains(&hold.scope)),
    }
}

/// The waiting content that a release of `scopes` would let through. Sites that another hold covers are left out.
pub fn set_free_by(status: &Status, scopes: &[Scope]) -> BTreeSet<Waiting> {
    let ends = |hold: &Hold| hold.scope.parse().is_ok_and(|scope| scopes.contains(&scope));
    let is_freed = |row: &&Row| !row.now.holds.is_empty() && row.now.holds.iter().all(ends);
    let freed = || status.rows.iter().filter(is_freed);
    let mut waiting: BTreeSet<Waiting> = freed().filter_map(newest_waiting).collect();
    // A publish that no worker has seen yet goes live too, and only its sequence is known.
    let known: BTreeSet<_> = waiting.iter().map(|it| (it.site.clone(), it.sequence)).collect();
    let unseen = freed()
        .filter_map(|row| Some((row.target().to_string(), Some(row.now.pending_sequence.as_ref()?.parse().ok()?))));
    waiting.extend(unseen.filter(|it| !known.contains(it)).map(|(site, sequence)| Waiting {
        site,
        sequence,
        ..Waiting::default()
    }));
    waiting
}

/// A checksum of the content that a release lets through, so that a form can carry it for any number of sites.
pub fn checksum(waiting: &BTreeSet<Waiting>) -> u64 {
    let part = |it: &Waiting| match it.sequence {
        Some(sequence) => format!("{} {sequence}", it.site),
        None => format!("{} {} {}", it.site, it.commit, it.revision),
    };
    waiting.iter().map(|it| fingerprint([part(it).as_str()])).fold(0, u64::wrapping_add)
}

fn newest_waiting(row: &Row) -> Option<Waiting> {
    let (site, result) = (row.target().to_string(), &row.result);
    let is_held = !result.is_final() && result.reason.parse() == Ok(Reason::Held);
    match row.now.pending_deploy.as_ref().filter(|deploy| !is_held || Some(deploy.since) > row.time) {
        Some(deploy) => {
            let (commit, revision) = (deploy.commit.clone(), deploy.revision.clone());
            Some(Waiting { site, sequence: None, commit, revision, author: String::new(), note: String::new() })
        }
        None => is_held.then(|| Waiting {
            site,
            sequence: Some(result.sequence),
            commit: [&result.commit, &result.for_commit].map(String::as_str).concat(),
            revision: result.revision.clone(),
            author: result.author.clone(),
            note: result.note.clone(),
        }),
    }
}
