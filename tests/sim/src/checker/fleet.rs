//! What has really been the matter with each host.

use berth_core::fleet::host::Host;
use berth_core::reservation::Summary;
use jiff::Timestamp;

use super::Checker;
use crate::scenario::HOST_GRACE_SECONDS;
use crate::trouble::{Degradation, Kind, Trouble};
use crate::world::START;

impl Checker {
    /// The troubles that have begun.
    pub(super) fn troubles_so_far(&self, now: Timestamp) -> impl Iterator<Item = &Trouble> {
        self.troubles
            .iter()
            .filter(move |trouble| START + trouble.window.start <= now)
    }

    /// The troubles that have begun, and not ended.
    pub(super) fn troubles_at(&self, now: Timestamp) -> impl Iterator<Item = &Kind> {
        self.troubles_so_far(now)
            .filter(move |trouble| now < START + trouble.window.end)
            .map(|trouble| &trouble.kind)
    }

    pub(super) fn have_hosts_moved(&self, now: Timestamp) -> bool {
        self.troubles_so_far(now)
            .any(|trouble| trouble.kind == Kind::ModelChange)
    }

    /// The hosts of the request's type that are in its disk's zone.
    pub(super) fn hosts_for(&self, summary: &Summary) -> impl Iterator<Item = &Host> {
        let instance_type = if summary.resources.kind.pool == "a10g" {
            "g5.12xlarge"
        } else {
            "p5.48xlarge"
        };
        let zone = summary
            .disk_id()
            .and_then(|id| self.disks.items.get(&id)?.zone.as_ref());
        let hosts = self
            .fleet
            .values()
            .filter(move |host| host.instance_type == instance_type);
        hosts.filter(move |host| zone.is_none_or(|zone| *zone == host.zone))
    }

    /// Whether its EFA devices are gone for so long, or from so early, that berth may lend it
    /// without them.
    pub(super) fn may_lack_efa(&self, host: &str) -> bool {
        let lost_efa = Kind::Degraded(host.to_owned(), Degradation::NoEfa);
        let trouble = self
            .troubles
            .iter()
            .find(|trouble| trouble.kind == lost_efa);
        trouble.is_some_and(|trouble| !self.is_brief(trouble, host))
    }

    /// Whether berth has to keep the host's place all through this trouble.
    pub(super) fn is_brief(&self, trouble: &Trouble, host: &str) -> bool {
        let seconds = (trouble.window.end - trouble.window.start).as_secs() as i64;
        let is_sole_trouble = self.troubles.len() == 1 && !self.vanished_nodes.contains(host);
        seconds < HOST_GRACE_SECONDS && is_sole_trouble && self.is_calm
    }

    /// Whether no inventory, however old, can have ruled the host out.
    pub(super) fn was_always_usable(&self, host: &str) -> bool {
        let concerns_it = |trouble: &Trouble| {
            takes_out(&trouble.kind, host)
                || matches!(trouble.kind, Kind::ModelChange | Kind::BadItem("host", _))
        };
        let was_launched = self
            .fleet
            .get(host)
            .is_some_and(|host| host.joined_at.is_some());
        !was_launched
            && !self.has_window(host, START)
            && !self.vanished_nodes.contains(host)
            && !self.troubles.iter().any(concerns_it)
    }
}

/// Whether the node, as it reports itself, is not all there for berth.
pub(super) fn takes_out(trouble: &Kind, host: &str) -> bool {
    matches!(trouble, Kind::Degraded(name, _) | Kind::ForeignPod(name) if name == host)
}
