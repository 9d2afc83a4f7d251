//! What each role must be allowed on NATS, and finding out what this user is allowed without changing anything.

use std::{collections::HashMap, time::Duration};

use strum::VariantArray;

use super::layout::Store;
use crate::{
    domain::{event::reason::Reason, target::Target},
    nats::{
        Connection, NatsError,
        connection::violation::{Operation, Violation},
        jetstream::message::headers,
    },
    wire::names::Names,
};

/// The server checks a message's subject first. It then refuses a reply subject like this one, which it keeps for
/// itself, and drops the message. So each probe is answered by one of two violations, and reaches nobody.
const RESERVED_REPLY: &str = "_R_.decocast-doctor";
/// The answers to one round must fit in the client library's queue of 128 events, which drops any more.
const PROBES_AT_ONCE: usize = 64;
const DEADLINE: Duration = Duration::from_secs(5);

/// The roles of `deploy/nats-permissions.conf`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display, strum::VariantArray, serde::Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Worker,
    Ops,
    Admin,
}

/// A subject that a role publishes to.
pub struct Permission {
    pub subject: String,
    /// What fails without this permission, if the role can still do the rest of its job. `None` if it is required.
    pub only_for: Option<&'static str>,
}

impl Role {
    /// The role whose documented inbox prefix this is.
    pub fn of_inbox_prefix(prefix: &str) -> Option<Self> {
        clap::ValueEnum::from_str(prefix.strip_prefix('_')?, true).ok()
    }

    /// Sample subjects, for this `cluster` and `target`.
    pub fn permissions(self, names: &Names, cluster: &str, target: &Target) -> Vec<Permission> {
        use Store::{Activity, Content, Dead, Letters, Publish, Results, State, Versions};
        let api = |operation: &str, stores: &[Store], rest: &str| -> Vec<String> {
            stores.iter().map(|store| format!("$JS.API.{operation}.{}{rest}", store.stream(names))).collect()
        };
        let read = |stores: &[Store]| [api("STREAM.INFO", stores, ""), api("STREAM.MSG.GET", stores, "")].concat();
        let consume = |stores: &[Store]| {
            let operations = ["CONSUMER.CREATE", "CONSUMER.MSG.NEXT", "CONSUMER.DELETE"];
            operations.map(|operation| api(operation, stores, ".doctor")).concat()
        };
        let upload = |bucket: String| vec![format!("$O.{bucket}.C.doctor"), format!("$O.{bucket}.M.doctor")];
        let consumer = format!(".{}", names.consumer(cluster));
        let listing = api("CONSUMER.NAMES", &[Publish], "");
        let publishing =
            [vec![names.publish(target), names.check(cluster, target)], upload(names.content_bucket())].concat();
        let closing = [api("STREAM.MSG.DELETE", &[Dead], ""), api("STREAM.PURGE", &[Letters], "")].concat();
        let surveying = vec!["$JS.API.INFO".to_owned(), "$JS.API.STREAM.NAMES".to_owned()];

        let required = match self {
            Self::Admin => {
                vec![listing, read(&[Publish, Results, Content]), publishing]
            }
            Self::Ops => vec![
                listing,
                surveying,
                read(Store::VARIANTS),
                api("CONSUMER.INFO", &[Publish], &consumer),
                consume(&[Results, Dead, Content, Versions]),
                publishing,
                vec![
                    names.replay(cluster, target),
                    names.hold(target),
                    names.wide_holds(),
                    names.promote(target),
                    names.publish_by_ops(target),
                ],
                closing,
                api("STREAM.PURGE", &[State, Versions], ""),
                api("CONSUMER.DELETE", &[Publish], &consumer),
            ],
            Self::Worker => vec![
                listing,
                surveying,
                read(Store::VARIANTS),
                api("CONSUMER.INFO", &[Publish], &consumer),
                consume(Store::VARIANTS),
                vec![format!("$JS.ACK.{}{consumer}.1.1.1.1.0", Publish.stream(names))],
                vec![names.result(cluster, target), names.dead(cluster, Reason::InvalidEvent, target)],
                vec![format!("$KV.{}.target.{cluster}.{}", names.state_bucket(), target.tokens())],
                upload(names.letters_bucket()),
                upload(names.versions_bucket()),
                closing,
                api("STREAM.PURGE", &[Versions], ""),
                api("STREAM.MSG.DELETE", &[State, Versions], ""),
            ],
        };
        // Ops may make the streams themselves, and then a worker need not be allowed to.
        let creating = if self == Self::Worker { api("STREAM.CREATE", Store::VARIANTS, "") } else { Vec::new() };
        let recording = if self == Self::Admin { Vec::new() } else { vec![names.activity("doctor")] };
        let reviewing = if self == Self::Ops { consume(&[Activity]) } else { Vec::new() };
        let groups = [
            (required.concat(), None),
            (creating, Some("a stream that is missing cannot be created")),
            (recording, Some("activity cannot be recorded")),
            (reviewing, Some("activity cannot be read")),
        ];
        let each = |(subjects, only_for): (Vec<String>, _)| {
            subjects.into_iter().map(move |subject| Permission { subject, only_for })
        };
        groups.into_iter().flat_map(each).collect()
    }
}

/// Gives the `subjects` that the server refuses, each with the name that the server has for that subject.
pub async fn refused_publishes(
    connection: &Connection,
    subjects: &[&str],
) -> Result<HashMap<String, String>, NatsError> {
    let mut refused = HashMap::new();
    for round in subjects.chunks(PROBES_AT_ONCE) {
        let answers = round.iter().zip(probe(connection, None, round).await?);
        let refusals = answers.filter(|(_, violation)| violation.operation == Operation::Publish);
        refused.extend(refusals.map(|(subject, violation)| ((*subject).to_owned(), violation.subject)));
    }
    Ok(refused)
}

/// Gives the subject if the server refuses a subscription to it. Without a `subject`, this user's inbox is tried.
pub async fn refuses_subscribing(
    connection: &Connection,
    subject: Option<String>,
) -> Result<Option<String>, NatsError> {
    let subject = subject.unwrap_or_else(|| connection.client().new_inbox());
    let harmless = format!("$JS.API.STREAM.INFO.{}", connection.names().publish_stream());
    let violations = probe(connection, Some(subject), &[&harmless]).await?;
    Ok(violations.into_iter().find(|it| it.operation == Operation::Subscription).map(|it| it.subject))
}

/// The violations in order, up to the one that answers the last publish. A subscription that is allowed gets no answer
/// of its own.
async fn probe(
    connection: &Connection,
    subscribe: Option<String>,
    publishes: &[&str],
) -> Result<Vec<Violation>, NatsError> {
    let (client, mut violations) = (connection.client(), connection.violations());
    let exchange = async {
        let _subscriber = match subscribe {
            Some(subject) => Some(client.subscribe(subject).await?),
            None => None,
        };
        for publish in publishes {
            // Should a server ever pass the probe on, no stream would store it and the JetStream API could not parse
            // it.
            let (headers, payload) = (headers([("Nats-Expected-Stream", "NONE")]), "?".into());
            client.publish_with_reply_and_headers(connection.routed(publish), RESERVED_REPLY, headers, payload).await?;
        }
        let mut heard = Vec::<Violation>::new();
        while heard.iter().filter(|it| it.operation != Operation::Subscription).count() < publishes.len() {
            heard.push(violations.recv().await?);
        }
        Ok::<_, async_nats::Error>(heard)
    };
    let answered = tokio::time::timeout(DEADLINE, exchange).await;
    answered
        .map_err(|_| NatsError::Timeout(publishes.first().copied().unwrap_or_default().into()))?
        .map_err(NatsError::Client)
}
