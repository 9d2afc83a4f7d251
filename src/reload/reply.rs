//! Reading a pod's response, of which only a little is trusted or kept.

use std::time::{Duration, SystemTime};

use reqwest::Response;

use crate::domain::{policy::retry_after, site::answer::HttpResult, text::printable};

const REVISION: &str = "x-deco-revision";
const LONGEST_REVISION: usize = 128;
const MOST_READ: usize = 16 << 10;
const MOST_QUOTED: usize = 4 << 10;
const READ_DEADLINE: Duration = Duration::from_millis(100);

/// What one POST came to.
pub struct Reply {
    pub result: HttpResult,
    /// The revision that the pod says it serves.
    pub revision: Option<String>,
    /// The start of the body, unless the status is a success.
    pub body: Vec<u8>,
}

impl From<HttpResult> for Reply {
    fn from(result: HttpResult) -> Self {
        Self { result, revision: None, body: Vec::new() }
    }
}

/// The revision that the pod says it serves.
pub fn revision(response: &Response) -> Option<String> {
    let value = response.headers().get(REVISION)?.as_bytes();
    let revision = str::from_utf8(value).ok().filter(|text| !text.is_empty() && text.is_ascii())?;
    Some(printable(revision, LONGEST_REVISION))
}

/// Reads a little of the body: enough to recognise HTML by its first character, and to quote a refusal.
pub async fn read(mut response: Response) -> Reply {
    let text = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
    let mut html = text("content-type").to_ascii_lowercase().contains("html");
    let retry_after = retry_after(text("retry-after"), SystemTime::now());
    let revision = revision(&response);
    let status = response.status().as_u16();
    let (mut seen, mut body) = (0, Vec::new());
    let read = async {
        while let Ok(Some(chunk)) = response.chunk().await {
            html |= seen == 0 && chunk.trim_ascii_start().starts_with(b"<");
            seen += chunk.len();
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
