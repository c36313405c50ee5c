//! Small pieces of wording, and users' text made safe to show.

use jiff::{SignedDuration, Timestamp};

/// Whether a terminal would act on the character, rather than show it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with terminal control characters escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

/// At most `limit` bytes of the text, and a mark if any were cut.
pub fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

/// A user's value, to be named in a message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&shortened(text, 80)))
}

/// "1 host", "2 hosts".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or_default() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// "2h 30m".
pub fn span(duration: SignedDuration) -> String {
    format!("{:#}", SignedDuration::from_secs(duration.as_secs()))
}

/// The same, rounded up to whole minutes.
pub(crate) fn span_in_minutes(duration: SignedDuration) -> String {
    span(SignedDuration::from_mins((duration.as_secs() + 59) / 60))
}

/// "2027-01-04 19:00 UTC".
pub fn utc(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}

/// The first `most` items, and how many more there are.
pub fn at_most(most: usize, items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(most).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(separator)
}

/// The known name that was most likely meant, if any is close: one that begins with what was typed,
/// or is a few slips away.
pub fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = shortened(typed, 80).to_lowercase();
    let most_slips = (typed.len() / 3).max(1);
    let rated = known.into_iter().filter_map(|name| {
        let lower = name.as_ref().to_lowercase();
        let slips = strsim::damerau_levenshtein(&typed, &lower);
        let completes = typed.len() >= 3 && lower.starts_with(&typed);
        // A name that ends in a digit may go on with another, as a10 does in a100.
        let adds_digit =
            completes && lower[typed.len()..].starts_with(|c: char| c.is_ascii_digit());
        (completes || slips <= most_slips).then_some(((!completes, adds_digit, slips), name))
    });
    rated
        .min_by_key(|(rating, _)| *rating)
        .map(|(_, name)| name)
}

/// " Did you mean ...?", or nothing.
pub fn did_you_mean(nearest: Option<&str>) -> String {
    nearest
        .map(|name| format!(" Did you mean {}?", quoted(name)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelt_out_and_letters_kept() {
        assert_eq!(
            printable("é\u{1b}[2J\n\u{9b}\u{202e}日本"),
            "é\\u{1b}[2J\\n\\u{9b}\\u{202e}日本"
        );
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(shortened("日本語", 4), "日…");
        assert_eq!(shortened("abcd", 4), "abcd");
    }
}
