//! The simulation can fail, and a failure can be replayed.

use berth_sim::{Sabotage, run};

#[test]
fn a_seed_replays_exactly() {
    let first = run(1, None, true);
    assert!(first.trace.len() > 100);
    assert_eq!(run(1, None, true), first);
    assert_ne!(run(2, None, true).trace, first.trace);
}

/// One test for each safeguard, which passes at the first seed that shows the violation.
///
/// The search begins at a seed that showed it when it was last looked for, which only saves time.
macro_rules! notices {
    ($($name:ident: $safeguard:ident => $violation:literal from $first:literal,)*) => {$(
        #[test]
        fn $name() {
            let catches = |seed| {
                let violation = run(seed, Some(Sabotage::$safeguard), false).violation;
                violation.is_some_and(|found| found.contains($violation)) && run(seed, None, false).violation.is_none()
            };
            let seed = ($first..$first + 100_000).find(|&seed| catches(seed));
            println!("{} notices at {seed:?}", stringify!($name));
            assert!(seed.is_some());
        }
    )*};
}

notices! {
    without_the_commit_condition: CommitCondition => "GPUs are granted on" from 72,
    without_the_fence: Fence => "but has no claim" from 107,
    without_tombstones: Tombstone => "lives on after its cancel" from 0,
    without_the_disks_holder: DiskHolder => "P9: the disks name" from 1,
    without_the_queues_order: QueueOrder => "P7: the start of" from 223,
    without_stored_slots: StoredSlots => "in silence" from 5,
    without_commitments_across_pools: Commitments => "moved without cause" from 15,
    without_windows: Windows => "runs into a window" from 20,
    without_the_commit_condition_for_slots: CommitCondition => "P7" from 13,
    without_avoidance: Avoidance => "went back to a host that failed it" from 18,
    without_counting_failed_starts: FailedStarts => "a host that keeps failing is still lent" from 395,
    without_the_quarantine_cap: QuarantineCap => "too much of the pool is quarantined" from 1908,
    without_excused_attempts: ExcusedAttempts => "failed, but not by its own fault" from 30,
    without_the_deletion_time: DeletionTime => "quarantined without cause" from 0,
    without_the_outage_clock: OutageClock => "quarantined without cause" from 1_000_000_004,
    without_the_last_good_capacity: LastGoodCapacity => "brief trouble has left the calendar" from 725,
    without_care_for_a_change_of_pool: PoolChange => "GPUs are granted on" from 232,
    without_setting_bad_items_aside: SettingAside => "outlives its lease" from 89,
    without_the_audit: Audit => "no report names" from 69,
    without_the_last_good_settings: SettingsFallback => "became a dead letter" from 180,
    without_care_for_unknown_fields: UnknownFields => "written back with a field missing" from 715,
    without_repairing_services: ServiceRepair => "cannot be reached" from 719,
    without_warnings: Warnings => "its owner has not been told" from 1605,
    without_keeping_an_early_short_cancel: EarlyShortCancel => "lives on after its cancel" from 25,
    without_the_jobs_condition: JobCondition => "one try was made twice" from 36,
    without_waiting_for_results: WaitingForResults => "P11: it ended before" from 16,
    without_dependencies: Dependencies => "starts before the job that it waits for" from 34,
    without_retries: Retries => "owed a retry" from 141,
    without_the_outbox: Outbox => "has not reached the Topic" from 0,
    without_resending: Resending => "has not reached the Webhook" from 16,
    without_counting_missing_data_as_busy: MissingData => "though it was not idle" from 971,
    without_keystrokes: Keystrokes => "though it was not idle" from 162,
    without_the_reclaim_delay: ReclaimDelay => "before its delay had passed" from 16,
    without_keep: Keep => "while it was kept" from 757,
    without_refusing_while_github_is_down: GitHubRefusal => "became a dead letter" from 1,
}
