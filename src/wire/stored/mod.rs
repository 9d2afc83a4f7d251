//! The formats of the values in the state bucket and in the logs of versions. They are types of their own, so that
//! renaming or reshaping a domain type cannot change what is stored.
//!
//! Every value is `{"version": N, "value": …}`, or is [`packed`]. Each kind of value counts its versions by itself.
//! Workers of two releases share the bucket during an upgrade, so a format grows in one of these ways:
//!
//! | Change | Do | An earlier release |
//! | --- | --- | --- |
//! | a fact that it may ignore | add an optional field | keeps the field when it rewrites the value |
//! | a new stage, reason or cause | add the word | refuses the values that hold that word |
//! | anything that it would misread | raise the kind's version, and migrate | refuses values of the new version |
//!
//! A refused value is left as it is, and its events wait for a newer worker. Only a damaged one is taken to be absent.

mod cause;
mod cluster;
mod details;
mod gate;
mod head;
mod hold;
mod migration;
mod packed;
mod pending;
mod progress;
mod record;
mod report;
mod rollout;
mod summary;
mod sync;
mod tried;
mod unknown_fields;
mod versions;

use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub use self::packed::pack;

/// A domain value that has a stored format.
pub trait Stored: Sized {
    /// The version that this release writes, and the newest that it reads.
    const VERSION: u32;
    type Format: Serialize + DeserializeOwned;

    fn to_format(&self) -> Self::Format;
    fn from_format(format: Self::Format) -> Result<Self, Unreadable>;

    /// Opens a value of an earlier version.
    fn migrate(json: &str) -> Result<Self, Unreadable> {
        Self::from_format(serde_json::from_str(json)?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format version {0}, from a later release: upgrade this program")]
    LaterVersion(u32),
    #[error("it has a {0} from a later release: upgrade this program")]
    LaterWord(&'static str),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    value: T,
}

/// A value as it was read.
pub struct Decoded<T> {
    pub value: T,
    /// The bytes, if they hold more than this release understands. Pass them to [`encode`].
    pub original: Option<Bytes>,
}

/// Encodes `value`, keeping the fields that a later release had written in the `original` which it replaces.
pub fn encode<T: Stored>(value: &T, original: Option<&Bytes>) -> Bytes {
    let envelope = Envelope { version: T::VERSION, value: value.to_format() };
    let merged = original.and_then(|original| unknown_fields::carry_over(original, &envelope));
    merged.map_or_else(|| super::json(&envelope), |merged| super::json(&merged))
}

pub fn decode<T: Stored>(bytes: &Bytes) -> Result<Decoded<T>, Unreadable> {
    let envelope = open::<T>(bytes)?;
    match packed::unpack(envelope.value)? {
        Some(plain) => decode_plain(open::<T>(&plain)?, &plain),
        None => decode_plain(envelope, bytes),
    }
}

fn open<T: Stored>(bytes: &Bytes) -> Result<Envelope<&RawValue>, Unreadable> {
    let envelope: Envelope<&RawValue> = serde_json::from_slice(bytes)?;
    if envelope.version > T::VERSION { Err(Unreadable::LaterVersion(envelope.version)) } else { Ok(envelope) }
}

fn decode_plain<T: Stored>(
    Envelope { version, value }: Envelope<&RawValue>,
    bytes: &Bytes,
) -> Result<Decoded<T>, Unreadable> {
    if version < T::VERSION {
        return Ok(Decoded { value: T::migrate(value.get())?, original: None });
    }
    let known = Envelope { version, value: serde_json::from_str::<T::Format>(value.get())? };
    let original = (super::json(&known) != bytes).then(|| bytes.clone());
    Ok(Decoded { value: T::from_format(known.value)?, original })
}

/// Fields that were added to a format are left out while they have their default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads one of a fixed set of words. `kind` names the set in the error.
fn word<T: FromStr>(kind: &'static str, text: &str) -> Result<T, Unreadable> {
    text.parse().map_err(|_| Unreadable::LaterWord(kind))
}
