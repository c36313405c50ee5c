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
macro_rules! notices {
    ($($name:ident: $safeguard:ident => $violation:literal,)*) => {$(
        #[test]
        fn $name() {
            let catches = |seed| {
                let violation = run(seed, Some(Sabotage::$safeguard), false).violation;
                violation.is_some_and(|found| found.contains($violation)) && run(seed, None, false).violation.is_none()
            };
            assert!((0..6000).any(catches));
        }
    )*};
}

notices! {
    without_the_commit_condition: CommitCondition => "GPUs are granted on",
    without_the_fence: Fence => "but has no claim",
    without_tombstones: Tombstone => "lives on after its cancel",
    without_the_disks_holder: DiskHolder => "disk held twice",
    without_the_queues_order: QueueOrder => "P7: the start of",
    without_avoidance: Avoidance => "went back to a host that failed it",
    without_counting_failed_starts: FailedStarts => "a host that keeps failing is still lent",
    without_the_quarantine_cap: QuarantineCap => "too much of the pool is quarantined",
    without_excused_attempts: ExcusedAttempts => "failed, but not by its own fault",
    without_the_deletion_time: DeletionTime => "quarantined without cause",
    without_the_outage_clock: OutageClock => "quarantined without cause",
    without_the_last_good_capacity: LastGoodCapacity => "but not its EFA",
    without_the_last_good_capacity_in_the_queue: LastGoodCapacity => "P7: the start of",
    without_care_for_a_change_of_pool: PoolChange => "GPUs are granted on",
    without_setting_bad_items_aside: SettingAside => "outlives its lease",
    without_the_audit: Audit => "no report names",
    without_the_last_good_settings: SettingsFallback => "became a dead letter",
    without_care_for_unknown_fields: UnknownFields => "written back with a field missing",
    without_repairing_services: ServiceRepair => "cannot be reached",
    without_warnings: Warnings => "its owner has not been told",
    without_keeping_an_early_short_cancel: EarlyShortCancel => "lives on after its cancel",
    without_refusing_while_github_is_down: GitHubRefusal => "became a dead letter",
}
