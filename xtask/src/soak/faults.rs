//! The faults, and the servers that they strike.

use std::time::Duration;

use clap::ValueEnum;
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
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
    /// The spec changes, and the operator stores the same content again. That makes no version.
    DecofileMovesOn,
    /// Before the round.
    WipeNats,
    /// A backup is taken under load, and restored after the round.
    RestoreNats,
    /// After the round's last publish, so that only a repair can mend it. The same goes for the next.
    FileWatcher,
    ColdStart,
}

/// The faults that strike while publishes go on, three in each round.
pub const UNDER_LOAD: usize = 12;
const LONGEST_ELECTION: Duration = Duration::from_secs(35);
const LONGEST_PROBE: Duration = Duration::from_secs(10);

pub struct Rig {
    pub random: fastrand::Rng,
    pub nats: Vec<Nats>,
    pub proxy: KubeProxy,
    pub flags: String,
    pub workers: Vec<Worker>,
}

impl Rig {
    /// `meanwhile` is done to each server while all are stopped.
    pub async fn restart_nats(&mut self, stack: &Stack, meanwhile: impl FnMut(&mut Nats)) {
        join_all(self.nats.iter_mut().map(Nats::stop)).await;
        self.nats.iter_mut().for_each(meanwhile);
        self.start_nats(stack).await;
    }

    pub async fn start_nats(&mut self, stack: &Stack) {
        join_all(self.nats.iter_mut().map(Nats::resume)).await;
        self.past_nats(stack.js("INFO", Value::Null)).await;
    }

    pub async fn more_publishes(&mut self, shops: &Shops) {
        self.past_nats(shops.more(8)).await;
    }

    /// Awaits `work`. No client can mend a cluster that is not [whole](Nats::is_whole), so the rig does what ops would.
    /// It takes a probe that has nothing to do with decocast to show that, or a restart could hide a fault of ours.
    pub async fn past_nats<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = tokio::time::timeout(LONGEST_ELECTION, &mut work).await {
                return done;
            }
            if !Nats::is_whole(&self.nats, LONGEST_PROBE).await {
                println!("NATS has not recovered, so its servers are restarted one after the other");
                join_all(self.nats.iter_mut().map(Nats::stop)).await;
                for nats in &mut self.nats {
                    nats.resume().await;
                }
            }
        }
    }

    pub async fn cause(&mut self, fault: Fault, stack: &Stack, shops: &Shops) {
        if fault == Fault::RestoreNats {
            self.more_publishes(shops).await;
            return self.restart_nats(stack, |nats| nats.back_up()).await;
        }
        if fault as usize >= UNDER_LOAD {
            return;
        }
        let (worker, shop) = (self.random.usize(..3), &shops.shops[self.random.usize(..shops.shops.len())]);
        let (pod, lasts, kind) =
            (&shop.pods[self.random.usize(..3)], ms(self.random.u64(300..4500)), self.random.usize(..4));
        let pause = || tokio::time::sleep(lasts);
        self.more_publishes(shops).await;
        match fault {
            Fault::KillWorker | Fault::RollWorker => {
                let old = std::mem::replace(&mut self.workers[worker], stack.guarding_worker(&self.flags).await);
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
                let info = format!("STREAM.INFO.{stream}");
                let leader = self.past_nats(stack.js(&info, Value::Null)).await["cluster"]["leader"].take();
                let at = self.nats.iter().position(|nats| leader == nats.name()).unwrap_or(0);
                self.nats[at].kill();
                pause().await;
                self.nats[at].resume().await;
            }
            Fault::RestartNats => self.restart_nats(stack, |_| ()).await,
            Fault::DeleteConsumer => {
                drop(self.past_nats(stack.js("CONSUMER.DELETE.DECOCAST_PUBLISH.decocast-eks", Value::Null)).await)
            }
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
            Fault::WipeNats | Fault::RestoreNats | Fault::FileWatcher | Fault::ColdStart => {}
            Fault::DecofileMovesOn => {
                shop.site.set_spec(json!({ "github": { "path": self.random.u32(..).to_string() } })).await;
                shop.site.reconcile(content(0)).await;
            }
        }
    }
}
