//! `decocast retire`

use serde_json::json;

use super::{
    Outcome, Status,
    output::{Output, confirm},
    publish::concerned,
};
use crate::nats::checks::Checks;
use crate::nats::clusters::Clusters;
use crate::{
    domain::{target::Target, text::count},
    nats::{
        NatsError,
        connection::{Connection, DEADLINE},
    },
    wire::names::token,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(value_parser = token)]
    cluster: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(Args { cluster, yes }: Args, bus: &Connection, out: &Output) -> Outcome {
    concerned(bus, std::slice::from_ref(&cluster)).await?;
    // Any running worker answers a check, and would create the consumer again.
    match Checks::new(bus).ask(&cluster, &Target::lossy(""), DEADLINE).await {
        Err(NatsError::NoResponders(_)) => {}
        Ok(_) => return Err(format!("a worker of {cluster} is still running: stop them all first").into()),
        Err(error) => return Err(error.into()),
    }
    let unfinished = Clusters::new(bus).consumer(&cluster).await?.map_or(0, |consumer| consumer.backlog);
    let events = count(unfinished.try_into().unwrap_or(usize::MAX), "event");
    confirm(&format!("Retire {cluster}, and leave {events} without a result there?"), yes)?;
    Clusters::new(bus).retire(&cluster).await?;
    out.line(&format!("retired {cluster}; for its dead letters, see `decocast dlq list --cluster {cluster}`"));
    out.json(&json!({ "cluster": cluster, "unfinished": unfinished }));
    Ok(Status::Fine)
}
