//! `decocast rollback`

use serde::Serialize;

use super::{
    CommandResult, Exit,
    activity::warn_if_unrecorded,
    arguments::{Byline, Expect, Reach},
    changes,
    output::{self, Output},
    published,
};
use crate::{
    content::{self, diff::Diff},
    domain::target::Target,
    nats::{Connection, NatsError},
    ops::{
        OpsError,
        activity::Actor,
        naming::VersionName,
        publish::PublishRequest,
        rollback::{Rollback, RolledBack},
        waiting::Until,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// The version to go back to, as for get [default: the last one with other content than the newest]
    #[arg(long, value_name = "VERSION")]
    to: Option<VersionName>,
    #[command(flatten)]
    expect: Expect,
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

/// The fields that a rollback adds to a publish's JSON. They cannot pass through a `serde_json::Value`, which refuses
/// some values that a diff may quote.
#[derive(Serialize)]
struct More {
    to: String,
    restores: String,
    undoes: Option<String>,
    held: bool,
    diff: Option<Diff>,
}

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let (target, site) = (&args.target, args.reach.site(connection, &args.target));
    let expected = args.expect.expectation();
    let rollback = Rollback::plan(site, args.to.as_ref()).await?;
    // The user is not asked about a rollback that would then do nothing.
    if let Some(expected) = expected.as_ref().filter(|_| !args.yes) {
        expected.check(site).await?;
    }
    show(&rollback, out);
    let (to, and_hold) = (rollback.to.words(), if args.hold { ", and hold it" } else { "" });
    output::confirm(&format!("Roll {target} back to the content of {to}{and_hold}?"), args.yes)?;

    let (name, restores) = (rollback.to.to_string(), content::revision(rollback.restored.content.as_bytes()));
    let undoes = rollback.undone.as_ref().map(|undone| undone.revision.clone());
    let request = PublishRequest {
        traceparent: std::env::var("TRACEPARENT").ok(),
        expected: expected.or(rollback.shown.clone().filter(|_| !args.yes)),
        will_wait: args.wait,
        ..PublishRequest::default()
    };
    let actor: Actor = args.byline.into();
    let RolledBack { diff, published, waits_for } = match rollback.publish(site, request, args.hold, &actor).await {
        Err(error) if !args.yes && matches!(error.cause(), OpsError::Unexpected { .. }) => {
            output::note("The site has changed since that was shown. Now a rollback would do this:");
            Rollback::plan(site, args.to.as_ref()).await.iter().for_each(|anew| show(anew, out));
            return Err(error.into());
        }
        stored => stored?,
    };
    // The admin may roll back and may not write activity, so the workers record that rollback.
    if !matches!(actor.unrecorded(), Some(NatsError::Refused(_))) {
        warn_if_unrecorded(&actor);
    }
    let more = More { to: name, restores, undoes, held: args.hold, diff };
    let exit = published::report(site, published, &format!("the content of {to}"), Until::Outcome, more, out).await;
    if let Some(hold) = waits_for {
        let release = format!("`decocast release {}`", hold.breadth().around(target).argument());
        output::note(&format!("Only ops can pass a hold, and {}. The rollback waits for {release}.", hold.message()));
    } else if args.hold {
        output::note(&format!(
            "The site is held. Publishes and deploys of content wait for `decocast release {target}`."
        ));
    } else if matches!(exit, Ok(Exit::Fine)) {
        output::note("The rollback lasts until the next publish or deploy.");
    }
    exit
}

fn show(rollback: &Rollback, out: &Output) {
    if let Some(undone) = &rollback.undone {
        output::note(&format!("From {} back to {}:", undone.words(), rollback.to.words()));
    }
    match &rollback.diff {
        Ok(diff) => changes::diff(out, diff),
        Err(error) => output::note(&format!("There is no diff to show: {error}.")),
    }
    if let Some(dropped) = &rollback.dropped {
        output::note(&format!("This also drops the content that waits, {dropped}."));
    }
    if !rollback.restored.is_own {
        output::note("That content is another Decofile's, so it goes through the guard.");
    } else if !rollback.restored.is_version {
        output::note("That publish made no version, and the guard does not check a rollback.");
    }
}
