//! Subjects in a JetStream domain.
//!
//! A leaf node passes on neither `$JS.API` nor `$KV` subjects, so both go under `$JS.<domain>.API`. All other subjects
//! reach their streams as they are.

/// Where to send what is meant for `subject`.
pub(in crate::nats) fn routed(subject: &str, domain: Option<&str>) -> String {
    match (domain, subject.strip_prefix("$JS.API.")) {
        (Some(domain), Some(operation)) => format!("$JS.{domain}.API.{operation}"),
        (Some(domain), None) if subject.starts_with("$KV.") => format!("$JS.{domain}.API.{subject}"),
        _ => subject.into(),
    }
}

/// The reverse of [`routed`].
pub(in crate::nats) fn unrouted(subject: &str) -> String {
    match subject.splitn(4, '.').collect::<Vec<_>>()[..] {
        ["$JS", _, "API", key] if key.starts_with("$KV.") => key.into(),
        ["$JS", _, "API", operation] => format!("$JS.API.{operation}"),
        _ => subject.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_api_and_keys_go_through_the_domain() {
        for (plain, in_hub) in [
            ("$JS.API.STREAM.INFO.S", "$JS.hub.API.STREAM.INFO.S"),
            ("$KV.b.key", "$JS.hub.API.$KV.b.key"),
            ("$O.b.C.x", "$O.b.C.x"),
            ("$JS.ACK.S.c.1", "$JS.ACK.S.c.1"),
        ] {
            assert_eq!((&*routed(plain, Some("hub")), &*routed(plain, None)), (in_hub, plain));
            assert_eq!([unrouted(in_hub), unrouted(plain)], [plain, plain]);
        }
    }
}
