//! One pass over a decofile, for its value hash and what the guard needs. It builds no tree, since every publish pays for it.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use flate2::Crc;

use super::value::{Node, characters, walk};
use crate::domain::{
    gate::{
        findings::{BlockSums, Fault, Inventory},
        guard::is_page_path,
    },
    text::printable,
};

const LONGEST_NAME: usize = 128;
/// Bounds on what is collected, far above what any real site has.
const MOST_REFERENCES: usize = 100_000;
const MOST_FAULTS: usize = 10_000;
const MOST_PAGES: usize = 10_000;

type Text<'a> = Cow<'a, [u8]>;

/// One top-level member.
#[derive(Default)]
struct Block<'a> {
    id: Text<'a>,
    /// A checksum of its value.
    value: u32,
    /// The first byte of its value.
    kind: u8,
    resolve_type: Option<Text<'a>>,
    path: Option<Text<'a>>,
    /// Each `__resolveType` in it that is neither a module nor built in.
    references: Vec<Text<'a>>,
}

/// The answer means something only if `json` passes [`super::validate::validate_json`]. What is no object has no blocks.
pub fn inventory(json: &[u8]) -> Option<Inventory> {
    let (mut inventory, mut notable) = (Inventory::default(), HashMap::new());
    let is_object = json.trim_ascii_start().starts_with(b"{");
    let (mut open, mut references_left) = (Block::default(), MOST_REFERENCES);
    let value = walk(json, |node| {
        if node.depth > 1 || !is_object {
            return open.note(node, &mut references_left);
        }
        let block = std::mem::take(&mut open).closed_by(node);
        let id = checksum(b'b', &block.id);
        // Of two members with one key, JavaScript keeps the last. Only the few that matter later are kept whole.
        inventory.blocks.push(BlockSums { id, text: if block.kind == b'n' { 0 } else { block.value | 1 } });
        if block.is_notable() {
            notable.insert(id, (inventory.blocks.len(), block));
        } else if !notable.is_empty() {
            notable.remove(&id);
        }
    })?;
    inventory.value = value;
    let mut notable: Vec<(usize, Block<'_>)> = notable.into_values().collect();
    notable.sort_unstable_by_key(|(position, _)| *position);
    let notable: Vec<(BlockSums, Block<'_>)> = notable
        .into_iter()
        .filter_map(|(position, block)| Some((*inventory.blocks.get(position - 1)?, block)))
        .collect();

    inventory.blocks.reverse();
    inventory.blocks.sort_by_key(|block| block.id);
    inventory.blocks.dedup_by_key(|block| block.id);
    // The runtime finds no block under a key whose value is null.
    inventory.blocks.retain(|block| block.text != 0);
    notable.into_iter().for_each(|(sums, block)| block.add_to(&mut inventory, sums));
    Some(inventory)
}

impl<'a> Block<'a> {
    /// Takes in a node that is inside this block.
    fn note(&mut self, node: Node<'a>, references_left: &mut usize) {
        let string = || if node.text.starts_with(b"\"") { characters(node.text) } else { None };
        let is_own_member = node.depth == 2;
        match node.key.as_deref() {
            Some(b"path") if is_own_member => self.path = string(),
            Some(b"__resolveType") => {
                let Some(id) = string() else { return };
                let is_module = [&b".ts"[..], b".tsx", b".js"].iter().any(|ending| id.ends_with(ending));
                if !is_module && *id != *b"resolved" && *references_left > 0 {
                    *references_left -= 1;
                    self.references.push(id.clone());
                }
                if is_own_member {
                    self.resolve_type = Some(id);
                }
            }
            _ => {}
        }
    }

    /// The block's own node comes after every node inside the block.
    fn closed_by(self, node: Node<'a>) -> Self {
        let kind = node.text.first().copied().unwrap_or_default();
        Self { id: node.key.unwrap_or_default(), value: (node.hash >> 96) as u32, kind, ..self }
    }

    fn is_scalar(&self) -> bool {
        !matches!(self.kind, b'{' | b'[' | b'n')
    }

    fn is_site_app(&self) -> bool {
        matches!(&*self.id, b"site" | b"Site")
            && self.resolve_type.as_ref().is_some_and(|it| it.ends_with(b"apps/site.ts"))
    }

    fn is_notable(&self) -> bool {
        self.is_scalar() || self.is_site_app() || self.path.is_some() || !self.references.is_empty()
    }

    fn add_to(self, inventory: &mut Inventory, sums: BlockSums) {
        let name = |text: &[u8]| printable(&String::from_utf8_lossy(text), LONGEST_NAME);
        inventory.has_site_app |= self.is_site_app();
        let exists = |id: &[u8]| inventory.blocks.binary_search_by_key(&checksum(b'b', id), |block| block.id).is_ok();
        let mut seen = HashSet::new();
        let missing = self.references.iter().filter(|id| !exists(id) && seen.insert(*id));
        let dangling =
            missing.map(|id| Fault { key: checksum(b'r', id), block: name(&self.id), missing: Some(name(id)) });
        let scalar =
            self.is_scalar().then(|| Fault { key: checksum(b's', &self.id), block: name(&self.id), missing: None });
        let faults: Vec<Fault> = dangling.chain(scalar).take(MOST_FAULTS - inventory.faults.len()).collect();
        inventory.faults.extend(faults);

        let path = self.path.as_deref().map(String::from_utf8_lossy).unwrap_or_default();
        let is_literal = is_page_path(path.trim()) && !path.contains(['*', ':', '(', '{']);
        if is_literal && inventory.pages.len() < MOST_PAGES {
            inventory.pages.push((sums, path.trim().into()));
        }
    }
}

/// It is stored, so it must never change. `kind` keeps different uses of one text apart.
fn checksum(kind: u8, text: &[u8]) -> u32 {
    let mut sum = Crc::new();
    sum.update(&[kind]);
    sum.update(text);
    // A CRC keeps the pattern of similar ids, and a sample by lowest checksum must not.
    (u64::from(sum.sum()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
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
            site[format!("page {page}")] = json!({ "path": format!("/p{page} "), "sections": [{ "rule": { "__resolveType": "Cabeçalho novo" } }] });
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

    #[test]
    fn ordinary_edits_proper_renames_and_old_faults_are_no_findings() {
        assert_eq!(found(|site| site["page 1"]["title"] = "__resolveType".into()), [""; 0]);
        assert_eq!(found(|site| site["page 1"]["sections"][0] = json!({ "__resolveType": "Gone long ago" })), [""; 0]);
        assert_eq!(found(|site| site.retain(|id, _| !("page 0"..="page 5").contains(&id.as_str()))), [""; 0], "half");
        let renamed = site().to_string().replace("Cabeçalho novo", "Header");
        assert_eq!(found(|site| *site = serde_json::from_str(&renamed).unwrap()), [""; 0]);
    }

    #[test]
    fn each_kind_is_found() {
        assert_eq!(found(|site| drop(site.remove("Cabeçalho novo"))).len(), 9);
        assert_eq!(found(|site| site["Cabeçalho novo"] = Value::Null)[8], "DanglingReference page 8");
        assert_eq!(found(|site| site["site"]["__resolveType"] = "site/apps/other.ts".into()), ["SiteAppRemoved "]);
        assert_eq!(found(|site| site.retain(|id, _| !("page 0"..="page 6").contains(&id.as_str()))), ["MassDeletion "]);
        let error = json!({ "error": "Not Found", "status": 404 });
        assert_eq!(
            found(|site| *site = error.as_object().unwrap().clone()),
            ["NotBlocks error", "SiteAppRemoved ", "MassDeletion "]
        );
        assert_eq!((of(&error).findings(None).len(), of(&site()).findings(None).len()), (1, 0));
        assert_eq!(
            of(&json!({ "a": {} })).findings(Some(&of(&json!({ "b": {}, "c": {} })).outline())),
            [],
            "too small"
        );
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
        assert_eq!(
            faults(r#"{"\ud800":{},"a":{"__resolveType":"\ud800","b":{"__resolveType":"\u001b"}}}"#),
            ["\\u{1b}"]
        );
    }

    #[test]
    fn changed_blocks_and_pages_do_not_depend_on_white_space() {
        let (baseline, mut new) = (of(&site()).outline(), site());
        new["page 2"]["title"] = "Sale".into();
        new["pattern"] = json!({ "path": "/:slug/p" });
        new["elsewhere"] = json!({ "path": "//other.example/" });
        new.as_object_mut().unwrap().remove("old");
        let new = inventory(format!("{new:#}").as_bytes()).unwrap();
        assert_eq!(
            (new.changed_blocks(&baseline), new.pages_to_try(&baseline)),
            (Some(4), vec!["/".into(), "/p2".into()])
        );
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
}
