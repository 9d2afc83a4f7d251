//! The saver and the janitor, which change a record from outside the machine. Faults strike each of their steps.

use super::{
    requests::DEADLINE,
    scenario::{Fault, Store},
    workers::{WORKERS, WorkerEvent},
    world::{POLICY, World, millis},
};
use crate::domain::{cleanup, machine::effect::NoContent, record::Record, versions::version::Version};

/// How long each worker waits before it saves. The target is the first worker's share.
const SAVES_AFTER: [u64; WORKERS] = [1000, 7000, 11_000];
const AFTER_FAILURE: u64 = 4000;

/// The request that a saver or a janitor makes next.
#[derive(Clone)]
pub enum Chore {
    ReadUnsaved,
    Store(Vec<Version>),
    NoteSaved(Vec<Version>),
    ReadLeftover,
    /// The record with this sequence may go if the Decofile is gone.
    LookForDecofile(u64),
    Remove(u64),
    /// The janitor looks at the open letter that follows the number `after`.
    ReadLetter {
        after: u64,
        was_deleted: bool,
    },
    CloseLetter {
        number: u64,
        was_deleted: bool,
    },
}

impl Chore {
    fn first_step(&self) -> Self {
        match self {
            Self::ReadUnsaved | Self::Store(_) | Self::NoteSaved(_) => Self::ReadUnsaved,
            Self::ReadLeftover | Self::LookForDecofile(_) | Self::Remove(_) => Self::ReadLeftover,
            &Self::ReadLetter { was_deleted, .. } | &Self::CloseLetter { was_deleted, .. } => {
                Self::ReadLetter { after: 0, was_deleted }
            }
        }
    }
}

impl World {
    /// Sets the timers that the worker's watches call for. The workers take turns, as they do by their shares.
    pub fn plan_chores(&mut self, index: usize) {
        let worker = &mut self.workers[index];
        let Some((_, schedule)) = &worker.schedule else { return };
        let saves = schedule.summary.unsaved > 0 && !std::mem::replace(&mut worker.will_save, true);
        let cleans = self.kubernetes.decofile.is_none() && !std::mem::replace(&mut worker.will_clean, true);
        if saves {
            self.tell_worker(index, SAVES_AFTER[index], WorkerEvent::Chore(Chore::ReadUnsaved));
        }
        if cleans {
            self.tell_worker(index, millis(POLICY.decofile_wait), WorkerEvent::Chore(Chore::ReadLeftover));
        }
    }

    pub fn do_chore(&mut self, index: usize, chore: Chore) {
        let worker = &mut self.workers[index];
        worker.will_save &= !matches!(chore, Chore::ReadUnsaved);
        worker.will_clean &= !matches!(chore, Chore::ReadLeftover);
        let has_unsaved = worker.schedule.as_ref().is_some_and(|(_, schedule)| schedule.summary.unsaved > 0);
        if worker.draining || (matches!(chore, Chore::ReadUnsaved) && !has_unsaved) {
            return;
        }
        let (fault, again) = (self.draw_fault(index), chore.first_step());
        let next = match fault {
            Some(Fault::Freeze { .. } | Fault::CutOff { .. }) => Some((0, chore)),
            Some(Fault::Delay { millis }) => Some((millis, chore)),
            Some(Fault::LoseRequest) => Some((DEADLINE, again)),
            Some(Fault::LoseAnswer) => {
                self.take_step(index, chore);
                Some((DEADLINE, again))
            }
            _ => self.take_step(index, chore),
        };
        // A saver has one timer for a target.
        if let Some((delay, next)) = next
            && !(matches!(next, Chore::ReadUnsaved) && std::mem::replace(&mut self.workers[index].will_save, true))
        {
            self.tell_worker(index, delay, WorkerEvent::Chore(next));
        }
        fault.into_iter().for_each(|fault| self.strike(index, fault));
    }

    /// Gives the next step, and how long until it is taken.
    fn take_step(&mut self, index: usize, chore: Chore) -> Option<(u64, Chore)> {
        let stored = self.nats.record.as_ref();
        let next = match chore {
            Chore::ReadUnsaved => Chore::Store(stored?.1.versions.unsaved.clone()),
            Chore::Store(unsaved) if unsaved.is_empty() => return None,
            Chore::Store(unsaved) => {
                let saved: Vec<Version> = unsaved.into_iter().filter(|version| self.store_version(version)).collect();
                if saved.is_empty() {
                    return Some((AFTER_FAILURE, Chore::ReadUnsaved));
                }
                Chore::NoteSaved(saved)
            }
            // The saver reads the record again after a conflict, so its write comes to a single step.
            Chore::NoteSaved(saved) => {
                let mut record: Record = stored?.1.clone();
                saved.iter().for_each(|version| record.note_saved(version));
                if record != stored?.1 {
                    self.store_record(index, &record);
                }
                return (!record.versions.unsaved.is_empty()).then_some((AFTER_FAILURE, Chore::ReadUnsaved));
            }
            Chore::ReadLeftover => Chore::LookForDecofile(
                stored.filter(|(_, record)| cleanup::is_removable(record, self.server_time()))?.0,
            ),
            Chore::LookForDecofile(sequence) => match self.read_decofile() {
                Ok(None) => Chore::Remove(sequence),
                Ok(Some(_)) => return None,
                Err(_) => return Some((AFTER_FAILURE, Chore::ReadLeftover)),
            },
            Chore::Remove(sequence) => {
                if stored?.0 == sequence {
                    self.remove_record(index);
                }
                return None;
            }
            Chore::ReadLetter { after, was_deleted } => {
                let (number, event) = self.nats.next_closable_letter(after)?;
                let Ok(live) = self.read_decofile() else { return Some((AFTER_FAILURE, chore)) };
                let uid = Some(event.decofile_identity.uid.as_str()).filter(|uid| !uid.is_empty());
                if cleanup::is_orphaned(uid, &event.commit, live.as_deref(), was_deleted) {
                    Chore::CloseLetter { number, was_deleted }
                } else {
                    Chore::ReadLetter { after: number, was_deleted }
                }
            }
            Chore::CloseLetter { number, was_deleted } => {
                if std::mem::take(&mut self.nats.letters[number as usize - 1].open) {
                    self.tell(|| format!("the janitor of worker {index} closes letter {number}"));
                    self.check_orphaned_letter(number);
                }
                Chore::ReadLetter { after: number, was_deleted }
            }
        };
        Some((2, next))
    }

    /// A version whose content is gone gets its entry all the same, since later versions name it as the one below them.
    fn store_version(&mut self, version: &Version) -> bool {
        let content = self.fetch_version(&version.address(), self.kubernetes.decofile.as_deref());
        if self.nats.is_full(Store::Versions, self.now) || matches!(content, Err(NoContent::Unavailable(_))) {
            return false;
        }
        self.nats.versions.contents.extend(content.map(|content| content.revision.clone()));
        self.nats.versions.log.insert(version.number, version.clone());
        true
    }

    fn remove_record(&mut self, index: usize) {
        self.tell(|| format!("worker {index} removes the record"));
        self.check_removal();
        self.nats.record = None;
        self.model.record_is_lost(self.now);
        self.expect_losses();
        let sequence = self.new_id();
        self.broadcast(|| WorkerEvent::RecordRemoved(sequence));
    }
}
