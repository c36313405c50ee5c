//! Times in the settings, such as "90s" or "7d".

use jiff::{SignedDuration, Span, SpanRelativeTo};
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
