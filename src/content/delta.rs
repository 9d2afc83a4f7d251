//! Compressing content with zstd, by itself or as a delta on other content.

use std::io;

use bytes::Bytes;
use memmap2::MmapMut;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, ErrorCode};

const LEVEL: i32 = 3;
/// The smallest and the largest window that zstd allows on every platform, as powers of two.
const WINDOW_LOGS: (u32, u32) = (10, 30);

/// Compresses `content`. Whatever it shares with `base`, which may be empty, takes next to no room.
pub fn pack(content: &[u8], base: &[u8]) -> io::Result<Bytes> {
    let mut context = CCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(failure)?;
    if !base.is_empty() {
        // A match lies as far back as the base is long, and the usual search forgets what is that far away.
        let window_log = (base.len() + content.len()).next_power_of_two().ilog2().clamp(WINDOW_LOGS.0, WINDOW_LOGS.1);
        context.set_parameter(CParameter::WindowLog(window_log)).map_err(failure)?;
        context.set_parameter(CParameter::EnableLongDistanceMatching(true)).map_err(failure)?;
        context.ref_prefix(base).map_err(failure)?;
    }
    write_into(zstd_safe::compress_bound(content.len()), |room| context.compress2(room, content))
}

/// Undoes [`pack`], given the same `base`. Fails if the content is longer than `size`.
pub fn unpack(packed: &[u8], base: &[u8], size: usize) -> io::Result<Bytes> {
    let mut context = DCtx::try_create().ok_or(io::ErrorKind::OutOfMemory)?;
    context.ref_prefix(base).map_err(failure)?;
    write_into(size, |room| context.decompress(room, packed))
}

/// Writes into a memory mapping, which takes memory only where it is written and returns that to the system as soon as
/// it is dropped. The allocator would keep freed memory.
fn write_into(most: usize, write: impl FnOnce(&mut [u8]) -> Result<usize, ErrorCode>) -> io::Result<Bytes> {
    let mut room = MmapMut::map_anon(most)?;
    let length = write(&mut room).map_err(failure)?;
    Ok(Bytes::from_owner(room).slice(..length))
}

fn failure(code: ErrorCode) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, zstd_safe::get_error_name(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        std::iter::repeat_with(|| random.alphanumeric() as u8).take(length).collect()
    }

    #[test]
    fn a_small_edit_takes_little_room_however_large_the_content() {
        for length in [2000, 100_000, 12 << 20] {
            let base = noise(length);
            let edited = [&base[..length / 3], b"an edit", &base[length / 3..]].concat();
            let delta = pack(&edited, &base).unwrap();
            assert!(delta.len() < 100 + length / 5000, "{} bytes for an edit of {length}", delta.len());
            assert_eq!(unpack(&delta, &base, edited.len()).unwrap(), edited);
        }
    }

    #[test]
    fn content_without_a_base_comes_back_unless_it_is_cut_short_or_too_long() {
        let content = noise(5000);
        let packed = pack(&content, &[]).unwrap();
        assert_eq!(unpack(&packed, &[], 5000).unwrap(), content);
        assert!(unpack(&packed[..1000], &[], 5000).is_err());
        assert!(unpack(&packed, &[], 4999).is_err());
    }
}
