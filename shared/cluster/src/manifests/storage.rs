//! A disk's PVC, and the owners' folders on the operator's shared PVCs.

use berth_core::disk::Volume;
use berth_core::ids::DiskId;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, TypedLocalObjectReference,
    VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Attempt, Quantities, hash, string_map, strings};
use crate::{Installation, labels};

/// A disk's PVC. It has no reservation label and no owner reference, so no garbage collector
/// deletes it as an orphan.
///
/// With a `node`, the PVC is provisioned at once, as if a pod had been scheduled on that node.
pub fn volume(
    volume: &Volume,
    disk: &DiskId,
    installation: &Installation,
    node: Option<&str>,
) -> PersistentVolumeClaim {
    let mut annotations = string_map(&[(labels::OWNER, &disk.owner), (labels::DISK, &disk.name)]);
    if let Some(node) = node {
        annotations.insert("volume.kubernetes.io/selected-node".into(), node.into());
    }
    let metadata = ObjectMeta {
        name: Some(volume.pvc_name.clone()),
        namespace: Some(installation.namespace.clone()),
        labels: Some(string_map(&[(labels::INSTALLATION, &installation.name)])),
        annotations: Some(annotations),
        ..Default::default()
    };
    let requests =
        Quantities::from([("storage".into(), Quantity(format!("{}Gi", volume.size_gib)))]);
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(strings(&["ReadWriteOnce"])),
        storage_class_name: Some(volume.class.clone()),
        resources: Some(VolumeResourceRequirements {
            requests: Some(requests),
            limits: None,
        }),
        data_source: volume.source.as_deref().map(clone_source),
        ..Default::default()
    };
    PersistentVolumeClaim {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

fn clone_source(pvc_name: &str) -> TypedLocalObjectReference {
    TypedLocalObjectReference {
        api_group: None,
        kind: "PersistentVolumeClaim".into(),
        name: pvc_name.into(),
    }
}

/// The mount paths that the kubelet creates as root and that the user `dev` must own, one on each
/// line.
pub(super) fn own_folders(attempt: &Attempt) -> String {
    let own_mounts = attempt
        .allocation
        .pods
        .mounts
        .iter()
        .filter(|mount| mount.per_owner && !mount.read_only);
    own_mounts
        .map(|mount| format!("{}\n", mount.path))
        .collect()
}

/// The name is for people, and the hash separates owners. The format must never change, or users
/// lose their files.
pub(super) fn owners_folder(owner: &str) -> String {
    let session = owner.rsplit(':').next().unwrap_or(owner);
    let name: String = session
        .chars()
        .take(32)
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
        .collect();
    format!("{name}-{}", hash(owner))
}

#[cfg(test)]
mod tests {
    use super::owners_folder;

    #[test]
    fn an_owners_folder_is_one_plain_name_of_their_own() {
        assert_eq!(
            owners_folder("AROAX:ada@example.com"),
            "ada-example-com-bb98ef623bdb7a0c"
        );
        assert!(owners_folder("user:../..").starts_with("------"));
        assert_ne!(owners_folder("AROAX:ada"), owners_folder("AROAY:ada"));
    }
}
