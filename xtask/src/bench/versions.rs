//! What versions cost: the room that small edits take, and the day on which a fleet's stored copies are first found.

use std::{path::Path, time::Instant};

use serde_json::Value;
use testbed::{CommandOutput, PATIENCE, Worker, ms, revision, until};

use super::{
    Bench, Cost, MB,
    bystander::{Bystander, against_calm},
    catalogue::catalogue,
    fixture::{Group, VERSIONS},
    pods::PodKind,
    report::Row,
};
use crate::MIB;

const EDITS: usize = 40;
/// The size of deco's own storefront template, minified.
const STOREFRONT: usize = 45_000;
const STORED_COPY: usize = 100_000;
/// On day one, one pod in this many has other content than its stored copy, and would be the one to be written to.
const STALE_ONE_IN: usize = 10;
const REQUESTS_PER_PUBLISH: f64 = 3.0;

impl Bench {
    pub(super) async fn room_for_versions(&mut self) {
        let _worker = self.fixture.worker("").await;
        let mut sites = vec![("a storefront".to_owned(), catalogue(STOREFRONT)), ("a site".into(), catalogue(2 * MB))];
        if let Some(folder) = &self.args.blocks {
            sites.push((folder.display().to_string(), self.read_blocks(folder).await));
        }
        for (index, (what, blocks)) in sites.into_iter().enumerate() {
            let kilobytes = blocks.to_string().len() / 1000;
            let (published, stored) = self.edit(&format!("versioned{index}"), blocks).await;
            let row = Row::new(format!("{EDITS} one-block edits of {what} of {kilobytes} KB, as versions"), &[])
                .with("in the store, with the first version and the log, KB", stored / 1000.0)
                .at_most("share of the bytes published, %", stored / published * 100.0, 5.0);
            self.add(row);
        }
    }

    /// The content that `decocast publish` makes of a folder.
    pub(super) async fn read_blocks(&self, folder: &Path) -> Value {
        let stack = &self.fixture.stack;
        let target = self.fixture.group("read", 1, 1, PodKind::Prompt).await.sites[0].target();
        let mut publish = stack.command(&format!("publish {target} --guard off --wait"));
        CommandOutput::of(publish.arg(std::path::absolute(folder).unwrap()), b"").await.exits(0);
        stack.cli(&format!("get {target}")).await.exits(0).json()
    }

    /// Gives the bytes of the edits, and the bytes by which they and the site's stored copy have grown the store.
    async fn edit(&self, name: &str, mut blocks: Value) -> (f64, f64) {
        let (stack, before) = (&self.fixture.stack, self.bytes_of_versions().await);
        let group = self.fixture.group_storing(name, 1, 1, PodKind::Prompt, |_| blocks.to_string()).await;
        let (site, mut random, mut contents) = (&group.sites[0], fastrand::Rng::with_seed(1), Vec::new());
        let objects = blocks.as_object().unwrap().iter().filter(|(_, block)| block.is_object());
        let ids: Vec<String> = objects.map(|(id, _)| id.clone()).collect();
        for _ in 0..EDITS {
            let title: String = (0..40).map(|at| if at % 6 == 5 { ' ' } else { random.lowercase() }).collect();
            blocks[random.choice(&ids).unwrap()]["title"] = title.into();
            let content = blocks.to_string();
            stack.delivered(stack.publish_object(site, &content).await).await;
            contents.push(content);
        }
        let stored = self.bytes_of_versions().await - before;

        // Without the events' objects, only the store of versions has these contents.
        stack.js("STREAM.PURGE.OBJ_decocast-content", Value::Null).await;
        for content in &contents {
            let got = stack.cli(&format!("get {} rev:{}", site.target(), revision(content.as_bytes()))).await.exits(0);
            assert!(got.out.trim_end() == content, "a version of {name} does not come back as it was published");
        }
        (contents.iter().map(String::len).sum::<usize>() as f64, stored)
    }

    /// Waits until every version is saved. The server counts each message with its subject and headers.
    async fn bytes_of_versions(&self) -> f64 {
        let stack = &self.fixture.stack;
        stack.until_versions_are_saved().await;
        stack.js(&format!("STREAM.INFO.{VERSIONS}"), Value::Null).await["state"]["bytes"].as_f64().unwrap_or(0.0)
    }

    /// A worker starts in a cluster whose Decofiles no worker has seen. The calm samples come from before and after.
    pub(super) async fn day_one(&mut self) {
        let (fixture, sites, span) = (&self.fixture, self.pick(200, 10_000), self.span(60));
        // The default interval at 10,000 pods, and as many questions a second with fewer.
        let flags = format!("--sweep {}ms", 6 * sites);
        let site = fixture.group("beside-day-one", 1, 3, PodKind::Prompt).await;
        let (worker, healthy) = (fixture.worker(&flags).await, Bystander::new(fixture, &site));
        let mut calm = healthy.sample_once_warm(span / 2).await;
        worker.stop().await;
        let fleet = self.unseen_fleet(sites).await;

        let (start, mut command) = (Instant::now(), fixture.stack.command(&format!("run --cluster eks {flags}")));
        let worker = Worker::start(&mut command).await;
        healthy.sample(ms(1)).await;
        let (mut troubled, mut rates, mut requests) = (Vec::new(), Vec::new(), 0.0);
        let (mut recorded, mut advanced) = (0, Instant::now());
        while recorded <= sites {
            let (before, begun) = (Cost::of(&worker).await.kubernetes, Instant::now());
            let samples = healthy.sample(ms(2000)).await;
            let now = fixture.recorded().await;
            let publishes = (samples.len() / site.pods.len()) as f64;
            let made = Cost::of(&worker).await.kubernetes - before - publishes * REQUESTS_PER_PUBLISH;
            rates.push(made / begun.elapsed().as_secs_f64());
            requests += made;
            troubled.extend(samples);
            if std::mem::replace(&mut recorded, now) < now {
                advanced = Instant::now();
            }
            assert!(advanced.elapsed() < PATIENCE, "only {recorded} of {sites} sites are recorded");
        }
        let took = start.elapsed();

        // A stale pod that has been noticed is one that the worker has decided not to write to.
        let (stale, mut noticed) = (sites.div_ceil(STALE_ONE_IN) as f64, 0.0);
        while noticed < stale {
            let more = async || worker.metric("decocast_stale_pods").await.filter(|now| *now > noticed);
            noticed = until("more stale pods are noticed", more).await;
        }
        calm.extend(healthy.sample(span / 2).await);
        let written = fixture.pods.inspect(fleet.pods).await.iter().filter(|received| received.swap.is_some()).count();
        assert_eq!((written, noticed), (0, stale), "pods that were written to, and pods that are called stale");

        let row = against_calm(format!("50 KB while {sites} stored copies of 100 KB are found"), calm, troubled, 2.0)
            .with("all are recorded after, s", took.as_secs_f64())
            .at_most("pods written to", written as f64, 0.0)
            .at_most("worker peak memory, MiB", worker.memory("VmHWM") as f64 / MIB, 512.0)
            .with("Kubernetes requests per Decofile", requests / sites as f64)
            .at_most("Kubernetes requests a second, at the peak", rates.into_iter().fold(0.0, f64::max), 300.0);
        self.add(row);
    }

    /// Each site has a stored copy of its own, and one pod.
    async fn unseen_fleet(&self, sites: usize) -> Group {
        let template = catalogue(STORED_COPY).to_string();
        let stored = |index: usize| template.replacen("Summer sale", &format!("Shop {index}"), 1);
        let fleet = self.fixture.group_storing("unseen", sites, 1, PodKind::Prompt, stored).await;
        for (index, pod) in fleet.pods.clone().enumerate().filter(|(index, _)| index % STALE_ONE_IN != 0) {
            self.fixture.pods.boot(pod, stored(index)).await;
        }
        fleet
    }
}
