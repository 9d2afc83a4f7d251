//! Reading the content that an event of the publish stream carries or names.

use std::io;

use super::Bounded;
use crate::{
    content::{files, gzip::Unpacker, text::decode, validate::Flaw},
    domain::{event::Source, target::Target, time::Millis},
    nats::stores::{
        events::Events,
        objects::{ObjectError, Objects},
    },
    ops::{OpsError, check::Site},
    wire::names::Route,
};

/// Why a sequence gives no content. Each message completes "sequence N …".
#[derive(Debug, thiserror::Error)]
pub enum NoContent {
    #[error("is none of the versions that are kept, and is not in the publish stream: its content is no longer kept")]
    Gone,
    #[error("is not a publish")]
    NotAPublish,
    #[error("was published to another site, {0}")]
    OtherSite(Target),
    #[error("is invalid: {0}")]
    InvalidEvent(String),
    #[error("asked for the stored copy and made no version, so its content is not kept")]
    StoredCopy,
    #[error("has an object that is no longer kept")]
    ObjectGone,
    #[error("has an object that cannot be read: {0}")]
    Object(#[source] ObjectError),
    #[error("has an object that starts as gzip, and is corrupt or cut short")]
    Gzip(#[source] io::Error),
    #[error("has invalid content: {0}")]
    InvalidContent(#[from] Flaw),
}

/// The content of the site's publish with this sequence, and when that was stored.
pub async fn of_publish(site: Site<'_>, sequence: u64) -> Result<(String, Millis), OpsError> {
    let refuse = |cause: NoContent| OpsError::NoContent { target: site.target.clone(), sequence, cause };
    let names = site.connection.names();
    let message = Events::new(site.connection).get(sequence).await?.ok_or_else(|| refuse(NoContent::Gone))?;
    let Some(Route::Publish { target: published_to, .. }) = message.route(names) else {
        return Err(refuse(NoContent::NotAPublish));
    };
    let published_to = Target::lossy(published_to);
    if published_to != *site.target {
        return Err(refuse(NoContent::OtherSite(published_to)));
    }
    let content = match message.publish(names).source {
        Err(cause) => Err(NoContent::InvalidEvent(cause)),
        Ok(Source::Stored) => Err(NoContent::StoredCopy),
        Ok(Source::Inline(bytes)) => unpack(&bytes, site.max_content),
        Ok(Source::Object(name)) => read_object(&Objects::content(site.connection), &name, site.max_content).await?,
    };
    Ok((content.map_err(refuse)?, message.time))
}

async fn read_object(bucket: &Objects, name: &str, limit: u64) -> Result<Result<String, NoContent>, OpsError> {
    Ok(match bucket.read(name, limit).await {
        Ok(bytes) => unpack(&bytes, limit),
        Err(ObjectError::Nats(error)) => return Err(error.into()),
        Err(ObjectError::Missing | ObjectError::Incomplete) => Err(NoContent::ObjectGone),
        Err(error) => Err(NoContent::Object(error)),
    })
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_gzip_bomb_is_too_large() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&vec![b' '; 1 << 20]).unwrap();
        let unpacked = unpack(&encoder.finish().unwrap(), 1000);
        assert!(matches!(unpacked, Err(NoContent::InvalidContent(Flaw::TooLarge { limit: 1000 }))));
    }
}
