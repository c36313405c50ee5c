//! Usage for people.

use berth_api::usage::{FleetRow, Usage, UsageRow, total};
use berth_core::text::shortened;
use berth_core::usage::Month;

use super::Grouping;
use crate::output;
use crate::screen::words;

pub fn of_period(usage: &Usage, by: Grouping) -> String {
    let period = format!(
        "from {} to {}",
        words::dated(usage.since),
        words::dated(usage.until)
    );
    report(usage, by, &period)
}

pub fn of_months(months: &[Usage], by: Grouping) -> String {
    if months.is_empty() {
        return "Nothing was held in those months.".to_owned();
    }
    let reports = months.iter().map(|usage| {
        let month = Month::of(usage.since);
        format!("{month}\n\n{}", report(usage, by, &format!("in {month}")))
    });
    Vec::from_iter(reports).join("\n\n")
}

fn report(usage: &Usage, by: Grouping, period: &str) -> String {
    let Usage { rows, fleet, .. } = usage;
    let mut parts = Vec::new();
    if rows.is_empty() {
        parts.push(format!("Nothing was held {period}."));
    } else {
        let gpu_hours: f64 = rows.iter().map(|row| row.gpu_hours).sum();
        let cost =
            total(rows.iter().map(|row| row.cost)).map(|cost| format!(" They cost {cost:.2}."));
        parts.push(table(rows, by));
        parts.push(output::wrapped(&format!(
            "{gpu_hours:.1} GPU-hours {period}.{}",
            cost.unwrap_or_default()
        )));
    }
    if !fleet.is_empty() {
        parts.push(fleet_table(fleet));
    }
    let notes = notes(usage);
    parts.extend((!notes.is_empty()).then(|| output::wrapped(&notes.join(" "))));
    parts.join("\n\n")
}

/// Makes a row's first cells.
type Cells<'a> = &'a dyn Fn(&UsageRow) -> Vec<String>;

fn table(rows: &[UsageRow], by: Grouping) -> String {
    let ids = words::DistinctIds::new(rows.iter().filter_map(|row| row.reservation_id.as_deref()));
    let (first_columns, cells): (&[_], Cells) = match by {
        Grouping::User => (&["USER", "TYPE", "RESERVATIONS"], &|row| {
            vec![
                row.user_id.clone(),
                row.gpu_type.clone(),
                format!("{:12}", row.reservations),
            ]
        }),
        Grouping::Team => (&["TEAM", "TYPE", "RESERVATIONS"], &|row| {
            let team = row.team.clone().unwrap_or("(no team)".into());
            vec![
                team,
                row.gpu_type.clone(),
                format!("{:12}", row.reservations),
            ]
        }),
        Grouping::Reservation => (&["ID", "NAME", "USER", "TYPE"], &|row| {
            let id = ids.shown(row.reservation_id.as_deref().unwrap_or_default());
            let name = shortened(row.name.as_deref().unwrap_or("-"), 24);
            vec![
                id.to_owned(),
                name,
                row.user_id.clone(),
                row.gpu_type.clone(),
            ]
        }),
    };
    let figures = |row: &UsageRow| {
        vec![
            format!("{:9.1}", row.gpu_hours),
            format!("{:10.1}", row.node_hours),
            format!("{:7.1}", row.asked_gpu_hours),
            format!("{:7.1}", row.busy_gpu_hours),
            money(row.cost, 9),
        ]
    };
    let heading = [
        first_columns,
        &["GPU-HOURS", "NODE-HOURS", "  ASKED", "   BUSY", "     COST"],
    ]
    .concat();
    output::table(
        &heading,
        rows.iter().map(|row| [cells(row), figures(row)].concat()),
    )
}

fn fleet_table(fleet: &[FleetRow]) -> String {
    let cells = |name: &str, rows: &[FleetRow]| {
        vec![
            name.to_owned(),
            format!("{:9.1}", rows.iter().map(|row| row.gpu_hours).sum::<f64>()),
            format!(
                "{:8.1}",
                rows.iter().map(|row| row.unheld_gpu_hours).sum::<f64>()
            ),
            money(total(rows.iter().map(|row| row.cost)), 9),
            money(total(rows.iter().map(|row| row.unheld_cost)), 13),
        ]
    };
    let models = fleet
        .iter()
        .map(|row| cells(&row.gpu_type, std::slice::from_ref(row)));
    let all = (fleet.len() > 1).then(|| cells("all", fleet));
    output::table(
        &[
            "FLEET",
            "GPU-HOURS",
            "NOT HELD",
            "     COST",
            "COST NOT HELD",
        ],
        models.chain(all),
    )
}

fn money(cost: Option<f64>, width: usize) -> String {
    cost.map_or_else(
        || format!("{:>width$}", "-"),
        |cost| format!("{cost:width$.2}"),
    )
}

/// Whatever keeps the figures from matching a bill.
fn notes(
    Usage {
        since,
        rows,
        fleet,
        fleet_since,
        ..
    }: &Usage,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(start) = fleet_since.filter(|start| start > since && !fleet.is_empty()) {
        notes.push(format!(
            "The fleet is counted only from {}.",
            words::clock(start)
        ));
    }
    let in_rows: f64 = rows.iter().map(|row| row.gpu_hours).sum();
    let in_fleet: f64 = fleet.iter().map(|row| row.held_gpu_hours).sum();
    if notes.is_empty() && !fleet.is_empty() && in_rows - in_fleet >= 0.05 {
        notes.push(format!(
            "The fleet is counted once a minute, and does not yet have the last {:.1} \
             GPU-hours held.",
            in_rows - in_fleet
        ));
    }
    let held = rows.iter().map(|row| (row.cost, row.unpriced_node_hours));
    let (costs, unpriced): (Vec<_>, Vec<_>) = held
        .chain(fleet.iter().map(|row| (row.cost, row.unpriced_node_hours)))
        .unzip();
    if unpriced.iter().any(|hours| *hours > 0.0) {
        let note = match total(costs) {
            None => "There are no costs, since the operator had set no prices.",
            Some(_) => "Some hours had no price, and are missing from the costs.",
        };
        notes.push(note.to_owned());
    }
    notes
}
