//! A stand-in for a CSI driver. Each volume is a folder that every node has, but that is allowed in
//! one zone only.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{from_value, json};
use tokio::process::Command;

use super::RealLab;
use crate::command;

/// The storage class that it serves.
pub const STORAGE_CLASS: &str = "lab";
const ZONE: &str = "topology.kubernetes.io/zone";

impl RealLab {
    /// Provisions the claims of [`STORAGE_CLASS`] from now on, as their first pod is scheduled.
    pub async fn start_provisioner(&self) -> Result<()> {
        let client = self.cluster.admin.clone();
        let root = self.shared.clone();
        let class = json!({
            "metadata": {"name": STORAGE_CLASS},
            "provisioner": "lab.invalid/folder",
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": true,
        });
        Api::<StorageClass>::all(client.clone())
            .create(&PostParams::default(), &from_value(class)?)
            .await?;
        let log = self.sandbox.logs().join("provisioner.log");
        tokio::spawn(async move {
            loop {
                if let Err(error) = provision(&client, &root).await {
                    drop(fs::write(&log, format!("{error:#}\n")));
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        Ok(())
    }

    /// Makes the claim `efs`, which every pod can mount, as an operator would beforehand.
    pub async fn share_a_folder(&self) -> Result<()> {
        let size = json!({"storage": "1Ti"});
        let modes = ["ReadWriteMany"];
        let object = |kind, name, spec| {
            json!({
                "apiVersion": "v1",
                "kind": kind,
                "metadata": {"name": name},
                "spec": spec,
            })
        };
        let folder = json!({"path": self.folder_of("efs"), "type": "DirectoryOrCreate"});
        let claim = json!({
            "volumeName": "efs",
            "storageClassName": "",
            "accessModes": modes,
            "resources": {"requests": size},
        });
        let items = [
            object(
                "PersistentVolume",
                "efs",
                json!({"capacity": size, "accessModes": modes, "hostPath": folder}),
            ),
            object("PersistentVolumeClaim", "efs", claim),
        ];
        self.sandbox.write(
            "efs.json",
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        )?;
        self.cluster
            .kubectl(&["apply", "--filename=efs.json"])
            .await
            .map(drop)
    }

    /// Where a claim's files are.
    pub fn folder_of(&self, claim: &str) -> PathBuf {
        self.shared.join(claim)
    }
}

async fn provision(client: &Client, root: &Path) -> Result<()> {
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let known = volumes.list(&ListParams::default()).await?;
    for volume in known.iter().filter(|one| {
        one.status
            .as_ref()
            .and_then(|status| status.phase.as_deref())
            == Some("Released")
    }) {
        drop(fs::remove_dir_all(root.join(volume.name_any())));
        volumes
            .delete(&volume.name_any(), &DeleteParams::default())
            .await?;
    }
    for claim in Api::<PersistentVolumeClaim>::all(client.clone())
        .list(&ListParams::default())
        .await?
    {
        let name = claim.name_any();
        let spec = claim.spec.clone().context("a claim has no spec")?;
        let is_due = spec.storage_class_name.as_deref() == Some(STORAGE_CLASS)
            && known.iter().all(|one| one.name_any() != name);
        let Some(node) = claim
            .annotations()
            .get("volume.kubernetes.io/selected-node")
            .filter(|_| is_due)
        else {
            continue;
        };
        let zone = Api::<Node>::all(client.clone())
            .get(node)
            .await?
            .labels()
            .get(ZONE)
            .cloned();
        let folder = root.join(&name);
        fs::create_dir_all(&folder)?;
        if let Some(source) = spec.data_source {
            command::output(
                Command::new("cp")
                    .arg("-aT")
                    .arg(root.join(source.name))
                    .arg(&folder),
            )
            .await?;
        }
        let in_zone =
            json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
        let volume = json!({"metadata": {"name": name}, "spec": {
            "storageClassName": STORAGE_CLASS,
            "accessModes": spec.access_modes,
            "capacity": spec.resources.and_then(|resources| resources.requests),
            "claimRef": {"namespace": claim.namespace(), "name": name, "uid": claim.uid()},
            "hostPath": {"path": folder, "type": "Directory"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": in_zone}},
        }});
        volumes
            .create(&PostParams::default(), &from_value(volume)?)
            .await?;
    }
    Ok(())
}
