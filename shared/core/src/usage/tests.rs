use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::activity::Activity;
use crate::decide::Change;
use crate::fixtures::{World, minutes, seeded};

const PRICES: &str = "prices = { 'ml.p5.48xlarge' = 56, 'c7i.8xlarge' = 1.5 }";
const ALWAYS: Period = Timestamp::UNIX_EPOCH..Timestamp::constant(4_000_000_000, 0);

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Half a host, asked for 8 hours from 22:00 on the last of January, held for 4 and idle for 1.
fn ended() -> (World, Summary) {
    let mut world = World::h100(1, PRICES);
    world.now = time("2027-01-31T22:00:00Z");
    let mut record = world.active(json!({"gpu_count": 4, "duration_hours": 8}));
    let activity = Activity {
        idle_time: minutes(60),
        ..Activity::starting_at(world.now)
    };
    world.apply(
        &mut record,
        Change::Sampled {
            activity,
            step: None,
        },
    );
    world.now += minutes(240);
    world.apply(&mut record, Change::ReleaseFromPod);
    (world, record.summary)
}

fn figures(amounts: Amounts) -> [f64; 4] {
    [
        amounts.asked_gpu_hours,
        amounts.held.gpu_hours,
        amounts.busy_gpu_hours,
        amounts.held.cost,
    ]
}

#[test]
fn a_reservation_is_stamped_with_its_share_of_its_hosts_price() {
    let price =
        |types: &[&str], fields: Value| World::new(types, PRICES).active(fields).summary.price();
    assert_eq!(price(&["p5.48xlarge"], json!({"gpu_count": 1})), Some(7.0));
    assert_eq!(price(&["p5.48xlarge"; 2], json!({"nodes": 2})), Some(112.0));
    assert_eq!(
        price(&["c7i.8xlarge"], json!({"gpu_type": "cpu-x86"})),
        Some(1.5)
    );
    assert_eq!(price(&["g5.xlarge"], json!({"gpu_type": "a10g"})), None);
}

#[test]
fn hours_are_asked_held_and_busy_and_only_metered_ones_are_set_against_the_fleet() {
    let (world, summary) = ended();
    let metered = time("2027-02-01T01:00:00Z")..world.now;
    let amounts = Amounts::of(&summary, &ALWAYS, Some(&metered), world.now).unwrap();
    assert_eq!(figures(amounts), [32.0, 16.0, 12.0, 112.0]);
    assert_eq!(
        [amounts.metered.gpu_hours, amounts.metered.cost],
        [4.0, 28.0]
    );
}

#[test]
fn each_month_gets_its_part_once() {
    let (world, summary) = ended();
    let mut sums = BTreeMap::new();
    for _ in 0..2 {
        add_to_months(
            &mut sums,
            &summary,
            None,
            &world.settings,
            world.now + minutes(20),
        );
    }
    let months: Vec<_> = sums
        .values()
        .map(|sum| (sum.key.month.to_string(), figures(sum.amounts)))
        .collect();
    assert_eq!(
        months,
        [
            ("2027-01".to_owned(), [8.0, 8.0, 6.0, 56.0]),
            ("2027-02".to_owned(), [24.0, 8.0, 6.0, 56.0])
        ]
    );
}

#[test]
fn a_host_counts_from_when_it_joined_and_no_hour_is_split_between_two_sums() {
    let mut world = World::new(&["p5.48xlarge", "p5.48xlarge", "g5.xlarge"], PRICES);
    world.host("b").joined_at = Some(time("2027-01-04T09:30:00Z"));
    let pieces: Vec<_> =
        hours_between(time("2027-01-04T08:59:59.5Z")..time("2027-01-04T10:15:00Z")).collect();
    assert_eq!(
        Vec::from_iter(pieces.iter().map(|piece| piece.end)),
        ["09:00", "10:00", "10:15"].map(|end| time(&format!("2027-01-04T{end}:00Z")))
    );

    let hour = hourly_use(
        &Vec::from_iter(world.pool.hosts.all()),
        &pieces[1],
        &world.settings,
    );
    assert_eq!(
        hour.pools["h100"],
        HostTime {
            gpu_hours: 12.0,
            node_hours: 1.5,
            cost: 84.0,
            unpriced_node_hours: 0.0
        }
    );
    assert_eq!(hour.pools["a10g"].unpriced_node_hours, 1.0);
    let last_quarter = time("2027-01-04T09:45:00Z")..ALWAYS.end;
    assert_eq!(
        hour.within(&last_quarter)
            .map(|(_, time)| time.cost)
            .sum::<f64>(),
        21.0
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn two_periods_add_up_to_the_whole(minute in -10..300_i64) {
        let (world, summary) = ended();
        let cut = summary.started_at().unwrap() + minutes(minute);
        let mut sum = Amounts::default();
        for part in [ALWAYS.start..cut, cut..ALWAYS.end] {
            sum += Amounts::of(&summary, &part, None, world.now).unwrap_or_default();
        }
        for (added, whole) in figures(sum).into_iter().zip([32.0, 16.0, 12.0, 112.0]) {
            prop_assert!((added - whole).abs() < 1e-9, "{sum:?}");
        }
    }
}

#[test]
fn a_lease_that_berth_ends_late_costs_no_more() {
    let mut world = World::h100(1, PRICES);
    let mut record = world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.now += minutes(60 * 60);
    world.apply(&mut record, Change::Expire);
    let amounts = Amounts::of(&record.summary, &ALWAYS, Some(&ALWAYS), world.now).unwrap();
    assert_eq!([amounts.held.cost, amounts.metered.cost], [56.0; 2]);
}
