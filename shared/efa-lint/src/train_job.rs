//! The pods of a Kubeflow TrainJob: those of its runtime, with the job's own changes.

use std::borrow::Cow;

use berth_core::text::quoted;
use serde_json::{Value, json};

use crate::container::{GPU, SECTIONS, count, names_gpus};
use crate::objects::{Lookup, Object};
use crate::placeholder;
use crate::report::{Code, Reason};
use crate::template::Pod;
use crate::value::{Path, below, fields, items};

const RESOURCES: &str = "/spec/trainer/resourcesPerNode";
const REPLICATED_JOBS: &str = "/template/spec/replicatedJobs";
const POD_SPEC: &str = "/template/spec/template/spec";
/// Trainer's name both for the replicated job that trains and for its main container.
const NODE: &str = "node";
/// Each release of Trainer has had one of these.
const OVERRIDE_LISTS: [&str; 3] = ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"];

pub fn is_train_job(object: &Value) -> bool {
    object["kind"] == "TrainJob" && !object["spec"]["runtimeRef"].is_null()
}

/// The pods that train, each with the place in the TrainJob to report.
pub fn pods<'a>(job: &Object<'a>, lookup: &Lookup<'a>) -> Vec<(Path, Result<Pod<'a>, Reason>)> {
    let place = below(
        &job.path,
        if own_resources(job.value).is_some() {
            RESOURCES
        } else {
            "/spec/runtimeRef"
        },
    );
    let reference = &job.value["spec"]["runtimeRef"];
    let kind = reference["kind"]
        .as_str()
        .unwrap_or("ClusterTrainingRuntime");
    let name = reference["name"].as_str().unwrap_or_default();
    let runtime_name = format!("{kind} {}", quoted(name));
    let pods = match (
        unfilled(&job.value["spec"]),
        lookup.named(kind, name, job.value),
    ) {
        (Some(text), _) => vec![Err(placeholder::reason(text))],
        (None, Some(runtime)) => with_runtime(job, runtime, &runtime_name),
        (None, None) => vec![without_runtime(job, &runtime_name)],
    };
    pods.into_iter().map(|pod| (place.clone(), pod)).collect()
}

fn with_runtime<'a>(
    job: &Object,
    runtime: &Object,
    runtime_name: &str,
) -> Vec<Result<Pod<'a>, Reason>> {
    let policy = &runtime.value["spec"]["mlPolicy"];
    let replicated_jobs = items(at(&runtime.value["spec"], REPLICATED_JOBS));
    let is_trainer = |replicated: &Value| {
        replicated["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"]
            == "trainer"
    };
    // With MPI the label is on the launcher. The nodes get the same resources only if it is one of
    // them.
    let node_gets_resources =
        policy["mpi"]["runLauncherAsNode"] == true || !replicated_jobs.iter().any(is_trainer);
    let mut pods = Vec::new();
    for (index, replicated) in replicated_jobs.iter().enumerate() {
        let name = replicated["name"].as_str().unwrap_or_default();
        let spec = at(replicated, POD_SPEC);
        if !(is_trainer(replicated) || name == NODE) || !spec["containers"].is_array() {
            continue;
        }
        let mut pod = Pod {
            spec: Cow::Owned(overridden(spec.clone(), job.value, name)),
            path: below(
                &runtime.path,
                &format!("/spec{REPLICATED_JOBS}/{index}{POD_SPEC}"),
            ),
            has_peers: has_peers(job.value, policy),
            needs_another_file: runtime.is_in_another_file(),
            origin: Some(format!("The pod is {} of {runtime_name}.", quoted(name))),
            ..Pod::default()
        };
        if is_trainer(replicated) || node_gets_resources {
            replace_resources(&mut pod, job);
        }
        pods.push(Ok(pod));
    }
    if pods.is_empty() {
        let text = format!(
            "{runtime_name} has no replicated job that trains. Check the pods that it makes \
             instead."
        );
        pods.push(Err(Code::NoTemplate.with_message(text)));
    }
    pods
}

/// A job that sets its own GPUs also sets its own EFA, whatever its runtime asks for.
fn without_runtime<'a>(job: &Object, runtime_name: &str) -> Result<Pod<'a>, Reason> {
    if !own_resources(job.value).is_some_and(names_gpus) {
        return Err(Code::NoRuntime.with_message(format!(
            "Its GPUs depend on {runtime_name}. Add that runtime to the input."
        )));
    }
    let mut pod = Pod {
        spec: Cow::Owned(overridden(
            json!({"containers": [{"name": NODE}]}),
            job.value,
            NODE,
        )),
        has_peers: has_peers(job.value, &Value::Null),
        is_partial: true,
        origin: Some(format!(
            "{runtime_name} is not in the input, so only the TrainJob was read."
        )),
        ..Pod::default()
    };
    replace_resources(&mut pod, job);
    Ok(pod)
}

/// Up to 2.2, Trainer replaces the container's resources. Later releases merge the resources. So
/// only the values that the job sets are the same in every release.
fn replace_resources(pod: &mut Pod, job: &Object) {
    let Some(resources) = own_resources(job.value) else {
        return;
    };
    let Some(index) = items(&pod.spec["containers"])
        .iter()
        .position(|container| container["name"] == NODE)
    else {
        let text = format!(
            "Its resourcesPerNode go to a container named \"{NODE}\", and there is none. Rename \
             it."
        );
        pod.obstacle = Some(Code::NoTemplate.with_message(text));
        return;
    };
    let replaced = std::mem::replace(
        &mut pod.spec.to_mut()["containers"][index]["resources"],
        resources.clone(),
    );
    pod.moved_resources = Some((index, below(&job.path, RESOURCES)));
    if names_gpus(&replaced) && !names_gpus(resources) {
        pod.obstacle = Some(Code::UnreadableCount.with_message(format!(
            "Its resourcesPerNode have no {GPU}. Trainer 2.2 and older then drop the runtime's \
             GPUs, and later releases keep them. Repeat the GPUs and EFA in resourcesPerNode."
        )));
    } else if let Some(origin) = pod.origin.as_mut().filter(|_| !replaced.is_null()) {
        origin.push_str(
            " In Trainer 2.2 and older, resourcesPerNode replace all its resources, EFA included.",
        );
    }
}

fn own_resources(job: &Value) -> Option<&Value> {
    let resources = at(job, RESOURCES);
    let has_amounts = SECTIONS.iter().any(|section| !resources[section].is_null());
    // Whatever is misplaced or unfilled is kept, to be reported.
    (has_amounts || names_gpus(resources) || placeholder::anywhere(resources).is_some())
        .then_some(resources)
}

fn has_peers(job: &Value, policy: &Value) -> bool {
    let nodes = job
        .pointer("/spec/trainer/numNodes")
        .unwrap_or(&policy["numNodes"]);
    count(nodes).is_some_and(|nodes| nodes > 1)
}

/// A replicated job's pod spec, placed as the TrainJob says. Overrides cannot change resources.
fn overridden(mut spec: Value, job: &Value, name: &str) -> Value {
    let [oldest, older, patches] = OVERRIDE_LISTS.map(|list| items(&job["spec"][list]).iter());
    let is_target = |change: &&Value| {
        items(&change["targetJobs"])
            .iter()
            .any(|target| target["name"] == name)
    };
    let patched_jobs =
        patches.flat_map(|patch| items(at(&patch["trainingRuntimeSpec"], REPLICATED_JOBS)));
    let changes = oldest
        .filter(is_target)
        .chain(older.filter(is_target).map(|change| &change["spec"]))
        .chain(
            patched_jobs
                .filter(|patched| patched["name"] == name)
                .map(|patched| at(patched, POD_SPEC)),
        );
    for (key, change) in changes.flat_map(fields) {
        if ["nodeSelector", "affinity", "tolerations", "resourceClaims"].contains(&key)
            || placeholder::has_placeholder(key)
        {
            merge(&mut spec[key], change);
        }
    }
    spec
}

/// Mappings are merged and lists are replaced, as in a Kubernetes patch of these fields.
fn merge(base: &mut Value, change: &Value) {
    if base.is_object() && change.is_object() {
        fields(change).for_each(|(key, inner)| merge(&mut base[key], inner));
    } else if !change.is_null() {
        *base = change.clone();
    }
}

/// A placeholder that hides which runtime or which overrides apply.
fn unfilled(spec: &Value) -> Option<&str> {
    let overrides = OVERRIDE_LISTS.map(|list| &spec[list]);
    let targets = overrides
        .into_iter()
        .flat_map(items)
        .map(|change| &change["targetJobs"]);
    placeholder::in_own_keys(spec)
        .or_else(|| placeholder::in_own_keys(&spec["trainer"]))
        .or_else(|| {
            overrides
                .into_iter()
                .chain([&spec["trainer"]])
                .find_map(placeholder::for_list)
        })
        .or_else(|| {
            targets
                .chain([&spec["runtimeRef"]])
                .find_map(placeholder::anywhere)
        })
}

fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}
