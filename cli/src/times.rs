//! Times as people type them, in their own time zone.

use anyhow::{Context, Result};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, ToSpan, Zoned};

use crate::terminal;

/// "14:00", "tue 14:00", "tomorrow 9am", "2027-01-05 14:00" or "2027-01-05T19:00:00Z".
pub fn time(text: &str) -> Result<Timestamp> {
    time_after(text, &terminal::now())
        .context("give a local time such as 14:00, \"tue 14:00\" or \"2027-01-05 14:00\"")
}

/// "2027-01-04", "2027-01-04T09:00", or "7d" for so long ago.
pub fn past(text: &str) -> Result<Timestamp> {
    let now = terminal::now();
    let local = || {
        text.parse::<DateTime>()
            .ok()?
            .to_zoned(now.time_zone().clone())
            .ok()
    };
    let ago = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let time = text
        .parse()
        .ok()
        .or_else(|| Some(local().or_else(ago)?.timestamp()));
    time.context(
        "give a date such as 2027-01-04, a time such as 2027-01-04T09:00, or a span such as 7d",
    )
}

/// Local midnight as midnight in UTC, so that a date keeps its month. Any other time stays as it is.
pub fn date_in_utc(time: Timestamp) -> Timestamp {
    let local = terminal::now().time_zone().to_datetime(time);
    let in_utc = TimeZone::UTC.to_timestamp(local).ok();
    in_utc
        .filter(|_| local.time() == Time::midnight())
        .unwrap_or(time)
}

/// "90m", "4h" or "1d 12h".
pub fn length(text: &str) -> Result<SignedDuration> {
    let span = text.trim().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(SignedDuration::is_positive)
        .context("give a length of time such as 90m, 4h or 2d")
}

/// The functions do not know the user's zone, so their messages give times in UTC. This writes each
/// such time as a local one, in a form that [`time`] reads.
pub fn localised(text: &str) -> String {
    const SUFFIX: &str = " UTC";
    const LENGTH: usize = "2027-01-04 19:00 UTC".len();
    let zone = terminal::now().time_zone().clone();
    let localise = |part: &str| {
        let (before, time) = part.split_at_checked(part.len().checked_sub(LENGTH)?)?;
        let time: Timestamp = format!("{}Z", time.strip_suffix(SUFFIX)?).parse().ok()?;
        Some(format!(
            "{before}{}",
            time.to_zoned(zone.clone()).strftime("%F %R")
        ))
    };
    text.split_inclusive(SUFFIX)
        .map(|part| localise(part).unwrap_or_else(|| part.to_owned()))
        .collect()
}

/// A time without a date is the next one that fits it.
fn time_after(text: &str, now: &Zoned) -> Option<Timestamp> {
    let text = text.trim();
    if let Ok(exact) = text.replace(" UTC", "Z").parse() {
        return Some(exact);
    }
    let local = |time: DateTime| Some(time.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let (day, clock) = text
        .split_once(' ')
        .filter(|_| time_of_day(text).is_none())
        .unwrap_or(("", text));
    let Some(time) = time_of_day(clock) else {
        // A date alone would mean midnight, which nobody means.
        return local(text.parse().ok().filter(|_| text.contains(':'))?);
    };
    let days = days_named(&day.to_lowercase(), now.date())?;
    let mut times: Vec<_> = days
        .into_iter()
        .filter_map(|day| local(day.to_datetime(time)))
        .collect();
    let next = times.iter().copied().find(|time| *time > now.timestamp());
    next.or(times.pop())
}

fn time_of_day(text: &str) -> Option<Time> {
    let formats = ["%H:%M", "%I:%M %p", "%I %p"];
    formats
        .iter()
        .find_map(|format| Time::strptime(format, text.trim()).ok())
}

fn days_named(word: &str, today: Date) -> Option<Vec<Date>> {
    let week = today.series(1.day()).take(8);
    let weekday = ["%A", "%a"]
        .iter()
        .find_map(|format| strtime::parse(format, word).ok()?.weekday());
    Some(match word {
        "" => week.collect(),
        "today" => vec![today],
        "tomorrow" => vec![today.tomorrow().ok()?],
        _ if weekday.is_some() => week.filter(|day| Some(day.weekday()) == weekday).collect(),
        date => vec![date.parse().ok()?],
    })
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_time_is_local_and_the_next_that_fits() {
        // It is Monday at 09:00, five hours behind UTC.
        for (typed, meant) in [
            ("14:00", "2027-01-04T19:00:00Z"),
            ("8:30", "2027-01-05T13:30:00Z"),
            ("tue 14:00", "2027-01-05T19:00:00Z"),
            (" Tuesday  2pm ", "2027-01-05T19:00:00Z"),
            ("2:30 PM", "2027-01-04T19:30:00Z"),
            ("mon 10:00", "2027-01-04T15:00:00Z"),
            ("mon 08:00", "2027-01-11T13:00:00Z"),
            ("today 08:00", "2027-01-04T13:00:00Z"),
            ("tomorrow 9am", "2027-01-05T14:00:00Z"),
            ("2027-02-01 14:00", "2027-02-01T19:00:00Z"),
            ("2027-02-01T14:00:30", "2027-02-01T19:00:30Z"),
            ("2027-02-01T14:00:00Z", "2027-02-01T14:00:00Z"),
        ] {
            assert_eq!(time(typed).unwrap().to_string(), meant, "{typed}");
        }
        for typed in [
            "",
            "tue",
            "14",
            "25:00",
            "someday 14:00",
            "2027-02-01",
            "2027-02-30 14:00",
        ] {
            assert!(time(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_time_after_the_clocks_change_is_the_time_on_the_wall() {
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        let friday = "2027-03-12T17:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(zone);
        assert_eq!(
            time_after("mon 9:00", &friday).unwrap().to_string(),
            "2027-03-15T13:00:00Z"
        );
    }

    #[test]
    fn a_time_in_a_message_becomes_a_local_one_that_can_be_typed() {
        let message = "日本 UTC: from 2027-01-05 02:34 UTC to 2027-01-05 19:00 UTC.";
        assert_eq!(
            localised(message),
            "日本 UTC: from 2027-01-04 21:34 to 2027-01-05 14:00."
        );
        assert_eq!(
            time("2027-01-04 21:34").unwrap(),
            time("2027-01-05 02:34 UTC").unwrap()
        );
    }

    #[test]
    fn a_length_has_a_unit_and_is_above_zero() {
        assert_eq!(length("1d 12h").unwrap(), SignedDuration::from_hours(36));
        assert!(
            ["4", "0h", "-1h", "1 month"]
                .iter()
                .all(|typed| length(typed).is_err())
        );
    }
}
