//! A pool's head, and an owner's usage.

use std::collections::BTreeMap;

use berth_core::ids::PoolName;
use berth_core::pool::{Commitment, UnusedShare};

use super::persist::{Impossible, Persist, is_default, shape};
use crate::items::{Head, Usage};

shape! {
    struct StoredHead for Head {
        "digest" => digest: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        "slots" => slots_digest: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        "unused_share" => unused_share: UnusedShare,
    }
}

shape! {
    struct StoredUsage for Usage {
        "slices" => slices: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        "promised" => promised: BTreeMap<PoolName, Vec<Commitment>>,
    }
}

impl Persist for UnusedShare {
    type Shape = u16;

    fn to_shape(&self) -> u16 {
        self.0
    }

    fn from_shape(thousandths: u16) -> Result<Self, Impossible> {
        Ok(Self(thousandths))
    }
}
