//! What applying a settings document would change, and who would lose access.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_core::identity;
use berth_core::settings::Settings;
use berth_core::text::printable;
use serde::Serialize;
use toml::{Table, Value};

use crate::output;

#[derive(Serialize)]
pub struct Changes {
    changes: Vec<Change>,
    warnings: Vec<String>,
}

/// One value. `None` means that the default applies.
#[derive(Serialize)]
struct Change {
    setting: String,
    before: Option<Value>,
    after: Option<Value>,
}

impl Changes {
    /// Compares values, so that comments and layout make no difference.
    pub fn between(before: &str, after: &str) -> Result<Self> {
        let mut old = flatten(before.parse().unwrap_or_default());
        let mut new = flatten(after.parse()?);
        let names: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
        let change = |setting| Change {
            before: old.remove(&setting),
            after: new.remove(&setting),
            setting,
        };
        let changes = names
            .into_iter()
            .map(change)
            .filter(|change| change.before != change.after)
            .collect();
        let warnings = match Settings::parse(before) {
            Ok(before) => warnings(&before, &Settings::parse(after)?),
            Err(_) => vec![
                "This berth cannot read the stored settings, so check the changes yourself."
                    .to_owned(),
            ],
        };
        Ok(Self { changes, warnings })
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for Change {
            setting,
            before,
            after,
        } in &self.changes
        {
            lines.extend(
                before
                    .iter()
                    .map(|value| printable(&format!("- {setting} = {value}"))),
            );
            lines.extend(
                after
                    .iter()
                    .map(|value| printable(&format!("+ {setting} = {value}"))),
            );
        }
        if lines.is_empty() {
            lines.push("No setting changes.".to_owned());
        }
        let warnings = self
            .warnings
            .iter()
            .map(|warning| output::labelled("warning", &printable(warning)));
        lines.extend(warnings.map(|warning| warning.trim_end().to_owned()));
        lines.join("\n")
    }
}

/// Every value that is not a table, by its dotted key.
fn flatten(table: Table) -> BTreeMap<String, Value> {
    let mut values = BTreeMap::new();
    for (key, value) in table {
        let is_bare = !key.is_empty()
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let key = if is_bare {
            key
        } else {
            Value::String(key).to_string()
        };
        match value {
            Value::Table(inner) => values.extend(
                flatten(inner)
                    .into_iter()
                    .map(|(rest, value)| (format!("{key}.{rest}"), value)),
            ),
            value => drop(values.insert(key, value)),
        }
    }
    values
}

fn warnings(before: &Settings, after: &Settings) -> Vec<String> {
    let admins = dropped(&before.access.admins, &after.access.admins).map(|admin| {
        format!("{admin} is removed from access.admins, and cannot act for other users any more.")
    });
    let senders = dropped(
        &before.access.trusted_senders,
        &after.access.trusted_senders,
    )
    .map(|sender| {
        format!(
            "{sender} is removed from access.trusted_senders, so its users cannot reach their \
             reservations and disks through it."
        )
    });
    let disks = (before.storage.class.is_some() && after.storage.class.is_none()).then(|| {
        "Without storage.class, every request for a disk is refused. Existing disks are kept and \
         paid for, but nobody can use them."
            .to_owned()
    });
    let new_admins = dropped(&after.access.admins, &before.access.admins);
    let names = new_admins.filter(|admin| !is_aws_id(admin)).map(|admin| {
        format!(
            "{admin} in access.admins will match nobody. Give the owner that their `berth whoami` \
             prints."
        )
    });
    admins.chain(senders).chain(disks).chain(names).collect()
}

/// A user's or role's id is in capitals and digits, and so is an account's.
fn is_aws_id(identity: &str) -> bool {
    identity.split(':').next().is_some_and(|id| {
        id.chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit())
    })
}

/// The identities that no entry covers any more.
fn dropped<'a>(before: &'a [String], after: &'a [String]) -> impl Iterator<Item = &'a String> {
    before
        .iter()
        .filter(|old| !after.iter().any(|new| identity::matches(new, old)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_count() {
        let before =
            "[limits]\nlongest_lease = '1d' # short\n[hosts.autoscaled]\n'p5.48xlarge' = 2";
        let same = "hosts.autoscaled = { 'p5.48xlarge' = 2 }\nlimits.longest_lease = \"1d\"";
        assert_eq!(
            Changes::between(before, same).unwrap().text(),
            "No setting changes."
        );
        let changed = Changes::between(before, "hosts.autoscaled.'p5.48xlarge' = 3")
            .unwrap()
            .text();
        let expected = "- hosts.autoscaled.\"p5.48xlarge\" = 2\n+ \
                        hosts.autoscaled.\"p5.48xlarge\" = 3\n- limits.longest_lease = \"1d\"";
        assert_eq!(changed, expected);
    }

    #[test]
    fn whoever_loses_rights_or_disks_is_named() {
        let before = "access = { admins = ['AROA:ada', 'AIDA', 'AROB:*'], trusted_senders = \
                      ['BOT'] }\nstorage.class = 'gp3'";
        let warnings = Changes::between(before, "access.admins = ['AROA:*', 'AROB:bob', 'ada']")
            .unwrap()
            .warnings;
        let subjects: Vec<_> = warnings
            .iter()
            .map(|warning| warning.split(' ').next().unwrap())
            .collect();
        assert_eq!(subjects, ["AIDA", "AROB:*", "BOT", "Without", "ada"]);
        assert_eq!(
            Changes::between(before, &before.replace("gp3", "io2"))
                .unwrap()
                .warnings,
            [""; 0]
        );
    }
}
