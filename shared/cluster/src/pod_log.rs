//! Reads what `pod/sample.sh` and `pod/report-release.sh` print to the container's log.
//!
//! sshd writes there too, with names that strangers choose. Those never begin a line.

use berth_core::activity::{GpuUse, PodLog, Sample};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

#[derive(Deserialize)]
struct Line {
    seconds: u16,
    gpu: Option<Gpu>,
    cpu_millis: u32,
    typed: bool,
}

#[derive(Deserialize)]
struct Gpu {
    mean: u8,
    peak: u8,
}

/// Each line begins with the time that the kubelet gives it. One that cannot be read is missing data.
pub fn parse(log: &str) -> PodLog {
    let lines = || log.lines().filter_map(|line| line.split_once(' '));
    PodLog {
        samples: lines()
            .filter_map(|(time, text)| sample(time.parse().ok()?, text))
            .collect(),
        asks_for_release: lines().any(|(_, text)| text == "berth-release"),
    }
}

fn sample(ended_at: Timestamp, text: &str) -> Option<Sample> {
    let Line {
        seconds,
        gpu,
        cpu_millis,
        typed,
    } = serde_json::from_str(text.strip_prefix("berth-sample ")?).ok()?;
    Some(Sample {
        ended_at,
        length: SignedDuration::from_secs(seconds.into()),
        gpu: gpu
            .filter(|gpu| gpu.mean <= 100)
            .map(|Gpu { mean, peak }| GpuUse { mean, peak }),
        cpu_millis,
        has_keystrokes: typed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "2027-01-04T09:01:00.123456789Z";
    const SAMPLE: &str =
        r#"berth-sample {"seconds":60,"gpu":{"mean":40,"peak":97},"cpu_millis":1500,"typed":true}"#;

    #[test]
    fn samples_and_a_release_are_found_among_other_lines() {
        let log = parse(&format!(
            "{TIME} Server listening on 0.0.0.0 port 22.\r\n{TIME} {SAMPLE}\n{TIME} \
             berth-release\n"
        ));
        let expected = Sample {
            ended_at: TIME.parse().unwrap(),
            length: SignedDuration::from_mins(1),
            gpu: Some(GpuUse { mean: 40, peak: 97 }),
            cpu_millis: 1500,
            has_keystrokes: true,
        };
        assert_eq!(
            log,
            PodLog {
                samples: vec![expected],
                asks_for_release: true
            }
        );
    }

    #[test]
    fn a_strangers_user_name_and_a_cut_line_are_nothing() {
        let cut = &SAMPLE[..SAMPLE.len() - 5];
        for text in [
            "Invalid user berth-release",
            &format!("Invalid user {SAMPLE}"),
            cut,
            "berth-release from",
        ] {
            assert_eq!(
                parse(&format!("{TIME} {text}\n")),
                PodLog::default(),
                "{text}"
            );
        }
    }
}
