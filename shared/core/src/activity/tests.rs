use proptest::prelude::*;

use super::*;
use crate::fixtures::{minutes, seeded};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// One character for each minute: quiet, GPU work, CPU work, typing, no GPU figure, or no sample.
fn samples(pattern: &str) -> Vec<Sample> {
    let printed = pattern.chars().zip(1..).filter(|(kind, _)| *kind != ' ');
    printed
        .map(|(kind, minute)| Sample {
            ended_at: START + minutes(minute),
            length: minutes(1),
            gpu: match kind {
                'g' => Some(GpuUse {
                    mean: 80,
                    peak: 100,
                }),
                '?' => None,
                _ => Some(GpuUse { mean: 0, peak: 0 }),
            },
            cpu_millis: if kind == 'c' { 200 } else { 199 },
            has_keystrokes: kind == 'k',
        })
        .collect()
}

fn add(before: Activity, members: &[Vec<Sample>], device: &Device) -> Activity {
    let members: Vec<_> = members.iter().map(Vec::as_slice).collect();
    before.with_samples(&members, device, &Idle::default(), START + minutes(100))
}

/// The minutes idle at the end, and in all.
fn idle_minutes(patterns: &[&str], device: &Device) -> (i64, i64) {
    let members: Vec<_> = patterns.iter().map(|pattern| samples(pattern)).collect();
    let activity = add(Activity::starting_at(START), &members, device);
    (activity.idle_for().as_mins(), activity.idle_time.as_mins())
}

#[test]
fn gpu_work_cpu_work_typing_and_missing_data_each_end_an_idle_time() {
    assert_eq!(idle_minutes(&["......"], &Device::Gpu), (6, 6));
    for pattern in ["...g..", "...c..", "...k..", "...?..", "... .."] {
        assert_eq!(idle_minutes(&[pattern], &Device::Gpu), (2, 5), "{pattern}");
    }
    assert_eq!(idle_minutes(&[""], &Device::Gpu), (0, 0));
}

#[test]
fn a_slice_is_never_idle_and_a_cpu_host_needs_no_gpu_figure() {
    assert_eq!(idle_minutes(&["...."], &Device::Mig("1g".into())), (0, 0));
    assert_eq!(idle_minutes(&["?c??"], &Device::Cpu), (2, 3));
}

#[test]
fn a_group_is_idle_only_while_every_member_is() {
    assert_eq!(idle_minutes(&["g.....", "..g..."], &Device::Gpu), (3, 4));
    assert_eq!(idle_minutes(&["......", ""], &Device::Gpu), (0, 0));
    assert_eq!(idle_minutes(&["....", ".....k"], &Device::Gpu), (0, 4));
}

#[test]
fn a_stuck_sampler_and_a_clock_that_runs_ahead_prove_nothing() {
    let mut stuck = samples("         .");
    stuck[0].length = minutes(10);
    let activity = add(Activity::starting_at(START), &[stuck], &Device::Gpu);
    assert_eq!(activity.idle_time, SignedDuration::ZERO);

    let ahead = add(
        Activity::starting_at(START),
        &[samples(&".".repeat(500))],
        &Device::Gpu,
    );
    assert_eq!(ahead.idle_for(), minutes(100));
}

#[test]
fn gpu_use_is_the_mean_of_the_new_samples() {
    let first = add(
        Activity::starting_at(START),
        &[samples("gg..")],
        &Device::Gpu,
    );
    assert_eq!(first.gpu_percent, Some(40));
    assert_eq!(
        add(first, &[samples("gg..g")], &Device::Gpu).gpu_percent,
        Some(80)
    );
    assert_eq!(
        add(first, &[samples("gg..?")], &Device::Gpu).gpu_percent,
        None
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reading_in_two_parts_counts_just_the_minutes_in_which_all_were_quiet(
        patterns in prop::collection::vec("[....gck? ]{20}\\.", 1..4),
        cuts in prop::collection::vec(0..21_usize, 3),
    ) {
        let early: Vec<_> = patterns.iter().zip(&cuts).map(|(pattern, cut)| samples(&pattern[..*cut])).collect();
        let whole: Vec<_> = patterns.iter().map(|pattern| samples(pattern)).collect();
        let activity = add(add(Activity::starting_at(START), &early, &Device::Gpu), &whole, &Device::Gpu);

        let is_quiet = |minute: &usize| patterns.iter().all(|pattern| pattern.as_bytes()[*minute] == b'.');
        prop_assert_eq!(activity.idle_time.as_mins() as usize, (0..21).filter(is_quiet).count());
        prop_assert_eq!(activity.idle_for().as_mins() as usize, (0..21).rev().take_while(is_quiet).count());
    }
}
