//! The last day's final results in numbers, for the chart. Its size does not grow with their number.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    domain::time::Millis,
    wire::proto::{Outcome, ResultEvent},
};

pub const PERIOD: Duration = Duration::from_secs(1800);
pub const PERIODS: i64 = 48;
/// Each class of latencies ends this much higher than the one before, which bounds the error of a quantile.
const CLASS_GROWTH: f64 = 1.05;

#[derive(Clone, Default)]
pub struct Tally {
    pub delivered: u64,
    pub superseded: u64,
    pub dead_lettered: u64,
    /// How many publishes were delivered within each class of latencies.
    latencies: BTreeMap<i32, u64>,
}

#[derive(Default)]
pub struct Tallies(BTreeMap<i64, Tally>);

fn period_of(time: Millis) -> i64 {
    time.0.div_euclid(PERIOD.as_millis() as i64)
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.delivered + self.superseded + self.dead_lettered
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
    /// A replay is no publish, and is left out.
    pub fn add(&mut self, result: &ResultEvent, stored_at: Millis) {
        if result.replay > 0 || !result.is_final() {
            return;
        }
        let tally = self.0.entry(period_of(stored_at)).or_default();
        match (result.outcome(), result.published_at) {
            (Outcome::Delivered, published_at) => {
                let millis = published_at.map_or(1, |at| stored_at.since(at.into()).as_millis().max(1));
                tally.delivered += 1;
                *tally.latencies.entry((millis as f64).log(CLASS_GROWTH).round() as i32).or_default() += 1;
            }
            (Outcome::DeadLettered, _) => tally.dead_lettered += 1,
            _ => tally.superseded += 1,
        }
        if self.0.len() as i64 > PERIODS {
            self.0.pop_first();
        }
    }

    /// Each period's start and tally, the oldest first.
    pub fn last_day(&self, now: Millis) -> Vec<(Millis, Tally)> {
        let periods = period_of(now) - PERIODS + 1..=period_of(now);
        periods
            .map(|period| {
                (Millis(period * PERIOD.as_millis() as i64), self.0.get(&period).cloned().unwrap_or_default())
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
        let mut add = |outcome: Outcome, replay, took: i64, at: Millis| {
            let published_at = Some(Millis(at.0 - took).into());
            tallies.add(&ResultEvent { outcome: outcome.into(), replay, published_at, ..Default::default() }, at);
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
}
