//! The sweep: asking each serving pod for its revision, once in each `--sweep`.
//!
//! The sweep goes by the watches alone and decides nothing. When the pods name other revisions than the target's record
//! has, the target's owner compares them, with live reads.

mod share;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{sync::watch, time::MissedTickBehavior};

pub use self::share::Share;
use super::{
    scheduler::{Scheduler, SweepOrder},
    shutdown::Shutdown,
    watches::PodIndex,
};
use crate::{
    domain::{
        record::sync::{Named, RevisionKey},
        target::Target,
    },
    reload::Reloader,
};

/// The interval is cut into this many slices at most, and each target has its turn in one of them.
const MOST_SLICES: u32 = 240;
/// The pods of one slice are asked together, since waking up for each pod would cost more than asking it.
const SHORTEST_SLICE: Duration = Duration::from_millis(250);
const TARGETS_AT_ONCE: usize = 64;
const PODS_AT_ONCE: usize = 16;
/// How often a site is swept while its pods' file watchers may load a stored copy that is not wanted.
const WHILE_COPY_DIFFERS: Duration = Duration::from_secs(2);

pub struct Sweeper {
    pub interval: Duration,
    pub scheduler: Arc<Scheduler>,
    pub pods: Arc<PodIndex>,
    pub reloader: Arc<Reloader>,
}

impl Sweeper {
    pub async fn run(self, share: watch::Receiver<Share>, shutdown: Shutdown) {
        let (scheduler, sweeper) = (self.scheduler.clone(), Arc::new(self));
        let sweep_all = |interval: Duration, targets: fn(&Scheduler) -> Vec<Target>| {
            let (scheduler, sweeper, share) = (scheduler.clone(), sweeper.clone(), share.clone());
            turns(interval, move || targets(&scheduler)).for_each_concurrent(TARGETS_AT_ONCE, move |target| {
                sweeper.clone().sweep(target, interval, share.clone())
            })
        };
        let sweeps = futures::future::join(
            sweep_all(sweeper.interval, Scheduler::targets),
            sweep_all(WHILE_COPY_DIFFERS, Scheduler::swept_often),
        );
        shutdown.draining.run_until_cancelled(sweeps).await;
        // The worker treats a component that returns as a fault, so this one never returns.
        std::future::pending().await
    }

    async fn sweep(self: Arc<Self>, target: Target, interval: Duration, share: watch::Receiver<Share>) {
        if !share.borrow().includes(&target) {
            return;
        }

        let Some(SweepOrder { head, revision, groups }) = self.scheduler.sweep_order(&target, interval) else {
            return;
        };
        let Some(pods) = self.pods.serving(&groups) else { return };
        let questions: Vec<_> =
            pods.into_iter().map(|(address, container_start)| self.ask(address, container_start, revision)).collect();
        let sums: Vec<u64> = stream::iter(questions).buffer_unordered(PODS_AT_ONCE).collect().await;
        self.scheduler.swept(&target, head, sums.into_iter().fold(0, u64::wrapping_add));
    }

    async fn ask(&self, address: SocketAddr, container_start: u64, wanted: RevisionKey) -> u64 {
        let named = self.reloader.sweep(address).await;
        Named::of(named.as_deref().map(RevisionKey::of), wanted).checksum(container_start)
    }
}

/// Yields each of the `targets` once in every `interval`, always at the same point of the interval.
fn turns(interval: Duration, targets: impl Fn() -> Vec<Target>) -> impl stream::Stream<Item = Target> {
    let slices = (interval.div_duration_f64(SHORTEST_SLICE) as u32).clamp(1, MOST_SLICES);
    let mut ticks = tokio::time::interval(interval / slices);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let ticks = stream::poll_fn(move |cx| ticks.poll_tick(cx).map(Some));
    let mut by_slice = Vec::new();
    ticks.zip(stream::iter((0..slices).cycle())).flat_map(move |(_, slice)| {
        // The list is made four times in an interval. That is often enough, since a new target needs no sweep in its
        // first half interval.
        if slice % (slices / 4).max(1) == 0 {
            by_slice = vec![Vec::new(); slices as usize];
            for target in targets() {
                by_slice[(position(&target) % u64::from(slices)) as usize].push(target);
            }
        }
        stream::iter(std::mem::take(&mut by_slice[slice as usize]))
    })
}

fn position(target: &Target) -> u64 {
    let mut hasher = DefaultHasher::new();
    target.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use std::collections::HashSet;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_target_has_one_turn_in_an_interval_and_they_are_spread_over_it() {
        let targets = || (0..600).map(|number| Target::new("sites", &format!("s{number}")).unwrap()).collect();
        let start = Instant::now();

        let timed = turns(Duration::from_secs(60), targets).map(|target| (target, start.elapsed().as_secs()));
        let seen: Vec<(Target, u64)> = timed.take(1200).collect().await;

        assert_eq!(seen[..600].iter().map(|(target, _)| target).collect::<HashSet<_>>().len(), 600);
        assert!(
            seen[..600].iter().zip(&seen[600..]).all(|(first, again)| first.0 == again.0 && first.1 + 60 == again.1)
        );
        assert!((0..60).all(|second| seen.iter().filter(|(_, at)| *at == second).count() < 30));
    }

    #[tokio::test(start_paused = true)]
    async fn a_site_whose_copy_comes_to_differ_is_swept_within_three_seconds_and_again_every_two() {
        for listed_after in (0..2000).step_by(125).map(Duration::from_millis) {
            let listed_at = Instant::now() + listed_after;
            let targets = || Vec::from_iter(Target::new("sites", "acme").ok().filter(|_| Instant::now() >= listed_at));

            let seen: Vec<_> = turns(WHILE_COPY_DIFFERS, targets).map(|_| listed_at.elapsed()).take(2).collect().await;

            assert!(seen[0] < Duration::from_secs(3) && seen[1] - seen[0] == Duration::from_secs(2), "{seen:?}");
        }
    }
}
