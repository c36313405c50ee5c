//! The hosts of one GPU model, and the reservations that hold or await them.

mod calendar;
mod live;
mod quarantine;
mod state;

pub use self::calendar::{BookedTime, Calendar, Commitment, Slot, UnusedShare, Waiting};
pub use self::live::{Lent, LiveReservations};
pub use self::quarantine::next_quarantine;
pub use self::state::Pool;
