//! Who else may log in to a reservation.

use std::collections::BTreeMap;

use super::amend::{authorize, check_not_ended};
use super::change::Change;
use super::draft::Draft;
use crate::facts::{ChangeError, Code, Event, Refusal, Warning};
use crate::identity::Caller;
use crate::ids::OwnerId;
use crate::people;
use crate::request::keys::{self, GitHubReply, Keys, Logins};
use crate::reservation::Record;

/// A pool's copy of the reservation lists them.
const MOST_GUESTS: usize = 20;

fn github_source(login: &str) -> String {
    format!("github:{}", login.to_lowercase())
}

/// Which of a new reservation's keys came from GitHub alone.
pub(super) fn first_sources(logins: &Logins, keys: &Keys) -> BTreeMap<String, Keys> {
    let source = logins.github_user.as_deref().map(github_source);
    source
        .map(|source| (source, keys - &logins.keys))
        .into_iter()
        .collect()
}

/// Lets more keys log in.
pub fn add_keys(
    record: &Record,
    logins: &Logins,
    github: &GitHubReply,
    caller: &Caller,
) -> Result<Change, Refusal> {
    let more = logins.all_keys(github)?;
    check_not_ended(&record.summary)?;
    let keys = keys::joined(record.workload.keys.clone(), more)?;
    Ok(Change::SetKeys {
        by: caller.owner.clone(),
        keys,
        github_user: logins.github_user.clone(),
    })
}

/// The guest's own command sends their keys, so berth keeps no list of anyone's.
pub fn share(record: &Record, guest: OwnerId, caller: &Caller) -> Result<Change, Refusal> {
    check_not_ended(&record.summary)?;
    let guests = &record.summary.guests;
    if guests.len() >= MOST_GUESTS && !guests.contains(&guest) {
        return Err(ChangeError::TooManyGuests { most: MOST_GUESTS }.into());
    }
    Ok(Change::Share {
        by: caller.owner.clone(),
        guest,
    })
}

/// Removes a guest, and the keys that they have added.
///
/// Unlike [`remove_keys`], this revokes even the last key, and the owner is then warned. A refusal
/// would leave the guest as the only one who can log in.
pub fn unshare(record: &Record, name: &str, caller: &Caller) -> Result<Change, Refusal> {
    check_not_ended(&record.summary)?;
    let guests = &record.summary.guests;
    let people = guests
        .iter()
        .map(|guest| (guest.clone(), String::new()))
        .collect();
    let guest = match people::find(name, &people) {
        Ok(guest) if guests.contains(&guest) => guest,
        Err(refusal) if refusal.code() == Code::AmbiguousId => return Err(refusal),
        _ => return Err(ChangeError::NotShared.into()),
    };
    if guest != caller.owner {
        authorize(record, caller)?;
    }
    let keys = record
        .workload
        .keys_by_source
        .get(guest.as_str())
        .cloned()
        .unwrap_or_default();
    Ok(Change::Revoke {
        by: caller.owner.clone(),
        keys,
        guest: Some(guest),
        github_user: None,
    })
}

/// A GitHub user's keys are those that were added for them, and those that they have now.
pub fn remove_keys(
    record: &Record,
    logins: &Logins,
    github: &GitHubReply,
    caller: &Caller,
) -> Result<Change, Refusal> {
    check_not_ended(&record.summary)?;
    let workload = &record.workload;
    let source = logins.github_user.as_deref().map(github_source);
    let mut named = logins
        .all_keys(github)
        .unwrap_or_else(|_| logins.keys.clone());
    named.extend(
        source
            .and_then(|source| workload.keys_by_source.get(&source))
            .into_iter()
            .flatten()
            .cloned(),
    );
    let keys = &named & &workload.keys;
    if keys.is_empty() {
        logins.all_keys(github)?;
        return Err(ChangeError::NotShared.into());
    }
    if keys == workload.keys && record.summary.job.is_none() {
        return Err(ChangeError::LastKey.into());
    }
    Ok(Change::Revoke {
        by: caller.owner.clone(),
        keys,
        guest: None,
        github_user: logins.github_user.clone(),
    })
}

pub(super) fn set_keys(draft: &mut Draft, keys: Keys, github_user: Option<String>, by: &OwnerId) {
    let Record {
        summary, workload, ..
    } = &mut draft.record;
    let added = &keys - &workload.keys;
    let count = added.len();
    if count == 0 {
        return;
    }
    let of_guest = summary.guests.contains(by).then(|| by.to_string());
    if let Some(source) = of_guest.or(github_user.as_deref().map(github_source)) {
        workload
            .keys_by_source
            .entry(source)
            .or_default()
            .extend(added);
    }
    workload.keys = keys;
    workload.github_users.extend(github_user);
    summary.shell_revision += 1;
    draft
        .record
        .notices
        .retain(|notice| notice.code != Code::NoKeys);
    draft.log(Event::KeysAdded { count }, Some(by));
}

pub(super) fn add_guest(draft: &mut Draft, guest: OwnerId, by: &OwnerId) {
    let summary = &mut draft.record.summary;
    if guest != summary.owner && summary.guests.insert(guest.clone()) {
        draft.log(Event::Shared { guest }, Some(by));
    }
}

pub(super) fn revoke(
    draft: &mut Draft,
    keys: &Keys,
    guest: Option<OwnerId>,
    github_user: Option<&str>,
    by: &OwnerId,
) {
    let Record {
        summary, workload, ..
    } = &mut draft.record;
    summary.guests.retain(|other| Some(other) != guest.as_ref());
    summary.shell_revision += 1;
    workload.keys = &workload.keys - keys;
    workload
        .github_users
        .retain(|login| github_user.is_none_or(|revoked| !revoked.eq_ignore_ascii_case(login)));
    workload.keys_by_source.retain(|_, of_source| {
        *of_source = &*of_source - keys;
        !of_source.is_empty()
    });
    // A job runs without anyone logging in.
    let is_locked_out = !keys.is_empty() && workload.keys.is_empty() && summary.job.is_none();
    draft.log(
        Event::Unshared {
            guest,
            keys: keys.len(),
        },
        Some(by),
    );
    if is_locked_out {
        draft.warn(Warning::NoKeysLeft);
    }
}
