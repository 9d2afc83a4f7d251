//! Reading a pod's response, of which only a little is trusted or kept.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::response::Parts;
use http_body::Body;
use http_body_util::BodyExt;

use crate::domain::{policy::retry_after, site::answer::HttpResult, text::printable};

pub const REVISION: &str = "x-deco-revision";
const LONGEST_REVISION: usize = 128;
const MOST_READ: usize = 16 << 10;
const MOST_QUOTED: usize = 4 << 10;
const READ_DEADLINE: Duration = Duration::from_millis(100);

/// What one POST came to.
pub struct Reply {
    pub result: HttpResult,
    /// The one that the pod says it serves.
    pub revision: Option<String>,
    /// The start of the body, unless the status is a success.
    pub body: Vec<u8>,
}

impl From<HttpResult> for Reply {
    fn from(result: HttpResult) -> Self {
        Self { result, revision: None, body: Vec::new() }
    }
}

/// From the value of the header [`REVISION`].
pub fn revision(value: &[u8]) -> Option<String> {
    let revision = str::from_utf8(value).ok().filter(|text| !text.is_empty() && text.is_ascii())?;
    Some(printable(revision, LONGEST_REVISION))
}

/// Reads a little of the body: enough to know a page by its first character, to quote a refusal, and to keep the connection.
pub async fn read(head: &Parts, mut rest: impl Body<Data = Bytes> + Unpin) -> Reply {
    let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let mut html = text("content-type").to_ascii_lowercase().contains("html");
    let retry_after = retry_after(text("retry-after"), SystemTime::now());
    let revision = head.headers.get(REVISION).and_then(|value| revision(value.as_bytes()));
    let status = head.status.as_u16();
    let (mut seen, mut body) = (0, Vec::new());
    let read = async {
        while let Some(chunk) = rest.frame().await.and_then(|frame| frame.ok()?.into_data().ok()) {
            html |= seen == 0 && chunk.trim_ascii_start().starts_with(b"<");
            seen += Bytes::len(&chunk);
            if status >= 300 {
                body.extend(chunk.iter().take(MOST_QUOTED - body.len()));
            }
            if seen > MOST_READ {
                break;
            }
        }
    };
    let _ = tokio::time::timeout(READ_DEADLINE, read).await;
    Reply { result: HttpResult::Response { status, html, retry_after }, revision, body }
}
