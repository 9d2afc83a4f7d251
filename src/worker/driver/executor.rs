//! Carrying out the machine's requests, each through the component whose job it is.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use super::{PodCaller, SiteAccess};
use crate::{
    domain::{
        machine::effect::{Failure, Request, Response},
        record::summary::Summary,
        target::Target,
    },
    nats::{NatsError, jetstream::once::Placed, stores::records::Records},
    worker::{
        content::{Fetcher, Messages},
        controls::ControlReader,
        driver::PlacementReader,
        reporter::{ActivityWriter, LetterWriter, ResultWriter},
        scheduler::Scheduler,
    },
};

pub struct Executor {
    pub records: Records,
    /// The scheduler is told of this worker's own reads and writes at once, and so need not wait for the watch.
    pub scheduler: Arc<Scheduler>,
    pub sites: SiteAccess,
    pub pods: PodCaller,
    pub messages: Messages,
    pub controls: Arc<ControlReader>,
    pub placement: PlacementReader,
    pub content: Arc<Fetcher>,
    pub results: ResultWriter,
    pub letters: LetterWriter,
    pub activity: ActivityWriter,
}

/// Each kind of request is boxed by itself, so that a hundred uploads do not each take the memory of the largest kind
/// of future.
fn boxed(
    work: impl Future<Output = Result<Response, NatsError>> + Send + 'static,
) -> BoxFuture<'static, Result<Response, Failure>> {
    let failure = |error: NatsError| match error.needs_a_change() {
        true => Failure::NatsRefuses(Arc::new(error)),
        false => Failure::Nats(Arc::new(error)),
    };
    work.map(move |done| done.map_err(failure)).boxed()
}

fn placed(Placed { sequence, duplicate }: Placed) -> Response {
    Response::Placed { sequence, duplicate }
}

fn done((): ()) -> Response {
    Response::Done
}

impl Executor {
    pub(super) fn execute(
        self: Arc<Self>,
        target: Arc<Target>,
        request: Request,
    ) -> BoxFuture<'static, Result<Response, Failure>> {
        match request {
            Request::ReadRecord => boxed(async move {
                let (record, version) = self.records.read(&target).await?;
                self.scheduler.record_changed(
                    &target,
                    version.sequence,
                    record.as_ref().map(Summary::of).unwrap_or_default(),
                );
                Ok(Response::Record(record.map(Box::new), version))
            }),
            Request::WriteRecord(record, read) => boxed(async move {
                let written = self.records.write(&target, &record, &read).await?;
                if let Some(version) = &written {
                    self.scheduler.record_changed(&target, version.sequence, Summary::of(&record));
                }
                Ok(Response::Written(written))
            }),
            Request::ReadPending(rank) => boxed(async move {
                let (pending, version) = self.records.read_pending(rank).await?;
                Ok(Response::Pending(pending.map(Box::new), version))
            }),
            Request::WritePending(rank, pending, read) => {
                boxed(async move { self.records.write_pending(rank, &pending, &read).await.map(Response::Written) })
            }
            Request::ErasePending(read) => boxed(async move { self.records.erase(&read).await.map(done) }),

            Request::ReadControls => boxed(async move { self.controls.read(&target).await.map(Response::Controls) }),
            Request::UpdateRollouts(update) => {
                boxed(
                    async move { self.controls.rollouts.update(&target, Some(*update)).await.map(Response::Rollouts) },
                )
            }
            Request::ReadPlacement => boxed(async move { self.placement.read(&target).await.map(Response::Placement) }),
            Request::ReadSite => boxed(async move { Ok(Response::Site(self.sites.read(&target).await)) }),
            Request::ReadDecofile => boxed(async move { Ok(Response::Decofile(self.sites.decofile(&target).await)) }),
            Request::WriteConditions { read, conditions, reason } => boxed(async move {
                Ok(Response::Patch(self.sites.write_conditions(&target, &read, conditions, reason).await))
            }),

            Request::FindMessage(event) => {
                boxed(async move { self.messages.find(&target, &event).await.map(Response::Message) })
            }
            Request::FetchContent { message, source, decofile } => boxed(async move {
                Ok(Response::Content(self.content.fetch(&target, &message, &source, decofile.as_deref()).await))
            }),

            Request::FetchStoredCopy(decofile) => {
                boxed(async move { Ok(Response::Content(self.content.stored_copy(&target, &decofile).await)) })
            }
            Request::FetchVersion(address, decofile) => boxed(async move {
                Ok(Response::Content(self.content.version_content(&target, &address, decofile.as_deref()).await))
            }),
            Request::HashAsFile(address, decofile) => boxed(async move {
                Ok(Response::FileRevision(self.content.file_revision(&target, &address, &decofile).await))
            }),
            Request::SaveContent(content) => {
                boxed(async move { self.content.save_content(&target, &content).await.map(done) })
            }
            Request::ReadVersions => {
                boxed(async move { self.content.version_log(&target).await.map(Response::Versions) })
            }
            Request::FindRestored { content, rollbacks, baseline } => boxed(async move {
                Ok(Response::Restored(
                    self.content.find_restored(&target, &content, rollbacks, baseline.as_ref()).await,
                ))
            }),

            Request::Probe { pod, not_after } => {
                boxed(async move { Ok(Response::Pod(self.pods.probe(&pod, not_after).await)) })
            }
            Request::Upload { pod, content, not_after } => {
                boxed(async move { Ok(Response::Pod(self.pods.upload(&pod, content, &self.content, not_after).await)) })
            }

            Request::AskRevision { pod, not_after } => {
                boxed(async move { Ok(Response::Pod(self.pods.ask_revision(&pod, not_after).await)) })
            }
            Request::HashPodContent { pod, revision, not_after } => boxed(async move {
                Ok(Response::Pod(self.pods.hash_content(&self.content, &pod, revision, not_after).await))
            }),
            Request::FetchPages { pod, host, views } => {
                boxed(async move { Ok(Response::Pages(self.pods.fetch_pages(&pod, &host, &views).await)) })
            }
            Request::PublishResult { result, letter } => {
                boxed(async move { self.results.publish(&target, &result, letter).await.map(placed) })
            }
            Request::ReadOutcome(sequence) => {
                boxed(async move { self.results.outcome_of(sequence).await.map(Response::Outcome) })
            }
            Request::FindFinalResult(event) => {
                boxed(async move { self.results.has_final(&target, &event).await.map(Response::HasResult) })
            }
            Request::Ack(address) => boxed(async move { self.results.acknowledge(&address).await.map(done) }),

            Request::Redeliver(address) => boxed(async move { self.results.redeliver(&address).await.map(done) }),
            Request::StoreLetter { result, message } => {
                boxed(async move { self.letters.store(&target, &result, message.as_deref()).await.map(placed) })
            }
            Request::ReadLetter(number) => {
                boxed(async move { self.messages.read_letter(&target, number).await.map(Response::Letter) })
            }
            Request::NextLetter { after } => {
                boxed(async move { self.letters.next(&target, after).await.map(Response::NextLetter) })
            }
            Request::CloseLetter(number) => boxed(async move { self.letters.close(&target, number).await.map(done) }),

            // The driver keeps the spans, and answers this by itself.
            Request::OpenSpan { .. } => std::future::ready(Err(Failure::WrongResponse)).boxed(),
        }
    }
}
