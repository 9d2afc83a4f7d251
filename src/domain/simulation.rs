//! Drives the pure core through random interleavings of publishes, answers, crashes and lost leases.
//!
//! A worker that takes no step while time passes is a frozen one. Each step is one atomic read or write.

use std::{collections::BTreeSet, time::Duration};

use proptest::prelude::*;

use super::{
    answer::{Answer, HttpResult},
    condition::observed_condition,
    decofile::{Decofile, Storage},
    event::Event,
    head::{Head, Stage},
    lease::{Lease, ObservedLease},
    order::{Order, Rank},
    plan::{Plan, plan},
    pod::{Pod, SitePods, Token},
    policy::{Policy, tests},
    progress::{Sent, UnconfirmedSend},
    reason::Outcome,
    record::{LeaseAction, Record},
    report::judge,
    time::Millis,
};

const FOR_EVER: Duration = Duration::from_secs(1 << 30);
const POLICY: Policy = Policy { give_up_after: FOR_EVER, catch_up: FOR_EVER, ..tests::POLICY };
const LEASE: Duration = Duration::from_secs(30);
const WORKERS: usize = 3;
const PODS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Step {
    Publish {
        content: u8,
    },
    /// Any event may be taken in at any time, and more than once.
    TakeIn {
        back: usize,
    },
    Claim(usize),
    Send(usize),
    Answer {
        worker: usize,
        status: u16,
    },
    TimeOut(usize),
    Report(usize),
    Save {
        worker: usize,
        release: bool,
    },
    Crash(usize),
    StrayLands,
    Restart {
        pod: usize,
    },
    Wait {
        seconds: u64,
    },
}

struct Holder {
    lease: Lease,
    renewed: Millis,
    record: Record,
    flights: Vec<(usize, Sent)>,
}

struct World {
    now: Millis,
    events: Vec<Event>,
    stored: Record,
    lease_changed: Millis,
    holders: [Option<Holder>; WORKERS],
    pods: Vec<Pod>,
    serving: [String; PODS],
    newest_sent: [Rank; PODS],
    confirmed: BTreeSet<(usize, Rank)>,
    /// Abandoned requests, and until when each can still land.
    strays: Vec<(usize, Sent, Millis)>,
    decofile: Decofile,
    leases: u64,
}

impl World {
    fn new() -> Self {
        let pod = |index: usize| Pod {
            name: index.to_string(),
            uid: index.to_string(),
            container_start: 1,
            address: Ok(([127, 0, 0, 1], 1).into()),
            ready: true,
            token: Token::Unreadable,
            owner: Default::default(),
        };
        let decofile = Decofile {
            uid: String::new(),
            generation: 1,
            resource_version: String::new(),
            deployment_id: String::new(),
            commit: None,
            stored_commit: None,
            storage: Storage::Podless,
            conditions: Vec::new(),
        };
        Self {
            now: Millis(1),
            events: Vec::new(),
            stored: Record::default(),
            lease_changed: Millis(1),
            holders: Default::default(),
            pods: (0..PODS).map(pod).collect(),
            serving: Default::default(),
            newest_sent: Default::default(),
            confirmed: BTreeSet::new(),
            strays: Vec::new(),
            decofile,
            leases: 0,
        }
    }

    fn holds(&self, holder: &Holder) -> bool {
        self.now.since(holder.renewed) < holder.lease.usable_for()
    }

    fn take(&mut self, step: Step) {
        let lease = self.stored.lease;
        match step {
            Step::Publish { content } => {
                let rank = Rank { order: Order { epoch: 1, sequence: self.events.len() as u64 + 1 }, replay: 0 };
                self.events.push(Event { rank, revision: content.to_string(), ..Event::default() });
            }
            Step::TakeIn { back } => {
                if let Some(event) = self.events.iter().rev().nth(back) {
                    self.stored.replace_head(Head::new(event.clone(), self.now, self.now, &POLICY), self.now);
                }
            }
            Step::Claim(worker) => self.claim(worker),
            Step::Crash(worker) => self.holders[worker].take().into_iter().for_each(|holder| self.strand(holder)),
            Step::StrayLands => {
                if let Some((pod, sent, _)) = self.strays.pop().filter(|(.., until)| self.now < *until) {
                    self.serving[pod] = sent.revision;
                }
            }
            Step::Restart { pod } => {
                self.pods[pod].container_start += 1;
                self.serving[pod].clear();
            }
            Step::Wait { seconds } => self.now = self.now + Duration::from_secs(seconds),
            Step::Send(worker)
            | Step::TimeOut(worker)
            | Step::Report(worker)
            | Step::Answer { worker, .. }
            | Step::Save { worker, .. } => {
                self.holders[worker] = self.holders[worker].take().and_then(|holder| self.drive(holder, step));
            }
        }
        if self.stored.lease != lease {
            self.lease_changed = self.now;
        }
        let acting = self.holders.iter().flatten().filter(|holder| self.holds(holder)).count();
        assert!(acting <= 1, "two workers may send at once");
    }

    fn claim(&mut self, worker: usize) {
        let census = SitePods { pods: self.pods.clone(), groups: Vec::new() }.checksum();
        let wanted = self.stored.lease.is_some()
            || self.stored.due_at.is_some_and(|at| at <= self.now)
            || self.stored.pods != census;
        if self.holders[worker].is_none() && self.stored.head.is_some() && wanted {
            self.leases += 1;
            let lease = Lease::new(self.leases, LEASE);
            let watched = self
                .stored
                .lease
                .map(|lease| ObservedLease { lease, unchanged_for: self.now.since(self.lease_changed) });
            let record = self.stored.take_lease(lease, watched);
            self.holders[worker] =
                record.map(|record| Holder { lease, renewed: self.now, record, flights: Vec::new() });
        }
    }

    fn strand(&mut self, holder: Holder) {
        self.strays.extend(
            holder.flights.into_iter().map(|(pod, sent)| (pod, sent.clone(), sent.at + POLICY.request_timeout)),
        );
    }

    /// One step of a holder. `None` when it no longer is one.
    fn drive(&mut self, mut holder: Holder, step: Step) -> Option<Holder> {
        if !self.holds(&holder) {
            let mut unconfirmed = None;
            holder
                .flights
                .iter()
                .for_each(|(_, sent)| UnconfirmedSend::add(&mut unconfirmed, UnconfirmedSend::about(&sent.revision)));
            self.stored.abandon(holder.lease.id, unconfirmed, self.now);
            self.strand(holder);
            return None;
        }
        let head = holder.record.head.clone()?;
        holder.record.track_pods(&self.pods, &head, self.now);
        holder.record.pods = SitePods { pods: self.pods.clone(), groups: Vec::new() }.checksum();
        let busy = |pod: &Pod| holder.flights.iter().any(|(index, _)| self.pods[*index].uid == pod.uid);
        let Plan { send, wake_at, .. } = plan(&head, &self.pods, &holder.record.progress, busy, self.now, self.now);
        match step {
            Step::Send(_) => {
                for pod in send {
                    assert!(head.event.rank >= self.newest_sent[pod], "a pod is sent older content after newer");
                    assert!(holder.flights.iter().all(|(other, _)| *other != pod), "a pod has two requests in flight");
                    self.newest_sent[pod] = head.event.rank;
                    let (revision, container_start) = (head.event.revision.clone(), self.pods[pod].container_start);
                    holder.flights.push((pod, Sent { rank: head.event.rank, revision, container_start, at: self.now }));
                }
            }
            Step::Answer { status, .. } => {
                self.land(&mut holder, HttpResult::Response { status, html: false, retry_after: None })
            }
            Step::TimeOut(_) => self.land(&mut holder, HttpResult::Timeout),
            Step::Report(_) => self.report(&mut holder, &head),
            _ => {
                let idle =
                    matches!(step, Step::Save { release: true, .. }) && holder.flights.is_empty() && send.is_empty();
                if idle {
                    self.report(&mut holder, &head);
                }
                holder.record = holder.record.save_to(
                    &mut self.stored,
                    holder.lease.id,
                    if idle { LeaseAction::Release { due_at: wake_at } } else { LeaseAction::Renew },
                )?;
                holder.renewed = self.now;
                holder.record.lease?;
            }
        }
        Some(holder)
    }

    fn land(&mut self, holder: &mut Holder, result: HttpResult) {
        let Some((pod, sent)) = holder.flights.pop() else { return };
        let answer = Answer::of_upload(result, &self.pods[pod]);
        if answer.abandoned {
            self.strays.insert(0, (pod, sent.clone(), self.now + POLICY.request_timeout));
        } else if answer.cause.is_none() {
            self.confirmed.insert((pod, sent.rank));
            if sent.container_start == self.pods[pod].container_start {
                self.serving[pod].clone_from(&sent.revision);
            }
        }
        holder
            .record
            .progress
            .get_mut(&self.pods[pod].uid)
            .unwrap()
            .record_answer(&sent, answer, self.now, &POLICY, 0.5);
    }

    fn report(&mut self, holder: &mut Holder, head: &Head) {
        let Some(verdict) = judge(head, &self.pods, &holder.record.progress, self.now) else { return };
        let before = self.condition();
        if let Some(conditions) =
            verdict.condition(&head.event).and_then(|it| it.apply("Ours", &self.decofile, self.now))
        {
            self.decofile.conditions = conditions;
        }
        assert!(self.condition().map(|(order, _)| order) >= before.map(|(order, _)| order), "the condition went back");
        if verdict.outcome() == Outcome::Delivered {
            assert!(
                (0..PODS).all(|pod| self.confirmed.contains(&(pod, head.event.rank))),
                "success without every pod's word"
            );
            holder.record.head.as_mut().unwrap().advance(Stage::Finished);
        }
    }

    fn condition(&self) -> Option<(Order, bool)> {
        observed_condition("Ours", &self.decofile.conditions).and_then(|it| Some((it.order?, it.notified)))
    }

    /// The faults end. Abandoned requests land as late as they can, which is when they do most harm.
    fn recover(&mut self) {
        self.take(Step::TakeIn { back: 0 });
        for _ in 0..400 {
            for worker in 0..WORKERS {
                let answer = Step::Answer { worker, status: 200 };
                for step in
                    [Step::Claim(worker), Step::Send(worker), answer, answer, Step::Save { worker, release: true }]
                {
                    self.take(step);
                }
            }
            self.strays.sort_by_key(|(.., until)| std::cmp::Reverse(*until));
            while self.strays.last().is_some_and(|(.., until)| until.since(self.now).as_secs() <= 2) {
                self.take(Step::StrayLands);
            }
            self.take(Step::Wait { seconds: 2 });
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let worker = || 0..WORKERS;
    prop_oneof![
        2 => (0..3u8).prop_map(|content| Step::Publish { content }),
        3 => (0..3usize).prop_map(|back| Step::TakeIn { back }),
        4 => worker().prop_map(Step::Claim),
        6 => worker().prop_map(Step::Send),
        6 => (worker(), prop::sample::select(vec![200, 200, 200, 429, 500])).prop_map(|(worker, status)| Step::Answer { worker, status }),
        2 => worker().prop_map(Step::TimeOut),
        2 => worker().prop_map(Step::Report),
        5 => (worker(), any::<bool>()).prop_map(|(worker, release)| Step::Save { worker, release }),
        1 => worker().prop_map(Step::Crash),
        1 => Just(Step::StrayLands),
        1 => (0..PODS).prop_map(|pod| Step::Restart { pod }),
        2 => prop_oneof![0..5u64, 0..40u64].prop_map(|seconds| Step::Wait { seconds }),
    ]
}

proptest! {
    #![proptest_config(super::seeded(1500))]

    #[test]
    fn whatever_happens_every_pod_ends_on_the_newest_content(steps in prop::collection::vec(step(), 0..200)) {
        let mut world = World::new();
        world.take(Step::Publish { content: 0 });
        steps.into_iter().for_each(|step| world.take(step));

        world.recover();

        let newest = world.events.last().unwrap();
        prop_assert_eq!(&world.serving, &[newest.revision.clone(), newest.revision.clone()]);
        prop_assert_eq!(world.condition(), Some((newest.rank.order, true)));
        prop_assert!(world.stored.head.unwrap().has_result() && world.stored.lease.is_none() && world.stored.due_at.is_none());
    }
}
