//! The calls for disks' PersistentVolumeClaims.

use berth_core::disk::SeenVolume;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::json;

use super::ApiServer;
use super::transport::{CONFLICT, INVALID, NOT_FOUND, post};
use crate::manifests::PersistentVolumeClaim;
use crate::wire::Pvc;
use crate::{ClusterError, labels, observe};

impl ApiServer {
    fn pvcs(&self) -> Request {
        Request::new(format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims",
            self.installation.namespace
        ))
    }

    pub(super) async fn read_pvc(
        &self,
        pvc_name: &str,
    ) -> Result<Option<SeenVolume>, ClusterError> {
        let call = self.pvcs().get(pvc_name, &GetParams::default());
        let Some(pvc) = self.call::<Pvc>(call, &[NOT_FOUND]).await? else {
            return Ok(None);
        };
        if pvc.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        if pvc.spec.volume_name.is_empty() {
            let is_blank = pvc.metadata.labels.contains_key(labels::INSTALLATION)
                && pvc.spec.data_source.is_none()
                && pvc.spec.data_source_ref.is_none();
            return Ok(Some(SeenVolume {
                is_blank,
                ..SeenVolume::default()
            }));
        }
        let call = Request::new("/api/v1/persistentvolumes")
            .get(&pvc.spec.volume_name, &GetParams::default());
        let volume = self.call(call, &[NOT_FOUND]).await?;
        Ok(Some(SeenVolume {
            is_bound: true,
            is_blank: false,
            zone: volume.and_then(observe::zone),
        }))
    }

    pub(super) async fn create_pvc(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError> {
        self.call::<IgnoredAny>(post(&self.pvcs(), &json!(pvc)), &[CONFLICT])
            .await
            .map(drop)
    }

    pub(super) async fn grow_pvc(&self, pvc_name: &str, size_gib: u32) -> Result<(), ClusterError> {
        // As Kubernetes writes it. A disk that grew before its first use has this size already.
        let size = if size_gib.is_multiple_of(1024) {
            format!("{}Ti", size_gib / 1024)
        } else {
            format!("{size_gib}Gi")
        };
        let pvc = self
            .call::<serde_json::Value>(
                self.pvcs().get(pvc_name, &GetParams::default()),
                &[NOT_FOUND],
            )
            .await?;
        if pvc.is_some_and(|pvc| pvc["spec"]["resources"]["requests"]["storage"] == size) {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        match self
            .call::<IgnoredAny>(
                self.pvcs().patch(pvc_name, &PatchParams::default(), &patch),
                &[NOT_FOUND, INVALID],
            )
            .await
        {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(ClusterError::Refused(
                "its PersistentVolumeClaim is missing, unbound or larger already".into(),
            )),
            // That is also the answer for a storage class that allows no expansion.
            Err(ClusterError::Forbidden(error)) => Err(ClusterError::Refused(error)),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn delete_pvc(&self, pvc_name: &str) -> Result<(), ClusterError> {
        let call = self.pvcs().delete(pvc_name, &DeleteParams::default());
        self.call::<IgnoredAny>(call, &[NOT_FOUND]).await.map(drop)
    }
}
