//! Asking a cluster's workers for content, which comes in parts that each fit one message.

use std::io;

use flate2::read::GzDecoder;

use super::Bounded;
use crate::{
    content::{self, validate::Flaw},
    nats::{
        NatsError,
        workers::checks::{Checks, Question},
    },
    ops::check::{Site, ask},
};

/// Gives the whole content, checked against its revision, or else the cause in words.
pub async fn read(site: Site<'_>, cluster: &str, question: Question<'_>) -> Result<Result<String, String>, NatsError> {
    let (checks, mut whole) = (Checks::new(site.connection), Bounded { bytes: Vec::new(), limit: site.max_content });
    loop {
        let offset = whole.bytes.len() as u64;
        let reply = ask(&checks, cluster, site.target, Question { offset, ..question }, site.timeout).await?;
        let part = match reply.content {
            Some(part) if part.size > whole.limit => return Ok(Err(Flaw::TooLarge { limit: whole.limit }.to_string())),
            Some(part) => part,
            None => return Ok(Err(reply.message)),
        };
        let has_grown = io::copy(&mut GzDecoder::new(&*part.gzip), &mut whole).is_ok_and(|bytes| bytes > 0);
        if has_grown && (whole.bytes.len() as u64) < part.size {
            continue;
        }
        let is_whole = content::revision(&whole.bytes) == part.revision;
        let text = String::from_utf8(whole.bytes).ok().filter(|_| is_whole);
        return Ok(text.ok_or_else(|| "it changed while it was read: try again".into()));
    }
}
