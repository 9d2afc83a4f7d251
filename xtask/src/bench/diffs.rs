//! What a diff costs when its content is hard: a long key over many changes, or deep nesting.

use futures::future::join_all;
use testbed::{
    Site, get,
    process::{Process, cpu_seconds_of_children},
    sized,
};

use super::{Bench, MB, report::Row};
use crate::MIB;

/// The path of each of 1,000 changes has a key of 0.5 MB.
fn under_a_long_key(first: usize) -> String {
    let items: Vec<usize> = (first..first + 1000).collect();
    format!(r#"{{"block":{{"{}":{items:?}}}}}"#, "k".repeat(MB / 2))
}

/// An ordinary site of 4 MB, which begins this many levels down.
fn nested(levels: usize, n: u64) -> String {
    format!("{}{}{}", r#"{"a":"#.repeat(levels), sized(n, 4 * MB), "}".repeat(levels))
}

impl Bench {
    pub(super) async fn hard_diffs(&mut self) {
        let (stack, worker) = (&self.fixture.stack, self.fixture.worker("--guard off --sweep 0").await);
        let contents = [0, 1000].map(under_a_long_key);
        let allowed = 3.0 * contents.iter().map(String::len).sum::<usize>() as f64 / MIB + 64.0;
        let mut sites = Vec::new();
        for index in 0..4 {
            sites.push(self.site_with(&format!("long-key{index}"), &contents).await);
        }
        let console = stack.console("").await;
        let pages = sites.iter().map(async |(site, sequence)| {
            let (status, page) =
                get(&format!("{}/sites/{}/publishes/{sequence}", console.url, site.target())).await.unwrap();
            assert!(status == 200 && page.contains("kkkk"), "{status}");
        });
        join_all(pages).await;
        let long_key = Row::new("diffs of 0.5 MB, with a long key over 1,000 changed items", &[])
            .at_most("the console's peak for four pages at once, MiB", console.memory("VmHWM") as f64 / MIB, 256.0)
            .at_most("the command's peak, MiB", self.cost_of_diff(&sites[0].0).await.1, allowed.floor());

        let mut costs = Vec::new();
        for levels in [2, 250] {
            let (site, _) = self.site_with(&format!("nested{levels}"), &[1, 2].map(|n| nested(levels, n))).await;
            costs.push(self.cost_of_diff(&site).await);
        }
        let deep = Row::new("a diff of 4 MB, 250 levels deep", &[])
            .at_most("CPU, times that of 2 levels", costs[1].0 / costs[0].0, 2.0)
            .at_most("the command's peak, MiB", costs[1].1, (24.0 * MB as f64 / MIB + 64.0).floor());
        worker.stop().await;
        self.add(long_key);
        self.add(deep);
    }

    /// A site that has had both contents, and the sequence of the second.
    async fn site_with(&self, name: &str, contents: &[String; 2]) -> (Site, u64) {
        let (stack, mut sequence) = (&self.fixture.stack, 0);
        let site = stack.site(name).await;
        for content in contents {
            sequence = stack.publish_object(&site, content).await;
            stack.delivered(sequence).await;
        }
        (site, sequence)
    }

    /// The CPU of several runs of `decocast diff`, and their peak memory in MiB.
    async fn cost_of_diff(&self, site: &Site) -> (f64, f64) {
        let (before, mut peak) = (cpu_seconds_of_children(), 0);
        for _ in 0..self.pick(2, 10) {
            let mut diff = Process::spawn(&mut self.fixture.stack.command(&format!("diff {}", site.target())));
            peak = peak.max(diff.peak_memory().await);
            assert!(diff.exit_code().await != Some(2) && diff.log().contains("1 changed"), "{}", diff.log());
        }
        (cpu_seconds_of_children() - before, peak as f64 / MIB)
    }
}
