//! `decocast get`

use super::{
    CommandResult, Exit,
    arguments::Reach,
    output::{self, Output},
};
use crate::{
    domain::target::Target,
    nats::Connection,
    ops::{contents, naming::VersionName, wanted::WantedByCluster},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A sequence, rev:PREFIX or at:TIME, with OTHER@ first for another Decofile's [default: the newest version]
    version: Option<VersionName>,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(Args { target, version, reach }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let site = reach.site(connection, &target);
    let content = match version {
        Some(name) => contents::named(site, &name).await?.content,
        None => {
            let clusters = WantedByCluster::ask(site).await?;
            let cluster = clusters.agreed()?;
            let content = contents::wanted(site, cluster).await?;
            if cluster.wanted.version.is_none() {
                output::note("The site has no version yet. This is its stored copy.");
            }
            content
        }
    };
    out.content(&content);
    Ok(Exit::Fine)
}
