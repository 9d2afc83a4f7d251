//! The versioned form of what the state bucket holds.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    value: T,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format version {0}, from a later release: upgrade this program")]
    Later(u32),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

pub fn seal<T: Serialize>(value: &T) -> Bytes {
    super::json(&Envelope { version: VERSION, value })
}

pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let envelope: Envelope<&serde_json::value::RawValue> = serde_json::from_slice(bytes)?;
    if envelope.version > VERSION {
        return Err(Unreadable::Later(envelope.version));
    }
    Ok(serde_json::from_str(envelope.value.get())?)
}
