//! Reading and editing the JSON documents that are compared.

use serde_json::Value;

/// The members of an object. Anything else has none.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of an array. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a limit such as `maxLength` or `MinValue` still lets through all that it did. Null is no
/// limit.
pub fn loosens(limit: &str, old: &Value, new: &Value) -> bool {
    match (old.as_f64(), new.as_f64()) {
        (Some(old), Some(new)) if limit.to_lowercase().contains("min") => new <= old,
        (Some(old), Some(new)) => new >= old,
        _ => new.is_null() || new == old,
    }
}

/// A copy with the member at this JSON pointer set, or with null removed.
pub fn edited(document: &Value, pointer: &str, value: Value) -> Value {
    let mut copy = document.clone();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let object = copy
        .pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .unwrap();
    let key = key.replace("~1", "/");
    if value.is_null() {
        assert!(object.remove(&key).is_some(), "{pointer} does not exist");
    } else {
        object.insert(key, value);
    }
    copy
}
