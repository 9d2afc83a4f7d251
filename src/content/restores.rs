//! What a rollback took back, and whether some later content brings all of that back.
//!
//! A change is one field of a diff. Its path cannot be kept as indexes, because an editor may insert an item earlier in
//! a list. So an item is found again by its hash or, once it has been edited, by its likeness.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use super::value::{hash, walk};

/// About the most hashes that are kept. A value whose changes do not fit counts as one change, so that any edit inside
/// that value counts as mending it. That errs towards no finding.
const MOST_HASHES: usize = 32_768;
/// A longer list counts as one change too, since pairing its edited items takes quadratic time.
const LONGEST_LIST: usize = 512;
/// A value that lies deeper counts as one change too, since each level takes a pass over all that is below it. Real
/// sites have about 15 levels.
const DEEPEST_CHANGE: usize = 32;
/// How many of an item's traits are kept to recognise it by.
const MOST_TRAITS: usize = 32;

type Hash = u64;

/// The changes from one content to another, as hashes alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Changes(Change);

impl Changes {
    /// `None` if the two are equal by value. Both must be valid decofiles.
    pub fn between(restored: &[u8], undone: &[u8]) -> Option<Self> {
        let (old, new) = (Part::whole(restored)?, Part::whole(undone)?);
        let mut room = MOST_HASHES;
        (old.hash != new.hash).then(|| Self(Change::between(old, new, &mut room)))
    }

    /// True if `content` still has every change, untouched.
    pub fn are_all_in(&self, content: &[u8]) -> bool {
        Part::whole(content).is_some_and(|whole| self.0.is_in(whole))
    }
}

/// What became of one value.
#[derive(Clone, Debug, PartialEq)]
enum Change {
    Became(Hash),
    /// The members of an object that changed, by the hashes of their keys. `None` is a member that was removed.
    Members(Vec<(Hash, Option<Change>)>),
    Items(Box<ListChange>),
}

impl Change {
    /// `room` is how many more hashes may be kept.
    fn between(old: Part<'_>, new: Part<'_>, room: &mut usize) -> Self {
        let in_detail = match (old.text.first(), new.text.first()) {
            _ if new.depth >= DEEPEST_CHANGE => None,
            (Some(b'{'), Some(b'{')) => Self::of_members(old, new, room),
            (Some(b'['), Some(b'[')) => ListChange::between(old, new, room).map(|list| Self::Items(Box::new(list))),
            _ => None,
        };
        in_detail.unwrap_or(Self::Became(new.hash))
    }

    fn of_members(old: Part<'_>, new: Part<'_>, room: &mut usize) -> Option<Self> {
        let (old, mut new) = (old.members(), new.members());
        let removed: Vec<Hash> = old.keys().filter(|key| !new.contains_key(key)).copied().collect();
        new.retain(|key, member| old.get(key).is_none_or(|before| before.hash != member.hash));
        *room = room.checked_sub(removed.len() + 2 * new.len())?;
        let changed = new.into_iter().map(|(key, member)| match old.get(&key) {
            Some(before) => (key, Some(Self::between(*before, member, room))),
            None => (key, Some(Self::Became(member.hash))),
        });
        Some(Self::Members(changed.chain(removed.into_iter().map(|key| (key, None))).collect()))
    }

    fn is_in(&self, value: Part<'_>) -> bool {
        match self {
            Self::Became(hash) => value.hash == *hash,
            Self::Members(changes) => {
                let members = value.members();
                let is_kept = |(key, change): &(Hash, Option<Self>)| match (change, members.get(key)) {
                    (Some(change), Some(member)) => change.is_in(*member),
                    (change, member) => change.is_none() && member.is_none(),
                };
                value.text.starts_with(b"{") && changes.iter().all(is_kept)
            }
            Self::Items(list) => value.text.starts_with(b"[") && list.is_in(&value.items()),
        }
    }
}

/// What became of a list. Each `usize` is an index into `items`.
#[derive(Clone, Debug, PartialEq)]
struct ListChange {
    /// Every item after the change.
    items: Vec<Hash>,
    /// The items that were removed or edited, as they were before.
    gone: Vec<Hash>,
    /// The items that were added or edited.
    changed: Vec<(usize, Change)>,
    /// Pairs of items that used to be in the other order.
    swapped: Vec<(usize, usize)>,
    /// A sample of the traits of each item in `changed` and `swapped`.
    traits: BTreeMap<usize, Vec<Hash>>,
}

impl ListChange {
    fn between(old: Part<'_>, new: Part<'_>, room: &mut usize) -> Option<Self> {
        let (old, new) = (old.items(), new.items());
        if old.len().max(new.len()) > LONGEST_LIST {
            return None;
        }
        let items: Vec<Hash> = new.iter().map(|item| item.hash).collect();
        let (mut origins, left_over) = match_equal(&items, &old);
        let gone: Vec<Hash> = left_over.iter().map(|other| old[other.index].hash).collect();
        let unmatched: Vec<usize> = (0..new.len()).filter(|index| origins[*index].is_none()).collect();
        let mut traits: BTreeMap<_, _> = unmatched.iter().map(|index| (*index, new[*index].sample())).collect();
        pair_alike(&traits, &left_over, &mut origins);

        let survivors: Vec<usize> = (0..new.len()).filter(|index| origins[*index].is_some()).collect();
        let neighbours = survivors.iter().copied().zip(survivors.iter().copied().skip(1));
        let swapped: Vec<_> = neighbours.filter(|(first, second)| origins[*first] > origins[*second]).collect();
        traits.extend(swapped.iter().flat_map(|(one, other)| [*one, *other]).map(|index| (index, new[index].sample())));

        *room = room.checked_sub(items.len() + gone.len() + traits.values().map(|it| it.len() + 2).sum::<usize>())?;
        let changed = unmatched.into_iter().map(|index| match origins[index] {
            Some(origin) => (index, Change::between(old[origin], new[index], room)),
            None => (index, Change::Became(items[index])),
        });
        Some(Self { changed: changed.collect(), items, gone, swapped, traits })
    }

    fn is_in(&self, list: &[Part<'_>]) -> bool {
        let (mut places, left_over) = match_equal(&self.items, list);
        if left_over.iter().any(|other| self.gone.contains(&list[other.index].hash)) {
            return false;
        }
        pair_alike(&self.traits, &left_over, &mut places);
        let is_kept = |(index, change): &(usize, Change)| places[*index].is_some_and(|place| change.is_in(list[place]));
        let is_still_swapped = |(first, second): &(usize, usize)| {
            places[*first].zip(places[*second]).is_some_and(|(first, second)| first < second)
        };
        self.changed.iter().all(is_kept) && self.swapped.iter().all(is_still_swapped)
    }
}

/// An item of the list that [`match_equal`] searched, which was paired with no equal item.
struct LeftOver {
    index: usize,
    traits: Vec<Hash>,
}

/// For each of `items`, the place in `other` of an equal item. Each place is given once, and the rest are left over.
fn match_equal(items: &[Hash], other: &[Part<'_>]) -> (Vec<Option<usize>>, Vec<LeftOver>) {
    let mut free: HashMap<Hash, VecDeque<usize>> = HashMap::new();
    for (index, item) in other.iter().enumerate() {
        free.entry(item.hash).or_default().push_back(index);
    }
    let places = items.iter().map(|item| free.get_mut(item)?.pop_front()).collect();
    let mut rest: Vec<usize> = free.into_values().flatten().collect();
    rest.sort_unstable();
    (places, rest.into_iter().map(|index| LeftOver { index, traits: other[index].traits() }).collect())
}

/// Gives items that have no place yet the place of a left-over item with at least half of their sampled traits. The
/// pairs that are most alike are made first.
fn pair_alike(samples: &BTreeMap<usize, Vec<Hash>>, left_over: &[LeftOver], places: &mut [Option<usize>]) {
    let mut pairs = Vec::new();
    for (index, sample) in samples.iter().filter(|(index, _)| places[**index].is_none()) {
        for other in left_over.iter().take(2 * LONGEST_LIST) {
            let missing = sample.iter().filter(|it| other.traits.binary_search(it).is_err()).count();
            if missing * 2 <= sample.len() {
                pairs.push((missing * 1000 / sample.len().max(1), index.abs_diff(other.index), *index, other.index));
            }
        }
    }
    pairs.sort_unstable();
    let mut taken = HashSet::new();
    for (_, _, index, place) in pairs {
        if places[index].is_none() && taken.insert(place) {
            places[index] = Some(place);
        }
    }
}

/// One value in some content.
#[derive(Clone, Copy)]
struct Part<'a> {
    text: &'a [u8],
    hash: Hash,
    /// 0 for the whole content.
    depth: usize,
}

impl<'a> Part<'a> {
    fn whole(json: &'a [u8]) -> Option<Self> {
        Some(Self { text: json.trim_ascii(), hash: hash(json)?.0 as Hash, depth: 0 })
    }

    /// An object's members, by the hashes of their keys. Of two members with one key, JavaScript keeps the last.
    fn members(self) -> BTreeMap<Hash, Self> {
        let mut members = BTreeMap::new();
        walk(self.text, |node| {
            if let (1, Some(key)) = (node.depth, node.key) {
                members.insert(xxh3_64(&key), Self { text: node.text, hash: node.hash as Hash, depth: self.depth + 1 });
            }
        });
        members
    }

    fn items(self) -> Vec<Self> {
        let mut items = Vec::new();
        walk(self.text, |node| {
            if node.depth == 1 {
                items.push(Self { text: node.text, hash: node.hash as Hash, depth: self.depth + 1 });
            }
        });
        items
    }

    /// What a value is recognised by after an edit: its first byte, which tells its type, and each key and each
    /// string, number or word inside it. They are sorted.
    fn traits(self) -> Vec<Hash> {
        let is_leaf = |text: &[u8]| !matches!(text.first(), Some(b'{' | b'['));
        let mut traits = vec![if is_leaf(self.text) { self.hash } else { xxh3_64(&self.text[..1]) }];
        walk(self.text, |node| {
            let key = node.key.map(|key| xxh3_64(&key));
            traits.extend(key);
            traits.extend(is_leaf(node.text).then(|| node.hash as Hash ^ key.unwrap_or_default()));
        });
        traits.sort_unstable();
        traits.dedup();
        traits
    }

    /// The lowest traits are a fair sample, because traits are hashes.
    fn sample(self) -> Vec<Hash> {
        self.traits().into_iter().take(MOST_TRAITS).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::domain::seeded;

    /// Each row is the value of one block as it was restored and as it was undone, then values that still have every
    /// change, and values that do not. Single quotes stand for double ones.
    const CASES: &[(&str, &str, &[&str], &[&str])] = &[
        // Fields are changed, added and removed.
        (
            "{'a':1,'b':1,'c':1}",
            "{'a':2,'b':1,'d':1}",
            &["{'d':1.0,'\\u0061':2,'b':1}", "{'a':2,'b':7,'d':1,'e':0}", "{'a':2,'d':1}"],
            &["{'a':1,'b':1,'d':1}", "{'a':3,'b':1,'d':1}", "{'a':2,'b':1,'c':5,'d':1}", "{'a':2,'b':1}", "[]"],
        ),
        ("{'a':1}", "{}", &["{'b':1}"], &["{'a':null}", "[]", "null"]),
        ("{'\\ud800':1}", "{'\\ud800':2}", &["{'\\uD800':2,'\\ud801':1}"], &["{'\\ud801':2}"]),
        ("{'a':1}", "[1]", &[], &["[1,2]"]),
        // An item is edited, and another item has had the bad value all along.
        (
            "[{'id':1,'off':true},{'id':2,'off':false,'n':0}]",
            "[{'id':1,'off':true},{'id':2,'off':true,'n':0}]",
            &[
                "[{'id':0},{'id':1,'off':true},{'id':2,'off':true,'n':0}]",
                "[{'id':0,'off':false,'n':0},{'id':1,'off':false},{'id':2,'off':true,'n':1}]",
                "[{'id':2,'off':true,'n':0}]",
            ],
            &[
                "[{'id':1,'off':true},{'id':2,'off':false,'n':1}]",
                "[{'id':0,'off':true},{'id':1,'off':true},{'id':2,'off':false,'n':0}]",
                "[{'id':0,'off':true},{'id':1,'off':true},{'id':2,'off':null,'n':0}]",
                "[{'id':1,'off':true}]",
            ],
        ),
        ("[{'t':'old'}]", "[{'t':'bad'}]", &["[{'t':'new'},{'t':'bad','x':1}]"], &["[{'t':'good'}]", "[]"]),
        // An item loses a field, which the other items never had.
        (
            "[{'a':1},{'b':1,'t':'x'}]",
            "[{'a':1},{'b':1}]",
            &["[{},{'a':2},{'b':1,'c':1}]"],
            &["[{},{'a':1},{'b':1,'t':'y'}]", "[{'a':1},{'z':1}]"],
        ),
        // Items are added, removed and moved.
        ("[1,2]", "[1,9,2]", &["[0,1,9,2]", "[9]"], &["[0,1,2]", "[1,8,2]"]),
        ("[1,2]", "[1,2,2]", &["[0,1,2,2]"], &["[0,1,2]"]),
        ("[1,2,3]", "[1,3]", &["[0,1,3]", "[]"], &["[1,3,2]", "{}"]),
        ("[{'a':1}]", "[{'a':1},{'b':1}]", &["[{'a':2},{'b':1}]"], &["[{'a':1},{'b':2}]"]),
        (
            "[{'a':1},{'b':1},3]",
            "[{'b':1},{'a':1},3]",
            &["[0,{'b':1},{'a':1}]", "[{'b':1,'c':1},{'a':1},3]"],
            &["[0,{'a':1},{'b':1},3]", "[{'a':1},3]"],
        ),
        // One item is inserted and another is edited, in a list inside a list.
        (
            "[{'id':'a','in':[{'id':'b','t':1,'u':1}]}]",
            "[{'id':'a','in':[{'id':'new'},{'id':'b','t':2,'u':1}]}]",
            &["[{'id':'z','in':[]},{'id':'a','in':[0,{'id':'new'},{'id':'b','t':2,'u':5}]}]"],
            &["[{'id':'a','in':[{'id':'b','t':2,'u':1}]}]", "[{'id':'a','in':[{'id':'new'},{'id':'b','t':1,'u':5}]}]"],
        ),
    ];

    fn site(block: &str, footer: u8) -> Vec<u8> {
        format!(r#" {{"page":{},"footer":{{"year":{footer}}}}}"#, block.replace('\'', "\"")).into_bytes()
    }

    fn between(restored: &Value, undone: &Value) -> Option<Changes> {
        Changes::between(restored.to_string().as_bytes(), undone.to_string().as_bytes())
    }

    fn has(changes: &Changes, content: &Value) -> bool {
        changes.are_all_in(content.to_string().as_bytes())
    }

    #[test]
    fn unrelated_edits_keep_the_changes_and_mending_any_one_does_not() {
        for (restored, undone, kept, mended) in CASES {
            let changes = Changes::between(&site(restored, 1), &site(undone, 1)).unwrap();
            for block in kept.iter().chain([undone]) {
                assert!(changes.are_all_in(&site(block, 2)), "{restored} to {undone} is in {block}");
            }
            for block in mended.iter().chain([restored]) {
                assert!(!changes.are_all_in(&site(block, 2)), "{restored} to {undone} is not in {block}");
            }
        }
    }

    #[test]
    fn added_and_removed_blocks_are_changes() {
        let changes = between(&json!({ "a": {}, "old": {} }), &json!({ "a": {}, "new": { "x": 1 } })).unwrap();
        assert!(has(&changes, &json!({ "b": {}, "new": { "x": 1 } })));
        assert!(!has(&changes, &json!({ "a": {}, "new": { "x": 1, "y": 1 } })));
        assert!(!has(&changes, &json!({ "a": {}, "new": { "x": 1 }, "old": { "z": 1 } })));
        assert!(!has(&changes, &json!({ "a": {} })));
    }

    #[test]
    fn contents_that_are_equal_by_value_have_no_changes() {
        assert_eq!(Changes::between(br#"{"a":[1.0,"\/"],"b":{}}"#, br#"{"b":{},"a":[1,"/"]}"#), None);
    }

    #[test]
    fn a_huge_change_takes_bounded_room_and_is_still_mended_by_any_part() {
        let site = |value: u8| {
            let block = Value::from_iter((0..10).map(|field| (field.to_string(), value)));
            Value::from_iter((0..5000).map(|id| (id.to_string(), block.clone())))
        };
        let (changes, mut content) = (between(&site(1), &site(2)).unwrap(), site(2));
        assert!(format!("{changes:?}").matches("Became").count() * 2 <= MOST_HASHES);
        content["footer"] = json!({});
        assert!(has(&changes, &content));
        content["4321"]["7"] = 1.into();
        assert!(!has(&changes, &content));
    }

    fn any_value() -> impl Strategy<Value = Value> {
        (0..3u8).prop_map(Value::from).prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::btree_map("[ab]", inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn any_edit_inside_a_value_that_lies_very_deep_mends_it() {
        for (depth, is_still_changed) in [(DEEPEST_CHANGE - 1, true), (DEEPEST_CHANGE, false)] {
            let nested = |inside: &str| format!("{}{inside}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
            let [restored, undone, edited] = [r#"{"x":1}"#, r#"{"x":2}"#, r#"{"x":2,"y":0}"#].map(nested);
            let changes = Changes::between(restored.as_bytes(), undone.as_bytes()).unwrap();
            assert!(changes.are_all_in(undone.as_bytes()));
            assert_eq!(changes.are_all_in(edited.as_bytes()), is_still_changed);
        }
    }

    proptest! {
        #![proptest_config(seeded(1024))]

        #[test]
        fn what_was_undone_has_the_changes_and_what_was_restored_has_not(
            old in prop::collection::vec(any_value(), 0..4),
            new in prop::collection::vec(any_value(), 0..4),
        ) {
            let (restored, undone) = (json!({ "a": old }), json!({ "a": new }));
            let found = between(&restored, &undone).map(|changes| (has(&changes, &restored), has(&changes, &undone)));
            prop_assert_eq!(found, (old != new).then_some((false, true)));
        }
    }
}
