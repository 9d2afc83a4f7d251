//! The steps that a story is made of, and what the model says of each.

use super::model::{Change, Cluster, Commit, Content, Link, Outcome, Time};

/// The cluster at [`LEADING`] gets each commit first.
pub const CLUSTERS: [&str; 2] = ["eks", "gke"];
pub const LEADING: usize = 0;
pub const TRAILING: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum By {
    Command,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Lags,
    /// The operator stores the copy, and only new pods boot from it.
    Stores,
    /// The running pod's file watcher loads the copy too.
    StoresAndPodLoads,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Both clusters get the Decofile, its stored copy, and a pod that serves `pod`.
    Create {
        content: Content,
        pod: Content,
    },
    /// With `just_after`, the leading Decofile is given the event's commit a moment before.
    Publish {
        content: Content,
        link: Link,
        by: By,
        is_pretty: bool,
        just_after: Option<Operator>,
    },
    /// A text of 0 unsets the block.
    Set {
        block: usize,
        text: u8,
        link: Link,
        by: By,
    },
    Rollback {
        to: Option<Content>,
        by: By,
        holds: bool,
    },
    Hold,
    Release,
    SetCommit {
        cluster: usize,
        commit: Commit,
        operator: Operator,
    },
    StoreCopy {
        cluster: usize,
        operator: Operator,
    },
    EditSpec {
        cluster: usize,
    },
    MakeAgain {
        cluster: usize,
    },
    ColdStart {
        cluster: usize,
    },
    ScaleToZero {
        cluster: usize,
    },
    RestartWorker {
        cluster: usize,
        is_killed: bool,
    },
    ExpireEvents,
}

/// A site in both clusters.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub clusters: [Cluster; 2],
    /// The content of each commit.
    pub commits: Vec<Content>,
    pub now: Time,
    pub expired: Time,
}

impl Model {
    pub fn apply(&mut self, step: Step) {
        self.now += 1;
        match step {
            Step::Create { content, pod } => {
                (self.commits, self.clusters) = (vec![content], CLUSTERS.map(|_| Cluster::found(content, Some(pod))));
            }
            Step::Publish { content, link, just_after, .. } => {
                if let (Some(operator), Link::Commit(commit)) = (just_after, link) {
                    self.clusters[LEADING].set_commit(commit, self.now);
                    self.store(LEADING, operator);
                }
                self.send(content, link, Change::Whole);
            }
            Step::Set { block, text, link, .. } => {
                if let Some(mut content) = self.agreed().filter(|_| !self.is_held()) {
                    content[block] = text;
                    self.send(content, link, Change::Set);
                }
            }
            Step::Rollback { to, holds, .. } => {
                if let Some(content) = to.or(self.previous(LEADING)) {
                    let undoes = self.clusters[LEADING].wanted().content;
                    self.clusters.iter_mut().for_each(|cluster| cluster.is_held |= holds);
                    self.send(content, Link::None, Change::Rollback { undoes, is_chosen: to.is_some() });
                }
            }
            Step::Hold => self.clusters.iter_mut().for_each(|cluster| cluster.is_held = true),
            Step::Release => self.clusters.iter_mut().for_each(|cluster| cluster.is_held = false),
            Step::SetCommit { cluster, commit, operator } => {
                self.clusters[cluster].set_commit(commit, self.now);
                self.store(cluster, operator);
            }
            Step::StoreCopy { cluster, operator } => self.store(cluster, operator),
            Step::ColdStart { cluster } => self.clusters[cluster].pod = Some(self.clusters[cluster].copy.1),
            Step::ScaleToZero { cluster } => self.clusters[cluster].pod = None,
            Step::ExpireEvents => self.expired = self.now,
            Step::MakeAgain { cluster } => self.clusters[cluster].make_again(),
            Step::EditSpec { .. } | Step::RestartWorker { .. } => {}
        }
        self.clusters.iter_mut().for_each(Cluster::settle);
    }

    fn send(&mut self, content: Content, link: Link, change: Change) {
        self.clusters.iter_mut().for_each(|cluster| cluster.receive(self.now, content, link, change));
    }

    fn store(&mut self, cluster: usize, operator: Operator) {
        let cluster = &mut self.clusters[cluster];
        if operator != Operator::Lags {
            cluster.store(self.commits[cluster.spec.0]);
        }
    }

    /// What a plain `get` prints. `None` if the clusters disagree.
    pub fn agreed(&self) -> Option<Content> {
        let [one, other] = self.clusters.each_ref().map(|cluster| cluster.wanted().content);
        (one == other).then_some(one)
    }

    pub fn previous(&self, cluster: usize) -> Option<Content> {
        self.clusters[cluster].live.iter().nth_back(1).map(|version| version.content)
    }

    pub fn is_held(&self) -> bool {
        self.clusters[LEADING].is_held
    }

    /// What has become of the latest step's event in each cluster. It is empty if that step published nothing.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let events = self.clusters.iter().flat_map(|cluster| cluster.events.last());
        events.filter(|event| event.at == self.now).map(|event| event.outcome).collect()
    }

    /// The exit status of `status`.
    pub fn status_exit(&self) -> i32 {
        self.clusters.iter().any(|cluster| ["failing", "stale"].contains(&cluster.state(self.expired))).into()
    }
}
