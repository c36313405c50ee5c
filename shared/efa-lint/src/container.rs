//! What the containers of a pod template ask for.

pub use berth_cluster::inventory::GPU;
use berth_core::fleet::taints::EFA_RESOURCE;
use berth_core::text::{printable, quoted, shortened};
use serde_json::Value;

use crate::report::{Code, Reason};
use crate::template::Pod;
use crate::value::{Path, children};

/// The resource that the EFA device plugin advertises.
pub const EFA: &str = EFA_RESOURCE;
pub const SECTIONS: [&str; 2] = ["limits", "requests"];
pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
const OTHER_ACCELERATORS: [&str; 3] = ["aws.amazon.com/neuron", "amd.com/gpu", "habana.ai/"];

pub struct Container {
    pub name: String,
    pub resources: Path,
    /// False for an init container that exits. The kubelet reuses its devices for the other
    /// containers.
    pub is_long_running: bool,
    pub gpus: u32,
    /// The EFA count in each of [`SECTIONS`].
    pub efa: [Option<u32>; 2],
}

impl Container {
    /// The EFA devices that the container asks for. An omitted request equals the limit.
    pub fn devices(&self) -> u32 {
        self.efa[0].or(self.efa[1]).unwrap_or(0)
    }

    /// Kubernetes refuses a request for devices that has no equal limit.
    pub fn is_unequal(&self) -> bool {
        self.efa[1].is_some() && self.efa[1] != self.efa[0]
    }
}

/// Whether GPUs are named anywhere in a value.
pub fn names_gpus(value: &Value) -> bool {
    children(value)
        .into_iter()
        .any(|(key, child)| key == GPU || names_gpus(child))
}

/// Whether a container in one of [`CONTAINER_LISTS`] runs for as long as its pod.
pub fn is_long_running(list: &str, container: &Value) -> bool {
    list == "containers" || container["restartPolicy"] == "Always"
}

/// A whole number of devices, quoted or not. Kubernetes reads a null as 0.
pub fn count(value: &Value) -> Option<u32> {
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .or(value.is_null().then_some(0.0))?;
    (number.fract() == 0.0 && (0.0..=1e6).contains(&number)).then_some(number as u32)
}

/// Returns a pod's containers, or the reason why their requests cannot be checked.
pub fn containers(pod: &Pod) -> Result<Vec<Container>, Reason> {
    let mut all = Vec::new();
    for list in CONTAINER_LISTS {
        for (index, container) in children(&pod.spec[list]) {
            let name = container["name"].as_str().unwrap_or_default();
            let resources = &container["resources"];
            let [gpu_limit, gpu_request] = amounts(resources, GPU, name)?;
            if gpu_limit.or(gpu_request).is_none() && names_gpus(container) {
                let text = format!("Container {} has {GPU} in the wrong place.", quoted(name));
                return Err(
                    Code::UnreadableCount.with_message(text + " Put it under resources.limits.")
                );
            }
            all.push(Container {
                name: name.to_owned(),
                resources: pod.resources_path(list, &index),
                is_long_running: is_long_running(list, container),
                gpus: gpu_limit.or(gpu_request).unwrap_or(0),
                efa: amounts(resources, EFA, name)?,
            });
            let mut asked = SECTIONS
                .iter()
                .flat_map(|section| children(&resources[section]));
            let is_other = |key: &str| {
                OTHER_ACCELERATORS
                    .iter()
                    .any(|prefix| key.starts_with(prefix))
            };
            if let Some((key, _)) =
                asked.find(|(key, amount)| is_other(key) && count(amount) != Some(0))
            {
                let text = format!(
                    "It asks for {}, and berth checks only NVIDIA GPUs. Check it by hand.",
                    quoted(&key)
                );
                return Err(Code::OtherDevices.with_message(text));
            }
        }
    }
    Ok(all)
}

fn amounts(resources: &Value, resource: &str, container: &str) -> Result<[Option<u32>; 2], Reason> {
    let unreadable = |what: &str, value: &Value, wanted: &str| {
        let container = quoted(container);
        let value = printable(&shortened(&value.to_string(), 80));
        Code::UnreadableCount.with_message(format!(
            "In container {container}, {what} is {value}, not {wanted}. Fix the value, or fill in \
             the placeholders first."
        ))
    };
    let [limit, request] = SECTIONS.map(|section| {
        let mut mappings = [("resources", resources), (section, &resources[section])].into_iter();
        if let Some((what, value)) =
            mappings.find(|(_, value)| !value.is_object() && !value.is_null())
        {
            return Err(unreadable(what, value, "a mapping"));
        }
        // A blank count of GPUs is a placeholder that came out empty, and must not pass as "no
        // GPUs".
        let read = |value: &Value| {
            let number = count(value).filter(|_| resource != GPU || !value.is_null());
            number.ok_or_else(|| unreadable(resource, value, "a number of devices"))
        };
        resources[section].get(resource).map(read).transpose()
    });
    Ok([limit?, request?])
}
