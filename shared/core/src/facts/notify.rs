//! Why an owner's preferences for notifications are refused.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotifyError {
    BadEmail {
        address: String,
    },
    BadSlackMember {
        id: String,
    },
    UnknownEvent {
        name: String,
        known: &'static [&'static str],
    },
    /// Email goes through the topic.
    NoTopic,
}
