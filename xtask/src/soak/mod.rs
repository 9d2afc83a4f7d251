//! Three workers on a three-node NATS cluster, under rounds of random faults. The guarantees are checked after each.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use clap::ValueEnum;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{stack::is_final, *};

const FLAGS: &str = "--replicas 3 --ack-wait 3s --request-timeout 2s --kube-timeout 2s --log-level info";
const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Fault {
    KillWorker,
    FreezeWorker,
    RollWorker,
    KillNatsLeader,
    RestartNats,
    DeleteConsumer,
    ApiServer,
    PodRefuses,
    PodHangs,
    PodLandsLate,
    PodRestarts,
    DecofileMovesOn,
}

struct Soak {
    random: fastrand::Rng,
    nats: Vec<Nats>,
    proxy: KubeProxy,
    flags: String,
    workers: Vec<Worker>,
}

pub async fn run(duration: Duration, seed: u64) {
    println!("seed {seed}");
    memory_stays_within_the_budget().await;
    let mut stack = Stack::on(Api::shared().await, Nats::three().await).await;
    let proxy = KubeProxy::start(&stack).await;
    let flags = format!("{FLAGS} --nats {} {}", stack.nats_url(), proxy.flag());
    let mut soak = Soak {
        random: fastrand::Rng::with_seed(seed),
        nats: std::mem::take(&mut stack.nats),
        proxy,
        flags,
        workers: Vec::new(),
    };
    for _ in 0..3 {
        soak.workers.push(stack.worker(&soak.flags).await);
    }
    let shops = Shops::open(&stack, 8, 3, || PodSpec::behavior(Behavior::Slow(ms(20)))).await;
    let (start, mut finished, mut tally, mut events) = (Instant::now(), HashSet::new(), BTreeMap::new(), 0);

    println!("{:>6} {:>7}  {:<18} faults", "time", "events", "worker RSS, MiB");
    while start.elapsed() < duration {
        let faults: Vec<Fault> = (0..3).map(|_| *soak.random.choice(Fault::value_variants()).unwrap()).collect();
        let wipe = soak.random.u8(..20) == 0;
        if wipe {
            soak.nats.iter_mut().for_each(Nats::wipe);
            futures::future::join_all(soak.nats.iter_mut().map(Nats::resume)).await;
            stack.forget_results().await;
            finished.clear();
        }
        let all = async {
            for fault in &faults {
                soak.cause(*fault, &stack, &shops).await;
            }
        };
        shops.during(&stack, ms(150), all).await;
        if faults.contains(&Fault::DecofileMovesOn) {
            shops.round(&stack).await;
        }
        shops.converge().await;
        shops.verify(&stack, faults.iter().filter(|it| **it == Fault::FreezeWorker).count()).await;
        for result in stack.take_results().await.iter().filter(|result| is_final(result)) {
            assert!(finished.insert(result["sequence"].clone()), "a second final result: {result}");
            assert_ne!(result["outcome"], "OUTCOME_DEAD_LETTERED", "{result}");
        }

        events += shops.published();
        shops.forget();
        shops.pods().for_each(|pod| pod.log(pod::Log::keep_last));
        let names: Vec<String> =
            wipe.then(|| "WipeNats".into()).into_iter().chain(faults.iter().map(|it| format!("{it:?}"))).collect();
        names.iter().for_each(|name| *tally.entry(name.clone()).or_insert(0) += 1);
        let memory: Vec<String> =
            soak.workers.iter().map(|worker| format!("{:5.1}", worker.memory("VmRSS") as f64 / MIB as f64)).collect();
        println!("{:>5}s {events:>7}  {:<18} {}", start.elapsed().as_secs(), memory.join(" "), names.join(", "));
    }
    println!(
        "every guarantee held for {events} events under {} faults (seed {seed}): {tally:?}",
        tally.values().sum::<u32>()
    );
}

impl Soak {
    async fn cause(&mut self, fault: Fault, stack: &Stack, shops: &Shops) {
        let (worker, shop) = (self.random.usize(..3), &shops.shops[self.random.usize(..shops.shops.len())]);
        let (pod, lasts, kind) =
            (&shop.pods[self.random.usize(..3)], ms(self.random.u64(300..4500)), self.random.usize(..4));
        let pause = || tokio::time::sleep(lasts);
        shops.more(8).await;
        match fault {
            Fault::KillWorker | Fault::RollWorker => {
                let old = std::mem::replace(&mut self.workers[worker], stack.worker(&self.flags).await);
                if fault == Fault::RollWorker {
                    old.stop().await;
                }
            }
            Fault::FreezeWorker => {
                self.workers[worker].signal(Signal::STOP);
                tokio::time::sleep(lasts + ms(2000)).await;
                self.workers[worker].signal(Signal::CONT);
            }
            Fault::KillNatsLeader => {
                let stream = [stack::STATE, stack::PUBLISH, stack::RESULT][kind % 3];
                let leader = stack.js(&format!("STREAM.INFO.{stream}"), Value::Null).await["cluster"]["leader"].take();
                let at = self.nats.iter().position(|nats| leader == nats.name()).unwrap_or(0);
                self.nats[at].kill();
                pause().await;
                self.nats[at].resume().await;
            }
            Fault::RestartNats => {
                futures::future::join_all(self.nats.iter_mut().map(Nats::stop)).await;
                futures::future::join_all(self.nats.iter_mut().map(Nats::resume)).await;
            }
            Fault::DeleteConsumer => drop(stack.js("CONSUMER.DELETE.DECOCAST_PUBLISH.decocast-eks", Value::Null).await),
            Fault::ApiServer => {
                match [KubeFault::Hang, KubeFault::Status(403), KubeFault::Status(429)].get(kind) {
                    Some(fault) => self.proxy.fail("", fault.clone()),
                    None => self.proxy.down().await,
                }
                pause().await;
                self.proxy.heal();
                if kind == 3 {
                    self.proxy.up().await;
                }
            }
            Fault::PodRefuses | Fault::PodHangs | Fault::PodLandsLate => {
                pod.set(match fault {
                    Fault::PodRefuses => {
                        [Behavior::status(429), Behavior::status(503), Behavior::Reset, Behavior::retry_after("1")]
                            [kind]
                            .clone()
                    }
                    Fault::PodHangs => Behavior::Hang,
                    _ => Behavior::Slow(ms(3000)),
                });
                pause().await;
                pod.set(Behavior::Slow(ms(20)));
            }
            Fault::PodRestarts => pod.restart().await,
            Fault::DecofileMovesOn => {
                shop.site.set_spec(json!({ "inline": { "value": { "deploy": self.random.u32(..) } } })).await
            }
        }
    }
}

async fn memory_stays_within_the_budget() {
    let (stack, worker) = Stack::running("--log-level info").await;
    let mut sites = Vec::new();
    for n in 0..50 {
        let site = stack.site(&format!("large{n}")).await;
        let content = sized(n, 20_000_000);
        let object = stack.upload(content.as_bytes()).await;
        sites.push((
            site.pods(2, || PodSpec::behavior(Behavior::Slow(ms(3000)))).await,
            site,
            object,
            pod::Swap::of(content.as_bytes()),
        ));
    }
    let sequences = futures::future::join_all(
        sites.iter().map(|(_, site, object, _)| stack.send(site, json!({ "object": object }))),
    )
    .await;
    for sequence in sequences {
        stack.delivered(sequence).await;
    }
    assert!(sites.iter().all(|(pods, .., swap)| pods.iter().all(|pod| pod.log(|log| log.swaps == [swap.clone()]))));
    let peak = worker.memory("VmHWM") / MIB;
    println!("50 sites published 20 MB at once: the worker peaked at {peak} MiB, and may take 512 + 128");
    assert!(peak <= 512 + 128);
}
