//! Reading an earlier publish's content.

use std::io::{self, Write};

use super::{OpsError, check::Site, history::History, wanted::Clusters};
use crate::{
    content::{files, gzip::Unpacker, text::decode, validate::Flaw},
    domain::{event::Source, target::Target},
    nats::stores::{
        copies::{self, Copies},
        events::Events,
        objects::{ObjectError, Objects},
    },
    wire::names::Route,
};

/// Why a sequence gives no content. Each message completes "sequence N …".
#[derive(Debug, thiserror::Error)]
pub enum NoContent {
    #[error("is not in the publish stream, which keeps 7 days, so its content is no longer kept")]
    Gone,
    #[error("is not a publish")]
    NotAPublish,
    #[error("was published to another site, {0}")]
    OtherSite(Target),
    #[error("is invalid: {0}")]
    InvalidEvent(String),
    #[error("asked for the stored copy, and no worker has read that for it")]
    StoredCopyUnread,
    #[error("delivered the stored copy, and its content is no longer kept")]
    StoredCopyGone,
    #[error("has an object that is no longer kept")]
    ObjectGone,
    #[error("has an object that cannot be read: {0}")]
    Object(#[source] ObjectError),
    #[error("has an object that starts as gzip, and is corrupt or cut short")]
    Gzip(#[source] io::Error),
    #[error("has invalid content: {0}")]
    InvalidContent(#[from] Flaw),
}

fn refuse(site: Site<'_>, sequence: u64, cause: NoContent) -> OpsError {
    OpsError::NoContent { target: site.target.clone(), sequence, cause }
}

/// The content that was published to the site as `sequence`.
pub async fn content_of(site: Site<'_>, sequence: u64) -> Result<String, OpsError> {
    let found = match in_event(site, sequence).await {
        Ok(Some(content)) => Ok(content),
        Ok(None) => of_stored_copy(site, sequence).await,
        Err(error) => Err(error),
    };
    let Err(OpsError::NoContent { cause: NoContent::Gone | NoContent::ObjectGone | NoContent::StoredCopyGone, .. }) =
        &found
    else {
        return found;
    };
    // Workers keep it for as long as it is wanted.
    let Ok(clusters) = Clusters::ask(site).await else { return found };
    match clusters.each().iter().find(|it| it.wanted.sequence == sequence && sequence > 0) {
        Some(cluster) => cluster.content(site).await.or(found),
        None => found,
    }
}

/// What the event carries or names. `None` if it asked for the stored copy.
pub(super) async fn in_event(site: Site<'_>, sequence: u64) -> Result<Option<String>, OpsError> {
    let (refuse, names) = (|cause: NoContent| refuse(site, sequence, cause), site.connection.names());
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
        Ok(Source::Stored) => return Ok(None),
        Ok(Source::Inline(bytes)) => unpack(&bytes, site.max_content),
        Ok(Source::Object(name)) => read_object(&Objects::content(site.connection), &name, site.max_content).await?,
    };
    content.map(Some).map_err(refuse)
}

/// Each cluster has its own stored copy, which its workers have saved under the revision that the results name.
async fn of_stored_copy(site: Site<'_>, sequence: u64) -> Result<String, OpsError> {
    let mut entries = History::read(site).await?.0.remove(&sequence).unwrap_or_default();
    entries.retain(|_, entry| !entry.revision.is_empty());
    let first = entries.values().next().ok_or_else(|| refuse(site, sequence, NoContent::StoredCopyUnread))?;
    if entries.values().any(|entry| entry.revision != first.revision) {
        let described =
            entries.iter().map(|(cluster, entry)| format!("{cluster} read the stored copy {:.12}", entry.revision));
        return Err(OpsError::ClustersDisagree(described.collect()));
    }
    copy(site, &copies::name(site.target, &first.revision)).await?.map_err(|cause| match cause {
        NoContent::ObjectGone => refuse(site, sequence, NoContent::StoredCopyGone),
        cause => refuse(site, sequence, cause),
    })
}

/// A copy that a worker has made.
pub(super) async fn copy(site: Site<'_>, name: &str) -> Result<Result<String, NoContent>, OpsError> {
    read_object(&Copies::new(site.connection).bucket, name, site.max_content).await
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
