//! What goes over NATS and what is stored there, to and from domain values.

pub mod activity;
pub mod details;
pub mod event;
#[cfg(test)]
mod fixtures;
mod hold;
pub mod names;
pub mod presence;
pub mod result;
pub mod stored;
mod version;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

#[allow(clippy::all, reason = "generated")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/decocast.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/decocast.v1.serde.rs"));
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Encoding {
    Json,
    Protobuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error("it is not valid JSON for its message type: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is not valid protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("its Content-Type is neither application/json nor application/protobuf")]
    ContentType,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/protobuf",
        }
    }

    /// The encoding that a `Content-Type` names. `None` when the header is absent, and so either encoding may be meant.
    fn named(content_type: &str) -> Result<Option<Self>, Undecodable> {
        match content_type.split(';').next().unwrap_or("").trim().to_ascii_lowercase().as_str() {
            "" => Ok(None),
            "application/json" => Ok(Some(Self::Json)),
            "application/protobuf" | "application/x-protobuf" => Ok(Some(Self::Protobuf)),
            _ => Err(Undecodable::ContentType),
        }
    }

    pub fn encode<M: prost::Message + Serialize>(self, message: &M) -> Bytes {
        match self {
            Self::Json => json(message),
            Self::Protobuf => message.encode_to_vec().into(),
        }
    }
}

/// Serializes one of our own types. Their keys are all strings, so serializing cannot fail.
pub fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

pub fn decode<M>(content_type: &str, payload: &[u8]) -> Result<M, Undecodable>
where
    M: prost::Message + DeserializeOwned + Default + PartialEq,
{
    either(content_type, payload, || Ok(serde_json::from_slice(payload)?), |message: M| message)
}

/// Reads by the header or, without one, whichever encoding parses.
fn either<M: prost::Message + Default + PartialEq, T>(
    content_type: &str,
    payload: &[u8],
    from_json: impl FnOnce() -> Result<T, Undecodable>,
    from_protobuf: impl FnOnce(M) -> T,
) -> Result<T, Undecodable> {
    match Encoding::named(content_type)? {
        Some(Encoding::Json) => from_json(),
        Some(Encoding::Protobuf) => Ok(from_protobuf(M::decode(payload)?)),
        None => from_json().or_else(|not_json| match M::decode(payload) {
            // Much noise parses as protobuf with unknown fields alone, and must not pass for an empty message.
            Ok(message) if payload.is_empty() || message != M::default() => Ok(from_protobuf(message)),
            _ => Err(not_json),
        }),
    }
}
