//! What a job runs on each of its nodes.

/// Unquoted at the start of a line, a shell would not take these for a program's name.
const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in",
    "select", "then", "time", "until", "while",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// A line for the user's shell.
    pub command: String,
    /// Runs on every node before the command runs on any.
    pub setup: Option<String>,
    /// Paths or patterns inside the job's folder. Without any, every file that changes is a result.
    pub results: Vec<String>,
    pub folder: Option<Folder>,
    /// The log keeps errors apart from output. Only one stream for both keeps their order.
    pub separate_stderr: bool,
}

/// A tar archive that the owner has uploaded, in parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub id: String,
    pub parts: u32,
}

/// The shell line for a command's words. One word is a line already. Several reach the program
/// unchanged.
pub fn command_line(words: &[String]) -> String {
    if let [line] = words {
        return line.clone();
    }
    let quoted = words.iter().enumerate().map(|(place, word)| {
        let is_syntax = place == 0 && (word.contains('=') || KEYWORDS.contains(&word.as_str()));
        let is_plain = !word.is_empty()
            && !word.starts_with('=')
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_./:,+@=-".contains(c));
        if is_plain && !is_syntax {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_a_shell_would_change_are_quoted() {
        for (words, line) in [
            (&["a | b"][..], "a | b"),
            (
                &["python", "train.py", "--lr=0.1"],
                "python train.py --lr=0.1",
            ),
            (
                &["echo", "$HOME", "it's", "", "*"],
                r"echo '$HOME' 'it'\''s' '' '*'",
            ),
            (&["time", "time"], "'time' time"),
            (&["A=b", "c"], "'A=b' c"),
        ] {
            let words: Vec<_> = words.iter().map(ToString::to_string).collect();
            assert_eq!(command_line(&words), line);
        }
    }
}
