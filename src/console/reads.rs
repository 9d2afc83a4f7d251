//! What the pages show beyond the fleet's snapshot. Each is read when a page first asks, and shared from then on.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use super::{
    Console,
    cache::{Cache, Cached},
    refusal::Refusal,
    short_diff::ShortDiff,
};
use crate::{
    domain::{target::Target, time::Millis},
    ops::{
        self, OpsError,
        activity::{Entry, Journal},
        changed_blocks::{ChangedBlocks, Headlines, Place},
        check::{NO_ANSWER, Site, check},
        diff::{Sides, of_publish, of_version, preview},
        history::{Story, story},
        letters::{Choice, Detail, Letter, select},
        status::{HistoryFilter, Row, Scope, status},
    },
    wire::proto::{CheckReply, Version},
};

/// Long enough for a worker to give up on a hung pod, and to compare the others.
const WORKERS_ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// How long one load may spend on naming changed blocks.
const NAMED_WITHIN: Duration = Duration::from_secs(5);

pub struct Reads {
    histories: Cache<Target, Vec<Row>>,
    checks: Cache<Target, Vec<Probe>>,
    stories: Cache<(Target, u64), Story>,
    diffs: Cache<(Target, u64), PublishDiff>,
    /// By target, cluster and the version's number.
    version_diffs: Cache<(Target, String, u64), PublishDiff>,
    /// By target and the page of its history.
    headlines: Cache<(Target, usize), Headlines>,
    changed_blocks: ChangedBlocks,
    letters: Cache<u64, Letter>,
    activity: Cache<(), Activity>,
    /// The journal, and the activity that was last built from it.
    journal: tokio::sync::Mutex<(Journal, Option<Activity>)>,
}

#[derive(Clone)]
pub struct Activity {
    /// The entries, the newest first.
    pub entries: Arc<Vec<Entry>>,
    pub closings: Arc<Vec<Entry>>,
    pub is_cut: bool,
}

impl Default for Reads {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            histories: Cache::new(seconds(60)),
            checks: Cache::new(seconds(10)),
            stories: Cache::new(seconds(60)),
            diffs: Cache::new(seconds(600)),
            version_diffs: Cache::new(seconds(600)),
            headlines: Cache::new(seconds(20)),
            changed_blocks: ChangedBlocks::default(),
            letters: Cache::new(seconds(60)),
            activity: Cache::new(Duration::from_millis(500)),
            journal: Default::default(),
        }
    }
}

/// What a cluster's workers last said about a site and its pods.
#[derive(Clone)]
pub struct Probe {
    pub at: Millis,
    pub reply: CheckReply,
    /// True if no worker answered when the cluster was last asked. The reply may then be an earlier one.
    pub is_unanswered: bool,
}

impl Probe {
    fn of(reply: CheckReply, earlier: &[Self]) -> Self {
        let is_unanswered = reply.reason == NO_ANSWER;
        match earlier.iter().find(|it| is_unanswered && it.reply.cluster == reply.cluster) {
            Some(earlier) => Self { is_unanswered, ..earlier.clone() },
            None => Self { at: ops::now(), reply, is_unanswered },
        }
    }
}

pub struct PublishDiff {
    /// `None` when no earlier version is kept, and so every block is new.
    pub against: Option<Version>,
    /// Contents that cannot be compared never can be, so that failure is cached for as long as a diff is.
    pub diff: Result<ShortDiff, Refusal>,
}

impl PublishDiff {
    async fn of(Sides { baseline, content: after }: Sides) -> Self {
        let (against, before) = baseline.map_or((None, "{}".into()), |(version, content)| (Some(version), content));
        Self { against, diff: ShortDiff::of(preview(before, after).await).await }
    }
}

impl Console {
    pub(super) fn site<'a>(&'a self, target: &'a Target) -> Result<Site<'a>, OpsError> {
        let (connection, max_content) = (self.connected()?, self.settings.max_content.0);
        Ok(Site { connection, target, clusters: &[], timeout: WORKERS_ANSWER_WITHIN, max_content })
    }

    pub(super) async fn history(self: &Arc<Self>, target: &Target) -> Cached<Vec<Row>> {
        let (console, scope) = (self.clone(), Scope::history_of(target, HistoryFilter::default()));
        let load = async move {
            let mut rows = status(console.connection()?, scope).await?.rows;
            rows.iter_mut().for_each(|row| row.result.pods = Vec::new());
            Ok(rows)
        };
        self.reads.histories.get(target.clone(), self.fleet.version_of(target), load).await
    }

    /// What the versions at `places` changed. The places are those on one `page` of the site's history.
    pub(super) async fn headlines(
        self: &Arc<Self>,
        target: &Target,
        page: usize,
        places: Vec<Place>,
    ) -> Cached<Headlines> {
        let (console, asked, version) =
            (self.clone(), target.clone(), BuildHasherDefault::<DefaultHasher>::new().hash_one(&places));
        let load =
            async move { Ok(console.reads.changed_blocks.read(console.site(&asked)?, &places, NAMED_WITHIN).await) };
        self.reads.headlines.get((target.clone(), page), version, load).await
    }

    pub(super) async fn check(self: &Arc<Self>, target: &Target) -> Cached<Vec<Probe>> {
        let (console, asked) = (self.clone(), target.clone());
        let earlier = self.reads.checks.last(target).unwrap_or_default();
        let load = async move {
            let replies = check(console.connection()?, &asked, &[], WORKERS_ANSWER_WITHIN).await?;
            Ok(replies.into_iter().map(|reply| Probe::of(reply, &earlier)).collect())
        };
        self.reads.checks.get(target.clone(), self.fleet.version_of(target), load).await
    }

    pub(super) async fn story(self: &Arc<Self>, target: &Target, sequence: u64) -> Cached<Story> {
        let (console, asked) = (self.clone(), target.clone());
        let load = async move { Ok(story(console.site(&asked)?, sequence).await?) };
        self.reads.stories.get((target.clone(), sequence), self.fleet.version_of(target), load).await
    }

    pub(super) async fn diff(self: &Arc<Self>, target: &Target, sequence: u64) -> Cached<PublishDiff> {
        let (console, asked) = (self.clone(), target.clone());
        let load = async move { Ok(PublishDiff::of(of_publish(console.site(&asked)?, sequence).await?).await) };
        self.reads.diffs.get((target.clone(), sequence), 0, load).await
    }

    pub(super) async fn version_diff(
        self: &Arc<Self>,
        target: &Target,
        cluster: &str,
        number: u64,
    ) -> Cached<PublishDiff> {
        let (console, asked, clusters) = (self.clone(), target.clone(), [cluster.to_owned()]);
        let load = async move {
            let sides = of_version(Site { clusters: &clusters, ..console.site(&asked)? }, number).await?;
            Ok(PublishDiff::of(sides.ok_or_else(Refusal::no_such_version)?).await)
        };
        self.reads.version_diffs.get((target.clone(), cluster.into(), number), 0, load).await
    }

    /// An open letter with its pods, and without its event's bytes.
    pub(super) async fn letter(self: &Arc<Self>, number: u64, is_listed: bool) -> Cached<Letter> {
        let console = self.clone();
        let load = async move {
            let mut letter = console.open_letter(number, Detail::Whole).await?;
            letter.body.iter_mut().for_each(|body| body.event = Vec::new());
            Ok(letter)
        };
        self.reads.letters.get(number, is_listed.into(), load).await
    }

    pub(super) async fn open_letter(&self, number: u64, detail: Detail) -> Result<Letter, Refusal> {
        let mut selection = select(self.connection()?, Choice::Numbers([number].into()), detail).await?;
        selection.letters.pop().ok_or_else(|| Refusal::letter_is_not_open(number))
    }

    pub(super) async fn activity(self: &Arc<Self>) -> Cached<Activity> {
        let console = self.clone();
        let load = async move {
            let (journal, made) = &mut *console.reads.journal.lock().await;
            // A read that fails halfway leaves no activity behind, so the next read builds it anew.
            let before = made.take();
            let has_changed = journal.update(console.connection()?).await?;
            let anew = || Activity {
                entries: journal.entries().into(),
                closings: journal.closings().into(),
                is_cut: journal.is_cut,
            };
            Ok(made.insert(before.filter(|_| !has_changed).unwrap_or_else(anew)).clone())
        };
        self.reads.activity.get((), 0, load).await
    }
}
