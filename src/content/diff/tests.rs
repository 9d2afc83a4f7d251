use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    words::{Marker, Visible},
    *,
};
use crate::domain::seeded;

fn diff(before: &str, after: &str) -> Value {
    serde_json::from_str(&serde_json::to_string(&Diff::between(before, after).unwrap()).unwrap()).unwrap()
}

/// A side is given as text where its spelling or its order matters, since `Value` keeps neither.
#[test]
fn every_case_of_the_shared_table_holds() {
    let table: Value = serde_json::from_str(include_str!("../../../tests/cases/diffs.json")).unwrap();
    let text = |side: &Value| side.as_str().map_or_else(|| side.to_string(), str::to_owned);
    for case in table["cases"].as_array().unwrap() {
        let mut expected = json!({ "added": [], "removed": [], "changed": [] });
        expected.as_object_mut().unwrap().extend(case["diff"].as_object().unwrap().clone());
        assert_eq!(diff(&text(&case["before"]), &text(&case["after"])), expected, "{}", case["about"]);
    }
}

#[test]
fn a_long_key_is_not_copied_for_each_field_under_it_and_leaves_room_for_other_blocks() {
    let site = |n: u8| json!({ "a": { "k".repeat(250_000): vec![n; 1000] }, "b": n }).to_string();
    let found = Diff::between(&site(1), &site(2)).unwrap();
    let listed: Vec<_> = found.changed.iter().map(|it| (it.edits.fields.len(), it.edits.has_more)).collect();
    assert_eq!(listed, [(33, true), (1, false)]);
}

#[test]
fn a_block_lists_a_thousand_fields_and_a_list_past_the_limit_is_one() {
    let listed = |length: usize| {
        let site = |n: u8| json!({ "a": vec![n; length] }).to_string();
        let edits = Diff::between(&site(1), &site(2)).unwrap().changed.remove(0).edits;
        (edits.fields.len(), edits.has_more)
    };
    assert_eq!([1000, 1001, MOST_CHILDREN + 1].map(listed), [(1000, false), (1000, true), (1, false)]);
    let blocks = Value::from_iter((0..=MOST_CHILDREN).map(|id| (id.to_string(), 0))).to_string();
    assert!(matches!(Diff::between("{}", &blocks), Err(DiffError::TooManyBlocks)));
}

#[test]
fn a_bounded_diff_counts_values_and_not_the_commas_in_text() {
    let commas = json!({ "a": format!("\"{}\\", ",".repeat(MOST_PREVIEWED)) }).to_string();
    assert_eq!(Diff::bounded("{}", &commas).unwrap().added, ["a"]);
    let values = format!(r#"{{"a":"\\","b":[{}0]}}"#, "0,".repeat(MOST_PREVIEWED));
    assert!(matches!(Diff::bounded(&values, "{}"), Err(DiffError::TooManyValues)));
}

#[test]
fn the_deepest_content_is_compared_and_anything_but_blocks_is_refused() {
    let deep = |leaf: &str| format!(r#"{{"a":{}{leaf}{}}}"#, "[".repeat(255), "]".repeat(255));
    assert_eq!(diff(&deep("1"), &deep("2"))["changed"][0]["fields"][0]["path"], "[0]".repeat(255));
    for text in ["", "[]", "{", &deep("[]")] {
        assert!(matches!(Diff::between("{}", text), Err(DiffError::Invalid(_))), "{text}");
    }
}

/// Each side of the one field that differs, with its marks in brackets. The values are JSON text.
fn read(before: &str, after: &str) -> [String; 2] {
    let found = Diff::between(&format!(r#"{{"a":{before}}}"#), &format!(r#"{{"a":{after}}}"#)).unwrap();
    let piece = |it: &words::Piece| match it.is_marked {
        true => format!("[{}]", Visible(&it.text)),
        false => Visible(&it.text).to_string(),
    };
    Marker::default().sides(&found.changed[0].edits.fields[0]).map(|side| side.iter().flatten().map(piece).collect())
}

#[test]
fn each_changed_word_of_a_long_text_is_marked_however_far_in() {
    let filler = "lorem ipsum ".repeat(100);
    let text = |first: &str, last: &str| format!(r#""{filler}{first} {filler}até {last}.""#);
    let [before, after] = read(&text("free shipping", "sábado"), &text("fast delivery", "sexta"));
    let (left, right) = (&filler[filler.len() - 40..], &filler[..39]);
    assert_eq!(before, format!("…{left}[free shipping] {right}…{}até [sábado].\"", &left[4..]));
    assert_eq!(after, before.replace("free shipping", "fast delivery").replace("sábado", "sexta"));
    let whole = "x".repeat(300_000);
    assert_eq!(read("1", &format!(r#""{whole}""#)), ["[1]".into(), format!("[\"{whole}\"]")]);
}

#[test]
fn escapes_are_shown_as_their_characters_and_invisible_characters_by_name() {
    assert_eq!(
        read(r#""Promo\u00e7\u00e3o \"A\" \/\\""#, "{ \"b\" :\n[1,2] }"),
        [r#""Promoção "A" /\""#, r#"{"b": [1, 2]}"#]
    );
    assert_eq!(
        read(r#""a\u00a0b\u200b\n""#, r#""c\u0327\u001b\u202e\ud800""#),
        ["\"a⟨no-break space⟩b⟨zero-width space⟩⟨new line⟩\"", "\"c⟨U+0327⟩⟨U+001B⟩⟨U+202E⟩⟨U+D800⟩\""]
    );
}

fn any_list() -> impl Strategy<Value = Vec<Value>> {
    let item = (0..3u8, 0..3u8, 0..2u8).prop_map(|(a, b, kind)| json!({ "a": a, "b": b, "__resolveType": kind }));
    prop::collection::vec(prop_oneof![item, (0..3u8).prop_map(Value::from)], 0..12)
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn the_fields_of_a_list_turn_the_old_one_into_the_new(old in any_list(), new in any_list()) {
        let found = diff(&json!({ "a": old }).to_string(), &json!({ "a": new }).to_string());
        let (mut leaving, mut arriving, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        for field in found["changed"][0]["fields"].as_array().into_iter().flatten() {
            let (index, key) = field["path"].as_str().unwrap()[1..].split_once(']').unwrap();
            let index: usize = index.parse().unwrap();
            match (field["movedFrom"].as_u64(), field.get("before"), field.get("after")) {
                (Some(from), ..) => {
                    leaving.push(from as usize);
                    arriving.push((index, old[from as usize].clone()));
                }
                (None, Some(_), None) => leaving.push(index),
                (None, None, after) => arriving.push((index, after.unwrap().clone())),
                (None, Some(_), Some(after)) => edits.push((format!("/{index}{}", key.replace('.', "/")), after)),
            }
        }
        let mut list: Vec<Value> = (0..old.len()).filter(|it| !leaving.contains(it)).map(|it| old[it].clone()).collect();
        arriving.into_iter().for_each(|(index, item)| list.insert(index, item));
        let mut list = Value::from(list);
        edits.into_iter().for_each(|(pointer, after)| *list.pointer_mut(&pointer).unwrap() = after.clone());
        prop_assert_eq!(list, Value::from(new));
    }
}
