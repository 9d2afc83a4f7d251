//! Reading a pod's response, of which only a little is trusted or kept.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::Response;

use crate::domain::{answer::HttpResult, policy::retry_after, text::printable};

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

pub fn revision_in(response: &Response) -> Option<String> {
    let revision = response.headers().get("x-deco-revision")?.to_str().ok()?;
    (!revision.is_empty()).then(|| printable(revision, LONGEST_REVISION))
}

/// Reads a little of the body: enough to know a page by its first character, to quote a refusal, and to keep the connection.
pub async fn read(mut response: Response) -> Reply {
    let text = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let mut html = text("content-type").to_ascii_lowercase().contains("html");
    let retry_after = retry_after(text("retry-after"), SystemTime::now());
    let revision = revision_in(&response);
    let status = response.status().as_u16();
    let (mut seen, mut body) = (0, Vec::new());
    let rest = async {
        while let Ok(Some(chunk)) = response.chunk().await {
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
    let _ = tokio::time::timeout(READ_DEADLINE, rest).await;
    Reply { result: HttpResult::Response { status, html, retry_after }, revision, body }
}
