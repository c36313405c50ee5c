//! Values that an earlier version accepted, and that do harm.
//!
//! Stored settings must always open, so these are not errors. `berth config apply` refuses them,
//! and a tick reports them.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::sections::{Efa, Hosts, Timing};
use super::teams::Team;
use crate::fleet::catalogue::Catalogue;
use crate::names::{is_image_reference, is_label_key, is_label_value};
use crate::text::{quoted, span};

const LONGEST_GRACE_PERIOD: SignedDuration = SignedDuration::from_hours(1);

/// Brings each time within its bounds, and describes those that were not.
pub(super) fn clamp_times(timing: &mut Timing) -> Vec<String> {
    let mut harms = Vec::new();
    for (name, value, floor, harm) in [
        (
            "terminating_limit",
            &mut timing.terminating_limit,
            10,
            "an ordinary cancel would quarantine its host",
        ),
        (
            "grace_period",
            &mut timing.grace_period,
            1,
            "hosts would be lent while the last user's programs run",
        ),
        (
            "start_limit",
            &mut timing.start_limit,
            10,
            "no pod could start in time",
        ),
        (
            "unschedulable_limit",
            &mut timing.unschedulable_limit,
            1,
            "a moment's delay would cost an attempt",
        ),
        (
            "image_error_limit",
            &mut timing.image_error_limit,
            1,
            "one failed pull would cost an attempt",
        ),
        (
            "partial_group_limit",
            &mut timing.partial_group_limit,
            60,
            "no group's hosts could arrive in time",
        ),
        (
            "retry_delay",
            &mut timing.retry_delay,
            1,
            "a failing request would be retried without a pause",
        ),
    ] {
        let floor = SignedDuration::from_secs(floor);
        if *value < floor {
            *value = floor;
            harms.push(format!(
                "timing.{name} must be {} or more, or {harm}",
                span(floor)
            ));
        }
    }
    if timing.grace_period > LONGEST_GRACE_PERIOD {
        timing.grace_period = LONGEST_GRACE_PERIOD;
        harms.push(
            "timing.grace_period must be 1h or less, or ignoring SIGTERM would lengthen a lease"
                .to_owned(),
        );
    }
    harms
}

/// Describes each image and label that Kubernetes would refuse.
pub(super) fn bad_names(efa: &Efa, catalogue: &Catalogue, hosts: &Hosts) -> Vec<String> {
    let mut harms = Vec::new();
    if let Some(image) = efa
        .check_image
        .as_ref()
        .filter(|image| !is_image_reference(image))
    {
        harms.push(format!(
            "efa.check_image must name an image, such as \"team/efa:1\", not {}",
            quoted(image)
        ));
    }
    let mut wrong_images = catalogue
        .images()
        .filter(|(_, image)| !is_image_reference(&image.reference));
    if let Some((key, image)) = wrong_images.next() {
        harms.push(format!(
            "catalogue.images.{key}.reference must name an image, not {}",
            quoted(&image.reference)
        ));
    }
    for (key, value) in &hosts.selector {
        if !is_label_key(key) || !(value.is_empty() || is_label_value(value)) {
            harms.push(format!(
                "hosts.selector must hold Kubernetes labels, not {}",
                quoted(&format!("{key}={value}"))
            ));
        }
    }
    harms
}

/// Describes each team limit on a CPU type. Such a limit counts GPUs, so it limits nothing.
pub(super) fn limits_on_cpu_types(
    teams: &BTreeMap<String, Team>,
    catalogue: &Catalogue,
) -> Vec<String> {
    let mut harms = Vec::new();
    for (name, team) in teams {
        for model in team.gpus.keys() {
            if catalogue
                .types()
                .any(|(_, row)| row.model == *model && row.gpus == 0)
            {
                harms.push(format!(
                    "teams.{name}.gpus must name only GPU models, since a limit on {model} has \
                     no effect"
                ));
            }
        }
    }
    harms
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;

    #[test]
    fn harmful_values_open_but_are_named_and_raised_to_their_floor() {
        assert_eq!(Settings::parse("").unwrap().harms, [""; 0]);
        for (setting, value) in [
            ("timing.terminating_limit", "0s"),
            ("timing.grace_period", "0s"),
            ("timing.grace_period", "1000d"),
            ("timing.start_limit", "1s"),
            ("timing.retry_delay", "0s"),
            ("efa.check_image", ""),
            ("efa.check_image", "a b"),
            ("catalogue.images.cuda13.reference", "team/a :1"),
            ("hosts.selector.team", "a\\nb"),
        ] {
            let harms = Settings::parse(&format!("{setting} = \"{value}\""))
                .unwrap()
                .harms;
            assert!(
                harms.len() == 1 && harms[0].starts_with(setting.trim_end_matches(".team")),
                "{harms:?}"
            );
        }
        let settings = Settings::parse("timing.terminating_limit = '0s'").unwrap();
        assert_eq!(settings.timing.terminating_limit.as_secs(), 10);
    }

    #[test]
    fn a_team_limit_on_a_cpu_type_opens_but_is_named() {
        let settings = Settings::parse("teams.ml.gpus = { cpu-x86 = 2, h100 = 8 }").unwrap();
        assert_eq!(settings.harms.len(), 1);
        assert!(settings.harms[0].contains("a limit on cpu-x86 has no effect"));
    }
}
