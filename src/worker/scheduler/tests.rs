use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::{
    domain::{
        record::{lease::Lease, summary::HeadSummary},
        site::pod::tests::pod,
        time::Millis,
    },
    k8s::watch::{PodKind, WatchEvent},
    nats::workers::clock::Reading,
};

/// The server's clock starts at 0.
fn scheduler() -> (Scheduler, Target) {
    (
        Scheduler::new(
            Arc::new(DecofileIndex::new("Ours".into())),
            Arc::default(),
            Arc::new(Clock::new(Reading { server: Millis(0), at: Instant::now() })),
        ),
        "sites/a".parse().unwrap(),
    )
}

/// Tenths of a second until a target is claimed, if one is within an hour.
async fn next_claim(scheduler: &Scheduler) -> Option<(u128, Due)> {
    let start = Instant::now();
    let claim = async {
        loop {
            let target = tokio::select! {
                target = scheduler.next_due(Lane::News) => target,
                target = scheduler.next_due(Lane::Retries) => target,
            };
            if let Some(due) = scheduler.begin_claim(&target) {
                return (start.elapsed().as_millis() / 100, due);
            }
        }
    };
    timeout(Duration::from_secs(3600), claim).await.ok()
}

async fn tenths_to_claim(scheduler: &Scheduler) -> Option<u128> {
    next_claim(scheduler).await.map(|(tenths, _)| tenths)
}

fn due_at(seconds: i64) -> Summary {
    let head = Some(HeadSummary { is_open: true, ..HeadSummary::default() });
    Summary { due_at: Some(Millis(seconds * 1000)), head, ..Summary::default() }
}

#[tokio::test(start_paused = true)]
async fn a_target_is_claimed_when_due_and_again_each_second_until_its_record_changes() {
    let (scheduler, target) = scheduler();
    let written_later = async {
        sleep(Duration::from_secs(1)).await;
        scheduler.record_changed(&target, 2, due_at(5));
        scheduler.record_changed(&target, 1, due_at(3));
    };

    assert_eq!(tokio::join!(tenths_to_claim(&scheduler), written_later).0, Some(50));
    assert_eq!(tenths_to_claim(&scheduler).await, Some(10));
    scheduler.record_changed(&target, 3, Summary::default());
    assert_eq!(tenths_to_claim(&scheduler).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_claimed_only_after_it_has_gone_unrenewed_for_its_whole_length() {
    let (scheduler, target) = scheduler();
    let lease = |renewals| Lease { renewals, ..Lease::new(7, Duration::from_secs(30), 1) };
    for (sequence, renewals) in [(1, 0), (2, 1), (3, 1)] {
        scheduler.record_changed(&target, sequence, Summary { lease: Some(lease(renewals)), ..due_at(0) });
        sleep(Duration::from_secs(10)).await;
    }

    let (tenths, due) = next_claim(&scheduler).await.unwrap();

    assert_eq!(tenths, 100);
    assert!(due.observed_lease.unwrap().has_expired(&lease(1)));
}

#[tokio::test(start_paused = true)]
async fn other_pods_than_the_record_has_are_looked_into_once() {
    let (scheduler, target) = scheduler();
    let pods = SiteChecksum { groups: vec!["sites/id=a".into()], services: Vec::new(), sum: 5 };
    let start = |number| {
        scheduler
            .pods_changed(&scheduler.pods.apply(PodKind::Labelled, WatchEvent::Present(("sites".into(), pod(number)))))
    };
    scheduler.record_changed(&target, 1, Summary { pods, head: Some(HeadSummary::default()), ..Summary::default() });
    start(4);
    assert_eq!(tenths_to_claim(&scheduler).await, None, "the pods have not all been listed");

    for kind in [PodKind::Labelled, PodKind::UnlabelledRevision] {
        scheduler.pods.apply(kind, WatchEvent::Listed);
    }
    scheduler.reschedule();
    let (tenths, due) = next_claim(&scheduler).await.unwrap();
    assert_eq!((tenths, due.watched_pods), (0, Some(8)));
    scheduler.claimed(&target, due);
    assert_eq!(tenths_to_claim(&scheduler).await, None);

    assert_eq!(start(1), [target].into());
    assert_eq!(next_claim(&scheduler).await.unwrap().1.watched_pods, Some(10));
}

#[tokio::test(start_paused = true)]
async fn a_changed_decofile_cuts_an_open_events_wait_short() {
    let (scheduler, target) = scheduler();
    scheduler.record_changed(&target, 1, due_at(300));

    scheduler.decofile_changed(&target);

    assert_eq!(tenths_to_claim(&scheduler).await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_new_watch_forgets_the_records_that_are_gone_and_accepts_lower_sequences() {
    let (scheduler, kept) = scheduler();
    scheduler.record_changed(&kept, 90, due_at(60));
    scheduler.record_changed(&"sites/gone".parse().unwrap(), 91, due_at(1));

    scheduler.records_listing();
    scheduler.record_changed(&kept, 1, due_at(2));
    scheduler.records_listed();

    assert_eq!((scheduler.targets(), tenths_to_claim(&scheduler).await), (vec![kept], Some(20)));
}
