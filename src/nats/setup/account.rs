//! The limits of the NATS account.
//!
//! The library's `query_account` fails on NATS 2.9, whose answer lacks some fields.

use std::collections::HashMap;

use async_nats::jetstream::response::Response;
use serde::Deserialize;

use crate::nats::{Connection, NatsError};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Bytes on disk.
    pub storage: u64,
    /// The sum of the streams' `max_bytes`.
    reserved_storage: u64,
    pub streams: u64,
    pub consumers: u64,
    limits: Limits,
    /// Limits for each number of replicas, under the names R1, R3 and so on. They replace the account's own.
    tiers: HashMap<String, Account>,
    /// How many times each byte of a stream counts against the limit: once in a tier, and else once for each replica.
    #[serde(skip)]
    copies: u64,
}

/// A value of zero or less means that there is no limit.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Limits {
    max_storage: i64,
    max_streams: i64,
    max_consumers: i64,
    max_bytes_required: bool,
}

fn limit(value: i64) -> Option<u64> {
    u64::try_from(value).ok().filter(|limit| *limit > 0)
}

impl Account {
    /// The limits that apply to streams with this many `replicas`.
    pub async fn read(connection: &Connection, replicas: usize) -> Result<Self, NatsError> {
        let request = async {
            match connection.jetstream().request("INFO", &serde_json::json!({})).await? {
                Response::Ok(account) => Ok(account),
                Response::Err { error } => Err(async_nats::Error::from(error)),
            }
        };
        let mut account = connection.api::<Self, _>("INFO", request).await?;
        Ok(match account.tiers.remove(&format!("R{replicas}")) {
            Some(tier) => Self { copies: 1, ..tier },
            None => Self { copies: replicas as u64, ..account },
        })
    }

    pub fn max_storage(&self) -> Option<u64> {
        limit(self.limits.max_storage)
    }

    pub fn max_streams(&self) -> Option<u64> {
        limit(self.limits.max_streams)
    }

    pub fn max_consumers(&self) -> Option<u64> {
        limit(self.limits.max_consumers)
    }

    pub fn requires_max_bytes(&self) -> bool {
        self.limits.max_bytes_required
    }

    /// The part of the account's storage that is in use, from 0 to 1, if the account has a limit.
    pub fn used(&self) -> Option<f64> {
        Some(self.storage as f64 / self.max_storage()? as f64)
    }

    /// The storage that decocast takes without `--max-storage`: half of the account's, or what is left if that is less.
    pub(in crate::nats) fn fair_storage(&self) -> Option<u64> {
        let total = self.max_storage()?;
        Some((total / 2).min(total.saturating_sub(self.storage.max(self.reserved_storage))) / self.copies.max(1))
    }
}
