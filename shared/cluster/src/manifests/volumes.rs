//! The pod's volumes and the shell container's mounts.

use berth_core::reservation::Seat;
use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, ObjectFieldSelector,
    PersistentVolumeClaimVolumeSource, SecretVolumeSource, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::{Attempt, mebibytes, secret, storage};
use crate::labels;

const SETUP_VOLUME: &str = "setup";
const SETUP_PATH: &str = "/opt/berth/setup";
const STATE_VOLUME: &str = "state";
const STATE_PATH: &str = "/opt/berth/state";

#[derive(Default)]
pub(super) struct PodVolumes {
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
}

impl PodVolumes {
    fn add(&mut self, name: &str, path: &str, source: Volume) {
        self.volumes.push(Volume {
            name: name.into(),
            ..source
        });
        self.mounts.push(mount(name, path));
    }

    /// Mounts of the same PVC share one volume, because the kubelet hangs on a pod that names a PVC
    /// twice.
    fn add_shared(&mut self, attempt: &Attempt) {
        let shared_mounts = &attempt.allocation.pods.mounts;
        for (index, shared) in shared_mounts.iter().enumerate() {
            let first_use = shared_mounts
                .iter()
                .position(|other| other.claim == shared.claim)
                .unwrap_or(index);
            let name = format!("shared-{first_use}");
            if first_use == index {
                self.volumes.push(Volume {
                    name: name.clone(),
                    ..pvc(&shared.claim)
                });
            }
            self.mounts.push(VolumeMount {
                read_only: Some(shared.read_only),
                sub_path: shared
                    .per_owner
                    .then(|| storage::owners_folder(&attempt.record.summary.owner)),
                ..mount(&name, &shared.path)
            });
        }
    }
}

pub(super) fn build(attempt: &Attempt, rank: usize, seat: &Seat) -> PodVolumes {
    // A replacement may get a Secret that an earlier version made, with fewer files.
    let source = SecretVolumeSource {
        optional: (seat.generation > 0).then_some(true),
        ..secret::volume_source(attempt)
    };
    let setup = Volume {
        secret: Some(source),
        ..Default::default()
    };
    // The pod sets no fsGroup, which would make the kubelet change the owner of every file on the
    // disk.
    let home = match &attempt.allocation.home {
        Some(disk) if rank == 0 => pvc(&disk.pvc_name),
        _ => empty_dir(None, None),
    };
    // Files in /dev/shm survive a restart and count as memory, so a full /dev/shm must leave room
    // to start again.
    let shm = empty_dir(Some("Memory"), Some(mebibytes(seat.memory_mib / 2)));

    let mut volumes = PodVolumes::default();
    volumes.add(SETUP_VOLUME, SETUP_PATH, setup);
    volumes.add("live", "/opt/berth/live", live_files(attempt));
    volumes.add(STATE_VOLUME, STATE_PATH, empty_dir(None, None));
    volumes.add("home", "/home/dev", home);
    volumes.add("shm", "/dev/shm", shm);
    if seat.efa.is_some_and(|grant| grant.hugepages_mib > 0) {
        volumes.add(
            "hugepages",
            "/dev/hugepages",
            empty_dir(Some("HugePages-2Mi"), None),
        );
    }
    if attempt.job().is_some() {
        volumes.add("job", "/opt/berth/job", empty_dir(None, None));
    }
    volumes.add_shared(attempt);
    volumes
}

/// The mount of the Secret's scripts and configuration.
pub(super) fn setup_mount() -> VolumeMount {
    mount(SETUP_VOLUME, SETUP_PATH)
}

/// The mount of what lasts as long as the pod.
pub(super) fn state_mount() -> VolumeMount {
    mount(STATE_VOLUME, STATE_PATH)
}

pub(super) fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..Default::default()
    }
}

fn pvc(name: &str) -> Volume {
    let source = PersistentVolumeClaimVolumeSource {
        claim_name: name.into(),
        read_only: None,
    };
    Volume {
        persistent_volume_claim: Some(source),
        ..Default::default()
    }
}

fn empty_dir(medium: Option<&str>, size_limit: Option<Quantity>) -> Volume {
    let source = EmptyDirVolumeSource {
        medium: medium.map(str::to_owned),
        size_limit,
    };
    Volume {
        empty_dir: Some(source),
        ..Default::default()
    }
}

/// The annotations that change while the pod runs, as files.
fn live_files(attempt: &Attempt) -> Volume {
    let mut items = vec![
        annotation_file("authorized_keys", labels::AUTHORIZED_KEYS),
        annotation_file("expires_at", labels::EXPIRES_AT),
        annotation_file("notice", labels::NOTICE),
    ];
    if attempt.job().is_some() {
        items.push(annotation_file("job_stop", labels::JOB_STOP));
    }
    let source = DownwardAPIVolumeSource {
        items: Some(items),
        ..Default::default()
    };
    Volume {
        downward_api: Some(source),
        ..Default::default()
    }
}

fn annotation_file(path: &str, annotation: &str) -> DownwardAPIVolumeFile {
    let field = ObjectFieldSelector {
        field_path: format!("metadata.annotations['{annotation}']"),
        api_version: None,
    };
    DownwardAPIVolumeFile {
        path: path.into(),
        field_ref: Some(field),
        ..Default::default()
    }
}
