//! The last day's publishes in numbers, for the chart. A publish counts once, with the worst outcome and the longest
//! latency that any cluster had for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    domain::{
        event::{order::Order, reason::Reason},
        time::Millis,
    },
    wire::proto::{Outcome, ResultEvent},
};

pub const PERIOD: Duration = Duration::from_secs(1800);
pub const PERIODS: i64 = 48;
/// Each class of latencies ends this much higher than the one before, which bounds the error of a quantile.
const CLASS_GROWTH: f64 = 1.05;
/// The most publishes that are remembered. A result from a cluster that trails the others by more is left out.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Clone, Default)]
pub struct Tally {
    pub delivered: u64,
    pub superseded: u64,
    pub dead_lettered: u64,
    /// How many publishes were delivered within each class of latencies.
    latencies: BTreeMap<i32, u64>,
}

#[derive(Default)]
pub struct Tallies {
    periods: BTreeMap<i64, Tally>,
    /// The period in which each of the latest publishes is counted, and as what.
    counted: BTreeMap<Order, (i64, Fate)>,
    /// The latest publishes that a hold has kept waiting.
    held: BTreeSet<Order>,
}

/// How a publish is counted. The worst fate compares as the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Superseded,
    /// Holds the class of its latency, unless the publish was meant to wait: under a hold, or for its wave.
    Delivered(Option<i32>),
    DeadLettered,
}

fn period_of(time: Millis) -> i64 {
    time.0.div_euclid(PERIOD.as_millis() as i64)
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.delivered + self.superseded + self.dead_lettered
    }

    fn count(&mut self, fate: Fate, change: i64) {
        let add = |count: &mut u64| *count = count.saturating_add_signed(change);
        match fate {
            Fate::Superseded => add(&mut self.superseded),
            Fate::DeadLettered => add(&mut self.dead_lettered),
            Fate::Delivered(class) => {
                add(&mut self.delivered);
                class.into_iter().for_each(|class| add(self.latencies.entry(class).or_default()));
                self.latencies.retain(|_, count| *count > 0);
            }
        }
    }

    /// The time within which this `share` of the deliveries ended.
    pub fn latency(&self, share: f64) -> Option<Duration> {
        let (wanted, mut seen) = (self.latencies.values().sum::<u64>() as f64 * share, 0);
        let (class, _) = self.latencies.iter().find(|(_, count)| {
            seen += **count;
            seen as f64 >= wanted
        })?;
        Duration::try_from_secs_f64(CLASS_GROWTH.powi(*class) / 1000.0).ok()
    }

    pub fn sum<'a>(tallies: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            sum.delivered += tally.delivered;
            sum.superseded += tally.superseded;
            sum.dead_lettered += tally.dead_lettered;
            tally.latencies.iter().for_each(|(class, count)| *sum.latencies.entry(*class).or_default() += count);
        }
        sum
    }
}

impl Tallies {
    /// Counts a final result. A replay is no publish, and is left out. So is the result of a cluster that lacks the
    /// site.
    pub fn add(&mut self, result: &ResultEvent, stored_at: Millis) {
        let order = result.rank().order;
        let is_forgotten = self.counted.len() >= MOST_REMEMBERED && self.counted.keys().next() > Some(&order);
        if result.reason.parse() == Ok(Reason::Held) && self.held.insert(order) && self.held.len() > MOST_REMEMBERED {
            self.held.pop_first();
        }
        if result.replay > 0 || !result.is_final() || result.outcome() == Outcome::Skipped || is_forgotten {
            return;
        }
        let millis = result.published_at.map_or(1, |at| stored_at.since(at.into()).as_millis().max(1));
        let fate = match result.outcome() {
            Outcome::Delivered if result.wave > 1 || self.held.contains(&order) => Fate::Delivered(None),
            Outcome::Delivered => Fate::Delivered(Some((millis as f64).log(CLASS_GROWTH).round() as i32)),
            Outcome::DeadLettered => Fate::DeadLettered,
            _ => Fate::Superseded,
        };
        let earlier = self.counted.get(&order).copied();
        if let Some((period, earlier)) = earlier {
            self.periods.get_mut(&period).into_iter().for_each(|tally| tally.count(earlier, -1));
        }
        let (period, fate) = (period_of(stored_at), earlier.map_or(fate, |(_, earlier)| fate.max(earlier)));
        self.periods.entry(period).or_default().count(fate, 1);
        self.counted.insert(order, (period, fate));
        if self.counted.len() > MOST_REMEMBERED {
            self.counted.pop_first();
        }
        if self.periods.len() as i64 > PERIODS {
            self.periods.pop_first();
        }
    }

    /// Each period's start and tally, the oldest first.
    pub fn last_day(&self, now: Millis) -> Vec<(Millis, Tally)> {
        let periods = period_of(now) - PERIODS + 1..=period_of(now);
        periods
            .map(|period| {
                (Millis(period * PERIOD.as_millis() as i64), self.periods.get(&period).cloned().unwrap_or_default())
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_of_the_last_days_deliveries_alone() {
        let (mut tallies, now) = (Tallies::default(), Millis(1_000_000_000));
        let mut sequence = 0;
        let mut add = |outcome: Outcome, replay, took: i64, at: Millis| {
            sequence += 1;
            let published_at = Some(Millis(at.0 - took).into());
            tallies.add(
                &ResultEvent { outcome: outcome.into(), sequence, replay, published_at, ..Default::default() },
                at,
            );
        };
        add(Outcome::Delivered, 0, 90_000, Millis(now.0 - 86_400_000));
        (1..=100).for_each(|tens| add(Outcome::Delivered, 0, tens * 10, now));
        for (outcome, replay) in [(Outcome::Delivered, 1), (Outcome::Retrying, 0), (Outcome::DeadLettered, 0)] {
            add(outcome, replay, 90_000, now);
        }
        let day = Tally::sum(tallies.last_day(now).iter().map(|(_, tally)| tally));
        assert_eq!((day.delivered, day.dead_lettered, day.total()), (100, 1, 101));
        for (share, millis) in [(0.5, 500), (0.99, 990)] {
            assert!(day.latency(share).unwrap().as_millis().abs_diff(millis) < millis / 30);
        }
    }

    #[test]
    fn a_skipped_cluster_is_not_counted_and_waiting_for_a_wave_or_a_release_is_no_latency() {
        use Outcome::{Deferred, Delivered, Skipped};
        let (mut tallies, now) = (Tallies::default(), Millis(1_000_000_000));
        for (sequence, outcome, reason, wave, took) in [
            (1, Skipped, "NotInCluster", 0, 1),
            (2, Delivered, "", 1, 100),
            (2, Delivered, "", 2, 90_000),
            (3, Deferred, "Held", 0, 1),
            (3, Delivered, "", 0, 90_000),
        ] {
            let (outcome, reason, published_at) = (outcome.into(), reason.into(), Some(Millis(now.0 - took).into()));
            tallies.add(&ResultEvent { outcome, reason, wave, sequence, published_at, ..Default::default() }, now);
        }
        let day = Tally::sum(tallies.last_day(now).iter().map(|(_, tally)| tally));
        assert_eq!((day.delivered, day.total()), (2, 2));
        assert!(day.latency(0.99).unwrap().as_millis().abs_diff(100) < 5);
    }

    #[test]
    fn a_publish_counts_once_by_its_gravest_and_slowest_cluster() {
        use Outcome::{DeadLettered, Delivered, Superseded};
        let (mut tallies, now) = (Tallies::default(), Millis(1_000_000_000));
        for (sequence, outcome, took) in [
            (1, Delivered, 10),
            (1, Delivered, 1000),
            (2, DeadLettered, 1),
            (2, Delivered, 1),
            (3, Superseded, 1),
            (3, Superseded, 1),
        ] {
            let published_at = Some(Millis(now.0 - took).into());
            tallies.add(&ResultEvent { outcome: outcome.into(), sequence, published_at, ..Default::default() }, now);
        }
        let day = Tally::sum(tallies.last_day(now).iter().map(|(_, tally)| tally));
        assert_eq!((day.delivered, day.dead_lettered, day.superseded), (1, 1, 1));
        assert!(day.latency(0.5).unwrap().as_millis().abs_diff(1000) < 50);
    }
}
