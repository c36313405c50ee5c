//! DRA claims, which stop a pod from being judged if they may hold GPUs or EFA.

use berth_core::text::quoted;
use serde_json::Value;

use crate::container::{EFA, GPU, SECTIONS, count};
use crate::objects::{Lookup, Object};
use crate::report::Code;
use crate::template::Pod;
use crate::value::{fields, items};

/// Words in the name or the selectors of a device class that may provide GPUs or network devices.
const GPU_OR_NETWORK_WORDS: [&str; 16] = [
    "accelerator",
    "amazonaws",
    "aws",
    "dranet",
    "efa",
    "fabric",
    "gpu",
    "gpus",
    "mig",
    "net",
    "network",
    "networking",
    "neuron",
    "nic",
    "nvidia",
    "rdma",
];

/// Records on the pod the first claim that may hold GPUs or EFA. `referrer` is the object that the
/// pod belongs to.
pub fn inspect(pod: &mut Pod, referrer: &Value, lookup: &Lookup) {
    let mut search = Search {
        spec: &pod.spec,
        referrer,
        lookup,
        used_another_file: false,
    };
    let doubt = items(&pod.spec["resourceClaims"])
        .iter()
        .find_map(|claim| search.doubt_about(claim));
    pod.needs_another_file |= search.used_another_file;
    pod.obstacle = pod
        .obstacle
        .take()
        .or(doubt.map(|text| Code::OtherDevices.with_message(text)));
}

struct Search<'a> {
    spec: &'a Value,
    referrer: &'a Value,
    lookup: &'a Lookup<'a>,
    used_another_file: bool,
}

impl<'a> Search<'a> {
    fn doubt_about(&mut self, claim: &Value) -> Option<String> {
        // Before Kubernetes 1.31 the names were under `source`.
        let source = claim.get("source").unwrap_or(claim);
        let (kind, name) = match source["resourceClaimName"].as_str() {
            Some(name) => ("ResourceClaim", name),
            None => (
                "ResourceClaimTemplate",
                source["resourceClaimTemplateName"]
                    .as_str()
                    .unwrap_or_default(),
            ),
        };
        if let Some(definition) = self.read(self.lookup.named(kind, name, self.referrer)) {
            let classes = device_classes(&definition["spec"]);
            let class = classes
                .into_iter()
                .find(|class| self.may_hold_gpus_or_efa(class))?;
            return Some(format!(
                "It claims devices of class {} through DRA, which berth cannot count. Check it by \
                 hand.",
                quoted(class)
            ));
        }
        let makes_template = |object: &Value| {
            object["kind"] == "ComputeDomain"
                && object["spec"]["channel"]["resourceClaimTemplate"]["name"] == name
        };
        // A node provides a kind of device through its plugin or through DRA, never both.
        let uses_both_plugins = asks_for(self.spec, GPU) && asks_for(self.spec, EFA);
        if uses_both_plugins
            || is_nvlink_channel(name)
            || self
                .read(self.lookup.find(self.referrer, makes_template))
                .is_some()
        {
            return None;
        }
        let name = if name.is_empty() {
            claim["name"].as_str().unwrap_or_default()
        } else {
            name
        };
        Some(format!(
            "It claims devices through DRA, and they may be GPUs or EFA. Add {kind} {} to the \
             input, or check it by hand.",
            quoted(name)
        ))
    }

    fn may_hold_gpus_or_efa(&mut self, class: &str) -> bool {
        let definition = self.read(self.lookup.named("DeviceClass", class, self.referrer));
        let selectors = definition
            .map(|class| &class["spec"]["selectors"])
            .filter(|list| !items(list).is_empty());
        let description = selectors.map_or_else(|| class.to_owned(), Value::to_string);
        if is_nvlink_channel(&description) {
            return false;
        }
        // A driver's own classes contain its domain. A site's own, such as "fast", could select
        // anything.
        let names_driver = description.contains('.');
        // A pod with no other GPUs may get them here, under a name that does not say so.
        !names_driver || !asks_for(self.spec, GPU) || has_word(&description, &GPU_OR_NETWORK_WORDS)
    }

    fn read(&mut self, found: Option<&Object<'a>>) -> Option<&'a Value> {
        self.used_another_file |= found.is_some_and(Object::is_in_another_file);
        found.map(|object| object.value)
    }
}

/// Whether a name is that of an NVIDIA ComputeDomain's channel, which only gives access to NVLink
/// between hosts.
fn is_nvlink_channel(name: &str) -> bool {
    let is_channel = name.contains("compute-domain") || has_word(name, &["computedomain", "imex"]);
    is_channel && !has_word(name, &["efa", "gpu"])
}

fn has_word(text: &str, words: &[&str]) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| words.iter().any(|one| one.eq_ignore_ascii_case(word)))
}

fn asks_for(spec: &Value, resource: &str) -> bool {
    let resources = items(&spec["containers"])
        .iter()
        .map(|container| &container["resources"]);
    let mut amounts =
        resources.flat_map(|resources| SECTIONS.map(|section| &resources[section][resource]));
    amounts.any(|amount| count(amount) != Some(0))
}

/// Every class that a claim names. Each version of the API keeps them at another depth.
fn device_classes(value: &Value) -> Vec<&str> {
    let own = ["deviceClassName", "resourceClassName"]
        .into_iter()
        .filter_map(|key| value[key].as_str());
    let inner = items(value)
        .iter()
        .chain(fields(value).map(|(_, child)| child));
    own.chain(inner.flat_map(device_classes)).collect()
}
