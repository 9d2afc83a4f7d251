//! The site that an event is for.

use std::{fmt, str::FromStr};

use super::text::printable;

/// A Decofile, by namespace and name. Its parts are safe in subjects, keys and URL paths.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    namespace: String,
    name: String,
}

#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" does not name a Decofile: expected NAMESPACE/NAME, in lower-case letters, digits and dashes")]
pub struct BadTarget(String);

impl Target {
    pub fn new(namespace: &str, name: &str) -> Result<Self, BadTarget> {
        if is_namespace(namespace) && is_object_name(name) {
            Ok(Self { namespace: namespace.into(), name: name.into() })
        } else {
            Err(BadTarget(printable(&format!("{namespace}/{name}"), 120)))
        }
    }

    /// Reads the `<namespace>.<name>` that ends a subject.
    pub fn from_tokens(tokens: &str) -> Result<Self, BadTarget> {
        let (namespace, name) = tokens.split_once('.').unwrap_or((tokens, ""));
        Self::new(namespace, name)
    }

    /// A stand-in for a subject that names no Decofile, so that its dead letter still has an address.
    pub fn lossy(tokens: &str) -> Self {
        let token = |text: &str| -> String {
            let safe = text.chars().take(63).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
            if text.is_empty() { "_".into() } else { safe.collect() }
        };
        Self::from_tokens(tokens).unwrap_or_else(|_| {
            let (namespace, name) = tokens.split_once('.').unwrap_or((tokens, ""));
            Self { namespace: token(namespace), name: token(name) }
        })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tokens(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl FromStr for Target {
    type Err = BadTarget;

    fn from_str(text: &str) -> Result<Self, BadTarget> {
        let (namespace, name) = text.split_once('/').ok_or_else(|| BadTarget(printable(text, 120)))?;
        Self::new(namespace, name)
    }
}

/// Reads a namespace that a user has typed.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    if is_namespace(text) { Ok(text.into()) } else { Err("a namespace has lower-case letters, digits and dashes") }
}

pub fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && is_dns_label(text)
}

pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_dns_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// Whether a pod could carry `text` as a label. Anything else would change the meaning of a selector.
pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = |c: char| edge(c) || matches!(c, '-' | '_' | '.');
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(inner)
}
