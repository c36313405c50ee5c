//! The latest tick's report.

use berth_core::health::{Contact, Health, Problem};
use berth_core::ids::{HostName, PoolName, ReservationId};
use jiff::Timestamp;

use super::persist::{Impossible, Persist, shape};

shape! {
    struct StoredHealth for Health {
        "at" => at: Timestamp,
        "contact" => contact: Contact,
        "detail" => detail: Option<String>,
        "reachable_since" => reachable_since: Option<Timestamp>,
        #[serde(default)]
        "problems" => problems: Vec<Problem>,
        "audited_up_to" => audited_up_to: Option<(String, String)>,
    }
}

shape! {
    enum StoredContact for Contact {
        "unreachable" => Unreachable,
        "not_signed_in" => NotSignedIn,
        "forbidden" => Forbidden,
        "made" => Made,
    }
}

shape! {
    #[serde(tag = "kind")]
    enum StoredProblem for Problem {
        "bad_item" => BadItem {
            "partition" => partition: String,
            "sort" => sort: String,
            "cause" => cause: String
        },
        "inconsistent_pool" => InconsistentPool { "pool" => pool: PoolName },
        "unreadable_settings" => UnreadableSettings {
            "cause" => cause: String,
            "has_fallback" => has_fallback: bool
        },
        "harmful_setting" => HarmfulSetting { "cause" => cause: String },
        "paused_request" => PausedRequest {
            "reservation_id" => reservation_id: ReservationId,
            "cause" => cause: String
        },
        "quarantine" => Quarantine {
            "host" => host: HostName,
            "reason" => reason: String,
            "until" => until: Timestamp
        },
        "failed_step" => FailedStep { "subject" => subject: String, "error" => error: String },
        "failing_destination" => FailingDestination {
            "name" => name: String,
            "since" => since: Timestamp,
            "error" => error: String,
            "dropped" => dropped: u32
        },
        "unreadable_logs" => UnreadableLogs { "error" => error: String },
        #[serde(other)]
        "unknown" => Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::from_json;

    #[test]
    fn a_later_versions_kind_of_problem_does_not_spoil_the_report() {
        assert_eq!(
            from_json(r#"{"kind": "new", "of": 1}"#),
            Some(Problem::Unknown)
        );
    }
}
