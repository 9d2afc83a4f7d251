//! Freezing and unfreezing a site, in every cluster.

use std::time::Duration;

use serde::Serialize;

use super::{OpsError, check::ask_all, clusters, wanted::lacks_the_site};
use crate::{
    domain::target::Target,
    nats::{Connection, stores::events::Events, workers::checks::Ask},
    wire::proto::{CheckReply, HoldRequest},
};

/// The request is stored by then, so a cluster that is away is not waited for.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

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

/// Stores the request, and says how the site stands in each cluster after that.
pub async fn request(
    connection: &Connection,
    target: &Target,
    request: &HoldRequest,
) -> Result<Vec<(String, HoldState)>, OpsError> {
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
