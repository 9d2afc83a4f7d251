//! Runs the table of cases that the TypeScript client runs too.

use serde_json::{Value, json};

use super::{Listed, NoChoice, VersionLists};
use crate::ops::naming::{Name, VersionName};

/// Runs `answer` on each case under `section`, and compares what it gives with the case's fields that are no `inputs`.
fn run(section: &str, inputs: &[&str], answer: impl Fn(&VersionLists, &Value) -> Result<Value, NoChoice>) {
    let table: Value = serde_json::from_str(include_str!("../../../tests/cases/versions.json")).unwrap();
    let cases = table[section].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let site = case["site"].as_str().map_or(json!({}), |site| table["sites"][site].clone());
        let lists = VersionLists(serde_json::from_value(site).unwrap());
        let mut expected = case.as_object().unwrap().clone();
        expected.retain(|field, _| !["about", "site"].iter().chain(inputs).any(|input| input == field));
        let answer = answer(&lists, case).unwrap_or_else(|error| {
            json!({ "error": match error {
                NoChoice::NotFound => "notFound",
                NoChoice::Ambiguous(_) => "ambiguous",
                NoChoice::Disagree(_) => "disagree",
                NoChoice::NothingEarlier => "nothingEarlier",
            } })
        });
        assert_eq!(answer, Value::Object(expected), "{case}");
    }
}

fn place(listed: Listed<'_>) -> Value {
    json!({ "cluster": listed.cluster, "number": listed.version.number.to_string() })
}

fn name(text: &Value) -> Option<Name> {
    text.as_str().map(|text| text.parse().unwrap())
}

#[test]
fn names_are_read_as_the_table_says_and_read_back_as_they_are_shown() {
    run("names", &["text"], |_, case| {
        let Ok(read) = case["text"].as_str().unwrap().parse::<VersionName>() else {
            return Ok(json!({ "error": "invalid" }));
        };
        assert_eq!(read.to_string().parse().as_ref(), Ok(&read));
        let mut answer = match &read.name {
            Name::Sequence(sequence) => json!({ "sequence": sequence.to_string() }),
            Name::Revision(prefix) => json!({ "rev": prefix.to_string().strip_prefix("rev:") }),
            Name::At(time) => json!({ "at": time.to_string() }),
        };
        if let Some(other) = read.other {
            answer["other"] = other.into();
        }
        Ok(answer)
    });
}

#[test]
fn a_name_finds_the_version_that_the_table_says() {
    run("find", &["name"], |lists, case| Ok(json!({ "version": place(lists.find(&name(&case["name"]).unwrap())?) })));
}

#[test]
fn a_diff_has_the_baseline_that_the_table_says() {
    run("baselines", &["name"], |lists, case| {
        let (version, baseline) = lists.with_baseline(name(&case["name"]).as_ref())?;
        Ok(json!({ "version": place(version), "baseline": baseline.map(place) }))
    });
    run("baselinesOfPublishes", &["sequence", "publishedAt"], |lists, case| {
        let sequence = case["sequence"].as_str().unwrap().parse().unwrap();
        let time: jiff::Timestamp = case["publishedAt"].as_str().unwrap().parse().unwrap();
        Ok(json!({ "baseline": lists.baseline_of_publish(sequence, time.into()).map(place) }))
    });
}

#[test]
fn a_rollback_restores_and_undoes_what_the_table_says() {
    run("rollbacks", &["to"], |lists, case| {
        let restored = name(&case["to"]).map_or_else(|| lists.previous(), |to| lists.find(&to))?;
        let sequence = restored.first_sequence().map(|sequence| sequence.to_string());
        Ok(json!({ "restores": place(restored), "undoes": lists.newest().map(place), "sequence": sequence }))
    });
}
