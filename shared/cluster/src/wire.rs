//! The few fields of Kubernetes objects that berth reads.
//!
//! A real Node is some 10 kB and a Pod more. Skipping the rest keeps a list of thousands small and
//! quick to parse.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Every field may be absent or null, as they are in hand-written files.
macro_rules! partial {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name {
            $($(#[$attribute])* #[serde(deserialize_with = "or_default")] pub $field: $type),*
        }
    )*};
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub(crate) type Amounts = BTreeMap<String, Quantity>;

partial! {
    Metadata {
        name: String,
        uid: String,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
    }
    ListMetadata { resource_version: String, #[serde(rename = "continue")] next_page: String }
    Condition {
        #[serde(rename = "type")] kind: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Option<Timestamp>,
    }

    Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    Taint { key: String, effect: String }
    NodeStatus {
        allocatable: Amounts,
        addresses: Vec<Address>,
        conditions: Vec<Condition>,
        images: Vec<NodeImage>,
    }
    NodeImage { names: Vec<String>, size_bytes: i64 }
    Address { #[serde(rename = "type")] kind: String, address: String }

    Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec {
        node_name: String,
        host_network: bool,
        priority: i32,
        resource_claims: Vec<serde::de::IgnoredAny>,
        scheduling_gates: Vec<Gate>,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        overhead: Amounts,
        resources: Resources,
    }
    Gate { name: String }
    Container { name: String, resources: Resources, ports: Vec<Port>, restart_policy: String }
    Resources { requests: Amounts, limits: Amounts }
    Port { container_port: u16, host_port: u16, node_port: Option<u16>, protocol: String }
    PodStatus {
        phase: String,
        resize: String,
        resources: Resources,
        allocated_resources: Amounts,
        reason: String,
        message: String,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus {
        name: String,
        restart_count: u32,
        state: ContainerState,
        last_state: ContainerState,
        resources: Resources,
        allocated_resources: Amounts,
    }
    ContainerState { waiting: Option<Cause>, running: Option<serde::de::IgnoredAny>, terminated: Option<Cause> }
    Cause { reason: String, message: String, exit_code: i32 }

    Pvc { metadata: Metadata, spec: PvcSpec }
    PvcSpec { volume_name: String, data_source: Option<Value>, data_source_ref: Option<Value> }
    Volume { spec: VolumeSpec }
    VolumeSpec { node_affinity: VolumeAffinity }
    VolumeAffinity { required: NodeSelector }
    NodeSelector { node_selector_terms: Vec<Term> }
    Term { match_expressions: Vec<Requirement> }
    Requirement { key: String, operator: String, values: Vec<String> }

    ResourceSlice { spec: SliceSpec }
    SliceSpec { driver: String, node_name: String, pool: DevicePool, devices: Vec<Device> }
    DevicePool { name: String, generation: i64 }
    Device {
        name: String,
        attributes: BTreeMap<String, Attribute>,
        taints: Vec<Taint>,
        consumes_counters: Vec<serde::de::IgnoredAny>,
    }
    Attribute { string: String }
    ResourceClaim { status: ClaimStatus }
    ClaimStatus { allocation: ClaimAllocation }
    ClaimAllocation { devices: AllocatedDevices }
    AllocatedDevices { results: Vec<AllocatedDevice> }
    AllocatedDevice { driver: String, pool: String, device: String, admin_access: bool }

    AnyObject { metadata: Metadata, spec: ServiceSpec }
    ServiceSpec { ports: Vec<Port> }
}

impl PodStatus {
    pub fn has_finished(&self) -> bool {
        matches!(self.phase.as_str(), "Failed" | "Succeeded")
    }
}

#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub metadata: ListMetadata,
    pub items: Option<Vec<T>>,
}

pub(crate) fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// An amount such as `95690m`, `753772012Ki` or `12e6`, in its base unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity(pub f64);

impl Quantity {
    fn parse(text: &str) -> Option<Self> {
        const DECIMAL: [(&str, i32); 9] = [
            ("n", -9),
            ("u", -6),
            ("m", -3),
            ("k", 3),
            ("M", 6),
            ("G", 9),
            ("T", 12),
            ("P", 15),
            ("E", 18),
        ];
        const BINARY: [(&str, i32); 6] = [
            ("Ki", 10),
            ("Mi", 20),
            ("Gi", 30),
            ("Ti", 40),
            ("Pi", 50),
            ("Ei", 60),
        ];
        let (number, scale) = split_unit(text, &BINARY, 2.0)
            .or_else(|| split_unit(text, &DECIMAL, 10.0))
            .unwrap_or((text, 1.0));
        let number: f64 = number.parse().ok()?;
        number.is_finite().then_some(Self(number * scale))
    }
}

/// Returns the text before the unit and the unit's multiplier, if the text ends in one of the
/// units.
fn split_unit<'a>(text: &'a str, units: &[(&str, i32)], base: f64) -> Option<(&'a str, f64)> {
    units
        .iter()
        .find_map(|(unit, power)| Some((text.strip_suffix(unit)?, base.powi(*power))))
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let parsed = value
            .as_f64()
            .map(Self)
            .or_else(|| Self::parse(value.as_str()?));
        parsed.ok_or_else(|| {
            D::Error::custom(format!(
                "{value} is not a quantity such as \"8\", \"500m\" or \"2Gi\""
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_quantity_is_read() {
        let read = [
            "8", "1500m", "1.5Gi", "4Ki", "1k", "12e6", "2E", "lots", "inf", "",
        ]
        .map(|q| Quantity::parse(q).map(|q| q.0));
        let expected = [8.0, 1.5, 1_610_612_736.0, 4096.0, 1000.0, 12e6, 2e18].map(Some);
        assert_eq!((&read[..7], &read[7..]), (&expected[..], &[None; 3][..]));
    }
}
