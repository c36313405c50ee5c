//! The API's refusals name its fields, and the user typed flags.

const FLAGS: [(&str, &str); 16] = [
    ("disk_name", "the disk's name"),
    ("duration_hours", "--hours"),
    ("extension_hours", "--hours"),
    ("github_user", "--github"),
    ("gpu_count", "--gpus"),
    ("gpu_type", "TYPE"),
    ("host_names", "--host"),
    ("keep_hours", "--hours"),
    ("min_duration_hours", "--min-hours"),
    ("new_owner", "--to"),
    ("node_labels", "--node-label"),
    ("not_before", "--not-before"),
    ("notice_hours", "--notice"),
    ("size_gib", "--gib"),
    ("ssh_public_keys", "--key"),
    ("start_at", "--at"),
];

/// What is in quotes is the user's own text, and stays.
pub fn in_place_of_fields(message: &str, has_time_flag: bool) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let mut is_quoted = false;
    let mut translated = String::new();
    for piece in message.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let flag = match word {
            _ if is_quoted => None,
            "duration_hours" if has_time_flag => Some("--time"),
            // Elsewhere it is an ordinary word.
            "nodes" if translated.contains("--gpus") && translated.ends_with(" and ") => {
                Some("--nodes")
            }
            _ => FLAGS
                .iter()
                .find(|(field, _)| *field == word)
                .map(|(_, flag)| *flag),
        };
        translated.extend([flag.unwrap_or(word), &piece[word.len()..]]);
        is_quoted ^= piece.ends_with('"');
    }
    translated
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_field_names_outside_quotes_change() {
        assert_eq!(
            super::in_place_of_fields(
                r#"min_duration_hours is above duration_hours, "start_at" and limits.gpu_count_x."#,
                false
            ),
            r#"--min-hours is above --hours, "start_at" and limits.gpu_count_x."#
        );
    }
}
