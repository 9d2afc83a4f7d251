//! Reading content as people keep it: one file, standard input, or a folder of blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::validate::{BYTE_ORDER_MARK, DEEPEST, Flaw, validate, validate_json};

/// Valid content of at most `limit` bytes, or what is wrong and where.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    let (name, content) = match path.to_str() {
        Some("-") => ("standard input".into(), text(io::stdin().lock(), limit)),
        _ if path.is_dir() => (path.display().to_string(), Ok(folder(&blocks_of(path)?, limit)?)),
        _ => (path.display().to_string(), file(path, limit)),
    };
    content.and_then(|content| checked(content, limit)).map_err(|cause| format!("{name}: {cause}"))
}

pub fn checked(content: Vec<u8>, limit: u64) -> Result<Vec<u8>, String> {
    let flaw = if content.len() as u64 > limit { Err(Flaw::TooLarge { limit }) } else { validate(&content) };
    flaw.map(|()| content).map_err(|flaw| flaw.to_string())
}

fn file(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    text(File::open(path).map_err(|error| error.to_string())?, limit)
}

/// Gives UTF-8 without a byte order mark, for UTF-8 or UTF-16.
pub fn text(source: impl Read, limit: u64) -> Result<Vec<u8>, String> {
    // UTF-16 takes twice the room.
    let (mut bytes, most) = (Vec::new(), limit.saturating_mul(2).saturating_add(4));
    source.take(most).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 == most {
        return Err(Flaw::TooLarge { limit }.to_string());
    }
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=255, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=255, ..] => utf16(rest, u16::from_be_bytes),
        _ if bytes.starts_with(BYTE_ORDER_MARK) => Ok(bytes.split_off(BYTE_ORDER_MARK.len())),
        _ => Ok(bytes),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Vec<u8>, String> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return Err("it is UTF-16 that is cut short".into()) };
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok(c) => text.push(c),
            // UTF-8 cannot hold a lone surrogate, but a JSON string can.
            Err(lone) => text += &format!("\\u{:04x}", lone.unpaired_surrogate()),
        }
    }
    Ok(text.into_bytes())
}

/// The blocks folder itself, given it, `.deco` or the site's root.
fn blocks_of(path: &Path) -> Result<PathBuf, String> {
    let named = |name: &str| path.canonicalize().is_ok_and(|path| path.ends_with(name));
    if path.join(".deco/blocks").is_dir() {
        return Ok(path.join(".deco/blocks"));
    }
    if named(".deco") {
        return Ok(path.join("blocks"));
    }
    // Publishing deno.json as the site's only block would wipe it.
    let project = ["deno.json", "deno.jsonc", "package.json", ".deco"].iter().any(|name| path.join(name).exists());
    if project && !named("blocks") {
        return Err(format!("{}: it looks like a site's root, and has no .deco/blocks", path.display()));
    }
    Ok(path.into())
}

fn folder(path: &Path, limit: u64) -> Result<Vec<u8>, String> {
    let mut content = vec![b'{'];
    for (id, path) in ids(path)? {
        let at_fault = |cause: String| format!("{}: {cause}", path.display());
        let block = file(&path, limit).map_err(at_fault)?;
        validate_json(&block, DEEPEST - 1).map_err(|flaw| at_fault(flaw.to_string()))?;
        if content.len() > 1 {
            content.push(b',');
        }
        content.extend(crate::wire::json(&id));
        content.push(b':');
        minify(&block, &mut content);
        if content.len() as u64 > limit {
            break;
        }
    }
    content.push(b'}');
    Ok(content)
}

fn ids(folder: &Path) -> Result<BTreeMap<String, PathBuf>, String> {
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = listed.map_err(|error| format!("{}: {error}", folder.display()))?;
    paths.sort();
    let mut ids = BTreeMap::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // macOS and Emacs leave files whose names end like the one they belong to.
        let litter = name.starts_with(b"._") || name.starts_with(b".#");
        let Some(stem) = name.strip_suffix(b".json").filter(|_| !litter && !path.is_dir()) else { continue };
        let id = id(stem).ok_or_else(|| {
            format!(
                "{}: the runtime cannot read this name: it must be UTF-8, with each % written as %25",
                path.display()
            )
        })?;
        if let Some(other) = ids.insert(id.clone(), path.clone()) {
            return Err(format!("{} and {} are both the block \"{id}\"", other.display(), path.display()));
        }
    }
    Ok(ids)
}

/// Decodes once, and as strictly as JavaScript's `decodeURIComponent`.
fn id(stem: &[u8]) -> Option<String> {
    let escape = |at: usize| stem.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    memchr::memchr_iter(b'%', stem).all(escape).then_some(())?;
    Some(percent_encoding::percent_decode(stem).decode_utf8().ok()?.into_owned())
}

/// Drops the white space between tokens and nothing else, so that line endings do not change the revision.
fn minify(json: &[u8], out: &mut Vec<u8>) {
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        if in_string || !byte.is_ascii_whitespace() {
            out.push(byte);
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::domain::seeded;

    fn save(text: &str, style: u8) -> Vec<u8> {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        match style {
            0 => text.into(),
            1 => marked.into(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            3 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_folder_reads_as_its_blocks_however_they_were_saved(
            blocks in prop::collection::btree_map("[ -~é世]{1,20}", (r#"(?s)[ "\\\n]{0,4}.{0,20}"#, 0..5u8), 1..6),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut expected = serde_json::Map::new();
            for (id, (text, style)) in blocks {
                let block = json!({ "text": text, "list": [1, { "a b": null }] });
                let name = format!("{}.json", utf8_percent_encode(&id, NON_ALPHANUMERIC));
                fs::write(folder.path().join(name), save(&format!("{block:#}\n"), style)).unwrap();
                expected.insert(id, block);
            }
            let content = read(folder.path(), 1 << 20).unwrap();
            prop_assert_eq!(String::from_utf8(content).unwrap(), Value::Object(expected).to_string());
        }

        #[test]
        fn any_bytes_give_valid_content_or_an_error_that_names_the_file(bytes in r#"[\[\]{}",:a1\\ \x00ÿ]{0,12}"#) {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("x.json"), bytes).unwrap();
            match read(folder.path(), 1 << 20) {
                Ok(content) => prop_assert_eq!(serde_json::from_slice::<BTreeMap<String, serde::de::IgnoredAny>>(&content).unwrap().len(), 1),
                Err(error) => prop_assert!(error.contains("x.json: "), "{}", error),
            }
        }
    }
}
