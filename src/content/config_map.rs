//! `decofile.bin`, as the operator writes it into a ConfigMap: base64 of brotli of the JSON.

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};

pub const FILE_NAME: &str = "decofile.bin";
/// The first byte of a brotli stream whose window may take a gigabyte. The operator never writes such a stream.
const LARGE_WINDOW: u8 = 0x11;

/// The brotli stream inside the text.
pub struct Packed(Vec<u8>);

impl Packed {
    pub fn from_base64(text: &[u8]) -> Option<Self> {
        STANDARD.decode(text.trim_ascii()).ok().filter(|packed| packed.first() != Some(&LARGE_WINDOW)).map(Self)
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Errors are the writer's own, or mean corrupt brotli.
    pub fn unpack_into(&self, writer: &mut impl Write) -> io::Result<()> {
        io::copy(&mut brotli_decompressor::Decompressor::new(&self.0[..], 1 << 16), writer).map(drop)
    }
}
