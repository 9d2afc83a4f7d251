//! How one scope stands in one cluster, after a request to hold or release it.

use serde::Serialize;

use crate::{
    domain::{gate::hold::Breadth, scope::Scope, target::Target, text::count, time::Millis},
    ops::{
        activity::{Item, Outcome},
        wanted::lacks_the_site,
    },
    wire::proto::{CheckReply, Hold},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    Held,
    Free,
    /// The scope's own hold has ended, and a wider hold still covers it.
    StillCovered,
    /// The scope had no hold of its own, and a wider hold covers it.
    OnlyCovered,
    NoDecofile,
    /// No worker of the cluster has confirmed the request. The workers obey it as soon as they are back.
    Unconfirmed,
}

#[derive(Clone, Serialize)]
pub struct Confirmation {
    #[serde(skip)]
    pub scope: Scope,
    pub cluster: String,
    pub state: HoldState,
    /// For a namespace or the fleet that is held, how many Decofiles it has in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sites: Option<u32>,
    /// The narrowest hold that covers the scope now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

impl HoldState {
    fn covered(had_own: bool) -> Self {
        if had_own { Self::StillCovered } else { Self::OnlyCovered }
    }
}

impl Confirmation {
    pub(super) fn of_site(target: &Target, reply: CheckReply, had_own: bool) -> Self {
        let state = match (&reply.wanted, reply.hold.as_ref().map(Hold::breadth)) {
            (Some(_), Some(Breadth::Site)) => HoldState::Held,
            (Some(_), Some(_)) => HoldState::covered(had_own),
            (Some(_), None) => HoldState::Free,
            (None, _) if lacks_the_site(&reply) => HoldState::NoDecofile,
            (None, _) => HoldState::Unconfirmed,
        };
        Self { scope: Scope::Site(target.clone()), cluster: reply.cluster, state, sites: None, hold: reply.hold }
    }

    /// Reads a cluster's reply about a namespace or the fleet. `sequence` is the request's, and `hold` is the narrowest
    /// hold that the request leaves on the scope.
    pub(super) fn of_wide(scope: &Scope, reply: &CheckReply, sequence: u64, hold: Option<Hold>, had_own: bool) -> Self {
        let known = reply.wide_holds.as_ref().filter(|known| known.sequence >= sequence);
        let sites = known.and_then(|known| known.sites.get(&scope.to_string()).copied());
        let state = match (known, sites) {
            (None, _) => HoldState::Unconfirmed,
            (Some(_), Some(_)) => HoldState::Held,
            (Some(known), None) if known.sites.contains_key(&Scope::Fleet.to_string()) => HoldState::covered(had_own),
            (Some(_), None) => HoldState::Free,
        };
        Self { scope: scope.clone(), cluster: reply.cluster.clone(), state, sites, hold }
    }

    pub fn outcome(&self, release: bool) -> Outcome {
        match (self.state, release) {
            (HoldState::Held, false) | (HoldState::Free | HoldState::StillCovered, true) => Outcome::Done,
            (HoldState::NoDecofile, _) => Outcome::NoEffect,
            (HoldState::Unconfirmed, _) => Outcome::Pending,
            _ => Outcome::Failed,
        }
    }

    /// The confirmation as an item of the activity.
    pub fn item(&self, release: bool) -> Item {
        let message =
            if self.state == HoldState::Held { format!("{} is held", self.scope.words()) } else { self.words() };
        let site = if self.scope == Scope::Fleet { String::new() } else { self.scope.to_string() };
        Item { site, cluster: self.cluster.clone(), ..Item::default() }.ended(self.outcome(release), message)
    }

    pub fn words(&self) -> String {
        let (scope, wider) =
            (self.scope.words(), self.hold.as_ref().map_or("a wider hold is on it".into(), Hold::message));
        match self.state {
            HoldState::Held => {
                let sites = self.sites.map(|sites| format!(" with {}", count(sites as usize, "Decofile")));
                let until = self.hold.as_ref().and_then(|hold| hold.until);
                let until = until.map(|at| format!("{:.0} or ", jiff::Timestamp::from(Millis::from(at))));
                let (sites, until) = (sites.unwrap_or_default(), until.unwrap_or_default());
                format!("{scope} is held{sites}, until {until}`decocast release {}`", self.scope.argument())
            }
            HoldState::Free => match self.scope {
                Scope::Site(_) => format!("{scope} is released, and takes publishes"),
                _ => format!("{scope} is released, but for any narrower holds: `decocast holds` lists those"),
            },
            HoldState::StillCovered => format!("{scope} is released, but publishes go on waiting, because {wider}"),
            HoldState::OnlyCovered => format!("{scope} has no hold of its own to end, and {wider}"),
            HoldState::NoDecofile => format!("there is no such Decofile as {scope}"),
            HoldState::Unconfirmed => {
                format!("no worker has confirmed it for {scope}; it is stored, and they go by it when they are back")
            }
        }
    }
}
