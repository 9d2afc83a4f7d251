//! One entry of the activity: a change, who asked for it, and what came of it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Action, Item, Outcome, Scope};
use crate::domain::{
    text::{count, first_few},
    time::Millis,
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    pub time: jiff::Timestamp,
    /// The action is kept as text, so that the actions of a later release are shown too.
    pub action: String,
    pub author: String,
    pub note: String,
    pub source: String,
    /// The cluster of the worker that wrote the entry. Empty if no worker wrote it.
    pub cluster: String,
    /// The scopes that the change named, and the sites of its items.
    pub scopes: BTreeSet<String>,
    pub detail: String,
    /// The outcome of the request and its items together.
    pub outcome: Outcome,
    /// Why the request failed.
    pub message: String,
    pub items: Vec<Item>,
}

#[derive(Clone, Default)]
pub struct Filter {
    pub scope: Option<Scope>,
    pub since: Option<Millis>,
    pub author: Option<String>,
}

impl Filter {
    pub fn includes(&self, entry: &Entry) -> bool {
        let mut scopes = entry.scopes.iter().filter_map(|scope| scope.parse::<Scope>().ok());
        self.since.is_none_or(|since| Millis::from(entry.time) >= since)
            && self.author.as_ref().is_none_or(|author| *author == entry.author)
            && self.scope.as_ref().is_none_or(|asked| scopes.any(|scope| scope.overlaps(asked)))
    }
}

/// What closed the letter with this `number`, among the `entries` and the workers' `closings`.
pub fn closer_of<'a>(number: u64, entries: &'a [Entry], closings: &'a [Entry]) -> Option<(&'a Entry, &'a Item)> {
    let about_it = entries
        .iter()
        .chain(closings)
        .filter_map(|entry| Some((entry, entry.items.iter().find(|item| item.letter == Some(number))?)));
    // A replay that comes too late ends without effect, so such a replay counts as the cause only if nothing else does.
    let weight = |(entry, item): &(&Entry, &Item)| match (entry.action.parse().ok()?, item.outcome()) {
        (Action::Discard, Outcome::Done) => Some(0),
        (Action::Replay | Action::Force, Outcome::Done | Outcome::Failed) if item.sequence.is_some() => Some(1),
        (Action::Replay | Action::Force, Outcome::NoEffect) if item.sequence.is_some() => Some(2),
        (Action::LetterClosed, _) => Some(2),
        (Action::Discard | Action::Replay | Action::Force, Outcome::TimedOut | Outcome::Unspecified) => Some(3),
        _ => None,
    };
    about_it
        .filter_map(|found| Some((weight(&found)?, found)))
        .min_by_key(|(weight, (entry, _))| (*weight, entry.time))
        .map(|(_, found)| found)
}

impl Entry {
    /// Turns the outcome of the request into that of the whole entry.
    pub fn concluded(mut self) -> Self {
        let any = |outcome: Outcome| self.items.iter().any(|item| item.outcome() == outcome);
        // The items can tell more than a request that was cut off, once the workers have ended all of them.
        let is_in_doubt = self.items.is_empty() || any(Outcome::Unspecified);
        self.outcome = match self.outcome {
            Outcome::Unspecified | Outcome::TimedOut if is_in_doubt => self.outcome,
            Outcome::Failed => Outcome::Failed,
            own => {
                let gravest_first =
                    [Outcome::Pending, Outcome::Failed, Outcome::TimedOut, Outcome::Done, Outcome::NoEffect];
                gravest_first.into_iter().find(|outcome| any(*outcome)).unwrap_or(own)
            }
        };
        self.scopes.extend(self.items.iter().map(|item| item.site.clone()).filter(|site| !site.is_empty()));
        self
    }

    pub fn letters(&self) -> Vec<u64> {
        self.items.iter().filter_map(|item| item.letter).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The clusters whose workers had not confirmed a hold or a release when it was made.
    pub fn unconfirmed(&self) -> BTreeSet<&str> {
        let needs_confirming = matches!(self.action.parse(), Ok(Action::Hold | Action::Release));
        let pending = self.items.iter().filter(|item| needs_confirming && item.outcome() == Outcome::Pending);
        pending.map(|item| item.cluster.as_str()).collect()
    }

    /// Names the first few scopes.
    pub fn scopes_in_words(&self) -> String {
        let words = |scope: &String| match scope.parse() {
            Ok(Scope::Fleet) => "the whole fleet".into(),
            _ => scope.clone(),
        };
        first_few(self.scopes.iter().map(words))
    }

    /// Names the first few letters that the entry is about or, if there are none, gives its detail.
    pub fn what(&self) -> String {
        match self.letters().as_slice() {
            [] => self.detail.clone(),
            [letter] => format!("letter {letter}"),
            letters => format!("{}: {}", count(letters.len(), "letter"), first_few(letters.iter().map(u64::to_string))),
        }
    }

    /// Explains the outcome by the request's failure, by a count of the items' outcomes if those differ, or else by the
    /// first item's message.
    pub fn explanation(&self) -> String {
        let tally = |outcome: Outcome| {
            let number = self.items.iter().filter(|item| item.outcome() == outcome).count();
            (number > 0).then(|| format!("{number} {}", outcome.words()))
        };
        let all = [Outcome::Done, Outcome::Pending, Outcome::Failed, Outcome::TimedOut, Outcome::NoEffect];
        let tallies: Vec<String> = all.into_iter().filter_map(tally).collect();
        match self.items.first() {
            _ if !self.message.is_empty() => self.message.clone(),
            _ if tallies.len() > 1 => tallies.join(", "),
            Some(item) if self.outcome != Outcome::Done => item.message.clone(),
            _ => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_done_only_if_its_request_and_its_items_say_so() {
        use Outcome::{Done, Failed, NoEffect, Pending, TimedOut, Unspecified};
        let cases: [(Outcome, &[Outcome], Outcome); 10] = [
            (Done, &[], Done),
            (Done, &[Done, NoEffect], Done),
            (Done, &[NoEffect], NoEffect),
            (Done, &[Done, Failed], Failed),
            (Done, &[Failed, Pending], Pending),
            (Failed, &[Done], Failed),
            (TimedOut, &[Done, Unspecified], TimedOut),
            (TimedOut, &[Done], Done),
            (Unspecified, &[], Unspecified),
            (Unspecified, &[Done, Failed], Failed),
        ];
        for (own, outcomes, expected) in cases {
            let items = outcomes.iter().map(|outcome| Item::default().ended(*outcome, "")).collect();
            assert_eq!(Entry { outcome: own, items, ..Entry::default() }.concluded().outcome, expected, "{outcomes:?}");
        }
    }
}
