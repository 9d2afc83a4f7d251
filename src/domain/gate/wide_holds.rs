//! The holds of whole namespaces, and of the fleet.
//!
//! Each request is one message of the publish stream, whatever the number of sites. The workers fold those messages
//! into one table, which all clusters share and which outlives the stream's age limit.

use std::{collections::BTreeMap, sync::Arc};

use super::hold::{Breadth, Hold, HoldRequest, Place};
use crate::domain::{scope::Scope, target::Target, time::Millis};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WideHolds {
    /// The place of the latest message that has been folded in.
    pub applied: Option<Place>,
    /// A hold that has run out stays here until a worker has recorded its end.
    pub holds: BTreeMap<Scope, Arc<Hold>>,
}

impl WideHolds {
    pub fn is_news(&self, place: Place) -> bool {
        self.applied.is_none_or(|applied| place.is_after(applied))
    }

    pub fn apply(&mut self, request: &HoldRequest, scopes: &[Scope]) {
        if !self.is_news(request.place) {
            return;
        }
        self.applied = Some(request.place);
        for scope in scopes {
            let earlier = self.holds.remove(scope);
            let hold = request.hold_after(earlier.as_deref()).filter(|_| !matches!(scope, Scope::Site(_)));
            self.holds.extend(hold.map(|hold| (scope.clone(), Arc::new(Hold { breadth: Breadth::of(scope), ..hold }))));
        }
    }

    /// The holds that are in force on `target`, its namespace's first.
    pub fn covering(&self, target: &Target, now: Millis) -> Vec<Hold> {
        if self.holds.is_empty() {
            return Vec::new();
        }
        let scopes = [Scope::Namespace(target.namespace().into()), Scope::Fleet];
        let holds = scopes.iter().filter_map(|scope| self.holds.get(scope));
        holds.filter(|hold| !hold.has_run_out(now)).map(|hold| Hold::clone(hold)).collect()
    }

    pub fn in_force(&self, now: Millis) -> impl Iterator<Item = (&Scope, &Hold)> {
        self.holds.iter().map(|(scope, hold)| (scope, &**hold)).filter(move |(_, hold)| !hold.has_run_out(now))
    }

    /// Removes the holds that have run out, and gives them.
    pub fn take_run_out(&mut self, now: Millis) -> Vec<(Scope, Arc<Hold>)> {
        self.holds.extract_if(.., |_, hold| hold.has_run_out(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each request is at a second, for some scopes, and is a release or a hold until a second.
    fn table(requests: &[(i64, &str, Option<Option<i64>>)]) -> WideHolds {
        let mut table = WideHolds::default();
        for (second, scopes, hold) in requests {
            let request = HoldRequest {
                place: Place { at: Millis(second * 1000), sequence: *second as u64 },
                release: hold.is_none(),
                until: hold.flatten().map(|second| Millis(second * 1000)),
                ..HoldRequest::default()
            };
            table.apply(&request, &scopes.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>());
        }
        table
    }

    #[test]
    fn a_site_is_covered_by_its_namespace_and_by_the_fleet() {
        let (hold, release, until) = (Some(None), None, |second| Some(Some(second)));
        for (requests, since) in [
            (vec![(1, "other", hold)], vec![]),
            (vec![(1, "*", hold), (2, "other acme", hold)], vec![2, 1]),
            (vec![(1, "*", hold), (2, "acme", hold), (3, "*", release)], vec![2]),
            (vec![(1, "*", hold), (2, "acme", release)], vec![1]),
            (vec![(1, "acme", until(100))], vec![]),
            (vec![(1, "acme", until(10)), (9, "acme", until(101))], vec![1]),
            (vec![(1, "acme", until(10)), (20, "acme", hold)], vec![20]),
            (vec![(20, "acme", release), (1, "acme", hold)], vec![]),
        ] {
            let covering = table(&requests).covering(&"acme/site".parse().unwrap(), Millis(100_000));
            assert_eq!(covering.iter().map(|hold| hold.since.sequence).collect::<Vec<_>>(), since, "{requests:?}");
        }
    }
}
