//! Whether a stream that exists, which ops may have made or changed, can keep decocast's guarantees.

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, StorageType};

use super::layout::{DUPLICATE_WINDOW, Store};
use crate::{domain::text::printable, wire::names::Names};

/// A setting of a stream that is not as decocast needs it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the stream {stream} {problem}. {fix}")]
pub struct StreamFlaw {
    pub stream: String,
    /// Completes "the stream X …".
    pub problem: String,
    pub fix: String,
    /// True if a worker refuses to run on the stream. Any other flaw only narrows a guarantee.
    pub is_fatal: bool,
}

impl StreamFlaw {
    /// `other` is the stream that has one of the `subjects` already, if its name is known.
    pub(in crate::nats) fn overlap(stream: &str, subjects: &[String], other: Option<&str>) -> Self {
        let other =
            other.map_or_else(|| "another stream".into(), |name| format!("the stream {}", printable(name, 255)));
        Self {
            stream: stream.into(),
            problem: format!("cannot be created, because the subjects of {other} overlap {}", subjects.join(" or ")),
            fix: "Narrow that stream's subjects, or give decocast another --prefix".into(),
            is_fatal: true,
        }
    }
}

/// The flaws of the stream's configuration, with the fatal ones first.
pub(in crate::nats) fn flaws(store: Store, names: &Names, found: &Config) -> Vec<StreamFlaw> {
    let mut flaws = Vec::new();
    let mut add = |is_fatal: bool, problem: &str, fix: &str| {
        flaws.push(StreamFlaw { stream: found.name.clone(), problem: problem.into(), fix: fix.into(), is_fatal });
    };
    let recreate = "Delete it so that a worker creates it, or give decocast another --prefix";
    let is_bucket_of_objects = matches!(store, Store::Content | Store::Letters);

    if found.retention != RetentionPolicy::Limits {
        let policy = if found.retention == RetentionPolicy::Interest { "interest" } else { "workqueue" };
        add(
            true,
            &format!("has retention {policy}, which removes messages that are still needed: it must be limits"),
            recreate,
        );
    }
    if found.sealed {
        add(true, "is sealed, so it takes no message", recreate);
    }
    if found.no_ack {
        add(true, "has no_ack, so no write is confirmed", "Turn no_ack off");
    }
    if is_bucket_of_objects && !found.allow_rollup {
        add(true, "lacks allow_rollup_hdrs, so no upload can finish", "Turn allow_rollup_hdrs on");
    }
    if store == Store::Versions && found.max_messages_per_subject > 0 {
        add(true, "has max_msgs_per_subject, which drops versions from their logs", "Remove that limit");
    }
    for wanted in store.config(names, None).subjects {
        if !found.subjects.iter().any(|taken| takes_some_of(taken, &wanted)) {
            let only_replays = names.after("replay", &wanted).is_some();
            add(!only_replays, &format!("lacks {wanted} among its subjects"), "Add that subject");
        }
    }

    if found.storage == StorageType::Memory {
        add(false, "has storage memory, so a restart of NATS loses it", recreate);
    }
    let is_limited = found.max_bytes > 0 || found.max_messages > 0;
    if is_limited && found.discard == DiscardPolicy::Old && !store.drops_oldest() {
        add(false, "has discard old, so at its limit it drops what may still be needed", "Set discard to new");
    }
    if found.max_messages_per_subject > 0 && matches!(store, Store::Publish | Store::Dead) {
        add(
            false,
            "has max_msgs_per_subject, which drops events that have no result, or open letters",
            "Remove that limit",
        );
    }
    if found.max_messages_per_subject > 0 && store == Store::Activity {
        add(false, "has max_msgs_per_subject, which drops all but the latest entries", "Remove that limit");
    }
    if found.deny_delete && matches!(store, Store::State | Store::Dead | Store::Versions) {
        add(false, "has deny_delete, so nothing in it can be closed or cleaned up", recreate);
    }
    if store == Store::State && found.max_messages_per_subject != 1 {
        add(false, "keeps a history, so a removed record can come back", "Set max_msgs_per_subject to 1");
    }
    if store == Store::State && !found.max_age.is_zero() {
        add(false, "has a max_age, after which sites are no longer kept live", "Remove that limit");
    }
    if store == Store::Versions && !found.max_age.is_zero() {
        add(false, "has a max_age, which also drops content that is wanted", "Remove that limit: see --keep-versions");
    }
    let stored_once = match store {
        Store::Publish => Some("a publish with an id"),
        Store::Results => Some("a final result that a crash repeats"),
        Store::Activity => Some("an entry that is confirmed or reported twice"),
        Store::Dead => Some("a dead letter that a crash repeats"),
        _ => None,
    };
    if let Some(what) = stored_once
        && found.duplicate_window < DUPLICATE_WINDOW
    {
        let window = humantime::format_duration(found.duplicate_window);
        let problem = format!("has a duplicate_window of {window}, so {what} is stored once only within that time");
        add(false, &problem, "For 24 hours, raise duplicate_window and the server's limit on it");
    }
    flaws.sort_by_key(|flaw| !flaw.is_fatal);
    flaws
}

/// Whether some subject matches both patterns. Ops may have narrowed a stream to some sites on purpose.
pub(in crate::nats) fn takes_some_of(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use strum::VariantArray;

    use super::*;

    #[test]
    fn the_streams_that_a_worker_creates_have_no_flaw() {
        let names = Names::new("decocast");
        for &store in Store::VARIANTS {
            for max_storage in [None, Some(1 << 30)] {
                assert_eq!(flaws(store, &names, &store.config(&names, max_storage)), []);
            }
        }
    }

    #[test]
    fn each_flaw_names_its_setting_and_only_those_that_lose_or_stop_everything_are_fatal() {
        type Edit = fn(&mut Config);
        let cases: [(Store, Edit, &str, bool); 16] = [
            (Store::Dead, |it| it.retention = RetentionPolicy::Interest, "retention interest", true),
            (Store::Publish, |it| it.retention = RetentionPolicy::WorkQueue, "retention workqueue", true),
            (Store::Results, |it| it.sealed = true, "sealed", true),
            (Store::State, |it| it.no_ack = true, "no_ack", true),
            (Store::Letters, |it| it.allow_rollup = false, "allow_rollup_hdrs", true),
            (Store::Publish, |it| it.subjects[0] = "other.>".into(), "lacks decocast.publish.>", true),
            (Store::Publish, |it| it.subjects = vec!["*.publish.a.*".into()], "lacks decocast.replay.>", false),
            (Store::Dead, |it| it.storage = StorageType::Memory, "storage memory", false),
            (Store::Publish, |it| it.max_messages = 100, "discard old", false),
            (Store::Publish, |it| it.max_messages_per_subject = 1, "max_msgs_per_subject", false),
            (Store::Dead, |it| it.deny_delete = true, "deny_delete", false),
            (Store::State, |it| it.max_messages_per_subject = 5, "history", false),
            (Store::State, |it| it.max_age = Duration::from_secs(60), "max_age", false),
            (Store::Versions, |it| it.max_messages_per_subject = 1, "max_msgs_per_subject", true),
            (Store::Versions, |it| it.max_age = Duration::from_secs(60), "max_age", false),
            (Store::Results, |it| it.duplicate_window = Duration::from_secs(120), "duplicate_window of 2m", false),
        ];
        let names = Names::new("decocast");
        for (store, edit, words, is_fatal) in cases {
            let mut config = store.config(&names, None);
            edit(&mut config);
            let found = flaws(store, &names, &config);
            assert!(
                matches!(&found[..], [flaw] if flaw.problem.contains(words) && flaw.is_fatal == is_fatal),
                "{found:?}"
            );
        }
    }
}
