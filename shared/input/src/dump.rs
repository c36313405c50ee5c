//! Reads a cluster dump: the output of `kubectl get nodes,pods -A`, as JSON or YAML. With DRA it
//! also holds `resourceslices` and `resourceclaims`.

use berth_cluster::inventory::HostCollector;
use berth_core::fleet::host::Host;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{InputError, documents};

/// A Kubernetes object or list. The items stay unparsed, since a dump can hold very many pods.
#[derive(Deserialize)]
struct Outline<'a> {
    kind: Option<String>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Returns the hosts in a cluster dump. Every pod in the dump counts as foreign.
pub fn hosts(bytes: &[u8]) -> Result<Vec<Host>, InputError> {
    let mut collector = HostCollector::default();
    for_each_object(bytes, |kind, json, place| {
        add_object(&mut collector, kind, json, place)
    })?;
    Ok(collector.into_hosts())
}

/// Returns the same hosts as [`hosts`], and every Node object in the dump as it is written.
pub fn hosts_and_nodes(bytes: &[u8]) -> Result<(Vec<Host>, Vec<Value>), InputError> {
    let mut collector = HostCollector::default();
    let mut nodes = Vec::new();
    for_each_object(bytes, |kind, json, place| {
        add_object(&mut collector, kind, json, place)?;
        if kind == Some("Node") {
            nodes.push(serde_json::from_str(json).map_err(InputError::Json)?);
        }
        Ok(())
    })?;
    Ok((collector.into_hosts(), nodes))
}

/// Calls `visit` with the kind, the JSON and the place of each object. A list is replaced by its
/// items.
fn for_each_object(
    bytes: &[u8],
    mut visit: impl FnMut(Option<&str>, &str, &str) -> Result<(), InputError>,
) -> Result<(), InputError> {
    for document in documents(bytes)? {
        let Outline { kind, items } = outline(&document.json, &document.place)?;
        let Some(items) = items else {
            visit(kind.as_deref(), &document.json, &document.place)?;
            continue;
        };
        // The API server's own lists, such as NodeList, do not repeat the kind on each item.
        let default_kind = kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
        for (index, item) in items.iter().enumerate() {
            let place = format!("{}, items[{index}]", document.place);
            let own_kind = outline(item.get(), &place)?.kind;
            visit(own_kind.as_deref().or(default_kind), item.get(), &place)?;
        }
    }
    Ok(())
}

fn outline<'a>(json: &'a str, place: &str) -> Result<Outline<'a>, InputError> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| not_a_dump(place, error))
}

fn add_object(
    collector: &mut HostCollector,
    kind: Option<&str>,
    json: &str,
    place: &str,
) -> Result<(), InputError> {
    match kind.unwrap_or_default() {
        "Node" => collector
            .add_node(json)
            .map_err(|error| not_a_dump(place, error)),
        "Pod" => collector
            .add_pod(json)
            .map_err(|error| not_a_dump(place, error)),
        "ResourceSlice" => collector
            .add_slice(json)
            .map_err(|error| not_a_dump(place, error)),
        "ResourceClaim" => collector
            .add_claim(json)
            .map_err(|error| not_a_dump(place, error)),
        "" => Err(not_a_dump(place, "the object has no kind")),
        _ => Ok(()),
    }
}

fn not_a_dump(place: &str, cause: impl ToString) -> InputError {
    InputError::NotADump {
        place: place.to_owned(),
        cause: cause.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(cpu: &str) -> Value {
        let metadata =
            json!({"name": "a", "labels": {"node.kubernetes.io/instance-type": "p5.48xlarge"}});
        json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": {"cpu": cpu}}})
    }

    #[test]
    fn objects_are_read_alone_or_in_any_kind_of_list() {
        let node = node("8");
        let spec =
            json!({"nodeName": "a", "containers": [{"resources": {"requests": {"cpu": "1"}}}]});
        let pod = json!({"kind": "Pod", "spec": spec});
        for dump in [
            json!([pod, {"kind": "Service"}, node]),
            json!({"kind": "List", "items": [node, pod]}),
            json!([node, {"kind": "PodList", "items": [{"spec": spec}]}]),
        ] {
            let cpu = hosts(dump.to_string().as_bytes()).unwrap()[0].cpu_millis;
            assert_eq!((cpu.total, cpu.foreign), (8000, 1000), "{dump}");
            let (_, nodes) = hosts_and_nodes(dump.to_string().as_bytes()).unwrap();
            assert_eq!(nodes, std::slice::from_ref(&node), "{dump}");
        }
    }

    #[test]
    fn an_error_names_the_invalid_object() {
        for (file, expected) in [
            (
                json!({"kind": "List", "items": [node("8"), node("lots")]}),
                "items[1] is not what Kubernetes prints: status.allocatable.cpu",
            ),
            (json!({"gpu_type": "h100"}), "has no kind"),
        ] {
            let error = hosts(file.to_string().as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
