//! No disk is lost, and none is held twice.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::disk::{Disk, State as DiskState};
use berth_core::ids::DiskId;
use berth_core::reservation::{Record, Summary};
use jiff::Timestamp;

use super::Checker;
use crate::cluster::State;
use crate::scenario::{Intent, KEEP_DELETED_SECONDS, Sent};

#[derive(Default)]
pub(super) struct Disks {
    pub items: BTreeMap<DiskId, Disk>,
    /// The UID of the volume that each disk's user was last given, until the disk is rightly
    /// erased.
    contents: BTreeMap<DiskId, u32>,
    deleted_at: BTreeMap<DiskId, Timestamp>,
    obeyed: BTreeSet<String>,
    erased: BTreeSet<DiskId>,
    /// Claims that something other than berth removed.
    sabotaged: BTreeSet<String>,
}

impl Checker {
    pub fn volume_vanished(&mut self, claim: &str) {
        self.disks.sabotaged.insert(claim.to_owned());
    }

    /// Only its owner's word deletes a disk, and only the clock then erases it.
    pub(super) fn check_disk(
        &mut self,
        disk: Disk,
        receipt: Option<&str>,
        now: Timestamp,
    ) -> Result<(), String> {
        let id = disk.id();
        let was = self
            .disks
            .items
            .insert(id.clone(), disk.clone())
            .map_or(DiskState::Gone, |was| was.state);
        let asked = |intent: fn(&'static str) -> Intent| {
            let is_it = |sent: &&Sent| {
                sent.sender == id.owner
                    && ["home", "data"]
                        .into_iter()
                        .any(|name| name == id.name && sent.intent == intent(name))
            };
            receipt
                .and_then(|id| self.delivered.get(id))
                .filter(is_it)
                .map(|sent| sent.message_id.clone())
        };
        let (name, allowed) = match (was, disk.state) {
            (was, now) if was == now => return Ok(()),
            (DiskState::Gone, DiskState::Kept) => ("a disk was made", true),
            (DiskState::Kept, DiskState::Deleted { .. }) => {
                let message = asked(Intent::DeleteDisk);
                self.disks.deleted_at.insert(id, now);
                (
                    "a disk was deleted",
                    disk.holder.is_none() && message.is_some_and(|id| self.disks.obeyed.insert(id)),
                )
            }
            (DiskState::Deleted { .. }, DiskState::Kept) => (
                "a disk was restored",
                asked(Intent::RestoreDisk).is_some_and(|id| self.disks.obeyed.insert(id)),
            ),
            (DiskState::Deleted { until }, DiskState::Erasing) => {
                // An invocation that stalls writes a time that it read earlier, by four minutes at
                // most.
                let is_honest = |at: &Timestamp| {
                    until.duration_since(*at).as_secs() >= KEEP_DELETED_SECONDS - 250
                };
                self.disks.contents.remove(&id);
                self.disks.erased.insert(id.clone());
                (
                    "a disk was erased",
                    until <= now && self.disks.deleted_at.get(&id).is_some_and(is_honest),
                )
            }
            (DiskState::Erasing, DiskState::Gone) => return Ok(()),
            _ => ("a disk made an impossible change", false),
        };
        self.count(name);
        if allowed {
            Ok(())
        } else {
            Err(format!("disk lost: {name} without cause, from {was:?}"))
        }
    }

    pub fn before_volume_delete(&mut self, claim: &str) {
        let is_wanted = |disk: &Disk| {
            disk.volume.pvc_name == claim
                && !matches!(disk.state, DiskState::Erasing | DiskState::Gone)
        };
        if self.disks.items.values().any(is_wanted) {
            self.fail(format!(
                "disk lost: {claim} was removed while its disk was wanted"
            ));
        }
    }

    /// Each disk's holder is exactly the record whose claim includes it.
    pub(super) fn check_holders(&self) -> Result<(), String> {
        let mut holders = BTreeMap::new();
        for Record { summary, .. } in self
            .records
            .values()
            .filter(|record| record.summary.allocation().is_some())
        {
            let Some(name) = &summary.resources.disk else {
                continue;
            };
            if let Some(other) = holders.insert(
                DiskId {
                    owner: summary.owner.clone(),
                    name: name.clone(),
                },
                &summary.id,
            ) {
                return Err(format!(
                    "disk held twice: {name}, by {other} and {}",
                    summary.id
                ));
            }
        }
        let written: BTreeMap<_, _> = self
            .disks
            .items
            .iter()
            .filter_map(|(id, disk)| Some((id.clone(), disk.holder.as_ref()?)))
            .collect();
        if written == holders || self.is_damaged("disk") {
            return Ok(());
        }
        Err(format!(
            "P9: the disks name {written:?}, the claims {holders:?}"
        ))
    }

    pub(super) fn check_mounts(&mut self, cluster: &State) {
        let mut mounted = BTreeSet::new();
        let mut claims = cluster
            .pods
            .values()
            .filter(|pod| pod.is_loose())
            .filter_map(|pod| pod.claim.as_ref());
        if let Some(claim) = claims.find(|claim| !mounted.insert(*claim)) {
            self.fail(format!("disk held twice: two pods may mount {claim}"));
        }
    }

    /// The user finds what they left, or what their own erasing left.
    pub(super) fn check_home(&mut self, summary: &Summary) -> Result<(), String> {
        let Some(id) = summary.disk_id() else {
            return Ok(());
        };
        let mounted = self
            .homes
            .get(&(summary.id.clone(), summary.attempts, 0))
            .copied();
        let uid = mounted.ok_or("disk lost: it is active, but node 0 never mounted a volume")?;
        if self
            .disks
            .contents
            .iter()
            .any(|(other, theirs)| *other != id && *theirs == uid)
        {
            return Err("disk held twice: it was given another disk's volume".to_owned());
        }
        match self.disks.contents.insert(id, uid) {
            Some(earlier) if earlier != uid => {
                return Err("disk lost: it was given an empty home".to_owned());
            }
            Some(_) => self.count("a disk was used again"),
            None => self.count("a disk was first used"),
        }
        Ok(())
    }

    pub(super) fn was_deleted(&self, owner: &str, name: &str) -> bool {
        self.disks.deleted_at.contains_key(&DiskId {
            owner: owner.into(),
            name: name.to_owned(),
        })
    }

    pub(super) fn has_lost_its_disk(&self, summary: &Summary) -> bool {
        summary.disk_id().is_some_and(|id| {
            let is_sabotaged = |disk: &Disk| self.disks.sabotaged.contains(&disk.volume.pvc_name);
            self.disks.erased.contains(&id) || self.disks.items.get(&id).is_some_and(is_sabotaged)
        })
    }

    /// A deleted disk that is still there, unless a copy of it can never be made.
    pub(super) fn unerased_disk(&self) -> Option<String> {
        let all = || self.disks.items.values();
        let is_awaited = |disk: &Disk| {
            all().any(|copy| {
                !copy.volume.has_data && copy.volume.source.as_ref() == Some(&disk.volume.pvc_name)
            }) && !(self.disks.sabotaged.is_empty() && self.vanished_nodes.is_empty())
        };
        let left = all().find(|disk| {
            !matches!(disk.state, DiskState::Kept | DiskState::Gone) && !is_awaited(disk)
        });
        left.map(|disk| format!("the disk {} is {:?}", disk.name, disk.state))
    }
}
