//! `decocast publish`

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::Value;

use super::{
    CommandError, CommandResult, Exit,
    arguments::{Byline, Reach},
    changes,
    output::{self, Output},
    published,
};
use crate::{
    content::{diff::Diff, files},
    domain::{
        event::Details,
        gate::guard::{Guard, check_paths},
        target::Target,
        text::count,
    },
    nats::{connection::settings::NatsSettings, stores::events::Storing},
    ops::{
        OpsError,
        check::Site,
        contents::content_of,
        patch::Patch,
        publish::{Draft, PublishRequest, Review},
    },
    wire::{
        event::{LONGEST_FIELD, is_plain},
        proto::Finding,
    },
};

/// A cluster that is away must not hold a publish up for long.
const QUESTION_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("content").required(true).multiple(true).args(["path", "from", "stored", "set", "unset"]))]
#[command(group = clap::ArgGroup::new("whole").args(["path", "from", "stored"]).conflicts_with_all(["set", "unset"]))]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A JSON or gzip file, a decofile.bin, - for standard input, a .deco/blocks folder, or the site's root
    path: Option<PathBuf>,
    /// Publish an earlier publish's content again; the rollback lasts until the next publish or deploy
    #[arg(long, value_name = "SEQUENCE", conflicts_with = "commit")]
    from: Option<u64>,
    /// Deliver the copy that the Decofile has stored
    #[arg(long)]
    stored: bool,
    /// Add or replace one block of the newest published content; may be repeated
    #[arg(long, value_name = "ID=PATH", value_parser = block_file)]
    set: Vec<(String, PathBuf)>,
    /// Remove one block from it; may be repeated
    #[arg(long, value_name = "ID")]
    unset: Vec<String>,
    /// The commit that the content is of; delivery waits until the Decofile names it
    #[arg(long, value_parser = plain)]
    commit: Option<String>,
    /// An id of your own; within 24 hours, the same id is published once
    #[arg(long, value_parser = plain)]
    id: Option<String>,
    #[command(flatten)]
    byline: Byline,
    /// How strictly the content is checked [default: the workers' --guard]
    #[arg(long, env = "DECOCAST_GUARD", value_name = "LEVEL")]
    guard: Option<Guard>,
    /// A page for the canary to try; may be repeated [default: / and the pages that change]
    #[arg(long, value_name = "PATH")]
    guard_path: Vec<String>,
    /// Show the diff and the findings, and publish nothing; exit 1 with findings
    #[arg(long)]
    dry_run: bool,
    /// On a terminal, do not ask before publishing content with findings
    #[arg(short, long)]
    yes: bool,
    /// Wait for each cluster's outcome, and exit by them
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// Wait until it, a replay of it or a later publish is live in each cluster, and exit 0 only then
    #[arg(long, env = "DECOCAST_UNTIL_LIVE")]
    until_live: bool,
    #[command(flatten)]
    reach: Reach,
}

fn plain(text: &str) -> Result<String, String> {
    if is_plain(text) {
        Ok(text.into())
    } else {
        Err(format!("use at most {LONGEST_FIELD} bytes, and no control characters"))
    }
}

fn block_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(id, path)| !id.is_empty() && !path.is_empty());
    parts.map(|(id, path)| (id.into(), path.into())).ok_or("write a block's id and its file, like Header=header.json")
}

pub async fn run(args: Args, nats: &NatsSettings, out: &Output) -> CommandResult {
    let limit = args.reach.max_content.0;
    check_paths(&args.guard_path).map_err(CommandError::GuardPath)?;
    // A bad file is reported also when NATS is away.
    let mut content = args.path.map(|path| files::read(&path, limit)).transpose()?;
    let patch = read_patch(args.set, args.unset, limit)?;
    let connection = nats.connect().await?;
    let site = args.reach.site(&connection, &args.target);
    if let Some(sequence) = args.from {
        content = Some(content_of(site, sequence).await?);
        output::note(
            "This rollback is in pod memory only: new pods boot from the Decofile, and are then repaired. It lasts until the next publish or deploy.",
        );
    }
    let details =
        Details { guard: args.guard, guard_paths: args.guard_path, restores: args.from, ..args.byline.into() };
    let (traceparent, follow) = (std::env::var("TRACEPARENT").ok(), args.wait || args.until_live);
    let mut request = PublishRequest { content, commit: args.commit, id: args.id, details, traceparent, follow };
    let asks = output::can_ask() && !args.yes && args.guard != Some(Guard::Off);
    if let Some(patch) = patch.as_ref().filter(|_| asks || args.dry_run) {
        request.content = Some(patch.build(site).await?);
    }
    if args.dry_run {
        return dry_run(site, request, out).await;
    }
    let (what, published) = match patch {
        Some(patch) => {
            if asks {
                ask_about_findings(&Draft::new(site, request.clone(), |_| ()).await?).await?;
            }
            (
                format!("a change of {}", count(patch.set.len() + patch.unset.len(), "block")),
                patch.publish(site, request).await?,
            )
        }
        None => {
            let size = request.content.as_ref().map(|content| content.len() as u64);
            let bar = output::progress(size.unwrap_or(0), "uploading [{bar:30}] {bytes} of {total_bytes}");
            let draft = Draft::new(site, request, |bytes| bar.inc(bytes as u64)).await?;
            bar.finish_and_clear();
            if asks {
                ask_about_findings(&draft).await?;
            }
            (
                size.map_or_else(|| "the stored copy".into(), |size| ByteSize(size).to_string()),
                draft.store(Storing::Plainly).await?,
            )
        }
    };
    published::report(site, published, &what, args.until_live, Value::Null, out).await
}

fn read_patch(set: Vec<(String, PathBuf)>, unset: Vec<String>, limit: u64) -> Result<Option<Patch>, CommandError> {
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = set.iter().map(|(id, _)| id).chain(&unset).find(|id| !seen.insert(*id)) {
        return Err(CommandError::BlockTwice(twice.clone()));
    }
    let set: Vec<_> = set
        .into_iter()
        .map(|(id, path)| files::read_block(&path, limit).map(|text| (id, text)))
        .collect::<Result<_, _>>()?;
    Ok((!set.is_empty() || !unset.is_empty()).then_some(Patch { set, unset }))
}

async fn ask_about_findings(draft: &Draft<'_>) -> Result<(), CommandError> {
    match draft.review(QUESTION_WITHIN).await {
        Ok(Review { findings, .. }) if findings.is_empty() => Ok(()),
        Ok(Review { findings, .. }) => {
            findings.iter().for_each(|finding| output::note(&changes::finding(finding)));
            output::confirm(&format!("Publish with {}?", count(findings.len(), "finding")), false)
        }
        Err(error) => {
            output::note(&format!("The content was not looked at first: {error}."));
            Ok(())
        }
    }
}

async fn dry_run(site: Site<'_>, request: PublishRequest, out: &Output) -> CommandResult {
    #[derive(Serialize)]
    struct DryRun<'a> {
        #[serde(flatten)]
        diff: &'a Diff,
        findings: &'a [Finding],
    }

    let given = request.content.clone();
    let Review { findings, clusters } = Draft::new(site, request, |_| ()).await?.review(site.timeout).await?;
    let cluster = clusters.agreed()?;
    let after = match given {
        Some(content) => content,
        None => cluster.stored_copy(site).await?,
    };
    let before = match cluster.content(site).await {
        Err(error @ OpsError::NoWantedContent { .. }) => {
            output::note(&format!("Every block is shown as new, because {error}."));
            "{}".into()
        }
        content => content?,
    };
    let diff = Diff::between(&before, &after).map_err(OpsError::from)?;
    out.json(&DryRun { diff: &diff, findings: &findings });
    changes::diff(out, &diff);
    findings.iter().for_each(|finding| out.line(&changes::finding(finding)));
    clusters.hold().into_iter().for_each(|hold| output::note(&format!("It would wait, because {}.", hold.message())));
    output::note(&format!("Dry run: {}, and nothing was published.", count(findings.len(), "finding")));
    Ok(if findings.is_empty() { Exit::Fine } else { Exit::BadNews })
}
