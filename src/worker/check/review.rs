//! What the guard would find in an event that has not been published. Whatever the event's level, this finds what
//! `refuse` would, against the gate's own baseline.

use std::sync::Arc;

use super::{wanted::Site, why};
use crate::{
    domain::{
        gate::{
            findings::{Finding, add_restored},
            outline::Outline,
        },
        machine::effect::NoContent,
        record::head::Head,
        site::decofile::Storage,
        versions::Undone,
    },
    wire::event::Publish,
    worker::content::Fetcher,
};

pub async fn review(fetcher: &Fetcher, site: &Site<'_>, publish: Publish) -> Result<Vec<Finding>, String> {
    let source = publish.source.clone()?;
    // The baseline's content is let go before the event's is read, so that a review cannot wait for its own memory.
    let baseline = baseline(fetcher, site).await.map_err(why)?;
    let failed = site.failed.iter().filter(|_| publish.details.waves.is_none());
    let rollbacks: Vec<Undone> = failed.chain(&site.record.versions.undone).cloned().collect();
    let message = publish.into_message("", "", Default::default());
    let content = fetcher.fetch(site.target, &message, &source, Some(site.decofile)).await.map_err(why)?;
    let mut findings = content.inventory.findings(baseline.as_deref());
    if let Some(head) = site.head().filter(|_| !rollbacks.is_empty()) {
        let baseline = head.version.address();
        let restored = fetcher.find_restored(site.target, &content, rollbacks, Some(&baseline)).await;
        if let Some(rollback) = unless_gone(restored).map_err(why)?.flatten() {
            add_restored(&mut findings, &rollback);
        }
    }
    Ok(findings)
}

/// The newest version or, for a site that has none, the stored copy which the gate would find first.
async fn baseline(fetcher: &Fetcher, site: &Site<'_>) -> Result<Option<Arc<Outline>>, NoContent> {
    let content = match site.head() {
        Some(Head { outline: Some(outline), .. }) => return Ok(Some(outline.clone())),
        Some(head) => fetcher.version_content(site.target, &head.version.address(), Some(site.decofile)).await,
        None if site.decofile.stored_commit_lags() || site.decofile.storage == Storage::Podless => return Ok(None),
        None => match fetcher.stored_copy(site.target, site.decofile).await {
            Err(no_content) if !no_content.may_soon_be_read(site.copy_is_long_unreadable) => return Ok(None),
            read => read,
        },
    };
    Ok(unless_gone(content)?.map(|content| Arc::new(content.inventory.outline())))
}

/// Gives `None` for earlier content that is gone for good, since the gate goes on without that. Any other failure stays
/// an error, since the gate would wait.
fn unless_gone<T>(read: Result<T, NoContent>) -> Result<Option<T>, NoContent> {
    match read {
        Err(no_content) if !no_content.is_temporary() => Ok(None),
        read => read.map(Some),
    }
}
