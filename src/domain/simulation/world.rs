//! The simulated time, and what is still to happen in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use super::{
    checks::{Expectations, LAST_CONTENT},
    fleet::Observation,
    judge::{Check, Judge},
    kubernetes::Kubernetes,
    model::{Flags, HAS_FINDING, History, Kind, Level, Model, Publish, Tie, Value},
    nats::{Nats, Payload},
    pods::{Behavior, PODS, SimPod},
    publishers::guard,
    scenario::{Action, Fault, Source, Store, publish, wait},
    workers::{Call, WORKERS, Worker, WorkerEvent},
};
use crate::domain::{
    event::{Details, retention::Retention},
    machine::{
        Config,
        effect::{Request, Trace},
    },
    policy::{Policy, tests},
    time::Millis,
};

/// Short enough that scenarios reach every deadline.
pub const POLICY: Policy = Policy {
    request_timeout: Duration::from_secs(10),
    give_up_after: Duration::from_secs(120),
    decofile_wait: Duration::from_secs(30),
    ..tests::POLICY
};
pub const RETENTION: Retention = Retention(Duration::from_secs(1400));
pub const ACK_WAIT: Duration = Duration::from_secs(30);
/// Once the faults have stopped, everything must be at rest within this much time and this many happenings.
pub const RESTING_MILLIS: u64 = 86_400_000;
const MOST_HAPPENINGS: u32 = 200_000;

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub enum Happening {
    /// `life` counts the worker's restarts. What was meant for an earlier life is dropped.
    Worker {
        worker: usize,
        life: u32,
        event: WorkerEvent,
    },
    /// A request that was delayed reaches NATS or Kubernetes, even if its worker has died meanwhile.
    Arrive(Call, Trace, Request),
    Restart {
        worker: usize,
    },
    /// The consumer hands this event out, if it is still due then.
    Deliver {
        sequence: u64,
    },
    PodApplies {
        pod: usize,
        upload: u64,
    },
    /// See [`World::expect_prompt_delivery`].
    CheckPrompt {
        sequence: u64,
        since: u64,
    },
    /// See [`World::expect_quick_repair`].
    CheckRepaired {
        pod: usize,
        version: u64,
        since: u64,
    },
    OperatorStores(Source),
    /// The next of the sweeps that come every two seconds while the stored copy differs.
    QuickSweep,
}

pub struct World {
    /// Milliseconds since the start.
    pub now: u64,
    /// What the clock of NATS showed at the start.
    pub clock_offset: i64,
    agenda: BTreeMap<(u64, u64), Box<Happening>>,
    last_id: u64,
    pub config: Arc<Config>,
    pub workers: Vec<Worker>,
    /// The workers whose connection NATS has lost.
    pub gone: BTreeSet<u64>,
    pub nats: Nats,
    backup: Option<(Nats, History)>,
    pub kubernetes: Kubernetes,
    pub pods: Vec<SimPod>,
    /// The contents whose pages fail in this cluster alone.
    pub broken_contents: BTreeSet<Value>,
    /// What a fleet's oracle has yet to be shown.
    pub observations: Vec<Observation>,
    /// The faults that have yet to strike, each with the number of requests still to pass before it.
    pub armed: Vec<(u32, Fault)>,
    pub effects_run: u32,
    pub expectations: Expectations,
    pub model: Model,
    pub judge: Judge,
    story: Option<Vec<String>>,
}

impl World {
    /// The workers have only just started, beside a Decofile of commit 0 and pods that have booted from it.
    pub fn new(flags: Flags, tell: bool) -> Self {
        let catch_up = flags.catch_up.map_or(Duration::MAX, Duration::from_millis);
        let mut world = Self {
            now: 0,
            clock_offset: 1_000_000,
            agenda: BTreeMap::new(),
            last_id: PODS as u64,
            config: Arc::new(Config {
                worker: 0,
                cluster: "eks".into(),
                policy: Policy { follow_decofiles: flags.follow_decofiles, catch_up, ..POLICY },
                ack_wait: ACK_WAIT,
                fanout: 2,
                condition_type: "Ours".into(),
                guard: guard(flags.guard),
                canary_settle: Duration::from_secs(1),
            }),
            workers: (0..WORKERS).map(|_| Worker::started(0, 0)).collect(),
            gone: BTreeSet::new(),
            nats: Nats::default(),
            backup: None,
            kubernetes: Kubernetes::new(),
            pods: (0..PODS).map(|index| SimPod::new(index as u64, 0)).collect(),
            armed: Vec::new(),
            broken_contents: BTreeSet::new(),
            observations: Vec::new(),
            effects_run: 0,
            expectations: Expectations::default(),
            story: tell.then(Vec::new),
            model: Model::new(flags, millis(POLICY.decofile_wait), millis(RETENTION.0)),
            judge: Judge::default(),
        };
        world.deploy(Source::Commit(0), 0);
        world.announce_pods();
        world
    }

    pub fn server_time(&self) -> Millis {
        Millis(self.clock_offset + self.now as i64)
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// What is due at the same time happens in the order in which it was put here.
    pub fn after(&mut self, delay: u64, happening: Happening) {
        let id = self.new_id();
        self.agenda.insert((self.now + delay, id), Box::new(happening));
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story
            && self.judge.violation.is_none()
        {
            story.push(format!("{:>9.3}s  {}", self.now as f64 / 1000.0, line()));
        }
    }

    pub fn take_story(&mut self) -> Vec<String> {
        self.story.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn next_at(&self) -> Option<u64> {
        self.agenda.first_key_value().map(|((at, _), _)| *at)
    }

    /// The story, and the check that ended it.
    pub fn account(&self) -> String {
        let verdict = self.judge.violation.as_ref().map(|(check, detail)| format!("{check:?} fails: {detail}"));
        let (verdict, story) = (verdict.unwrap_or_default(), self.story.as_deref().unwrap_or_default().join("\n"));
        format!("{verdict}\n\n{story}\n\n{verdict}")
    }

    pub fn play(&mut self, actions: &[Action]) {
        self.act_out(actions);
        self.end_faults();
        self.act(wait(400));
        self.check_pods_ended_on_the_newest();
        // Pods still misbehave, and the condition must say so.
        self.act_out(&[Action::Sweep, wait(60)]);
        self.check_condition_admits_stale_pods();
        self.mend_pods();
        if self.model.present_hold().is_some() {
            self.act(Action::Release);
        }
        self.come_to_rest();
        self.check_at_rest();
        self.act(Action::Sweep);
        self.come_to_rest();
        self.check_pods_serve_what_is_wanted();
        self.check_no_pod_is_left_unproven();
        self.check_routes_are_mended();
        // Whatever has happened, the next publish goes through.
        if self.kubernetes.decofile.is_none() {
            self.act_out(&[Action::RemakeDecofile { lag: 0 }, wait(10)]);
        }
        self.act(publish(LAST_CONTENT));
        self.come_to_rest();
        self.check_at_rest();
        self.check_last_publish_is_live();
    }

    pub fn act_out(&mut self, actions: &[Action]) {
        actions.iter().for_each(|action| self.act(*action));
    }

    pub fn act(&mut self, action: Action) {
        if self.judge.violation.is_some() {
            return;
        }
        if !matches!(action, Action::Wait { .. } | Action::Arm { .. }) {
            self.tell(|| format!("** {action:?}"));
        }
        match action {
            Action::Wait { millis } => self.wait(millis),
            Action::Expire => self.wait(millis(RETENTION.0) + 1000),
            // An event under a hold comes back every minute, which would make the run slow.
            Action::WaitTwoDays if self.model.present_hold().is_some() || self.model.has_failing_pods => {}
            Action::WaitTwoDays => self.wait(2 * RESTING_MILLIS),
            Action::Publish { content, tie } => {
                self.expectations.real_failure |= content >= HAS_FINDING;
                let rank = self.publish(self.draft(content, tie));
                self.expect_prompt_delivery(rank.order.sequence);
            }
            Action::PublishGuarded { content, tie, guard } => {
                self.expectations.real_failure |= content >= HAS_FINDING || guard == Level::Canary;
                self.publish(Publish { level: guard, ..self.draft(content, tie) });
            }
            Action::Patch { content } => {
                self.expectations.real_failure |= content >= HAS_FINDING;
                if let Some(built_on) = self.model.history.live.top().map(|top| top.number) {
                    self.publish(Publish { kind: Kind::Patch { built_on }, ..self.draft(content, Tie::Untied) });
                }
            }
            Action::PublishInvalid => {
                self.store_event(Payload::Invalid, Details::default());
            }
            Action::PublishUnavailable { content, tie, seconds } => {
                self.expectations.real_failure = true;
                self.publish(Publish { readable_from: self.now + seconds * 1000, ..self.draft(content, tie) });
            }
            Action::RollBack { to, by_ops } => self.roll_back(to, by_ops),
            Action::RollBackAhead { undoes } => self.roll_back_ahead(undoes),
            Action::Hold => self.hold(false),
            Action::Release => self.hold(true),
            Action::Replay { letter } => self.replay(letter, false),
            Action::Force { letter } => self.replay(letter, true),
            Action::Deploy { source, lag } => {
                self.expectations.real_failure |= source.content() >= HAS_FINDING;
                self.deploy(source, lag);
            }
            Action::DeployIfDelivered { lag } => self.deploy_if_delivered(lag),
            Action::EditSpec => self.edit_spec(),
            Action::DeleteDecofile => self.delete_decofile(),
            Action::RemakeDecofile { lag } => self.remake_decofile(lag),
            Action::SetPod { pod, behavior } => self.set_behavior(pod, behavior),
            Action::LoadFile { pod, content } => self.load_file(pod, content),
            Action::RestartPod { pod } => self.restart_pod(pod),
            Action::ReplacePod { pod } => self.replace_pod(pod),
            Action::Sweep => self.sweep(false),
            Action::BackUp => self.backup = Some((self.nats.clone(), self.model.history.clone())),
            Action::Restore => {
                if let Some((nats, history)) = self.backup.clone() {
                    self.model.is_restored(history, self.now);
                    self.restore(nats);
                }
            }
            Action::LoseRecord => {
                self.model.record_is_lost(self.now);
                self.nats.record = None;
                self.restore(self.nats.clone());
            }
            Action::Kubernetes { outage, seconds } => self.begin_outage(outage, seconds),
            Action::Fill { store, seconds } => {
                self.nats.full = Some((store, self.now + seconds * 1000));
                self.model.disturb(self.now, self.now + seconds * 1000);
                // A version whose content is lost can be neither repaired towards, nor given back to a canary's pod.
                self.expectations.real_failure |= store == Store::Versions;
                self.model.may_have_lost_content |= store == Store::Versions;
            }
            Action::ReplaceConsumer => self.replace_consumer(),
            Action::Arm { after, fault } => self.armed.push((after, fault)),
        }
    }

    fn wait(&mut self, millis: u64) {
        let until = self.now + millis;
        self.run_until(until);
        self.now = until;
    }

    pub fn end_faults(&mut self) {
        self.tell(|| "** the faults stop".into());
        self.armed.clear();
        self.nats.full = None;
        self.kubernetes.end_outage();
    }

    fn mend_pods(&mut self) {
        self.tell(|| "** the pods are mended".into());
        for pod in 0..PODS {
            self.set_behavior(pod, Behavior::Healthy);
            if self.pods[pod].refused_for_good {
                self.restart_pod(pod);
            }
        }
    }

    /// Drops what was on its way to NATS or from it.
    pub fn forget_requests(&mut self) {
        self.agenda.retain(|_, happening| {
            !matches!(**happening, Happening::Arrive(..) | Happening::Deliver { .. } | Happening::CheckPrompt { .. })
        });
    }

    fn come_to_rest(&mut self) {
        self.run_until(self.now + RESTING_MILLIS);
        let is_at_rest = self.agenda.is_empty() || self.has_lost_wanted_content();
        self.judge.require(Check::WorkersComeToRest, is_at_rest, || "they still work after a day".into());
    }

    /// A panic in the machine ends the run as a failed check does, so that its story is told.
    pub fn run_until(&mut self, end: u64) {
        let panic = catch_unwind(AssertUnwindSafe(|| self.run_happenings(end))).err();
        self.judge.require(Check::NoInvariantBreaks, panic.is_none(), || {
            panic.and_then(|panic| panic.downcast::<String>().ok()).map_or("a panic".into(), |message| *message)
        });
    }

    fn run_happenings(&mut self, end: u64) {
        for _ in 0..MOST_HAPPENINGS {
            let Some(first) = self.agenda.first_entry().filter(|first| first.key().0 <= end) else { return };
            if self.judge.violation.is_some() {
                return;
            }
            let ((time, _), happening) = first.remove_entry();
            self.now = time;
            match *happening {
                Happening::Worker { worker, life, event } => self.worker_event(worker, life, event),
                Happening::Arrive(call, trace, request) => self.arrive(call, &trace, request),
                Happening::Restart { worker } => self.restart_worker(worker),
                Happening::Deliver { sequence } => self.deliver(sequence),
                Happening::PodApplies { pod, upload } => self.pod_applies(pod, upload),
                Happening::CheckPrompt { sequence, since } => self.check_prompt_delivery(sequence, since),
                Happening::CheckRepaired { pod, version, since } => self.check_quick_repair(pod, version, since),
                Happening::OperatorStores(source) => self.operator_stores(source),
                Happening::QuickSweep => self.sweep(true),
            }
        }
        self.judge.require(Check::WorkersComeToRest, false, || "they are in a busy loop".into());
    }
}
