//! Which hosts could ever serve a request, and what rules out each of the others.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::downtime::{Downtime, downtime};
use super::host_status::{available_at, is_new_and_unready, is_ready_but_for_efa};
use super::sizing::{self, Taken};
use crate::efa::{self, EfaGrant, HOST_SSH_PORT};
use crate::facts::{Few, Obstacle, ObstacleCause};
use crate::fleet::catalogue::{Device, InstanceType};
use crate::fleet::host::{Devices, Host, WHOLE_GPUS};
use crate::fleet::taints::EFA_RESOURCE;
use crate::pool::Pool;
use crate::resources::Resources;
use crate::settings::Settings;

/// A host that can serve the request once it has room.
pub(super) struct Candidate<'a> {
    pub host: &'a Host,
    pub row: &'a InstanceType,
    pub address: &'a str,
    /// None for a CPU host, which is lent whole.
    pub device: Option<(&'a str, &'a Devices)>,
    /// How many of the devices berth may lend.
    pub capacity: u32,
    /// How many of them the request takes.
    pub needed: u32,
    pub opens_at: Timestamp,
    pub downtime: Vec<Downtime>,
    pub efa: Option<EfaGrant>,
    pub has_default_image: bool,
}

impl<'a> Candidate<'a> {
    /// The key of the request's devices among the host's.
    pub fn device_key(&self) -> Option<&'a str> {
        self.device.map(|(key, _)| key)
    }

    pub fn efa_devices(&self) -> Option<u32> {
        self.efa.map(|grant| grant.devices)
    }

    /// What the members of one request must have in common.
    pub fn group(&self) -> (&'a str, &'a str, Option<(u32, bool)>) {
        let efa = self.efa.map(|grant| (grant.devices, grant.host_network));
        (&self.host.zone, &self.host.instance_type, efa)
    }

    pub fn offers_nvlink_channel(&self) -> bool {
        self.row.has_multi_node_nvlink() && self.host.dra.nvlink_channel
    }

    pub fn pod_size(&self, resources: &Resources) -> sizing::Pod<'a> {
        sizing::Pod::new(self.host, self.row, self.device_key(), resources)
    }
}

/// The hosts of one kind, sorted into those that suit some hardware and those that do not.
#[derive(Default)]
pub(super) struct Candidates<'a> {
    pub hosts: Vec<Candidate<'a>>,
    /// Indexes of hosts that can serve a multi-node request together: one zone, one instance type,
    /// equal EFA on the same kind of network.
    pub groups: Vec<Vec<usize>>,
    /// Those about EFA come first, since an operator can usually fix them.
    pub obstacles: Vec<(&'a Host, ObstacleCause)>,
}

impl<'a> Candidates<'a> {
    /// `zone` is that of the request's disk.
    pub fn find(
        resources: &Resources,
        zone: Option<&str>,
        pool: &'a Pool,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        let mut candidates = Self::default();
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let filter = Filter {
            resources,
            zone,
            pool,
            settings,
            now,
        };
        for host in pool.hosts_of(&resources.kind, &settings.catalogue) {
            let Some(row) = settings.catalogue.get(&host.instance_type) else {
                continue;
            };
            match filter.check(host, row) {
                Ok(candidate) => {
                    let group = candidate.group();
                    groups
                        .entry(group)
                        .or_default()
                        .push(candidates.hosts.len());
                    candidates.hosts.push(candidate);
                }
                Err(cause) => candidates.obstacles.push((host, cause)),
            }
        }
        candidates.groups = groups.into_values().collect();
        candidates
            .obstacles
            .sort_by_key(|(_, cause)| !matches!(cause, ObstacleCause::NoEfa(_)));
        candidates
    }

    /// The obstacles for a request, which selects `usable` of the candidates.
    pub fn obstacles_for(&self, resources: &Resources, usable: usize) -> Few<Obstacle> {
        let unsuitable = self
            .obstacles
            .iter()
            .filter(|(host, _)| resources.is_selected(host));
        let unsuitable = unsuitable.map(|(host, cause)| Obstacle {
            host: host.name.clone(),
            cause: cause.clone(),
        });
        let all = self
            .hosts
            .iter()
            .map(|candidate| candidate.host)
            .chain(self.obstacles.iter().map(|(host, _)| *host));
        let named = all.filter(|host| resources.allows_name(host));
        let total = named.clone().count() - usable;
        let unlabelled = named.filter_map(|host| {
            let (key, value) = host.missing_label(&resources.node_labels)?;
            let cause = ObstacleCause::LacksLabel {
                key: key.clone(),
                value: value.clone(),
            };
            Some(Obstacle {
                host: host.name.clone(),
                cause,
            })
        });
        Few::first_of(unsuitable.chain(unlabelled), total)
    }
}

struct Filter<'a> {
    resources: &'a Resources,
    zone: Option<&'a str>,
    pool: &'a Pool,
    settings: &'a Settings,
    now: Timestamp,
}

impl Filter<'_> {
    fn check<'h>(
        &self,
        host: &'h Host,
        row: &'h InstanceType,
    ) -> Result<Candidate<'h>, ObstacleCause> {
        if let Some(zone) = self.zone.filter(|zone| *zone != host.zone) {
            return Err(ObstacleCause::NotInDisksZone {
                zone: zone.to_owned(),
            });
        }
        let can_do_without_efa =
            is_ready_but_for_efa(host, row) && efa::expected_efa(row, self.resources) == 0;
        if is_new_and_unready(host, row, self.settings, self.now) && !can_do_without_efa {
            return Err(ObstacleCause::JustJoined);
        }
        let opens_at = available_at(host, self.pool, self.settings, self.now)?;
        let as_it_is = self.check_fit(host, row, opens_at);

        // A host that has just lost something that the request would use counts as it was, from the
        // end of its grace.
        let Some((last_good, until)) =
            host.expected_back(self.settings.timing.host_grace, self.now)
        else {
            return as_it_is;
        };
        match (
            as_it_is,
            self.check_fit(last_good, row, opens_at.max(until)),
        ) {
            (Ok(as_it_is), Ok(recovered)) if as_it_is.efa == recovered.efa => Ok(as_it_is),
            (_, Ok(recovered)) => Ok(recovered),
            (as_it_is, Err(_)) => as_it_is,
        }
    }

    /// Whether the pod would fit on the host if berth had nothing else there.
    fn check_fit<'h>(
        &self,
        host: &'h Host,
        row: &'h InstanceType,
        opens_at: Timestamp,
    ) -> Result<Candidate<'h>, ObstacleCause> {
        let Self {
            resources,
            settings,
            ..
        } = self;
        let device = match &resources.kind.device {
            Device::Gpu => Some(self.devices(host, row, None)?),
            Device::Mig(size) => {
                let profile = settings.catalogue.mig_profile(row, size).unwrap_or(size);
                Some(self.devices(host, row, Some(profile))?)
            }
            Device::Cpu => None,
        };
        let efa = efa::grant(row, host, resources, settings.efa.host_network);
        if efa.is_none() && efa::is_needed(row, resources) {
            return Err(ObstacleCause::NoEfa(efa::why_none(row, host, resources)));
        }
        let mut requested = Vec::from_iter(device.map(|(_, devices)| devices.resource.as_str()));
        requested.extend(efa.map(|_| EFA_RESOURCE));
        if let Some(key) = host.resource_taint(&requested, &settings.hosts.tolerated_taints) {
            return Err(ObstacleCause::ResourceTaint {
                key: key.to_owned(),
            });
        }
        if host.ssh_port_taken && efa.is_some_and(|grant| grant.host_network) {
            return Err(ObstacleCause::SshPortTaken {
                port: HOST_SSH_PORT,
            });
        }
        let Some(address) = settings.access.ssh_address.of(host) else {
            return Err(ObstacleCause::NoPublicAddress {
                has_several_interfaces: row.efa > 1,
            });
        };
        let capacity = device.map_or(1, |(_, devices)| devices.stock.free());
        let needed = resources.devices_per_host();
        let default_image = settings.catalogue.default_image(row);
        let candidate = Candidate {
            host,
            row,
            address,
            device,
            capacity,
            needed,
            opens_at,
            downtime: downtime(host, self.pool, settings, self.now),
            efa,
            has_default_image: default_image.is_some_and(|image| host.has_image(&image.reference)),
        };
        if candidate
            .pod_size(resources)
            .share(Taken::default())
            .is_none()
        {
            return Err(ObstacleCause::TooLittleLeft);
        }
        Ok(candidate)
    }

    /// The host's whole GPUs, or its slices of one MIG profile, if it has enough of them.
    fn devices<'h>(
        &self,
        host: &'h Host,
        row: &InstanceType,
        mig_profile: Option<&str>,
    ) -> Result<(&'h str, &'h Devices), ObstacleCause> {
        let gpu_count = self.resources.gpu_count;
        let whole_gpus = host
            .devices
            .get(WHOLE_GPUS)
            .map_or(0, |gpus| gpus.stock.total);
        if host.shares_gpus || whole_gpus > row.gpus {
            return Err(ObstacleCause::SharesGpus);
        }
        if mig_profile.is_none() && !self.resources.fits_host_size(row) {
            return Err(ObstacleCause::WrongSize {
                instance_type: host.instance_type.clone(),
                gpus: row.gpus,
            });
        }
        let found = host
            .devices
            .get_key_value(mig_profile.unwrap_or(WHOLE_GPUS));
        let mig_profile = mig_profile.map(str::to_owned);
        let Some((key, devices)) = found.filter(|(_, devices)| devices.stock.total > 0) else {
            let advertised_profiles = host.mig_profiles().cloned().collect();
            return Err(ObstacleCause::NoDevices {
                mig_profile,
                advertised_profiles,
            });
        };
        let stock = devices.stock;
        if stock.total < gpu_count {
            return Err(ObstacleCause::TooFewDevices {
                mig_profile,
                advertised: stock.total,
            });
        }
        if stock.free() < gpu_count {
            let has_filler_pod = host.has_filler_pod;
            return Err(ObstacleCause::UsedByOtherPods {
                mig_profile,
                in_use: stock.foreign,
                has_filler_pod,
            });
        }
        Ok((key, devices))
    }
}
