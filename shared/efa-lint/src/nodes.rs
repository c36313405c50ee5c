//! The nodes in a cluster dump, with the labels, taints and resources that the scheduler uses.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use berth_cluster::Quantity;
use berth_core::fleet::host::Host;
use berth_input::InputError;
use serde::Deserialize;
use serde_json::Value;

use crate::value::{fields, items};

pub const TYPE_LABELS: [&str; 2] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
];

/// One node of a cluster dump.
pub struct Node {
    pub(crate) name: String,
    labels: BTreeMap<String, String>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) allocatable: BTreeMap<String, f64>,
    /// The node as a host with all its EFA devices free. `None` if the node has no instance type
    /// label.
    pub(crate) host: Option<Host>,
}

pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    /// The two [`TYPE_LABELS`] are interchangeable.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        if TYPE_LABELS.contains(&key) {
            self.instance_type()
        } else {
            self.labels.get(key).map(String::as_str)
        }
    }

    /// The instance type, spelled as in the label.
    pub(crate) fn instance_type(&self) -> Option<&str> {
        TYPE_LABELS
            .iter()
            .find_map(|key| self.labels.get(*key))
            .map(String::as_str)
    }
}

/// A label's value, also where YAML has read it as a number or a boolean.
pub fn label_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

/// An amount such as `8`, `500m` or `1950Gi`.
pub fn quantity(value: &Value) -> Option<f64> {
    Quantity::deserialize(value).ok().map(|quantity| quantity.0)
}

/// Reads the output of `kubectl get nodes`, as JSON or YAML.
pub fn read_nodes(bytes: &[u8]) -> Result<Vec<Node>, InputError> {
    let (found, objects) = berth_input::hosts_and_nodes(bytes)?;
    let mut hosts = HashMap::new();
    for mut host in found {
        // The pods that hold EFA devices now may be an earlier run of this job, and will be gone
        // when the job starts.
        host.efa.foreign = 0;
        hosts.insert(host.name.to_string(), host);
    }
    Ok(objects.iter().map(|object| node(object, &hosts)).collect())
}

fn node(object: &Value, hosts: &HashMap<String, Host>) -> Node {
    let text = |value| label_text(value).into_owned();
    let name = text(&object["metadata"]["name"]);
    let taints = items(&object["spec"]["taints"]).iter();
    let amounts = fields(&object["status"]["allocatable"]);
    Node {
        labels: fields(&object["metadata"]["labels"])
            .map(|(key, value)| (key.to_owned(), text(value)))
            .collect(),
        taints: taints
            .map(|taint| Taint {
                key: text(&taint["key"]),
                value: text(&taint["value"]),
                effect: text(&taint["effect"]),
            })
            .collect(),
        allocatable: amounts
            .filter_map(|(resource, amount)| Some((resource.to_owned(), quantity(amount)?)))
            .collect(),
        host: hosts.get(&name).cloned(),
        name,
    }
}
