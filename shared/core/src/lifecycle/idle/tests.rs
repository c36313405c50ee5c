use serde_json::{Value, json};

use super::*;
use crate::decide::amend;
use crate::facts::Code;
use crate::fixtures::{World, minutes, ready};
use crate::identity::Caller;
use crate::reservation::Record;

const RECLAIM: &str = "idle.policy = 'reclaim'\nidle.reclaim_without_disk = true";

/// Active reservations, each last busy when it started.
struct Fleet {
    world: World,
    records: Vec<Record>,
    busy_until: Vec<Timestamp>,
}

impl Fleet {
    fn new(hosts: usize, settings: &str, gpu_counts: &[u32]) -> Self {
        let mut world = World::h100(hosts, settings);
        let records: Vec<_> = gpu_counts
            .iter()
            .map(|gpus| world.active(json!({"gpu_count": gpus, "duration_hours": 24})))
            .collect();
        Self {
            busy_until: vec![world.now; records.len()],
            world,
            records,
        }
    }

    fn wait(&mut self, user: &str, mut fields: Value) -> Record {
        fields["user_id"] = user.into();
        let record = self.world.request(fields);
        self.world.publish();
        record
    }

    /// Lets time pass, applies the policy, and names each step: warn, deadline, call off or
    /// reclaim.
    fn after(&mut self, passed: i64) -> Vec<&'static str> {
        self.world.now += minutes(passed);
        self.judge(self.world.now)
    }

    fn judge(&mut self, sampled_until: Timestamp) -> Vec<&'static str> {
        let activities = self
            .records
            .iter()
            .zip(&self.busy_until)
            .map(|(record, &busy_until)| {
                (
                    record.summary.id.clone(),
                    Activity {
                        sampled_until,
                        ..Activity::starting_at(busy_until)
                    },
                )
            });
        let changes = idle_changes(
            &activities.collect(),
            &self.world.pool,
            &self.world.settings,
            self.world.now,
        );
        let steps = self.records.iter_mut().map(|record| {
            let Some((_, change)) = changes
                .iter()
                .find(|(summary, _)| summary.id == record.summary.id)
            else {
                return "";
            };
            self.world.apply(record, change.clone());
            match change {
                Change::Sampled {
                    step: Some(IdleStep::Warn { delay: None, .. }),
                    ..
                } => "warn",
                Change::Sampled {
                    step: Some(IdleStep::Warn { .. }),
                    ..
                } => "deadline",
                Change::Sampled {
                    step: Some(IdleStep::CallOff),
                    ..
                } => "call off",
                Change::Sampled {
                    step: Some(IdleStep::Reclaim { .. }),
                    ..
                } => "reclaim",
                _ => "",
            }
        });
        steps.collect()
    }

    fn warning(&self) -> &str {
        self.records[0]
            .warnings()
            .find(|note| note.code == Code::Idle)
            .map_or("", |note| &note.message)
    }

    fn keep(&mut self, length: Option<i64>) -> Result<(), Code> {
        let World { settings, now, .. } = &self.world;
        let keep = amend::keep(
            &self.records[0].summary,
            length.map(minutes),
            &Caller::named("dev"),
            settings,
            *now,
        );
        self.world.apply(
            &mut self.records[0],
            keep.map_err(|refusal| refusal.code())?,
        );
        Ok(())
    }
}

/// One host, whose holder has just been given a deadline because bob waits.
fn warned() -> Fleet {
    let mut fleet = Fleet::new(1, RECLAIM, &[8]);
    fleet.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(fleet.after(59), [""]);
    assert_eq!(fleet.after(1), ["deadline"]);
    fleet
}

#[test]
fn a_reclaim_comes_after_a_warning_that_names_who_waits_and_a_delay() {
    let mut fleet = warned();
    assert_eq!(
        fleet.warning(),
        "Idle for 1h, with no GPU work, little CPU and no typing. It ends at 2027-01-04 10:30 UTC \
         unless you use it or run `berth keep r1`. A command at a shell's prompt counts as use. It \
         has no disk, so its files would be lost. Waiting for its hosts: bob."
    );
    assert_eq!(fleet.after(29), [""]);
    assert_eq!(fleet.after(1), ["reclaim"]);
    let record = &fleet.records[0];
    assert_eq!(
        (
            record.summary.status(),
            record.reason.as_ref().unwrap().code
        ),
        (Status::Expired, Code::Reclaimed)
    );
    assert_eq!(fleet.warning(), "");
}

#[test]
fn only_the_policy_reclaim_sets_a_deadline_and_only_with_a_disk() {
    for (settings, first) in [
        ("", ""),
        ("idle.policy = 'warn'", "warn"),
        ("idle.policy = 'reclaim'", "warn"),
    ] {
        let mut fleet = Fleet::new(1, settings, &[8]);
        fleet.wait("bob", json!({"gpu_count": 8}));
        assert_eq!(
            [fleet.after(60), fleet.after(300)],
            [[first], [""]],
            "{settings}"
        );
        assert_eq!(
            fleet.warning().ends_with("Waiting for its hosts: bob."),
            first == "warn"
        );
    }
    let mut fleet = Fleet::new(1, "idle.policy = 'reclaim'", &[8]);
    fleet.records[0].summary.resources.disk = Some("home".into());
    fleet.world.pool.update(&fleet.records[0].summary);
    fleet.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(
        [fleet.after(60), fleet.after(30)],
        [["deadline"], ["reclaim"]]
    );
}

#[test]
fn nothing_is_reclaimed_for_a_request_that_it_would_not_help() {
    let later = "2027-01-06T09:00:00Z";
    for fields in [
        json!({"gpu_count": 8}),
        json!({"gpu_count": 4, "not_before": later}),
        json!({"gpu_count": 8, "start_at": later}),
    ] {
        // The second half of the host stays busy.
        let mut fleet = Fleet::new(1, RECLAIM, &[4, 4]);
        fleet.busy_until[1] += minutes(1000);
        fleet.wait("bob", fields.clone());
        assert_eq!(
            [fleet.after(60), fleet.after(300)],
            [["warn", ""], ["", ""]],
            "{fields}"
        );
    }
}

#[test]
fn two_halves_go_together_and_no_more_than_is_needed() {
    let mut halves = Fleet::new(1, RECLAIM, &[4, 4]);
    halves.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(
        [halves.after(60), halves.after(30)],
        [["deadline"; 2], ["reclaim"; 2]]
    );

    let mut hosts = Fleet::new(3, RECLAIM, &[8, 8, 8]);
    hosts.busy_until[0] += minutes(5);
    hosts.busy_until[2] += minutes(5);
    hosts.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(hosts.after(70), ["warn", "deadline", "warn"]);
    assert_eq!(hosts.after(30), ["", "reclaim", ""]);
    assert_eq!([hosts.after(1), hosts.after(30)], [[""; 3]; 2]);
}

#[test]
fn one_half_is_not_reclaimed_before_the_other_is_due() {
    let mut fleet = Fleet::new(1, RECLAIM, &[4, 4]);
    fleet.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(fleet.after(60), ["deadline"; 2]);
    fleet.busy_until[1] = fleet.world.now + minutes(10);
    assert_eq!(fleet.after(30), ["warn", "call off"]);
}

#[test]
fn any_activity_calls_it_off_even_if_it_is_idle_again_by_the_next_look() {
    let mut fleet = warned();
    fleet.busy_until[0] = fleet.world.now + minutes(1);
    assert_eq!(fleet.after(120), ["call off"]);
    assert_eq!(fleet.warning(), "");
    assert_eq!([fleet.after(1), fleet.after(29)], [["deadline"], [""]]);
}

#[test]
fn samples_that_stop_call_it_off_and_samples_that_lag_put_it_off() {
    let mut fleet = warned();
    fleet.world.now += minutes(31);
    assert_eq!(fleet.judge(fleet.world.now - minutes(2)), [""]);
    fleet.world.now += minutes(1);
    assert_eq!(fleet.judge(fleet.world.now - minutes(3)), ["call off"]);
}

#[test]
fn whoever_waits_next_brings_a_new_delay() {
    let mut fleet = warned();
    fleet.world.forget("r2");
    assert_eq!([fleet.after(10), fleet.after(60)], [["warn"], [""]]);
    fleet.wait("cy", json!({"gpu_count": 1}));
    assert_eq!(
        [fleet.after(1), fleet.after(29), fleet.after(1)],
        [["deadline"], [""], ["reclaim"]]
    );
}

#[test]
fn keep_calls_it_off_within_a_limit_for_the_whole_reservation() {
    let mut fleet = warned();
    assert_eq!(fleet.keep(None), Ok(()));
    assert_eq!(fleet.warning(), "");
    assert_eq!([fleet.after(119), fleet.after(1)], [[""], ["deadline"]]);

    assert_eq!(fleet.keep(Some(601)), Err(Code::OverLimit));
    // A repeat costs only the time that it adds.
    assert_eq!([fleet.keep(Some(570)), fleet.keep(Some(570))], [Ok(()); 2]);
    assert_eq!(fleet.after(570), ["deadline"]);
    assert_eq!(fleet.keep(None), Ok(()));
    assert_eq!(fleet.after(30), ["deadline"]);
    assert_eq!(fleet.keep(None), Err(Code::OverLimit));
}

#[test]
fn a_booking_that_nobody_comes_to_is_warned_sooner_but_not_before_its_time() {
    for (was_used, expected) in [(false, "deadline"), (true, "")] {
        let mut fleet = Fleet::new(1, RECLAIM, &[]);
        let start_at = fleet.world.now + minutes(60);
        let booking = fleet
            .world
            .request(json!({"gpu_count": 8, "start_at": start_at}));
        fleet.world.now = start_at - minutes(9);
        let mut booking = fleet.world.grant(booking);
        fleet.world.apply(&mut booking, ready());
        fleet.records.push(booking);
        fleet.busy_until.push(if was_used {
            start_at + minutes(2)
        } else {
            fleet.world.now
        });
        fleet.wait("bob", json!({"gpu_count": 8}));
        assert_eq!([fleet.after(9 + 14), fleet.after(6)], [[""], [expected]]);
    }
}

#[test]
fn a_lease_that_ends_within_the_delay_gets_no_deadline() {
    let mut fleet = Fleet::new(1, RECLAIM, &[8]);
    fleet.busy_until[0] += minutes(23 * 60 - 20);
    fleet.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(fleet.after(24 * 60 - 20), ["warn"]);
}

#[test]
fn a_very_short_keep_counts_for_the_whole_delay() {
    let mut fleet = warned();
    assert_eq!(fleet.keep(Some(1)), Ok(()));
    assert_eq!(fleet.records[0].summary.keep.unwrap().total, minutes(30));
}

#[test]
fn someone_who_starts_before_the_deadline_would_come_brings_none() {
    for (other_hours, step) in [(1.25, "warn"), (3.0, "deadline")] {
        let mut fleet = Fleet::new(2, RECLAIM, &[8]);
        fleet
            .world
            .active(json!({"gpu_count": 8, "duration_hours": other_hours}));
        fleet.wait("bob", json!({"gpu_count": 8}));
        assert_eq!(fleet.after(60), [step]);
    }
}

#[test]
fn one_log_that_cannot_be_read_withdraws_no_deadline_of_its_neighbour_and_brings_no_reclaim() {
    let mut fleet = Fleet::new(1, RECLAIM, &[4, 4]);
    fleet.wait("bob", json!({"gpu_count": 8}));
    assert_eq!(
        [fleet.after(60), fleet.after(29)],
        [["deadline"; 2], [""; 2]]
    );
    let unread = fleet.records.pop().unwrap();
    assert_eq!(fleet.after(2), [""]);
    fleet.records.push(unread);
    assert_eq!(fleet.after(1), ["reclaim"; 2]);
}
