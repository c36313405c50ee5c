//! What a job adds to an attempt: its scripts, two helper containers, and the grant that they use.

use std::collections::BTreeMap;

use berth_core::efa::nccl;
use berth_core::job::{JobTry, Program};
use berth_core::reservation::{Record, Seat, Summary};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{
    Container, EnvVar, PodSpec, ResourceRequirements, Secret, SecretVolumeSource, Volume,
    VolumeMount,
};
use serde::Serialize;
use serde_json::json;

use super::pod::security_context;
use super::{
    Attempt, Body, Manifest, Quantities, attempt_name, count, mebibytes, string_map, strings,
    volumes,
};
use crate::{Installation, labels};

const SCRIPTS: [(&str, &str); 9] = [
    ("job.sh", include_str!("../../pod/job.sh")),
    ("links.sh", include_str!("../../pod/links.sh")),
    // stop.sh knows this one by its name.
    ("berth-task", include_str!("../../pod/task.sh")),
    ("helper.sh", include_str!("../../pod/helper.sh")),
    ("job_pod.py", include_str!("../../pod/job_pod.py")),
    ("job_bucket.py", include_str!("../../pod/job_bucket.py")),
    ("job_watch.py", include_str!("../../pod/job_watch.py")),
    ("job_store.py", include_str!("../../pod/job_store.py")),
    ("job_results.py", include_str!("../../pod/job_results.py")),
];
const GRANT_VOLUME: &str = "grant";
/// A helper holds a few parts of an archive at a time.
const HELPER_MEMORY_MIB: u32 = 1024;
/// For storing what the programs wrote in their grace period, when the pod is deleted under them.
const TIME_TO_STORE: SignedDuration = SignedDuration::from_secs(30);

/// A try's short-lived rights in the bucket. `pod/job_bucket.py` reads it.
#[derive(Serialize)]
pub struct Grant {
    /// A signed form for any object under this prefix.
    pub url: String,
    pub fields: BTreeMap<String, String>,
    pub prefix: String,
    /// A signed URL for each part of the folder.
    pub folder: Vec<String>,
    #[serde(skip)]
    pub expires_at: Timestamp,
}

pub fn grant_name(summary: &Summary, installation: &Installation) -> String {
    format!("{}-grant", attempt_name(summary, installation))
}

/// The grant's own Secret. To renew it, berth deletes it and creates it again, which needs no right
/// to change Secrets. The kubelet keeps the old file until it sees the new one.
pub fn grant(record: &Record, installation: &Installation, grant: &Grant) -> Option<Manifest> {
    let attempt = Attempt::of(record, installation)?;
    let annotations = string_map(&[(labels::GRANT_EXPIRES_AT, &grant.expires_at.to_string())]);
    let mut metadata = attempt.metadata(None, annotations);
    metadata.name = Some(grant_name(&record.summary, installation));
    let secret = Secret {
        metadata,
        string_data: Some(string_map(&[("grant.json", &json!(grant).to_string())])),
        ..Default::default()
    };
    Some(Manifest::new(Body::Secret(Box::new(secret))))
}

/// The job's files in the attempt's Secret. The user's text is only ever a whole file.
pub(super) fn files(attempt: &Attempt) -> Vec<(&'static str, String)> {
    let Some((job, program)) = attempt.job() else {
        return Vec::new();
    };
    let mut files: Vec<_> = SCRIPTS
        .iter()
        .map(|&(name, text)| (name, text.to_owned()))
        .collect();
    files.extend([
        ("job_command", program.command.clone()),
        ("job_setup", program.setup.clone().unwrap_or_default()),
        (
            "job_results",
            lines(program.results.iter().map(String::as_str)),
        ),
        (
            "job_stderr",
            if program.separate_stderr {
                "separate\n"
            } else {
                ""
            }
            .to_owned(),
        ),
        ("job_folder", format!("{}\n", folder(job))),
        (
            "job_markers",
            lines(nccl::markers().filter(|_| attempt.is_efa_group())),
        ),
        ("job_identity", identity(job, program)),
        ("job_volumes", lines(shared_paths(attempt))),
        (
            "job_grace_seconds",
            format!("{}\n", grace_period(attempt).as_secs()),
        ),
    ]);
    files
}

fn lines<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.map(|item| format!("{item}\n")).collect()
}

/// Every try of a task has the same one, so on a disk a retry finds its checkpoints.
fn folder(job: &JobTry) -> String {
    let task = job
        .task
        .map(|index| format!(".{index}"))
        .unwrap_or_default();
    format!("/home/dev/runs/{}{task}", job.job.short())
}

/// Tells a folder that an earlier try has unpacked from another job's of the same name.
fn identity(job: &JobTry, program: &Program) -> String {
    let upload = program.folder.as_ref().map_or("", |folder| &folder.id);
    format!("{} {upload}\n", job.job)
}

/// The places where the helpers see the same files as the user's programs do.
fn shared_paths<'a>(attempt: &Attempt<'a>) -> impl Iterator<Item = &'a str> {
    let mounts = attempt
        .allocation
        .pods
        .mounts
        .iter()
        .map(|mount| mount.path.as_str());
    ["/home/dev", "/dev/shm"].into_iter().chain(mounts)
}

fn grace_period(attempt: &Attempt) -> SignedDuration {
    attempt.allocation.grace_period.unwrap_or_default()
}

/// Each helper ends with a report, so there is one for the command's end and one for the upload's.
pub(super) fn add_helpers(spec: &mut PodSpec, attempt: &Attempt, seat: &Seat) {
    let shell_mounts = spec
        .containers
        .iter()
        .flat_map(|shell| shell.volume_mounts.iter().flatten());
    let mut mounts: Vec<_> = shell_mounts
        .filter(|mount| mount.name != "hugepages")
        .cloned()
        .collect();
    mounts.push(volumes::mount(GRANT_VOLUME, "/opt/berth/grant"));
    for (name, script) in [
        (labels::JOB_WATCH, "job_watch.py"),
        (labels::JOB_STORE, "job_store.py"),
    ] {
        spec.containers
            .push(helper(attempt, seat, name, script, &mounts));
    }
    let source = SecretVolumeSource {
        secret_name: Some(grant_name(&attempt.record.summary, attempt.installation)),
        ..Default::default()
    };
    spec.volumes.get_or_insert_default().push(Volume {
        name: GRANT_VOLUME.into(),
        secret: Some(source),
        ..Default::default()
    });
    spec.restart_policy = Some("OnFailure".into());
    spec.termination_grace_period_seconds = Some((grace_period(attempt) + TIME_TO_STORE).as_secs());
}

fn helper(
    attempt: &Attempt,
    seat: &Seat,
    name: &str,
    script: &str,
    mounts: &[VolumeMount],
) -> Container {
    let allocation = attempt.allocation;
    let rank = allocation
        .seats
        .iter()
        .position(|other| other.host == seat.host)
        .unwrap_or_default();
    let lease = attempt.record.summary.resources.lease.as_secs();
    let variables = [
        ("BERTH_LEASE_SECONDS", lease.to_string()),
        ("BERTH_RANK", rank.to_string()),
        // CUDA images set it to "all".
        ("NVIDIA_VISIBLE_DEVICES", "void".to_owned()),
    ];
    let env = variables.map(|(name, value)| EnvVar {
        name: name.into(),
        value: Some(value),
        value_from: None,
    });
    // It requests nothing, so that the pod's share of its host is the same as without a job.
    let resources = ResourceRequirements {
        requests: Some(Quantities::from([
            ("cpu".into(), count(0)),
            ("memory".into(), count(0)),
        ])),
        limits: Some(Quantities::from([(
            "memory".into(),
            mebibytes(HELPER_MEMORY_MIB),
        )])),
        ..Default::default()
    };
    Container {
        name: name.into(),
        image: Some(
            allocation
                .helper_image
                .as_ref()
                .unwrap_or(&allocation.default_image.reference)
                .clone(),
        ),
        command: Some(strings(&["/bin/sh", "/opt/berth/setup/helper.sh", script])),
        env: Some(env.into()),
        resources: Some(resources),
        security_context: Some(security_context(seat)),
        volume_mounts: Some(mounts.to_vec()),
        ..Default::default()
    }
}
