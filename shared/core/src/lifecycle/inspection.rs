//! What keeps an `active` reservation from being usable, short of a loss. Its owner is warned while
//! that lasts.

use std::collections::BTreeMap;

use super::observed::{PodState, PodView};
use crate::facts::{Few, HostTrouble, Warning};
use crate::fleet::host::{Condition, Host};
use crate::ids::HostName;
use crate::pool::Lent;
use crate::reservation::{Seat, Summary};

/// What a tick has seen of one active reservation.
pub struct Inspection<'a> {
    pub pods: &'a [PodView],
    /// Every node, by name. A held one may have left its pool's inventory.
    pub hosts: &'a BTreeMap<&'a HostName, &'a Host>,
    pub lent: &'a Lent<'a>,
    pub lacks_a_service: bool,
    pub lacks_its_volume: bool,
}

impl Inspection<'_> {
    /// The warnings that hold now. They stay the same while their causes do, so each is written
    /// only once.
    pub fn problems(&self, summary: &Summary) -> Vec<Warning> {
        let mut degraded = Vec::new();
        let mut looping = Vec::new();
        for (seat, rank) in summary.seats().iter().zip(0..) {
            if summary
                .allocation()
                .is_some_and(|allocation| allocation.lost.contains(&rank))
            {
                continue;
            }
            degraded.extend(
                self.host_trouble(seat)
                    .map(|trouble| (seat.host.clone(), trouble)),
            );
            if self
                .pods
                .iter()
                .any(|pod| pod.rank == rank && is_crash_looping(pod))
            {
                looping.push(seat.host.clone());
            }
        }

        let mut problems = Vec::new();
        if !degraded.is_empty() {
            problems.push(Warning::HostsDegraded {
                hosts: Few::of(&degraded),
            });
        }
        if !looping.is_empty() {
            problems.push(Warning::CrashLoop {
                hosts: Few::of(&looping),
            });
        }
        if self.lacks_a_service {
            problems.push(Warning::ServiceLost);
        }
        if let Some(disk) = summary
            .resources
            .disk
            .clone()
            .filter(|_| self.lacks_its_volume)
        {
            problems.push(Warning::PvcLost { disk });
        }
        problems
    }

    fn host_trouble(&self, seat: &Seat) -> Option<HostTrouble> {
        let host = self.hosts.get(&seat.host)?;
        match &host.condition {
            Condition::NotReady { .. } => return Some(HostTrouble::NotReady),
            Condition::Unhealthy(witness) => {
                return Some(HostTrouble::Unhealthy {
                    witness: witness.clone(),
                });
            }
            Condition::Ready | Condition::Cordoned | Condition::Tainted(_) => {}
        }
        if let Some(device) = seat.device.as_deref() {
            let advertised = host
                .devices
                .get(device)
                .map_or(0, |devices| devices.stock.total);
            let lent = self
                .lent
                .get(&(host.name.as_str(), Some(device)))
                .copied()
                .unwrap_or_default();
            if advertised < lent {
                return Some(HostTrouble::TooFewGpus { advertised });
            }
        }
        let advertised = host.efa.total;
        let granted = seat.efa?.devices;
        (advertised < granted).then_some(HostTrouble::TooFewEfaDevices {
            advertised,
            granted,
        })
    }
}

fn is_crash_looping(pod: &PodView) -> bool {
    match pod.state {
        PodState::Crashing(_) | PodState::UnusableImage(_) | PodState::ImageError(_) => true,
        // A container that exits with 0 is restarted too.
        PodState::Starting(_) => pod.restarts > 1,
        _ => false,
    }
}
