//! Compares one pod template's EFA request with the expected count.

use berth_core::text::{at_most, counted};
use serde::Serialize;

use crate::container::{self, Container, EFA, SECTIONS};
use crate::manifest::Change;
use crate::offer::{Fleet, Offer};
use crate::report::{Code, Outcome, Reason};
use crate::template::Pod;
use crate::{landing, placeholder, selectors};

/// What is known about a template. A field stays empty if the check stopped before reaching it.
#[derive(Default, Serialize)]
pub struct Facts {
    pub instance_types: Vec<String>,
    pub gpus: Option<u32>,
    pub efa_requested: Option<u32>,
    pub efa_expected: Option<u32>,
}

pub struct Verdict {
    pub facts: Facts,
    pub reason: Reason,
    pub changes: Vec<Change>,
}

impl Verdict {
    pub fn without_facts(reason: Reason) -> Self {
        Self {
            facts: Facts::default(),
            reason,
            changes: Vec::new(),
        }
    }

    /// Keeps the finding, but leaves the change to the user.
    pub fn withhold_changes(&mut self, why: &str) {
        if !std::mem::take(&mut self.changes).is_empty() {
            self.reason.append(why);
        }
    }
}

pub fn judge(pod: &Pod, fleet: &Fleet) -> Verdict {
    let mut facts = Facts::default();
    let (mut reason, changes) =
        compare(pod, fleet, &mut facts).unwrap_or_else(|reason| (reason, Vec::new()));
    let affecting_efa_count = placeholder::affecting_efa_count(&pod.spec, fleet.nodes.is_some());
    match (
        reason.code.outcome(),
        affecting_efa_count.or_else(|| placeholder::in_request(&pod.spec)),
    ) {
        (_, None) => {}
        (Outcome::NotJudged, Some(_)) if reason.code == Code::UnreadableCount => {}
        (Outcome::NotJudged, Some(text)) => reason.append(&placeholder::reason(text).message),
        // A placeholder for something else, such as memory, cannot change the finding.
        (Outcome::Finding, Some(_)) if affecting_efa_count.is_none() => {}
        (_, Some(text)) => return Verdict::without_facts(placeholder::reason(text)),
    }
    if let Some(origin) = &pod.origin {
        reason.append(origin);
    }
    let mut verdict = Verdict {
        facts,
        reason,
        changes,
    };
    if pod.needs_another_file {
        verdict.withhold_changes(
            "It refers to an object in another file. Give `berth efa fix` both files as one, with \
             --- between them.",
        );
    }
    verdict
}

fn compare(pod: &Pod, fleet: &Fleet, facts: &mut Facts) -> Result<(Reason, Vec<Change>), Reason> {
    facts.instance_types = selectors::instance_types(&pod.spec)
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .collect();
    if let Some(obstacle) = &pod.obstacle {
        return Err(obstacle.clone());
    }
    let containers = container::containers(pod)?;
    let total = |amount: fn(&Container) -> u32| {
        containers
            .iter()
            .filter(|container| container.is_long_running)
            .map(amount)
            .fold(0, u32::saturating_add)
    };
    let gpus = total(|container| container.gpus);
    let asked = containers
        .iter()
        .map(Container::devices)
        .fold(total(Container::devices), u32::max);
    facts.gpus = Some(gpus);
    facts.efa_requested = Some(asked);
    let Offer { devices, why } = match (gpus, asked) {
        (0, 0) => Offer {
            devices: 0,
            why: "It has no whole GPU, so it needs no EFA.".to_owned(),
        },
        _ => offer(pod, gpus, total(Container::devices), fleet, facts)?,
    };
    facts.efa_expected = Some(devices);

    let shares = shares(&containers, devices).ok_or_else(|| {
        Code::GpusSplit.with_message(format!(
            "{why} Its GPUs are split between containers, and a device goes to only one of them. \
             Put the GPUs in one container, or share out {EFA}: {devices} so that each has some."
        ))
    })?;
    let changes: Vec<_> = containers
        .iter()
        .zip(shares)
        .flat_map(|(one, share)| changes(one, share))
        .collect();
    let has = counted(asked, "EFA device");
    let (code, fault) = match total(Container::devices) {
        _ if changes.is_empty() => return Ok((Code::Ok.with_message(why), changes)),
        _ if asked > 0 && devices == 0 => (
            Code::EfaUnwanted,
            format!("It asks for {has}, but should have none, and use TCP between hosts."),
        ),
        _ if asked > devices => (
            Code::EfaTooMany,
            format!("It asks for {has}, so it may never start."),
        ),
        0 if devices > 0 => {
            let condition = if pod.has_peers {
                ""
            } else {
                "if it talks to pods on other hosts, "
            };
            (
                Code::EfaMissing,
                format!("It asks for no EFA, so {condition}NCCL silently runs on TCP."),
            )
        }
        some if some < devices => (
            Code::EfaTooFew,
            format!("It asks for only {some}, so it has less bandwidth."),
        ),
        _ if containers.iter().any(Container::is_unequal) => (
            Code::EfaUnequal,
            "Its EFA request has no equal limit, which Kubernetes refuses.".to_owned(),
        ),
        _ => (
            Code::EfaMisplaced,
            "A container without GPUs holds devices that the one with GPUs needs.".to_owned(),
        ),
    };
    Ok((code.with_message(format!("{why} {fault}")), changes))
}

/// Returns the expected count on the types that the pod can run on. Types that come from nodes are
/// put in `facts`.
fn offer(
    pod: &Pod,
    gpus: u32,
    asked: u32,
    fleet: &Fleet,
    facts: &mut Facts,
) -> Result<Offer, Reason> {
    let landing = landing::find(pod, asked, fleet.nodes.as_deref())?;
    let offer = fleet.common_offer(&landing, gpus, asked);
    let types: Vec<_> = landing.keys().map(|name| (*name).to_owned()).collect();
    if types == facts.instance_types {
        return offer;
    }
    let source = format!(
        "In this cluster it can land on {}.",
        at_most(5, types.clone(), ", ")
    );
    if facts.instance_types.is_empty() {
        facts.instance_types = types;
    }
    offer
        .map(|Offer { devices, why }| Offer {
            devices,
            why: format!("{source} {why}"),
        })
        .map_err(|Reason { code, message }| code.with_message(format!("{source} {message}")))
}

/// The devices that each container should have. `None` where only the user can choose.
fn shares(containers: &[Container], devices: u32) -> Option<Vec<u32>> {
    let users: Vec<_> = containers
        .iter()
        .filter(|container| container.is_long_running && container.gpus > 0)
        .map(Container::devices)
        .collect();
    let is_shared_out =
        !users.contains(&0) && users.iter().copied().fold(0, u32::saturating_add) == devices;
    let share = |one: &Container| match one.gpus {
        _ if !one.is_long_running => Some(one.devices().min(devices)),
        0 => Some(0),
        _ if is_shared_out => Some(one.devices()),
        _ => (users.len() == 1 || devices == 0).then_some(devices),
    };
    containers.iter().map(share).collect()
}

fn changes(container: &Container, to: u32) -> impl Iterator<Item = Change> {
    let is_wrong = container.devices() != to || container.is_unequal();
    let is_needed = move |(section, from): &(&str, Option<u32>)| {
        is_wrong && *from != Some(to) && (*section, *from, to) != ("requests", None, 0)
    };
    SECTIONS
        .into_iter()
        .zip(container.efa)
        .filter(is_needed)
        .map(move |(section, from)| Change {
            resources: container.resources.clone(),
            container: container.name.clone(),
            section,
            from,
            to,
        })
}
