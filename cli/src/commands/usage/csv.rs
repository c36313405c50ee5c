//! Usage for a spreadsheet.

use anyhow::Result;
use berth_api::usage::{FleetRow, Usage, UsageRow};
use berth_core::usage::Month;

/// Scripts count on the order, so a new column goes last.
const COLUMNS: [&str; 12] = [
    "user_id",
    "owner",
    "gpu_type",
    "reservations",
    "gpu_hours",
    "node_hours",
    "asked_gpu_hours",
    "busy_gpu_hours",
    "cost",
    "team",
    "reservation_id",
    "name",
];
/// Where a user's name and a team's would be. That row has no owner, so no user can pose as it.
const UNHELD: &str = "(not held)";

pub fn of_period(rows: &[UsageRow]) -> Result<Vec<u8>> {
    table(COLUMNS.into(), rows.iter().map(cells))
}

/// Each month ends with what nobody held, so that its costs add up to the fleet's.
pub fn of_months(months: &[Usage]) -> Result<Vec<u8>> {
    let records = months.iter().flat_map(|usage| {
        let rows = usage
            .rows
            .iter()
            .cloned()
            .chain(usage.fleet.iter().map(unheld));
        rows.map(|row| [vec![Month::of(usage.since).to_string()], cells(&row)].concat())
    });
    table([&["month"][..], &COLUMNS].concat(), records)
}

fn unheld(fleet: &FleetRow) -> UsageRow {
    UsageRow {
        user_id: UNHELD.to_owned(),
        team: Some(UNHELD.to_owned()),
        gpu_type: fleet.gpu_type.clone(),
        gpu_hours: fleet.unheld_gpu_hours,
        cost: fleet.unheld_cost,
        ..UsageRow::default()
    }
}

fn table(heading: Vec<&str>, records: impl Iterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    writer.write_record(heading)?;
    for record in records {
        writer.write_record(record)?;
    }
    Ok(writer.into_inner()?)
}

fn cells(row: &UsageRow) -> Vec<String> {
    let number = |value: f64| format!("{value:.4}");
    let optional = |text: &Option<String>| inert(text.as_deref().unwrap_or_default());
    vec![
        inert(&row.user_id),
        inert(&row.owner),
        inert(&row.gpu_type),
        row.reservations.to_string(),
        number(row.gpu_hours),
        number(row.node_hours),
        number(row.asked_gpu_hours),
        number(row.busy_gpu_hours),
        row.cost.map(number).unwrap_or_default(),
        optional(&row.team),
        optional(&row.reservation_id),
        optional(&row.name),
    ]
}

/// A spreadsheet runs a cell that begins like a formula, in quotes or not. Some also begin a cell
/// after `;`.
fn inert(text: &str) -> String {
    let is_formula = |cell: &str| {
        cell.trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    text.split(';')
        .map(|cell| format!("{}{cell}", if is_formula(cell) { "'" } else { "" }))
        .collect::<Vec<_>>()
        .join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        let row = UsageRow {
            user_id: " =1+\"1\";@x".into(),
            owner: "a@b,c".into(),
            gpu_hours: 1.5,
            cost: Some(10.32),
            name: Some("=A1".into()),
            ..UsageRow::default()
        };
        let text = String::from_utf8(of_period(&[row]).unwrap()).unwrap();
        assert_eq!(
            text.lines().nth(1),
            Some(
                r#""' =1+""1"";'@x","a@b,c","",0,1.5000,0.0000,0.0000,0.0000,10.3200,"","","'=A1""#
            )
        );
    }
}
