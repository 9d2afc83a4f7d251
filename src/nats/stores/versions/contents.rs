//! A target's contents, by revision. Each is stored once and never changed, as a frame: a zstd delta or a whole.
//!
//! The frames of successive versions are numbered from a whole one, 0. Every eighth is a delta on the whole, and the
//! seven after it are deltas on that eighth. So a delta spans few edits, and a read needs at most three frames.

use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{VersionStore, empty_if_missing};
use crate::{
    content::{self, delta},
    domain::target::Target,
    nats::{
        NatsError,
        jetstream::message::{StoredMessage, headers},
        stores::objects::{ObjectError, read_chunks},
    },
    wire::{self, names::token},
};

pub(super) const CONTENT: &str = "content";
pub(super) const PART: &str = "part";
const FRAME: &str = "Decocast-Frame";
/// Parts are kept small because deliveries share the connection, and wait behind each message.
const LARGEST_PART: usize = 256 << 10;
/// Room for the headers of a frame's own message.
const HEADER_BYTES: usize = 512;
const STRIDE: u32 = 8;
const FRAMES_PER_WHOLE: u32 = STRIDE * STRIDE;
/// A chain has at most three frames, or a few more if a lost base was stored again. The bound ends the read of a
/// damaged chain.
const LONGEST_CHAIN: usize = 8;

/// What a frame's header says. It is a stored format, so a field that is added must be one that can be missing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FrameHeader {
    /// The bytes of the content.
    size: u64,
    /// The bytes of the frame, with its parts.
    packed: u64,
    /// The revision that the frame is a delta on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// How many versions after the whole frame this one came.
    #[serde(default)]
    position: u32,
    /// Names the parts that come before the message's own payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<String>,
    /// The revision of the bytes, if they only stand in for content of the same value whose own bytes are lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    stand_in: Option<String>,
}

#[derive(Clone)]
struct Frame {
    revision: String,
    header: FrameHeader,
    /// The frame's last part, which is usually its only one.
    end: Bytes,
}

/// The frames that make up one content: its own, then its base's, down to a whole one.
#[derive(Clone)]
pub struct Chain(Vec<Frame>);

/// Stored content that the next version is to be a delta on.
pub struct Base {
    pub chain: Chain,
    /// The position of that next version.
    position: u32,
}

/// Content that is ready to be stored.
pub struct Packed {
    revision: String,
    header: FrameHeader,
    bytes: Bytes,
}

impl FrameHeader {
    /// `None` if the header is damaged.
    pub(super) fn of(message: &StoredMessage) -> Option<Self> {
        let header: Self = serde_json::from_str(message.header(FRAME)).ok()?;
        header.upload.as_deref().is_none_or(|upload| token(upload).is_ok()).then_some(header)
    }
}

impl Chain {
    /// The size to check against a limit before unpacking: the largest content in the chain. A frame counts at half its
    /// size, since content that does not compress grows a little.
    pub fn largest(&self) -> u64 {
        self.0.iter().map(|frame| frame.header.size.max(frame.header.packed / 2)).max().unwrap_or(0)
    }

    /// The most memory that [`VersionStore::unpack`] holds at once: a frame, its base and its content.
    pub fn memory_to_unpack(&self) -> u64 {
        let bases = self.0.iter().skip(1).map(|base| base.header.size).chain([0]);
        let step = |(Frame { header, .. }, base): (&Frame, u64)| {
            header.size.saturating_add(header.packed).saturating_add(base)
        };
        self.0.iter().zip(bases).map(step).max().unwrap_or(0)
    }

    /// The base for the version that comes after this content. `None` if that version is to be stored whole.
    pub fn into_base(mut self) -> Option<Base> {
        let position = self.0.first()?.header.position.saturating_add(1);
        let base = self.0.iter().position(|frame| Some(frame.header.position) == base_position(position))?;
        Some(Base { chain: Self(self.0.split_off(base)), position })
    }
}

fn base_position(position: u32) -> Option<u32> {
    let past_stride = position % STRIDE;
    (position < FRAMES_PER_WHOLE).then(|| if past_stride == 0 { 0 } else { position - past_stride })
}

impl Packed {
    /// Compresses `content`, and blocks for as long as that takes. `base` comes with its unpacked content.
    pub fn new(revision: &str, content: &[u8], base: Option<(Base, Bytes)>) -> std::io::Result<Self> {
        let mut header = FrameHeader {
            size: content.len() as u64,
            stand_in: Some(content::revision(content)).filter(|own| own != revision),
            ..FrameHeader::default()
        };
        let mut delta = None;
        if let Some((Base { chain: Chain(frames), position }, base)) = base
            && let (Some(top), Some(whole)) = (frames.first(), frames.last())
        {
            // After a change this large, later versions do better with a new whole frame to build on.
            delta = Some(delta::pack(content, &base)?).filter(|delta| (delta.len() as u64) < whole.header.packed / 2);
            if delta.is_some() {
                (header.base, header.position) = (Some(top.revision.clone()), position);
            }
        }
        let bytes = delta.map_or_else(|| delta::pack(content, &[]), Ok)?;
        Ok(Self { revision: revision.into(), header: FrameHeader { packed: bytes.len() as u64, ..header }, bytes })
    }

    pub fn stored_bytes(&self) -> u64 {
        self.header.packed
    }
}

/// A revision is checked before it goes into a subject, since a publisher may have chosen it.
fn is_revision(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl VersionStore {
    /// The content with this revision, checked against it. Content over `limit` bytes counts as corrupt.
    pub async fn read(&self, target: &Target, revision: &str, limit: u64) -> Result<Bytes, ObjectError> {
        let chain = self.find(target, revision).await?;
        if chain.largest() > limit { Err(ObjectError::Corrupt) } else { self.unpack(target, &chain).await }
    }

    /// Finds the frames of a content. Fails as `Missing` if the content's own frame is absent, as `Incomplete` if a
    /// base is absent, and as `Corrupt` if a header is damaged or the chain is too long.
    pub async fn find(&self, target: &Target, revision: &str) -> Result<Chain, ObjectError> {
        let (mut frames, mut next) = (Vec::new(), Some(revision.to_owned()));
        while let Some(revision) = next {
            let Some(message) = self.frame_message(target, &revision).await? else {
                return Err(if frames.is_empty() { ObjectError::Missing } else { ObjectError::Incomplete });
            };
            let header = FrameHeader::of(&message).filter(|_| frames.len() < LONGEST_CHAIN);
            let header = header.ok_or(ObjectError::Corrupt)?;
            next = header.base.clone();
            frames.push(Frame { revision, header, end: message.payload });
        }
        Ok(Chain(frames))
    }

    async fn frame_message(&self, target: &Target, revision: &str) -> Result<Option<StoredMessage>, NatsError> {
        if !is_revision(revision) {
            return Ok(None);
        }
        empty_if_missing(self.stream.last_on(&self.subject(target, CONTENT, revision)).await)
    }

    /// The caller must have checked [`Chain::largest`].
    pub async fn unpack(&self, target: &Target, chain: &Chain) -> Result<Bytes, ObjectError> {
        let mut content = Bytes::new();
        for (height, frame) in chain.0.iter().enumerate().rev() {
            let packed = self.with_parts(target, frame).await?;
            let size = usize::try_from(frame.header.size).map_err(|_| ObjectError::Corrupt)?;
            let expected = (height == 0).then(|| frame.header.stand_in.clone().unwrap_or(frame.revision.clone()));
            let unpack = move || {
                let is_right = |bytes: &Bytes| expected.is_none_or(|expected| content::revision(bytes) == expected);
                delta::unpack(&packed, &content, size).ok().filter(is_right)
            };
            content = tokio::task::spawn_blocking(unpack).await.ok().flatten().ok_or(ObjectError::Corrupt)?;
        }
        Ok(content)
    }

    async fn with_parts(&self, target: &Target, frame: &Frame) -> Result<Bytes, ObjectError> {
        let Some(upload) = &frame.header.upload else { return Ok(frame.end.clone()) };
        let before_end = frame.header.packed.saturating_sub(frame.end.len() as u64);
        let mut bytes = read_chunks(&self.stream, &self.subject(target, PART, upload), before_end).await?;
        bytes.extend_from_slice(&frame.end);
        Ok(bytes.into())
    }

    /// Stores content, unless another worker has stored the same revision first.
    pub async fn put(&self, target: &Target, Packed { revision, mut header, bytes }: Packed) -> Result<(), NatsError> {
        let room = self.stream.connection.room_beside(&Default::default()).saturating_sub(HEADER_BYTES);
        let part_size = room.clamp(1, LARGEST_PART);
        let mut parts = bytes.chunks(part_size).map(|part| bytes.slice_ref(part));
        let end = parts.next_back().unwrap_or_default();
        // Rival writers may have chosen different bases, so each has parts of its own.
        header.upload = (bytes.len() > part_size).then(|| format!("{:032x}", fastrand::u128(..)));
        let parts_subject = header.upload.as_ref().map(|upload| self.subject(target, PART, upload));
        let stored = async {
            if let Some(subject) = &parts_subject {
                for part in parts {
                    self.write(subject, Default::default(), part).await?;
                }
            }
            let mut headers = headers([(FRAME, &String::from_utf8_lossy(&wire::json(&header)))]);
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, "0");
            self.write(&self.subject(target, CONTENT, &revision), headers, end).await
        };
        let Err(error) = stored.await else { return Ok(()) };
        // The parts are purged only after a clear refusal, since after any other failure the frame may have been
        // stored. The pruner removes parts that no frame names.
        let is_refused = error.is_conflict() || matches!(error, NatsError::Full { .. });
        if let Some(subject) = parts_subject.filter(|_| is_refused) {
            self.stream.purge(&subject).await?;
        }
        // A rival write that is still in flight is a conflict too, and may yet fail.
        if error.is_conflict() && self.frame_message(target, &revision).await?.is_some() { Ok(()) } else { Err(error) }
    }

    /// Removes a frame that cannot be used, so that its content can be stored again.
    pub async fn discard(&self, target: &Target, revision: &str) -> Result<(), NatsError> {
        match self.frame_message(target, revision).await? {
            Some(message) => self.stream.remove(message.sequence).await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_needs_at_most_three_frames_and_every_64th_version_is_whole() {
        let (mut chain, mut wholes) = (Chain(Vec::new()), Vec::new());
        for version in 0..130 {
            let (mut frames, position) = chain.into_base().map_or((Vec::new(), 0), |it| (it.chain.0, it.position));
            wholes.extend(frames.is_empty().then_some(version));
            let header = FrameHeader { position, ..FrameHeader::default() };
            frames.insert(0, Frame { revision: String::new(), header, end: Bytes::new() });
            assert!(frames.len() <= 3, "version {version}");
            chain = Chain(frames);
        }
        assert_eq!(wholes, [0, 64, 128]);
    }
}
