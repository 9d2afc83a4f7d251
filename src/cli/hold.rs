//! `decocast hold` and `decocast release`

use std::time::Duration;

use serde_json::json;

use super::{
    CommandResult, Exit,
    arguments::{Byline, Expect},
    output::Output,
};
use crate::{
    domain::{event::Details, target::Target},
    nats::Connection,
    ops::{
        check::Site,
        hold::{self, HoldState},
    },
    wire::proto::HoldRequest,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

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

pub async fn hold(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    request(args, false, connection, out).await
}

pub async fn release(
    ReleaseArgs { args, expect }: ReleaseArgs,
    connection: &Connection,
    out: &Output,
) -> CommandResult {
    if let Some(expected) = expect.expectation() {
        let site = Site { connection, target: &args.target, clusters: &[], timeout: ANSWER_WITHIN, max_content: 0 };
        expected.check(site).await?;
    }
    request(args, true, connection, out).await
}

async fn request(Args { target, byline }: Args, release: bool, connection: &Connection, out: &Output) -> CommandResult {
    let Details { author, note, .. } = byline.into();
    let states = hold::request(connection, &target, &HoldRequest { release, author, note }).await?;
    let clusters: Vec<_> =
        states.iter().map(|(cluster, state)| json!({ "cluster": cluster, "state": state })).collect();
    out.json(
        &json!({ "namespace": target.namespace(), "decofile": target.name(), "held": !release, "clusters": clusters }),
    );
    for (cluster, state) in &states {
        out.line(&format!("{cluster}: {}", state.words(&target)));
    }
    let unwanted = if release { HoldState::Held } else { HoldState::Free };
    let has_failed = states.iter().any(|(_, state)| *state == unwanted);
    Ok(if has_failed { Exit::BadNews } else { Exit::Fine })
}
