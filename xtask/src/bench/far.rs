//! A worker and the commands in another region than NATS.

use std::time::Instant;

use futures::StreamExt;
use testbed::{CommandOutput, Link, PATIENCE, ms, process, sized, text};

use super::{
    Bench, MB,
    catalogue::catalogue,
    fixture::{Contender, millis_between},
    pods::PodKind,
    report::{Row, Timing},
};

const BYTES_PER_SECOND: f64 = 2.5e6;
const ROUND_TRIP_MS: u64 = 150;

impl Bench {
    /// The same publishes go to a worker next to NATS and to one far from it, so that the difference is the link's.
    pub(super) async fn round_trips_to_a_pod(&mut self) {
        let (fixture, stack) = (&self.fixture, &self.fixture.stack);
        let link = Link::start(&stack.nats[0], ms(ROUND_TRIP_MS), 1e9).await;
        let mut rows = Vec::new();
        for (what, size) in [("10 KB, inline", 10_000), ("300 KB, as an object", 300_000)] {
            let (group, mut timings) =
                (fixture.group(&format!("trips{size}"), 1, 1, PodKind::Prompt).await, Vec::new());
            for (place, url) in [("near", stack.nats_url()), ("far", link.url.clone())] {
                let (worker, mut samples) = (fixture.worker(&format!("--nats {url}")).await, Vec::new());
                for round in 0..self.pick(3, 11) {
                    stack.file("site.json", sized((100 * timings.len() + round + 1) as u64, size));
                    let publish = format!("publish {} site.json --wait -o json", group.sites[0].target());
                    let result = stack.cli(&publish).await.exits(0).json()["results"][0].take();
                    let stored = fixture.stored_at(Contender::Worker, text(&result["sequence"]).parse().unwrap()).await;
                    let at = fixture.pods.inspect(group.pods.clone()).await[0].at.unwrap();
                    samples.push(millis_between(stored, at));
                    // The delivery ends after its result, and the next must not find the lease still held.
                    stack.at_rest().await;
                }
                timings.push(Timing::new(place, samples));
                worker.stop().await;
            }
            let round_trips = (timings[1].median - timings[0].median) / ROUND_TRIP_MS as f64;
            let row = Row::new(format!("a publish of {what}, from NATS to its pod"), &timings)
                .with("the link's share of its time, in round trips", round_trips)
                .at_most("the same in whole crossings of the link", (round_trips * 2.0).round() / 2.0, 2.5);
            rows.push(row);
        }
        rows.into_iter().for_each(|row| self.add(row));
    }

    pub(super) async fn objects_over_a_narrow_link(&mut self) {
        let (fixture, stack, objects) = (&self.fixture, &self.fixture.stack, self.pick(12, 20));
        let large = fixture.group("far-large", objects, 1, PodKind::Prompt).await;
        let small = fixture.group("far-small", 1, 1, PodKind::Prompt).await;
        let link = Link::start(&stack.nats[0], ms(ROUND_TRIP_MS), BYTES_PER_SECOND).await;
        let worker = fixture.worker(&format!("--nats {}", link.url)).await;
        stack.until_versions_are_saved().await;
        let (event, mut waits) = (fixture.event(Contender::Worker, 4 * MB).await, Vec::new());

        // Each download deletes its consumer once it has the last chunk.
        let ends = stack.client.subscribe("$JS.API.CONSUMER.DELETE.OBJ_decocast-content.*").await.unwrap();
        let downloaded = tokio::spawn(async move {
            ends.take(objects).count().await;
            jiff::Timestamp::now()
        });
        let first = fixture.store(Contender::Worker, large.sites.iter(), &event).await;
        let (mut served, start) = (None, Instant::now());
        while served.is_none() {
            assert!(start.elapsed() < 2 * PATIENCE, "the objects are not delivered");
            tokio::time::sleep(ms(1500)).await;
            let beside = fixture.event(Contender::Worker, 10_000).await;
            let sequence = fixture.store(Contender::Worker, small.sites.iter(), &beside).await;
            let at = fixture.until_served(small.pods.clone(), &beside).await[0].at.unwrap();
            waits.push(millis_between(fixture.stored_at(Contender::Worker, sequence).await, at));
            let received = fixture.pods.inspect(large.pods.clone()).await;
            let have_it = received.iter().all(|received| received.swap.as_ref() == Some(&event.swap));
            served = received.iter().filter_map(|received| received.at).max().filter(|_| have_it);
        }

        let (stored, link_time) =
            (fixture.stored_at(Contender::Worker, first).await, (objects * 4 * MB) as f64 / BYTES_PER_SECOND * 1000.0);
        let retries = stack.results(|result| result["outcome"] == "OUTCOME_RETRYING").await.len();
        let timings = [Timing::new("10 KB beside", waits)];
        let row = Row::new(format!("{objects} objects of 4 MB, over 2.5 MB/s and 150 ms"), &timings)
            .at_most("times the link's time", millis_between(stored, served.unwrap()) / link_time, 1.2)
            .with(
                "the same until the last download ends",
                millis_between(stored, downloaded.await.unwrap()) / link_time,
            )
            .at_most("retries", retries as f64, 0.0)
            .at_most("p99 of a small publish meanwhile, ms", timings[0].p99, 2000.0);
        self.add(row);
        worker.stop().await;
    }

    pub(super) async fn commands_far_from_nats(&mut self) {
        let (fixture, stack, publishes) = (&self.fixture, &self.fixture.stack, self.pick(100, 2000));
        let group = fixture.group("far-history", 1, 1, PodKind::Prompt).await;
        let (_worker, site) = (fixture.worker("--guard off").await, &group.sites[0]);
        for n in 0..publishes {
            stack.delivered(stack.publish(site, n as u64 + 1).await).await;
        }
        let large = catalogue(4 * MB).to_string();
        for title in ["One", "Two", "Three"] {
            stack.file("site.json", large.replacen("Summer sale", title, 1));
            stack.cli(&format!("publish {} site.json --wait", site.target())).await.exits(0);
        }
        fixture.until_drained().await;
        stack.until_versions_are_saved().await;
        let link = Link::start(&stack.nats[0], ms(300), 1e9).await;

        stack.cli(&format!("rollback {} --yes --nats {}", site.target(), link.url)).await.exits(0);
        let mut row = Row::new(format!("a site of 4 MB, after {publishes} publishes"), &[]).at_most(
            "round trips of `rollback`",
            link.take_round_trips() as f64,
            25.0,
        );
        fixture.until_drained().await;
        let mut script = stack.deno(process::root(), &format!("tests/deno/count_requests.ts {}", site.target()));
        let counted = CommandOutput::of(&mut script, b"").await.exits(0).json();
        for call in ["diff", "history", "rollback"] {
            row = row.at_most(format!("requests of the client's `{call}`"), counted[call].as_f64().unwrap(), 20.0);
        }

        let start = Instant::now();
        stack.cli(&format!("doctor --nats {}", link.url)).await.exits(0);
        let took = start.elapsed().as_secs_f64();
        let doctor = Row::new("`doctor` at 300 ms", &[]).with("round trips", link.take_round_trips() as f64);
        self.add(row);
        self.add(doctor.at_most("time, s", took, 5.0));
    }
}
