//! The EFA count that a pod should request, on each instance type that the pod can run on.

use berth_core::efa::{self, Sku, pod_uses_efa};
use berth_core::fleet::catalogue::Catalogue;
use berth_core::fleet::host::{Host, WHOLE_GPUS};
use berth_core::resources::Resources;
use berth_core::text::{counted, quoted};

use crate::container::GPU;
use crate::landing::{HostsByType, NAME_A_TYPE};
use crate::nodes::Node;
use crate::report::{Code, Reason};

/// What is known of the hardware.
pub struct Fleet {
    pub catalogue: Catalogue,
    /// `None` if there is no cluster dump.
    pub nodes: Option<Vec<Node>>,
}

/// The devices that a pod should ask for.
pub struct Offer {
    pub devices: u32,
    pub why: String,
}

impl Fleet {
    /// The one count that is right on every type, for a pod that now asks for `asked` devices.
    pub(crate) fn common_offer(
        &self,
        landing: &HostsByType,
        gpus: u32,
        asked: u32,
    ) -> Result<Offer, Reason> {
        let mut offers = Vec::new();
        let mut too_small = None;
        for (name, hosts) in landing {
            match self.offer(name, hosts, gpus, asked) {
                Ok(offer) => offers.push((name, offer)),
                Err(reason) if reason.code == Code::TooManyGpus => too_small = Some(reason),
                Err(reason) => return Err(reason),
            }
        }
        if offers
            .windows(2)
            .any(|pair| pair[0].1.devices != pair[1].1.devices)
        {
            let counts: Vec<_> = offers
                .iter()
                .map(|(name, offer)| format!("{} on {name}", offer.devices))
                .collect();
            return Err(Code::TypesDisagree.with_message(format!(
                "No one EFA count suits all its instance types: it asks for {asked}, and needs \
                 {}. Select only types that agree.",
                counts.join(", ")
            )));
        }
        let barred = || {
            Code::NoInstanceType.with_message(format!(
                "Its selectors rule out every instance type. {NAME_A_TYPE}"
            ))
        };
        offers
            .into_iter()
            .next()
            .map(|(_, offer)| offer)
            .ok_or_else(|| too_small.unwrap_or_else(barred))
    }

    fn offer(&self, name: &str, hosts: &[&Host], gpus: u32, asked: u32) -> Result<Offer, Reason> {
        let Some(row) = self.catalogue.get(name) else {
            return Err(Code::UnknownType.with_message(format!(
                "Instance type {} is not in the catalogue. Fix the name, or add the type with \
                 --config.",
                quoted(name)
            )));
        };
        if row.gpus == 0 && gpus == 0 {
            let text = format!(
                "It asks for EFA on {name}, and berth checks only GPU hosts. Check it by hand."
            );
            return Err(Code::OtherDevices.with_message(text));
        }
        let (whole, shared): (Vec<&Host>, Vec<&Host>) =
            hosts.iter().partition(|host| has_whole_gpus(host));
        if let ([], [Host { name: node, .. }, ..]) = (&whole[..], &shared[..]) {
            return Err(Code::OtherDevices.with_message(format!(
                "{node} hands out parts of GPUs as {GPU}, so no count proves a whole host. Check \
                 it by hand."
            )));
        }
        if gpus > row.gpus {
            return Err(Code::TooManyGpus.with_message(format!(
                "It asks for {}, but {name} has {}, so it will never start. Ask for fewer, or \
                 name a larger type.",
                counted(gpus, "GPU"),
                row.gpus
            )));
        }

        let resources = Resources {
            gpu_count: gpus,
            ..Resources::default()
        };
        let devices_of = |sku: Sku| {
            if pod_uses_efa(&sku, gpus) {
                sku.efa_count
            } else {
                0
            }
        };
        let most = devices_of(Sku::ideal(row, &resources));
        if most == 0 {
            let host = Host {
                instance_type: name.to_owned(),
                ..Host::default()
            };
            return Ok(Offer {
                devices: 0,
                why: efa::why_none(row, &host, &resources).to_string(),
            });
        }
        let counts: Vec<_> = whole
            .iter()
            .map(|host| devices_of(Sku::offered(row, host, &resources)))
            .collect();
        let offered = counts.iter().copied().max().unwrap_or(most);
        let has = counted(offered, "EFA device");
        let best = counts.iter().filter(|count| **count == offered).count();
        let enough = row.enough_efa();
        let has = if counts.is_empty() && enough < most {
            format!("up to {has}")
        } else {
            has
        };
        let source = match whole.first() {
            Some(host) if offered == 0 => {
                let text = format!(
                    "It cannot have EFA on this cluster's {name}. {}",
                    efa::why_none(row, host, &resources)
                );
                return Err(Code::EfaUnavailable.with_message(text));
            }
            Some(_) => {
                let partial = if offered < most {
                    format!(", of a possible {most},")
                } else {
                    String::new()
                };
                format!(
                    "{has}{partial} on {best} of the cluster's {}",
                    counted(counts.len(), "such node")
                )
            }
            None if self.nodes.is_some() => {
                format!("{has} by the catalogue (no node in the cluster matches)")
            }
            None => has,
        };
        let devices = match asked {
            _ if (enough..=offered).contains(&asked) => asked,
            // A node that is set up as AWS advises may have no more than this.
            _ if counts.is_empty() => enough,
            _ => offered,
        };
        let advice = if enough < offered {
            format!(" AWS advises {enough} or more.")
        } else {
            String::new()
        };
        Ok(Offer {
            devices,
            why: format!("It takes a whole {name}, which has {source}.{advice}"),
        })
    }
}

fn has_whole_gpus(host: &Host) -> bool {
    !host.shares_gpus
        && host
            .devices
            .iter()
            .all(|(key, devices)| devices.resource != GPU || key == WHOLE_GPUS)
}
