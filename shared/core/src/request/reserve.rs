//! The fields of a request for hosts.

use std::collections::{BTreeMap, BTreeSet};

use super::command::{DEFAULT_LEASE, Request};
use super::disks::checked_name;
use super::fields::{Field, Fields};
use super::keys::{self, Logins};
use crate::facts::{Expected, KeyError, LabelFault, MessageError, Refusal, RequiredField, Warning};
use crate::fleet::host;
use crate::names::{is_image_reference, is_label_key, is_label_value};
use crate::resources::{EfaMode, PlacementMode, StartRule};
use crate::variables;

const MOST_NODE_LABELS: usize = 32;
const MOST_HOST_NAMES: usize = 128;
const LONGEST_HOST_NAME: usize = 253;

/// Whether a request must name somebody who may log in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Login {
    Required,
    Optional,
}

pub(super) fn request(fields: &mut Fields, login: Login) -> Result<Request, Refusal> {
    // A script's unset variable often arrives as null, and would cost its user GPUs or hours in
    // silence.
    let nulls = ["gpu_count", "nodes", "duration_hours"]
        .into_iter()
        .filter(|name| fields.is_null(name));
    let mut warnings: Vec<_> = nulls.map(|field| Warning::NullField { field }).collect();

    let gpu_type = fields.read(&["gpu_type"], Field::word);
    let gpu_count = fields.read(&["gpu_count"], Field::count);
    let nodes = fields.read(&["nodes"], Field::count);
    let lease = fields.read(&["duration_hours"], Field::hours);
    let efa = fields.read(&["efa"], efa_mode);
    let logins = match logins(fields) {
        Err(Refusal::Keys(KeyError::NoneGiven)) if login == Login::Optional => {
            Ok(Logins::default())
        }
        logins => logins,
    };
    let image = fields.read(&["image", "dockerimage"], image);
    let env = fields.read(&["env"], env);
    let node_labels = fields.read(&["node_labels"], node_labels);
    let host_names = fields.read(&["host_names"], host_names);
    let placement = fields.read(&["placement"], placement);
    let disk_name = fields.read_unless_empty("disk_name");

    let team = fields.read_unless_empty("team");
    let min_lease = fields.read(&["min_duration_hours"], Field::hours);
    let start = start_rule(fields);
    warnings.extend(fields.check_unknown()?);
    if let Ok(logins) = &logins {
        warnings.extend(keys::warning(&logins.keys));
    }
    let request = Request {
        gpu_type: gpu_type?.ok_or(MessageError::Missing(RequiredField::GpuType))?,
        gpu_count: gpu_count?,
        nodes: nodes?.unwrap_or(1),
        lease: lease?.unwrap_or(DEFAULT_LEASE),
        efa: efa?.unwrap_or_default(),
        logins: logins?,
        image: image?,
        env: env?.unwrap_or_default(),
        node_labels: node_labels?.unwrap_or_default(),
        host_names: host_names?.unwrap_or_default(),
        allows_missing_hosts: false,
        placement: placement?.unwrap_or_default(),
        disk_name: disk_name?.map(checked_name).transpose()?,
        team: team?,
        min_lease: min_lease?,
        start: start?,
        warnings,
    };
    check_min_lease(&request)?;
    Ok(request)
}

fn start_rule(fields: &mut Fields) -> Result<StartRule, Refusal> {
    let start_at = fields.read(&["start_at"], Field::time);
    let not_before = fields.read(&["not_before"], Field::time);
    match (start_at?, not_before?) {
        (None, None) => Ok(StartRule::Soonest),
        (Some(time), None) => Ok(StartRule::At(time)),
        (None, Some(time)) => Ok(StartRule::NotBefore(time)),
        (Some(_), Some(_)) => Err(MessageError::Exclusive {
            first: "start_at",
            second: "not_before",
        }
        .into()),
    }
}

fn check_min_lease(request: &Request) -> Result<(), MessageError> {
    match request.min_lease {
        Some(min) if min > request.lease => Err(MessageError::MinAboveDuration {
            min,
            duration: request.lease,
        }),
        Some(_) if request.start.booked().is_some() => Err(MessageError::Exclusive {
            first: "start_at",
            second: "min_duration_hours",
        }),
        _ => Ok(()),
    }
}

pub(super) fn logins(fields: &mut Fields) -> Result<Logins, Refusal> {
    let keys = fields.read(&["ssh_public_keys"], Field::texts);
    let github_user = fields.read_unless_empty("github_user")?;
    let keys = keys::parse(&keys?.unwrap_or_default())?;
    match &github_user {
        None if keys.is_empty() => return Err(KeyError::NoneGiven.into()),
        None => keys::check_any_usable(&keys)?,
        Some(user) if !is_github_login(user) => {
            return Err(KeyError::BadGitHubLogin { user: user.clone() }.into());
        }
        Some(_) => {}
    }
    Ok(Logins { keys, github_user })
}

fn is_github_login(name: &str) -> bool {
    name.len() <= 39
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn efa_mode(field: Field) -> Result<EfaMode, Refusal> {
    // Many YAML tools turn `off` into false on the way.
    if field.value == false {
        return Ok(EfaMode::Off);
    }
    let mode = field
        .value
        .as_str()
        .and_then(|mode| mode.trim().to_lowercase().parse().ok());
    mode.ok_or_else(|| field.must_be(Expected::EfaMode))
}

fn placement(field: Field) -> Result<PlacementMode, Refusal> {
    let mode = field
        .value
        .as_str()
        .and_then(|mode| mode.trim().to_lowercase().parse().ok());
    mode.ok_or_else(|| field.must_be(Expected::Placement))
}

fn host_names(field: Field) -> Result<BTreeSet<String>, Refusal> {
    let refusal = field.must_be(Expected::HostNames);
    let names: BTreeSet<_> = field
        .texts()?
        .iter()
        .map(|name| name.trim().to_owned())
        .collect();
    let is_name = |name: &String| (1..=LONGEST_HOST_NAME).contains(&name.len());
    if names.len() <= MOST_HOST_NAMES && names.iter().all(is_name) {
        Ok(names)
    } else {
        Err(refusal)
    }
}

fn image(field: Field) -> Result<String, Refusal> {
    let text = field.value.as_str().unwrap_or_default().trim();
    let is_valid = text.len() <= 512
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.contains("://")
        && is_image_reference(text);
    if is_valid {
        Ok(text.to_owned())
    } else {
        Err(field.must_be(Expected::ImageReference))
    }
}

fn env(field: Field) -> Result<BTreeMap<String, String>, Refusal> {
    let env = field.pairs()?;
    variables::check(&env)?;
    Ok(env)
}

fn node_labels(field: Field) -> Result<BTreeMap<String, String>, Refusal> {
    let labels = field.pairs()?;
    if labels.len() > MOST_NODE_LABELS {
        return Err(MessageError::TooManyLabels {
            most: MOST_NODE_LABELS,
        }
        .into());
    }
    for (key, value) in &labels {
        let fault = if !is_label_key(key) {
            LabelFault::BadKey
        } else if !(value.is_empty() || is_label_value(value)) {
            LabelFault::BadValue
        } else if !host::keeps_label(key) {
            LabelFault::NotKept
        } else {
            continue;
        };
        return Err(MessageError::BadLabel {
            key: key.clone(),
            fault,
        }
        .into());
    }
    Ok(labels)
}
