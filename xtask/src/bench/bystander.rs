//! How a healthy site fares while others are in trouble. Each row is calm, then troubled, then calm again.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use testbed::{Site, eventually, ms};

use super::{
    Bench, MB,
    fixture::{Contender, Fixture, Group, millis_between},
    pods::PodKind,
    report::{Row, Timing},
};
use crate::MIB;

/// A site and those of its pods that are healthy.
pub(super) struct Bystander<'a> {
    pub fixture: &'a Fixture,
    pub site: &'a Site,
    pub pods: Range<usize>,
    pub size: usize,
}

impl<'a> Bystander<'a> {
    pub fn new(fixture: &'a Fixture, group: &'a Group) -> Self {
        Self { fixture, site: &group.sites[0], pods: group.pods.clone(), size: 50_000 }
    }

    /// Publishes again and again, and gives the milliseconds from each event being stored to each pod having it.
    pub async fn sample(&self, span: Duration) -> Vec<f64> {
        let (fixture, start, mut samples) = (self.fixture, Instant::now(), Vec::new());
        while start.elapsed() < span {
            let event = fixture.event(Contender::Worker, self.size).await;
            let sequence = fixture.store(Contender::Worker, [self.site].into_iter(), &event).await;
            tokio::time::sleep(ms(50)).await;
            let served = fixture.until_served(self.pods.clone(), &event).await;
            let stored = fixture.stored_at(Contender::Worker, sequence).await;
            samples.extend(served.iter().map(|received| millis_between(stored, received.at.unwrap())));
        }
        samples
    }

    /// The same for a new worker, whose first publish opens its connections and would pass for the calm p99.
    pub async fn sample_once_warm(&self, span: Duration) -> Vec<f64> {
        self.sample(ms(200)).await;
        self.sample(span).await
    }
}

pub(super) fn against_calm(work: String, calm: Vec<f64>, troubled: Vec<f64>, most: f64) -> Row {
    let timings = [Timing::new("calm", calm), Timing::new("troubled", troubled)];
    Row::new(work, &timings).at_most("p99, times that of the calm run", timings[1].p99 / timings[0].p99, most)
}

impl Bench {
    pub(super) fn span(&self, full: usize) -> Duration {
        Duration::from_secs(self.pick(4, full) as u64)
    }

    /// Ends the trouble with a new publish, since retries may be far off by now. The guard refuses a much smaller one.
    async fn heal(&self, group: &Group) {
        self.fixture.pods.set(group.pods.clone(), PodKind::Prompt).await;
        let event = self.fixture.event(Contender::Worker, 10_000).await;
        self.fixture.store(Contender::Worker, group.sites.iter(), &event).await;
        self.fixture.until_drained().await;
    }

    /// The troubled stretch spans whole waves of deferred retries.
    pub(super) async fn beside_deferred_sites(&mut self, many: &Group) {
        let (fixture, span) = (&self.fixture, self.span(60));
        let site = fixture.group("isolated", 1, 16, PodKind::Prompt).await;
        let worker = fixture.worker("").await;
        let hung = site.pods.start..site.pods.start + 1;
        let healthy = Bystander { pods: hung.end..site.pods.end, ..Bystander::new(fixture, &site) };
        let mut calm = healthy.sample_once_warm(span / 2).await;

        fixture.pods.set(hung.clone(), PodKind::Hung).await;
        fixture.pods.set(many.pods.clone(), PodKind::RateLimited).await;
        fixture.store(Contender::Worker, many.sites.iter(), &fixture.event(Contender::Worker, 10_000).await).await;
        let deferred = r#"decocast_events_total{outcome="deferred",reason="RateLimited"}"#;
        eventually("all are deferred", async || worker.metric(deferred).await >= Some(many.sites.len() as f64)).await;
        let limited = async || worker.metric(r#"decocast_rate_limited_total{source="pod"}"#).await.unwrap();
        let before = limited().await;
        let troubled = healthy.sample(span).await;
        let retries = (limited().await - before) / 3.0;

        if !self.args.quick {
            fixture.pods.set(hung, PodKind::Prompt).await;
            fixture.pods.set(many.pods.clone(), PodKind::Prompt).await;
            fixture.until_drained().await;
            calm.extend(healthy.sample(span / 2).await);
        }
        let work = format!("50 KB to the healthy pods, with 1 of 16 hung and {} sites deferred", many.sites.len());
        self.add(against_calm(work, calm, troubled, 1.5).with("deferred retries meanwhile", retries));
    }

    /// The troubled stretch begins once every pod has had its first request, and spans their time-outs and retries.
    pub(super) async fn beside_hung_sites(&mut self, many: &Group) {
        let (fixture, span) = (&self.fixture, self.span(80));
        let site = fixture.group("beside-hung", 1, 3, PodKind::Prompt).await;
        let (_worker, healthy) = (fixture.worker("").await, Bystander::new(fixture, &site));
        let mut calm = healthy.sample_once_warm(span / 2).await;

        fixture.pods.set(many.pods.clone(), PodKind::Hung).await;
        fixture.store(Contender::Worker, many.sites.iter(), &fixture.event(Contender::Worker, 10_000).await).await;
        let behind_them = healthy.sample(ms(1)).await[0];
        let mut unasked = vec![true; many.pods.len()];
        let all_are_asked = async || {
            let received = fixture.pods.inspect(many.pods.clone()).await;
            unasked.iter_mut().zip(received).for_each(|(unasked, received)| *unasked &= received.requests == 0);
            !unasked.contains(&true)
        };
        eventually("every pod hangs", all_are_asked).await;
        let troubled = healthy.sample(span).await;

        if !self.args.quick {
            self.heal(many).await;
            calm.extend(healthy.sample(span / 2).await);
        }
        let row = against_calm(format!("50 KB beside {} sites whose pods hang", many.sites.len()), calm, troubled, 2.0);
        self.add(row.with("a publish stored right behind all of theirs, ms", behind_them));
    }

    pub(super) async fn beside_stalled_sites(&mut self) {
        let fixture = &self.fixture;
        let stalled = fixture.group("stalled", 24, 1, PodKind::Stalled).await;
        let site = fixture.group("beside-stalled", 1, 3, PodKind::Prompt).await;
        let worker = fixture.worker("").await;
        fixture.store(Contender::Worker, stalled.sites.iter(), &fixture.event(Contender::Worker, 20 * MB).await).await;
        let healthy = Bystander { size: 2 * MB, ..Bystander::new(fixture, &site) };
        let timings = [Timing::new("troubled", healthy.sample(self.span(45)).await)];
        let row =
            Row::new("2 MB beside 24 stalled sites of 20 MB", &timings).at_most("p99, ms", timings[0].p99, 1000.0);
        let row = row.at_most("worker peak memory, MiB", worker.memory("VmHWM") as f64 / MIB, 640.0);
        self.add(row);
    }

    /// The busy site has one publisher, which sends its next event as soon as NATS has stored the last.
    pub(super) async fn beside_a_busy_site(&mut self) {
        let (fixture, span) = (&self.fixture, self.span(30));
        let busy = fixture.group("busy", 1, 3, PodKind::Prompt).await;
        let site = fixture.group("beside-busy", 1, 3, PodKind::Prompt).await;
        let (_worker, healthy) = (fixture.worker("").await, Bystander::new(fixture, &site));
        let mut calm = healthy.sample_once_warm(span / 2).await;

        let flood = async |to: Contender| {
            let publish = async |()| {
                let event = fixture.event(to, 10_000).await;
                fixture.store(to, busy.sites.iter(), &event).await;
                event
            };
            let flood = stream::repeat(()).take_until(tokio::time::sleep(span)).then(publish);
            flood.fold((0, None), async |(count, _), event| (count + 1, Some(event))).await
        };
        let start = Instant::now();
        let (troubled, (events, last)) = tokio::join!(healthy.sample(span), flood(Contender::Worker));
        let ended = start.elapsed();
        fixture.until_served(busy.pods.clone(), &last.unwrap()).await;
        let lag = start.elapsed() - ended;

        fixture.until_drained().await;
        calm.extend(healthy.sample(span / 2).await);

        // The same flood into a stream that nobody reads shows what the publisher and NATS alone cost this machine.
        drop(fixture.baseline(Contender::Floor, "").await);
        let (beside_unread, _) = tokio::join!(healthy.sample(span), flood(Contender::Floor));
        let timings =
            [Timing::new("calm", calm), Timing::new("troubled", troubled), Timing::new("unread flood", beside_unread)];
        let row = Row::new("50 KB beside a site that publishes as fast as it can", &timings)
            .with("p99, times that of the calm run", timings[1].p99 / timings[0].p99)
            .at_most("p99, times that beside the unread flood", timings[1].p99 / timings[2].p99, 1.5);
        let row = row.with("its events of 10 KB a second", f64::from(events) / span.as_secs_f64());
        self.add(row.with("its last is live after, ms", lag.as_secs_f64() * 1000.0));
    }
}
