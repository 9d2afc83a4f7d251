//! Telling the other clusters how the bakes stand here, and withdrawing the versions that have failed anywhere.

use std::{sync::Arc, time::Duration};

use super::{Reconciled, Reconciling, Transition, update};
use crate::domain::{
    event::{Content, order::Rank},
    gate::{
        bake::Bake,
        rollout::{Rollout, Rollouts, standing::RolloutStage, update::RolloutUpdate},
    },
    machine::{
        context::{Context, Step},
        effect::{Failure, NoContent, Notice, Request, Response},
        gate_update::GateUpdate,
        update::Update,
        version_update::VersionUpdate,
    },
    record::{Record, head::Head},
    site::{
        condition::{Mark, observed_condition},
        decofile::Decofile,
    },
    versions::{
        stack::stack,
        withdrawal::{Strike, strike},
    },
};

const SOON: Duration = Duration::from_millis(250);

pub struct CheckingRollouts {
    record: Arc<Record>,
    rollouts: Arc<Rollouts>,
    /// What the other clusters have yet to be told.
    reports: Vec<RolloutUpdate>,
    strike: Strike,
    awaiting: Awaiting,
}

enum Awaiting {
    Report,
    BakesNoted,
    Versions,
    Decofile,
    /// The content that pods go back to, whose outline the new head needs.
    Content(Arc<Decofile>),
    Checked,
    /// The withdrawn version's event had no result yet. NATS redelivers it, and it is then dead-lettered.
    Redelivery,
}

impl CheckingRollouts {
    pub(super) fn start(record: Arc<Record>, rollouts: Arc<Rollouts>, cx: &mut Context) -> Transition {
        let cluster = &cx.config.cluster;
        let of_bake = |bake: &Bake| {
            let stored_at = bake.content.event.map_or(cx.now.server, |(_, at)| at);
            let stage = bake.stage.clone().filter(|_| bake.is_unreported)?;
            Some(RolloutUpdate::Report { rank: bake.rank, stored_at, cluster: cluster.clone(), stage })
        };
        let unbaked = rollouts.0.iter().filter_map(|rollout| without_bake(rollout, &record, cluster));
        let reports = record.gate.bakes.iter().filter_map(of_bake).chain(unbaked).collect();
        Box::new(Self { record, rollouts, reports, strike: Strike::default(), awaiting: Awaiting::Report }).report(cx)
    }

    pub(super) fn resume(mut self: Box<Self>, response: Response, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (std::mem::replace(&mut self.awaiting, Awaiting::Report), response) {
            // The newer rollouts are ignored, because they must not be newer than the record that they are compared
            // with. Any change in them brings another reconcile.
            (Awaiting::Report, Response::Rollouts(_)) => self.report(cx),
            (Awaiting::BakesNoted, Response::Updated(_)) => self.look_for_failures(cx),
            (Awaiting::Versions, Response::Versions(log)) => {
                let versions = self.record.all_versions(log);
                self.strike = strike(&stack(&versions), |order| self.rollouts.of(order)?.why_failed());
                if self.strike.new_top.is_none() {
                    return Ok(self.write(None, cx));
                }
                self.ask(Request::ReadDecofile, Awaiting::Decofile, cx)
            }
            (Awaiting::Decofile, Response::Decofile(read)) => match (read, &self.strike.new_top) {
                (Ok(Some(decofile)), Some(top)) => {
                    let fetch = Request::FetchVersion(top.address(), Some(decofile.clone()));
                    self.ask(fetch, Awaiting::Content(decofile), cx)
                }
                (Err(blocker), _) => Step::Done(Reconciled::Blocked(blocker)),
                // A Decofile that is made again brings another reconcile.
                _ => Step::Done(Reconciled::Settled),
            },
            (Awaiting::Content(decofile), Response::Content(content)) => match content {
                Err(NoContent::NoMemory) => Step::Done(Reconciled::Later(SOON)),
                Err(NoContent::Unavailable(blocker)) => Step::Done(Reconciled::Blocked(blocker)),
                // The withdrawal goes ahead even if the earlier content is gone. The owner reports that, and new pods
                // are no longer sent what has failed.
                content => {
                    let head = self.new_head(&decofile, content.ok().as_deref(), cx);
                    self.write(head, cx)
                }
            },
            (Awaiting::Checked, Response::Updated(updated)) if !updated.applied.took_over => {
                Step::Done(Reconciled::Later(SOON))
            }
            (Awaiting::Checked, Response::Updated(updated)) => {
                let top = self.record.newest_version().map(|top| top.number);
                for version in self.strike.rewritten.iter().filter(|version| version.withdrawn.is_some()) {
                    cx.notice(Notice::Withdrawn(Box::new(version.clone()), Some(version.number) == top));
                }
                match updated.applied.displaced {
                    Some(event) => self.ask(Request::Redeliver(event.ack_address.clone()), Awaiting::Redelivery, cx),
                    None => Reconciling::claim_kept(cx),
                }
            }
            (Awaiting::Redelivery, Response::Done) => Reconciling::claim_kept(cx),
            _ => return Err(Failure::wrong_response()),
        })
    }

    fn report(mut self: Box<Self>, cx: &mut Context) -> Transition {
        if let Some(report) = self.reports.pop() {
            return self.ask(Request::UpdateRollouts(Box::new(report)), Awaiting::Report, cx);
        }
        update(GateUpdate::BakesReported(self.record.gate.bakes.clone()), cx);
        self.wait_for(Awaiting::BakesNoted)
    }

    fn look_for_failures(self: Box<Self>, cx: &mut Context) -> Transition {
        let checksum = self.rollouts.checksum_for(&cx.config.cluster);
        if checksum == 0 || checksum == self.record.gate.rollouts_checked || self.record.head.is_none() {
            return Reconciling::claim_kept(cx);
        }
        let has_passed_here =
            |rollout: &Rollout| self.record.versions.last_rank().is_some_and(|last| last.order >= rollout.order);
        match self.rollouts.0.iter().any(|rollout| rollout.failure().is_some() && has_passed_here(rollout)) {
            true => self.ask(Request::ReadVersions, Awaiting::Versions, cx),
            false => self.write(None, cx),
        }
    }

    fn new_head(&self, decofile: &Decofile, content: Option<&Content>, cx: &Context) -> Option<Box<Head>> {
        let (version, now) = (self.strike.new_top.clone()?, cx.now.server);
        let observed = observed_condition(&cx.config.condition_type, &decofile.conditions);
        let mark = Mark::of_copy(observed, self.record.versions.last_event, now);
        let mut head = Head::of_copy(version, mark, decofile, now, &cx.config.policy);
        let withdrawn = self.record.head.as_ref().and_then(|head| head.outline.as_deref());
        head.version.changed_blocks =
            content.zip(withdrawn).and_then(|(it, before)| it.inventory.changed_blocks(before));
        Some(Box::new(Head { outline: content.map(|content| Arc::new(content.inventory.outline())), ..head }))
    }

    fn write(self: Box<Self>, head: Option<Box<Head>>, cx: &mut Context) -> Transition {
        let (checksum, seen) = (self.rollouts.checksum_for(&cx.config.cluster), self.record.head_id());
        let checked = VersionUpdate::CheckedRollouts { checksum, seen, rewritten: self.strike.rewritten.clone(), head };
        cx.update_record(Update::Version(Box::new(checked)));
        self.wait_for(Awaiting::Checked)
    }

    fn ask(self: Box<Self>, request: Request, awaiting: Awaiting, cx: &mut Context) -> Transition {
        cx.request(request);
        self.wait_for(awaiting)
    }

    fn wait_for(mut self: Box<Self>, awaiting: Awaiting) -> Transition {
        self.awaiting = awaiting;
        Step::Next(Reconciling::CheckingRollouts(self))
    }
}

/// The report for a rollout that waits for this cluster, although its publish is past the gate here and does not bake.
fn without_bake(rollout: &Rollout, record: &Record, cluster: &str) -> Option<RolloutUpdate> {
    let (order, last) = (rollout.order, record.versions.last_rank()?);
    let is_baking = record.gate.bakes.iter().any(|bake| bake.rank.order == order);
    if is_baking || last.order < order || !rollout.awaits_word_from(cluster) || rollout.failure().is_some() {
        return None;
    }
    let publish = record.newest_version().and_then(|top| top.publish.as_ref());
    let stage = match publish.is_some_and(|publish| publish.order == order) {
        true => RolloutStage::Baked("it was delivered before its waves were known here".into()),
        false => RolloutStage::Superseded((last.order > order).then_some(last.order.sequence)),
    };
    let rank = Rank { order, replay: rollout.standings.get(cluster).map_or(0, |standing| standing.replay) };
    Some(RolloutUpdate::Report { rank, stored_at: rollout.stored_at, cluster: cluster.into(), stage })
}
