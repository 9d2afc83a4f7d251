//! `decocast hold` and `decocast release`

use serde_json::json;

use super::{CommandResult, Exit, arguments::Byline, output::Output};
use crate::{
    domain::{event::Details, target::Target},
    nats::Connection,
    ops::hold::{self, HoldState},
    wire::proto::HoldRequest,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    #[command(flatten)]
    byline: Byline,
}

pub async fn run(Args { target, byline }: Args, release: bool, connection: &Connection, out: &Output) -> CommandResult {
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
