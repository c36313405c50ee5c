//! The sentences that only notifications have.

use jiff::Timestamp;

use crate::facts::{Code, Note, NotifyError};
use crate::text::{quoted, utc};

/// Someone who was away when it started needs to know how long it lasts.
pub fn ready_until(ready: &Note, end: Timestamp) -> Note {
    Note::new(
        ready.code,
        format!("{ready} Its lease ends at {}.", utc(end)),
    )
}

pub fn test() -> Note {
    Note::new(
        Code::Test,
        "This is a test. berth's notifications reach you here.",
    )
}

pub(super) fn error(error: &NotifyError) -> (Code, String) {
    let message = match error {
        NotifyError::BadEmail { address } => {
            format!(
                "{} is not an email address. Give one, such as ada@example.com.",
                quoted(address)
            )
        }
        NotifyError::BadSlackMember { id } => format!(
            "{} is not a Slack member id, such as U012AB3CD. In Slack, open your profile and \
             choose \"Copy member ID\".",
            quoted(id)
        ),
        NotifyError::UnknownEvent { name, known } => {
            format!(
                "{} is not an event. The events are {}.",
                quoted(name),
                known.join(", ")
            )
        }
        NotifyError::NoTopic => {
            let message = "This installation sends no email, since its SNS topic is turned off. \
                           Ask the operator.";
            return (Code::Unsupported, message.to_owned());
        }
    };
    (Code::InvalidRequest, message)
}
