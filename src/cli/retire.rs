//! `decocast retire`

use serde_json::json;

use super::{
    CommandResult, Exit,
    output::{Output, confirm},
};
use crate::{domain::text::count, nats::Connection, ops::clusters::Retirement, wire::names::token};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(value_parser = token)]
    cluster: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(Args { cluster, yes }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let retirement = Retirement::prepare(connection, &cluster).await?;
    let unfinished = retirement.unfinished;
    let events = count(unfinished.try_into().unwrap_or(usize::MAX), "event");
    let loss = "delete its list of every site's versions for good";
    confirm(&format!("Retire {cluster}, {loss}, and leave {events} without a result there?"), yes)?;
    retirement.apply().await?;
    out.line(&format!("retired {cluster}; for its dead letters, see `decocast dlq list --cluster {cluster}`"));
    out.json(&json!({ "cluster": cluster, "unfinished": unfinished }));
    Ok(Exit::Fine)
}
