//! Sizes, lengths of time, labels and ports, as people type them.

use anyhow::{Context, Result, ensure};

use crate::times;

/// A type, and the GPUs on each host.
pub type Hardware = (String, Option<u32>);

/// `h100`, `h100:8`, `8xH100` or `H100x8`.
pub fn hardware(text: &str) -> Result<Hardware> {
    if let Some((name, count)) = text.split_once(':') {
        let count = count
            .trim()
            .parse()
            .ok()
            .context("the count is a whole number, as in h100:8")?;
        return Ok((name.to_owned(), Some(count)));
    }
    let counted =
        |name: &str, count: &str| Some((name.trim().to_owned(), Some(count.trim().parse().ok()?)));
    let count_first = text
        .split_once(['x', 'X'])
        .and_then(|(count, name)| counted(name, count));
    // The x of cpu-x86 and rtx4090 is part of a name.
    let count_last = text.rsplit_once(['x', 'X']).filter(|(name, _)| {
        name.trim_end_matches(['g', 'G', 's', 'S', ' '])
            .ends_with(|c: char| c.is_ascii_digit())
    });
    let found = count_first.or_else(|| count_last.and_then(|(name, count)| counted(name, count)));
    Ok(found.unwrap_or_else(|| (text.to_owned(), None)))
}

/// `4`, `0.5`, `90m`, `1d 12h` or `1:30`.
pub fn hours(text: &str) -> Result<f64> {
    let text = text.trim();
    let hours = text
        .trim_end_matches('h')
        .parse()
        .ok()
        .or_else(|| clock(text, 2))
        .or_else(|| length(text));
    hours
        .filter(|hours: &f64| hours.is_finite() && *hours > 0.0)
        .context("give a number of hours above 0, such as 4, 0.5 or 90m")
}

/// Slurm reads `90` and `1:30` as minutes, where others mean hours. So only forms with one meaning are taken.
pub fn slurm_time(text: &str) -> Result<f64> {
    let hours = clock(text.trim(), 3)
        .or_else(|| length(text))
        .filter(|hours| *hours > 0.0);
    hours.context("give units, as in 90m or 2h, or the form [DAYS-]HH:MM:SS")
}

fn length(text: &str) -> Option<f64> {
    // The parser also takes a clock, in forms of its own.
    let length = times::length(text).ok().filter(|_| !text.contains(':'))?;
    Some(length.as_secs_f64() / 3600.0)
}

/// `[DAYS-]H:MM[:SS]`, with at least this many parts.
fn clock(text: &str, least_parts: usize) -> Option<f64> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let parts: Vec<u32> = time
        .split(':')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let is_clock =
        (least_parts..=3).contains(&parts.len()) && parts[1..].iter().all(|part| *part < 60);
    let hours: f64 = parts
        .iter()
        .zip([1.0, 60.0, 3600.0])
        .map(|(part, per_hour)| f64::from(*part) / per_hour)
        .sum();
    is_clock.then_some(f64::from(days.parse::<u32>().ok()?) * 24.0 + hours)
}

/// `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .context("write it as KEY=VALUE")
}

/// `PORT` or `LOCAL:REMOTE`, as ssh's `-L` takes it. Its longer forms stay as they are.
pub fn forward(text: &str) -> Result<String> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    if remote.contains([':', '/']) {
        return Ok(text.to_owned());
    }
    let is_port = |port: &str| port.parse::<u16>().is_ok_and(|port| port > 0);
    ensure!(
        is_port(local) && is_port(remote),
        "give a port such as 8888, or LOCAL:REMOTE"
    );
    Ok(format!("{local}:localhost:{remote}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_may_come_first_or_last() {
        for (text, name, count) in [
            ("8xH100", "H100", Some(8)),
            ("H100x8", "H100", Some(8)),
            ("a10gx4", "a10g", Some(4)),
            ("2 x l4", "l4", Some(2)),
            ("h100:8", "h100", Some(8)),
            ("cpu-x86", "cpu-x86", None),
            ("p5.48xlarge", "p5.48xlarge", None),
            ("rtx4090", "rtx4090", None),
        ] {
            assert_eq!(hardware(text).unwrap(), (name.to_owned(), count));
        }
    }

    #[test]
    fn a_time_with_two_meanings_is_refused() {
        assert_eq!(
            ["1.5", "1.5h", "90m", "1:30", "1h 30m", "01:30:00"].map(|text| hours(text).ok()),
            [Some(1.5); 6]
        );
        assert_eq!(
            ["0", "-1", "1:75", "nan", ""].map(|text| hours(text).ok()),
            [None; 5]
        );
        let times = ["2h", "1-12:00:00", "90", "1:30"].map(|text| slurm_time(text).ok());
        assert_eq!(times, [Some(2.0), Some(36.0), None, None]);
    }

    #[test]
    fn a_port_alone_is_forwarded_to_itself() {
        let forwards =
            ["8888", "1:2", "1:db:2", "web", "0"].map(|text| forward(text).unwrap_or_default());
        assert_eq!(
            forwards,
            ["8888:localhost:8888", "1:localhost:2", "1:db:2", "", ""]
        );
    }
}
