//! `decocast hold` and `decocast release`

use serde_json::json;

use super::{
    CommandResult, Exit,
    activity::warn_if_unrecorded,
    arguments::{Byline, Expect},
    output::Output,
};
use crate::{
    domain::target::Target,
    nats::Connection,
    ops::{
        OpsError,
        activity::Actor,
        hold::{self, HoldState, States},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    #[command(flatten)]
    byline: Byline,
}

#[derive(Debug, clap::Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    expect: Expect,
}

pub async fn hold(Args { target, byline }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let actor = byline.into();
    report(&target, false, hold::hold(connection, &target, &actor).await, &actor, out)
}

pub async fn release(
    ReleaseArgs { args: Args { target, byline }, expect }: ReleaseArgs,
    connection: &Connection,
    out: &Output,
) -> CommandResult {
    let (actor, expected) = (byline.into(), expect.expectation());
    report(&target, true, hold::release(connection, &target, expected.as_ref(), &actor).await, &actor, out)
}

fn report(
    target: &Target,
    release: bool,
    states: Result<States, OpsError>,
    actor: &Actor,
    out: &Output,
) -> CommandResult {
    let states = states?;
    warn_if_unrecorded(actor);
    let clusters: Vec<_> =
        states.iter().map(|(cluster, state)| json!({ "cluster": cluster, "state": state })).collect();
    out.json(
        &json!({ "namespace": target.namespace(), "decofile": target.name(), "held": !release, "clusters": clusters }),
    );
    for (cluster, state) in &states {
        out.line(&format!("{cluster}: {}", state.words(target)));
    }
    let unwanted = if release { HoldState::Held } else { HoldState::Free };
    let has_failed = states.iter().any(|(_, state)| *state == unwanted);
    Ok(if has_failed { Exit::BadNews } else { Exit::Fine })
}
