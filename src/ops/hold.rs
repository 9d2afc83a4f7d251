//! Freezing and unfreezing a site, in every cluster.

use std::time::Duration;

use serde::Serialize;

use super::{
    OpsError,
    activity::{Action, Actor, Item, Outcome, Recording, Scope},
    check::{Site, ask_all},
    clusters,
    expect::Expectation,
    wanted::lacks_the_site,
};
use crate::{
    domain::target::Target,
    nats::{Connection, stores::events::Events, workers::checks::Ask},
    wire::proto::{CheckReply, HoldRequest},
};

/// The request is stored by then, so a cluster that is away is not waited for.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const EXPECTED_WITHIN: Duration = Duration::from_secs(10);

/// By cluster.
pub type States = Vec<(String, HoldState)>;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    Held,
    Free,
    NoDecofile,
    /// Its workers go by the request as soon as they are back.
    Unconfirmed,
}

impl HoldState {
    /// What this state makes of a hold, or of a release, in `cluster`.
    pub fn item(self, target: &Target, cluster: &str, release: bool) -> Item {
        let outcome = match (self, release) {
            (Self::Held, false) | (Self::Free, true) => Outcome::Done,
            (Self::Held | Self::Free, _) => Outcome::Failed,
            (Self::NoDecofile, _) => Outcome::NoEffect,
            (Self::Unconfirmed, _) => Outcome::TimedOut,
        };
        let message = if self == Self::Held { format!("{target} is held") } else { self.words(target) };
        Item { site: target.to_string(), cluster: cluster.into(), ..Item::default() }.ended(outcome, message)
    }

    pub fn words(self, target: &Target) -> String {
        match self {
            Self::Held => format!("{target} is held, until `decocast release {target}`"),
            Self::Free => format!("{target} is released, and takes publishes"),
            Self::NoDecofile => "there is no such Decofile".into(),
            Self::Unconfirmed => {
                "no worker has confirmed it; it is stored, and they go by it when they are back".into()
            }
        }
    }
}

/// Says how the site stands in each cluster afterwards.
pub async fn hold(connection: &Connection, target: &Target, actor: &Actor) -> Result<States, OpsError> {
    recorded(connection, target, Action::Hold, None, actor).await
}

pub async fn release(
    connection: &Connection,
    target: &Target,
    expected: Option<&Expectation>,
    actor: &Actor,
) -> Result<States, OpsError> {
    recorded(connection, target, Action::Release, expected, actor).await
}

async fn recorded(
    connection: &Connection,
    target: &Target,
    action: Action,
    expected: Option<&Expectation>,
    actor: &Actor,
) -> Result<States, OpsError> {
    let mut recording = Recording::new(connection, actor, action, &[Scope::Site(target.clone())]).begin().await?;
    let release = action == Action::Release;
    let made = async {
        if let Some(expected) = expected {
            expected
                .check(Site { connection, target, clusters: &[], timeout: EXPECTED_WITHIN, max_content: 0 })
                .await?;
        }
        request(connection, target, &HoldRequest { release, author: actor.author.clone(), note: actor.note.clone() })
            .await
    };
    let states = made.await;
    recording.items = states.iter().flatten().map(|(cluster, state)| state.item(target, cluster, release)).collect();
    recording.end(states).await
}

async fn request(connection: &Connection, target: &Target, request: &HoldRequest) -> Result<States, OpsError> {
    clusters::choose(connection, &[]).await?;
    Events::new(connection).request_hold(target, request).await?;
    let replies = ask_all(connection, target, &[], Ask::Wanted.into(), ANSWER_WITHIN).await?;
    if replies.iter().all(lacks_the_site) {
        return Err(OpsError::NoSuchSite(target.clone()));
    }
    Ok(replies.into_iter().map(|reply| (reply.cluster.clone(), state(&reply))).collect())
}

fn state(reply: &CheckReply) -> HoldState {
    match (&reply.wanted, &reply.hold) {
        (Some(_), Some(_)) => HoldState::Held,
        (Some(_), None) => HoldState::Free,
        (None, _) if lacks_the_site(reply) => HoldState::NoDecofile,
        (None, _) => HoldState::Unconfirmed,
    }
}
