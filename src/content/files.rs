//! Reading content as people keep it: one file, standard input, or a folder of blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    text::decode,
    validate::{DEEPEST, Flaw, validate, validate_json},
};

/// What is wrong, and with which file.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct FileError {
    file: String,
    #[source]
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Invalid(#[from] Flaw),
    #[error("it looks like a site's root, and has no .deco/blocks")]
    NoBlocksFolder,
    #[error("the runtime cannot read this name: it must be UTF-8, with each % written as %25")]
    BadName,
    #[error("it and {} are both the block \"{id}\"", other.display())]
    SameBlock { other: PathBuf, id: String },
}

fn at<E: Into<Problem>>(path: &Path) -> impl FnOnce(E) -> FileError {
    |problem| FileError { file: path.display().to_string(), problem: problem.into() }
}

/// Reads valid content of at most `limit` bytes from a file, a folder, or standard input when `path` is `-`.
pub fn read(path: &Path, limit: u64) -> Result<String, FileError> {
    let (name, content) = if path == Path::new("-") {
        (Path::new("standard input"), read_text(io::stdin().lock(), limit))
    } else if path.is_dir() {
        (path, Ok(read_folder(&blocks_folder(path)?, limit)?))
    } else {
        (path, read_file(path, limit))
    };
    let content = content.map_err(at(name))?;
    check(&content, limit).map_err(at(name))?;
    Ok(content)
}

/// Accepts a decofile of at most `limit` bytes.
pub fn check(content: &str, limit: u64) -> Result<(), Flaw> {
    if content.len() as u64 > limit { Err(Flaw::TooLarge { limit }) } else { validate(content) }
}

fn read_file(path: &Path, limit: u64) -> Result<String, Problem> {
    read_text(File::open(path)?, limit)
}

fn read_text(source: impl Read, limit: u64) -> Result<String, Problem> {
    // As UTF-16, content within the limit can take twice the room.
    let (mut bytes, most) = (Vec::new(), limit.saturating_mul(2).saturating_add(4));
    source.take(most).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == most {
        return Err(Flaw::TooLarge { limit }.into());
    }
    Ok(decode(&bytes)?.into_owned())
}

/// The blocks folder itself, given it, `.deco` or the site's root.
fn blocks_folder(path: &Path) -> Result<PathBuf, FileError> {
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
        return Err(at(path)(Problem::NoBlocksFolder));
    }
    Ok(path.into())
}

fn read_folder(folder: &Path, limit: u64) -> Result<String, FileError> {
    let mut content = String::from("{");
    for (id, path) in block_files(folder)? {
        let block = read_file(&path, limit).map_err(at(&path))?;
        validate_json(&block, DEEPEST - 1).map_err(at(&path))?;
        if content.len() > 1 {
            content.push(',');
        }
        content += &serde_json::Value::String(id).to_string();
        content.push(':');
        minify(&block, &mut content);
        // The caller refuses it, so the rest need not be read.
        if content.len() as u64 > limit {
            break;
        }
    }
    content.push('}');
    Ok(content)
}

/// The folder's block files, by block id.
fn block_files(folder: &Path) -> Result<BTreeMap<String, PathBuf>, FileError> {
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = listed.map_err(at(folder))?;
    paths.sort();
    let mut files = BTreeMap::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // macOS and Emacs leave files whose names end like the one they belong to.
        if name.starts_with(b"._") || name.starts_with(b".#") || path.is_dir() {
            continue;
        }
        let Some(stem) = name.strip_suffix(b".json") else { continue };
        let id = block_id(stem).ok_or(Problem::BadName).map_err(at(&path))?;
        if let Some(other) = files.insert(id.clone(), path.clone()) {
            return Err(at(&path)(Problem::SameBlock { other, id }));
        }
    }
    Ok(files)
}

/// Percent-decodes a file's name once, and as strictly as JavaScript's `decodeURIComponent`.
fn block_id(stem: &[u8]) -> Option<String> {
    let is_escape = |at: usize| stem.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if !memchr::memchr_iter(b'%', stem).all(is_escape) {
        return None;
    }
    Some(percent_encoding::percent_decode(stem).decode_utf8().ok()?.into_owned())
}

/// Drops the white space between tokens and nothing else, so that line endings do not change the revision.
fn minify(json: &str, out: &mut String) {
    let (mut in_string, mut escaped) = (false, false);
    for c in json.chars() {
        if in_string || !c.is_ascii_whitespace() {
            out.push(c);
        }
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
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
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_folder_reads_as_its_blocks_however_they_were_saved(
            blocks in prop::collection::btree_map("[ -~é世]{1,20}", (r#"(?s)[ "\\\n]{0,4}.{0,20}"#, 0..4u8), 1..6),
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
            prop_assert_eq!(content, Value::Object(expected).to_string());
        }

        #[test]
        fn any_bytes_give_valid_content_or_an_error_that_names_the_file(bytes in r#"[\[\]{}",:a1\\ \x00ÿ]{0,12}"#) {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("x.json"), bytes).unwrap();
            match read(folder.path(), 1 << 20) {
                Ok(content) => prop_assert_eq!(serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(&content).unwrap().len(), 1),
                Err(error) => prop_assert!(error.to_string().contains("x.json: "), "{}", error),
            }
        }
    }
}
