//! The operator's settings: one TOML document, in which everything has a default.

mod duration;
mod harm;
mod idle;
mod notifications;
mod prices;
mod sections;
mod storage;
mod teams;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Deserialize;

use self::duration::DAY;
pub use self::idle::{Idle, IdlePolicy, USUAL_SAMPLE_INTERVAL};
pub use self::notifications::Notifications;
pub use self::prices::Prices;
pub use self::sections::{Access, Depth, Efa, Hosts, Jobs, Limits, SshAddress, Timing};
pub use self::storage::{Mount, Pods, PullPolicy, Storage};
pub use self::teams::Team;
use crate::fleet::catalogue::{Catalogue, CatalogueError, InstanceType, ec2_name};
use crate::fleet::host;
use crate::ids::PoolName;
use crate::names::{is_image_reference, is_label_key};

/// Checked settings.
#[derive(Clone, Debug)]
pub struct Settings {
    pub limits: Limits,
    pub timing: Timing,
    pub access: Access,
    pub hosts: Hosts,
    pub efa: Efa,
    pub storage: Storage,
    pub pods: Pods,
    pub jobs: Jobs,
    pub idle: Idle,
    pub notifications: Notifications,
    pub prices: Prices,
    pub teams: BTreeMap<String, Team>,
    pub catalogue: Catalogue,
    /// Values that may not be applied any more, each with the way out.
    pub harms: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    limits: Limits,
    timing: Timing,
    access: Access,
    hosts: Hosts,
    efa: Efa,
    storage: Storage,
    pods: Pods,
    jobs: Jobs,
    idle: Idle,
    notifications: Notifications,
    prices: Prices,
    teams: BTreeMap<String, Team>,
    catalogue: toml::Table,
}

/// A fault in the settings.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error("{0}")]
    Value(&'static str),
    #[error("prices has {}, which is no instance type of the catalogue. Write one as \
         \"p5.48xlarge\" = 55.04", crate::text::quoted(.0))]
    UnknownPrice(String),
}

impl Settings {
    /// Reads and checks a settings document. The empty one gives the defaults.
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let Document {
            limits,
            timing,
            access,
            hosts,
            efa,
            storage,
            pods,
            jobs,
            idle,
            notifications,
            prices,
            teams,
            catalogue,
        } = toml::from_str(text)?;
        let catalogue = Catalogue::with(catalogue)?;
        let mut settings = Self {
            limits,
            timing,
            access,
            hosts,
            efa,
            storage,
            pods,
            jobs,
            idle,
            notifications,
            prices,
            teams,
            catalogue,
            harms: Vec::new(),
        };
        if let Some(name) = settings.prices.unknown_type(&settings.catalogue) {
            return Err(SettingsError::UnknownPrice(name.to_owned()));
        }
        if let Some(fault) = settings.fault() {
            return Err(SettingsError::Value(fault));
        }
        settings.harms = harm::clamp_times(&mut settings.timing);
        settings.harms.extend(harm::bad_names(
            &settings.efa,
            &settings.catalogue,
            &settings.hosts,
        ));
        settings.harms.extend(harm::limits_on_cpu_types(
            &settings.teams,
            &settings.catalogue,
        ));
        Ok(settings)
    }

    /// Each autoscaled type, with its row and its ceiling.
    pub fn autoscaled(&self) -> impl Iterator<Item = (&str, &InstanceType, u32)> {
        let types = self.hosts.autoscaled.iter();
        types.filter_map(|(name, ceiling)| {
            Some((
                ec2_name(name),
                self.catalogue.get(name)?,
                u32::from(*ceiling),
            ))
        })
    }

    /// Whether any type of this pool is autoscaled.
    pub fn autoscales(&self, pool: &PoolName) -> bool {
        self.autoscaled().any(|(_, row, _)| row.model == *pool)
    }

    fn fault(&self) -> Option<&'static str> {
        let Self {
            limits,
            timing,
            access,
            hosts,
            ..
        } = self;
        let members = self.teams.values().flat_map(|team| &team.members);
        let mut identities = access
            .admins
            .iter()
            .chain(&access.trusted_senders)
            .chain(members);
        [
            (
                [
                    limits.longest_lease,
                    limits.longest_wait,
                    timing.start_limit,
                ]
                .iter()
                .any(SignedDuration::is_zero),
                "limits.longest_lease, limits.longest_wait and timing.start_limit must be above \
                 zero",
            ),
            (
                limits.longest_lease > limits.longest_lifetime,
                "limits.longest_lease is above limits.longest_lifetime: lower the first or raise \
                 the second",
            ),
            (
                limits.keep_records < DAY * 15,
                "limits.keep_records must be 15d or more: SQS can hold a message for 14 days, and \
                 only the record stops a late copy from starting the reservation again",
            ),
            (
                !self
                    .jobs
                    .helper_image
                    .as_deref()
                    .is_none_or(is_image_reference),
                "jobs.helper_image must name an image that has Python, such as \
                 \"python:3.12-slim\"",
            ),
            (
                !self.jobs.s3_endpoint.as_deref().is_none_or(is_plain_url),
                "jobs.s3_endpoint must begin with https:// or http://, and have no space, ? or #",
            ),
            (
                !has_web_scheme(&access.github_url),
                "access.github_url must begin with https:// or http://",
            ),
            (
                identities.any(|id| {
                    id.is_empty()
                        || id.starts_with("arn:")
                        || id.trim_end_matches(":*").contains('*')
                }),
                "access.admins, access.trusted_senders and a team's members take the UserId that \
                 `aws sts get-caller-identity` prints, or ROLE_ID:* for every session of a role; \
                 not an ARN or another pattern",
            ),
            (
                hosts.selector.keys().any(|label| !host::keeps_label(label)),
                "hosts.selector names a beta, feature-discovery or timestamp label, which berth \
                 does not keep: use another label",
            ),
            (
                hosts
                    .tolerated_taints
                    .iter()
                    .any(|key| !is_label_key(key) || key.starts_with("node.kubernetes.io/")),
                "hosts.tolerated_taints takes keys alone, such as \"dedicated\", and none under \
                 node.kubernetes.io/, which tell of a node's health",
            ),
            (
                self.autoscaled().count() < hosts.autoscaled.len(),
                "hosts.autoscaled takes instance types of the catalogue, in quotes: { \
                 \"p5.48xlarge\" = 4 }",
            ),
        ]
        .into_iter()
        .chain(storage::faults(&self.storage, &self.pods))
        .chain(teams::faults(&self.teams, &self.catalogue))
        .chain(self.idle.faults())
        .chain(self.notifications.faults())
        .chain(self.prices.faults())
        .find_map(|(wrong, fault)| wrong.then_some(fault))
    }
}

fn has_web_scheme(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

fn is_plain_url(url: &str) -> bool {
    has_web_scheme(url)
        && url
            .chars()
            .all(|c| c.is_ascii_graphic() && !"?#".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_can_be_set_alone() {
        let settings = Settings::parse("limits.longest_lease = \"1d 12h\"").unwrap();
        assert_eq!(
            settings.limits.longest_lease,
            SignedDuration::from_hours(36)
        );
        assert_eq!(settings.limits.longest_lifetime, DAY * 14);
    }

    #[test]
    fn the_manual_gives_the_defaults_and_examples_that_work() {
        let blocks = include_str!("../../../docs/reference/settings.md")
            .split("```toml")
            .skip(1);
        let examples: Vec<_> = blocks
            .map(|block| Settings::parse(block.split("```").next().unwrap()).unwrap())
            .collect();
        assert_eq!(
            format!("{:?}", examples[0]),
            format!("{:?}", Settings::parse("").unwrap())
        );
        assert_eq!(
            examples
                .last()
                .unwrap()
                .catalogue
                .get("m7i.8xlarge")
                .unwrap()
                .model,
            "cpu-x86"
        );
    }

    /// serde lists the keys that a table takes when it refuses another.
    fn keys_of(table: &str) -> Vec<String> {
        let error = Settings::parse(&format!("{table}no_such_key = 1"))
            .unwrap_err()
            .to_string();
        let (_, expected) = error.split_once("expected").unwrap();
        expected
            .split('`')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn the_manual_names_every_key() {
        let manual = include_str!("../../../docs/reference/settings.md");
        let sections = keys_of("");
        assert!(sections.contains(&"limits".to_owned()), "{sections:?}");
        for section in sections {
            let heading = format!("\n[{section}]");
            let (_, rest) = manual.split_once(&heading).expect(&heading);
            let text = rest.split("\n[").next().unwrap();
            let keys = match section.as_str() {
                // Their keys are the names of instance types and images.
                "catalogue" | "prices" => continue,
                "teams" => keys_of("teams.any."),
                _ => keys_of(&format!("{section}.")),
            };
            for key in keys {
                let is_named = |start| text.contains(&format!("\n{start}{key} = "));
                assert!(
                    is_named("") || is_named("# "),
                    "the manual lacks {section}.{key}"
                );
            }
        }
    }

    #[test]
    fn faults_name_the_setting_and_the_way_out() {
        for (text, fault) in [
            ("[prices]\np5.48xlarge = 55.04", "its type goes in quotes"),
            (
                "[prices]\n'p5.48xlarg' = 55.04",
                "prices has \"p5.48xlarg\"",
            ),
            (
                "[limits]\nlongest_leese = \"1h\"",
                "expected one of `longest_lease`",
            ),
            ("limits.longest_lease = 8", "such as \"90s\""),
            ("limits.longest_lease = \"-8h\"", "such as \"90s\""),
            (
                "limits.longest_lease = \"30d\"",
                "above limits.longest_lifetime",
            ),
            ("limits.keep_records = \"1d\"", "15d or more"),
            ("access.admins = [\"arn:aws:iam::1:user/a\"]", "not an ARN"),
            ("access.trusted_senders = [\"*\"]", "not an ARN"),
            (
                "teams.vision.members = [\"arn:aws:iam::1:user/a\"]",
                "not an ARN",
            ),
            ("teams.vision.gpus.H100 = 8", "in lower case"),
            ("teams.'a b'.members = []", "a team's name"),
            (
                "hosts.capacity_blocks.cr-1 = 2027-01-04T11:30:00",
                "with its zone",
            ),
        ] {
            let error = Settings::parse(text).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
