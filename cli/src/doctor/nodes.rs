//! The checks of what nodes advertise, against the catalogue.

use berth_core::efa;
use berth_core::fleet::catalogue::InstanceType;
use berth_core::fleet::host::{Condition, Host};
use berth_core::resources::Resources;
use berth_core::settings::Settings;

/// A default GPU image unpacks to tens of gigabytes, and Karpenter's default disk has 20 GiB.
const LEAST_DISK_GIB: u32 = 64;

pub struct Fleet<'a> {
    pub hosts: &'a [Host],
    pub settings: &'a Settings,
}

impl Fleet<'_> {
    fn selected(&self) -> impl Iterator<Item = &Host> {
        self.hosts
            .iter()
            .filter(|host| host.missing_label(&self.settings.hosts.selector).is_none())
    }

    /// The hosts that berth lends.
    pub fn lent(&self) -> impl Iterator<Item = (&Host, &InstanceType)> {
        self.selected()
            .filter_map(|host| Some((host, self.settings.catalogue.get(&host.instance_type)?)))
    }

    pub fn capable_of_efa(&self) -> impl Iterator<Item = (&Host, &InstanceType)> {
        self.lent().filter(|(_, row)| row.gpus > 0 && row.efa > 0)
    }

    /// A node of an unknown type without GPUs is just one of the cluster's own.
    pub fn instance_types(&self) -> Vec<String> {
        let is_unknown = |host: &&Host| {
            has_gpus(host) && self.settings.catalogue.get(&host.instance_type).is_none()
        };
        let describe = |Host {
                            name,
                            instance_type,
                            ..
                        }: &Host| {
            format!(
                "{name} has GPUs, but its type {instance_type} is not in the catalogue, so it is \
                 never lent. Add it under [catalogue.types] in the settings."
            )
        };
        let none = (self.lent().next().is_none() && self.settings.hosts.autoscaled.is_empty())
            .then(|| {
                "No node is of a type in the catalogue and has the labels of hosts.selector, so \
                 berth has nothing to lend. Add GPU nodes, or fix the settings."
                    .to_owned()
            });
        self.selected()
            .filter(is_unknown)
            .map(describe)
            .chain(none)
            .collect()
    }

    /// A tainted node may belong to another team, or be joining or leaving. A taint is a fault only
    /// if every node of a type is tainted.
    pub fn conditions(&self) -> Vec<String> {
        let is_tainted = |host: &Host| matches!(host.condition, Condition::Tainted(_));
        let all_are_tainted = |like: &Host| {
            self.lent()
                .filter(|(host, _)| host.instance_type == like.instance_type)
                .all(|(host, _)| is_tainted(host))
        };
        let fault = |(host, row): (&Host, &InstanceType)| match &host.condition {
            Condition::Unhealthy(source) => Some(format!(
                "{} is unhealthy, according to {source}, so it is not lent. Fix or replace it.",
                host.name
            )),
            Condition::Tainted(key)
                if row.gpus > 0
                    && !key.starts_with("node.kubernetes.io/")
                    && all_are_tainted(host) =>
            {
                Some(format!(
                    "{} has the taint {key}, and no {} can be lent. Add the key to \
                     hosts.tolerated_taints, or leave such nodes out with hosts.selector.",
                    host.name, host.instance_type
                ))
            }
            _ => None,
        };
        self.lent().filter_map(fault).collect()
    }

    pub fn efa(&self) -> Vec<String> {
        let fault = |(host, row): (&Host, &InstanceType)| match host.efa.total {
            enough if (row.enough_efa()..=row.efa).contains(&enough) => None,
            some if (1..row.efa).contains(&some) => Some(format!(
                "{} advertises {some} EFA devices, but {} can have {}. Attach them all in its \
                 launch template, or set efa = {some} for the type under [catalogue.types].",
                host.name, host.instance_type, row.efa
            )),
            _ => Some(
                efa::why_none(
                    row,
                    host,
                    &Resources {
                        gpu_count: row.gpus,
                        ..Resources::default()
                    },
                )
                .to_string(),
            ),
        };
        self.capable_of_efa().filter_map(fault).collect()
    }

    pub fn hugepages(&self) -> Vec<String> {
        let lacking = self
            .capable_of_efa()
            .filter(|(host, _)| host.efa.total > 0 && host.hugepages_mib.total == 0);
        let describe = |(host, _): (&Host, _)| {
            format!(
                "{} has no hugepages, so EFA is a little slower there. Use a newer AMI, or set \
                 vm.nr_hugepages=5128 before the kubelet starts.",
                host.name
            )
        };
        lacking.map(describe).collect()
    }

    pub fn disks(&self) -> Vec<String> {
        let small = self
            .lent()
            .filter(|(host, row)| row.gpus > 0 && host.disk_mib.total < LEAST_DISK_GIB << 10);
        let describe = |(host, _): (&Host, _)| {
            format!(
                "{} has {} GiB for images and users' files, and a full disk ends a reservation. \
                 Give it {LEAST_DISK_GIB} GiB or more, as the clusters in infra/examples do.",
                host.name,
                host.disk_mib.total >> 10
            )
        };
        small.map(describe).collect()
    }
}

pub fn has_gpus(host: &Host) -> bool {
    host.devices.values().any(|devices| devices.stock.total > 0)
}
