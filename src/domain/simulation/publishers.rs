//! What the admin and ops put on the publish stream. A rollback is worked out from the model's versions.

use super::{
    contents::{Writer, hash_of, revision},
    model::{self, Cause, Ending, HoldMessage, Kind, Level, Publish, Tie, Value},
    nats::{Payload, name},
    scenario::Source,
    world::World,
};
use crate::domain::{
    event::{Details, order::Rank},
    gate::guard::Guard,
    versions::version::Rollback,
};

pub fn sha(commit: u8) -> String {
    format!("c{commit:02}0000")
}

pub fn guard(level: Level) -> Guard {
    match level {
        Level::Off => Guard::Off,
        Level::Warn => Guard::Warn,
        Level::Refuse => Guard::Refuse,
        Level::Auto => Guard::Auto,
        Level::Canary => Guard::Canary,
    }
}

impl World {
    /// A plain publish, as the model will know it.
    pub fn draft(&self, content: Value, tie: Tie) -> Publish {
        Publish {
            sequence: self.nats.events.len() as u64 + 1,
            at: self.now,
            content,
            tie,
            kind: Kind::Whole,
            level: self.model.flags.guard,
            passes_hold: false,
            readable_from: 0,
            replays: Vec::new(),
            endings: Vec::new(),
        }
    }

    pub fn publish(&mut self, publish: Publish) -> Rank {
        let revision = revision(Writer::Publisher, publish.content);
        self.publish_as(publish, revision, None)
    }

    fn publish_as(&mut self, publish: Publish, revision: String, rollback: Option<Rollback>) -> Rank {
        let (commit, for_commit) = match publish.tie {
            Tie::Untied => (String::new(), String::new()),
            Tie::Commit(commit) => (sha(commit), String::new()),
            Tie::ForCommit(commit) => (String::new(), sha(commit)),
        };
        let details = Details {
            guard: (publish.level != self.model.flags.guard).then(|| guard(publish.level)),
            for_commit,
            rollback,
            built_on: self.model.base_of(&publish).map(|base| self.revision_of(base)).unwrap_or_default(),
            passes_hold: publish.passes_hold,
            ..Details::default()
        };
        let payload = Payload::Publish { revision, commit, readable_from: publish.readable_from };
        self.model.history.publishes.push(publish);
        self.store_event(payload, details)
    }

    fn revision_of(&self, version: &model::Version) -> String {
        match version.cause {
            Cause::Found | Cause::Deploy => revision(Writer::Operator, version.content),
            Cause::Event(sequence) => match &self.nats.events[sequence as usize - 1].payload {
                Payload::Publish { revision, .. } => revision.clone(),
                _ => unreachable!("only a publish makes a version"),
            },
        }
    }

    pub fn roll_back(&mut self, to: Option<usize>, by_ops: bool) {
        let history = &self.model.history;
        let restored = to.map_or(history.live.way_back(), |back| history.versions.iter().rev().nth(back));
        let Some((restored, top)) = restored.copied().zip(history.live.top().copied()) else { return };
        self.publish_rollback(&restored, self.revision_of(&top), top.content, to.is_some(), by_ops);
    }

    /// The other cluster has this one's versions, and `undoes` on top of them.
    pub fn roll_back_ahead(&mut self, undoes: Value) {
        let Some(top) = self.model.history.live.top().copied().filter(|top| top.content != undoes) else { return };
        // The clusters share the store of versions.
        self.nats.versions.contents.insert(revision(Writer::Publisher, undoes));
        self.publish_rollback(&top, revision(Writer::Publisher, undoes), undoes, false, true);
    }

    fn publish_rollback(
        &mut self,
        restored: &model::Version,
        undone: String,
        undoes: Value,
        chosen: bool,
        by_ops: bool,
    ) {
        let restores = self.revision_of(restored);
        self.tell(|| format!("   it restores {restores}, and undoes {undone}"));
        let rollback = Rollback {
            restores: restores.clone(),
            undoes: undone,
            undoes_value: Some(hash_of(undoes)),
            is_chosen: chosen,
        };
        let (kind, draft) = (Kind::Rollback { undoes, chosen }, self.draft(restored.content, Tie::Untied));
        self.expectations.real_failure = true;
        self.publish_as(Publish { kind, level: Level::Off, passes_hold: by_ops, ..draft }, restores, Some(rollback));
    }

    pub fn hold(&mut self, is_release: bool) {
        let sequence = self.store_event(Payload::Hold { release: is_release }, Details::default()).order.sequence;
        self.model.history.holds.push(HoldMessage { sequence, at: self.now, is_release });
    }

    /// `back` counts the open letters from the newest.
    pub fn replay(&mut self, back: usize, force: bool) {
        let Some((letter, rank)) = self.nats.open_letter(back) else { return };
        // The command does not ask for a replay one way while it has been asked for the other way.
        let is_the_other_way = |payload: &Payload| match *payload {
            Payload::Replay { letter: own, force: forced, .. } => own == letter && forced != force,
            _ => false,
        };
        if self.nats.events.iter().any(|event| !event.acked && is_the_other_way(&event.payload)) {
            return;
        }
        self.tell(|| format!("   letter {letter} is about {}", name(rank)));
        if let Some(publish) = self.model.publish_mut(rank.order.sequence) {
            publish.replays.push((self.now, force));
        }
        self.store_event(Payload::Replay { letter, expected_rank: rank.next_replay(), force }, Details::default());
    }

    pub fn deploy_if_delivered(&mut self, lag: u64) {
        let Some(Publish { tie: Tie::ForCommit(commit), endings, .. }) = self.model.history.publishes.last() else {
            return;
        };
        if endings.iter().any(|(_, ending)| *ending == Ending::Delivered) {
            self.deploy(Source::Commit(*commit), lag);
        }
    }
}
