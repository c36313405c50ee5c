//! The Kubernetes objects in the input, and those that others refer to by name.

use serde_json::Value;

use crate::value::{Path, below, children};

/// The kinds that [`Lookup`] finds.
const REFERRED_TO: [&str; 6] = [
    "ClusterTrainingRuntime",
    "TrainingRuntime",
    "ResourceClaimTemplate",
    "ResourceClaim",
    "DeviceClass",
    "ComputeDomain",
];

#[derive(Clone)]
pub struct Object<'a> {
    pub value: &'a Value,
    /// Empty for an object of another file.
    pub path: Path,
}

/// What one file holds, and what it can refer to.
pub struct Lookup<'a> {
    pub objects: Vec<Object<'a>>,
    own: Vec<Object<'a>>,
    in_any_file: &'a [Object<'a>],
}

/// The objects of several files that others may refer to.
pub fn definitions<'a>(files: impl Iterator<Item = &'a Value>) -> Vec<Object<'a>> {
    let all = files.flat_map(|values| flatten_lists(values, &[]));
    all.filter(is_referred_to)
        .map(|object| Object {
            path: Path::new(),
            ..object
        })
        .collect()
}

fn is_referred_to(object: &Object) -> bool {
    REFERRED_TO.iter().any(|kind| object.value["kind"] == *kind)
}

/// The objects in a list, with each List replaced by its items.
fn flatten_lists<'a>(list: &'a Value, path: &[String]) -> Vec<Object<'a>> {
    let open = |(step, value): (String, &'a Value)| {
        let path = [path, &[step]].concat();
        if value["items"].is_array() {
            flatten_lists(&value["items"], &below(&path, "/items"))
        } else {
            vec![Object { value, path }]
        }
    };
    children(list).into_iter().flat_map(open).collect()
}

impl Object<'_> {
    pub fn is_in_another_file(&self) -> bool {
        self.path.is_empty()
    }
}

impl<'a> Lookup<'a> {
    pub fn new(values: &'a Value, in_any_file: &'a [Object<'a>]) -> Self {
        let objects = flatten_lists(values, &[]);
        let own = objects
            .iter()
            .filter(|object| is_referred_to(object))
            .cloned()
            .collect();
        Self {
            objects,
            own,
            in_any_file,
        }
    }

    /// The object of this kind and name that `referrer` means.
    pub fn named(&self, kind: &str, name: &str, referrer: &Value) -> Option<&Object<'a>> {
        self.find(referrer, |object| {
            object["kind"] == kind && object["metadata"]["name"] == name
        })
    }

    /// The file's own last match, which kubectl applies last. Other files count only if they agree.
    pub fn find(
        &self,
        referrer: &Value,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Option<&Object<'a>> {
        let matches = |object: &&Object| {
            is_wanted(object.value) && may_share_namespace(object.value, referrer)
        };
        self.own.iter().rfind(matches).or_else(|| {
            let mut found = self.in_any_file.iter().filter(matches);
            let first = found.next()?;
            found
                .all(|other| other.value["spec"] == first.value["spec"])
                .then_some(first)
        })
    }
}

/// An object that names no namespace may be applied to any.
fn may_share_namespace(object: &Value, referrer: &Value) -> bool {
    let is_cluster_wide =
        object["kind"] == "ClusterTrainingRuntime" || object["kind"] == "DeviceClass";
    let namespaces = object["metadata"]["namespace"]
        .as_str()
        .zip(referrer["metadata"]["namespace"].as_str());
    is_cluster_wide || namespaces.is_none_or(|(one, other)| one == other)
}
