//! `decocast hold` and `decocast release`

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{
    CommandResult, Exit,
    activity::warn_if_unrecorded,
    arguments::{Byline, Expect},
    changes,
    error::CommandError,
    output::{self, Output},
};
use crate::{
    content::limits::DEFAULT_MAX_CONTENT_BYTES,
    domain::{
        scope::Scope,
        text::count,
        time::{Millis, duration},
    },
    nats::Connection,
    ops::{
        self, OpsError,
        activity::{Actor, Outcome},
        check::Site,
        hold::{
            self, Confirmation, HoldState,
            listing::{self, Waiting},
        },
        queued::{Next, Queue},
        wanted::WantedByCluster,
    },
};

const DIFF_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
struct Scopes {
    /// A site as NS/NAME, or NS for every Decofile that the namespace has or gets
    #[arg(value_name = "SCOPE", required_unless_present = "all", value_parser = named_scope)]
    scopes: Vec<Scope>,
    /// The hold of the whole fleet; sites and namespaces keep their own
    #[arg(long, conflicts_with = "scopes")]
    all: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scopes: Scopes,
    /// End the hold by itself at this time, or after this long
    #[arg(long, value_name = "WHEN", value_parser = future_time)]
    until: Option<Millis>,
    #[command(flatten)]
    byline: Byline,
}

#[derive(Debug, clap::Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    scopes: Scopes,
    #[command(flatten)]
    byline: Byline,
    #[command(flatten)]
    expect: Expect,
}

fn named_scope(text: &str) -> Result<Scope, &'static str> {
    match text.parse()? {
        Scope::Fleet => Err("the whole fleet is --all"),
        scope => Ok(scope),
    }
}

fn future_time(text: &str) -> Result<Millis, String> {
    let like = "write a time with its offset, like 2026-11-30T08:00:00-03:00, or a duration of up to a year, like 36h";
    match text.parse::<jiff::Timestamp>().map(Millis::from) {
        Ok(time) if time <= ops::now() => Err("that time has passed".into()),
        Ok(time) => Ok(time),
        Err(_) => duration(text).map(|span| ops::now() + span).map_err(|_| like.into()),
    }
}

impl Scopes {
    fn each_once(&self) -> Vec<Scope> {
        let named: BTreeSet<Scope> = self.scopes.iter().cloned().collect();
        if self.all { vec![Scope::Fleet] } else { named.into_iter().collect() }
    }
}

pub async fn hold(Args { scopes, until, byline }: Args, connection: &Connection, out: &Output) -> CommandResult {
    if scopes.all {
        output::confirm(
            "Hold every site in every cluster, so that all publishes and deploys of content wait?",
            scopes.yes,
        )?;
    }
    let (actor, scopes) = (byline.into(), scopes.each_once());
    report(&scopes, false, &hold::hold(connection, &scopes, until, &actor).await?, &actor, out)
}

pub async fn release(args: ReleaseArgs, connection: &Connection, out: &Output) -> CommandResult {
    let (actor, expected, scopes) = (args.byline.into(), args.expect.expectation(), args.scopes.each_once());
    if expected.is_some() && !matches!(scopes.as_slice(), [Scope::Site(_)]) {
        return Err(CommandError::ExpectsOfMany);
    }
    if output::can_ask() && !args.scopes.yes {
        ask_about_waiting(&scopes, connection, out).await?;
    }
    report(&scopes, true, &hold::release(connection, &scopes, expected.as_ref(), &actor).await?, &actor, out)
}

/// Shows what waits, and fails unless the user agrees and no other content has come to wait meanwhile.
async fn ask_about_waiting(scopes: &[Scope], connection: &Connection, out: &Output) -> Result<(), CommandError> {
    let read = async || listing::read(connection, scopes).await.map(|status| listing::set_free_by(&status, scopes));
    let mut shown = read().await?;
    show_waiting(&shown, out);
    if let ([Scope::Site(target)], false) = (scopes, shown.is_empty()) {
        let site =
            Site { connection, target, clusters: &[], timeout: DIFF_WITHIN, max_content: DEFAULT_MAX_CONTENT_BYTES };
        if let Err(error) = show_diffs(site, out).await {
            output::note(&format!("There is no diff to show: {error}."));
        }
    }
    let what = if let [only] = scopes { only.words() } else { count(scopes.len(), "scope") };
    output::confirm(&format!("Release {what}?"), false)?;
    let before = std::mem::replace(&mut shown, read().await?);
    if shown.is_subset(&before) {
        return Ok(());
    }
    show_waiting(&shown, out);
    Err(OpsError::OtherContentWaits.into())
}

async fn show_diffs(site: Site<'_>, out: &Output) -> Result<(), OpsError> {
    for Next { clusters, diff, .. } in Queue::read(site).await?.next(site, &WantedByCluster::ask(site).await?).await {
        output::note(&format!("In {}:", clusters.join(", ")));
        changes::diff(out, &diff?);
    }
    Ok(())
}

fn show_waiting(waiting: &BTreeSet<Waiting>, out: &Output) {
    output::note(match waiting.len() {
        0 => "Nothing that waits will go live.",
        _ => "This will go live, if it passes the guard:",
    });
    let row = |it: &Waiting| {
        let what = it.sequence.map_or("deploy".into(), |sequence| format!("publish {sequence}"));
        [
            it.site.clone(),
            what,
            format!("{:.12}", it.commit),
            format!("{:.12}", it.revision),
            it.author.clone(),
            it.note.clone(),
        ]
    };
    out.table(["TARGET", "WHAT", "COMMIT", "REVISION", "AUTHOR", "NOTE"], waiting.iter().map(row));
}

fn report(
    scopes: &[Scope],
    release: bool,
    confirmations: &[Confirmation],
    actor: &Actor,
    out: &Output,
) -> CommandResult {
    warn_if_unrecorded(actor);
    let of = |scope: &Scope| confirmations.iter().filter(|it| it.scope == *scope).collect::<Vec<_>>();
    let unconfirmed = confirmations.iter().filter(|it| it.state == HoldState::Unconfirmed).map(|it| &it.cluster);
    let each: Vec<Value> =
        scopes.iter().map(|scope| json!({ "scope": scope.to_string(), "clusters": of(scope) })).collect();
    let mut printed = json!({ "held": !release, "scopes": each, "unconfirmed": unconfirmed.collect::<BTreeSet<_>>() });
    if let [Scope::Site(target)] = scopes {
        printed["namespace"] = target.namespace().into();
        printed["decofile"] = target.name().into();
        printed["clusters"] = json!(confirmations);
    }
    out.json(&printed);
    confirmations.iter().for_each(|it| out.line(&format!("{}: {}", it.cluster, it.words())));
    let mut exit =
        if confirmations.iter().any(|it| it.outcome(release) == Outcome::Failed) { Exit::BadNews } else { Exit::Fine };
    for scope in scopes {
        if of(scope).iter().all(|it| it.state == HoldState::NoDecofile) {
            output::note(&format!("error: no cluster has the Decofile {scope}: check the name"));
            exit = exit.max(Exit::CannotTell);
        } else if of(scope).iter().all(|it| it.sites == Some(0)) {
            output::note(&format!("warning: {} has no Decofile so far. Any that it gets will be held.", scope.words()));
        }
    }
    Ok(exit)
}
