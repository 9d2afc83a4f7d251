//! The simulated time, and what is still to happen in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    checks::Expectations,
    kubernetes::Kubernetes,
    nats::{Nats, Payload},
    pods::{Behavior, PODS, SimPod},
    scenario::{Action, Fault},
    workers::{Call, WORKERS, Worker, WorkerEvent},
};
use crate::domain::{
    event::{order::Rank, retention::Retention},
    gate::guard::Guard,
    machine::{Config, effect::Request},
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
pub const RETENTION: Retention = Retention(Duration::from_secs(2100));
pub const ACK_WAIT: Duration = Duration::from_secs(30);
/// Once the faults have stopped, everything must be at rest within this much time and this many happenings.
const RESTING_MILLIS: u64 = 86_400_000;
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
    /// A request that was delayed reaches NATS or Kubernetes. Not even its worker's death calls it back.
    Arrive(Call, Request),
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
        rank: Rank,
        since: u64,
    },
}

pub struct World {
    /// Milliseconds since the start.
    pub now: u64,
    /// What the clock of NATS showed at the start.
    pub clock_offset: i64,
    agenda: BTreeMap<(u64, u64), Happening>,
    last_id: u64,
    pub config: Arc<Config>,
    pub workers: Vec<Worker>,
    /// The workers whose connection NATS has lost.
    pub gone: BTreeSet<u64>,
    pub nats: Nats,
    backup: Option<Nats>,
    pub kubernetes: Kubernetes,
    pub pods: Vec<SimPod>,
    /// Each with the number of requests still to pass before it.
    pub armed: Vec<(u32, Fault)>,
    pub effects_run: u32,
    pub expectations: Expectations,
    pub story: Option<Vec<String>>,
    pub violation: Option<String>,
}

impl World {
    pub fn new(tell: bool) -> Self {
        Self {
            now: 0,
            clock_offset: 1_000_000,
            agenda: BTreeMap::new(),
            last_id: PODS as u64,
            config: Arc::new(Config {
                worker: 0,
                policy: POLICY,
                ack_wait: ACK_WAIT,
                fanout: 2,
                condition_type: "Ours".into(),
                follow_decofiles: true,
                guard: Guard::Warn,
                canary_settle: Duration::from_secs(1),
            }),
            workers: (0..WORKERS).map(|_| Worker::started(0, 0)).collect(),
            gone: BTreeSet::new(),
            nats: Nats::default(),
            backup: None,
            kubernetes: Kubernetes::new(),
            pods: (0..PODS).map(|index| SimPod::new(index as u64, 0)).collect(),
            armed: Vec::new(),
            effects_run: 0,
            expectations: Expectations::default(),
            story: tell.then(Vec::new),
            violation: None,
        }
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
        self.agenda.insert((self.now + delay, id), happening);
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story
            && self.violation.is_none()
        {
            story.push(format!("{:>9.3}s  {}", self.now as f64 / 1000.0, line()));
        }
    }

    /// Keeps the first thing that went wrong.
    pub fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(otherwise());
        }
    }

    pub fn play(&mut self, actions: &[Action]) {
        self.act_out(actions);
        self.end_faults();
        self.act(Action::Wait { millis: 400_000 });
        self.check_pods_ended_on_the_newest();
        // Pods still misbehave, and the condition must own up to it.
        self.act(Action::Sweep);
        self.act(Action::Wait { millis: 60_000 });
        self.check_condition_admits_stale_pods();
        self.mend_pods();
        if self.expectations.has_guarded {
            self.act(Action::Release);
        }
        self.come_to_rest();
        self.check_at_rest();
        self.act(Action::Sweep);
        self.come_to_rest();
        self.check_pods_serve_what_is_wanted();
        self.check_no_pod_is_left_unproven();
        // Whatever has happened, the next publish goes through.
        if self.kubernetes.decofile.is_none() {
            self.act(Action::Deploy { commit: None });
        }
        self.act(Action::Publish { content: 9, commit: None });
        self.come_to_rest();
        self.check_at_rest();
        self.check_last_publish_is_live();
    }

    pub fn act_out(&mut self, actions: &[Action]) {
        self.announce_pods();
        actions.iter().for_each(|action| self.act(*action));
    }

    pub fn act(&mut self, action: Action) {
        if !matches!(action, Action::Wait { .. } | Action::Arm { .. }) {
            self.tell(|| format!("** {action:?}"));
        }
        match action {
            Action::Wait { millis } => {
                let until = self.now + millis;
                self.run_until(until);
                self.now = until;
            }
            Action::Publish { content, commit } => {
                let rank = self.store_event(Payload::publish(content, commit, None));
                self.expect_prompt_delivery(rank, commit);
            }
            Action::PublishGuarded { content, commit, guard } => {
                (self.expectations.real_failure, self.expectations.has_guarded) = (true, true);
                self.store_event(Payload::publish(content, commit, Some(guard)));
            }
            Action::RollBack { content } => drop(self.store_event(Payload::Publish {
                content,
                commit: None,
                readable_from: 0,
                guard: Some(Guard::Off),
                by_ops: true,
            })),
            Action::Hold | Action::Release => {
                self.expectations.has_guarded = true;
                self.store_event(Payload::Hold { release: matches!(action, Action::Release) });
            }
            Action::GuardCopies { guard } => {
                (self.expectations.real_failure, self.expectations.has_guarded) = (true, true);
                self.config =
                    Arc::new(Config { guard, condition_type: self.config.condition_type.clone(), ..*self.config });
            }
            Action::StoreCopy { content } => self.store_copy(content),
            Action::PublishInvalid => drop(self.store_event(Payload::Invalid)),
            Action::PublishUnavailable { content, seconds } => {
                self.expectations.real_failure = true;
                self.store_event(Payload::Publish {
                    content,
                    commit: None,
                    readable_from: self.now + seconds * 1000,
                    guard: None,
                    by_ops: false,
                });
            }
            Action::Replay { letter } | Action::Force { letter } => {
                let force = matches!(action, Action::Force { .. });
                self.expectations.has_forced |= force;
                if let Some((letter, rank)) = self.nats.open_letter(letter) {
                    self.store_event(Payload::Replay { letter, expected_rank: rank.next_replay(), force });
                }
            }
            Action::Deploy { commit } => self.deploy(commit),
            Action::DeleteDecofile => self.delete_decofile(),
            Action::SetPod { pod, behavior } => self.set_behavior(pod, behavior),
            Action::LoadFile { pod, content } => self.load_file(pod, content),
            Action::Sweep => self.sweep(),
            Action::Follow => self
                .any_running_worker()
                .into_iter()
                .for_each(|worker| self.tell_worker(worker, 1, WorkerEvent::Follow)),
            Action::BackUp => self.backup = Some(self.nats.clone()),
            Action::Restore => self.backup.clone().into_iter().for_each(|backup| self.restore(backup)),
            Action::LoseRecord => {
                self.nats.record = None;
                self.restore(self.nats.clone());
            }
            Action::RestartPod { pod } => self.restart_pod(pod),
            Action::ReplacePod { pod } => self.replace_pod(pod),
            Action::Kubernetes { outage, seconds } => self.begin_outage(outage, seconds),
            Action::FillStream { letters, seconds } => self.nats.full = Some((letters, self.now + seconds * 1000)),
            Action::ReplaceConsumer => self.replace_consumer(),
            Action::Arm { after, fault } => self.armed.push((after, fault)),
        }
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
            !matches!(happening, Happening::Arrive(..) | Happening::Deliver { .. } | Happening::CheckPrompt { .. })
        });
    }

    fn come_to_rest(&mut self) {
        self.run_until(self.now + RESTING_MILLIS);
        self.require(self.agenda.is_empty(), || "the workers do not come to rest".into());
    }

    fn run_until(&mut self, end: u64) {
        for _ in 0..MOST_HAPPENINGS {
            let Some(first) = self.agenda.first_entry().filter(|first| first.key().0 <= end) else { return };
            if self.violation.is_some() {
                return;
            }
            let ((time, _), happening) = first.remove_entry();
            self.now = time;
            match happening {
                Happening::Worker { worker, life, event } => self.worker_event(worker, life, event),
                Happening::Arrive(call, request) => self.arrive(call, request),
                Happening::Restart { worker } => self.restart_worker(worker),
                Happening::Deliver { sequence } => self.deliver(sequence),
                Happening::PodApplies { pod, upload } => self.pod_applies(pod, upload),
                Happening::CheckPrompt { rank, since } => self.check_prompt_delivery(rank, since),
            }
        }
        self.require(false, || "the workers are in a busy loop".into());
    }
}
