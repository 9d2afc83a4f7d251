//! What a site should serve, worked out from what its users did. Nothing in this folder uses the product's code.
//!
//! Faults and timing often make several outcomes right, so the model does not predict the next version. It judges each
//! version that the workers make ([`permitted`]), and each one that they leave unmade ([`owed`]). Both rest on
//! [`Model::known_at`]: while all is calm the workers must act on a fact at once, and after a fault they may be late.

mod claims;
mod decofile;
mod owed;
mod permitted;
mod sending;
mod stack;

pub use self::{decofile::DecofileState, sending::Sending, stack::Stack};

/// Milliseconds since the scenario began.
pub type Time = u64;
/// Contents are told apart by a number. Two contents are equal by value when their numbers are.
pub type Value = u8;

/// This content alone has a second page, and so other routes.
pub const HAS_NEW_PAGE: Value = 3;
/// The guard has a finding for this content, unless the baseline is the same.
pub const HAS_FINDING: Value = 4;
/// The guard finds nothing in this content, and it alone has an app that fails to install, so every page answers 412.
pub const BREAKS_PAGES: Value = 5;

/// A change of the stored copy waits this long for an event, and an event within this long of it is neither older nor
/// newer.
const GRACE: Time = 5000;
/// With nothing in the way, the workers act on a fact within this long.
pub const PROMPTLY: Time = 1000;
/// After a fault, leases, deliveries and retries may take this long to run out.
const RECOVERY: Time = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Off,
    Warn,
    Refuse,
    Auto,
    Canary,
}

/// The workers' flags.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub guard: Level,
    pub follow_decofiles: bool,
    pub catch_up: Option<Time>,
}

impl Flags {
    pub const DEFAULT: Self = Self { guard: Level::Auto, follow_decofiles: true, catch_up: None };
}

/// How an event names its commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tie {
    Untied,
    Commit(u8),
    ForCommit(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Whole,
    /// `publish --set`, with the number of the version that was the newest when it was built.
    Patch {
        built_on: u64,
    },
    /// `chosen` is true for `rollback --to`.
    Rollback {
        undoes: Value,
        chosen: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Delivered,
    Superseded,
    Refused,
    CanaryFailed,
    CanaryUndecided,
    /// Any other dead letter.
    GaveUp,
}

impl Ending {
    fn is_stopped_by_the_guard(self) -> bool {
        matches!(self, Self::Refused | Self::CanaryFailed | Self::CanaryUndecided)
    }
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub sequence: u64,
    pub at: Time,
    pub content: Value,
    pub tie: Tie,
    pub kind: Kind,
    pub level: Level,
    pub passes_hold: bool,
    /// Until this time no worker can read the content.
    pub readable_from: Time,
    /// When ops asked for each replay, and whether they forced it.
    pub replays: Vec<(Time, bool)>,
    /// The final results: the event's own, and then those of its replays.
    pub endings: Vec<(Time, Ending)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Found,
    Deploy,
    /// The publish or the rollback with this sequence.
    Event(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub number: u64,
    /// The number of the version under this one on the stack.
    pub below: Option<u64>,
    pub cause: Cause,
    pub content: Value,
    pub at: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct HoldMessage {
    pub sequence: u64,
    pub at: Time,
    pub is_release: bool,
}

/// The part of the model that goes back in time when NATS is restored from a backup.
#[derive(Clone, Default)]
pub struct History {
    pub publishes: Vec<Publish>,
    pub holds: Vec<HoldMessage>,
    /// The versions, oldest first.
    pub versions: Vec<Version>,
    pub live: Stack,
    /// Each content that a rollback has taken back, since the last whole content was accepted.
    rolled_back: Vec<Value>,
}

pub struct Model {
    pub flags: Flags,
    pub decofile_wait: Time,
    /// At this age a message is about to be dropped by NATS.
    near_expiry: Time,
    pub history: History,
    /// Each state that the Decofile has been in, with the time at which it began. `None` stands for a deleted one.
    timeline: Vec<(Time, Option<DecofileState>)>,
    /// The periods in which the workers may be late, in the order of their beginnings.
    troubles: Vec<(Time, Time)>,
    /// When NATS last lost something that it had stored.
    pub lost_data_at: Option<Time>,
    /// A pod has misbehaved or had bad content of its own, so a canary may come to either verdict.
    pub has_odd_pods: bool,
    /// A pod has misbehaved or been replaced, so a delivery may be slow or fail.
    pub has_failing_pods: bool,
    /// The store of versions has failed, so the guard and a canary may lack earlier content.
    pub may_have_lost_content: bool,
    /// When the stored copy first could not be read although Kubernetes answered.
    pub copy_first_failed_at: Option<Time>,
}

impl Model {
    pub fn new(flags: Flags, decofile_wait: Time, retention: Time) -> Self {
        Self {
            flags,
            decofile_wait,
            near_expiry: retention / 7 * 6,
            history: History::default(),
            timeline: Vec::new(),
            troubles: Vec::new(),
            lost_data_at: None,
            has_odd_pods: false,
            has_failing_pods: false,
            may_have_lost_content: false,
            copy_first_failed_at: None,
        }
    }

    pub fn is_restored(&mut self, backup: History, now: Time) {
        (self.history, self.lost_data_at) = (backup, Some(now));
    }

    pub fn record_is_lost(&mut self, now: Time) {
        (self.history.live, self.history.rolled_back) = Default::default();
        self.lost_data_at = Some(now);
    }

    /// A worker, NATS or Kubernetes is in trouble during this period.
    pub fn disturb(&mut self, from: Time, until: Time) {
        self.troubles.push((from, until + RECOVERY));
    }

    pub fn was_disturbed(&self) -> bool {
        !self.troubles.is_empty()
    }

    /// The end of the first calm period of this length that begins at `from` or later.
    fn calm_for(&self, from: Time, length: Time) -> Time {
        let postpone = |start: Time, (begins, ends): &(Time, Time)| {
            if *begins <= start + length { start.max(*ends) } else { start }
        };
        self.troubles.iter().fold(from, postpone) + length
    }

    pub fn is_calm(&self, from: Time, until: Time) -> bool {
        self.calm_for(from, until - from) == until
    }

    /// The time by which the workers must have acted on something that happened at `happened`.
    pub fn known_at(&self, happened: Time) -> Time {
        self.calm_for(happened, PROMPTLY)
    }

    pub fn publish(&self, sequence: u64) -> Option<&Publish> {
        self.history.publishes.iter().find(|publish| publish.sequence == sequence)
    }

    pub fn publish_mut(&mut self, sequence: u64) -> Option<&mut Publish> {
        self.history.publishes.iter_mut().find(|publish| publish.sequence == sequence)
    }

    pub fn version_made_by(&self, sequence: u64) -> Option<&Version> {
        self.history.versions.iter().rfind(|version| version.cause == Cause::Event(sequence))
    }

    fn version_of(&self, publish: &Publish) -> Option<&Version> {
        self.version_made_by(publish.sequence)
    }

    /// The version that a `--set` was built on.
    pub fn base_of(&self, publish: &Publish) -> Option<&Version> {
        self.history.versions.iter().find(|version| publish.kind == Kind::Patch { built_on: version.number })
    }

    fn is_rollback(&self, version: &Version) -> bool {
        let Cause::Event(sequence) = version.cause else { return false };
        self.publish(sequence).is_some_and(|publish| matches!(publish.kind, Kind::Rollback { .. }))
    }

    /// Each event that made a version, with that version.
    fn took_over(&self) -> impl Iterator<Item = (&Publish, &Version)> {
        self.history.versions.iter().filter_map(|version| match version.cause {
            Cause::Event(sequence) => Some((self.publish(sequence)?, version)),
            Cause::Found | Cause::Deploy => None,
        })
    }

    /// Each hold, with the release that ended it.
    fn hold_periods(&self) -> impl Iterator<Item = (&HoldMessage, Option<&HoldMessage>)> {
        let holds = &self.history.holds;
        let release_after = |index: usize| holds[index..].iter().find(|message| message.is_release);
        holds.iter().enumerate().filter(|(_, it)| !it.is_release).map(move |(index, hold)| (hold, release_after(index)))
    }

    /// Whether a worker may have taken the site for held at any time in this period.
    pub fn may_be_held(&self, from: Time, until: Time) -> bool {
        self.hold_periods()
            .any(|(hold, release)| hold.at <= until && release.is_none_or(|release| from <= self.known_at(release.at)))
    }

    /// The first message of the hold that is in force.
    pub fn present_hold(&self) -> Option<&HoldMessage> {
        self.hold_periods().find(|(_, release)| release.is_none()).map(|(hold, _)| hold)
    }

    /// The first message of the hold that is in force, if the Decofile was there for the workers to put the hold on.
    fn certain_hold(&self) -> Option<&HoldMessage> {
        let is_there = |hold: &HoldMessage| {
            let mut periods = self.periods().filter(|it| it.until >= hold.at && it.from <= self.known_at(hold.at));
            periods.all(|period| period.state.is_some())
        };
        self.hold_periods().find(|(hold, release)| release.is_none() && is_there(hold)).map(|(hold, _)| hold)
    }

    /// Whether the guard has a finding for this content now.
    fn has_finding(&self, content: Value) -> bool {
        let is_new = self.history.live.top().map(|top| top.content) != Some(content);
        is_new
            && (content == HAS_FINDING || (self.history.rolled_back.contains(&content) && !self.may_have_lost_content))
    }

    /// Whether the guard can have had a finding for this content at some time up to `until`.
    fn may_have_had_finding(&self, content: Value, until: Time) -> bool {
        content == HAS_FINDING || self.may_have_been_undone(content, until)
    }

    /// Whether the guard can have remembered a rollback of this content at some time up to `until`.
    fn may_have_been_undone(&self, content: Value, until: Time) -> bool {
        let is_rollback = |publish: &Publish| matches!(publish.kind, Kind::Rollback { .. });
        let is_whole = |version: &Version| match version.cause {
            Cause::Event(sequence) => self.publish(sequence).is_some_and(|publish| publish.kind == Kind::Whole),
            Cause::Found | Cause::Deploy => true,
        };
        let was_forgotten = |rollback: &Version| {
            let mut versions = self.history.versions.iter();
            versions.any(|it| it.number > rollback.number && is_whole(it) && self.known_at(it.at) < until)
        };
        self.took_over().any(|(publish, version)| {
            let replaced = self.history.versions.iter().rfind(|earlier| earlier.number < version.number);
            let undoes = matches!(publish.kind, Kind::Rollback { undoes, .. } if undoes == content)
                || replaced.is_some_and(|replaced| replaced.content == content);
            is_rollback(publish) && undoes && version.at <= until && !was_forgotten(version)
        }) || self.history.publishes.iter().any(|publish| {
            let undoes = matches!(publish.kind, Kind::Rollback { undoes, .. } if undoes == content);
            undoes && publish.at <= until && self.version_of(publish).is_none()
        })
    }
}

impl Publish {
    fn named_commit(&self) -> Option<u8> {
        match self.tie {
            Tie::Untied => None,
            Tie::Commit(commit) | Tie::ForCommit(commit) => Some(commit),
        }
    }

    fn is_forced(&self) -> bool {
        self.replays.iter().any(|(_, forced)| *forced)
    }
}
