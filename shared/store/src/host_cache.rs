//! The hosts that a warm function has already decoded.
//!
//! Hosts are most of a pool and rarely change, so decoding them was most of the cost of each read.
//! Every item is still read from the table, and is decoded again if its body differs.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use berth_core::fleet::host::Host;
use berth_core::ids::PoolName;

use crate::error::BadItem;
use crate::table::Item;

/// By a hash of the item's format and body.
type Decoded = HashMap<u64, Arc<Host>>;

/// The hosts of each pool's latest read.
#[derive(Default)]
pub(crate) struct HostCache {
    hasher: RandomState,
    pools: Mutex<HashMap<PoolName, Decoded>>,
}

impl HostCache {
    /// Decodes all of a pool's host items, and forgets the pool's other hosts.
    pub fn decode(&self, pool: &PoolName, items: &[Item]) -> Vec<Result<Arc<Host>, BadItem>> {
        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = pools.entry(pool.clone()).or_default();
        let mut earlier = std::mem::take(latest);
        let decode = |item: &Item| {
            let hash = self.hasher.hash_one((item.format, &item.body));
            let host = match earlier.remove(&hash) {
                Some(host) => host,
                None => Arc::new(item.view()?),
            };
            latest.insert(hash, Arc::clone(&host));
            Ok(host)
        };
        items.iter().map(decode).collect()
    }
}
