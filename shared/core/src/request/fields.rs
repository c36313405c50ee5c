//! Typed reading of a message's fields. Values are never echoed unless they are short and public.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::facts::{Expected, Found, MessageError, Refusal, Warning};
use crate::text::nearest;

/// Names that people guess, and that are too far from ours for spelling to connect.
const GUESSES: [(&str, &[&str]); 15] = [
    ("host_names", &["host", "hostname", "nodelist"]),
    ("keep_hours", &["hours", "duration", "duration_hours"]),
    ("notice_hours", &["hours", "notice"]),
    ("command", &["run", "cmd", "script"]),
    ("disk_name", &["disk"]),
    ("after", &["dependency", "depends_on"]),
    ("gpu_count", &["gpus", "gpu", "count", "num_gpus", "ngpus"]),
    ("gpu_type", &["instance_type", "model", "accelerator"]),
    ("duration_hours", &["hours", "duration", "time"]),
    ("extension_hours", &["hours", "duration", "duration_hours"]),
    ("ssh_public_keys", &["keys", "key", "ssh_key", "ssh_keys"]),
    ("start_at", &["at", "start", "start_time"]),
    ("min_duration_hours", &["min_hours", "min_duration"]),
    ("env", &["environment", "variables"]),
    (
        "nodes",
        &["num_nodes", "node_count", "hosts", "total_nodes"],
    ),
];

/// What to do about a field that no reader takes.
#[derive(Clone, Copy)]
pub(super) enum UnknownFields {
    /// Ignoring `gpus: 8` would hand out one GPU.
    Refuse,
    Warn,
}

/// The fields that have not been read yet.
pub(super) struct Fields {
    unread: Map<String, Value>,
    known: Vec<&'static str>,
    unknown_fields: UnknownFields,
}

impl Fields {
    pub fn new(unread: Map<String, Value>, unknown_fields: UnknownFields) -> Self {
        Self {
            unread,
            known: Vec::new(),
            unknown_fields,
        }
    }

    /// Gives a field the value that the URL has for it. The body may repeat that value, but not
    /// contradict it.
    pub fn supply(&mut self, field: &'static str, value: &str) -> Result<(), Refusal> {
        match self.unread.insert(field.to_owned(), value.into()) {
            Some(given) if given != value => Err(MessageError::ContradictsRoute {
                field,
                expected: value.to_owned(),
            }
            .into()),
            _ => Ok(()),
        }
    }

    /// Takes a field by its name or an alias. A null counts as absent.
    pub fn take(&mut self, names: &[&'static str]) -> Result<Option<Field>, Refusal> {
        self.known.extend(names.first());
        let mut first: Option<Field> = None;
        for &name in names {
            let Some(value) = self.unread.remove(name).filter(|value| !value.is_null()) else {
                continue;
            };
            match &first {
                None => first = Some(Field { name, value }),
                Some(first) if first.value == value => {}
                Some(first) => {
                    return Err(MessageError::AliasesDiffer {
                        first: first.name,
                        second: name,
                    }
                    .into());
                }
            }
        }
        Ok(first)
    }

    /// Takes a field whose value does not matter.
    pub fn ignore(&mut self, names: &[&'static str]) {
        self.known.extend(names.first());
        self.unread
            .retain(|name, _| !names.contains(&name.as_str()));
    }

    pub fn is_null(&self, name: &str) -> bool {
        self.unread.get(name).is_some_and(Value::is_null)
    }

    /// Takes a field and converts it.
    pub fn read<T>(
        &mut self,
        names: &[&'static str],
        convert: fn(Field) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        self.take(names)?.map(convert).transpose()
    }

    /// Takes short text. Empty text counts as absent.
    pub fn read_unless_empty(&mut self, name: &'static str) -> Result<Option<String>, Refusal> {
        Ok(self
            .read(&[name], Field::word)?
            .filter(|text| !text.is_empty()))
    }

    /// Refuses or warns of the fields that no reader took.
    pub fn check_unknown(&self) -> Result<Option<Warning>, Refusal> {
        let Some(name) = self.unread.keys().next() else {
            return Ok(None);
        };
        match self.unknown_fields {
            UnknownFields::Warn => Ok(Some(Warning::UnknownFields {
                names: self.unread.keys().cloned().collect(),
            })),
            UnknownFields::Refuse => Err(MessageError::UnknownField {
                name: name.clone(),
                nearest: self.nearest_known(name),
            }
            .into()),
        }
    }

    fn nearest_known(&self, name: &str) -> Option<&'static str> {
        for (ours, guesses) in GUESSES {
            if self.known.contains(&ours)
                && guesses.iter().any(|guess| guess.eq_ignore_ascii_case(name))
            {
                return Some(ours);
            }
        }
        nearest(name, self.known.iter().copied())
    }
}

/// One field's value, with its name for messages.
pub(super) struct Field {
    pub name: &'static str,
    pub value: Value,
}

impl Field {
    pub fn must_be(&self, expected: Expected) -> Refusal {
        let found = match &self.value {
            Value::Array(_) => Found::List,
            Value::Object(_) => Found::Object,
            scalar => Found::Scalar(scalar.to_string()),
        };
        MessageError::WrongType {
            field: self.name,
            expected,
            found,
        }
        .into()
    }

    /// Short text, without the spaces around it.
    pub fn word(self) -> Result<String, Refusal> {
        let text = scalar_text(&self.value).filter(|text| text.len() <= 512);
        text.map(|text| text.trim().to_owned())
            .ok_or_else(|| self.must_be(Expected::ShortText))
    }

    fn number(&self) -> Option<f64> {
        self.value
            .as_f64()
            .or_else(|| self.value.as_str()?.trim().parse().ok())
    }

    pub fn count(self) -> Result<u32, Refusal> {
        let whole = self
            .number()
            .filter(|number| number.fract() == 0.0 && (0.0..=1e6).contains(number));
        whole
            .map(|number| number as u32)
            .ok_or_else(|| self.must_be(Expected::Count))
    }

    pub fn hours(self) -> Result<SignedDuration, Refusal> {
        let seconds = self.number().map(|hours| (hours * 3600.0).round());
        match seconds {
            Some(seconds) if (1.0..=1e10).contains(&seconds) => {
                Ok(SignedDuration::from_secs(seconds as i64))
            }
            _ => Err(self.must_be(Expected::Hours)),
        }
    }

    /// To the second, and also as berth's own messages write it.
    /// The range keeps sums of times and leases from overflowing.
    pub fn time(self) -> Result<Timestamp, Refusal> {
        let time = self
            .value
            .as_str()
            .and_then(|text| text.trim().replace(" UTC", "Z").parse::<Timestamp>().ok());
        let second = time
            .map(Timestamp::as_second)
            .filter(|second| (0..100_000_000_000).contains(second));
        second
            .and_then(|second| Timestamp::from_second(second).ok())
            .ok_or_else(|| self.must_be(Expected::Time))
    }

    pub fn flag(self) -> Result<bool, Refusal> {
        let from_text = self
            .value
            .as_str()
            .and_then(|text| text.trim().to_lowercase().parse().ok());
        self.value
            .as_bool()
            .or(from_text)
            .ok_or_else(|| self.must_be(Expected::Flag))
    }

    /// A list of texts, or one alone.
    pub fn texts(self) -> Result<Vec<String>, Refusal> {
        let items = self
            .value
            .as_array()
            .map_or(std::slice::from_ref(&self.value), Vec::as_slice);
        let texts: Option<_> = items
            .iter()
            .map(|item| item.as_str().map(str::to_owned))
            .collect();
        Ok(texts.ok_or(MessageError::NotAListOfStrings { field: self.name })?)
    }

    pub fn pairs(self) -> Result<BTreeMap<String, String>, Refusal> {
        let field = self.name;
        let Value::Object(object) = self.value else {
            return Err(MessageError::NotAMap { field }.into());
        };
        let mut pairs = BTreeMap::new();
        for (key, value) in object {
            let Some(text) = scalar_text(&value) else {
                return Err(MessageError::MapValueNotText { field, key }.into());
            };
            pairs.insert(key, text);
        }
        Ok(pairs)
    }
}

/// Fractions are left out: `1.10` has become `1.1` by now, which is not what the user wrote.
pub(super) fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}
