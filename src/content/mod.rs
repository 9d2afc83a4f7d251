//! A decofile: reading it from files, decoding it, checking that it is safe to send, and comparing two.

pub mod blocks;
pub mod config_map;
pub mod delta;
pub mod diff;
pub mod file_revision;
pub mod files;
pub mod gzip;
pub mod inventory;
pub mod limits;
pub mod restores;
mod strings;
pub mod text;
pub mod validate;
pub mod value;

use aws_lc_rs::digest::{Digest, SHA256, digest};

pub fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes)
}

/// The name by which pods and results know some content: its SHA-256 in hex.
pub fn revision(bytes: &[u8]) -> String {
    hex::encode(sha256(bytes))
}
