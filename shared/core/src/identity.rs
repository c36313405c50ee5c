//! Who is asking. The caller is who AWS says it is, never who the message says it is.

use crate::facts::{AccessError, Refusal, Warning};
use crate::ids::OwnerId;
use crate::settings::Access;

/// The sender of a message, with what the settings allow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Whose reservations these are.
    pub owner: OwnerId,
    /// For display only.
    pub user_id: String,
    pub is_admin: bool,
}

impl Caller {
    /// `sender` is SQS's `SenderId` or a function URL's `userId`; `named` is the message's
    /// `user_id`.
    pub fn new(sender: &str, named: Option<&str>, access: &Access) -> Self {
        let is_in = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, sender));
        match named {
            Some(user_id) if is_in(&access.trusted_senders) => Self::named(user_id),
            _ => Self {
                owner: sender.into(),
                user_id: named
                    .or(sender.rsplit(':').next())
                    .unwrap_or(sender)
                    .to_owned(),
                is_admin: is_in(&access.admins),
            },
        }
    }

    /// A user for whom a trusted sender vouches. No AWS id begins with `user:`, so no name can pose
    /// as one.
    pub fn named(user_id: &str) -> Self {
        Self {
            owner: format!("user:{user_id}").into(),
            user_id: user_id.to_owned(),
            is_admin: false,
        }
    }

    /// Refuses anyone but an admin.
    pub fn must_be_admin(&self) -> Result<(), Refusal> {
        if self.is_admin {
            return Ok(());
        }
        Err(AccessError::NotAdmin {
            caller: self.owner.clone(),
        }
        .into())
    }

    /// The name of a role's session, if an SDK generated it and so will not use it again.
    fn generated_session(&self) -> Option<String> {
        let (role, session) = self.owner.split_once(':')?;
        (role != "user" && is_generated_session(session)).then(|| session.to_owned())
    }

    /// The warning for such a session.
    pub fn generated_session_warning(&self) -> Option<Warning> {
        self.generated_session()
            .map(|session| Warning::GeneratedSession { session })
    }

    /// Refuses such a session a new reservation or disk, where the settings ask for that.
    pub fn must_have_lasting_name(&self, access: &Access) -> Result<(), Refusal> {
        match self.generated_session() {
            Some(session) if access.refuse_generated_sessions => {
                Err(AccessError::GeneratedSession { session }.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether this caller may change, or see the private parts of, a reservation of `owner`.
    pub fn acts_for(&self, owner: &OwnerId) -> bool {
        self.is_admin || self.owner == *owner
    }
}

/// SDKs end the names that they make up with the Unix time in seconds, milliseconds or nanoseconds,
/// as in `botocore-session-1798197855`. Go's is the nanoseconds alone. A shorter number alone may
/// be a person's.
pub fn is_generated_session(name: &str) -> bool {
    let (prefix, time) = name.rsplit_once('-').unwrap_or(("", name));
    let lengths: &[usize] = if prefix.is_empty() {
        &[19]
    } else {
        &[10, 13, 19]
    };
    lengths.contains(&time.len())
        && time.starts_with(['1', '2'])
        && time.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether an entry of `access.admins` or `access.trusted_senders` covers this sender.
pub fn matches(pattern: &str, sender: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == sender, |role| sender.starts_with(role))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(sender: &str, named: Option<&str>) -> Caller {
        let admins = vec!["AROAOPS:*".into(), "AIDAROOT".into()];
        Caller::new(
            sender,
            named,
            &Access {
                admins,
                trusted_senders: vec!["AROABOT:*".into()],
                ..Access::default()
            },
        )
    }

    #[test]
    fn a_name_in_the_message_gives_no_rights() {
        let stranger = caller("AROADEV:two", Some("AROADEV:one"));
        assert!(!stranger.acts_for(&"AROADEV:one".into()));
        assert!(!caller("AROADEV:two", Some("AIDAROOT")).is_admin);
        assert!(!caller("AROADEV:two", Some("one")).acts_for(&Caller::named("one").owner));
    }

    #[test]
    fn a_trusted_sender_acts_for_one_user_at_a_time() {
        let one = caller("AROABOT:x", Some("one"));
        assert_eq!(one.owner, caller("AROABOT:y", Some("one")).owner);
        assert!(!one.acts_for(&caller("AROABOT:x", Some("two")).owner));
        assert!(!caller("AROABOT:x", Some("AROADEV:one")).acts_for(&"AROADEV:one".into()));
    }

    #[test]
    fn only_a_name_that_ends_in_the_time_is_taken_for_generated() {
        let is_warned = |session: &str| {
            caller(&format!("AROADEV:{session}"), None)
                .generated_session_warning()
                .is_some()
        };
        let of_sdks = [
            "assume-role-from-profile-1798197855861",
            "web-identity-token-1798197855861",
            "botocore-session-1798197855",
            "1798197855861234567",
        ];
        assert_eq!(of_sdks.map(is_warned), [true; 4]);
        assert_eq!(
            [
                "ada",
                "ada@example.com",
                "ada-2",
                "1234567890",
                "i-0123456789abcdef0",
                ""
            ]
            .map(is_warned),
            [false; 6]
        );
        assert_eq!(
            caller("AROABOT:botocore-session-1798197855", Some("ci-1798197855"))
                .generated_session_warning(),
            None
        );
    }

    #[test]
    fn admins_are_matched_whole_or_by_role() {
        let admins = ["AROAOPS:any", "AIDAROOT", "AROAOPS2:any", "AIDAROOT2"]
            .map(|id| caller(id, None).is_admin);
        assert_eq!(admins, [true, true, false, false]);
    }
}
