//! Tips for the mistakes that people bring from sbatch.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

/// Each with what berth has in its place.
const SLURM_FLAGS: [(&str, &str); 4] = [
    ("--dependency", "--after ID"),
    ("--gres", "TYPE:COUNT, as in h100:8"),
    ("--job-name", "--name NAME"),
    ("--partition", "TYPE, as in h100"),
];

/// Replaces clap's guess at what an unexpected argument of `submit`, `run` or `ssh` meant.
pub fn improve(mut error: Error, arguments: &[OsString]) -> Error {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    if error.kind() != ErrorKind::UnknownArgument || !(has("submit") || has("run") || has("ssh")) {
        return error;
    }
    let Some(ContextValue::String(unexpected)) = error.get(ContextKind::InvalidArg) else {
        return error;
    };
    let tip = match SLURM_FLAGS.iter().find(|(flag, _)| flag == unexpected) {
        Some((_, ours)) => format!("berth takes {ours}"),
        None if !unexpected.starts_with('-') && !has("--") => {
            "put -- before the command, as in: -- python3 train.py".to_owned()
        }
        None => return error,
    };
    error.remove(ContextKind::SuggestedArg);
    // It would show the guess too.
    error.remove(ContextKind::Usage);
    error.insert(
        ContextKind::Suggested,
        ContextValue::StyledStrs(vec![tip.into()]),
    );
    error
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Cli;

    fn complaint(line: &str) -> String {
        let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
        improve(Cli::try_parse_from(&arguments).err().unwrap(), &arguments).to_string()
    }

    #[test]
    fn habits_from_sbatch_get_the_way_out() {
        assert!(complaint("berth submit a10g train.sh").contains("put -- before the command"));
        let gres = complaint("berth submit a10g --gres=gpu:4 -- true");
        assert!(
            gres.contains("berth takes TYPE:COUNT") && !gres.contains("--gpus"),
            "{gres}"
        );
        assert!(complaint("berth submit a10g --nmae x -- true").contains("--name"));
    }

    #[test]
    fn an_unset_variable_is_no_array_and_no_dependency() {
        for flag in ["--array=", "--after="] {
            assert!(
                complaint(&format!("berth submit a10g {flag} -- true"))
                    .contains("a value is required")
            );
        }
    }
}
