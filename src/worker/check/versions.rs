//! Giving a site's versions, their contents and its stored copy, each in parts that fit one message.

use std::{io, io::Write, sync::Arc};

use flate2::{Compression, write::GzEncoder};

use super::why;
use crate::{
    domain::{
        event::{Content, blocker::Blocker, reason::Reason},
        record::Record,
        site::decofile::Decofile,
        target::Target,
        versions::version::ContentAddress,
    },
    nats::{NatsError, stores::records::Records},
    wire::proto::{ContentPart, VersionPage},
    worker::content::Fetcher,
};

/// The most versions in one page. The reply then drops those that do not fit one message.
const MOST_IN_A_PAGE: usize = 2000;
/// The most bytes that a reply takes beside its part of the content.
const BESIDE_A_PART: usize = 1024;
/// The most content in one part. This bounds the time that a part takes to pack, and the memory that it takes to
/// unpack.
const MOST_UNPACKED: usize = 16 << 20;

pub struct VersionReader {
    pub records: Records,
    pub fetcher: Arc<Fetcher>,
}

fn unavailable(message: impl ToString) -> Blocker {
    Blocker::new(Reason::ContentUnavailable, message.to_string())
}

fn unreadable(error: NatsError) -> Blocker {
    unavailable(error.reported())
}

impl VersionReader {
    async fn record(&self, target: &Target) -> Result<Record, NatsError> {
        Ok(self.records.read(target).await?.0.unwrap_or_default())
    }

    pub async fn page(&self, target: &Target, before: Option<u64>) -> Result<VersionPage, Blocker> {
        // The record is read before the log, so that a version which is saved meanwhile is in one of the two.
        let record = self.record(target).await.map_err(unreadable)?;
        let all = record.all_versions(self.fetcher.version_log(target).await.map_err(unreadable)?);
        let mut earlier = all.iter().rev().filter(|version| before.is_none_or(|before| version.number < before));
        let versions = earlier.by_ref().take(MOST_IN_A_PAGE).map(Into::into).collect();
        Ok(VersionPage { versions, has_more: earlier.next().is_some() })
    }

    /// The content with this `revision`, or else the newest version's. `decofile` is `None` if it is gone or unread.
    pub async fn content(
        &self,
        target: &Target,
        revision: Option<&str>,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, Blocker> {
        // The content of every other version is in the store, where its revision is enough to find it.
        let recent = self.record(target).await.map_err(unreadable)?.all_versions(Vec::new());
        let version = recent.iter().rfind(|version| revision.is_none_or(|revision| version.revision == revision));
        let address = match (version, revision) {
            (Some(version), _) => version.address(),
            (None, Some(revision)) => ContentAddress { revision: revision.into(), event: None },
            (None, None) => return Err(unavailable("the site has no version")),
        };
        self.fetcher.version_content(target, &address, decofile).await.map_err(|cause| unavailable(why(cause)))
    }

    pub async fn stored_copy(&self, target: &Target, decofile: &Decofile) -> Result<Arc<Content>, Blocker> {
        self.fetcher.stored_copy(target, decofile).await.map_err(|cause| unavailable(why(cause)))
    }
}

/// As much of `content` from `offset` on as fits a reply of `room` bytes.
pub async fn part(content: Arc<Content>, offset: u64, room: usize) -> Result<ContentPart, Blocker> {
    let (revision, size) = (content.revision.clone(), content.bytes.len() as u64);
    if offset > size {
        return Err(Blocker::new(Reason::InvalidEvent, format!("Decocast-Offset is past the content's {size} bytes")));
    }
    // JSON has the part in base64.
    let (rest, room) = (content.bytes.slice(offset as usize..), room.saturating_sub(BESIDE_A_PART) / 4 * 3);
    let gzip = tokio::task::spawn_blocking(move || pack_start(&rest, room)).await;
    Ok(ContentPart { revision, size, offset, gzip: gzip.map_err(unavailable)?.map_err(unavailable)? })
}

/// Gzips the start of `bytes`, step by step for as long as another step is sure to fit `room`.
fn pack_start(bytes: &[u8], room: usize) -> io::Result<Vec<u8>> {
    let step = (room / 8).clamp(1, 64 << 10);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    for chunk in bytes.chunks(step).take(MOST_UNPACKED / step) {
        encoder.write_all(chunk)?;
        encoder.flush()?;
        // Bytes that do not compress grow a little, and gzip ends with a checksum.
        if encoder.get_ref().len() + 2 * step + 64 > room {
            break;
        }
    }
    encoder.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_fit_their_room_and_add_up_to_the_whole_whether_or_not_that_compresses() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
        for (whole, room) in [(&noise, 2000), (&noise, 100_000), (&vec![b' '; 300_000], 2000)] {
            let mut joined = Vec::new();
            while joined.len() < whole.len() {
                let part = pack_start(&whole[joined.len()..], room).unwrap();
                assert!(part.len() <= room);
                assert!(io::copy(&mut flate2::read::GzDecoder::new(&*part), &mut joined).unwrap() > 0);
            }
            assert!(joined == *whole);
        }
    }
}
