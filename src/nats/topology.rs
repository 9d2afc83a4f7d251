//! Creating the streams and buckets that are missing. Those that exist are left as they are.

use async_nats::jetstream::ErrorCode;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{NatsError, absent_on, connection::Connection};

const DAY: u64 = 86_400 * 1_000_000_000;

impl Connection {
    /// The server's version, if it is one on whose replicated streams two rival compare-and-swaps can both succeed.
    pub fn unsafe_to_replicate(&self) -> Option<String> {
        let version = self.client().server_info().version;
        let mut numbers = version.split('.').map(|part| part.parse::<u32>().unwrap_or(0));
        ((numbers.next(), numbers.next()) < (Some(2), Some(10))).then_some(version)
    }

    pub async fn ensure_streams(&self, replicas: u8) -> Result<(), NatsError> {
        for mut config in self.wanted() {
            let name = config["name"].as_str().unwrap_or_default().to_owned();
            if absent_on(ErrorCode::STREAM_NOT_FOUND, self.stream_info(&name).await)?.is_none() {
                config["num_replicas"] = replicas.into();
                config["storage"] = "file".into();
                let created = self.api::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), config).await;
                absent_on(ErrorCode::STREAM_NAME_EXIST, created)?;
                tracing::info!(stream = name, "created a stream");
            }
        }
        Ok(())
    }

    /// The publish stream comes last, so that nobody can publish before the rest is in place.
    fn wanted(&self) -> [Value; 6] {
        let names = self.names();
        let log = |name: String, kinds: &[&str], days: u64| {
            let subjects: Vec<String> = kinds.iter().map(|kind| names.subject(&format!("{kind}.>"))).collect();
            json!({ "name": name, "subjects": subjects, "max_age": days * DAY, "duplicate_window": DAY })
        };
        let objects = |bucket: String, days: u64| {
            json!({
                "name": format!("OBJ_{bucket}"), "subjects": [format!("$O.{bucket}.C.>"), format!("$O.{bucket}.M.>")],
                "max_age": days * DAY, "discard": "new", "allow_rollup_hdrs": true, "allow_direct": true,
            })
        };
        let state = json!({
            "name": self.state_stream(), "subjects": [self.state_subject(">")],
            "max_msgs_per_subject": 1, "discard": "new", "allow_rollup_hdrs": true,
        });
        [
            state,
            objects(names.content_bucket(), 8),
            objects(names.letters_bucket(), 31),
            log(names.result_stream(), &["result"], 7),
            log(names.dead_stream(), &["dead"], 30),
            log(names.publish_stream(), &["publish", "replay"], 7),
        ]
    }
}
