//! Following the records, the Decofiles and the pods, and passing their news on.

use std::{convert::Infallible, sync::Arc, time::Duration};

use super::{Worker, census::Census, janitor::Chore, known::Change, parked::Cue};
use crate::{
    k8s::watch::{PodKind, WatchEvent},
    nats::{NatsError, message::StoredMessage, records::Records},
};

pub async fn records(worker: Arc<Worker>) {
    loop {
        let Err(error) = follow_records(&worker).await;
        tracing::debug!(%error, "watching the records again");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn follow_records(worker: &Worker) -> Result<Infallible, NatsError> {
    let mut cursor = Records::new(&worker.bus, worker.cluster()).watch().await?;
    worker.board.relist();
    while let Some(message) = cursor.next().await? {
        record_changed(worker, &message);
    }
    worker.board.relisted();
    loop {
        if let Some(message) = cursor.follow().await? {
            record_changed(worker, &message);
        }
    }
}

fn record_changed(worker: &Worker, message: &StoredMessage) {
    let Some(change) = Records::new(&worker.bus, worker.cluster()).change(message) else { return };
    let target = &change.target;
    if let Some(site) = worker.sites.active(target) {
        site.record_changed(change.sequence);
    }
    let Some(summary) = change.summary else { return worker.board.forget(target, change.sequence) };
    let rank = summary.rank;
    worker.board.observe(target, change.sequence, summary);
    if let Some(rank) = rank {
        worker.call_in(target, Cue::Head(rank));
    }
    if worker.known.lock().lacks(target) {
        worker.chores.orphan(target);
    }
}

pub async fn decofiles(worker: Arc<Worker>) {
    let seen = |seen: WatchEvent<_>| {
        let listed = matches!(seen, WatchEvent::Listed);
        let changes = worker.known.lock().see(seen, &worker.settings.condition_type);
        for (target, change) in &changes {
            worker.call_in(target, Cue::DecofileChanged);
            if *change == Change::Appeared {
                continue;
            }
            worker.board.nudge(target);
            if let Some(site) = worker.sites.active(target) {
                site.disturb();
            }
            match change {
                Change::Replaced => worker.chores.add(target, Chore::Replaced),
                Change::Deleted => worker.chores.add(target, Chore::Deleted),
                _ => {}
            }
            if *change == Change::Deleted && worker.board.has(target) {
                worker.chores.orphan(target);
            }
        }
        if listed {
            worker.chores.survey();
        }
    };
    worker.kube.watch_decofiles(seen).await;
}

pub async fn pods(worker: Arc<Worker>, kind: PodKind) {
    let mut census = Census::default();
    let seen = |seen: WatchEvent<_>| {
        let listed = matches!(seen, WatchEvent::Listed);
        for (group, difference) in census.see(seen) {
            let targets = worker.board.count_pods(&group, difference);
            targets.iter().filter_map(|target| worker.sites.active(target)).for_each(|site| site.disturb());
        }
        if listed {
            worker.board.pods_listed();
        }
    };
    worker.kube.watch_pods(kind, seen).await;
}
