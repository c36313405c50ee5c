//! What one bad item may hold up, and what it may not.

use berth_core::health::Problem;
use berth_core::reservation::Summary;
use berth_store::table::{Key, Write};

use super::{Checker, ensure};
use crate::bad_items::{Damage, NEW_FIELD, kind_of};

pub(super) struct BadItem {
    pub key: Key,
    pub damage: Damage,
}

impl Checker {
    pub fn item_damaged(&mut self, key: &Key, damage: Damage) {
        self.bad_item = Some(BadItem {
            key: key.clone(),
            damage,
        });
        self.was_damaged = true;
        self.is_overwritten = false;
    }

    pub fn item_repaired(&mut self) {
        self.bad_item = None;
        if let Err(violation) = self.check_table().and_then(|()| self.check_holders()) {
            self.fail(format!("{violation} (after a repair)"));
        }
    }

    pub fn is_live(&self, record: &Key) -> bool {
        record
            .partition
            .strip_prefix("reservation#")
            .is_some_and(|id| self.entries.contains_key(id))
    }

    pub fn has_bad_item(&self) -> bool {
        self.bad_item.is_some()
    }

    pub(super) fn is_damaged(&self, kind: &str) -> bool {
        self.bad_item
            .as_ref()
            .is_some_and(|bad| kind_of(&bad.key) == kind)
    }

    /// What a later version wrote is never written back with a part missing.
    pub(super) fn check_overwrite(&mut self, write: &Write) -> Result<(), String> {
        let is_unconditional = !matches!(write, Write::Swap(_));
        self.is_overwritten |= is_unconditional
            && self
                .bad_item
                .as_ref()
                .is_some_and(|bad| bad.key == *write.key());
        match (&self.bad_item, write) {
            (
                Some(BadItem {
                    key,
                    damage: Damage::NewField,
                }),
                Write::Swap(item),
            ) if item.key == *key => ensure(
                item.body.contains(NEW_FIELD),
                "a later version's item was written back with a field missing",
            ),
            _ => Ok(()),
        }
    }

    /// The bad item, if the latest tick's report does not name it. A tick overwrites or puts back
    /// some by itself.
    pub(super) fn unreported_item(&self) -> Option<String> {
        let BadItem { key, damage } = self.bad_item.as_ref().filter(|_| !self.is_overwritten)?;
        let names_it = |problem: &Problem| matches!(problem, Problem::BadItem { partition, sort, .. } if (partition, sort) == (&key.partition, &key.sort));
        (!self.problems.iter().any(names_it))
            .then(|| format!("no report names {key}, which has {damage:?}"))
    }

    /// The damage to the reservation's own record.
    pub(super) fn damage_to_record(&self, summary: &Summary) -> Option<Damage> {
        let bad = self.bad_item.as_ref()?;
        (bad.key.partition.strip_prefix("reservation#") == Some(&summary.id)).then_some(bad.damage)
    }

    /// Whether the pool has lost its copy of the reservation, which then leaves no trace but its
    /// pods.
    pub(super) fn is_entry_missing(&self, summary: &Summary) -> bool {
        let bad = self
            .bad_item
            .as_ref()
            .filter(|bad| bad.damage == Damage::Missing);
        bad.is_some_and(|bad| bad.key.sort.strip_prefix("entry#") == Some(&summary.id))
    }

    /// Whether releasing its claim would have to change an item of a later version's.
    pub(super) fn is_left_to_a_later_version(&self, summary: &Summary) -> bool {
        let is_newer = self
            .bad_item
            .as_ref()
            .is_some_and(|bad| bad.damage == Damage::LaterFormat);
        is_newer
            && ["head", "usage", "disk"]
                .iter()
                .any(|kind| self.is_damaged(kind))
            && self.must_wait_for_repair(summary)
    }

    /// Whether the bad item is one without which this request cannot safely start.
    pub(super) fn must_wait_for_repair(&self, summary: &Summary) -> bool {
        let Some(BadItem { key, damage }) = &self.bad_item else {
            return false;
        };
        let is_its_pool = key.partition.strip_prefix("pool#") == Some(&summary.resources.kind.pool);
        match kind_of(key) {
            "record" => self.damage_to_record(summary).is_some(),
            "entry" => is_its_pool && *damage == Damage::Missing,
            "head" | "host" => is_its_pool,
            "usage" => key.partition.strip_prefix("owner#") == Some(&summary.owner),
            "disk" => summary
                .disk_id()
                .is_some_and(|id| key.sort == format!("{}#{}", id.owner, id.name)),
            _ => false,
        }
    }
}
