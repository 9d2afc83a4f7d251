//! `decocast diff`

use std::path::PathBuf;

use tokio::sync::OnceCell;

use super::{
    CommandError, CommandResult, Exit,
    arguments::Reach,
    changes,
    output::{self, Output},
};
use crate::{
    content::{diff::Diff, files},
    domain::target::Target,
    nats::connection::settings::NatsSettings,
    ops::{OpsError, contents::content_of, diff::latest_two},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A sequence, or a path as for publish [default: the publish before the latest]
    from: Option<Side>,
    /// The same [default: the latest publish]
    to: Option<Side>,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Clone, Debug)]
enum Side {
    Sequence(u64),
    Path(PathBuf),
}

impl From<&str> for Side {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Path(text.into()), Self::Sequence)
    }
}

pub async fn run(Args { target, from, to, reach }: Args, nats: &NatsSettings, out: &Output) -> CommandResult {
    // Two paths need no NATS.
    let connection = OnceCell::new();
    let site =
        async || Ok::<_, CommandError>(reach.site(connection.get_or_try_init(|| nats.connect()).await?, &target));
    let (from, to) = match (from, to) {
        (Some(from), Some(to)) => (from, to),
        (from, _) => {
            let (before, latest) = latest_two(site().await?).await?;
            let from = from.or(before.map(Side::Sequence));
            let from =
                from.ok_or_else(|| OpsError::NothingEarlier("has content to compare the latest with", target.clone()))?;
            output::note(&match &from {
                Side::Sequence(sequence) => format!("From sequence {sequence} to {latest}:"),
                Side::Path(path) => format!("From {} to sequence {latest}:", path.display()),
            });
            (from, Side::Sequence(latest))
        }
    };
    let read = async |side: Side| match side {
        Side::Sequence(sequence) => Ok(content_of(site().await?, sequence).await?),
        Side::Path(path) => files::read(&path, reach.max_content.0).map_err(CommandError::File),
    };
    let (before, after) = tokio::try_join!(read(from), read(to))?;
    let diff = Diff::between(&before, &after).map_err(OpsError::from)?;
    out.json(&diff);
    changes::diff(out, &diff);
    Ok(Exit::Fine)
}
