//! The pod templates in a manifest.

use std::borrow::Cow;

use serde_json::Value;

use crate::container::names_gpus;
use crate::objects::{Lookup, Object};
use crate::report::{Code, Reason};
use crate::value::{Path, below, children, items};
use crate::{claims, peers, placeholder, train_job};

pub struct Template<'a> {
    /// The Kubernetes object that holds the template.
    pub object: &'a Value,
    /// How many steps of `path` lead to that object.
    pub object_depth: usize,
    pub path: Path,
    /// The pod, or the reason why an object that may ask for GPUs has no pod to check.
    pub pod: Result<Pod<'a>, Reason>,
}

/// The pod that a template makes.
#[derive(Default)]
pub struct Pod<'a> {
    pub spec: Cow<'a, Value>,
    /// Where the containers are written.
    pub path: Path,
    /// The index of a container whose resources are written elsewhere, and that place.
    pub moved_resources: Option<(usize, Path)>,
    /// The pod is known to work with pods on other hosts.
    pub has_peers: bool,
    /// An object that is not in the input may add tolerations.
    pub is_partial: bool,
    /// The pod refers to an object in another file, which `fix` would not see.
    pub needs_another_file: bool,
    /// Why the pod cannot be judged, whatever its containers ask for.
    pub obstacle: Option<Reason>,
    /// How the pod was assembled, if it is not written in one place.
    pub origin: Option<String>,
}

impl Pod<'_> {
    /// Where a container's `resources` are written.
    pub fn resources_path(&self, list: &str, index: &str) -> Path {
        match &self.moved_resources {
            Some((moved, path)) if list == "containers" && moved.to_string() == index => {
                path.clone()
            }
            _ => below(&self.path, &format!("/{list}/{index}/resources")),
        }
    }
}

/// Every template in a file.
pub fn find<'a>(lookup: &Lookup<'a>) -> Vec<Template<'a>> {
    let mut templates = Vec::new();
    for object in &lookup.objects {
        let pods = if train_job::is_train_job(object.value) {
            train_job::pods(object, lookup)
        } else {
            written_pods(object)
        };
        for (path, mut pod) in pods {
            if let Ok(pod) = &mut pod {
                claims::inspect(pod, object.value, lookup);
            }
            templates.push(Template {
                object: object.value,
                object_depth: object.path.len(),
                path,
                pod,
            });
        }
    }
    templates
}

/// Templates are recognized by their shape, so objects of any kind are searched.
fn written_pods<'a>(object: &Object<'a>) -> Vec<(Path, Result<Pod<'a>, Reason>)> {
    let mut specs = Vec::new();
    pod_specs(object.value, &mut Path::new(), &mut specs);
    let only_counts = ["Node", "LimitRange", "ResourceQuota"]
        .iter()
        .any(|kind| object.value["kind"] == *kind);
    if specs.is_empty() && !only_counts && names_gpus(object.value) {
        let text = "It names GPUs outside any pod template. Check the pods that it makes instead.";
        return vec![(
            object.path.clone(),
            Err(Code::NoTemplate.with_message(text)),
        )];
    }
    let with_gpus = specs.iter().filter(|(_, spec)| names_gpus(spec));
    let has_peers = peers::work_together(object.value, with_gpus.map(|(path, _)| path));
    let pod = |(within, spec): (Path, &'a Value)| {
        let path = [&object.path[..], &within].concat();
        (
            path.clone(),
            Ok(Pod {
                spec: Cow::Borrowed(spec),
                path,
                has_peers,
                ..Pod::default()
            }),
        )
    };
    specs.into_iter().map(pod).collect()
}

fn pod_specs<'a>(value: &'a Value, path: &mut Path, found: &mut Vec<(Path, &'a Value)>) {
    let containers = &value["containers"];
    if items(containers).iter().any(Value::is_object) || placeholder::for_list(containers).is_some()
    {
        return found.push((path.clone(), value));
    }
    for (step, child) in children(value) {
        path.push(step);
        pod_specs(child, path, found);
        path.pop();
    }
}
