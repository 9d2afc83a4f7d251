//! Whether a pod, or the stored copy, has the content that is wanted.

/// A hash of what some content means, however it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueHash(pub u128);
