//! Aligning two lists, so that an insertion, a removal and a move are one change each.
//!
//! The `similar` crate cannot serve: it knows neither moves nor edited items, and the client could not repeat the
//! choices that its heuristics make.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
};

use xxhash_rust::xxh3::xxh3_64;

use super::tree::{Hash, Value, mix};

/// The nth copy of a repeated item is matched only with the old copies that are this close to the nth. This bound and
/// those below keep the work linear.
const NEAREST_COPIES: usize = 4;
/// At most this many of a list's edited items are recognised by their likeness. Each is compared with [`REACH`]
/// candidates to either side.
const MOST_RECOGNISED: usize = 1000;
const REACH: usize = 50;
/// An item is recognised by this many of the values in its top levels.
const MOST_TRAITS: usize = 64;
const DEEPEST_TRAIT: usize = 4;
/// The likeness, in thousandths, from which a value counts as an edit of another.
const LEAST_LIKENESS: usize = 500;

/// What became of one item. The numbers are indexes, the old one first.
#[derive(Clone, Copy)]
pub enum Step {
    Removed(usize),
    Added(usize),
    Edited(usize, usize),
    Moved(usize, usize),
}

/// An old index and a new one.
type Pair = (usize, usize);

/// Which old item each new item comes from.
struct Origins {
    of_new: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

/// What a value is recognised by after an edit.
pub struct Traits {
    kind: Option<Hash>,
    /// Sorted hashes, each of a value and of the keys that lead to it.
    values: Vec<Hash>,
}

/// The changes, in the order of the lists.
pub fn align(old: &[Value<'_>], new: &[Value<'_>]) -> Vec<Step> {
    let is_equal = |(old, new): &(&Value<'_>, &Value<'_>)| old.hash == new.hash;
    let head = old.iter().zip(new).take_while(is_equal).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(is_equal).count();
    let (old, new) = (&old[head..old.len() - tail], &new[head..new.len() - tail]);
    let mut origins = Origins { of_new: vec![None; new.len()], is_taken: vec![false; old.len()] };
    // With one item on each side, there is nothing to choose between.
    if old.len() > 1 || new.len() > 1 {
        origins.pair_equal(old, new);
        origins.pair_alike(old, new);
    }
    let shifted = |step: Step| match step {
        Step::Removed(from) => Step::Removed(head + from),
        Step::Added(to) => Step::Added(head + to),
        Step::Edited(from, to) => Step::Edited(head + from, head + to),
        Step::Moved(from, to) => Step::Moved(head + from, head + to),
    };
    origins.steps(old, new).into_iter().map(shifted).collect()
}

impl Origins {
    fn pair(&mut self, (from, to): Pair) {
        if !self.is_taken[from] && self.of_new[to].is_none() {
            (self.is_taken[from], self.of_new[to]) = (true, Some(from));
        }
    }

    /// The copies that keep their order are paired first, so that a list with repeated items shows no needless move.
    fn pair_equal(&mut self, old: &[Value<'_>], new: &[Value<'_>]) {
        let mut places: HashMap<Hash, VecDeque<usize>> = HashMap::new();
        for (from, item) in old.iter().enumerate() {
            places.entry(item.hash).or_default().push_back(from);
        }
        let (mut seen, mut candidates) = (HashMap::<Hash, usize>::new(), Vec::new());
        for (to, item) in new.iter().enumerate() {
            let Some(copies) = places.get(&item.hash) else { continue };
            let nth = seen.entry(item.hash).or_default();
            let nearest = nth.saturating_sub(NEAREST_COPIES)..copies.len().min(*nth + NEAREST_COPIES + 1);
            candidates.extend(nearest.rev().map(|copy| (copies[copy], to)));
            *nth += 1;
        }
        longest_in_order(&candidates).into_iter().for_each(|pair| self.pair(pair));
        for (to, item) in new.iter().enumerate() {
            while self.of_new[to].is_none()
                && let Some(from) = places.get_mut(&item.hash).and_then(VecDeque::pop_front)
            {
                self.pair((from, to));
            }
        }
    }

    /// The pairs that are most alike are made first.
    fn pair_alike(&mut self, old: &[Value<'_>], new: &[Value<'_>]) {
        let gone: Vec<usize> = (0..old.len()).filter(|from| !self.is_taken[*from]).take(MOST_RECOGNISED).collect();
        let come: Vec<usize> = (0..new.len()).filter(|to| self.of_new[*to].is_none()).take(MOST_RECOGNISED).collect();
        if gone.is_empty() || come.is_empty() {
            return;
        }
        let gone: Vec<(usize, Traits)> = gone.into_iter().map(|from| (from, Traits::of(old[from]))).collect();
        let mut candidates = Vec::new();
        for (nth, to) in come.into_iter().enumerate() {
            let traits = Traits::of(new[to]);
            for (from, other) in gone.iter().take(nth + REACH + 1).skip(nth.saturating_sub(REACH)) {
                candidates.extend(traits.likeness(other).map(|it| (Reverse(it), from.abs_diff(to), to, *from)));
            }
        }
        candidates.sort_unstable();
        candidates.into_iter().for_each(|(_, _, to, from)| self.pair((from, to)));
    }

    /// As many items as possible stay in place, and the other pairs are moves. Between two items that stay, a new item
    /// is an edit of a removed one of its own kind.
    fn steps(&self, old: &[Value<'_>], new: &[Value<'_>]) -> Vec<Step> {
        let pairs: Vec<Pair> = self.of_new.iter().enumerate().filter_map(|(to, from)| Some(((*from)?, to))).collect();
        let kind = |item: Value<'_>| item.kind().map(|kind| kind.hash);
        let (mut steps, mut next_old, mut next_new) = (Vec::new(), 0, 0);
        for (end_old, end_new) in longest_in_order(&pairs).into_iter().chain([(old.len(), new.len())]) {
            let gone = (next_old..end_old).filter(|from| !self.is_taken[*from]);
            let mut gone: VecDeque<_> = gone.map(|from| (from, kind(old[from]))).collect();
            let mut arrivals = Vec::new();
            for (to, item) in new.iter().enumerate().take(end_new).skip(next_new) {
                if let Some(from) = self.of_new[to] {
                    arrivals.push(Step::Moved(from, to));
                    continue;
                }
                let own = kind(*item);
                match gone.iter().take(REACH).position(|(_, other)| *other == own) {
                    Some(place) => {
                        steps.extend(gone.drain(..place).map(|(from, _)| Step::Removed(from)));
                        arrivals.extend(gone.pop_front().map(|(from, _)| Step::Edited(from, to)));
                    }
                    None => arrivals.push(Step::Added(to)),
                }
            }
            steps.extend(gone.into_iter().map(|(from, _)| Step::Removed(from)).chain(arrivals));
            if old.get(end_old).map(|item| item.hash) != new.get(end_new).map(|item| item.hash) {
                steps.push(Step::Edited(end_old, end_new));
            }
            (next_old, next_new) = (end_old + 1, end_new + 1);
        }
        steps
    }
}

/// The longest run of `pairs` whose old indexes rise.
fn longest_in_order(pairs: &[Pair]) -> Vec<Pair> {
    // `ends[n]` is the pair with the lowest old index that ends a run of n + 1.
    let (mut ends, mut earlier) = (Vec::<usize>::new(), Vec::with_capacity(pairs.len()));
    for (index, (from, _)) in pairs.iter().enumerate() {
        let length = ends.partition_point(|end| pairs[*end].0 < *from);
        earlier.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let backwards = std::iter::successors(ends.last().copied(), |index| earlier[*index]);
    let mut run: Vec<Pair> = backwards.map(|index| pairs[index]).collect();
    run.reverse();
    run
}

impl Traits {
    pub fn of(value: Value<'_>) -> Self {
        let (mut queue, mut values) = (VecDeque::from([(value, 0, 0)]), Vec::new());
        let mut room = MOST_TRAITS - 1;
        while let Some((value, path, depth)) = queue.pop_front() {
            let mut inside = Vec::new();
            if depth < DEEPEST_TRAIT && room > 0 {
                let members = value.members().into_iter().flatten();
                let members = members.map(|member| (member.value, mix(path, xxh3_64(&member.key)), depth + 1));
                let items = value.each_item().map(|item| (item, path, depth + 1));
                inside.extend(members.chain(items).take(room));
            }
            if inside.is_empty() {
                values.push(mix(path, value.hash));
            }
            room -= inside.len();
            queue.extend(inside);
        }
        values.sort_unstable();
        values.dedup();
        Self { kind: value.kind().map(|kind| kind.hash), values }
    }

    /// The part of their traits that two values share, in thousandths. `None` unless the values are of one kind, and
    /// share at least half.
    pub fn likeness(&self, other: &Self) -> Option<usize> {
        let shared = self.values.iter().filter(|value| other.values.binary_search(value).is_ok()).count();
        let likeness = shared * 2000 / (self.values.len() + other.values.len());
        (self.kind == other.kind && likeness >= LEAST_LIKENESS).then_some(likeness)
    }
}
