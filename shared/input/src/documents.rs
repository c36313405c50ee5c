//! Splits a JSON, JSON Lines or YAML file into its top-level values.

use serde_json::value::RawValue;
use serde_saphyr::DuplicateKeyPolicy;

use crate::{InputError, text, yaml};

/// One top-level value of a file.
#[derive(Clone, Debug)]
pub struct Document {
    /// Where the value is in the file, such as "line 3" or "item 2".
    pub place: String,
    /// The value as JSON text, even if the file is YAML.
    pub json: String,
}

/// Returns the top-level values of a JSON or YAML file. A top-level list is replaced by its items.
///
/// If a key is repeated, the last value wins, as it does for kubectl.
pub fn documents(bytes: &[u8]) -> Result<Vec<Document>, InputError> {
    let text = text(bytes)?;
    if !starts_like_json(&text) {
        yaml::check_separators(&text)?;
        return not_empty(yaml::documents(&text, DuplicateKeyPolicy::LastWins)?);
    }
    let documents = match json_documents(&text) {
        Ok(documents) => documents,
        // YAML's flow style starts like JSON.
        Err(error) => yaml::documents(&text, DuplicateKeyPolicy::LastWins)
            .map_err(|_| InputError::Json(error))?,
    };
    not_empty(documents)
}

/// Like [`documents`], for requests. Invalid JSON is not retried as YAML, which would read
/// `"gpu_count": ,` as null.
pub(crate) fn strict_documents(bytes: &[u8]) -> Result<Vec<Document>, InputError> {
    let text = text(bytes)?;
    let documents = if starts_like_json(&text) {
        json_documents(&text).map_err(InputError::Json)?
    } else {
        yaml::documents(&text, DuplicateKeyPolicy::Error)?
    };
    not_empty(documents)
}

fn not_empty(documents: Vec<Document>) -> Result<Vec<Document>, InputError> {
    if documents.is_empty() {
        Err(InputError::Empty)
    } else {
        Ok(documents)
    }
}

fn starts_like_json(text: &str) -> bool {
    let opening = text.trim_start_matches(|c: char| c.is_whitespace() || "[{".contains(c));
    text.trim_start().starts_with(['[', '{', '/']) && opening.starts_with(['"', '“', '/'])
}

fn json_documents(text: &str) -> serde_json::Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut line = 1;
    let mut counted_to = 0;
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value?;
        let items = if value.get().starts_with('[') {
            serde_json::from_str(value.get())?
        } else {
            vec![value]
        };
        for item in items {
            let offset = item.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted_to..offset].matches('\n').count();
            counted_to = offset;
            documents.push(Document {
                place: format!("line {line}"),
                json: item.get().to_owned(),
            });
        }
    }
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn valid_yaml_is_read_however_unusual() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        for (yaml, expected) in [
            (format!("x:\n{}  - a", "  # b\n".repeat(200)), json!(["a"])),
            (
                format!("a: &a 1\nx: [{}]", "*a, ".repeat(200)),
                json!(vec![1; 200]),
            ),
            (
                format!("x: {}", nested(80)),
                serde_json::from_str(&nested(80)).unwrap(),
            ),
            (
                "a: &a {p: 1, q: 1}\nb: &b {r: 1}\nx: {<<: [*a, *b], q: 2}".into(),
                json!({"p": 1, "q": 2, "r": 1}),
            ),
            (
                "x: [12e45678, -.inf, !!float .NaN, 1.5]".into(),
                json!(["12e45678", "-.inf", ".NaN", 1.5]),
            ),
            (
                "x: {null: a, 1: b, true: c}".into(),
                json!({"null": "a", "1": "b", "true": "c"}),
            ),
            (
                "x: [é, !!timestamp 2027-01-04, !!binary /w==, !time a, !Ref b, !!str 8, !!int \
                 '8']"
                    .into(),
                json!(["é", "2027-01-04", "/w==", "a", "b", "8", 8]),
            ),
            (
                "{\"a\": ~, \"b\": /c, \"x\": [1, 007,]}".into(),
                json!([1, "007"]),
            ),
            ("{\"x\": 1} # a".into(), json!(1)),
            ("{\"x\": 1}\n---\n{\"x\": 2}".into(), json!(1)),
            ("{\"a\": 1, x: 'b'}".into(), json!("b")),
        ] {
            let object: Value =
                serde_json::from_str(&documents(yaml.as_bytes()).unwrap()[0].json).unwrap();
            assert_eq!(object["x"], expected, "{yaml}");
        }
    }

    #[test]
    fn the_last_of_a_repeated_key_counts_in_kubernetes_objects() {
        let found = documents(b"a: {p: 1}\na: &a {q: 1, q: 2}\nb: {<<: *a}").unwrap();
        assert_eq!(
            found[0].json,
            json!({"a": {"q": 2}, "b": {"q": 2}}).to_string()
        );
    }

    #[test]
    fn objects_that_were_joined_without_a_separator_are_refused() {
        assert_eq!(documents(b"kind: A\n---\nkind: B\n").unwrap().len(), 2);
        assert!(matches!(
            documents(b"kind: A\nspec: {}\nkind: B\n"),
            Err(InputError::Unseparated(3))
        ));
    }
}
