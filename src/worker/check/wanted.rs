//! What a check says about a site's content: what is wanted, what waits, and whether the site is held.

use std::{collections::HashMap, sync::Arc};

use super::unfinished::{Backlog, Unfinished};
use crate::{
    domain::{
        gate::hold::{Breadth, Hold},
        machine::Config,
        record::{Record, head::Head},
        site::decofile::Decofile,
        target::Target,
        time::Millis,
        versions::{
            Undone,
            wanted::{self, pause_ends_at},
        },
    },
    nats::{NatsError, stores::records::Records, workers::clock::Clock},
    wire::{
        proto,
        proto::{StoredCopy, Wanted, WantedSource},
    },
    worker::{controls::ControlReader, watches::DecofileIndex},
};

/// The site that one request is about.
pub struct Site<'a> {
    pub target: &'a Target,
    pub decofile: &'a Decofile,
    pub record: Record,
    pub hold: Option<Hold>,
    /// The rollouts that have failed, as the guard remembers them for content without waves.
    pub failed: Vec<Undone>,
    /// The gate no longer waits for the stored copy, which has failed to be read for too long.
    pub copy_is_long_unreadable: bool,
    /// `None` if the record has no version.
    wanted: Option<wanted::Wanted>,
    is_paused: bool,
}

pub struct SiteReader {
    pub config: Config,
    pub clock: Arc<Clock>,
    pub records: Records,
    pub controls: Arc<ControlReader>,
}

impl SiteReader {
    pub async fn read<'a>(&self, target: &'a Target, decofile: &'a Decofile) -> Result<Site<'a>, NatsError> {
        let (read, controls) = tokio::try_join!(self.records.read(target), self.controls.read(target))?;
        let (record, now) = (read.0.unwrap_or_default(), self.clock.now().server);
        let (head, Config { policy, condition_type, .. }) = (record.head.as_ref(), &self.config);
        Ok(Site {
            target,
            decofile,
            hold: record.gate.holds.in_force(&controls, Some(decofile), now).into_iter().next(),
            failed: controls.rollouts.undone_since(record.versions.whole_at),
            copy_is_long_unreadable: record.versions.is_long_unreadable(policy, now),
            wanted: head.map(|head| wanted::wanted(head, &record, decofile, (policy, condition_type), now)),
            is_paused: head.and_then(|head| pause_ends_at(head, &record, decofile, policy)) > Some(now),
            record,
        })
    }

    /// The wide holds in force, with how many sites each covers. `None` until the Decofiles have been listed.
    pub async fn wide_holds(&self, decofiles: &DecofileIndex) -> Result<Option<proto::WideHolds>, NatsError> {
        let (table, targets) = (self.controls.wide_holds.current().await?, decofiles.targets());
        let mut sites: HashMap<_, _> =
            table.in_force(self.clock.now().server).map(|(scope, _)| (scope.to_string(), 0)).collect();
        for scope in targets.iter().flat_map(|target| [Breadth::Namespace, Breadth::Fleet].map(|it| it.around(target)))
        {
            sites.entry(scope.to_string()).and_modify(|count| *count += 1);
        }
        let sequence = table.applied.map_or(0, |place| place.sequence);
        Ok(decofiles.is_listed().then(|| proto::WideHolds { sequence, sites: sites.into_iter().collect() }))
    }
}

impl Site<'_> {
    pub fn shown_hold(&self) -> Option<proto::Hold> {
        self.hold.as_ref().map(|hold| proto::Hold::new(&hold.breadth.around(self.target), hold))
    }

    /// The newest version. `None` if the site has none, or if its stored copy is about to be found anew.
    pub fn head(&self) -> Option<&Head> {
        self.record.head.as_ref().filter(|_| self.wanted != Some(wanted::Wanted::Outdated))
    }

    /// `backlog` was read before the site, so that what has finished since is in the record.
    pub fn describe(&self, backlog: Backlog) -> Wanted {
        let deploy_is_pending =
            self.hold.is_none() && (self.is_paused || self.record.versions.waiting_deploy().is_some());
        let of_any = Wanted {
            source: WantedSource::None.into(),
            newest_sequence: backlog.newest_sequence,
            unfinished_sequence: backlog.unfinished_sequence,
            last_by_ops: backlog.last_by_ops,
            last_by_ops_is_unfinished: backlog.last_by_ops_is_unfinished,
            waiting_revision: self.waiting_revision(backlog.waiting).unwrap_or_default(),
            deploy_is_pending,
            pending_commit: self.decofile.github_commit().filter(|_| deploy_is_pending).unwrap_or("").into(),
            awaits_wave: self.record.gate.awaited_wave.is_some(),
            held_sequences: self.record.gate.holds.waiting.iter().map(|held| held.rank.order.sequence).collect(),
            ..Wanted::default()
        };
        let Some(Head { version, event, .. }) = self.head() else { return of_any };
        let source = if version.publish.is_some() { WantedSource::Publish } else { WantedSource::StoredCopy };
        let stored_copy = match self.record.versions.stored_copy_differs(version) {
            None => StoredCopy::Unspecified,
            Some(false) => StoredCopy::Same,
            Some(true) => StoredCopy::Differs,
        };
        Wanted {
            source: source.into(),
            sequence: version.publish.as_ref().map_or(0, |publish| publish.order.sequence),
            revision: version.revision.clone(),
            restores: event.as_ref().and_then(|event| event.details.restores),
            version: Some(version.into()),
            is_sent: self.wanted == Some(wanted::Wanted::Sent),
            stored_copy: stored_copy.into(),
            ..of_any
        }
    }

    /// The revision of the newest publish or deploy that has yet to be judged.
    fn waiting_revision(&self, publish: Option<Unfinished>) -> Option<String> {
        let versions = &self.record.versions;
        let publish = publish.filter(|it| Some(it.order) > versions.last_rank().map(|rank| rank.order));
        let kept = self.record.gate.holds.kept.as_ref();
        let candidates: [Option<(Millis, String)>; 3] = [
            kept.map(|event| (event.published_at, event.revision.clone())),
            versions.waiting_deploy().map(|copy| (copy.changed_at, copy.revision.clone())),
            publish.map(|it| (it.stored_at, it.revision)),
        ];
        let valid = candidates.into_iter().flatten().filter(|(_, revision)| !revision.is_empty());
        valid.max_by_key(|(at, _)| *at).map(|(_, revision)| revision)
    }
}
