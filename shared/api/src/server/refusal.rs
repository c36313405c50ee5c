//! The refusals that only an HTTP request can earn, and their words.

use berth_core::facts::{Code, Note};
use berth_core::text::{quoted, span};
use jiff::{SignedDuration, Timestamp};

/// A `cause` is axum's or the JSON parser's text.
#[derive(Clone, Debug)]
pub(super) enum HttpRefusal {
    Unreadable { cause: String },
    BodyTooLarge,
    UserIdTooLong { most_bytes: usize },
    NotAReservation,
    BadCursor,
    BadLimit { most: u16 },
    BadStatus { status: String },
    BadDuration { longest: SignedDuration },
    BadBody { cause: String },
    BadWindow,
    NoSuchHost { name: String },
    AmbiguousName { ids: Vec<String> },
    NoHostSelected,
    EmptyPeriod { oldest: Timestamp },
    PeriodNeedsPages,
    NoMonths,
    MonthsByReservation,
    TooManyMonthlyRows,
    StillSumming,
    TooManyDisks { count: usize },
    RequestNotKept { refusal: Note },
    BadFileName { field: &'static str },
    NoBucket,
}

impl HttpRefusal {
    pub fn note(&self) -> Note {
        Note::new(self.code(), self.message())
    }

    fn code(&self) -> Code {
        match self {
            Self::Unreadable { .. }
            | Self::NotAReservation
            | Self::BadCursor
            | Self::BadLimit { .. }
            | Self::BadStatus { .. }
            | Self::BadDuration { .. }
            | Self::BadBody { .. }
            | Self::BadWindow
            | Self::NoMonths
            | Self::MonthsByReservation
            | Self::BadFileName { .. }
            | Self::EmptyPeriod { .. } => Code::InvalidRequest,
            Self::BodyTooLarge
            | Self::UserIdTooLong { .. }
            | Self::PeriodNeedsPages
            | Self::TooManyMonthlyRows
            | Self::StillSumming
            | Self::TooManyDisks { .. } => Code::OverLimit,
            Self::NoSuchHost { .. } | Self::NoHostSelected => Code::NotFound,
            Self::RequestNotKept { .. } => Code::AlreadyEnded,
            Self::NoBucket => Code::Unsupported,
            Self::AmbiguousName { .. } => Code::AmbiguousId,
        }
    }

    fn message(&self) -> String {
        match self {
            Self::Unreadable { cause } => {
                format!("{cause}. /v1/openapi.json says what the route takes.")
            }
            Self::BodyTooLarge => "The body is over 1 MiB. Send less.".into(),
            Self::UserIdTooLong { most_bytes } => {
                format!("Berth-User-Id is over {most_bytes} bytes. Shorten it.")
            }
            Self::NotAReservation => {
                "This route only makes reservations. Changes have their own routes.".into()
            }
            Self::BadCursor => {
                "cursor is not a next_cursor. Pass the last page's next_cursor unchanged.".into()
            }
            Self::AmbiguousName { ids } => format!(
                "Several of your reservations have that name: {}. Give an id.",
                berth_core::text::at_most(5, ids.clone(), ", ")
            ),
            Self::BadLimit { most } => format!("limit must be 1 to {most}."),
            Self::BadStatus { status } => {
                format!(
                    "status {} is not queued, preparing, active, expired, cancelled or failed.",
                    quoted(status)
                )
            }
            Self::BadDuration { longest } => format!(
                "duration_hours must be above 0, and {} at most.",
                span(*longest)
            ),
            Self::BadBody { cause } => format!(
                "The body cannot be read: {cause}. /v1/openapi.json says what the route takes."
            ),
            Self::BadWindow => "A window must end in the future and after its start, and lie \
                                within a year from now."
                .into(),
            Self::NoHostSelected => "No host was named, and none has all the selector's labels. \
                                     berth sees a new label within a minute."
                .into(),
            Self::NoSuchHost { name } => format!(
                "berth has no host {}. `berth hosts` lists them.",
                quoted(name)
            ),
            Self::EmptyPeriod { oldest } => format!(
                "The period is empty. Give a since before until, between {oldest:.0}, the oldest \
                 records kept, and now."
            ),
            Self::PeriodNeedsPages => "Too many reservations have ended since the period began to \
                                       sum them in one request. Give a later since, upgrade the \
                                       berth command, or ask with paged=true and follow \
                                       next_cursor."
                .into(),
            Self::NoMonths => {
                "The period is empty. Give a since before until, and before now.".into()
            }
            Self::MonthsByReservation => "Monthly sums are by user or by team. For reservations, \
                                          give a period instead."
                .into(),
            Self::TooManyMonthlyRows => {
                "These months have too many rows for one reply. Ask for fewer, or by team.".into()
            }
            Self::StillSumming => "berth is still adding old reservations to their months, 500 a \
                                   minute. Try again later. If this lasts, ask the operator to \
                                   run `berth doctor`."
                .into(),
            Self::TooManyDisks { count } => {
                format!(
                    "{count} disks are too many for one reply. List one owner's with GET \
                     /v1/disks?owner=ID."
                )
            }
            Self::BadFileName { field } => {
                format!("{field} must be a file's name or the start of one, such as node-0/logs/.")
            }
            Self::NoBucket => "This function has no bucket for jobs' files. Set BERTH_JOB_BUCKET, \
                               as the stack does."
                .into(),
            Self::RequestNotKept { refusal } => {
                format!("Only the reason is kept of a request that was refused: {refusal}")
            }
        }
    }
}
