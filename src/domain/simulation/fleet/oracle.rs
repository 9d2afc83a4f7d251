//! Guarantees 8 and 9, and holds of the fleet. They are judged by what users did, what pods got and what was announced.
//! Nothing here uses the product's code.

use super::{
    CLUSTERS,
    scenario::{Placement, WaveOf},
};
use crate::domain::simulation::{
    judge::{Check, Judge},
    model::{Time, Value},
};

/// The contents below this have meanings of their own in one cluster's scenarios.
const FIRST_CONTENT: Value = 20;

/// What one cluster was seen to do. A `u64` is an event's sequence.
#[derive(Clone, Copy, Debug)]
pub enum Observation {
    Upload(Value),
    /// The pages of a pod that had this content were fetched, and whether all were sound.
    Pages(Value, bool),
    Delivered(u64),
    CanaryFailed(u64),
    BakeFailed(u64),
    StoppedElsewhere(u64),
    /// Any other dead letter, or a bake without a verdict.
    GaveUp(u64),
    Skipped,
}

#[derive(Clone, Default)]
struct Publish {
    sequence: u64,
    at: Time,
    /// The publish's waves, and the length of their bakes.
    waves: Option<(WaveOf, Time)>,
    /// The index of the publish whose rollout was surely under way when this one came without waves.
    takes_over: Option<usize>,
    promoted: usize,
    was_held: bool,
    /// A rollback has asked for its content, which takes no waves and passes a hold.
    was_restored: bool,
    was_followed_by_rollback: bool,
    clusters: [Progress; CLUSTERS.len()],
}

#[derive(Clone, Copy, Default)]
struct Progress {
    first_sent_at: Option<Time>,
    last_sound_at: Option<Time>,
    pages_break: bool,
    canary_failed: bool,
    bake_failed: bool,
    was_stopped: bool,
    was_delivered: bool,
    /// The publish has failed or been given up in this cluster at some time, whatever a replay has done since.
    had_trouble: bool,
    was_forced: bool,
}

pub struct Oracle {
    placement: Placement,
    /// The publishes, indexed by their content less [`FIRST_CONTENT`].
    publishes: Vec<Publish>,
    held_until: Time,
    had_restart: [bool; CLUSTERS.len()],
    is_last_rollout: bool,
}

impl Publish {
    fn had_trouble(&self) -> bool {
        self.clusters.iter().any(|progress| progress.had_trouble)
    }
}

/// What users do.
impl Oracle {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            publishes: Vec::new(),
            held_until: 0,
            had_restart: Default::default(),
            is_last_rollout: false,
        }
    }

    /// Notes a publish, and gives its content.
    pub fn add_publish(&mut self, sequence: u64, at: Time, waves: Option<(WaveOf, Time)>) -> Value {
        let is_under_way = |index: &usize| {
            let earlier = &self.publishes[*index];
            earlier.waves.is_some_and(|(_, bake)| at < earlier.at + bake)
                && earlier.clusters.iter().any(|progress| progress.first_sent_at.is_some())
        };
        let takes_over = self.publishes.iter().rposition(|it| it.waves.is_some()).filter(is_under_way);
        let (takes_over, was_held) = (takes_over.filter(|_| waves.is_none()), at < self.held_until);
        self.publishes.push(Publish { sequence, at, waves, takes_over, was_held, ..Publish::default() });
        content_of(self.publishes.len() - 1)
    }

    /// The sequence and the content of a publish, counted from the newest.
    pub fn publish(&self, back: usize) -> Option<(u64, Value)> {
        let index = self.publishes.len().checked_sub(back + 1)?;
        Some((self.publishes[index].sequence, content_of(index)))
    }

    pub fn newest_rollout(&self) -> Option<Value> {
        self.publishes.last()?.waves?;
        Some(content_of(self.publishes.len() - 1))
    }

    pub fn break_pages(&mut self, cluster: usize, back: usize) -> Option<Value> {
        self.publishes.iter_mut().nth_back(back)?.clusters[cluster].pages_break = true;
        self.publish(back).map(|(_, content)| content)
    }

    /// Gives the sequence of the publish that is promoted.
    pub fn promote(&mut self, waves: usize) -> Option<u64> {
        let newest = self.publishes.last_mut()?;
        newest.promoted = newest.promoted.max(waves);
        Some(newest.sequence)
    }

    pub fn roll_back_to(&mut self, back: usize) {
        self.publishes.iter_mut().for_each(|publish| publish.was_followed_by_rollback = true);
        self.publishes.iter_mut().nth_back(back).unwrap().was_restored = true;
    }

    pub fn replay(&mut self, cluster: usize, sequence: u64, force: bool) {
        if let Some(progress) = self.progress(cluster, sequence) {
            progress.was_forced |= force;
            progress.canary_failed &= force;
        }
    }

    /// Notes a hold. A release is a hold that lasts for no time.
    pub fn hold(&mut self, now: Time, lasts: Time) {
        if now >= self.held_until {
            self.publishes.iter_mut().for_each(|publish| publish.was_held = false);
        }
        self.held_until = now.saturating_add(lasts);
    }

    pub fn restart_pod(&mut self, cluster: usize) {
        self.had_restart[cluster] = true;
    }

    pub fn begin_last_rollout(&mut self) {
        self.is_last_rollout = true;
    }

    fn progress(&mut self, cluster: usize, sequence: u64) -> Option<&mut Progress> {
        self.publishes.iter_mut().find(|publish| publish.sequence == sequence).map(|it| &mut it.clusters[cluster])
    }
}

/// What the clusters do.
impl Oracle {
    pub fn observe(&mut self, cluster: usize, now: Time, observation: Observation, judge: &mut Judge) {
        let (name, had_restart) = (CLUSTERS[cluster], self.had_restart[cluster]);
        let progress = match observation {
            Observation::Upload(content) | Observation::Pages(content, _) => {
                let Some(index) = content.checked_sub(FIRST_CONTENT).map(usize::from) else { return };
                if matches!(observation, Observation::Upload(_)) {
                    self.judge_upload(cluster, index, now, judge);
                }
                &mut self.publishes[index].clusters[cluster]
            }
            Observation::Skipped => {
                return judge.require(Check::SkippedLacksTheSite, !self.placement[cluster], || name.into());
            }
            Observation::Delivered(sequence)
            | Observation::CanaryFailed(sequence)
            | Observation::BakeFailed(sequence)
            | Observation::StoppedElsewhere(sequence)
            | Observation::GaveUp(sequence) => {
                let Some(progress) = self.progress(cluster, sequence) else { return };
                progress
            }
        };
        match observation {
            Observation::Upload(_) => progress.first_sent_at = progress.first_sent_at.or(Some(now)),
            Observation::Pages(_, is_sound) => {
                // A pod may have booted from the content, and so never be sent it.
                progress.first_sent_at = progress.first_sent_at.or(Some(now));
                progress.last_sound_at = is_sound.then_some(now).or(progress.last_sound_at);
            }
            Observation::Delivered(_) => progress.was_delivered = true,
            Observation::CanaryFailed(sequence) | Observation::BakeFailed(sequence) => {
                judge.require(Check::FailureHasACause, progress.pages_break || had_restart, || {
                    format!("event {sequence} fails in {name}")
                });
                progress.canary_failed |= matches!(observation, Observation::CanaryFailed(_));
                progress.bake_failed |= matches!(observation, Observation::BakeFailed(_));
                progress.had_trouble = true;
            }
            Observation::StoppedElsewhere(_) => progress.was_stopped = true,
            Observation::GaveUp(_) => progress.had_trouble = true,
            Observation::Skipped => {}
        }
    }

    fn judge_upload(&self, cluster: usize, index: usize, now: Time, judge: &mut Judge) {
        let publish = &self.publishes[index];
        let sends = || format!("{} sends the content of event {}", CLUSTERS[cluster], publish.sequence);
        if publish.was_restored {
            return;
        }
        if publish.was_held {
            judge.require(Check::HoldStopsEveryCluster, now >= self.held_until, sends);
        }
        if publish.clusters[cluster].was_forced {
            return;
        }
        if let Some((wave_of, bake)) = publish.waves {
            for earlier in self.earlier_clusters(wave_of, cluster).filter(|it| wave_of[*it] >= publish.promoted) {
                let Progress { first_sent_at, last_sound_at, was_delivered, .. } = publish.clusters[earlier];
                let has_baked = first_sent_at.is_some_and(|sent| last_sound_at >= Some(sent + bake));
                // Pages that the content before had broken already are not watched.
                let was_broken = self.publishes[..index].iter().any(|it| it.clusters[earlier].pages_break);
                judge.require(Check::WavesKeepTheirOrder, was_delivered && (has_baked || was_broken), || {
                    format!("{}, which has not baked in {}", sends(), CLUSTERS[earlier])
                });
            }
        }
        if let Some(first) = publish.takes_over
            && let Publish { at, waves: Some((wave_of, bake)), .. } = self.publishes[first]
            && self.publishes[first..=index].iter().all(|it| it.promoted == 0 && !it.had_trouble())
            && !self.publishes[first].was_followed_by_rollback
            && self.publishes.iter().all(|it| it.clusters.iter().all(|progress| !progress.pages_break))
            && self.earlier_clusters(wave_of, cluster).next().is_some()
        {
            judge.require(Check::WavesAreTakenOver, now >= at + bake, sends);
        }
    }

    /// The clusters that have the site, and go before `cluster`.
    fn earlier_clusters(&self, wave_of: WaveOf, cluster: usize) -> impl Iterator<Item = usize> {
        (0..CLUSTERS.len()).filter(move |other| self.placement[*other] && wave_of[*other] < wave_of[cluster])
    }

    /// `served` has the content of each pod, by cluster.
    pub fn judge_at_rest(&self, served: &[Vec<Value>], judge: &mut Judge) {
        let having_site = || served.iter().enumerate().filter(|(cluster, _)| self.placement[*cluster]);
        for (index, publish) in self.publishes.iter().enumerate() {
            let (content, sequence) = (content_of(index), publish.sequence);
            if !publish.was_restored && publish.clusters.iter().any(|it| it.canary_failed || it.bake_failed) {
                for (cluster, pods) in having_site().filter(|(cluster, _)| !publish.clusters[*cluster].was_forced) {
                    judge.require(Check::FailedContentEndsNowhere, !pods.contains(&content), || {
                        format!("{} serves the content of event {sequence}", CLUSTERS[cluster])
                    });
                }
            }
            if publish.clusters.iter().any(|progress| progress.was_stopped) {
                judge.require(Check::StopHasACause, publish.had_trouble(), || format!("event {sequence}"));
            }
        }
        let Some((newest, (_, content))) = self.publishes.last().zip(self.publish(0)) else { return };
        if self.is_last_rollout || !(newest.had_trouble() || newest.was_followed_by_rollback) {
            let is_everywhere = having_site().all(|(_, pods)| pods.iter().all(|served| *served == content));
            judge.require(Check::SoundContentEndsEverywhere, is_everywhere, || format!("{content}: {served:?}"));
        }
    }
}

fn content_of(index: usize) -> Value {
    FIRST_CONTENT + Value::try_from(index).unwrap()
}
