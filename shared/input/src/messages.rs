//! Reads requests and saved SQS events as queue messages.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::documents::strict_documents;
use crate::{Document, InputError};

/// One message found in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Where the message is in the file, such as "line 3".
    pub place: String,
    /// The text as it would be on the queue.
    pub body: String,
    /// SQS's message id, if the file is a saved event.
    pub message_id: Option<String>,
    /// SQS's `SenderId`, if the file is a saved event.
    pub sender: Option<String>,
}

/// A Lambda event, or what `aws sqs receive-message` prints.
#[derive(Deserialize)]
struct SavedEvent<'a> {
    #[serde(rename = "Records", alias = "Messages", borrow)]
    records: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct SavedRecord {
    #[serde(alias = "Body")]
    body: String,
    #[serde(rename = "messageId", alias = "MessageId")]
    message_id: Option<String>,
    #[serde(alias = "Attributes")]
    attributes: Option<SavedAttributes>,
}

#[derive(Deserialize)]
struct SavedAttributes {
    #[serde(rename = "SenderId")]
    sender: Option<String>,
}

/// Returns every message in a file, in order. A repeated key is an error, as it is on the queue.
pub fn messages(bytes: &[u8]) -> Result<Vec<Envelope>, InputError> {
    let mut envelopes = Vec::new();
    for Document { place, json } in strict_documents(bytes)? {
        if !json.starts_with('{') {
            return Err(InputError::NotAnObject(place));
        }
        let Ok(SavedEvent {
            records: Some(records),
        }) = serde_json::from_str(&json)
        else {
            envelopes.push(Envelope {
                place,
                body: json,
                message_id: None,
                sender: None,
            });
            continue;
        };
        let records: Vec<SavedRecord> = serde_json::from_str(records.get())
            .map_err(|error| InputError::Event(place.clone(), error))?;
        envelopes.extend(records.into_iter().zip(1..).map(|(record, n)| Envelope {
            place: format!("{place}, record {n}"),
            body: record.body,
            message_id: record.message_id,
            sender: record.attributes.and_then(|attributes| attributes.sender),
        }));
    }
    if envelopes.is_empty() {
        Err(InputError::Empty)
    } else {
        Ok(envelopes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn bodies(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        messages(bytes.as_ref())
            .unwrap()
            .iter()
            .map(|found| serde_json::from_str(&found.body).unwrap())
            .collect()
    }

    #[test]
    fn every_form_gives_the_same_messages() {
        let expected = [
            json!({"gpu_type": "h100", "name": "é😀"}),
            json!({"efa": "off"}),
        ];
        let [one, two] = &expected;
        let lines = format!("{one}\r\n\r\n{two}\r\n");
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
        };
        for form in [
            lines.clone().into_bytes(),
            format!("\u{feff}{one}\n\u{feff}{two}").into_bytes(),
            format!("{one:#}{two:#}").into_bytes(),
            format!("{:#}", json!(expected)).into_bytes(),
            json!({"Records": [{"body": one.to_string()}, {"body": two.to_string()}]})
                .to_string()
                .into_bytes(),
            json!({"Messages": [{"Body": one.to_string()}, {"Body": two.to_string()}]})
                .to_string()
                .into_bytes(),
            "# mine\n- gpu_type: h100\n  name: é😀\n- efa: off\n".into(),
            "---\n{gpu_type: h100, name: é😀}\n---\nefa: off\r\n---\n".into(),
            utf16(&format!("\u{feff}{lines}"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{lines}"), u16::to_be_bytes),
            utf16(&lines, u16::to_le_bytes),
        ] {
            assert_eq!(
                bodies(&form),
                expected,
                "{}",
                String::from_utf8_lossy(&form)
            );
        }
    }

    #[test]
    fn yaml_keeps_text_that_looks_like_another_type() {
        assert_eq!(
            bodies("env: {A: 007, B: no, C: 1_000}"),
            [json!({"env": {"A": "007", "B": "no", "C": "1_000"}})]
        );
    }

    #[test]
    fn each_message_knows_its_line() {
        let found = messages(b"[\n{\"a\": 1},\n\n{\"a\": 2}]\n{\"a\": 3}").unwrap();
        assert_eq!(
            found
                .iter()
                .map(|one| one.place.as_str())
                .collect::<Vec<_>>(),
            ["line 2", "line 4", "line 5"]
        );
    }

    #[test]
    fn errors_name_their_place() {
        let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            format!(
                "{text}a{n}: &a{n} [{}]\n",
                vec![format!("*a{}", n - 1); 9].join(", ")
            )
        });
        for (bytes, fault) in [
            (&b"{\"a\": 1}\n{\"gpu_count\": }"[..], "line 2 column 15"),
            (b"{\"gpu_count\": , \"name\": \"a # b\"}", "not valid JSON"),
            (b"a: 1\na: 2", "line 2"),
            (
                b"{\"a\": 1}\n{\"name\": \"caf\xe9\"}",
                "line 2 is not UTF-8",
            ),
            (b"{\"a\": 1}\n8", "line 2 is not a request"),
            (b"{\"Records\": [{}]}", "needs a \"body\""),
            (b"// mine\n{}", "JSON has no comments"),
            (b" \n", "empty"),
            (b"[]", "empty"),
            (bomb.as_bytes(), "valid YAML"),
            ("[".repeat(100_000).as_bytes(), "valid YAML"),
        ] {
            let error = messages(bytes).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
