//! Finding the owner that a name stands for.

use std::collections::BTreeMap;

use crate::facts::{AccessError, Refusal};
use crate::ids::OwnerId;
use crate::text::nearest;

/// The owners that berth has seen, each with the `user_id` that they sent.
pub type People = BTreeMap<OwnerId, String>;

/// Whether the text has the form of an id from AWS or from a trusted sender. Such an owner need not
/// have used berth yet.
pub fn is_owner_id(text: &str) -> bool {
    let is_aws_id = text.len() >= 12
        && text
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    is_aws_id
        || text
            .split_once(':')
            .is_some_and(|(role, name)| !role.is_empty() && !name.is_empty())
}

/// The name that AWS or a trusted sender gave them. An IAM user's id has none.
fn name_of(owner: &OwnerId) -> Option<&str> {
    owner.split_once(':').map(|(_, session)| session)
}

/// The one owner with this name. A session that is named by an email address also goes by the
/// part before the `@`. Anyone can send any `user_id`, so that only ever leads to a hint.
pub fn find(name: &str, people: &People) -> Result<OwnerId, Refusal> {
    if is_owner_id(name) || people.contains_key(name) {
        return Ok(name.into());
    }
    let names = people
        .keys()
        .filter_map(|owner| Some((owner, name_of(owner)?)));
    let is_meant = |full: &str| {
        [full, full.split('@').next().unwrap_or(full)]
            .iter()
            .any(|form| form.eq_ignore_ascii_case(name))
    };
    let owners: Vec<_> = names
        .clone()
        .filter(|(_, full)| is_meant(full))
        .map(|(owner, _)| owner.clone())
        .collect();
    let claimants: Vec<_> = people
        .iter()
        .filter(|(owner, user_id)| name_of(owner).is_none() && is_meant(user_id))
        .map(|(owner, _)| owner.clone())
        .collect();
    let name = name.to_owned();
    match &owners[..] {
        [only] => Ok(only.clone()),
        [] if !claimants.is_empty() => Err(AccessError::UnprovenName {
            name,
            owners: claimants.into_iter().collect(),
        }
        .into()),
        [] => {
            let nearest = nearest(&name, names.map(|(_, full)| full)).map(str::to_owned);
            Err(AccessError::UnknownUser { name, nearest }.into())
        }
        _ => Err(AccessError::AmbiguousUser {
            name,
            owners: owners.into_iter().collect(),
        }
        .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Code;

    #[test]
    fn a_name_stands_for_one_owner_and_cannot_be_borrowed() {
        let people = [
            ("AROAX:ada@example.com", "ada@example.com"),
            ("AROAX:mallory", "bob"),
            ("AIDAEXAMPLE12345", "carol"),
            ("AIDAEXAMPLE67890", "ada"),
            ("AROAX:dan", "dan"),
            ("AROAY:dan", "dan"),
        ];
        let people = people
            .into_iter()
            .map(|(owner, name)| (owner.into(), name.to_owned()))
            .collect();
        let found = |name| {
            find(name, &people)
                .map(String::from)
                .map_err(|refusal| refusal.code())
        };
        assert_eq!(found("Ada"), Ok("AROAX:ada@example.com".into()));
        assert_eq!(found("carol"), Err(Code::AmbiguousId));
        assert_eq!(found("AIDAEXAMPLE12345"), Ok("AIDAEXAMPLE12345".into()));
        assert_eq!(found("AROAZ:new"), Ok("AROAZ:new".into()));
        assert_eq!(
            [found("bob"), found("dan")],
            [Err(Code::NotFound), Err(Code::AmbiguousId)]
        );
    }
}
