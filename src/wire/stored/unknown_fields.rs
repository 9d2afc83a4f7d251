//! Keeping the fields that a later release wrote, when this one rewrites a value.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The fields that tell one version, head, lease, pod's container, attempt or report from the next that is stored in
/// its place.
const IDENTITIES: [&str; 7] = ["/version/number", "/number", "/event/rank", "/id", "/incarnation", "/rank", "/reason"];

/// `new` as JSON, with each field of `original` that `T` does not have.
pub fn carry_over<T: Serialize + DeserializeOwned>(original: &[u8], new: &T) -> Option<Value> {
    let original: Value = serde_json::from_slice(original).ok()?;
    let known = serde_json::to_value(T::deserialize(&original).ok()?).ok()?;
    let mut new = serde_json::to_value(new).ok()?;
    merge(&original, &known, &mut new);
    Some(new)
}

/// A field stays only with the object that it describes: a new head does not inherit the old head's fields.
fn merge(original: &Value, known: &Value, new: &mut Value) {
    if IDENTITIES.iter().any(|identity| known.pointer(identity) != new.pointer(identity)) {
        return;
    }
    let (Value::Object(original), Value::Object(known), Value::Object(new)) = (original, known, new) else { return };
    for (name, value) in original {
        match (known.get(name), new.get_mut(name)) {
            (Some(known), Some(new)) => merge(value, known, new),
            (None, None) => drop(new.insert(name.clone(), value.clone())),
            _ => {}
        }
    }
}
