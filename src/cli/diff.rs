//! `decocast diff`

use std::{path::PathBuf, str::FromStr};

use tokio::sync::OnceCell;

use super::{
    CommandError, CommandResult, Exit,
    arguments::Reach,
    changes,
    output::{self, Output},
};
use crate::{
    cli::arguments::Files,
    content::diff::Diff,
    domain::target::Target,
    nats::connection::settings::NatsSettings,
    ops::{
        OpsError, contents,
        diff::newest_two,
        naming::{BadName, VersionName},
    },
    wire::proto::Version,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A version as for get, or a path as for publish [default: the version before the newest]
    from: Option<Side>,
    /// The same [default: the newest version]
    to: Option<Side>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Clone, Debug)]
enum Side {
    Named(VersionName),
    Path(PathBuf),
    /// A side that the user left out.
    Default(Box<Version>),
}

impl FromStr for Side {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        match text.parse() {
            Err(BadName::NoName) => Ok(Self::Path(text.into())),
            name => name.map(Self::Named),
        }
    }
}

impl Side {
    fn words(&self) -> String {
        match self {
            Self::Named(name) => name.words(),
            Self::Path(path) => path.display().to_string(),
            Self::Default(version) => version.words(),
        }
    }
}

pub async fn run(Args { target, from, to, files, reach }: Args, nats: &NatsSettings, out: &Output) -> CommandResult {
    // Two paths need no NATS.
    let connection = OnceCell::new();
    let site =
        async || Ok::<_, CommandError>(reach.site(connection.get_or_try_init(|| nats.connect()).await?, &target));
    let (from, to) = match (from, to) {
        (Some(from), Some(to)) => (from, to),
        (from, _) => {
            let (before, newest) = newest_two(site().await?).await?;
            let from = from.or(before.map(|version| Side::Default(version.into())));
            let from = from.ok_or_else(|| OpsError::NothingEarlier("to compare the newest with", target.clone()))?;
            output::note(&format!("From {} to {}:", from.words(), newest.words()));
            (from, Side::Default(newest.into()))
        }
    };
    let read = async |side: Side| match side {
        Side::Named(name) => Ok(contents::named(site().await?, &name).await?.content),
        Side::Default(version) => Ok(contents::of_version(site().await?, &version).await?),
        Side::Path(path) => files.read(&path, reach.max_content.0, CommandError::File),
    };
    // Reading a file blocks, and would run any request to NATS beside it into its deadline.
    let (before, after) = match [&from, &to].iter().any(|side| matches!(side, Side::Path(_))) {
        true => (read(from).await?, read(to).await?),
        false => tokio::try_join!(read(from), read(to))?,
    };
    let diff = Diff::between(&before, &after).map_err(OpsError::from)?;
    drop((before, after));
    out.json(&diff);
    changes::diff(out, &diff);
    Ok(Exit::Fine)
}
