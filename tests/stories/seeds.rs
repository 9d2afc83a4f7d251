//! Which stories a run plays, and the seed of each.

use std::{cell::RefCell, ops::Range};

use futures::{StreamExt, stream};

/// After this many failures, no further story begins.
const MOST_FAILURES: usize = 10;

pub struct Seeds {
    pub seed: u64,
    pub only: Option<u64>,
    numbers: Range<u64>,
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

impl Seeds {
    /// This many stories, unless `STORIES_ONLY` names one.
    pub fn choose(stories: u64) -> Self {
        let (seed, only) = (setting("STORIES_SEED").unwrap_or(1), setting("STORIES_ONLY"));
        Self { seed, only, numbers: only.map_or(0..stories, |only| only..only + 1) }
    }

    pub fn count(&self) -> usize {
        self.numbers.clone().count()
    }

    pub fn of(&self, number: u64) -> u64 {
        fastrand::Rng::with_seed(self.seed).u64(..) ^ number
    }

    /// Prints the report of each story that fails, and gives their numbers.
    pub async fn play_each(&self, at_once: usize, play: impl AsyncFn(u64) -> Result<(), String>) -> Vec<u64> {
        let failed = RefCell::new(Vec::new());
        let tell = async |number: u64| {
            if failed.borrow().len() < MOST_FAILURES
                && let Err(report) = play(number).await
            {
                eprintln!("=== STORIES_SEED={} STORIES_ONLY={number}, {report}", self.seed);
                failed.borrow_mut().push(number);
            }
        };
        stream::iter(self.numbers.clone()).for_each_concurrent(at_once, &tell).await;
        failed.take()
    }
}
