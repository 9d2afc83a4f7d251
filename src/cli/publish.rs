//! `decocast publish`

use std::path::PathBuf;

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::{
    CommandError, CommandResult, Exit,
    arguments::{Byline, Expect, Files, Reach},
    changes,
    output::{self, Output},
    published,
    waves::WaveArgs,
};
use crate::{
    cli::activity::warn_if_unrecorded,
    content::{self, diff::Diff, files},
    domain::{
        event::Details,
        gate::guard::{Guard, check_host, check_paths},
        target::Target,
        text::count,
        versions::version::Rollback,
    },
    nats::connection::settings::NatsSettings,
    ops::{
        OpsError,
        activity::{Actor, Source},
        attendance::Attendance,
        check::Site,
        clusters, contents,
        expect::Expectation,
        naming::VersionName,
        patch::Patch,
        publish::{Draft, PublishRequest, Published, Review},
        through_hold::{self, Superseded},
        waiting::Until,
    },
    wire::{
        event::{LONGEST_FIELD, is_plain},
        proto::{CheckReply, Finding},
    },
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("content").required(true).multiple(true).args(["path", "from", "stored", "set", "unset"]))]
#[command(group = clap::ArgGroup::new("whole").args(["path", "from", "stored"]).conflicts_with_all(["set", "unset"]))]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// A JSON or gzip file, a decofile.bin, - for standard input, a .deco/blocks folder, or the site's root
    path: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Roll back to this version, through the guard; name it as for get
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["commit", "for_commit"])]
    from: Option<VersionName>,
    /// Deliver the copy that the Decofile has stored
    #[arg(long)]
    stored: bool,
    /// Add or replace one block of the newest version; may be repeated
    #[arg(long, value_name = "ID=PATH", value_parser = block_file)]
    set: Vec<(String, PathBuf)>,
    /// Remove one block from it; may be repeated
    #[arg(long, value_name = "ID")]
    unset: Vec<String>,
    /// The commit that the content is of; delivery waits until the Decofile names it
    #[arg(long, value_parser = plain)]
    commit: Option<String>,
    /// The commit that the Decofile will be given once this is delivered; delivery does not wait for it
    #[arg(long, value_name = "COMMIT", value_parser = plain, conflicts_with = "commit")]
    for_commit: Option<String>,
    #[command(flatten)]
    expect: Expect,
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
    /// The Host that the canary's requests name, such as the shop's domain [default: the pod's address]
    #[arg(long, value_name = "HOST")]
    guard_host: Option<String>,
    #[command(flatten)]
    waves: WaveArgs,
    /// For ops: publish although the site is held. The guard applies, and the hold stays
    #[arg(long)]
    through_hold: bool,
    /// Show the diff and the findings, and publish nothing; exit 1 with findings
    #[arg(long)]
    dry_run: bool,
    /// On a terminal, do not ask before publishing content with findings, or ahead of what a hold keeps waiting
    #[arg(short, long)]
    yes: bool,
    /// Wait, and exit 0 only if each cluster has delivered it, or a later publish that took over
    #[arg(long, env = "DECOCAST_WAIT")]
    wait: bool,
    /// The same, but after a failed delivery go on waiting for a replay or a later publish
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
    let (guard_paths, guard_host) = (args.guard_path, args.guard_host.unwrap_or_default());
    check_paths(&guard_paths).and_then(|()| check_host(&guard_host)).map_err(CommandError::Canary)?;
    let waves = args.waves.waves(args.from.is_some())?;
    // The files are read before connecting, so that a bad file is reported also when NATS is away.
    let mut content = args.path.map(|path| args.files.read(&path, limit, CommandError::Content)).transpose()?;
    let patch = read_patch(args.set, args.unset, limit)?;
    let connection = nats.connect().await?;
    let site = args.reach.site(&connection, &args.target);
    if let Some(waves) = &waves {
        clusters::choose(&connection, &waves.names().cloned().collect::<Vec<_>>()).await?;
    }
    let for_commit = args.for_commit.unwrap_or_default();
    let mut details =
        Details { guard: args.guard, guard_paths, guard_host, for_commit, waves: waves.clone(), ..args.byline.into() };
    if let Some(name) = &args.from {
        let named = contents::named(site, name).await?;
        let restores = content::revision(named.content.as_bytes());
        details.rollback = Some(Rollback { restores, is_chosen: true, ..Rollback::default() });
        (content, details.restores) = (Some(named.content), named.first_sequence);
        output::note(
            "This rollback is in pod memory only: new pods boot from the Decofile, and are then repaired. It lasts until the next publish or deploy.",
        );
    }
    let superseded = if args.through_hold { Superseded::read(site).await? } else { None };
    let actor = Actor::new(Source::Command, details.author.clone(), details.note.clone());
    let request = PublishRequest {
        content,
        through_hold: superseded.is_some(),
        commit: args.commit,
        id: args.id,
        details,
        traceparent: std::env::var("TRACEPARENT").ok(),
        expected: args.expect.expectation(),
        will_wait: args.wait || args.until_live,
    };
    if args.dry_run {
        return dry_run(site, patch, request, out).await;
    }
    let waiting = superseded.as_ref().map(Superseded::words).unwrap_or_default();
    if !waiting.is_empty() {
        output::note(&format!("Once it has passed the guard, this supersedes what waits: {waiting}."));
        output::confirm("Publish through the hold?", args.yes || !output::can_ask())?;
    }
    let what = match (&patch, &request.content) {
        (Some(patch), _) => format!("a change of {}", count(patch.set.len() + patch.unset.len(), "block")),
        (None, Some(content)) => ByteSize(content.len() as u64).to_string(),
        (None, None) => "the stored copy".into(),
    };
    let asks = output::can_ask() && !args.yes && args.guard != Some(Guard::Off);
    let storing = Box::pin(prepare(site, patch, request, asks).await?.store(site, superseded.is_some()));
    let (published, more) = match &superseded {
        Some(superseded) => {
            let supersedes: Vec<String> = superseded.publishes.iter().map(u64::to_string).collect();
            (through_hold::recorded(site, &actor, superseded, storing).await?, json!({ "supersedes": supersedes }))
        }
        None => (storing.await?, json!({})),
    };
    warn_if_unrecorded(&actor);
    let until = if args.until_live { Until::Live } else { Until::Outcome };
    let baking = waves.map(|waves| waves.baking_among(&published.clusters)).unwrap_or_default();
    let site = Site { timeout: args.reach.timeout_with(baking), ..site };
    published::report(site, published, &what, until, more, out).await
}

/// A publish about which the user has nothing more to be asked.
enum Prepared<'a> {
    Whole(Box<Draft<'a>>),
    /// A change of some blocks, which is built again if another publish comes first.
    Change(Patch, Box<PublishRequest>),
    /// The earlier publish that has used the request's id.
    Repeat(Box<Published>),
}

impl Prepared<'_> {
    async fn store(self, site: Site<'_>, through_hold: bool) -> Result<Published, OpsError> {
        match self {
            Self::Whole(draft) => draft.store_if_expected(through_hold).await,
            Self::Change(patch, request) => patch.publish(site, *request).await,
            Self::Repeat(first) => Ok(*first),
        }
    }
}

async fn prepare(
    site: Site<'_>,
    patch: Option<Patch>,
    request: PublishRequest,
    asks: bool,
) -> Result<Prepared<'_>, CommandError> {
    let Some(patch) = patch else {
        let size = request.content.as_ref().map_or(0, |content| content.len() as u64);
        let bar = output::progress(size, "uploading [{bar:30}] {bytes} of {total_bytes}");
        let mut draft = Draft::new(site, request, |bytes| bar.inc(bytes as u64)).await?;
        bar.finish_and_clear();
        if asks && let Some(shown) = ask_about_findings(site, &draft).await? {
            draft.accept_findings(shown);
        }
        return Ok(Prepared::Whole(draft.into()));
    };
    if asks {
        if let Some(first) = patch.repeated(site, &request).await? {
            return Ok(Prepared::Repeat(first.into()));
        }
        let mut draft = Draft::new(site, patch.build(site, request.clone()).await?, |_| ()).await?;
        // What the user has confirmed is published as it is, and is not built again on other content.
        if let Some(shown) = ask_about_findings(site, &draft).await? {
            draft.accept_findings(shown);
            return Ok(Prepared::Whole(draft.into()));
        }
    }
    Ok(Prepared::Change(patch, request.into()))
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

/// Asks the user about the guard's findings, if there are any. If the user accepts them, this gives the expectation
/// that the site still has the content which they were found against.
async fn ask_about_findings(site: Site<'_>, draft: &Draft<'_>) -> Result<Option<Expectation>, CommandError> {
    let review = async {
        let attendance = Attendance::of(site.connection, site.clusters, site.briefly().timeout).await?;
        note_away(&attendance);
        draft.review(site.briefly().only_in(&attendance)?).await
    };
    match review.await {
        Ok(Review { findings, .. }) if findings.is_empty() => Ok(None),
        Ok(Review { findings, clusters }) => {
            let shown = Expectation::of(site, &clusters).await?;
            findings.iter().for_each(|finding| output::note(&changes::finding(finding)));
            output::confirm(&format!("Publish with {}?", count(findings.len(), "finding")), false)?;
            Ok(Some(shown))
        }
        Err(error) => {
            output::note(&format!("The content was not looked at first: {error}."));
            Ok(None)
        }
    }
}

async fn dry_run(site: Site<'_>, patch: Option<Patch>, request: PublishRequest, out: &Output) -> CommandResult {
    #[derive(Serialize)]
    struct DryRun<'a> {
        #[serde(flatten)]
        diff: &'a Diff,
        findings: &'a [Finding],
        /// The value for `--expect` that publishes only while the site is as the dry run has found it.
        expect: Option<&'a str>,
        unanswered: Vec<&'a str>,
    }
    let attendance = Attendance::of(site.connection, site.clusters, site.timeout).await?;
    let site = site.only_in(&attendance)?;
    let (is_urgent, request) = (
        request.through_hold,
        match patch {
            Some(patch) => patch.build(site, request).await?,
            None => request,
        },
    );

    if let Some(expected) = &request.expected {
        expected.check(site).await?;
    }
    let given = request.content.clone();
    let Review { findings, clusters } = Draft::new(site, request, |_| ()).await?.review(site).await?;
    let cluster = clusters.agreed()?;
    let after = match given {
        Some(content) => content,
        None => contents::stored_copy(site, &cluster.cluster).await?,
    };
    let before = match contents::wanted(site, cluster).await {
        Err(error @ OpsError::Unreadable { .. }) if cluster.wanted.version.is_none() => {
            output::note(&format!("Every block is shown as new, because {error}."));
            "{}".into()
        }
        content => content?,
    };
    let diff = Diff::between(&before, &after).map_err(OpsError::from)?;
    let newest = [&cluster.wanted.waiting_revision, &cluster.wanted.revision].into_iter().find(|it| !it.is_empty());
    let unanswered = attendance.away.iter().map(|reply| reply.cluster.as_str()).collect();
    out.json(&DryRun { diff: &diff, findings: &findings, expect: newest.map(String::as_str), unanswered });
    changes::diff(out, &diff);
    findings.iter().for_each(|finding| out.line(&changes::finding(finding)));
    note_away(&attendance);
    clusters
        .hold()
        .filter(|_| !is_urgent)
        .into_iter()
        .for_each(|hold| output::note(&format!("It would wait, because {}.", hold.message())));
    output::note(&format!("Dry run: {}, and nothing was published.", count(findings.len(), "finding")));
    Ok(if findings.is_empty() { Exit::Fine } else { Exit::BadNews })
}

fn note_away(attendance: &Attendance) {
    for CheckReply { cluster, message, .. } in &attendance.away {
        output::note(&format!("warning: {cluster} has not looked at the content: {message}."));
    }
}
