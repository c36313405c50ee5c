//! Everything outside a command's data that changes its text output: the time, the time zone, the
//! width and colour.
//!
//! Unit tests get fixed values, so that snapshots do not depend on where or when they run.

pub use self::source::{columns, now, style};

#[cfg(not(test))]
mod source {
    pub use console::style;

    /// The current time, in the user's time zone.
    pub fn now() -> jiff::Zoned {
        jiff::Zoned::now()
    }

    /// The terminal's width, or `None` if standard output is not a terminal.
    pub fn columns() -> Option<u16> {
        console::Term::stdout()
            .size_checked()
            .map(|(_, columns)| columns)
    }
}

#[cfg(test)]
mod source {
    use jiff::tz::{TimeZone, offset};

    pub fn style<D>(value: D) -> console::StyledObject<D> {
        console::style(value).force_styling(false)
    }

    pub fn now() -> jiff::Zoned {
        "2027-01-04T14:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned(TimeZone::fixed(offset(-5)))
    }

    pub fn columns() -> Option<u16> {
        Some(80)
    }
}
