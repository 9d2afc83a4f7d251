//! Choosing dead letters, by number or by filter.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::{
    cli::{Failure, Status, output},
    domain::{
        reason::Reason,
        target::Target,
        time::{Millis, duration},
    },
    nats::{
        NatsError,
        connection::Connection,
        letters::{LetterFilter, Letters},
        message::StoredMessage,
    },
    wire::{names::token, proto::DeadLetter},
};

#[derive(Debug, clap::Args)]
pub struct Filter {
    /// Letters by number
    #[arg(value_name = "NUMBER", conflicts_with_all = ["reason", "target", "cluster", "since", "all"])]
    numbers: Vec<u64>,
    /// Only this reason
    #[arg(long, value_parser = reason)]
    reason: Option<Reason>,
    /// Only this site
    #[arg(long, value_name = "NS/NAME")]
    target: Option<Target>,
    /// Only this cluster
    #[arg(long, value_name = "NAME", value_parser = token)]
    cluster: Option<String>,
    /// Only letters since this long ago (2h) or this time (2026-03-01T12:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Millis>,
    /// Every open letter
    #[arg(long)]
    all: bool,
}

/// What its subject says about a letter, and its contents if they can be read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub number: u64,
    pub stored_at: jiff::Timestamp,
    pub cluster: String,
    #[serde(serialize_with = "as_text")]
    pub target: Target,
    pub reason: String,
    /// Without the event's bytes and the pods, unless it was asked for whole.
    #[serde(flatten)]
    pub body: Option<DeadLetter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub struct Selection {
    pub letters: Vec<Letter>,
    /// Bad news if a letter that was asked for is not open.
    pub status: Status,
}

fn as_text<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(target)
}

fn reason(text: &str) -> Result<Reason, String> {
    Reason::of_dead_letters().find(|reason| reason.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
        format!("choose from {}", Reason::of_dead_letters().map(Reason::as_str).collect::<Vec<_>>().join(", "))
    })
}

fn since(text: &str) -> Result<Millis, String> {
    let ago = |ago: Duration| Millis(output::now().0 - ago.as_millis() as i64);
    text.parse::<jiff::Timestamp>().map(Millis::from).or_else(|_| duration(text).map(ago))
}

impl Filter {
    /// Refuses to mean "every letter" by saying nothing.
    pub fn deliberate(&self) -> Result<&Self, Failure> {
        let filtered = self.reason.is_some() || self.target.is_some() || self.cluster.is_some() || self.since.is_some();
        if filtered || self.all || !self.numbers.is_empty() {
            return Ok(self);
        }
        Err("say which letters: their numbers, --reason, --target, --cluster, --since or --all".to_owned().into())
    }

    pub fn is_one_number(&self) -> bool {
        self.numbers.len() == 1
    }

    /// Oldest first. It goes on past a letter that cannot be read, and says so.
    pub async fn select(&self, bus: &Connection, whole: bool) -> Result<Selection, NatsError> {
        let mut selection = Selection { letters: Vec::new(), status: Status::Fine };
        for number in self.numbers.iter().copied().collect::<std::collections::BTreeSet<u64>>() {
            match Letters::new(bus).get(number).await? {
                Some(message) => selection.letters.push(Letter::read(bus, &message, whole)),
                None => {
                    output::note(&format!(
                        "Letter {number} is not open: it has closed, or never was. See `decocast dlq list`."
                    ));
                    selection.status = Status::BadNews;
                }
            }
        }
        if self.numbers.is_empty() {
            let filter =
                LetterFilter { cluster: self.cluster.as_deref(), reason: self.reason, target: self.target.as_ref() };
            let mut cursor = Letters::new(bus).read(filter).await?;
            while let Some(message) = cursor.next().await? {
                selection
                    .letters
                    .extend((Some(message.time) >= self.since).then(|| Letter::read(bus, &message, whole)));
            }
        }
        Ok(selection)
    }
}

impl Letter {
    fn read(bus: &Connection, message: &StoredMessage, whole: bool) -> Self {
        let (number, address) = (message.sequence, Letters::new(bus).address(message));
        let body = message.letter().map_err(|error| error.to_string()).and_then(|mut body| {
            let result = body.result.as_mut().ok_or("it holds no result")?;
            if !whole {
                result.pods_omitted = result.pods_omitted.saturating_add(std::mem::take(&mut result.pods).len() as u32);
                body.event = Vec::new();
            }
            Ok(body)
        });
        let error = body.as_ref().err().cloned();
        if let Some(error) = &error {
            output::note(&format!(
                "Letter {number} cannot be read: {error}. Drop it with `decocast dlq discard {number}`."
            ));
        }
        let (cluster, target, reason) = (address.cluster, address.target, address.reason);
        Self { number, stored_at: message.time.into(), cluster, target, reason, body: body.ok(), error }
    }
}
