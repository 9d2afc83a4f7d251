//! Reading an earlier publish's content, in order to publish it again.

use std::io::{self, Write};

use super::OpsError;
use crate::{
    content::{files, gzip::Unpacker, text::decode, validate::Flaw},
    domain::{event::Source, target::Target},
    nats::{
        Connection,
        events::Events,
        objects::{ObjectError, Objects},
    },
    wire::{event::Publish, names::Route},
};

/// Why a sequence gives no content. Each message completes "sequence N …".
#[derive(Debug, thiserror::Error)]
pub enum NoContent {
    #[error("is not in the publish stream, which keeps 7 days")]
    Gone,
    #[error("is not a publish")]
    NotAPublish,
    #[error("was published to another site, {0}")]
    OtherSite(Target),
    #[error("is invalid: {0}")]
    InvalidEvent(String),
    #[error("delivered the stored copy, so NATS does not hold its content")]
    StoredCopy,
    #[error("has an object that cannot be read: {0}")]
    Object(#[source] ObjectError),
    #[error("has an object that starts as gzip, and is corrupt or cut short")]
    Gzip(#[source] io::Error),
    #[error("has invalid content: {0}")]
    InvalidContent(#[from] Flaw),
}

/// The content that was published to `target` as `sequence`, if it has at most `limit` bytes.
pub async fn content_of(
    connection: &Connection,
    target: &Target,
    sequence: u64,
    limit: u64,
) -> Result<String, OpsError> {
    let refuse = |cause: NoContent| OpsError::NoContent { target: target.clone(), sequence, cause };
    let message = Events::new(connection).get(sequence).await?.ok_or_else(|| refuse(NoContent::Gone))?;
    let Some(Route::Publish { target: published_to }) = connection.names().route(&message.subject) else {
        return Err(refuse(NoContent::NotAPublish));
    };
    let published_to = Target::lossy(published_to);
    if published_to != *target {
        return Err(refuse(NoContent::OtherSite(published_to)));
    }
    let bytes = match Publish::decode(message.header("Content-Type"), &message.payload).source {
        Err(cause) => return Err(refuse(NoContent::InvalidEvent(cause))),
        Ok(Source::Stored) => return Err(refuse(NoContent::StoredCopy)),
        Ok(Source::Inline(bytes)) => bytes,
        Ok(Source::Object(name)) => match Objects::content(connection).read(&name, limit).await {
            Ok(bytes) => bytes,
            Err(ObjectError::Nats(error)) => return Err(error.into()),
            Err(error) => return Err(refuse(NoContent::Object(error))),
        },
    };
    unpack(&bytes, limit).map_err(refuse)
}

fn unpack(bytes: &[u8], limit: u64) -> Result<String, NoContent> {
    let unpacked = Unpacker::new(Bounded { bytes: Vec::new(), limit }).push(bytes).and_then(Unpacker::finish);
    let unpacked = unpacked.map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => Flaw::TooLarge { limit }.into(),
        _ => NoContent::Gzip(error),
    })?;
    let text = decode(&unpacked.bytes)?;
    files::check(&text, limit)?;
    Ok(text.into_owned())
}

/// Keeps a gzip bomb from filling the memory.
struct Bounded {
    bytes: Vec<u8>,
    limit: u64,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() as u64 > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gzip_bomb_is_too_large() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&vec![b' '; 1 << 20]).unwrap();
        let unpacked = unpack(&encoder.finish().unwrap(), 1000);
        assert!(matches!(unpacked, Err(NoContent::InvalidContent(Flaw::TooLarge { limit: 1000 }))));
    }
}
