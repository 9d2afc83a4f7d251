//! A site, a namespace or the whole fleet, as a hold or an entry of the activity names it.

use std::{fmt, str::FromStr};

use super::target::{Target, is_namespace};

const FLEET: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Fleet,
    Namespace(String),
    Site(Target),
}

impl Scope {
    /// Whether some site can be in both scopes.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fleet, _) | (_, Self::Fleet) => true,
            (Self::Namespace(namespace), Self::Site(site)) | (Self::Site(site), Self::Namespace(namespace)) => {
                site.namespace() == namespace
            }
            _ => self == other,
        }
    }

    pub fn site(&self) -> Option<&Target> {
        if let Self::Site(target) = self { Some(target) } else { None }
    }

    /// What names the scope on the command line.
    pub fn argument(&self) -> String {
        if *self == Self::Fleet { "--all".into() } else { self.to_string() }
    }

    /// The scope as it reads in a sentence.
    pub fn words(&self) -> String {
        match self {
            Self::Fleet => "the fleet".into(),
            Self::Namespace(namespace) => format!("the namespace {namespace}"),
            Self::Site(target) => target.to_string(),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => f.write_str(FLEET),
            Self::Namespace(namespace) => f.write_str(namespace),
            Self::Site(target) => target.fmt(f),
        }
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            FLEET => Ok(Self::Fleet),
            _ if is_namespace(text) => Ok(Self::Namespace(text.into())),
            _ => text
                .parse()
                .map(Self::Site)
                .map_err(|_| "write NAMESPACE/NAME or NAMESPACE, in lower-case letters, digits and dashes"),
        }
    }
}
