//! The rules that say what becomes a version, one story at a time. A content is a number, and so is its value.

use std::{sync::Arc, time::Duration};

use super::{
    Versions,
    claims::Fate,
    stack::{Placement, place_rollback, stack},
    stored_copy::StoredCopy,
    version::{Rollback, Version},
};
use crate::domain::{
    event::{
        Details, Event,
        order::{Order, Rank},
    },
    record::sync::ValueHash,
    site::decofile::{Decofile, Storage},
    time::Millis,
};

/// A site whose Decofile is on the commit c1, which holds content 1. Each step takes a second.
struct Story {
    versions: Versions,
    all: Vec<Version>,
    decofile: Decofile,
    now: Millis,
    sequence: u64,
}

impl Story {
    fn new() -> Self {
        let decofile = Decofile {
            uid: "uid".into(),
            generation: 0,
            resource_version: String::new(),
            deployment_id: "site".into(),
            commit: None,
            stored_commit: None,
            stored_at: None,
            storage: Storage::Podless,
            is_inline: false,
            created_at: Some(Millis(0)),
            spec_changed_at: None,
            conditions: Vec::new(),
        };
        let mut story = Self { versions: Versions::default(), all: Vec::new(), decofile, now: Millis(0), sequence: 0 };
        story.set_spec(1);
        story.store(1);
        story.versions.accept_deploy(None, Millis(0));
        story.accept(story.event(1), Placement::OnTop);
        story.versions.claims.0.clear();
        story
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    fn event(&self, content: u128) -> Event {
        Event {
            rank: Rank { order: Order { epoch: 1, sequence: self.sequence }, replay: 0 },
            revision: content.to_string(),
            value: Some(ValueHash(content)),
            published_at: self.now,
            ..Event::default()
        }
    }

    /// The next event, for the commit that holds its content.
    fn next(&mut self, content: u128) -> Event {
        self.wait(1);
        self.sequence += 1;
        Event {
            details: Arc::new(Details { for_commit: format!("c{content}"), ..Details::default() }),
            ..self.event(content)
        }
    }

    /// The next event, which waits for the Decofile to name its commit.
    fn next_waiting(&mut self, content: u128) -> Event {
        let event = Event { commit: format!("c{content}"), details: Arc::default(), ..self.next(content) };
        self.versions.note(&event, Fate::Open, self.now);
        event
    }

    fn accept(&mut self, mut event: Event, placement: Placement) {
        event.decofile_identity = self.decofile.identity(&event.commit);
        let version = self.versions.add(Version::of(&event), placement, self.all.last(), self.now);
        self.versions.accept(&event, self.all.last(), true, self.now);
        self.all.push(version);
    }

    fn publish(&mut self, content: u128) {
        let event = self.next(content);
        self.accept(event, Placement::OnTop);
    }

    /// Says whether the rollback made a version.
    fn roll_back(&mut self, content: u128, undoes: Option<u128>) -> bool {
        let rollback =
            Rollback { undoes_value: undoes.map(ValueHash), is_chosen: undoes.is_none(), ..Rollback::default() };
        let event = Event {
            details: Arc::new(Details { rollback: Some(rollback), ..Details::default() }),
            ..self.next(content)
        };
        let placement = place_rollback(&event, &stack(&self.all));
        match placement {
            Some(placement) => self.accept(event, placement),
            None => self.versions.accept(&event, None, false, self.now),
        }
        placement.is_some()
    }

    fn set_spec(&mut self, content: u128) {
        self.wait(1);
        self.decofile.generation += 1;
        (self.decofile.commit, self.decofile.spec_changed_at) = (Some(format!("c{content}")), Some(self.now));
    }

    /// Says whether the copy is then a deploy.
    fn store(&mut self, content: u128) -> bool {
        let copy = StoredCopy::new(&self.decofile, "stored", ValueHash(content), self.now);
        self.versions.see(&self.decofile, Some(copy), self.now);
        self.versions.waiting_deploy().is_some()
    }

    fn move_to(&mut self, content: u128) -> bool {
        self.set_spec(content);
        self.store(content)
    }

    /// The contents on the stack, from the bottom up.
    fn live(&self) -> Vec<u128> {
        stack(&self.all).iter().rev().map(|version| version.value.unwrap().0).collect()
    }
}

#[test]
fn a_publish_is_pushed_unless_it_is_equal_to_the_top_and_a_rollback_pops() {
    let mut story = Story::new();
    [2, 2, 3, 4].into_iter().for_each(|content| story.publish(content));
    assert_eq!(story.live(), [1, 2, 3, 4]);

    for (restores, undoes, expected) in [
        (3, Some(4), &[1, 2, 3][..]),
        (3, Some(4), &[1, 2, 3]),
        (9, None, &[1, 2, 3, 9]),
        (8, Some(9), &[1, 2, 3, 8]),
        (2, None, &[1, 2]),
    ] {
        assert!(story.roll_back(restores, undoes));
        assert_eq!(story.live(), expected);
    }
    assert!(!story.roll_back(6, Some(7)), "this cluster never had content 7");
    assert_eq!(story.live(), [1, 2]);
}

#[test]
fn a_rollback_does_not_undo_an_equal_version_from_before_the_one_that_it_restores() {
    for (restores, makes_version) in [(3, true), (2, false)] {
        let mut story = Story::new();
        [2, 3].into_iter().for_each(|content| story.publish(content));

        assert_eq!(story.roll_back(restores, Some(1)), makes_version);
        assert_eq!(story.live(), [1, 2, 3]);
    }
}

#[test]
fn a_copy_shares_its_events_fate_until_the_decofile_has_reached_it_and_left() {
    let mut story = Story::new();
    story.publish(2);
    story.roll_back(1, Some(2));

    story.set_spec(2);
    assert!(!story.store(22), "the copy is under the commit that was rolled back");
    assert!(story.move_to(3));
    assert!(story.move_to(2), "the claim has ended");
}

#[test]
fn a_rollback_that_makes_no_version_leaves_the_restored_content_to_a_deploy() {
    let mut story = Story::new();
    assert!(!story.roll_back(2, Some(3)));
    assert!(story.move_to(2));
}

#[test]
fn a_revert_claims_its_commit_although_a_trailing_decofile_began_on_equal_content() {
    let mut story = Story::new();
    story.publish(2);
    let revert = Event { value: Some(ValueHash(1)), ..story.next(3) };
    story.accept(revert, Placement::OnTop);
    story.publish(4);

    assert!(!story.move_to(2));
    story.set_spec(3);
    assert!(!story.store(1));
}

#[test]
fn an_event_claims_its_own_commit_although_equal_content_has_come_and_gone_before() {
    let mut story = Story::new();
    let waiting = story.next_waiting(5);
    story.set_spec(3);
    assert!(!story.store(5));
    assert!(story.move_to(4));
    story.set_spec(5);

    story.accept(waiting, Placement::OnTop);

    assert!(!story.store(5));
}

#[test]
fn an_event_that_still_waits_does_not_claim_again_once_the_decofile_has_left_it() {
    for commit_that_brings_it_back in [2, 4] {
        let mut story = Story::new();
        story.set_spec(2);
        let held = Event { decofile_identity: story.decofile.identity("c2"), ..story.next_waiting(2) };
        assert!(!story.store(2));
        assert!(story.move_to(3));
        story.set_spec(commit_that_brings_it_back);
        assert!(story.store(2), "the claim has ended");

        story.versions.note(&held, Fate::Open, story.now);
        assert!(story.versions.waiting_deploy().is_some());

        story.accept(held, Placement::OnTop);
        assert!(story.versions.waiting_deploy().is_none(), "the event has brought the copy's content");
    }
}

#[test]
fn a_claim_that_the_decofile_never_reaches_ends_a_day_after_the_result() {
    for (seconds, is_deploy) in [(86_000, false), (87_000, true)] {
        let mut story = Story::new();
        let refused = story.next(2);
        story.versions.note(&refused, Fate::Settled(story.now), story.now);
        story.wait(seconds);
        assert_eq!(story.move_to(2), is_deploy);
    }
}

#[test]
fn an_event_that_gave_up_leaves_its_copy_to_be_judged_unless_a_rollback_has_come_since() {
    for is_rolled_back in [false, true] {
        let mut story = Story::new();
        let event = story.next_waiting(2);
        story.versions.note(&event, Fate::GaveUp(story.now), story.now);
        if is_rolled_back {
            story.roll_back(7, Some(2));
        }
        assert_eq!(story.move_to(2), !is_rolled_back);
    }
}

#[test]
fn a_later_publish_does_not_bring_back_a_claim_whose_day_is_over() {
    let mut story = Story::new();
    let event = story.next_waiting(2);
    story.versions.note(&event, Fate::GaveUp(story.now), story.now);
    story.wait(87_000);
    story.publish(3);
    assert!(story.move_to(2));
}

#[test]
fn a_rollback_from_a_backlog_drops_no_deploy_that_came_after_it() {
    for (seconds, is_dropped) in [(4, true), (5, false)] {
        let mut story = Story::new();
        story.publish(2);
        let details = Arc::new(Details { rollback: Some(Rollback::default()), ..Details::default() });
        let rollback = Event { details, ..story.next(1) };
        story.wait(seconds);
        assert!(story.move_to(3));

        story.accept(rollback, Placement::Above(None));

        assert_eq!(story.versions.waiting_deploy().is_none(), is_dropped);
    }
}

#[test]
fn the_decofiles_order_decides_between_events_that_name_their_commits() {
    for publishes_before_the_result in [&[][..], &[4, 5]] {
        let mut story = Story::new();
        let (for_three, for_two) = (story.next_waiting(3), story.next_waiting(2));

        assert!(!story.move_to(2));
        story.accept(for_two, Placement::OnTop);
        publishes_before_the_result.iter().for_each(|content| story.publish(*content));
        story.versions.note_superseded(&for_three, story.now);

        assert!(story.move_to(3));
    }
}

#[test]
fn a_change_is_superseded_by_a_publish_over_five_seconds_after_its_spec() {
    for (seconds, is_deploy) in [(4, true), (5, false)] {
        let mut story = Story::new();
        story.set_spec(2);
        story.wait(seconds);
        story.publish(3);
        assert_eq!(story.store(2), is_deploy);
    }
}

#[test]
fn the_oldest_unsaved_versions_are_forgotten_without_breaking_the_stack() {
    let mut story = Story::new();
    let saved = story.versions.unsaved.remove(0);
    (2..50).for_each(|content| story.publish(content));

    let kept: Vec<u128> =
        stack(story.versions.unsaved.iter().chain([&saved])).iter().map(|it| it.value.unwrap().0).collect();

    assert_eq!(kept, (18..50).rev().chain([1]).collect::<Vec<_>>());
}

#[test]
fn of_a_commit_and_a_content_that_come_apart_the_later_is_claimed_for_a_day() {
    let (only_commit, only_content) = ((2, 7), (3, 2));
    for [first, later] in [[only_commit, only_content], [only_content, only_commit]] {
        for (seconds, is_deploy) in [(86_000, false), (87_000, true)] {
            let mut story = Story::new();
            story.publish(2);
            story.set_spec(first.0);
            assert!(!story.store(first.1));
            story.wait(seconds);
            story.set_spec(later.0);
            assert_eq!(story.store(later.1), is_deploy, "{later:?} after {seconds} s");
        }
    }
}
