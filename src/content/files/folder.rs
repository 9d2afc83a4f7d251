//! A folder of blocks, read as the runtime reads it.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use super::{FileError, Problem, at, read_file};
use crate::content::validate::{DEEPEST, Flaw, validate_json};

/// Finds the blocks folder. `path` may be that folder, `.deco` or the site's root.
pub(super) fn blocks_folder(path: &Path) -> Result<PathBuf, FileError> {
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

/// Joins the folder's files into one decofile. A file that is not a valid block is left out, and added to `invalid`.
pub(super) fn read_folder(folder: &Path, limit: u64, invalid: &mut Vec<FileError>) -> Result<String, FileError> {
    let mut content = String::from("{");
    for (id, path) in block_files(folder, invalid)? {
        let block = match read_file(&path, limit).and_then(|text| Ok(validate_json(&text, DEEPEST - 1).map(|()| text)?))
        {
            Ok(block) => block,
            // Nothing is known to be wrong with such a block, so it must not be dropped from the site.
            Err(problem @ (Problem::Unreadable(_) | Problem::Invalid(Flaw::TooLarge { .. }))) => {
                return Err(at(&path)(problem));
            }
            Err(problem) => {
                invalid.push(at(&path)(problem));
                continue;
            }
        };
        if content.len() > 1 {
            content.push(',');
        }
        content += &serde_json::Value::String(id).to_string();
        content.push(':');
        minify(&block, &mut content);
        // The caller refuses content over the limit, so the other files need not be read.
        if content.len() as u64 > limit {
            break;
        }
    }
    content.push('}');
    Ok(content)
}

/// The folder's block files, by block id.
pub(super) fn block_files(folder: &Path, invalid: &mut Vec<FileError>) -> Result<BTreeMap<String, PathBuf>, FileError> {
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = listed.map_err(at(folder))?;
    paths.sort();
    let mut files = BTreeMap::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // macOS leaves `._x.json` and Emacs `.#x.json` beside `x.json`, and neither is a block.
        if name.starts_with(b"._") || name.starts_with(b".#") || path.is_dir() {
            continue;
        }
        let Some(stem) = name.strip_suffix(b".json") else { continue };
        let Some(id) = block_id(stem) else {
            invalid.push(at(&path)(Problem::BadName));
            continue;
        };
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
