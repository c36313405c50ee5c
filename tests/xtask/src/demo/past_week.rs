//! A made-up past for the usage charts. A lab is minutes old, so this goes straight into its table.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_core::activity::Activity;
use berth_core::reservation::{Ending, Lease, State, Summary};
use berth_core::settings::Settings;
use berth_core::usage::{FleetUse, HostTime};
use berth_lab::Lab;
use berth_store::DynamoTable;
use berth_store::table::{Item, Key, Table, Write};
use jiff::{SignedDuration, Timestamp};

use super::dashboard::FLEET;

const DAYS: i64 = 7;
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Each of these running reservations gets a forerunner on each day.
pub async fn invent(lab: &Lab, running: &[&str]) -> Result<()> {
    let table = DynamoTable::new(lab.stack.dynamodb(), &lab.stack.outputs.table_name);
    let start = Timestamp::now() - SignedDuration::from_hours(24 * DAYS);
    let days: Vec<_> = (0..DAYS)
        .map(|day| start + SignedDuration::from_hours(24 * day))
        .collect();
    let mut dice = fastrand::Rng::with_seed(1);
    for id in running {
        let record = lab.stack.record(id).await?;
        let summary = record.context("a reservation has no record")?.summary;
        let lines = days
            .iter()
            .map(|day| ledger_line(&summary, *day, &mut dice));
        table.transact(lines.collect::<Result<_>>()?).await?;
    }

    // The first tick has started the fleet's meter, which must start a week sooner.
    let store = lab.stack.store();
    let meter = Key {
        partition: "metering".into(),
        sort: "fleet".into(),
    };
    let hosts = fleet_for_a_day()?;
    let count_week = async || {
        table.transact(vec![Write::Delete(meter.clone())]).await?;
        store.start_meter(start).await?;
        let mut meter = store.meter().await?.context("the meter is gone")?;
        for &from in &days {
            let pools = hosts
                .iter()
                .map(|(pool, time)| (pool.as_str().into(), *time));
            let day = FleetUse {
                from,
                until: from + DAY,
                pools: pools.collect(),
            };
            store
                .add_fleet_use(&mut meter, &day, from + DAY * 90)
                .await?;
        }
        Ok(())
    };
    // A tick that moves the meter meanwhile causes a conflict.
    lab.sandbox
        .wait_until("the week is metered", count_week)
        .await
}

fn ledger_line(model: &Summary, started_at: Timestamp, dice: &mut fastrand::Rng) -> Result<Write> {
    let held = SignedDuration::from_hours(dice.i64(14..24));
    let ended_at = started_at + held;
    let lease = Lease {
        started_at,
        expires_at: started_at + DAY,
    };
    let summary = Summary {
        id: format!("{}-{}", model.id, started_at.as_second())
            .as_str()
            .into(),
        created_at: started_at,
        state: State::Ended {
            how: Ending::Cancelled,
            at: ended_at,
            lease: Some(lease),
            releasing: None,
        },
        activity: Some(Activity {
            sampled_until: ended_at,
            busy_until: ended_at,
            idle_time: SignedDuration::from_hours(dice.i64(0..7)),
            gpu_percent: None,
        }),
        ..model.clone()
    };
    let key = Key {
        partition: "ledger".into(),
        sort: format!("{ended_at:.6}#{}", summary.id),
    };
    Ok(Write::Put(Item::after(0, key, &summary)?))
}

fn fleet_for_a_day() -> Result<BTreeMap<String, HostTime>> {
    let catalogue = Settings::parse("")?.catalogue;
    let model = |(instance_type, hosts, price): (&str, usize, f64)| {
        let row = catalogue.get(instance_type).context("unknown type")?;
        let node_hours = hosts as f64 * 24.0;
        let time = HostTime {
            gpu_hours: node_hours * f64::from(row.gpus),
            node_hours,
            cost: node_hours * price,
            unpriced_node_hours: 0.0,
        };
        Ok((row.model.to_string(), time))
    };
    FLEET.into_iter().map(model).collect()
}
