//! The object that carries the content of an event which has yet to be stored.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::{
    content::gzip,
    nats::{
        NatsError,
        stores::objects::{Objects, Slot},
    },
    ops::check::Site,
};

/// How much is uploaded between two reports of progress.
const UPLOAD_STEP: usize = 512 << 10;

/// Every try of one publish shares this object, so the publish leaves one object at most, however often its content is
/// built again.
#[derive(Clone)]
pub struct EventObject(Arc<Mutex<State>>);

struct State {
    slot: Slot,
    holds: Holds,
}

#[derive(PartialEq)]
enum Holds {
    Nothing,
    /// An upload has begun, and not finished.
    Part,
    /// The content with this revision.
    Content(String),
    /// An event may name the object, so it must stay as it is.
    Named,
}

impl EventObject {
    pub fn new(site: Site<'_>) -> Self {
        let name = format!("{}/{:032x}", site.target.namespace(), fastrand::u128(..));
        Self(Arc::new(Mutex::new(State { slot: Objects::content(site.connection).slot(&name), holds: Holds::Nothing })))
    }

    /// Uploads `content`, gzipped, unless the object has it already. Gives the object's name.
    ///
    /// `uploaded` is told of each further step of the upload, in bytes of the content before it was gzipped.
    pub async fn fill(
        &self,
        content: &Bytes,
        revision: &str,
        mut uploaded: impl FnMut(usize),
    ) -> Result<String, NatsError> {
        let (mut state, filled) = (self.0.lock().await, Holds::Content(revision.into()));
        if state.holds != filled && state.holds != Holds::Named {
            let plain = content.clone();
            let packed = tokio::task::spawn_blocking(move || gzip::pack(&plain)).await.ok().flatten();
            let mut rest = packed.map_or_else(|| content.clone(), Bytes::from);
            state.slot.expect_size(rest.len());
            let mut upload = state.slot.upload();
            state.holds = Holds::Part;
            upload.set_unpacked_size(content.len());
            let shrinkage = content.len() as f64 / rest.len().max(1) as f64;
            while !rest.is_empty() {
                let part = rest.split_to(rest.len().min(UPLOAD_STEP));
                uploaded((part.len() as f64 * shrinkage) as usize);
                upload.write(part).await?;
            }
            upload.finish().await?;
            state.holds = filled;
        }
        Ok(state.slot.name().into())
    }

    /// Notes that an event which names the object may have been stored.
    pub async fn keep(&self) {
        self.0.lock().await.holds = Holds::Named;
    }

    /// Removes the object, unless an event may name it. If the removal fails, the object expires as any upload does.
    pub async fn discard(&self) {
        let mut state = self.0.lock().await;
        if matches!(state.holds, Holds::Part | Holds::Content(_)) {
            state.holds = Holds::Nothing;
            let _ = state.slot.clear().await;
        }
    }
}
