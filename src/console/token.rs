//! `--token-file`, and the session that a user gets for the token.
//!
//! A session is a name and an expiry, signed with the token. So any replica honours it, and a new token ends all
//! sessions.

use std::{path::Path, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tokio::io::AsyncReadExt;

use crate::{
    content::{self, text::decode},
    domain::time::Millis,
};

pub const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const SHORTEST: usize = 16;
const LONGEST_FILE: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("--token-file {path} cannot be used: {cause}")]
pub struct TokenError {
    path: String,
    cause: String,
}

pub struct Session {
    pub user: String,
    /// A digest of the session, so nobody who reads it can sign in with it.
    pub id: String,
}

pub struct Token(hmac::Key);

impl Token {
    /// Reads the token file. This is done for each request, so that a renewed Secret takes effect at once.
    pub async fn read(path: &Path) -> Result<Self, TokenError> {
        let failed = |cause: String| TokenError { path: path.display().to_string(), cause };
        let mut bytes = Vec::new();
        let read = async { tokio::fs::File::open(path).await?.take(LONGEST_FILE + 1).read_to_end(&mut bytes).await };
        if read.await.map_err(|error| failed(error.to_string()))? as u64 > LONGEST_FILE {
            return Err(failed(format!("it has more than {LONGEST_FILE} bytes")));
        }
        let text = decode(&bytes).map_err(|flaw| failed(flaw.to_string()))?;
        let token = text.trim();
        if token.len() < SHORTEST || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = format!(
                "it must hold one word of at least {SHORTEST} ASCII characters, as from `openssl rand -hex 24`"
            );
            return Err(failed(cause));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes())))
    }

    /// Whether `given` is the token. Signatures are compared, so the time taken says nothing about the token.
    pub fn is(&self, given: &str) -> bool {
        let theirs = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, given.trim().as_bytes()), b"token");
        hmac::verify(&self.0, b"token", theirs.as_ref()).is_ok()
    }

    pub fn session(&self, user: &str, now: Millis) -> String {
        let claim = format!("{}.{}", (now + SESSION_LIFE).0, URL_SAFE_NO_PAD.encode(user));
        format!("{claim}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, claim.as_bytes())))
    }

    /// A few characters that differ for another token or another port.
    pub fn mark(&self, port: u16) -> String {
        hex::encode(&hmac::sign(&self.0, format!("cookie {port}").as_bytes()).as_ref()[..4])
    }

    /// `None` unless this token has signed `session`, and that has not expired.
    pub fn session_in(&self, session: &str, now: Millis) -> Option<Session> {
        let (claim, signature) = session.rsplit_once('.')?;
        hmac::verify(&self.0, claim.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        let (expires, user) = claim.split_once('.')?;
        if Millis(expires.parse().ok()?) <= now {
            return None;
        }
        let user = String::from_utf8(URL_SAFE_NO_PAD.decode(user).ok()?).ok()?;
        Some(Session { user, id: content::revision(claim.as_bytes()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_lasts_until_it_expires_or_the_token_changes_and_cannot_be_edited() {
        let [token, other] = [b"one", b"two"].map(|text| Token(hmac::Key::new(hmac::HMAC_SHA256, text)));
        let session = token.session("Ana", Millis(0));
        assert_eq!(token.session_in(&session, Millis(1)).unwrap().user, "Ana");
        assert!(token.session_in(&session, Millis(0) + SESSION_LIFE).is_none());
        assert!(other.session_in(&session, Millis(1)).is_none());
        assert!(token.session_in(&format!("9{session}"), Millis(1)).is_none());
    }
}
