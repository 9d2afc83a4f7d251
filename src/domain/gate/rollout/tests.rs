use std::time::Duration;

use super::{
    Rollouts, Turn,
    standing::{PagesFailed, RolloutStage},
    update::{Beginning, RolloutUpdate},
    waves::Waves,
};
use crate::domain::{
    event::{
        order::{Order, Rank},
        reason::Reason,
    },
    time::Millis,
    versions::version::ContentAddress,
};

const BAKE: Duration = Duration::from_secs(60);

fn names(text: &str) -> Vec<String> {
    text.split(',').filter(|name| !name.is_empty()).map(String::from).collect()
}

fn order(sequence: u64) -> Order {
    Order { epoch: 1, sequence }
}

fn failed(is_of_bake: bool) -> RolloutStage {
    let content = ContentAddress { revision: "bad".into(), event: None };
    RolloutStage::Failed(Box::new(PagesFailed { is_of_bake, message: "a page failed".into(), content, baseline: None }))
}

fn baked() -> RolloutStage {
    RolloutStage::Baked(String::new())
}

/// The rollouts of a site in the clusters a, b, c and d. Each step takes a second.
#[derive(Default)]
struct Fleet {
    rollouts: Rollouts,
    now: Millis,
    passes_hold_since: Option<Millis>,
}

impl Fleet {
    fn apply(&mut self, update: RolloutUpdate) -> &mut Self {
        self.now = self.now + Duration::from_secs(1);
        update.apply(&mut self.rollouts, &names("a,b,c,d"), self.now);
        self
    }

    fn begin(&mut self, sequence: u64, waves: &str, concerned: &str, stored_at: Millis) -> &mut Self {
        let waves = (!waves.is_empty()).then(|| Waves { clusters: waves.split(' ').map(names).collect(), bake: BAKE });
        self.apply(RolloutUpdate::Begin(Beginning {
            order: order(sequence),
            stored_at,
            waves,
            concerned: names(concerned),
            passes_hold_since: self.passes_hold_since,
        }))
    }

    fn publish(&mut self, sequence: u64, waves: &str) -> &mut Self {
        self.begin(sequence, waves, "", self.now)
    }

    fn report(&mut self, cluster: &str, replay: u32, stage: RolloutStage) -> &mut Self {
        let rank = Rank { order: order(1), replay };
        self.apply(RolloutUpdate::Report { rank, stored_at: Millis(0), cluster: cluster.into(), stage })
    }

    fn waves(&self, sequence: u64) -> Option<String> {
        let waves = &self.rollouts.of(order(sequence))?.waves.clusters;
        Some(waves.iter().map(|wave| wave.join(",")).collect::<Vec<_>>().join(" "))
    }

    fn turn(&self, cluster: &str) -> Turn {
        self.rollouts.of(order(1)).unwrap().turn_of(cluster)
    }
}

#[test]
fn clusters_that_are_not_named_go_last() {
    for (named, concerned, waves) in
        [("b", "", "b a,c,d"), ("d a,b,c", "", "d a,b,c"), ("a b", "b,d", "b d"), ("a b c", "a", "a")]
    {
        assert_eq!(Fleet::default().begin(1, named, concerned, Millis(0)).waves(1).unwrap(), waves);
    }
}

#[test]
fn a_wave_waits_for_every_earlier_cluster_that_has_the_site() {
    let mut fleet = Fleet::default();
    fleet.publish(1, "a b,c");
    assert_eq!([fleet.turn("a"), fleet.turn("b")], [Turn::Come, Turn::Awaited("a".into())]);
    fleet.report("b", 0, RolloutStage::Absent).report("c", 0, RolloutStage::Absent);
    fleet.report("a", 0, RolloutStage::Delivered);
    assert_eq!([fleet.turn("d"), fleet.turn("late")], [Turn::Awaited("a".into()), Turn::Awaited("a".into())]);
    fleet.report("a", 0, baked()).report("a", 0, RolloutStage::Baking { until: Millis(0) });
    assert_eq!(fleet.turn("d"), Turn::Come);
}

#[test]
fn a_promotion_ends_the_wait_for_one_wave() {
    let mut fleet = Fleet::default();
    fleet.publish(1, "a b").apply(RolloutUpdate::Promote { order: order(1), waves: 1 });
    assert_eq!([fleet.turn("b"), fleet.turn("c")], [Turn::Come, Turn::Awaited("b".into())]);
}

#[test]
fn a_letter_stops_the_later_waves_until_it_is_replayed() {
    let mut fleet = Fleet::default();
    fleet.publish(1, "a,b").report("a", 0, RolloutStage::DeadLettered(Reason::ContentRefused));
    assert!(matches!([fleet.turn("b"), fleet.turn("c")], [Turn::Come, Turn::Stopped(_)]));
    assert_eq!(fleet.report("a", 1, RolloutStage::Replaying).turn("c"), Turn::Awaited("a, b".into()));
}

#[test]
fn only_a_replay_of_a_failed_canary_ends_a_failure() {
    for (first, replay, then, stands) in [
        (failed(false), 0, RolloutStage::Delivered, true),
        (failed(false), 1, RolloutStage::Superseded(None), true),
        (failed(false), 1, RolloutStage::Replaying, false),
        (failed(true), 1, RolloutStage::Replaying, true),
    ] {
        let mut fleet = Fleet::default();
        fleet.report("a", 0, first).report("a", replay, then.clone());
        assert_eq!(fleet.rollouts.of(order(1)).unwrap().failure().is_some(), stands, "{then:?}");
    }
}

#[test]
fn a_publish_takes_over_the_waves_of_content_that_was_unproven_when_it_was_stored() {
    let baking = RolloutStage::Baking { until: Millis(50_000) };
    for (stage, is_stored_before, takes_over) in [
        (baking.clone(), false, true),
        (baked(), true, false),
        (failed(true), false, false),
        (failed(true), true, true),
        (RolloutStage::Superseded(Some(3)), true, true),
        (RolloutStage::Superseded(None), false, false),
    ] {
        let mut fleet = Fleet::default();
        let before = fleet.publish(1, "a").now;
        let after = fleet.report("a", 0, stage.clone()).now;
        fleet.begin(2, "", "", if is_stored_before { before } else { after });
        assert_eq!(fleet.waves(2), takes_over.then(|| "a b,c,d".into()), "{stage:?} {is_stored_before}");
        let ends_at = fleet.rollouts.of(order(2)).and_then(|it| it.bake_terms("a")?.ends_at);
        assert_eq!(ends_at, (stage == baking).then_some(Millis(50_000)));
    }
}

#[test]
fn a_publish_takes_over_no_rollout_that_has_nowhere_left_to_go() {
    let (superseded, absent) = (RolloutStage::Superseded(Some(2)), RolloutStage::Absent);
    for (waves, reports, takes_over) in [
        ("typo", vec![], false),
        ("a", vec![("b", RolloutStage::DeadLettered(Reason::InvalidEvent))], false),
        ("a,b", vec![("c", superseded.clone()), ("d", absent.clone())], false),
        ("a,b", vec![("c", superseded.clone())], true),
        ("a,b", vec![("c", absent.clone()), ("d", absent.clone())], true),
        ("a,b,c", vec![("d", RolloutStage::Superseded(None))], true),
        ("a,b,c", vec![("a", RolloutStage::Delivered), ("d", superseded.clone())], true),
    ] {
        let mut fleet = Fleet::default();
        fleet.publish(1, waves);
        for (cluster, stage) in &reports {
            fleet.report(cluster, 0, stage.clone());
        }
        assert_eq!(fleet.publish(3, "").waves(3).is_some(), takes_over, "{waves} {reports:?}");
    }
}

#[test]
fn a_publish_to_one_wave_does_not_end_the_rollout_for_the_others() {
    let mut fleet = Fleet::default();
    let now = fleet.publish(1, "a").now;
    assert_eq!(fleet.begin(2, "", "b", now).publish(3, "").waves(3).unwrap(), "a b,c,d");
}

#[test]
fn a_change_through_a_hold_takes_over_only_what_the_hold_has_not_kept_out() {
    for (held_since, is_delivered, takes_over) in [(0, false, false), (0, true, true), (1, false, true)] {
        let mut fleet = Fleet::default();
        fleet.publish(1, "a").passes_hold_since = Some(Millis(held_since));
        if is_delivered {
            fleet.report("a", 0, RolloutStage::Delivered);
        }
        assert_eq!(fleet.publish(2, "").waves(2).is_some(), takes_over, "{held_since} {is_delivered}");
    }
}
