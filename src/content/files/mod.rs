//! Reading content as people keep it: one file, standard input, or a folder of blocks.

mod folder;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};

use self::folder::{block_files, blocks_folder, read_folder};
use super::{
    config_map::{self, Packed},
    gzip::Unpacker,
    inventory::inventory,
    text::decode,
    validate::{DEEPEST, Flaw, validate, validate_json},
};

/// Files that hold a whole site: what an older site keeps in its root, and a mounted ConfigMap's.
const WHOLE_SITE: [&str; 2] = [".decofile.json", config_map::FILE_NAME];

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
    #[error("it is empty: to remove a block, use --unset")]
    EmptyBlock,
    #[error("its gzip is corrupt or cut short")]
    CorruptGzip,
    #[error("it is not brotli in base64, as the ConfigMap's {} is", config_map::FILE_NAME)]
    NotAStoredCopy,
    #[error("it has a top-level __resolveType, so it is one block, and would replace the whole site: give its folder")]
    SingleBlock,
    #[error("the runtime cannot read this name: it must be UTF-8, with each % written as %25")]
    BadName,
    #[error("it and {} are both the block \"{id}\"", other.display())]
    SameBlock { other: PathBuf, id: String },
}

fn at<E: Into<Problem>>(path: &Path) -> impl FnOnce(E) -> FileError {
    |problem| FileError { file: path.display().to_string(), problem: problem.into() }
}

/// Reads valid content of at most `limit` bytes from a file, a folder, or standard input when `path` is `-`.
/// A folder's files that are no blocks are left out, and added to `invalid`.
pub fn read(path: &Path, limit: u64, invalid: &mut Vec<FileError>) -> Result<String, FileError> {
    if path == Path::new("-") {
        return read_site(io::stdin().lock(), false, limit).map_err(at(Path::new("standard input")));
    }
    if !path.is_dir() {
        let is_bin = path.extension().is_some_and(|extension| extension == "bin");
        return read_site(File::open(path).map_err(at(path))?, is_bin, limit).map_err(at(path));
    }
    let blocks = blocks_folder(path);
    let whole = WHOLE_SITE.iter().map(|name| path.join(name)).find(|file| file.is_file());
    let has_blocks_beside = |whole: &Path| match &blocks {
        Ok(folder) => {
            let mut misnamed = Vec::new();
            block_files(folder, &mut misnamed).map_or(true, |files| files.values().any(|file| file != whole))
                || !misnamed.is_empty()
        }
        Err(_) => false,
    };
    if let Some(whole) = whole.filter(|whole| !has_blocks_beside(whole)) {
        return read(&whole, limit, invalid);
    }
    let content = read_folder(&blocks?, limit, invalid)?;
    check(&content, limit).map_err(at(path))?;
    Ok(content)
}

/// Reads one block from a file, or from standard input when `path` is `-`.
pub fn read_block(path: &Path, limit: u64) -> Result<String, FileError> {
    let text = if path == Path::new("-") { read_text(io::stdin().lock(), limit) } else { read_file(path, limit) }
        .map_err(at(path))?;
    if text.trim_ascii().is_empty() {
        return Err(at(path)(Problem::EmptyBlock));
    }
    validate_json(&text, DEEPEST - 1).map_err(at(path))?;
    Ok(text.trim_ascii().into())
}

/// Reads one file that holds every block. `is_bin` says that its name ends in `.bin`, as the ConfigMap's file does.
fn read_site(source: impl Read, is_bin: bool, limit: u64) -> Result<String, Problem> {
    #[derive(Deserialize)]
    struct Block {
        #[serde(rename = "__resolveType")]
        _resolve_type: IgnoredAny,
    }
    let mut content = read_text(source, limit)?;
    // A decofile starts with a brace, and base64 has none.
    if !content.trim_ascii_start().starts_with('{') {
        match unpack_stored_copy(&content, limit) {
            Err(Problem::NotAStoredCopy) if !is_bin => {}
            unpacked => content = unpacked?,
        }
    }
    check(&content, limit)?;
    if serde_json::from_str::<Block>(&content).is_ok() { Err(Problem::SingleBlock) } else { Ok(content) }
}

fn unpack_stored_copy(text: &str, limit: u64) -> Result<String, Problem> {
    let (packed, mut buffer) =
        (Packed::from_base64(text.as_bytes()).ok_or(Problem::NotAStoredCopy)?, Bounded::new(limit));
    packed.unpack_into(&mut buffer).map_err(|error| too_large_or(&error, limit, Problem::NotAStoredCopy))?;
    Ok(decode(&buffer.bytes)?.into_owned())
}

/// Accepts a decofile of at most `limit` bytes, as a worker would.
pub fn check(content: &str, limit: u64) -> Result<(), Flaw> {
    if content.len() as u64 > limit {
        return Err(Flaw::TooLarge { limit });
    }
    validate(content)?;
    inventory(content.as_bytes())?;
    Ok(())
}

fn read_file(path: &Path, limit: u64) -> Result<String, Problem> {
    read_text(File::open(path)?, limit)
}

/// The text of a file, which may be gzipped.
fn read_text(source: impl Read, limit: u64) -> Result<String, Problem> {
    let (mut bytes, unpacked) = (Vec::new(), Bounded::new(limit));
    source.take(unpacked.most).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == unpacked.most {
        return Err(Flaw::TooLarge { limit }.into());
    }
    let unpacked = Unpacker::new(unpacked).push(&bytes).and_then(Unpacker::finish);
    Ok(decode(&unpacked.map_err(|error| too_large_or(&error, limit, Problem::CorruptGzip))?.bytes)?.into_owned())
}

/// Stops a small file from unpacking into all of memory.
struct Bounded {
    bytes: Vec<u8>,
    most: u64,
}

impl Bounded {
    /// As UTF-16, content within the limit can take twice the room.
    fn new(limit: u64) -> Self {
        Self { bytes: Vec::new(), most: limit.saturating_mul(2).saturating_add(4) }
    }
}

impl Write for Bounded {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        if (self.bytes.len() + chunk.len()) as u64 > self.most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(chunk)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_large_or(error: &io::Error, limit: u64, otherwise: Problem) -> Problem {
    if error.kind() == io::ErrorKind::FileTooLarge { Flaw::TooLarge { limit }.into() } else { otherwise }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fs};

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
            let content = read(folder.path(), 1 << 20, &mut Vec::new()).unwrap();
            prop_assert_eq!(content, Value::Object(expected).to_string());
        }

        #[test]
        fn any_bytes_give_valid_content_or_an_error_that_names_the_file(bytes in r#"[\[\]{}",:a1\\ \x00ÿ]{0,12}"#) {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("x.json"), bytes).unwrap();
            let mut invalid = Vec::new();
            match read(folder.path(), 1 << 20, &mut invalid) {
                Ok(content) => prop_assert_eq!(serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(&content).unwrap().len(), 1),
                Err(error) => prop_assert!(invalid.len() == 1 && invalid[0].to_string().contains("x.json: "), "{}", error),
            }
        }
    }
}
