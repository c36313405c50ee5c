//! The seats of a request that starts now, and the warnings about their hosts.

use super::candidates::Candidate;
use super::need::Need;
use super::outcome::Start;
use super::schedule::{Placement, Schedule};
use super::sizing::Share;
use crate::efa;
use crate::facts::Warning;
use crate::fleet::host::Dra;
use crate::reservation::Seat;
use crate::resources::Resources;

impl Schedule<'_> {
    /// The request's seats, if its gap begins now.
    pub fn start_now(&self, need: Need, placement: &Placement) -> Option<Start> {
        if placement.start > self.occupancy.now.as_second() {
            return None;
        }
        let has_nvlink_channel = self.members(placement).count() > 1
            && self
                .members(placement)
                .all(Candidate::offers_nvlink_channel);
        let mut seats = Vec::new();
        let mut warnings = Vec::from_iter(self.nvlink_warning(placement, has_nvlink_channel));
        for candidate in self.members(placement) {
            let share = self.occupancy.share(candidate, need.resources)?;
            seats.push(seat(candidate, share, has_nvlink_channel));
            warnings.extend(host_warnings(candidate, need.resources, share));
        }
        warnings.dedup();
        let row = self.members(placement).next()?.row;
        let disk = need
            .request
            .disk_id()
            .and_then(|id| self.pool.disks.get(&id));
        Some(Start {
            id: need.request.id.clone(),
            lease: need.resources.lease,
            seats,
            home: disk.map(|disk| disk.volume.clone()),
            default_image: self.settings.catalogue.default_image(row)?.clone(),
            warnings,
        })
    }

    /// Why a group of GB200 or GB300 hosts has no NVLink between all of them.
    fn nvlink_warning(&self, placement: &Placement, has_channel: bool) -> Option<Warning> {
        let domains: Vec<_> = self
            .members(placement)
            .map(|member| member.host.nvlink_domain(member.row))
            .collect();
        let first = self.members(placement).next()?;
        if domains.len() < 2 || !first.row.has_multi_node_nvlink() {
            None
        } else if domains
            .iter()
            .any(|domain| domain.is_none() || *domain != domains[0])
        {
            Some(Warning::SplitNvlinkDomains)
        } else {
            (!has_channel).then_some(Warning::NoNvlinkChannel)
        }
    }
}

pub(super) fn seat(candidate: &Candidate, share: Share, has_nvlink_channel: bool) -> Seat {
    let Candidate { host, device, .. } = candidate;
    Seat {
        host: host.name.clone(),
        instance_type: host.instance_type.clone(),
        zone: host.zone.clone(),
        address: candidate.address.to_owned(),
        device: device.map(|(key, _)| key.to_owned()),
        resource: device.map(|(_, devices)| devices.resource.clone()),
        cpu_millis: share.cpu_millis,
        memory_mib: share.memory_mib,
        disk_mib: share.disk_mib,
        efa: candidate.efa,
        claims: Dra {
            gpus: device.is_some() && host.dra.gpus,
            efa: candidate.efa.is_some() && host.dra.efa,
            nvlink_channel: has_nvlink_channel,
        },
        lacks_nvlink_channel: candidate.row.has_multi_node_nvlink() && !has_nvlink_channel,
        generation: 0,
    }
}

pub(super) fn host_warnings(
    candidate: &Candidate,
    resources: &Resources,
    share: Share,
) -> Vec<Warning> {
    let host = candidate.host;
    let mut warnings = efa::warnings(candidate.row, host, resources, candidate.efa);
    if let Some(holder) = host
        .other_holder
        .clone()
        .filter(|_| candidate.device.is_some())
    {
        warnings.push(Warning::GpusMayBeShared {
            host: host.name.clone(),
            holder,
        });
    }
    warnings.extend(candidate.pod_size(resources).warning(share));
    warnings
}
