//! Paths into JSON values, and accessors that accept a value of any type.

use serde_json::Value;

/// Keys and indexes from the top of a file. The first is the index of a top-level object.
pub type Path = Vec<String>;

/// Returns the children of a mapping or list, each with its key or index.
pub fn children(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, child)| (key.clone(), child))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, child)| (index.to_string(), child))
            .collect(),
        _ => Vec::new(),
    }
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The keys and values of a mapping. Anything else has none.
pub fn fields(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    mapping
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value))
}

/// A path continued by the steps of a JSON pointer, such as `/spec/trainer`.
pub fn below(path: &[String], pointer: &str) -> Path {
    path.iter()
        .cloned()
        .chain(pointer.split('/').skip(1).map(str::to_owned))
        .collect()
}

/// Returns the child at a key or index.
pub fn child<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    value
        .get(step)
        .or_else(|| value.get(step.parse::<usize>().ok()?))
}

/// Returns the value at a path, and creates missing keys on the way.
pub fn slot<'a>(value: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, step| match value {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        Value::Object(_) | Value::Null => Some(&mut value[step]),
        _ => None,
    })
}

/// Returns the path of the first difference between two values.
pub fn difference(one: &Value, other: &Value) -> Option<Path> {
    if one == other {
        return None;
    }
    for (step, value) in children(one) {
        if let Some(rest) = child(other, &step).and_then(|other| difference(value, other)) {
            return Some([vec![step], rest].concat());
        }
    }
    Some(Path::new())
}
