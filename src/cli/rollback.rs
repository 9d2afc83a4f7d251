//! `decocast rollback`

use serde_json::json;

use super::{
    CommandResult,
    arguments::{Byline, Reach},
    changes,
    output::{self, Output},
    published,
};
use crate::{
    domain::target::Target,
    nats::Connection,
    ops::{publish::PublishRequest, rollback::Rollback},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// The publish to go back to [default: the one delivered before the content that is live]
    #[arg(long, value_name = "SEQUENCE")]
    to: Option<u64>,
    /// Also freeze the site, until `decocast release`
    #[arg(long)]
    hold: bool,
    /// Wait for each cluster's outcome, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    byline: Byline,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let (target, site) = (&args.target, args.reach.site(connection, &args.target));
    let rollback = Rollback::plan(site, args.to).await?;
    match &rollback.diff {
        Ok(diff) => changes::diff(out, diff),
        Err(error) => output::note(&format!("There is no diff to show: {error}.")),
    }
    let (to, and_hold) = (rollback.to, if args.hold { ", and hold it" } else { "" });
    output::confirm(&format!("Roll {target} back to the content of sequence {to}{and_hold}?"), args.yes)?;

    let more = json!({ "to": to.to_string(), "held": args.hold, "diff": rollback.diff.as_ref().ok() });
    let traceparent = std::env::var("TRACEPARENT").ok();
    let request =
        PublishRequest { details: args.byline.into(), traceparent, follow: args.wait, ..PublishRequest::default() };
    let published = rollback.publish(site, request, args.hold).await?;
    let exit = published::report(site, published, &format!("the content of sequence {to}"), false, more, out).await;
    output::note(&match args.hold {
        true => format!("The site is held. Publishes and deploys of content wait for `decocast release {target}`."),
        false => "The rollback lasts until the next publish or deploy.".into(),
    });
    exit
}
