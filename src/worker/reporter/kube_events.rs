//! `--kube-events`: failures, repairs and holds as Events on the Decofile.
//!
//! An Event is named by its Decofile, its reason and the minute. The API server refuses a second of the same name, so
//! a site gets each reason once a minute, however many workers there are.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use crate::{
    domain::{
        event::{
            Event,
            reason::{Outcome, PodState},
        },
        fingerprint,
        gate::hold::HoldRequest,
        machine::effect::{EventResult, Notice},
        target::Target,
        text::printable,
    },
    k8s::{Kube, events::KubeEvent},
    nats::workers::clock::Clock,
    worker::watches::DecofileIndex,
};

/// Events that do not fit are dropped, since the results say all that they would.
const MOST_QUEUED: usize = 1024;
/// An outage of the whole fleet must not become a burst of writes to the API server.
const SPACING: Duration = Duration::from_millis(50);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(300);
const LONGEST_MESSAGE: usize = 700;

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
enum EventReason {
    PublishFailing,
    DeadLettered,
    PodRepaired,
    Held,
    Released,
    Withdrawn,
}

pub struct KubeEvents {
    queue: mpsc::Sender<KubeEvent>,
    decofiles: Arc<DecofileIndex>,
    clock: Arc<Clock>,
    /// The current minute, and the names that were queued in it.
    queued: Mutex<(i64, HashSet<String>)>,
}

impl KubeEvents {
    /// Also gives the task that sends the queued Events.
    pub fn new(kube: Kube, decofiles: Arc<DecofileIndex>, clock: Arc<Clock>) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(MOST_QUEUED);
        (Self { queue, decofiles, clock, queued: Mutex::default() }, send(kube, queued))
    }

    pub fn result(&self, target: &Target, EventResult { event, report, .. }: &EventResult, letter: Option<u64>) {
        let reason = match report.outcome() {
            Outcome::Retrying => EventReason::PublishFailing,
            Outcome::DeadLettered => EventReason::DeadLettered,
            Outcome::Delivered | Outcome::Superseded | Outcome::Skipped | Outcome::Deferred => return,
        };
        let message = format!("{}: {}", report.reason, report.message);
        self.add(target, reason, about(Some(event), letter, &message));
    }

    pub fn notice(&self, target: &Target, notice: &Notice) {
        match notice {
            Notice::Repair { event, pod, answer, .. } => match answer.cause {
                None => self.add(
                    target,
                    EventReason::PodRepaired,
                    about(event.as_deref(), None, &format!("repaired {pod}")),
                ),
                Some(cause) if answer.state() == PodState::Failed => {
                    let message = format!("could not repair {pod} ({cause})");
                    self.add(target, EventReason::PublishFailing, about(event.as_deref(), None, &message));
                }
                Some(_) => {}
            },
            Notice::HoldChanged(request) if !request.release => {
                let message = request.hold_after(None).unwrap_or_default().message();
                self.add(target, EventReason::Held, printable(&message, LONGEST_MESSAGE));
            }
            Notice::Withdrawn(version, _) => {
                self.add(
                    target,
                    EventReason::Withdrawn,
                    printable(version.withdrawn.as_deref().unwrap_or(""), LONGEST_MESSAGE),
                );
            }
            Notice::HoldRanOut(_) => self.add(target, EventReason::Released, "the site's hold has run out".into()),
            Notice::HoldChanged(HoldRequest { author, .. }) => {
                let by = if author.is_empty() { String::new() } else { format!(" by {author}") };
                self.add(
                    target,
                    EventReason::Released,
                    printable(&format!("the site is released{by}"), LONGEST_MESSAGE),
                );
            }
            _ => {}
        }
    }

    fn add(&self, target: &Target, kind: EventReason, message: String) {
        let Some(decofile_uid) = self.decofiles.uid(target) else { return };
        let (at, reason): (_, &'static str) = (self.clock.now().server, kind.into());
        let minute = at.0 / 60_000;
        let name = format!("decocast.{:016x}", fingerprint([&*decofile_uid, reason, &minute.to_string()]));
        let mut queued = self.queued.lock();
        if queued.0 != minute {
            *queued = (minute, HashSet::new());
        }
        if !queued.1.contains(&name) {
            let is_warning = matches!(kind, EventReason::PublishFailing | EventReason::DeadLettered);
            let event =
                KubeEvent { name: name.clone(), target: target.clone(), decofile_uid, reason, is_warning, message, at };
            if self.queue.try_send(event).is_ok() {
                queued.1.insert(name);
            }
        }
    }
}

fn about(event: Option<&Event>, letter: Option<u64>, message: &str) -> String {
    let Some(event) = event else { return printable(message, LONGEST_MESSAGE) };
    let letter = letter.map(|number| format!(", letter {number}")).unwrap_or_default();
    let trace = if event.trace_id().is_empty() { String::new() } else { format!(", trace {}", event.trace_id()) };
    format!("{} (sequence {}{letter}{trace})", printable(message, LONGEST_MESSAGE), event.rank.order.sequence)
}

async fn send(kube: Kube, mut queued: mpsc::Receiver<KubeEvent>) {
    let mut next_warning = Instant::now();
    while let Some(event) = queued.recv().await {
        if let Err(error) = kube.create_event(&event).await
            && next_warning <= Instant::now()
        {
            tracing::warn!(%error, "--kube-events needs the right to create events: see deploy/components/events");
            next_warning = Instant::now() + BETWEEN_WARNINGS;
        }
        tokio::time::sleep(SPACING).await;
    }
}
