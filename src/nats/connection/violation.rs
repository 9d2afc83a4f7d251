//! The server's report that this user lacks a permission.
//!
//! The protocol sends it as one line of text, apart from the request that caused it, and the client library passes
//! that line on. It is parsed here, once, so that everything else can go by type.

use std::{fmt, str::FromStr};

use super::domain;

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub(in crate::nats) operation: Operation,
    pub(in crate::nats) subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub(in crate::nats) enum Operation {
    Publish,
    Subscription,
    /// A publish whose own subject is allowed, and whose reply subject is not.
    #[strum(serialize = "Publish with Reply")]
    Reply,
}

impl Violation {
    /// Whether this violation stops a request on `subject`, or on a subject below it, from being answered.
    pub(in crate::nats) fn stops(&self, subject: &str) -> bool {
        match self.operation {
            Operation::Publish => domain::unrouted(&self.subject)
                .strip_prefix(subject)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.')),
            // Nearly every subscription of ours is for replies, so a refused one is taken to stop every request.
            Operation::Subscription => true,
            Operation::Reply => false,
        }
    }
}

impl FromStr for Violation {
    type Err = ();

    /// Reads `Permissions Violation for <operation> to "<subject>"`, with `of` for a reply subject.
    fn from_str(line: &str) -> Result<Self, ()> {
        let (words, rest) =
            line.strip_prefix("Permissions Violation for ").and_then(|it| it.split_once(" \"")).ok_or(())?;
        let (operation, _) = words.rsplit_once(' ').ok_or(())?;
        let (subject, _) = rest.split_once('"').ok_or(())?;
        Ok(Self { operation: operation.parse().map_err(drop)?, subject: subject.into() })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Permissions Violation for {} to \"{}\"", self.operation, self.subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_publish_stops_only_the_requests_on_its_subject() {
        let violation: Violation = r#"Permissions Violation for Publish to "a.bc.d""#.parse().unwrap();
        assert_eq!(
            ["a.bc.d", "a.bc", "a.b", "a.bc.d.e"].map(|subject| violation.stops(subject)),
            [true, true, false, false]
        );
        let queue = r#"Permissions Violation for Subscription to "x" using queue "q""#;
        assert!(queue.parse::<Violation>().unwrap().stops("a"));
        assert!("Maximum Payload Violation".parse::<Violation>().is_err());
    }
}
