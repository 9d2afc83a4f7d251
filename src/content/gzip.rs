//! Objects and files may be gzipped, and only their first two bytes say so.

use std::io::{self, Write};

use flate2::{
    Compression,
    write::{GzEncoder, MultiGzDecoder},
};

const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Gzips `content`. `None` if the result would not be smaller.
pub fn pack(content: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).ok()?;
    encoder.finish().ok().filter(|packed| packed.len() < content.len())
}

/// Passes chunks on to `W`, decompressed if they start as gzip. Errors are `W`'s own, or mean corrupt gzip.
pub enum Unpacker<W: Write> {
    /// Holds the bytes so far, which are too few to tell gzip from plain content.
    Starting(W, Vec<u8>),
    Plain(W),
    Gzip(Box<MultiGzDecoder<W>>),
}

impl<W: Write> Unpacker<W> {
    pub fn new(writer: W) -> Self {
        Self::Starting(writer, Vec::new())
    }

    pub fn is_gzip(&self) -> bool {
        matches!(self, Self::Gzip(_))
    }

    pub fn push(self, chunk: &[u8]) -> io::Result<Self> {
        match self {
            Self::Starting(writer, held) if held.len() + chunk.len() < MAGIC.len() => {
                Ok(Self::Starting(writer, [&held, chunk].concat()))
            }
            Self::Starting(writer, held) => {
                let gzip = held.iter().chain(chunk).take(MAGIC.len()).eq(&MAGIC);
                let chosen = if gzip { Self::Gzip(Box::new(MultiGzDecoder::new(writer))) } else { Self::Plain(writer) };
                chosen.push(&held)?.push(chunk)
            }
            Self::Plain(mut writer) => writer.write_all(chunk).map(|()| Self::Plain(writer)),
            Self::Gzip(mut decoder) => decoder.write_all(chunk).map(|()| Self::Gzip(decoder)),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Starting(mut writer, held) => writer.write_all(&held).map(|()| writer),
            Self::Plain(writer) => Ok(writer),
            Self::Gzip(decoder) => decoder.finish(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(bytes: &[u8], chunk: usize) -> io::Result<Vec<u8>> {
        bytes.chunks(chunk).try_fold(Unpacker::new(Vec::new()), Unpacker::push)?.finish()
    }

    #[test]
    fn the_size_of_the_chunks_does_not_matter() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(b"{}").unwrap();
        let gzip = encoder.finish().unwrap();
        for chunk in [1, 2, 100] {
            assert_eq!(unpack(&gzip, chunk).unwrap(), b"{}");
            assert_eq!(unpack(b"{}", chunk).unwrap(), b"{}");
            assert_eq!(unpack(b"\x1f", chunk).unwrap(), b"\x1f");
            assert!(unpack(&gzip[..gzip.len() - 1], chunk).is_err());
        }
    }
}
