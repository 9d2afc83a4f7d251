//! Making up a story. The seed alone decides it, since each choice goes by the model and never by the real servers.
//!
//! A story keeps away from what the design leaves open, and from waits that run out after five minutes.

use fastrand::Rng;

use super::{
    model::{Cluster, Commit, Content, Link, MENU, Outcome, Time},
    step::{By, CLUSTERS, LEADING, Model, Operator, Step, TRAILING},
};

/// A cluster trails, and an operator lags, for about this many steps at most.
const LONGEST_DELAY: Time = 5;

/// A step, and the site as it should be after it.
pub struct Scene {
    pub step: Step,
    pub model: Model,
}

struct Plot {
    random: Rng,
    model: Model,
    scenes: Vec<Scene>,
    /// When each commit was made.
    committed_at: Vec<Time>,
}

pub fn story(seed: u64, steps: usize) -> Vec<Scene> {
    let mut plot =
        Plot { random: Rng::with_seed(seed), model: Model::default(), scenes: vec![], committed_at: vec![0] };
    let pod = if plot.one_in(4) { [9, 1, 1, 1] } else { [1; 4] };
    plot.add(Step::Create { content: [1; 4], pod });
    while plot.scenes.len() < steps {
        plot.end_long_delays();
        plot.add_episode();
    }
    plot.scenes.truncate(steps);
    plot.scenes
}

impl Plot {
    fn add_episode(&mut self) {
        let cluster = self.random.usize(..CLUSTERS.len());
        let is_held = self.model.is_held();
        match self.random.u32(..200) {
            0..20 => self.publish_after_decofile(),
            20..26 => self.publish_then_update(Link::Commit),
            26..44 => self.publish_then_update(Link::ForCommit),
            44..48 => self.publish_then_update(|_| Link::None),
            48..62 => {
                let content = self.edit();
                self.publish(content, Link::None, None);
            }
            62..65 => self.deploy_during_a_hold(),
            65..76 => {
                let commit = self.commit(None);
                self.set_commit(LEADING, commit);
            }
            76..79 => self.publish_out_of_order(),
            79..97 => self.set(),
            97..117 => self.roll_back(),
            117..125 => self.roll_back_to(),
            125..132 => self.add(Step::Hold),
            132..146 if is_held => self.release(),
            132 => self.release(),
            133..160 => self.catch_up(),
            160..166 => self.store_copy(cluster),
            166..173 => self.add(Step::EditSpec { cluster }),
            173..179 if self.may_make_again(cluster) => self.add(Step::MakeAgain { cluster }),
            173..191 => self.add(Step::ColdStart { cluster }),
            191..193 if self.model.clusters[cluster].pod.is_some() => self.add(Step::ScaleToZero { cluster }),
            193 => {
                let is_killed = self.random.bool();
                self.add(Step::RestartWorker { cluster, is_killed });
            }
            _ if !self.has_waiting_events() => self.add(Step::ExpireEvents),
            _ if is_held => self.release(),
            _ => self.catch_up(),
        }
    }

    fn publish_after_decofile(&mut self) {
        let commit = self.commit(None);
        let just_after = if self.one_in(3) {
            self.set_commit(LEADING, commit);
            None
        } else {
            Some(self.operator())
        };
        self.publish(self.model.commits[commit], Link::Commit(commit), just_after);
    }

    fn publish_then_update(&mut self, link: fn(Commit) -> Link) {
        let commit = self.commit(None);
        self.publish(self.model.commits[commit], link(commit), None);
        if self.one_in(6) {
            self.roll_back();
        }
        self.set_commit(LEADING, commit);
    }

    fn deploy_during_a_hold(&mut self) {
        self.add(Step::Hold);
        let commit = self.commit(None);
        self.set_commit(LEADING, commit);
        self.release();
    }

    fn publish_out_of_order(&mut self) {
        let [first, second] = [self.commit(None), self.commit(None)];
        for commit in [second, first] {
            self.publish(self.model.commits[commit], Link::Commit(commit), None);
        }
        for commit in [first, second] {
            self.set_commit(LEADING, commit);
        }
    }

    fn publish(&mut self, content: Content, link: Link, just_after: Option<Operator>) {
        let (by, is_pretty) = (self.by(), self.one_in(4));
        self.add(Step::Publish { content, link, by, is_pretty, just_after });
    }

    /// A `--set` waits for all that has yet to be judged, so the story first brings that to an end.
    fn set(&mut self) {
        while !self.model.is_held() && self.has_waiting_events() {
            let before = self.model.now;
            self.catch_up();
            assert!(self.model.now > before, "an event waits though no cluster trails: {:?}", self.model);
        }
        for cluster in [LEADING, TRAILING] {
            if self.model.clusters[cluster].awaits_copy() {
                self.store_copy(cluster);
            }
        }
        let (mut content, by) = (self.model.clusters[LEADING].wanted().content, self.by());
        let (block, text) = self.change_of(content);
        content[block] = text;
        if self.model.is_held() || self.model.agreed().is_none() || self.model.clusters[LEADING].lags() {
            return self.add(Step::Set { block, text, link: Link::None, by });
        }
        match self.random.u32(..4) {
            0 => {
                let commit = self.commit(Some(content));
                self.add(Step::SetCommit { cluster: LEADING, commit, operator: Operator::Lags });
                self.add(Step::Set { block, text, link: Link::Commit(commit), by });
            }
            1 => {
                let commit = self.commit(Some(content));
                self.add(Step::Set { block, text, link: Link::ForCommit(commit), by });
                self.set_commit(LEADING, commit);
            }
            _ => self.add(Step::Set { block, text, link: Link::None, by }),
        }
    }

    /// The design does not say which cluster's past counts, unless one cluster plainly leads.
    fn roll_back(&mut self) {
        let depth = if self.model.agreed().is_some() { 1 } else { 0 };
        if self.plainly_leads(depth) { self.add_rollback(None) } else { self.roll_back_to() }
    }

    fn roll_back_to(&mut self) {
        let (clusters, cluster) = (&self.model.clusters, self.random.usize(..CLUSTERS.len()));
        let to = *self.random.choice(&clusters[cluster].had).unwrap();
        if self.plainly_leads(0) || clusters.iter().all(|cluster| cluster.wanted().content != to) {
            self.add_rollback(Some(to));
        }
    }

    /// Whether the version at `depth` in the leading cluster's stack is the same as the trailing one's, or newer.
    fn plainly_leads(&self, depth: usize) -> bool {
        let [leading, trailing] = &self.model.clusters;
        match [leading, trailing].map(|cluster| cluster.live.iter().nth_back(depth)) {
            [Some(one), Some(other)] if one.content != other.content => {
                let is_older = one.event.zip(other.event).is_some_and(|(one, other)| one < other);
                leading.had.contains(&other.content) && !trailing.had.contains(&one.content) && !is_older
            }
            [one, other] => one.is_some() || other.is_none(),
        }
    }

    /// Only the command, which ops run, rolls back through a hold.
    fn add_rollback(&mut self, to: Option<Content>) {
        let holds = self.one_in(6);
        let by = if holds || self.model.is_held() { By::Command } else { self.by() };
        self.add(Step::Rollback { to, by, holds });
    }

    /// The design does not say whether older content may go live while a newer commit's copy is still to come.
    fn release(&mut self) {
        for cluster in [LEADING, TRAILING] {
            let it = &self.model.clusters[cluster];
            if it.deploy.is_some() || it.waiting().any(|event| !event.is_tied() && event.at < it.spec.1) {
                self.store_copy(cluster);
            }
        }
        self.add(Step::Release);
    }

    /// The trailing cluster goes to its next commit, or skips those that no event waits for.
    fn catch_up(&mut self) {
        let [leading, trailing] = &self.model.clusters;
        let behind = trailing.spec.0 + 1..=leading.spec.0;
        let is_awaited = |commit: &Commit| trailing.waiting().any(|event| event.link == Link::Commit(*commit));
        let furthest = behind.clone().find(is_awaited).unwrap_or(leading.spec.0);
        if !behind.is_empty() {
            let commit = if self.random.bool() { furthest } else { *behind.start() };
            self.set_commit(TRAILING, commit);
        }
    }

    fn end_long_delays(&mut self) {
        let is_long = |since: Time, model: &Model| model.now >= since + LONGEST_DELAY;
        let next_commit = |plot: &Self| plot.committed_at.get(plot.model.clusters[TRAILING].spec.0 + 1).copied();
        while next_commit(self).is_some_and(|at| is_long(at, &self.model)) {
            self.catch_up();
        }
        for cluster in [LEADING, TRAILING] {
            if is_long(self.model.clusters[cluster].spec.1, &self.model) {
                self.store_copy(cluster);
            }
        }
    }

    fn set_commit(&mut self, cluster: usize, commit: Commit) {
        let operator = self.operator();
        self.add(Step::SetCommit { cluster, commit, operator });
    }

    fn store_copy(&mut self, cluster: usize) {
        if self.model.clusters[cluster].lags() {
            let operator = if self.random.bool() { Operator::Stores } else { Operator::StoresAndPodLoads };
            self.add(Step::StoreCopy { cluster, operator });
        }
    }

    fn commit(&mut self, content: Option<Content>) -> Commit {
        let content = content.unwrap_or_else(|| self.edit());
        self.model.commits.push(content);
        self.committed_at.push(self.model.now);
        self.model.commits.len() - 1
    }

    /// An editor works on the newest commit, whatever has been rolled back, or else on what the site serves.
    fn edit(&mut self) -> Content {
        let (newest, served) = (*self.model.commits.last().unwrap(), self.model.clusters[LEADING].wanted().content);
        let mut content = if self.one_in(3) { served } else { newest };
        let (block, text) = self.change_of(content);
        content[block] = text;
        content
    }

    /// There are few texts, so that equal contents come up often.
    fn change_of(&mut self, content: Content) -> (usize, u8) {
        match content[MENU] {
            0 if !self.one_in(4) => (MENU, 1),
            1 if self.one_in(8) => (MENU, 0),
            _ => (self.random.usize(..MENU), self.random.u8(1..=6)),
        }
    }

    /// The player waits for the dead letters to be closed, and an event that waits must not find the Decofile gone meanwhile.
    fn may_make_again(&self, cluster: usize) -> bool {
        let it = &self.model.clusters[cluster];
        let has_letters = it.events.iter().any(|event| event.outcome == Outcome::Refused);
        !it.lags() && (!has_letters || it.waiting().next().is_none())
    }

    fn has_waiting_events(&self) -> bool {
        self.model.clusters.iter().flat_map(Cluster::waiting).next().is_some()
    }

    fn operator(&mut self) -> Operator {
        self.random.choice([Operator::Lags, Operator::Stores, Operator::StoresAndPodLoads]).unwrap()
    }

    fn by(&mut self) -> By {
        if self.random.bool() { By::Command } else { By::Client }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    fn add(&mut self, step: Step) {
        self.model.apply(step);
        self.scenes.push(Scene { step, model: self.model.clone() });
    }
}
