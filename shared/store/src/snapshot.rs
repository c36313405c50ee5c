//! A pool as it was read, and the digest that proves a read to be whole.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::ids::{OwnerId, PoolName, ReservationId};
use berth_core::pool::{LiveReservations, Pool};
use berth_core::reservation::Summary;
use uuid::Uuid;

use crate::error::BadItem;
use crate::items::{Head, Stored, Usage};
use crate::keys::Key;

/// A pool with its hosts and its head. Only this can be planned from.
///
/// A DynamoDB query is not a snapshot: a grant that commits while the query runs may be seen in
/// part, or not at all. So the pool's head holds a digest, the XOR of a hash of each allocation,
/// and every commit that changes an allocation updates the head in the same transaction. A reader
/// computes the digest of what it read, and reads again until that equals the head's. A grant is
/// then conditional on the head's revision.
///
/// The slots are covered in the same way, by a digest of their items.
///
/// For example, a pool holds A, so its head holds `a`. A query passes the place of B's entry, then
/// B is granted and the head becomes `a ^ b`, and then the query reads the head. The reader has
/// only A, and `a` is not `a ^ b`, so it reads again. Without the digest it would have had the
/// newest revision, and would have granted B's GPUs a second time.
#[derive(Clone, Debug)]
pub struct PoolSnapshot {
    pub name: PoolName,
    pub head: Stored<Head>,
    pub pool: Pool,
    pub bad_items: Vec<BadItem>,
    /// The bodies of the calendar's items. That of a bad item is empty.
    pub(crate) shards: BTreeMap<Key, String>,
    /// The usage items of the owners whose slots count in other pools.
    pub(crate) usage: BTreeMap<OwnerId, Stored<Usage>>,
}

/// Only a pool's live reservations, unchecked against its head. That is enough to end leases and to
/// follow pods.
#[derive(Clone, Debug, Default)]
pub struct PoolEntries {
    pub name: PoolName,
    pub reservations: LiveReservations,
    pub set_aside: BTreeSet<ReservationId>,
    pub bad_items: Vec<BadItem>,
    /// Neither an entry nor its record could be read.
    pub(crate) lacks_an_entry: bool,
}

/// As much of a pool as the reconciler needed, or could get.
#[derive(Clone, Debug)]
pub enum PoolRead {
    Whole(Box<PoolSnapshot>),
    Entries(PoolEntries),
}

impl PoolSnapshot {
    /// Takes in a request's new state, unless an allocation is involved. Those come only with the
    /// head that covers them.
    pub fn update_queue(&mut self, summary: &Summary) {
        let known = self.pool.reservations.get(&summary.id);
        if summary.allocation().is_none() && known.is_none_or(|known| known.allocation().is_none())
        {
            self.pool.update(summary);
        }
    }

    pub fn can_grant(&self) -> bool {
        !self.pool.is_inconsistent
    }
}

impl PoolRead {
    pub fn name(&self) -> &PoolName {
        match self {
            Self::Whole(snapshot) => &snapshot.name,
            Self::Entries(entries) => &entries.name,
        }
    }

    pub fn reservations(&self) -> &LiveReservations {
        match self {
            Self::Whole(snapshot) => &snapshot.pool.reservations,
            Self::Entries(entries) => &entries.reservations,
        }
    }

    pub fn bad_items(&self) -> &[BadItem] {
        match self {
            Self::Whole(snapshot) => &snapshot.bad_items,
            Self::Entries(entries) => &entries.bad_items,
        }
    }

    pub fn whole(&self) -> Option<&PoolSnapshot> {
        match self {
            Self::Whole(snapshot) => Some(snapshot),
            Self::Entries(_) => None,
        }
    }

    pub fn whole_mut(&mut self) -> Option<&mut PoolSnapshot> {
        match self {
            Self::Whole(snapshot) => Some(snapshot),
            Self::Entries(_) => None,
        }
    }

    /// Whether the pool is known not to match its head.
    pub fn is_inconsistent(&self) -> bool {
        self.whole()
            .is_some_and(|snapshot| snapshot.pool.is_inconsistent)
    }

    /// Takes in a reservation's new state.
    pub fn update(&mut self, summary: &Summary) {
        match self {
            Self::Whole(snapshot) => snapshot.pool.update(summary),
            Self::Entries(entries) => entries.reservations.update(summary.clone()),
        }
    }

    /// Takes in that a reservation needs an item that cannot be read.
    pub fn set_aside(&mut self, id: ReservationId) {
        match self {
            Self::Whole(snapshot) => snapshot.pool.set_aside.insert(id),
            Self::Entries(entries) => entries.set_aside.insert(id),
        };
    }

    pub fn is_set_aside(&self, id: &ReservationId) -> bool {
        match self {
            Self::Whole(snapshot) => snapshot.pool.set_aside.contains(id),
            Self::Entries(entries) => entries.set_aside.contains(id),
        }
    }
}

impl From<PoolSnapshot> for PoolRead {
    fn from(snapshot: PoolSnapshot) -> Self {
        Self::Whole(Box::new(snapshot))
    }
}

/// The digest of these reservations' allocations. XOR lets a commit swap one allocation without
/// reading the rest.
pub(crate) fn digest<'a>(summaries: impl IntoIterator<Item = &'a Summary>) -> u64 {
    let holders = summaries
        .into_iter()
        .filter(|summary| summary.allocation().is_some());
    holders.fold(0, |digest, summary| {
        let mut allocation = format!(
            "{}/{}/{}",
            summary.id,
            summary.attempts,
            summary.resources.lease.as_secs()
        );
        let replacements: u32 = summary.seats().iter().map(|seat| seat.generation).sum();
        if replacements > 0 {
            allocation += &format!("/{replacements}");
        }
        digest ^ hash(&allocation)
    })
}

/// Digests and shards are stored, so this can never change.
pub(crate) fn hash(text: &str) -> u64 {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())
        .as_u64_pair()
        .1
}
