//! The calls to APIs that a cluster may lack: DRA's, and NVIDIA's for ComputeDomains.

use berth_core::ids::{HostName, ReservationId};
use kube::api::ListParams;
use kube::core::Request;
use serde::de::DeserializeOwned;

use super::transport::{FORBIDDEN, NOT_FOUND};
use super::{ApiServer, object};
use crate::inventory::DraDevices;
use crate::{ClusterError, Object, ObjectKind};

impl ApiServer {
    /// Until the operator has applied a new version's roles, the functions may not read these APIs.
    /// A cluster that does not use them must go on working meanwhile.
    async fn list_if_served<T: DeserializeOwned>(
        &self,
        collection: Request,
        selection: ListParams,
        take: impl FnMut(T),
    ) -> Result<(), ClusterError> {
        let listed = self.list_unless(
            |page| collection.list(page),
            selection,
            &[NOT_FOUND, FORBIDDEN],
            take,
        );
        listed.await.map(drop)
    }

    /// The devices of these nodes, or of all, and the claims on them that are not berth's.
    pub(super) async fn dra_devices(
        &self,
        nodes: Option<&[&HostName]>,
    ) -> Result<DraDevices, ClusterError> {
        let of_node = |name| ListParams::default().fields(&format!("spec.nodeName={name}"));
        let selections = nodes.map_or_else(
            || vec![ListParams::default()],
            |names| names.iter().map(of_node).collect(),
        );
        let mut devices = DraDevices::default();
        for selection in selections {
            let slices = Request::new("/apis/resource.k8s.io/v1/resourceslices");
            self.list_if_served(slices, selection, |slice| devices.add_slice(slice))
                .await?;
        }
        if !devices.is_empty() {
            let claims = |page: &ListParams| {
                Request::new("/apis/resource.k8s.io/v1/resourceclaims").list(page)
            };
            self.list(claims, self.foreign_objects(), |claim| {
                devices.add_claim(claim)
            })
            .await?;
        }
        Ok(devices)
    }

    pub(super) async fn own_claims(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        let mut found = Vec::new();
        for kind in [ObjectKind::ResourceClaim, ObjectKind::ComputeDomain] {
            let take = |item| found.extend(object(kind, &item));
            self.list_if_served(self.collection(kind), self.objects_of(reservation), take)
                .await?;
        }
        Ok(found)
    }
}
