//! What reaches every cluster: the actions of users, and what one cluster stores for all.

use std::{sync::Arc, time::Duration};

use super::{
    CLUSTERS, Fleet,
    scenario::{FleetAction, WaveOf},
};
use crate::domain::{
    event::{Details, order::Order},
    gate::{
        guard::Guard,
        hold::{HoldRequest, Place},
        rollout::{update::RolloutUpdate, waves::Waves},
    },
    machine::Config,
    scope::Scope,
    simulation::{
        contents::{Writer, hash_of, revision},
        judge::Judge,
        model::Value,
        nats::Payload,
        scenario::Source,
        workers::WorkerEvent,
        world::World,
    },
    versions::version::Rollback,
};

impl World {
    pub(super) fn join_fleet(&mut self, name: &str, has_site: bool) {
        self.config = Arc::new(Config { cluster: name.into(), ..Config::clone(&self.config) });
        self.nats.clusters = CLUSTERS.map(String::from).into();
        self.judge = Judge::without_model();
        if !has_site {
            self.delete_decofile();
            self.nats.site_is_elsewhere = true;
        }
    }
}

impl Fleet {
    pub(super) fn act(&mut self, action: FleetAction) {
        if self.judge.violation.is_some() {
            return;
        }
        if !matches!(action, FleetAction::Wait { .. } | FleetAction::Arm { .. }) {
            self.story.iter_mut().for_each(|story| story.push(format!("** {action:?}")));
        }
        match action {
            FleetAction::Wait { millis } => {
                let end = self.now + millis;
                self.run_until(end);
                self.set_time(end);
            }
            FleetAction::Publish { waves } => self.publish(waves),
            FleetAction::BreakPages { cluster, back } => {
                self.clusters[cluster].broken_contents.extend(self.oracle.break_pages(cluster, back));
            }
            FleetAction::UpdateDecofiles => {
                let Some(content) = self.oracle.newest_rollout() else { return };
                let having = self.clusters.iter_mut().filter(|world| world.kubernetes.decofile.is_some());
                having.for_each(|world| world.deploy(Source::Inline(content), 0));
                // A publish within five seconds of a change would be neither older nor newer than it.
                self.act(FleetAction::Wait { millis: 6000 });
            }
            FleetAction::Promote { waves } => {
                let Some(sequence) = self.oracle.promote(waves) else { return };
                self.clusters[0]
                    .update_rollouts(&RolloutUpdate::Promote { order: Order { epoch: 1, sequence }, waves });
                self.share_from(0);
            }
            FleetAction::RollBack { back } => self.roll_back(back),
            FleetAction::Replay { cluster, force } => {
                let Some((_, rank)) = self.clusters[cluster].nats.open_letter(0) else { return };
                self.oracle.replay(cluster, rank.order.sequence, force);
                for (index, world) in self.clusters.iter_mut().enumerate() {
                    if index == cluster { world.replay(0, force) } else { world.store_unrelated() }
                }
            }
            FleetAction::HoldAll { seconds } => self.hold(false, seconds),
            FleetAction::ReleaseAll => self.hold(true, None),
            FleetAction::RestartPod { cluster, pod } => {
                self.oracle.restart_pod(cluster);
                self.clusters[cluster].restart_pod(pod);
            }
            FleetAction::Arm { cluster, after, fault } => self.clusters[cluster].armed.push((after, fault)),
        }
    }

    fn store_publish(&mut self, content: Value, details: &Details) {
        for world in &mut self.clusters {
            let revision = revision(Writer::Publisher, content);
            world.store_event(Payload::Publish { revision, commit: String::new(), readable_from: 0 }, details.clone());
        }
    }

    fn publish(&mut self, waves: Option<(WaveOf, u64)>) {
        let content = self.oracle.add_publish(self.clusters[0].nats.events.len() as u64 + 1, self.now, waves);
        let named = |(wave_of, bake): (WaveOf, u64)| {
            let of_wave = |wave: usize| CLUSTERS.iter().zip(wave_of).filter(move |(_, own)| *own == wave);
            // The last wave is not named, so the workers must find its clusters.
            let clusters = (0..wave_of.into_iter().max().unwrap())
                .map(|wave| of_wave(wave).map(|(name, _)| (*name).to_owned()).collect())
                .collect();
            Waves { clusters, bake: Duration::from_millis(bake) }
        };
        let guard = waves.is_none().then_some(Guard::Canary);
        self.store_publish(content, &Details { waves: waves.map(named), guard, ..Details::default() });
    }

    fn roll_back(&mut self, back: usize) {
        let (Some((_, undone)), Some((_, restored))) = (self.oracle.publish(0), self.oracle.publish(back)) else {
            return;
        };
        self.oracle.roll_back_to(back);
        let rollback = Some(Rollback {
            restores: revision(Writer::Publisher, restored),
            undoes: revision(Writer::Publisher, undone),
            undoes_value: Some(hash_of(undone)),
            is_chosen: true,
        });
        let guard = Some(Guard::Off);
        self.store_publish(restored, &Details { rollback, guard, passes_hold: true, ..Details::default() });
    }

    fn hold(&mut self, release: bool, seconds: Option<u64>) {
        self.oracle.hold(self.now, if release { 0 } else { seconds.map_or(u64::MAX, |seconds| seconds * 1000) });
        for world in &mut self.clusters {
            world.store_unrelated();
            let place = Place { at: world.server_time(), sequence: world.nats.events.len() as u64 };
            let until = seconds.map(|seconds| place.at + Duration::from_secs(seconds));
            world
                .nats
                .wide_holds
                .apply(&HoldRequest { place, release, until, ..HoldRequest::default() }, &[Scope::Fleet]);
            world.broadcast(|| WorkerEvent::WideHoldsSeen);
        }
    }

    pub(super) fn share_from(&mut self, source: usize) {
        for other in (0..CLUSTERS.len()).filter(|other| *other != source) {
            let [from, to] = self.clusters.get_disjoint_mut([source, other]).unwrap();
            if !Arc::ptr_eq(&from.nats.rollouts, &to.nats.rollouts) {
                to.store_rollouts(from.nats.rollouts.clone());
            }
            if from.nats.versions.contents.len() > to.nats.versions.contents.len() {
                to.nats.versions.contents.clone_from(&from.nats.versions.contents);
            }
        }
    }
}
