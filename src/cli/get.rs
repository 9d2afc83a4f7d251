//! `decocast get`

use super::{
    CommandResult, Exit,
    arguments::Reach,
    output::{self, Output},
};
use crate::{
    domain::target::Target,
    nats::Connection,
    ops::{contents::content_of, wanted::Clusters},
    wire::proto::WantedSource,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// The publish [default: the content that the pods are kept on]
    sequence: Option<u64>,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(Args { target, sequence, reach }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let site = reach.site(connection, &target);
    let content = match sequence {
        Some(sequence) => content_of(site, sequence).await?,
        None => {
            let clusters = Clusters::ask(site).await?;
            let cluster = clusters.agreed()?;
            if cluster.wanted.source() == WantedSource::None {
                output::note(
                    "Nothing has been published since the last deploy. This is what a pod serves, or else the stored copy.",
                );
            }
            cluster.content(site).await?
        }
    };
    out.content(&content);
    Ok(Exit::Fine)
}
