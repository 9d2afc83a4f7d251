//! The flags of `decocast console`.

use std::{net::SocketAddr, path::PathBuf};

use bytesize::ByteSize;
use http::HeaderName;

use crate::content::limits::DEFAULT_MAX_CONTENT;

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Where to serve; any address but loopback needs --token-file or --user-header
    #[arg(long, env = "DECOCAST_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// Let users roll back, hold, release, promote, replay, force and discard
    #[arg(long, env = "DECOCAST_ALLOW_CHANGES")]
    pub allow_changes: bool,
    /// A file with the token that users sign in with, and that programs send as a bearer token
    #[arg(long, env = "DECOCAST_TOKEN_FILE", value_name = "PATH")]
    pub token_file: Option<PathBuf>,
    /// The header in which your own proxy names the user that it has signed in
    #[arg(long, env = "DECOCAST_USER_HEADER", value_name = "NAME")]
    pub user_header: Option<HeaderName>,
    /// On loopback, the host names that a proxy beside it passes on, separated by commas
    #[arg(long, env = "DECOCAST_ALLOW_HOST", value_delimiter = ',', value_name = "NAMES")]
    pub allow_host: Vec<String>,
    /// Jaeger's address, or any URL with {id} where a trace's id goes
    #[arg(long, env = "DECOCAST_TRACE_URL", value_name = "URL", value_parser = trace_url)]
    pub trace_url: Option<String>,
    /// The largest content that the workers accept
    #[arg(long, env = "DECOCAST_MAX_CONTENT", default_value = DEFAULT_MAX_CONTENT, value_name = "SIZE")]
    pub max_content: ByteSize,
}

/// Turns the value of `--trace-url` into a URL that contains `{id}`.
fn trace_url(text: &str) -> Result<String, &'static str> {
    if !text.starts_with("http://") && !text.starts_with("https://") {
        return Err("it must start with http:// or https://");
    }
    if text.contains("{id}") {
        return Ok(text.into());
    }
    if text.contains(['{', '}']) {
        return Err("write {id} where the trace's id goes");
    }
    Ok(format!("{}/trace/{{id}}", text.trim_end_matches('/').trim_end_matches("/trace")))
}

impl Settings {
    /// The link to a trace. `None` without `--trace-url`, or if `id` is not a trace id.
    pub fn trace_link(&self, id: &str) -> Option<String> {
        let is_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.trace_url.as_ref().filter(|_| is_id).map(|url| url.replace("{id}", id))
    }
}
