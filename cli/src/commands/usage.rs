//! `berth usage`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::capacity::{Usage, UsageRow};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

use super::SUCCESS;
use crate::output::{self, Format, Output};
use crate::remote::Remote;
use crate::screen::words;

/// Sum GPU-hours by user and type.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth usage --since 7d
  berth usage --since 2027-01-01 --until 2027-02-01 -o csv")]
pub struct Arguments {
    /// A local date or time, or how long ago [default: 30d]
    #[arg(long, value_name = "WHEN", value_parser = time)]
    since: Option<Timestamp>,
    /// A local date or time, or how long ago [default: now]
    #[arg(long, value_name = "WHEN", value_parser = time)]
    until: Option<Timestamp>,
    /// How to print the result
    #[arg(
        short,
        long,
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    output: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Text,
    Json,
    Yaml,
    Csv,
}

fn time(text: &str) -> Result<Timestamp> {
    let local = || {
        text.parse::<DateTime>()
            .ok()?
            .to_zoned(TimeZone::system())
            .ok()
    };
    let ago = || {
        Zoned::now()
            .checked_sub(text.parse::<Span>().ok()?.abs())
            .ok()
    };
    let time = text
        .parse()
        .ok()
        .or_else(|| Some(local().or_else(ago)?.timestamp()));
    time.context(
        "give a date such as 2027-01-04, a time such as 2027-01-04T09:00, or a span such as 7d",
    )
}

pub async fn run(
    Arguments {
        since,
        until,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let query = [("since", since), ("until", until)]
        .map(|(name, time)| (name, time.map(|time| time.to_string())));
    let usage = remote.api().await?.usage(&query).await?;
    if since.is_some_and(|since| since < usage.since) {
        output::remark(&format!(
            "Records are kept only from {}, so the report starts there.",
            words::clock(usage.since)
        ));
    }
    let format = match output {
        Form::Text => Format::Text,
        Form::Json => Format::Json,
        Form::Yaml => Format::Yaml,
        Form::Csv => {
            return output::print_bytes(&csv(&output::harmless(&usage)?.rows)?).and(SUCCESS);
        }
    };
    Output { format }.show(&usage, describe).and(SUCCESS)
}

fn describe(
    Usage {
        since, until, rows, ..
    }: &Usage,
) -> String {
    let period = format!("from {} to {}", words::clock(*since), words::clock(*until));
    if rows.is_empty() {
        return format!("Nothing was held {period}.");
    }
    let row = |row: &UsageRow| {
        let numbers = [
            format!("{:12}", row.reservations),
            format!("{:9.1}", row.gpu_hours),
            format!("{:10.1}", row.node_hours),
        ];
        [row.user_id.clone(), row.gpu_type.clone()]
            .into_iter()
            .chain(numbers)
            .collect()
    };
    let table = output::table(
        &["USER", "TYPE", "RESERVATIONS", "GPU-HOURS", "NODE-HOURS"],
        rows.iter().map(row),
    );
    format!(
        "{table}\n\n{:.1} GPU-hours {period}.",
        rows.iter().map(|row| row.gpu_hours).sum::<f64>()
    )
}

fn csv(rows: &[UsageRow]) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    writer.write_record([
        "user_id",
        "owner",
        "gpu_type",
        "reservations",
        "gpu_hours",
        "node_hours",
    ])?;
    for UsageRow {
        user_id,
        owner,
        gpu_type,
        reservations,
        gpu_hours,
        node_hours,
    } in rows
    {
        let numbers = [
            reservations.to_string(),
            format!("{gpu_hours:.4}"),
            format!("{node_hours:.4}"),
        ];
        writer.write_record(
            [user_id, owner, gpu_type]
                .map(|text| inert(text))
                .into_iter()
                .chain(numbers),
        )?;
    }
    Ok(writer.into_inner()?)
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
            ..UsageRow::default()
        };
        let text = String::from_utf8(csv(&[row]).unwrap()).unwrap();
        assert_eq!(
            text.lines().nth(1),
            Some(r#""' =1+""1"";'@x","a@b,c","",0,1.5000,0.0000"#)
        );
    }
}
