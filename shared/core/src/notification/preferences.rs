//! How one owner wants to be told.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Kind;
use crate::facts::NotifyError;

const LONGEST_ADDRESS: usize = 254;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preferences {
    pub email: Option<String>,
    /// The member to mention in the operator's Slack channels.
    pub slack_member: Option<String>,
    /// The kinds that are mailed and mention the member. `None` is all, those of later versions
    /// too.
    pub events: Option<BTreeSet<Kind>>,
}

/// Each `None` leaves a preference as it is. Empty text removes an address, and `all` is every
/// event.
#[derive(Clone, Debug, Default)]
pub struct PreferencesChange {
    pub email: Option<String>,
    pub slack_member: Option<String>,
    pub events: Option<Vec<String>>,
}

impl Preferences {
    pub fn wants(&self, kind: Kind) -> bool {
        kind == Kind::Test
            || self
                .events
                .as_ref()
                .is_none_or(|events| events.contains(&kind))
    }

    pub fn changed(mut self, change: &PreferencesChange) -> Result<Self, NotifyError> {
        if let Some(email) = &change.email {
            self.email = unless_empty(email).map(checked_email).transpose()?;
        }
        if let Some(member) = &change.slack_member {
            self.slack_member = unless_empty(member).map(checked_member).transpose()?;
        }
        if let Some(names) = &change.events {
            let is_all = |name: &&String| name.trim().eq_ignore_ascii_case("all");
            let named = names
                .iter()
                .filter(|name| !is_all(name))
                .map(|name| Kind::parse(name));
            let named = named.collect::<Result<_, _>>()?;
            self.events = (!names.iter().any(|name| is_all(&name))).then_some(named);
        }
        Ok(self)
    }
}

/// Stands for an address in a message's attributes, which every subscriber of the topic sees.
pub fn mailbox(email: &str) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("mailto:{email}").as_bytes()).to_string()
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn checked_email(address: &str) -> Result<String, NotifyError> {
    let is_plain = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".+-_'=".contains(c))
    };
    match address.split_once('@') {
        Some((name, domain))
            if address.len() <= LONGEST_ADDRESS
                && is_plain(name)
                && domain.contains('.')
                && domain.split('.').all(is_plain) =>
        {
            Ok(address.to_lowercase())
        }
        _ => Err(NotifyError::BadEmail {
            address: address.to_owned(),
        }),
    }
}

/// The id is put into Slack's markup as it is, so it must be able to name nothing but one member.
fn checked_member(id: &str) -> Result<String, NotifyError> {
    let is_id = id.starts_with(['U', 'W'])
        && (9..=21).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    if is_id {
        Ok(id.to_owned())
    } else {
        Err(NotifyError::BadSlackMember { id: id.to_owned() })
    }
}
