//! The streams that decocast keeps its data in, as a worker creates them.
//!
//! Buckets are created as the streams that hold them: the library's `create_key_value` fails on NATS 2.9.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy};

use crate::wire::names::Names;

const DAY: Duration = Duration::from_secs(86_400);
/// How long an id keeps an event, a final result or a dead letter from being stored twice.
pub const DUPLICATE_WINDOW: Duration = DAY;

/// The streams, in the order of creation. A large stream comes first, so that a size which does not fit leaves nothing
/// behind. The publish stream is the last of the required ones, so that nobody can publish before the others exist.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Store {
    Content,
    State,
    Letters,
    Results,
    Dead,
    Publish,
    Versions,
    Activity,
}

impl Store {
    pub const REQUIRED: [Self; 6] =
        [Self::Content, Self::State, Self::Letters, Self::Results, Self::Dead, Self::Publish];
    /// Delivery does not need these, so an account with no room for them can do all else.
    pub const OPTIONAL: [Self; 2] = [Self::Versions, Self::Activity];

    /// Whether the oldest messages make room for a new one. In the other streams, the oldest may still be needed.
    pub(in crate::nats) fn drops_oldest(self) -> bool {
        matches!(self, Self::Results | Self::Activity)
    }

    pub fn stream(self, names: &Names) -> String {
        self.config(names, None).name
    }

    /// The stream's share of `--max-storage`.
    pub(in crate::nats) fn percent(self) -> u64 {
        match self {
            Self::Publish | Self::Content => 30,
            Self::Versions => 15,
            Self::Results => 8,
            Self::State | Self::Dead | Self::Letters => 5,
            Self::Activity => 2,
        }
    }

    pub(in crate::nats) fn config(self, names: &Names, max_storage: Option<u64>) -> Config {
        let messages = |name: String, kinds: &[&str], days: u32| Config {
            name,
            subjects: kinds.iter().map(|kind| names.subject(&format!("{kind}.>"))).collect(),
            max_age: DAY * days,
            duplicate_window: DUPLICATE_WINDOW,
            ..Config::default()
        };
        let mut config = match self {
            Self::State => Config {
                name: format!("KV_{}", names.state_bucket()),
                subjects: vec![format!("$KV.{}.>", names.state_bucket())],
                max_messages_per_subject: 1,
                ..bucket()
            },
            Self::Content => objects(&names.content_bucket(), 8),
            Self::Letters => objects(&names.letters_bucket(), 31),
            Self::Versions => objects(&names.versions_bucket(), 0),
            Self::Results => messages(names.result_stream(), &["result"], 7),
            Self::Dead => messages(names.dead_stream(), &["dead"], 30),
            Self::Publish => messages(names.publish_stream(), &["publish", "replay"], 7),
            Self::Activity => messages(names.activity_stream(), &["activity"], 90),
        };
        if let Some(total) = max_storage {
            config.max_bytes = (total / 100 * self.percent()).try_into().unwrap_or(i64::MAX);
            config.discard = if self.drops_oldest() { DiscardPolicy::Old } else { DiscardPolicy::New };
        }
        config
    }
}

fn bucket() -> Config {
    Config { discard: DiscardPolicy::New, allow_rollup: true, ..Config::default() }
}

/// With 0 `days`, objects never expire.
fn objects(name: &str, days: u32) -> Config {
    Config {
        subjects: vec![format!("$O.{name}.C.>"), format!("$O.{name}.M.>")],
        name: format!("OBJ_{name}"),
        max_age: DAY * days,
        allow_direct: true,
        ..bucket()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn the_shares_add_up_to_the_whole() {
        assert_eq!(Store::VARIANTS.iter().map(|store| store.percent()).sum::<u64>(), 100);
    }
}
