//! Times in the settings: lengths such as "90s" or "7d", and dates.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

pub(super) const DAY: SignedDuration = SignedDuration::from_hours(24);

pub(super) fn duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SignedDuration, D::Error> {
    String::deserialize(deserializer)
        .ok()
        .and_then(|text| {
            text.parse::<Span>()
                .ok()?
                .to_duration(SpanRelativeTo::days_are_24_hours())
                .ok()
        })
        .filter(|duration| (SignedDuration::ZERO..=DAY * 3650).contains(duration))
        .ok_or_else(|| {
            D::Error::custom(
                "expected a time of up to 3650 days, such as \"90s\", \"8h\" or \"7d\"",
            )
        })
}

/// Each is a TOML date-time, or the same in quotes.
pub(super) fn dates<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Timestamp>, D::Error> {
    let date = |(key, value): (String, toml::Value)| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        let date = text.parse().map_err(|_| {
            D::Error::custom("expected a time with its zone, such as 2027-01-04T11:30:00Z")
        })?;
        Ok((key, date))
    };
    toml::Table::deserialize(deserializer)?
        .into_iter()
        .map(date)
        .collect()
}
