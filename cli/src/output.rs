//! Writes to standard output and standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use berth_core::text::{is_terminal_control, printable};
use clap::ValueEnum;
use comfy_table::{ContentArrangement, Table, presets};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use crate::{terminal, times};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// The output format
    #[arg(
        short = 'o',
        long = "output",
        global = true,
        default_value = "text",
        ignore_case = true
    )]
    pub format: Format,
}

impl Output {
    /// Prints an API response. In the text format, terminal control characters are escaped first.
    pub fn show<T: Serialize + DeserializeOwned>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let shown = harmless(value)?;
        self.format.print(value, || text(&shown))
    }
}

/// Returns a copy with the control characters in every string escaped. Times are made local only in
/// fields named `message`, which berth writes. Any other string may be a user's data.
pub fn harmless<T: Serialize + DeserializeOwned>(value: &T) -> Result<T> {
    fn clean(value: &mut Value) {
        match value {
            Value::String(text) => *text = printable(text),
            Value::Array(items) => items.iter_mut().for_each(clean),
            Value::Object(fields) => {
                fields.values_mut().for_each(clean);
                if let Some(Value::String(message)) = fields.get_mut("message") {
                    *message = times::localised(message);
                }
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value)?;
    clean(&mut value);
    Ok(serde_json::from_value(value)?)
}

/// JSON and YAML need not escape every character that a terminal obeys, but in double quotes they
/// may.
fn fully_escaped(text: &str) -> String {
    let escape = |c: char| {
        if needs_escape(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

fn needs_escape(c: char) -> bool {
    c > '~' && is_terminal_control(c)
}

fn yaml(value: &impl Serialize) -> Result<String> {
    let plain = serde_saphyr::to_string(value)?;
    if !plain.contains(needs_escape) {
        return Ok(plain);
    }
    // Only as a last resort, because a `Value` forgets the order of its fields.
    Ok(fully_escaped(&serde_saphyr::to_string(&Escapable(
        &serde_json::to_value(value)?,
    ))?))
}

/// Serializes each string that needs an escape in double quotes.
struct Escapable<'a>(&'a Value);

impl Serialize for Escapable<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(needs_escape) => {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Escapable)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (name, Escapable(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

impl Format {
    /// One value of a stream, for programs: a line of JSON, or a document of YAML.
    pub fn stream_entry(self, value: &impl Serialize) -> Result<Option<String>> {
        Ok(match self {
            Self::Text => None,
            Self::Json => Some(fully_escaped(&serde_json::to_string(value)?)),
            Self::Yaml => Some(format!("---\n{}", yaml(value)?.trim_end())),
        })
    }

    /// Prints the value for programs, or `text` for people.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self {
            Self::Text => text(),
            Self::Json => fully_escaped(&serde_json::to_string_pretty(value)?),
            Self::Yaml => yaml(value)?,
        })
    }
}

/// Prints a result.
pub fn print(text: &str) -> Result<()> {
    if text.is_empty() {
        Ok(())
    } else {
        print_bytes(format!("{}\n", text.trim_end()).as_bytes())
    }
}

/// Prints exactly these bytes. A closed pipe, as with `head`, is not an error.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout()
        .write_all(bytes)
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a message to standard error.
pub fn remark(text: &str) {
    let width = console::Term::stderr()
        .size_checked()
        .map_or(usize::MAX, |(_, columns)| columns.into());
    drop(writeln!(
        io::stderr(),
        "{}",
        textwrap::fill(text, by_words(width))
    ));
}

/// Prints a message that may come from the API to standard error, with control characters escaped
/// and times made local.
pub fn tell(text: &str) {
    remark(&times::localised(&printable(text)));
}

/// The terminal's width. Off a terminal it is the usual 80.
pub fn width() -> usize {
    terminal::columns().map_or(80, usize::from)
}

fn by_words(width: usize) -> textwrap::Options<'static> {
    textwrap::Options::new(width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
}

/// A paragraph that fits the terminal.
pub fn wrapped(text: &str) -> String {
    textwrap::fill(text, by_words(width()))
}

/// Plain columns. Cells wrap on a terminal only, so a pipe gets whole values.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(heading)
        .add_rows(rows);
    if let Some(columns) = terminal::columns() {
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(columns);
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A labelled paragraph that fits the terminal.
pub fn labelled(label: &str, text: &str) -> String {
    let first = format!("  {label:<8} ");
    let rest = " ".repeat(first.len());
    textwrap::fill(
        text,
        by_words(width())
            .initial_indent(&first)
            .subsequent_indent(&rest),
    ) + "\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_keeps_every_character_and_prints_none_that_a_terminal_obeys() {
        for c in (char::MIN..='\u{2100}').filter(|c| is_terminal_control(*c)) {
            let names = [
                format!("a{c}b"),
                format!("{c}'\\\""),
                format!("a\nb {c}\n"),
                format!("{c} long").repeat(50),
            ];
            let value = json!({"reservations": [{"names": names, "count": 8, "none": null}]});
            let printed = yaml(&value).unwrap();
            assert!(
                !printed.contains(|c| is_terminal_control(c) && !"\n\t".contains(c)),
                "{printed:?}"
            );
            assert_eq!(serde_saphyr::from_str::<Value>(&printed).unwrap(), value);
        }
    }

    #[test]
    fn only_messages_get_local_times() {
        let utc = "at 2027-01-05 19:00 UTC";
        let shown = harmless(&json!({"body": utc, "reason": {"message": utc}})).unwrap();
        assert_eq!(
            shown,
            json!({"body": utc, "reason": {"message": "at 2027-01-05 14:00"}})
        );
    }
}
