//! How users name a version: `41`, `rev:0b1aca79` or `at:2026-11-27T15:00:00Z`, and `OTHER@41` for another Decofile's.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use crate::{
    domain::target::is_object_name,
    wire::proto::{Version, VersionCause},
};

const PREFIX_DIGITS: RangeInclusive<usize> = 4..=64;
/// How much of a revision is shown.
const SHOWN_DIGITS: usize = 12;

/// The start of a revision, in lower-case hex.
#[derive(Clone, Debug, PartialEq)]
pub struct RevisionPrefix(String);

/// Picks one of a site's versions.
#[derive(Clone, Debug, PartialEq)]
pub enum Name {
    /// A place in the publish stream. It also names a publish that made no version.
    Sequence(u64),
    Revision(RevisionPrefix),
    /// What was wanted at this time.
    At(jiff::Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct VersionName {
    /// Set if the version meant is that of another Decofile in the site's namespace.
    pub other: Option<String>,
    pub name: Name,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadName {
    #[error(
        "name a version like 41, rev:0b1aca79 or at:2026-11-27T15:00:00Z, with OTHER@ first for another Decofile's"
    )]
    NoName,
    #[error("give the first 4 to 64 hex digits of a revision")]
    Revision,
    #[error("write a time with its offset, like at:2026-11-27T15:00:00Z")]
    Time,
}

impl RevisionPrefix {
    pub fn fits(&self, revision: &str) -> bool {
        revision.starts_with(&self.0)
    }

    /// As much of `revision` as is shown to users.
    pub fn of(revision: &str) -> Self {
        Self(revision.chars().take(SHOWN_DIGITS).collect())
    }
}

impl FromStr for RevisionPrefix {
    type Err = BadName;

    /// `rev:` may come first, so that what a command has shown can be pasted.
    fn from_str(text: &str) -> Result<Self, BadName> {
        let digits = text.strip_prefix("rev:").unwrap_or(text);
        let is_valid = PREFIX_DIGITS.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_valid { Ok(Self(digits.to_ascii_lowercase())) } else { Err(BadName::Revision) }
    }
}

impl fmt::Display for RevisionPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rev:{}", self.0)
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        match text.split_once(':') {
            Some(("rev", _)) => text.parse().map(Self::Revision),
            Some(("at", time)) => time.parse().map(Self::At).map_err(|_| BadName::Time),
            _ => match text.parse() {
                Ok(sequence @ 1..) if !text.starts_with('+') => Ok(Self::Sequence(sequence)),
                _ => Err(BadName::NoName),
            },
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sequence(sequence) => write!(f, "{sequence}"),
            Self::Revision(prefix) => write!(f, "{prefix}"),
            Self::At(time) => write!(f, "at:{time}"),
        }
    }
}

impl FromStr for VersionName {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        match text.split_once('@') {
            None => text.parse::<Name>().map(Self::from),
            Some((other, name)) if is_object_name(other) => Ok(Self { other: Some(other.into()), name: name.parse()? }),
            Some(_) => Err(BadName::NoName),
        }
    }
}

impl From<Name> for VersionName {
    fn from(name: Name) -> Self {
        Self { other: None, name }
    }
}

impl fmt::Display for VersionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.other {
            Some(other) => write!(f, "{other}@{}", self.name),
            None => write!(f, "{}", self.name),
        }
    }
}

impl VersionName {
    /// The name as it reads in a sentence.
    pub fn words(&self) -> String {
        match (&self.other, &self.name) {
            (None, Name::Sequence(sequence)) => format!("sequence {sequence}"),
            _ => self.to_string(),
        }
    }
}

impl Version {
    /// What a user would type for this version.
    pub fn name(&self) -> Name {
        self.sequence.map_or_else(|| Name::Revision(RevisionPrefix::of(&self.revision)), Name::Sequence)
    }

    /// The version's name as it reads in a sentence.
    pub fn words(&self) -> String {
        let name = VersionName::from(self.name()).words();
        match self.cause() {
            VersionCause::Found => format!("{name} (as found)"),
            VersionCause::Deploy => format!("{name} (a deploy)"),
            VersionCause::Rollback => format!("{name} (a rollback)"),
            VersionCause::Publish | VersionCause::Unspecified => name,
        }
    }
}
