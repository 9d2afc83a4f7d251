//! The Decofile's stored copy as the workers last read it, and whether a change of it is a deploy.

use super::{
    Versions,
    version::{Version, VersionCause},
};
use crate::domain::{
    fingerprint,
    policy::Policy,
    record::sync::ValueHash,
    site::decofile::{Decofile, SAME_CHANGE, Spec},
    time::Millis,
};

#[derive(Clone, Debug, PartialEq)]
pub struct StoredCopy {
    /// The [`Decofile::fingerprint`] under which the copy was read. While that stays, the copy is not read again.
    pub fingerprint: u64,
    /// The [`Decofile::source`] under which the copy was read.
    pub source: u64,
    pub spec: Spec,
    /// Empty for an inline source.
    pub commit: String,
    /// Empty if the copy is no valid decofile.
    pub revision: String,
    pub value: ValueHash,
    /// The date of the copy's value: when the spec was changed to ask for it.
    pub changed_at: Millis,
    /// When a worker first read the copy's value. The wait for an event that claims it counts from then.
    pub noticed_at: Millis,
    /// The copy's value has become a version, or is known to make none.
    pub is_judged: bool,
    /// A fingerprint of the Decofile's deployment id. A record of an earlier release has none.
    pub deployment: Option<u64>,
    /// The copy's value came with a new deployment id, and so with new pods that have booted from it.
    pub is_redeploy: bool,
}

/// A stored copy that cannot be read, or a first one that is no valid decofile.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadCopy {
    /// The [`Decofile::fingerprint`] under which the read failed.
    pub fingerprint: u64,
    pub since: Millis,
    pub cause: String,
}

impl StoredCopy {
    pub fn new(decofile: &Decofile, revision: &str, value: ValueHash, now: Millis) -> Self {
        Self {
            fingerprint: decofile.fingerprint(),
            source: decofile.source(),
            spec: decofile.spec(),
            commit: decofile.github_commit().unwrap_or("").into(),
            revision: revision.into(),
            value,
            changed_at: decofile.changed_at().unwrap_or(now),
            noticed_at: now,
            is_judged: false,
            deployment: Some(fingerprint([decofile.deployment_id.as_str()])),
            is_redeploy: false,
        }
    }

    /// The version that this copy would make. [`Versions::add`] gives it its number, time and place.
    pub fn version(&self, cause: VersionCause, changed_blocks: Option<u32>) -> Version {
        Version {
            number: 0,
            below: None,
            cause,
            at: self.noticed_at,
            revision: self.revision.clone(),
            value: Some(self.value),
            commit: self.commit.clone(),
            changed_blocks,
            publish: None,
            is_proven: false,
            withdrawn: None,
            withdrawal: None,
        }
    }

    /// When an event can no longer be expected to claim this copy.
    pub fn due_at(&self) -> Millis {
        self.noticed_at + SAME_CHANGE
    }
}

impl Versions {
    /// Takes in a Decofile that has just been read, and its stored copy if that is current.
    pub fn see(&mut self, decofile: &Decofile, read: Option<StoredCopy>, now: Millis) {
        self.lacks_decofile = false;
        self.claims.drop_expired(now);
        if let Some(seen) = &self.stored_copy {
            self.claims.narrow_to(seen, now);
        }
        self.claims.see_spec(decofile);
        let Some(mut copy) = read else { return self.await_copy(decofile) };
        copy.changed_at = self.date_of_source(decofile).unwrap_or(copy.changed_at);
        (self.awaited, self.unread_copy) = (None, None);
        match &self.stored_copy {
            Some(seen) if seen.value == copy.value => {
                (copy.changed_at, copy.noticed_at, copy.is_judged) = (seen.changed_at, seen.noticed_at, seen.is_judged);
                copy.is_redeploy = seen.is_redeploy;
            }
            // The copy of a branch changes while the spec stays the same, so the spec's date does not date the change.
            Some(seen) if seen.spec == copy.spec => copy.changed_at = now,
            // A new Decofile's first copy is what would have been found, had the operator been quicker than the
            // publish.
            None if decofile.generation <= 1 => {
                copy.is_judged |= self.last_event.is_some_and(|last| last.stored_at + SAME_CHANGE >= copy.changed_at);
            }
            Some(_) | None => {}
        }
        let deployment_before = self.stored_copy.as_ref().and_then(|seen| seen.deployment);
        copy.is_redeploy |= deployment_before.is_some_and(|before| Some(before) != copy.deployment);
        self.claims.see_copy(&copy, self.stored_copy.as_ref().is_some_and(|seen| seen.value != copy.value));
        self.stored_copy = Some(copy);
        self.settle_stored_copy();
    }

    /// Notes that the stored copy could not be read. Only the first failure under a fingerprint is noted, so that
    /// retries write nothing. Without a version, the date stays that of the very first, or steady commits would keep
    /// the site's first publish waiting for ever.
    pub fn fail_to_read(&mut self, decofile: &Decofile, cause: &str, has_version: bool, now: Millis) {
        let fingerprint = decofile.fingerprint();
        if !self.has_read(decofile) && self.unread_copy.as_ref().is_none_or(|it| it.fingerprint != fingerprint) {
            let since = self.unread_copy.as_ref().filter(|_| !has_version).map_or(now, |earlier| earlier.since);
            self.unread_copy = Some(UnreadCopy { fingerprint, since, cause: cause.into() });
            self.await_copy(decofile);
        }
    }

    /// Whether no stored copy could be read for `--decofile-wait`. Some workers can never reach a copy's URL, and their
    /// sites must still take publishes.
    pub fn is_long_unreadable(&self, policy: &Policy, now: Millis) -> bool {
        let long = policy.decofile_wait.min(policy.give_up_after / 2);
        self.unread_copy.as_ref().is_some_and(|unread| unread.since + long <= now)
    }

    /// Keeps the date of a spec whose copy the workers do not have. Kubernetes only keeps that of the latest edit.
    fn await_copy(&mut self, decofile: &Decofile) {
        self.awaited = self.date_of_source(decofile).map(|date| (decofile.source(), date));
    }

    /// When the spec came to name its source, as far as the workers know. An edit of another field, made while they
    /// wait for the copy, leaves that date.
    fn date_of_source(&self, decofile: &Decofile) -> Option<Millis> {
        let awaited = self.awaited.filter(|(source, _)| *source == decofile.source());
        awaited.map(|(_, since)| since).or(decofile.changed_at())
    }

    /// Whether the spec may have come to name other content since an event was stored at `stored_at`.
    pub fn may_have_source_after(&self, decofile: &Decofile, stored_at: Millis) -> bool {
        self.date_of_source(decofile) > Some(stored_at + SAME_CHANGE)
    }

    /// Works out what the claims and the last event mean for the stored copy.
    pub(super) fn settle_stored_copy(&mut self) {
        let Some(copy) = &mut self.stored_copy else { return };
        self.claims.see_copy(copy, false);
        let is_superseded = self.last_event.is_some_and(|last| last.stored_at > copy.changed_at + SAME_CHANGE);
        copy.is_judged |= is_superseded || self.claims.have_settled(copy);
    }

    /// The change of the stored copy that no event claims, and that has yet to pass the hold and the guard.
    pub fn waiting_deploy(&self) -> Option<&StoredCopy> {
        self.stored_copy.as_ref().filter(|copy| !copy.is_judged && !self.claims.cover(copy))
    }

    /// Whether the stored copy of `decofile` may hold a deploy that has not been judged.
    pub fn may_have_deploy(&self, decofile: &Decofile) -> bool {
        !self.has_read(decofile) || self.waiting_deploy().is_some()
    }

    /// Whether a deploy that has not been judged may supersede an event that was stored at `stored_at`.
    pub fn may_have_deploy_after(&self, decofile: &Decofile, stored_at: Millis) -> bool {
        let waits = self.waiting_deploy().is_some_and(|copy| copy.changed_at > stored_at + SAME_CHANGE);
        self.may_have_source_after(decofile, stored_at) && (waits || !self.has_read(decofile))
    }

    fn has_read(&self, decofile: &Decofile) -> bool {
        self.stored_copy.as_ref().is_some_and(|copy| copy.fingerprint == decofile.fingerprint())
    }

    /// Whether a spec with this [`Decofile::source`] and commit is no news: the newest version was made under it
    /// (`at_version`), or its copy has been read, or an event claims it.
    pub fn has_met_source(&self, at_version: Option<u64>, source: u64, commit: Option<&str>) -> bool {
        at_version.is_none_or(|at_version| at_version == source)
            || self.stored_copy.as_ref().is_some_and(|copy| copy.source == source)
            || commit.is_some_and(|commit| self.claims.name(commit))
    }

    /// Notes that the stored copy has passed the gate, while `top` was the newest version.
    pub fn accept_deploy(&mut self, top: Option<&Version>, now: Millis) {
        self.claims.give_way_to_decofile(top, None);
        self.accept_whole(now);
        if let Some(copy) = &mut self.stored_copy {
            copy.is_judged = true;
            self.deployed_at = Some(copy.changed_at);
        }
    }

    /// Whether new pods boot from other content than `wanted`. `None` if one of the two has not been read.
    pub fn stored_copy_differs(&self, wanted: &Version) -> Option<bool> {
        Some(self.stored_copy.as_ref()?.value != wanted.value?)
    }
}
