//! What a pod's answer means.
//!
//! A pod that refuses a large upload closes the connection unread, and its status is lost. So there is also a *probe*:
//! a two-byte request that changes nothing, and whose status always arrives.

use std::time::Duration;

use super::pod::{Pod, Token};
use crate::domain::event::reason::{Cause, PodState};

/// What one HTTP request came to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HttpResult {
    Response {
        status: u16,
        html: bool,
        retry_after: Option<Duration>,
    },
    /// No connection was made, so nothing was sent.
    Refused,
    ConnectTimeout,
    /// The connection closed before there was a response.
    Broken,
    Timeout,
}

/// What one attempt on one pod came to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Answer {
    /// `None` when the pod confirmed the content.
    pub cause: Option<Cause>,
    /// 0 when there was no HTTP response.
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// The content was sent and never answered, so the pod may still apply it.
    pub abandoned: bool,
    /// The pod named the revision that it was sent. Runtimes from before 2026 name none.
    pub named_revision: bool,
}

impl Answer {
    pub fn state(&self) -> PodState {
        PodState::of(self.cause)
    }

    pub fn of_upload(result: HttpResult, pod: &Pod) -> Self {
        // A 502 or 504 comes from a proxy in front of the pod, which has given up waiting for it.
        let abandoned =
            matches!(result, HttpResult::Timeout | HttpResult::Broken | HttpResult::Response { status: 502 | 504, .. });
        Self { abandoned, ..classify(result, pod) }
    }

    /// Checks the revision that the pod `named` against the one that was `sent`. A 200 is no proof: a pod that has
    /// another source of content answers 200, and swaps nothing.
    pub fn checked_against(self, sent: &str, named: Option<&str>) -> Self {
        match named.filter(|_| self.cause.is_none()) {
            Some(named) if named == sent => Self { named_revision: true, ..self },
            Some(_) => Self { cause: Some(Cause::NotApplied), ..self },
            None => self,
        }
    }

    /// The answer to a probe that only asks for the revision, if the pod was silent or gave a 429. `None` for any other
    /// response, since the pod can then be sent content.
    pub fn of_unanswered_question(result: HttpResult, pod: &Pod) -> Option<Self> {
        Some(classify(result, pod)).filter(|answer| matches!(answer.status, 0 | 429))
    }

    /// `None` when the probe was let in. That confirms nothing: the content has yet to be sent.
    pub fn of_probe(result: HttpResult, pod: &Pod) -> Option<Self> {
        Some(classify(result, pod)).filter(|answer| answer.cause.is_some() && answer.status != 400)
    }

    /// The answer to an upload whose connection broke. A pod that refuses an upload breaks it, so the `probe` that
    /// follows says what the refusal was.
    pub fn of_broken_upload(probe: HttpResult, pod: &Pod) -> Self {
        match Self::of_probe(probe, pod).filter(|answer| answer.status != 0) {
            // Only a 4xx shows that the upload was refused unread.
            Some(refusal) => Self { abandoned: !(400..500).contains(&refusal.status), ..refusal },
            None => Self::of_upload(HttpResult::Broken, pod),
        }
    }
}

fn classify(result: HttpResult, pod: &Pod) -> Answer {
    let silent = |cause: Cause| (Some(if pod.ready { cause } else { Cause::NotReady }), 0, None);
    let (cause, status, retry_after) = match result {
        HttpResult::Refused => silent(Cause::ConnectionRefused),
        HttpResult::Broken => silent(Cause::ConnectionBroken),
        HttpResult::Timeout | HttpResult::ConnectTimeout => silent(Cause::Timeout),
        HttpResult::Response { status, html, retry_after } => {
            (of_status(status, html, &pod.token), status, retry_after)
        }
    };
    Answer { cause, status, retry_after, ..Answer::default() }
}

fn of_status(status: u16, html: bool, token: &Token) -> Option<Cause> {
    Some(match (status, token) {
        (200..=299, _) if html => Cause::NotReloadRoute,
        (200..=299, _) => return None,
        (300..=399, _) => Cause::Redirected,
        (401, Token::Missing) => Cause::MissingReloadToken,
        (401, Token::Unreadable) => Cause::TokenUnreadable,
        (401, Token::Readable(_)) => Cause::TokenRejected,
        (429, _) => Cause::RateLimited,
        (408, _) => Cause::Timeout,
        (500..=599, _) => Cause::ServerError,
        _ => Cause::Rejected,
    })
}
