//! Stopping in two stages: work in flight first gets time to finish, and is then abandoned.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long the tasks get to hand their work back, once they are told to abandon it.
const ABORT_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// The tasks that the worker waits for before it exits.
    pub tasks: TaskTracker,
    pub draining: CancellationToken,
    pub aborting: CancellationToken,
}

impl Shutdown {
    /// Drains for `timeout` at most, or until `impatient` ends, and then aborts what is left.
    pub async fn stop(&self, timeout: Duration, impatient: impl Future<Output = ()>) {
        self.draining.cancel();
        self.tasks.close();
        tokio::select! {
            _ = tokio::time::timeout(timeout, self.tasks.wait()) => {}
            () = impatient => {}
        }
        self.aborting.cancel();
        let _ = tokio::time::timeout(ABORT_TIME, self.tasks.wait()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, sleep};

    use super::*;

    async fn seconds_to_stop(
        task: impl FnOnce(Shutdown) -> futures::future::BoxFuture<'static, ()>,
        second_signal: u64,
    ) -> u64 {
        let (shutdown, start) = (Shutdown::default(), Instant::now());
        shutdown.tasks.spawn(task(shutdown.clone()));
        shutdown.stop(Duration::from_secs(25), sleep(Duration::from_secs(second_signal))).await;
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn it_waits_no_longer_than_the_tasks_the_timeout_or_a_second_signal() {
        let until_aborted = |shutdown: Shutdown| Box::pin(shutdown.aborting.cancelled_owned()) as _;
        assert_eq!(seconds_to_stop(|_| Box::pin(sleep(Duration::from_secs(3))), 999).await, 3);
        assert_eq!(seconds_to_stop(until_aborted, 999).await, 25);
        assert_eq!(seconds_to_stop(until_aborted, 7).await, 7);
        assert_eq!(seconds_to_stop(|_| Box::pin(pending()), 999).await, 27);
    }
}
