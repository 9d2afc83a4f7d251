//! Each target's rollouts, which all clusters share.

use super::state::StateBucket;
use crate::{
    domain::{gate::rollout::Rollouts, record::KeyState, target::Target},
    nats::{
        Connection, NatsError,
        jetstream::{
            cursor::{Cursor, Query},
            message::StoredMessage,
        },
    },
    wire::stored,
};

const KEY: &str = "rollout.";
/// The room that a compare-and-swap's header takes.
const FOR_HEADERS: usize = 128;

#[derive(Clone)]
pub struct RolloutStore(StateBucket);

/// A write of some target's rollouts.
pub struct RolloutChange {
    pub target: Target,
    pub sequence: u64,
    /// Empty if this release cannot read the stored rollouts.
    pub rollouts: Rollouts,
}

impl RolloutStore {
    pub fn new(connection: &Connection) -> Self {
        Self(StateBucket::new(connection))
    }

    fn all(&self) -> String {
        self.0.subject(&format!("{KEY}>"))
    }

    fn target_of(&self, subject: &str) -> Option<Target> {
        Target::from_tokens(subject.strip_prefix(&self.0.subject(KEY))?).ok()
    }

    pub async fn read(&self, target: &Target) -> Result<(Rollouts, KeyState), NatsError> {
        let (rollouts, state) = self.0.read(&format!("{KEY}{}", target.tokens())).await?;
        Ok((rollouts.unwrap_or_default(), state))
    }

    /// False when the rollouts have changed since they were `read`. The oldest are dropped if not all fit one message.
    pub async fn write(&self, target: &Target, rollouts: &mut Rollouts, read: &KeyState) -> Result<bool, NatsError> {
        let room = self.0.stream.connection.room_beside(&Default::default()).saturating_sub(FOR_HEADERS);
        while rollouts.0.len() > 1 && stored::encode(rollouts, read.original.as_ref()).len() > room {
            rollouts.0.remove(0);
        }
        Ok(self.0.write(&format!("{KEY}{}", target.tokens()), rollouts, read).await?.is_some())
    }

    /// Removes the rollouts that were `read`, unless they have changed since. Watches are not told.
    pub async fn erase(&self, read: &KeyState) -> Result<(), NatsError> {
        self.0.erase(read).await
    }

    /// The targets that have rollouts, and the bucket's sequence from before they were listed.
    pub async fn targets(&self) -> Result<(Vec<Target>, u64), NatsError> {
        let sequence = self.0.stream.info().await?.state.last_sequence;
        let subjects = self.0.stream.subjects(&self.all()).await?;
        Ok((subjects.iter().filter_map(|subject| self.target_of(subject)).collect(), sequence))
    }

    /// The next write after the sequence `after`. This needs no consumer, since ops may not create one on this bucket.
    pub async fn next_change(&self, after: u64) -> Result<Option<RolloutChange>, NatsError> {
        Ok(self.0.stream.next_on(&self.all(), after).await?.and_then(|message| self.change(&message)))
    }

    /// A cursor over each target's rollouts, and then over every change. Read its messages with [`Self::change`].
    pub async fn watch(&self) -> Result<Cursor, NatsError> {
        Cursor::open(&self.0.stream, Query::messages(self.all())).await
    }

    pub fn change(&self, message: &StoredMessage) -> Option<RolloutChange> {
        let rollouts = stored::decode(&message.payload).map(|decoded| decoded.value).unwrap_or_default();
        Some(RolloutChange { target: self.target_of(&message.subject)?, sequence: message.sequence, rollouts })
    }
}
