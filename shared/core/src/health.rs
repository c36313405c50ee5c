//! The latest tick's report. It is kept in the table, where an operator's own access cannot mask
//! what it says.

use jiff::{SignedDuration, Timestamp};

use crate::ids::{HostName, PoolName, ReservationId};

/// Ticks are a minute apart. A longer gap between two answers from the API server may hide an
/// outage.
const LONGEST_GAP: SignedDuration = SignedDuration::from_secs(90);

/// How one tick fared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub at: Timestamp,
    pub contact: Contact,
    /// The error's own words, if the cluster could not be read.
    pub detail: Option<String>,
    /// Since when every tick has reached the cluster.
    pub reachable_since: Option<Timestamp>,
    pub problems: Vec<Problem>,
    /// The key at which the next tick goes on checking the table's items.
    pub audited_up_to: Option<(String, String)>,
}

/// How far the attempt to read every node and pod came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    Unreachable,
    NotSignedIn,
    Forbidden,
    Made,
}

/// Something that an operator should know of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    /// An item is set aside.
    BadItem {
        partition: String,
        sort: String,
        cause: String,
    },
    /// The pool's reservations do not match its head, so it grants nothing.
    InconsistentPool {
        pool: PoolName,
    },
    /// The stored settings cannot be read, and the last good ones are in use if there are any.
    UnreadableSettings {
        cause: String,
        has_fallback: bool,
    },
    HarmfulSetting {
        cause: String,
    },
    /// A fault of the installation keeps a request from starting.
    PausedRequest {
        reservation_id: ReservationId,
        cause: String,
    },
    Quarantine {
        host: HostName,
        reason: String,
        until: Timestamp,
    },
    FailedStep {
        subject: String,
        error: String,
    },
    /// The topic or a webhook does not take its notifications.
    FailingDestination {
        name: String,
        since: Timestamp,
        error: String,
        dropped: u32,
    },
    /// No pod's samples can be read, so nothing counts as idle and `berth-release` does nothing.
    UnreadableLogs {
        error: String,
    },
    /// From a later version.
    Unknown,
}

/// For how long berth has been in touch with the API server.
///
/// While the API server is down, no kubelet can report that a pod has started or stopped. So the
/// time limits that blame a host count from the end of the last outage, if that is later than their
/// own start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reachability {
    since: Timestamp,
    last_answer: Timestamp,
}

impl Reachability {
    /// As after an outage.
    pub const UNKNOWN: Self = Self {
        since: Timestamp::UNIX_EPOCH,
        last_answer: Timestamp::UNIX_EPOCH,
    };

    /// What the latest tick knew.
    pub fn from_report(health: Option<&Health>) -> Self {
        let known = health.and_then(|health| {
            Some(Self {
                since: health.reachable_since?,
                last_answer: health.at,
            })
        });
        known.unwrap_or(Self::UNKNOWN)
    }

    /// Takes in an answer that the API server gave between these times, and returns the time to
    /// count from.
    pub fn answered(&mut self, asked_at: Timestamp, now: Timestamp) -> Timestamp {
        if now.duration_since(self.last_answer) > LONGEST_GAP {
            self.since = now;
        }
        self.last_answer = self.last_answer.max(asked_at);
        self.since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_or_missing_tick_restarts_the_count() {
        let at = |seconds: i64| Timestamp::constant(1_800_000_000 + seconds, 0);
        let report = |reachable_since| Health {
            at: at(600),
            contact: Contact::Made,
            detail: None,
            reachable_since,
            problems: Vec::new(),
            audited_up_to: None,
        };
        let since = |health: Option<Health>, now| {
            Reachability::from_report(health.as_ref()).answered(at(660), at(now))
        };
        assert_eq!(since(Some(report(Some(at(0)))), 661), at(0));
        assert_eq!(since(Some(report(Some(at(0)))), 720), at(720));
        assert_eq!(since(Some(report(None)), 661), at(661));
        assert_eq!(since(None, 661), at(661));
    }
}
