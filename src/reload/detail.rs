//! What a failing pod has said, made fit to pass on.

use secrecy::ExposeSecret;

use crate::domain::{site::pod::Token, text::printable};

/// In characters.
const LONGEST: usize = 300;
/// A pod may escape the token or cut it short, so any run of this many of its bytes is removed.
const SHORTEST_RUN: usize = 8;

/// The start of `body` on one line, without the pod's token.
pub fn detail(body: &[u8], status: u16, token: &Token) -> String {
    let body = match token {
        Token::Readable(token) => without(body, token.expose_secret().as_bytes()),
        // The body may name the token that the pod expected, which cannot be removed without knowing it.
        Token::Unreadable if matches!(status, 401 | 403) => return String::new(),
        Token::Unreadable | Token::Missing => body.to_vec(),
    };
    printable(&String::from_utf8_lossy(&body).split_whitespace().collect::<Vec<_>>().join(" "), LONGEST)
}

fn without(body: &[u8], secret: &[u8]) -> Vec<u8> {
    let run = secret.len().clamp(1, SHORTEST_RUN);
    let runs: std::collections::HashSet<&[u8]> = secret.windows(run).collect();
    let (mut kept, mut hidden_until) = (Vec::new(), None);
    for (at, byte) in body.iter().enumerate() {
        if body.get(at..at + run).is_some_and(|window| runs.contains(window)) {
            if hidden_until < Some(at) {
                kept.extend(b"[token]");
            }
            hidden_until = Some(at + run);
        }
        if hidden_until <= Some(at) {
            kept.push(*byte);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn no_form_of_the_token_is_passed_on() {
        let token = Token::Readable(Arc::new("0123456789/abcdefghij".into()));
        for (body, shown) in [
            ("bad\r\n  token 0123456789/abcdefghij.", "bad token [token]."),
            (r"0123456789\/abcdefghij", r"[token]\[token]"),
            ("0123456789%2Fabcdefghij", "[token]%2F[token]"),
            ("it began 012345678…", "it began [token]…"),
            ("\u{1b}[2J", "\\u{1b}[2J"),
        ] {
            assert_eq!(detail(body.as_bytes(), 422, &token), shown);
        }
        let straddling = format!("{}0123456789/abcdefghij", "x".repeat(LONGEST - 4));
        assert!(detail(straddling.as_bytes(), 422, &token).ends_with("x[tok…"));
        assert_eq!(detail(b"expected 0123", 401, &Token::Unreadable), "");
    }
}
