//! Freezing and unfreezing sites, namespaces and the fleet, in every cluster.

mod confirmation;
pub mod listing;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

pub use self::confirmation::{Confirmation, HoldState};
use super::{
    OpsError,
    activity::{Action, Actor, Recording},
    check::{Site, ask_all},
    clusters,
    expect::Expectation,
};
use crate::{
    domain::{
        gate::hold::{Breadth, Place},
        scope::Scope,
        target::Target,
        time::Millis,
    },
    nats::{
        Connection,
        stores::{events::Events, wide_holds::WideHoldStore},
        workers::checks::Ask,
    },
    wire::proto::{CheckReply, Hold, HoldRequest},
};

/// How long a cluster has to confirm a request. The request is stored by then, so there is no need to wait for a
/// cluster that is away.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const EXPECTED_WITHIN: Duration = Duration::from_secs(10);
const SITES_AT_ONCE: usize = 16;

/// Holds `scopes`, and says how each stands in each cluster afterwards. A hold with `until` ends by itself.
pub async fn hold(
    connection: &Connection,
    scopes: &[Scope],
    until: Option<Millis>,
    actor: &Actor,
) -> Result<Vec<Confirmation>, OpsError> {
    let detail = until.map(|at| format!("until {:.0}", jiff::Timestamp::from(at))).unwrap_or_default();
    let recording = Recording::new(connection, actor, Action::Hold, scopes).with_detail(detail).begin().await?;
    let request = HoldRequest { until: until.map(Into::into), ..request_by(actor) };
    end(recording, false, change(connection, scopes, &request).await).await
}

/// Releases `scopes`. With `expected`, each scope that is a site must meet that expectation first.
pub async fn release(
    connection: &Connection,
    scopes: &[Scope],
    expected: Option<&Expectation>,
    actor: &Actor,
) -> Result<Vec<Confirmation>, OpsError> {
    let recording = Recording::new(connection, actor, Action::Release, scopes).begin().await?;
    let made = async {
        for (target, expected) in scopes.iter().filter_map(Scope::site).zip(expected.into_iter().cycle()) {
            expected
                .check(Site { connection, target, clusters: &[], timeout: EXPECTED_WITHIN, max_content: 0 })
                .await?;
        }
        change(connection, scopes, &HoldRequest { release: true, ..request_by(actor) }).await
    };
    end(recording, true, made.await).await
}

/// Releases `scopes` only if the content that this lets through still has the [`listing::checksum`] that was `shown`.
pub async fn release_shown(
    connection: &Connection,
    scopes: &[Scope],
    shown: u64,
    actor: &Actor,
) -> Result<Vec<Confirmation>, OpsError> {
    let recording = Recording::new(connection, actor, Action::Release, scopes).begin().await?;
    let made = async {
        if listing::checksum(&listing::set_free_by(&listing::read(connection, scopes).await?, scopes)) != shown {
            return Err(OpsError::OtherContentWaits);
        }
        change(connection, scopes, &HoldRequest { release: true, ..request_by(actor) }).await
    };
    end(recording, true, made.await).await
}

fn request_by(actor: &Actor) -> HoldRequest {
    HoldRequest { author: actor.author.clone(), note: actor.note.clone(), ..HoldRequest::default() }
}

async fn end(
    mut recording: Recording<'_>,
    release: bool,
    made: Result<Vec<Confirmation>, OpsError>,
) -> Result<Vec<Confirmation>, OpsError> {
    recording.items = made.iter().flatten().map(|confirmation| confirmation.item(release)).collect();
    recording.end(made).await
}

async fn change(
    connection: &Connection,
    scopes: &[Scope],
    request: &HoldRequest,
) -> Result<Vec<Confirmation>, OpsError> {
    clusters::choose(connection, &[]).await?;
    let wide: Vec<Scope> = scopes.iter().filter(|scope| scope.site().is_none()).cloned().collect();
    let mut confirmations = if wide.is_empty() { Vec::new() } else { change_wide(connection, &wide, request).await? };
    let sites: Vec<_> =
        scopes.iter().filter_map(Scope::site).map(|target| change_site(connection, target, request)).collect();
    confirmations.extend(stream::iter(sites).buffered(SITES_AT_ONCE).try_concat().await?);
    let is_missing = confirmations.iter().all(|it| it.state == HoldState::NoDecofile);
    match scopes.first().and_then(Scope::site) {
        Some(target) if is_missing => Err(OpsError::NoSuchSite(target.clone())),
        _ => Ok(confirmations),
    }
}

async fn change_site(
    connection: &Connection,
    target: &Target,
    request: &HoldRequest,
) -> Result<Vec<Confirmation>, OpsError> {
    let ask = || ask_all(connection, target, &[], Ask::Wanted.into(), ANSWER_WITHIN);
    let is_covered = async || {
        let table = WideHoldStore::new(connection).read().await;
        table.is_ok_and(|folded| !folded.table.covering(target, super::now()).is_empty())
    };
    // Under a wider hold the site is held both before and after a release, so only a look beforehand shows whether the
    // site had a hold of its own.
    let before = if request.release && is_covered().await { ask().await? } else { Vec::new() };
    let has_own = |reply: &CheckReply| reply.hold.as_ref().is_some_and(|hold| hold.breadth() == Breadth::Site);
    Events::new(connection).request_hold(target, request).await?;
    let confirm = |reply: CheckReply| Confirmation::of_site(target, reply, before.iter().any(has_own));
    Ok(ask().await?.into_iter().map(confirm).collect())
}

async fn change_wide(
    connection: &Connection,
    scopes: &[Scope],
    request: &HoldRequest,
) -> Result<Vec<Confirmation>, OpsError> {
    let (store, now) = (WideHoldStore::new(connection), super::now());
    let before = store.read().await?.table;
    let mut after = before.clone();
    after.applied = None;
    after.apply(&request.clone().read(Place { at: now, sequence: 0 }).0, scopes);
    if !request.release && !store.has_room_for(&after) {
        return Err(OpsError::TooManyHolds);
    }
    let request = HoldRequest { scopes: scopes.iter().map(Scope::to_string).collect(), ..request.clone() };
    let sequence = Events::new(connection).request_wide_hold(&request).await?;
    let replies = ask_all(connection, &Target::lossy(""), &[], Ask::Holds.into(), ANSWER_WITHIN).await?;
    let of_fleet =
        after.in_force(now).find(|(scope, _)| **scope == Scope::Fleet).map(|(scope, it)| Hold::new(scope, it));
    let confirm = |scope: &Scope, reply: &CheckReply| {
        let had_own = before.in_force(now).any(|(held, _)| held == scope);
        let own = after.holds.get(scope).map(|hold| Hold::new(scope, hold));
        Confirmation::of_wide(scope, reply, sequence, own.or(of_fleet.clone()), had_own)
    };
    Ok(scopes.iter().flat_map(|scope| replies.iter().map(move |reply| confirm(scope, reply))).collect())
}
