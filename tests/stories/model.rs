//! What one cluster should make of one site. This is written from the design of versions, and uses nothing of decocast.
//!
//! Time is the number of a step. The player keeps two steps over five seconds apart wherever their order matters.

pub type Time = usize;
/// A commit's place in the site's repository.
pub type Commit = usize;

/// The texts of three blocks, and at [`MENU`] a block that the home page refers to. A block that is 0 is missing.
pub type Content = [u8; 4];
pub const MENU: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    None,
    Commit(Commit),
    ForCommit(Commit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Whole,
    Set,
    Rollback { undoes: Content, is_chosen: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Waits,
    Delivered,
    Refused,
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Ahead,
    Reached,
    Over,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub at: Time,
    pub content: Content,
    pub link: Link,
    pub change: Change,
    pub outcome: Outcome,
    claim: Claim,
    was_named: bool,
    has_open_letter: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub content: Content,
    pub cause: &'static str,
    pub event: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The stack, whose last version is wanted.
    pub live: Vec<Version>,
    /// The content of every version that there has been.
    pub had: Vec<Content>,
    pub events: Vec<Event>,
    pub is_held: bool,
    pub spec: (Commit, Time),
    pub copy: (Commit, Content),
    /// The date of a change of the stored copy that has not been judged.
    pub deploy: Option<Time>,
    /// What the pod serves, if there is a pod.
    pub pod: Option<Content>,
    /// The guard's latest word was against a deploy, and nothing has passed since.
    pub has_stopped_deploy: bool,
    /// The found version is wanted, and no publish or deploy has been judged, nor a publish held.
    is_untouched: bool,
    has_version_under_spec: bool,
    /// The stored copy has changed by value in this step.
    is_copy_new: bool,
    /// What each rollback since the last whole content restored, and what it undid.
    rollbacks: Vec<(Content, Content)>,
}

impl Event {
    pub fn names(&self, commit: Commit) -> bool {
        self.link == Link::Commit(commit) || self.link == Link::ForCommit(commit)
    }

    pub fn is_tied(&self) -> bool {
        matches!(self.link, Link::Commit(_))
    }

    fn claims(&self, (commit, content): (Commit, Content)) -> bool {
        self.claim != Claim::Over && (self.names(commit) || self.content == content)
    }
}

impl Cluster {
    pub fn found(content: Content, pod: Option<Content>) -> Self {
        let mut cluster = Self { copy: (0, content), pod, is_untouched: true, ..Self::default() };
        cluster.push(content, "found", None);
        cluster
    }

    pub fn receive(&mut self, at: Time, content: Content, link: Link, change: Change) {
        let (outcome, claim) = (Outcome::Waits, Claim::Ahead);
        self.events.push(Event { at, content, link, change, outcome, claim, was_named: false, has_open_letter: false });
    }

    pub fn set_commit(&mut self, commit: Commit, at: Time) {
        (self.spec, self.has_version_under_spec) = ((commit, at), false);
    }

    /// Deleting a Decofile closes its dead letters.
    pub fn make_again(&mut self) {
        self.events.iter_mut().for_each(|event| event.has_open_letter = false);
    }

    pub fn store(&mut self, content: Content) {
        self.is_copy_new = content != self.copy.1;
        if self.is_copy_new {
            self.deploy = Some(self.spec.1);
        }
        self.copy = (self.spec.0, content);
    }

    /// Judges all that can be judged, newest first, and then repairs the pod.
    pub fn settle(&mut self) {
        self.update_claims();
        // A stopped deploy is a failure until the next one has been judged, unless the new copy is no deploy.
        self.has_stopped_deploy &= !self.is_copy_new || self.unclaimed_deploy().is_some();
        loop {
            self.update_claims();
            let is_ready = |event: &Event| match (event.change, event.link) {
                (Change::Rollback { .. }, _) => true,
                (_, Link::Commit(_)) => !self.is_held && event.was_named,
                _ => !self.is_held,
            };
            let event = self.events.iter().rposition(|event| event.outcome == Outcome::Waits && is_ready(event));
            match (event, self.unclaimed_deploy().filter(|_| !self.is_held && !self.lags())) {
                (Some(index), date) if date <= Some(self.events[index].at) => self.judge_event(index),
                (_, Some(date)) => self.judge_deploy(date),
                _ => break,
            }
        }
        self.is_copy_new = false;
        self.is_untouched &= !self.is_held || self.waiting().next().is_none();
        let is_paused = self.awaits_copy() && !self.is_held;
        if !self.is_only_watched() && !is_paused {
            self.pod = self.pod.and(Some(self.wanted().content));
        }
    }

    fn update_claims(&mut self) {
        let (is_current, (spec, _), copy) = (!self.lags(), self.spec, self.copy);
        for event in self.events.iter_mut().filter(|event| event.link == Link::Commit(spec) && !event.was_named) {
            event.was_named = true;
            // Equal content may have come and gone under other commits, but this is the one that the event waits for.
            if event.outcome == Outcome::Waits {
                event.claim = Claim::Reached;
            }
        }
        for event in self.events.iter_mut().filter(|event| event.claim != Claim::Over) {
            // A revert is equal to the copy that a trailing cluster still has, and its own commit has yet to come.
            let is_still_to_come = !self.is_copy_new && event.link != Link::None && !event.names(copy.0);
            if event.claims(copy) || event.names(spec) {
                if event.names(spec) || !is_still_to_come {
                    event.claim = Claim::Reached;
                }
            } else if event.claim == Claim::Reached && is_current {
                event.claim = Claim::Over;
            }
        }
        let shares_a_fate = self.events.iter().any(|event| event.outcome != Outcome::Waits && event.claims(copy));
        let last_passed = self.events.iter().rfind(|event| event.outcome == Outcome::Delivered).map(|event| event.at);
        self.deploy.take_if(|date| shares_a_fate || last_passed > Some(*date));
    }

    fn judge_event(&mut self, index: usize) {
        let event = self.events[index];
        if event.is_tied() && !event.names(self.spec.0) {
            (self.events[index].outcome, self.events[index].claim) = (Outcome::Superseded, Claim::Over);
            return;
        }
        (self.has_stopped_deploy, self.is_untouched) = (false, false);
        match event.change {
            Change::Rollback { undoes, is_chosen } => {
                self.roll_back(event, undoes, is_chosen);
                // A rollback that made no version here has no fate that a stored copy could share.
                if self.wanted().event != Some(event.at) {
                    self.events[index].claim = Claim::Over;
                }
            }
            _ if self.finding(event.content).is_some() => {
                (self.events[index].outcome, self.events[index].has_open_letter) = (Outcome::Refused, true);
                return;
            }
            change => {
                self.rollbacks.retain(|_| change == Change::Set);
                if event.is_tied() {
                    self.give_way_to_decofile(|older| older.at < event.at);
                }
                self.push(event.content, "publish", Some(event.at));
            }
        }
        self.events[index].outcome = Outcome::Delivered;
        for older in self.events[..index].iter_mut().filter(|older| older.outcome == Outcome::Waits) {
            older.outcome = Outcome::Superseded;
        }
    }

    fn judge_deploy(&mut self, date: Time) {
        let content = self.copy.1;
        self.is_untouched = false;
        (self.deploy, self.has_stopped_deploy) = (None, self.finding(content).is_some());
        if !self.has_stopped_deploy {
            self.rollbacks.clear();
            self.give_way_to_decofile(|event| !event.is_tied() && event.at < date && event.content != content);
            self.push(content, "deploy", None);
        }
    }

    fn roll_back(&mut self, event: Event, undoes: Content, is_chosen: bool) {
        let top = self.wanted().content;
        let makes_version = is_chosen || top == undoes || top == event.content;
        self.rollbacks.push((event.content, if makes_version && top != event.content { top } else { undoes }));
        if makes_version {
            match self.live.iter().rposition(|version| version.content == event.content) {
                Some(restored) => self.live.truncate(restored),
                None if is_chosen => {}
                None => self.live.truncate(self.live.len() - 1),
            }
            self.push(event.content, "rollback", Some(event.at));
        }
    }

    /// The Decofile's order replaces the wanted version and supersedes some waiting events. None of them claims again.
    fn give_way_to_decofile(&mut self, is_superseded: impl Fn(&Event) -> bool) {
        let replaced = self.wanted().event;
        for event in &mut self.events {
            if event.outcome == Outcome::Waits && is_superseded(event) {
                (event.outcome, event.claim) = (Outcome::Superseded, Claim::Over);
            } else if Some(event.at) == replaced {
                event.claim = Claim::Over;
            }
        }
    }

    fn push(&mut self, content: Content, cause: &'static str, event: Option<Time>) {
        self.live.pop_if(|top| top.content == content);
        self.live.push(Version { content, cause, event });
        self.had.push(content);
        self.has_version_under_spec = true;
    }

    /// What the guard finds in `new` that the wanted content does not have.
    pub fn finding(&self, new: Content) -> Option<&'static str> {
        let old = self.wanted().content;
        let keeps = |content: Content, (restored, undone): &(Content, Content)| {
            (0..content.len()).all(|block| restored[block] == undone[block] || content[block] == undone[block])
        };
        if new[MENU] == 0 && old[MENU] != 0 {
            return Some("DanglingReference");
        }
        self.rollbacks.iter().any(|it| keeps(new, it) && !keeps(old, it)).then_some("RestoresRolledBack")
    }

    pub fn wanted(&self) -> Version {
        *self.live.last().unwrap()
    }

    pub fn is_only_watched(&self) -> bool {
        self.is_untouched && self.unclaimed_deploy().is_none()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.outcome == Outcome::Waits)
    }

    /// Whether the operator has yet to store the commit that the spec names.
    pub fn lags(&self) -> bool {
        self.copy.0 != self.spec.0
    }

    /// Whether the spec names a commit that has not been judged, with no version since.
    pub fn awaits_copy(&self) -> bool {
        let is_claimed = self.events.iter().any(|event| event.claim != Claim::Over && event.names(self.spec.0));
        self.lags() && !self.has_version_under_spec && !is_claimed
    }

    pub fn unclaimed_deploy(&self) -> Option<Time> {
        self.deploy.filter(|_| !self.events.iter().any(|event| event.claims(self.copy)))
    }

    /// The `state` that `status` shows, given that the events before `expired` are gone. A calm site counts as live.
    pub fn state(&self, expired: Time) -> &'static str {
        let judged = self.events.iter().rfind(|event| matches!(event.outcome, Outcome::Delivered | Outcome::Refused));
        if self.has_stopped_deploy || judged.is_some_and(|event| event.has_open_letter && event.at > expired) {
            "failing"
        } else if self.pod.is_some_and(|content| content != self.wanted().content) {
            "stale"
        } else if self.waiting().next().is_some() || self.awaits_copy() || self.unclaimed_deploy().is_some() {
            "waiting"
        } else {
            "live"
        }
    }
}
