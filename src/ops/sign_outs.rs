//! The console's sessions that have been signed out. They are kept in the activity stream, so that every replica
//! refuses them, also after a restart.

use super::{
    OpsError,
    activity::{Action, Source},
};
use crate::{
    domain::time::Millis,
    nats::{
        Connection,
        jetstream::message::StoredMessage,
        stores::activity::{ActivityLog, Step},
    },
    wire::proto::ActivityRecord,
};

/// Records a sign-out. `session` is a digest, so nobody who reads it can sign in with it.
pub async fn record(connection: &Connection, session: &str) -> Result<(), OpsError> {
    let record = ActivityRecord::new(session, Action::SignedOut, Source::Console, &[]);
    Ok(ActivityLog::new(connection).add(&record, Step::Ended).await.map(drop)?)
}

/// Reads each sign-out at least once.
pub struct SignOuts {
    /// The time and the sequence of the last sign-out that was read.
    last: (Millis, u64),
}

impl SignOuts {
    pub fn since(time: Millis) -> Self {
        Self { last: (time, 0) }
    }

    pub async fn new_sessions(&mut self, connection: &Connection) -> Result<Vec<String>, OpsError> {
        let (log, mut sessions) = (ActivityLog::new(connection), Vec::new());
        let newest = log.last_of(Action::SignedOut).await?.map(|message| (message.time, message.sequence));
        if let Some(newest) = newest.filter(|newest| *newest > self.last) {
            let add = |message: StoredMessage| sessions.extend(message.activity().map(|it| it.id));
            log.read(Some(Action::SignedOut), (0, newest.1), Some(self.last.0), add).await?;
            self.last = newest;
        }
        Ok(sessions)
    }
}
