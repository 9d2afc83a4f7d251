//! The session cookie, and the sessions that have been signed out.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    time::Duration,
};

use axum::http::{HeaderMap, header, uri::Authority};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    access::text,
    token::{SESSION_LIFE, Session, Token},
};
use crate::{
    domain::time::Millis,
    ops::{
        self, Connection, OpsError,
        sign_outs::{self, SignOuts},
    },
};

const BETWEEN_EXCHANGES: Duration = Duration::from_secs(1);

pub struct Sessions {
    /// The signed-out sessions by id, each with when this replica learned of it. An id is forgotten once its session
    /// must have expired.
    ended: Mutex<HashMap<String, Instant>>,
    /// The sessions that were signed out at this replica, and are not yet recorded in NATS.
    unrecorded: Mutex<BTreeSet<String>>,
    recorded: tokio::sync::Mutex<SignOuts>,
}

/// Browsers share a host's cookies among its ports, so the name tells consoles apart by their token and their port.
pub fn cookie_name(token: &Token, headers: &HeaderMap) -> String {
    let port = text(headers, "host").parse::<Authority>().ok().and_then(|host| host.port_u16());
    format!("decocast_session_{}", token.mark(port.unwrap_or(0)))
}

impl Default for Sessions {
    fn default() -> Self {
        let oldest = Millis(ops::now().0 - SESSION_LIFE.as_millis() as i64);
        Self { ended: Mutex::default(), unrecorded: Mutex::default(), recorded: SignOuts::since(oldest).into() }
    }
}

impl Sessions {
    /// The request's session, unless it has expired or been signed out. The header is read as bytes, since other
    /// applications' cookies are in it and need not be text.
    pub fn of_request(&self, token: &Token, headers: &HeaderMap) -> Option<Session> {
        let start = format!("{}=", cookie_name(token, headers));
        let cookies = headers.get_all(header::COOKIE).iter().flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
        cookies
            .filter_map(|cookie| str::from_utf8(cookie.trim_ascii().strip_prefix(start.as_bytes())?).ok())
            .filter_map(|value| token.session_in(value, ops::now()))
            .find(|session| !self.ended.lock().contains_key(&session.id))
    }

    pub fn end(&self, session: Session) {
        self.ended.lock().insert(session.id.clone(), Instant::now());
        self.unrecorded.lock().insert(session.id);
    }

    /// Learns of the other replicas' sign-outs, and records this one's.
    pub async fn exchange(&self, connection: &Connection) -> Result<(), OpsError> {
        self.ended.lock().retain(|_, at| at.elapsed() < SESSION_LIFE);
        let new = self.recorded.lock().await.new_sessions(connection).await?;
        self.ended.lock().extend(new.into_iter().map(|id| (id, Instant::now())));
        let own = self.unrecorded.lock().clone();
        for id in own {
            sign_outs::record(connection, &id).await?;
            self.unrecorded.lock().remove(&id);
        }
        Ok(())
    }

    pub async fn follow(&self, connection: &Connection) -> Infallible {
        let mut has_failed = false;
        loop {
            tokio::time::sleep(BETWEEN_EXCHANGES).await;
            let failure = self.exchange(connection).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !has_failed) {
                tracing::warn!(%error, "sign-outs are not shared with other replicas for now");
            }
            has_failed = failure.is_some();
        }
    }
}
