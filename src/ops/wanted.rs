//! What a site's pods are kept on. Each cluster has its own answer, and some use cases need them to agree.

use super::{OpsError, check::Site};
use crate::{
    domain::event::reason::Reason,
    nats::workers::checks::Ask,
    wire::proto::{CheckReply, Hold, Version, Wanted},
};

/// One cluster that has the site.
pub struct InCluster {
    pub cluster: String,
    pub wanted: Wanted,
    pub hold: Option<Hold>,
}

/// Why a cluster's reply lacks what was asked for.
#[derive(Clone, Debug)]
pub struct Silence {
    pub cluster: String,
    pub message: String,
}

/// What the clusters that have a site say about it. At least one has answered.
pub struct WantedByCluster {
    answers: Vec<InCluster>,
    silent: Vec<Silence>,
}

pub fn lacks_the_site(reply: &CheckReply) -> bool {
    reply.reason.parse() == Ok(Reason::DecofileNotFound)
}

impl Silence {
    pub(super) fn of(reply: CheckReply) -> Self {
        Self { cluster: reply.cluster, message: reply.message }
    }
}

impl From<Silence> for OpsError {
    fn from(Silence { cluster, message }: Silence) -> Self {
        Self::CannotTell { cluster, message }
    }
}

impl WantedByCluster {
    pub async fn ask(site: Site<'_>) -> Result<Self, OpsError> {
        Self::of(site, site.ask(Ask::Wanted.into()).await?)
    }

    pub(super) fn of(site: Site<'_>, replies: Vec<CheckReply>) -> Result<Self, OpsError> {
        let (mut answers, mut silent) = (Vec::new(), Vec::new());
        for reply in replies.into_iter().filter(|reply| !lacks_the_site(reply)) {
            match reply {
                CheckReply { cluster, wanted: Some(wanted), hold, .. } => {
                    answers.push(InCluster { cluster, wanted, hold });
                }
                reply => silent.push(Silence::of(reply)),
            }
        }
        if answers.is_empty() {
            return Err(silent.pop().map_or_else(|| OpsError::NoSuchSite(site.target.clone()), Into::into));
        }
        Ok(Self { answers, silent })
    }

    /// The answers of the clusters that gave one.
    pub fn each(&self) -> &[InCluster] {
        &self.answers
    }

    /// Like [`Self::each`], without the clusters that wait for their wave. What an earlier wave has is the site's
    /// newest content.
    pub fn leading(&self) -> impl Iterator<Item = &InCluster> {
        let is_any_ahead = self.answers.iter().any(|it| !it.wanted.awaits_wave);
        self.answers.iter().filter(move |it| !(is_any_ahead && it.wanted.awaits_wave))
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.answers.iter().find_map(|it| it.hold.as_ref())
    }

    pub fn have_all_answered(&self) -> bool {
        self.silent.is_empty()
    }

    /// The answer of a cluster that stands for all, if all have answered and want the same content by value.
    /// A cluster that has no version yet is not compared.
    pub fn agreed(&self) -> Result<&InCluster, OpsError> {
        if let Some(silence) = self.silent.first() {
            return Err(silence.clone().into());
        }
        let first = self.leading().min_by_key(|it| it.wanted.version.is_none());
        first.filter(|_| self.are_equal()).ok_or_else(|| {
            let describe = |it: &InCluster| format!("{} has {}", it.cluster, describe(&it.wanted));
            OpsError::ClustersDisagree(self.answers.iter().map(describe).collect())
        })
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &Version> {
        self.leading().filter_map(|it| it.wanted.version.as_ref())
    }

    pub(super) fn are_equal(&self) -> bool {
        self.versions().zip(self.versions().skip(1)).all(|(one, next)| one.is_equal_to(next))
    }
}

pub fn describe(wanted: &Wanted) -> String {
    wanted.version.as_ref().map_or_else(|| "no version".into(), Version::words)
}
