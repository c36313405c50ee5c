//! Applies edits to a file, keeping its encoding, byte-order marks and line endings.

use berth_input::TextFile;

use crate::edit::Edit;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Returns the file with the sorted edits applied. The edits refer to `text`, the result of
/// [`berth_input::text`].
pub fn apply(bytes: &[u8], text: &str, edits: &[Edit]) -> Option<Vec<u8>> {
    let mut file = TextFile::decode(bytes).ok()?;
    file.contents = splice(&file.contents, text, edits)?;
    Some(file.encode())
}

fn splice(original: &str, text: &str, edits: &[Edit]) -> Option<String> {
    let mut result = String::new();
    let mut rest = original;
    let mut done = 0;
    let mut ending = "\n";
    for edit in edits {
        let kept = take(&mut rest, text.get(done..edit.start)?, &mut ending)?;
        take(&mut rest, text.get(edit.start..edit.end)?, &mut ending)?;
        result.extend([kept, &edit.text.replace('\n', ending)]);
        done = edit.end;
    }
    Some(result + rest)
}

/// Removes and returns the prefix of `original` that normalizes to `text`. Stores the last line
/// ending in `ending`.
fn take<'a>(original: &mut &'a str, text: &str, ending: &mut &'static str) -> Option<&'a str> {
    let mut rest = *original;
    for c in text.chars() {
        if c != BYTE_ORDER_MARK {
            rest = rest.trim_start_matches(BYTE_ORDER_MARK);
        }
        if c == '\n' {
            *ending = ["\r\n", "\n", "\r"]
                .into_iter()
                .find(|ending| rest.starts_with(ending))?;
        }
        rest = if c == '\n' {
            rest.strip_prefix(*ending)
        } else {
            rest.strip_prefix(c)
        }?;
    }
    let taken = &original[..original.len() - rest.len()];
    *original = rest;
    Some(taken)
}
