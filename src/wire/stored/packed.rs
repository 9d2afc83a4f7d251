//! A value that would not fit one message. Its envelope's `value` is a string: the whole plain envelope, as zstd in
//! base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::de::Error as _;
use serde_json::value::RawValue;

use super::{Envelope, Stored};

/// Far above the record of any site, and a bound on what a damaged value can unpack to.
const LARGEST_UNPACKED: usize = 64 << 20;

/// `plain` is what [`super::encode`] has given for a `T`.
pub fn pack<T: Stored>(plain: Bytes) -> Bytes {
    let envelope = |frame: Vec<u8>| crate::wire::json(&Envelope { version: T::VERSION, value: STANDARD.encode(frame) });
    zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL).map_or(plain, envelope)
}

/// `None` if `value` is not packed.
pub(super) fn unpack(value: &RawValue) -> Result<Option<Bytes>, serde_json::Error> {
    let Some(text) = value.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return Ok(None) };
    let frame = STANDARD.decode(text).map_err(serde_json::Error::custom)?;
    let size = zstd::zstd_safe::get_frame_content_size(&frame).ok().flatten().unwrap_or(0);
    let size = usize::try_from(size).unwrap_or(usize::MAX).min(LARGEST_UNPACKED);
    Ok(Some(zstd::bulk::decompress(&frame, size).map_err(serde_json::Error::custom)?.into()))
}
