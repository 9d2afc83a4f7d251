use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::domain::gate::trial_plan::TrialPlan;
use crate::domain::seeded;

fn of(content: &Value) -> Inventory {
    inventory(content.to_string().as_bytes()).unwrap()
}

fn site() -> Value {
    let mut site = json!({
        "site": { "__resolveType": "site/apps/site.ts" },
        "Cabeçalho novo": { "__resolveType": "site/sections/Header.tsx", "logo": { "__resolveType": "resolved" } },
        "old": { "sections": [{ "__resolveType": "Gone long ago" }] },
    });
    for page in 0..9 {
        site[format!("page {page}")] =
            json!({ "path": format!("/p{page} "), "sections": [{ "rule": { "__resolveType": "Cabeçalho novo" } }] });
    }
    site
}

/// Each finding of an edit, as its kind and block.
fn found(edit: impl FnOnce(&mut serde_json::Map<String, Value>)) -> Vec<String> {
    let mut new = site();
    edit(new.as_object_mut().unwrap());
    let findings = of(&new).findings(Some(&of(&site()).outline()));
    findings.iter().map(|finding| format!("{} {}", finding.kind, finding.block)).collect()
}

fn rename(site: &mut serde_json::Map<String, Value>, old: &str, new: &str) {
    let block = site.remove(old).unwrap();
    site.insert(new.into(), block);
}

#[test]
fn a_count_of_lost_paths_says_if_it_is_from_a_sample() {
    let pages = |count: usize, folder: &str| {
        let page = |n: usize| (n.to_string(), json!({ "path": format!("/{folder}/{n}"), "sections": [{}] }));
        of(&Value::from_iter((0..count).map(page)))
    };
    for (count, lost) in [(20, "20 of 20 paths"), (3000, "1024 of 1024 sampled paths")] {
        let findings = pages(count, "new").findings(Some(&pages(count, "old").outline()));
        assert_eq!(findings[0].message, format!("{lost} have no page any more"));
    }
}

#[test]
fn the_home_page_is_lost_only_when_nothing_takes_its_place() {
    let page = |path: &str, sections: Value| json!({ "path": path, "sections": sections });
    let (some, flag) = (json!([{}]), |values: Value| json!({ "variants": [{ "value": [] }, { "value": values }] }));
    let redirect = |to: &str| json!({ "redirect": { "from": "/", "to": to } });
    let with =
        |home: &Value, other: &Value| of(&json!({ "home": home, "any": page("/*", some.clone()), "other": other }));
    let (home, none) = (page("/", some.clone()), Value::Null);
    let blank = |module: &str| json!({ "__resolveType": module, "path": "/" });
    for (new_home, other, expected) in [
        (&home, &none, None),
        (&page("/*", some.clone()), &none, None),
        (&page("/ ", flag(some.clone())), &none, None),
        (&none, &home, None),
        (&none, &redirect("/pt"), None),
        (&home, &blank("site/loaders/menu.ts"), None),
        (&home, &blank("website/pages/Page.tsx"), Some("in its place")),
        (&none, &none, Some("is gone")),
        (&page("/", json!([])), &none, Some("no sections")),
        (&page("/", flag(json!([]))), &none, Some("no sections")),
        (&page("/home", some.clone()), &none, Some("has moved to /home")),
        (&home, &redirect("/"), Some("to itself")),
    ] {
        let findings = with(new_home, other).findings(Some(&with(&home, &none).outline()));
        let is_right = |words| findings.len() == 1 && findings[0].message.contains(words);
        assert!(expected.map_or(findings.is_empty(), is_right), "{new_home} {other} {findings:?}");
    }
}

#[test]
fn routes_and_apps_change_only_with_what_they_are_made_of() {
    let changed = |edit: fn(&mut serde_json::Map<String, Value>)| {
        let mut new = site();
        edit(new.as_object_mut().unwrap());
        (of(&new).routes != of(&site()).routes, of(&new).apps != of(&site()).apps)
    };
    assert_eq!(changed(|site| site["page 1"]["title"] = json!({ "from": "May", "to": "June" })), (false, false));
    assert_eq!(changed(|site| site["page 1"]["path"] = "/new".into()), (true, false));
    assert_eq!(changed(|site| rename(site, "page 1", "other")), (true, false));
    assert_eq!(changed(|site| site["old"]["redirects"] = json!([{ "to": "/b", "from": "/a" }])), (true, false));
    assert_eq!(changed(|site| site["site"]["title"] = "Shop".into()), (false, true));
    assert_eq!(changed(|site| site["site"]["routes"] = json!([])), (true, true));
    assert_eq!(changed(|site| site["old"]["__resolveType"] = "site/apps/deco/vtex.ts".into()), (false, true));
}

#[test]
fn ordinary_edits_proper_renames_and_old_faults_are_no_findings() {
    assert_eq!(found(|site| site["page 1"]["title"] = "__resolveType".into()), [""; 0]);
    assert_eq!(found(|site| site.retain(|id, _| !("page 0"..="page 3").contains(&id.as_str()))), [""; 0], "four");
    for (old, new) in [("old", "older"), ("site", "Loja")] {
        assert_eq!(found(|site| rename(site, old, new)), [""; 0], "{old}");
    }
    let renamed = site().to_string().replace("Cabeçalho novo", "Header");
    assert_eq!(found(|site| *site = serde_json::from_str(&renamed).unwrap()), [""; 0]);
}

#[test]
fn each_kind_is_found() {
    assert_eq!(found(|site| drop(site.remove("Cabeçalho novo"))).len(), 9);
    assert_eq!(found(|site| site["Cabeçalho novo"] = Value::Null)[8], "DanglingReference page 8");
    assert_eq!(found(|site| site["site"]["__resolveType"] = "site/apps/other.ts".into()), ["SiteAppRemoved "]);
    assert_eq!(
        found(|site| site.retain(|id, _| !("page 0"..="page 6").contains(&id.as_str()))),
        ["MassDeletion ", "PagesLost "]
    );
    assert_eq!(found(|site| site.retain(|id, _| !("page 0"..="page 4").contains(&id.as_str()))), ["PagesLost "]);
    let gone_long_ago = json!({ "__resolveType": "Gone long ago" });
    assert_eq!(found(|site| site["page 1"]["sections"][0] = gone_long_ago), ["DanglingReference page 1"]);
    assert_eq!(found(|site| site.extend([("copy".into(), site["old"].clone())])), ["DanglingReference copy"]);
    let error = json!({ "error": "Not Found", "status": 404 });
    assert_eq!(
        found(|site| *site = error.as_object().unwrap().clone()),
        ["NotBlocks error", "SiteAppRemoved ", "MassDeletion ", "PagesLost "]
    );
    assert_eq!((of(&error).findings(None).len(), of(&site()).findings(None).len()), (1, 0));
    assert_eq!(of(&json!({ "a": {} })).findings(Some(&of(&json!({ "b": {}, "c": {} })).outline())), [], "too small");
}

#[test]
fn a_route_on_which_the_router_throws_is_found_once() {
    let page = |path: &str| json!({ "__resolveType": "website/pages/Page.tsx", "path": path });
    let redirect = |it: Value| json!({ "__resolveType": "website/loaders/redirect.ts", "redirect": it });
    for (block, is_broken) in [
        (page("/kit/+"), true),
        (redirect(json!({ "to": "/" })), true),
        (redirect(json!({ "from": "/c++/*", "to": "/" })), true),
        (redirect(json!({ "from": "/c++", "to": "/" })), false),
        (redirect(Value::Null), false),
        (json!({ "__resolveType": "site/loaders/menu.ts", "path": "/c++", "redirect": {} }), false),
    ] {
        let expected = Vec::from_iter(is_broken.then_some("PagesLost new"));
        assert_eq!(found(|site| drop(site.insert("new".into(), block.clone()))), expected, "{block}");
    }
    let (before, after) = (json!({ "kit": page("/kit/+") }), json!({ "renamed": page("/kit/+") }));
    assert_eq!(of(&after).findings(Some(&of(&before).outline())), []);
}

#[test]
fn keys_and_ids_are_read_as_javascript_reads_them() {
    let faults = |json: &str| {
        inventory(json.as_bytes()).unwrap().faults.into_iter().filter_map(|it| it.missing).collect::<Vec<_>>()
    };
    assert_eq!(faults(r#"{"\u00e9":{},"a":{"__resolveType":"é"},"b":[{"\u005f_resolveType" : "x"}]}"#), ["x"]);
    assert_eq!(
        faults(r#"{"a":{"__resolveType":"x"},"a":{"list":["__resolveType","y"],"__resolveType":["z"]}}"#),
        [""; 0]
    );
    assert_eq!(faults(r#"{"\ud800":{},"a":{"__resolveType":"\ud800","b":{"__resolveType":"\u001b"}}}"#), ["\\u{1b}"]);
}

#[test]
fn changed_blocks_do_not_depend_on_white_space() {
    let (baseline, mut new) = (of(&site()).outline(), site());
    new["page 2"]["title"] = "Sale".into();
    new["pattern"] = json!({ "path": "/:slug/p" });
    new["elsewhere"] = json!({ "path": "//other.example/" });
    new.as_object_mut().unwrap().remove("old");
    let new = inventory(format!("{new:#}").as_bytes()).unwrap();
    assert_eq!(new.changed_blocks(&baseline), Some(4));
}

#[test]
fn a_canary_tries_the_pages_that_change_and_names_those_that_it_cannot() {
    let page = |path: &str, uses: &str| json!({ "path": path, "sections": [{ "__resolveType": uses }] });
    let before = json!({
        "loader": { "count": 1 }, "shelf": { "products": { "__resolveType": "loader" } }, "banner": {},
        "home": page("/*", "banner"), "a": page("/a", "shelf"), "b": page("/b", "banner"), "c": page("/c", "banner"),
        "product": page("/:slug/p", "shelf"),
    });
    let plan = |changes: serde_json::Value, guard_paths: &[String]| {
        let mut after = before.clone();
        after.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let plan = TrialPlan::new(&of(&after), &of(&before).outline(), guard_paths, "");
        (plan.paths.join(" "), plan.added.join(" "), plan.untried, plan.needs_second_revision)
    };
    let expect = |paths: &str, added: &str, untried: &str, second| (paths.into(), added.into(), untried.into(), second);

    assert_eq!(plan(json!({ "loader": { "count": 2 } }), &[]), expect("/ /a", "", "/:slug/p", false));
    assert_eq!(plan(json!({ "c": page("/c", "shelf") }), &["/b".into()]), expect("/b", "", "/c", false));
    assert_eq!(plan(json!({ "home": page("/", "banner") }), &[]), expect("/", "", "", true));
    assert_eq!(plan(json!({ "d": page("/d ", "banner") }), &[]), expect("/ /d", "/d", "", true));
    assert_eq!(
        plan(json!({ "d": page("//other.example/", "banner") }), &[]),
        expect("/", "", "//other.example/", true)
    );
    assert_eq!(plan(json!({ "app": { "__resolveType": "site/apps/vtex.ts" } }), &[]), expect("/", "", "", true));
    assert_eq!(plan(json!({ "r": { "redirect": { "from": "/b", "to": "/b" } } }), &[]), expect("/ /b", "", "", true));
    let redirect = |from: &str, to: &str| json!({ "redirect": { "from": from, "to": to } });
    let (there, back) = (redirect("/b", "/c?from=b"), redirect("/c", "/b"));
    assert_eq!(plan(json!({ "r": there }), &[]), expect("/", "", "", true));
    assert_eq!(plan(json!({ "r": there, "s": back }), &[]), expect("/ /b /c", "", "", true));
    assert_eq!(plan(json!({ "r": redirect("/", "/c") }), &[]), expect("/ /c", "", "", true));
    let many = (1..=6).map(|n| (format!("n{n}"), page(&format!("/n{n}"), "banner"))).collect();
    assert_eq!(plan(many, &[]), expect("/ /n1 /n2 /n3 /n4", "/n1 /n2 /n3 /n4", "/n5, /n6", true));
}

#[test]
fn blocks_that_differ_only_in_escapes_key_order_or_the_spelling_of_numbers_are_unchanged() {
    let baseline = inventory(r#"{"a":{"x":"é/","y":1.50},"b":{"n":[100]},"c":{}}"#.as_bytes()).unwrap().outline();
    let changed = |json: &str| inventory(json.as_bytes()).unwrap().changed_blocks(&baseline);
    assert_eq!(changed(r#"{"c":{},"\u0062":{"n":[1e2]},"a":{"y":1.5,"x":"\u00e9\/"}}"#), Some(0));
    assert_eq!(changed(r#"{"c":{},"\u0062":{"n":[1e3]},"a":{"y":1.5,"x":"\u00e9\/"}}"#), Some(1));
}

#[test]
fn a_site_too_large_for_its_outline_is_judged_by_a_sample() {
    let blocks = |ids: std::ops::Range<u32>| of(&Value::from_iter(ids.map(|id| (format!("page-{id}"), json!({})))));
    let baseline = blocks(0..5000).outline();
    assert_eq!([2000..7000, 3000..8000, 0..2499].map(|ids| blocks(ids).findings(Some(&baseline)).len()), [0, 1, 1]);
    assert_eq!((baseline.blocks.len(), blocks(0..5000).changed_blocks(&baseline)), (256, None));
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_valid_json_has_an_inventory_and_no_findings_against_itself(
        text in r#"\{("(a|site|\\"|path)" ?: ?(null|1|"/"|\[\]|\{"(__resolveType|path)":("a"|"x"|\[1,"\}"\])\}),){0,4}"z":\{\} ?\}"#,
    ) {
        let found = inventory(text.as_bytes()).unwrap();
        let parsed: serde_json::Map<String, Value> = serde_json::from_str(&text).unwrap();
        prop_assert_eq!(found.blocks.len(), parsed.values().filter(|value| !value.is_null()).count());
        prop_assert_eq!(Some(found.value), crate::content::value::hash(Value::from(parsed).to_string().as_bytes()));
        prop_assert_eq!(found.findings(Some(&found.outline())), []);
    }
}
