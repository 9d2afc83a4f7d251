//! Holds and the requests for them, as messages show them.

use super::{
    details::{LONGEST_AUTHOR, LONGEST_NOTE, cut},
    proto,
};
use crate::domain::{
    gate::hold::{Breadth, Hold, HoldRequest, Place},
    scope::Scope,
};

impl proto::HoldRequest {
    /// The request that was stored at `place`, and those of its scopes that can be read.
    pub fn read(self, place: Place) -> (HoldRequest, Vec<Scope>) {
        let request = HoldRequest {
            place,
            release: self.release,
            repeats: None,
            author: cut(&self.author, LONGEST_AUTHOR),
            note: cut(&self.note, LONGEST_NOTE),
            until: self.until.map(Into::into),
        };
        (request, self.scopes.iter().filter_map(|scope| scope.parse().ok()).collect())
    }
}

impl proto::Hold {
    pub fn new(scope: &Scope, hold: &Hold) -> Self {
        Self {
            author: hold.author.clone(),
            note: hold.note.clone(),
            since: Some(hold.since.at.into()),
            until: hold.until.map(Into::into),
            scope: scope.to_string(),
        }
    }

    /// A worker of release 0.2 names no scope, and knows only a site's own hold.
    pub fn breadth(&self) -> Breadth {
        self.scope.parse().map_or(Breadth::Site, |scope| Breadth::of(&scope))
    }

    /// Whether this is a site's own hold, and only a release ends it.
    pub fn awaits_own_release(&self) -> bool {
        self.breadth() == Breadth::Site && self.until.is_none()
    }

    /// The scope, for people.
    pub fn scope_name(&self) -> &str {
        if self.breadth() == Breadth::Fleet { "all sites" } else { &self.scope }
    }

    pub fn message(&self) -> String {
        let (author, note, until) = (self.author.clone(), self.note.clone(), self.until.map(Into::into));
        Hold { breadth: self.breadth(), author, note, until, ..Hold::default() }.message()
    }
}
