//! Versions and rollbacks, as messages show them.

use super::proto;
use crate::domain::versions::version::{Rollback, Version, VersionCause};

impl From<&Version> for proto::Version {
    fn from(version: &Version) -> Self {
        let cause = match version.cause {
            VersionCause::Found => proto::VersionCause::Found,
            VersionCause::Publish => proto::VersionCause::Publish,
            VersionCause::Deploy => proto::VersionCause::Deploy,
            VersionCause::Rollback => proto::VersionCause::Rollback,
        };
        let of_any = Self {
            number: version.number,
            below: version.below.unwrap_or(0),
            cause: cause.into(),
            time: Some(version.at.into()),
            revision: version.revision.clone(),
            value: version.value.map(|value| value.to_string()).unwrap_or_default(),
            commit: version.commit.clone(),
            changed_blocks: version.changed_blocks,
            withdrawn: version.withdrawn.clone().unwrap_or_default(),
            ..Self::default()
        };
        if let Some(withdrawal) = version.withdrawal.clone() {
            let rollback =
                proto::Rollback { restores: version.revision.clone(), undoes: withdrawal.undoes, ..Default::default() };
            return Self { note: withdrawal.message, rollback: Some(rollback), ..of_any };
        }
        let Some(publish) = version.publish.clone() else { return of_any };
        Self {
            sequence: Some(publish.order.sequence),
            epoch: publish.order.epoch,
            id: publish.id,
            author: publish.author,
            note: publish.note,
            rollback: publish.rollback.map(|rollback| proto::Rollback::restoring(&version.revision, rollback)),
            ..of_any
        }
    }
}

impl proto::Rollback {
    /// `revision` is that of the rollback's content. Unless it is empty, it replaces what the publisher gave as
    /// `restores`.
    pub fn restoring(revision: &str, rollback: Rollback) -> Self {
        let said = Self::from(rollback);
        if revision.is_empty() { said } else { Self { restores: revision.into(), ..said } }
    }
}

impl From<Rollback> for proto::Rollback {
    fn from(Rollback { restores, undoes, undoes_value, is_chosen }: Rollback) -> Self {
        let undoes_value = undoes_value.map(|value| value.to_string()).unwrap_or_default();
        Self { restores, undoes, undoes_value, chosen: is_chosen }
    }
}

impl From<proto::Rollback> for Rollback {
    fn from(proto::Rollback { restores, undoes, undoes_value, chosen }: proto::Rollback) -> Self {
        // A rollback that does not say what it undoes counts as chosen, since no cluster can check whether it has had
        // the undone content.
        let is_chosen = chosen || undoes.is_empty();
        Self { restores, undoes, undoes_value: undoes_value.parse().ok(), is_chosen }
    }
}

impl proto::VersionCause {
    pub fn words(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Publish => "publish",
            Self::Deploy => "deploy",
            Self::Rollback => "rollback",
            Self::Unspecified => "version",
        }
    }
}
