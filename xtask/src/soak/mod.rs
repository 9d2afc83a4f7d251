//! Three workers on a three-node NATS cluster, under rounds of random faults. The guarantees are checked after each.

mod faults;
mod memory;
mod mistakes;
mod versions;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    panic::AssertUnwindSafe,
    path::Path,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use futures::FutureExt;
use serde_json::{Value, json};
use testbed::{stack::is_final, *};

use self::{
    faults::{Fault, Rig, UNDER_LOAD},
    mistakes::Mistakes,
    versions::Versions,
};
use crate::MIB;

const FLAGS: &str = "--replicas 3 --ack-wait 3s --request-timeout 2s --kube-timeout 2s --sweep 1s --log-level info";

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Repeats an earlier run's choice of faults
    #[arg(long)]
    seed: Option<u64>,
    /// These faults in every round, separated by commas
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
}

struct Soak {
    stack: Stack,
    shops: Shops,
    mistakes: Mistakes,
    rig: Rig,
    nats_url: String,
    /// For the faults that come before and after the load. Adding one of those leaves what a seed does under load.
    second_random: fastrand::Rng,
    /// The sequences that have had a final result.
    finished: HashSet<Value>,
    events: usize,
}

pub async fn run(Args { duration, seed, faults: fixed }: Args) {
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    if fixed.is_empty() {
        memory::stays_within_the_budget().await;
    }
    let evidence = process::root().join(format!("target/soak/{seed}-{}", std::process::id()));
    process::keep_logs_in(&evidence);
    let (mut soak, start, mut tally) = (Soak::start(seed).await, Instant::now(), BTreeMap::new());

    println!("NATS {}", soak.stack.client.server_info().version);
    println!("{:>6} {:>7}  {:<18} faults", "time", "events", "worker RSS, MiB");
    while start.elapsed() < duration {
        let faults = if fixed.is_empty() { soak.choose() } else { fixed.clone() };
        let names: Vec<String> =
            faults.iter().map(|fault| fault.to_possible_value().unwrap().get_name().into()).collect();
        if let Err(panic) = AssertUnwindSafe(soak.round(&faults)).catch_unwind().await {
            soak.keep(&evidence);
            eprintln!(
                "The round that failed had: {}. Logs, streams and pods are in {}",
                names.join(", "),
                evidence.display()
            );
            let choice = if nats::is_newest_chosen() { format!("{}=newest ", nats::CHOICE) } else { String::new() };
            eprintln!("To repeat it: {choice}./dev soak 10m --faults {}", names.join(","));
            drop(soak);
            std::panic::resume_unwind(panic);
        }
        let memory = soak.rig.workers.iter().map(|worker| format!("{:5.1}", worker.memory("VmRSS") as f64 / MIB));
        let memory = memory.collect::<Vec<_>>().join(" ");
        println!("{:>5}s {:>7}  {memory:<18} {}", start.elapsed().as_secs(), soak.events, names.join(", "));
        names.into_iter().for_each(|name| *tally.entry(name).or_insert(0) += 1);
    }
    let faults: u32 = tally.values().sum();
    println!("every guarantee held for {} events under {faults} faults (seed {seed}): {tally:?}", soak.events);
    drop(soak);
    fs::remove_dir_all(evidence).unwrap();
}

impl Soak {
    async fn start(seed: u64) -> Self {
        let mut stack = Stack::on(Api::shared().await, Nats::three().await).await;
        let proxy = KubeProxy::start(&stack).await;
        let nats_url = stack.nats_url();
        let flags = format!("{FLAGS} --nats {nats_url} {}", proxy.flag());
        let (random, nats) = (fastrand::Rng::with_seed(seed), std::mem::take(&mut stack.nats));
        let mut rig = Rig { random, nats, proxy, flags, workers: Vec::new() };
        for _ in 0..3 {
            rig.workers.push(stack.guarding_worker(&rig.flags).await);
        }
        let shops = Shops::open(&stack, 8, 3, || PodSpec::behavior(Behavior::Slow(ms(20)))).await;
        // The pods have booted from this copy. It has a top-level number, so the guard finds no new fault in later ones.
        for shop in &shops.shops {
            shop.site.reconcile(content(0)).await;
        }
        let mistakes = Mistakes::open(&stack).await;
        Self {
            stack,
            shops,
            mistakes,
            rig,
            nats_url,
            second_random: fastrand::Rng::with_seed(!seed),
            finished: HashSet::new(),
            events: 0,
        }
    }

    fn choose(&mut self) -> Vec<Fault> {
        let random = &mut self.rig.random;
        let mut faults: Vec<Fault> =
            (0..3).map(|_| *random.choice(&Fault::value_variants()[..UNDER_LOAD]).unwrap()).collect();
        faults.extend((random.u8(..20) == 0).then_some(Fault::WipeNats));
        for (fault, one_in) in [(Fault::FileWatcher, 2), (Fault::ColdStart, 2), (Fault::RestoreNats, 8)] {
            faults.extend((self.second_random.u8(..one_in) == 0).then_some(fault));
        }
        faults
    }

    async fn round(&mut self, faults: &[Fault]) {
        let Self { stack, shops, mistakes, rig, .. } = self;
        if faults.contains(&Fault::WipeNats) {
            rig.nats.iter_mut().for_each(Nats::wipe);
            rig.start_nats(stack).await;
            stack.forget_results().await;
            self.finished.clear();
            // The other half of the wipes have publishes race the finding of the stored copies.
            if self.second_random.bool() {
                rig.past_nats(Versions { stack, shops, nats: &self.nats_url }.are_only_watched()).await;
            }
        }
        let all = async {
            rig.past_nats(mistakes.publish(stack)).await;
            for fault in faults {
                rig.cause(*fault, stack, shops).await;
            }
            rig.more_publishes(shops).await;
        };
        shops.during(stack, ms(150), all).await;
        rig.past_nats(shops.converge()).await;
        for fault in faults.iter().filter(|fault| matches!(fault, Fault::FileWatcher | Fault::ColdStart)) {
            let pod = self.second_random.choice(shops.pods().collect::<Vec<_>>()).unwrap();
            pod.mount(&content(0));
            if *fault == Fault::ColdStart {
                pod.restart().await;
            }
        }
        self.judge(faults.iter().filter(|fault| **fault == Fault::FreezeWorker).count()).await;
        if faults.contains(&Fault::RestoreNats) {
            self.restore().await;
        }
        self.events += self.shops.published();
        self.shops.forget();
    }

    /// What the backup still had open must send nothing, nor must its versions, and the next publishes must go through.
    async fn restore(&mut self) {
        self.rig.restart_nats(&self.stack, Nats::restore).await;
        self.rig.past_nats(self.stack.at_rest()).await;
        self.versions().are_only_watched().await;
        self.shops.serve_the_newest().await;
        self.events += self.shops.published();
        self.shops.forget();
        self.stack.skip_results().await;
        self.finished.clear();
        self.shops.round(&self.stack).await;
        self.judge(0).await;
    }

    fn versions(&self) -> Versions<'_> {
        Versions { stack: &self.stack, shops: &self.shops, nats: &self.nats_url }
    }

    async fn judge(&mut self, abandoned: usize) {
        self.shops.converge().await;
        self.mistakes.are_stopped(&self.stack).await;
        self.shops.verify(&self.stack, abandoned).await;
        self.versions().are_saved().await;
        for result in self.stack.take_results().await.iter().filter(|result| is_final(result)) {
            assert!(self.finished.insert(result["sequence"].clone()), "a second final result: {result}");
            assert_eq!(result["outcome"] == "OUTCOME_DEAD_LETTERED", self.mistakes.is_about(result), "{result}");
        }
        self.shops.pods().for_each(|pod| pod.log(pod::Log::keep_last));
    }

    /// Puts each server's storage, and what each pod was sent, beside the logs.
    fn keep(&mut self, folder: &Path) {
        self.rig.workers.iter_mut().for_each(|worker| worker.kill());
        for nats in &mut self.rig.nats {
            nats.kill();
            nats.copy_to(&folder.join(nats.name()));
        }
        let pods =
            self.shops.pods().map(|pod| (pod.name.clone(), json!({ "sent": pod.received(), "served": pod.history() })));
        fs::write(folder.join("pods.json"), format!("{:#}", Value::from_iter(pods))).unwrap();
    }
}
