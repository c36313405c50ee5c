//! The fleet's time, and each month's sums.

use std::collections::BTreeMap;

use berth_core::ids::{OwnerId, PoolName};
use berth_core::usage::{Amounts, FleetUse, HostTime, LedgerPlace, Month, MonthlySum, SumKey};
use jiff::Timestamp;

use super::persist::{Impossible, Persist, shape};
use crate::metering::Meter;
use crate::stored_as_is;

stored_as_is!(f64, LedgerPlace);

shape! {
    struct StoredMeter for Meter {
        "since" => since: Timestamp,
        "until" => until: Timestamp,
    }
}

shape! {
    struct StoredFleetUse for FleetUse {
        "from" => from: Timestamp,
        "until" => until: Timestamp,
        "pools" => pools: BTreeMap<PoolName, HostTime>,
    }
}

shape! {
    struct StoredHostTime for HostTime {
        "gpu_hours" => gpu_hours: f64,
        "node_hours" => node_hours: f64,
        "cost" => cost: f64,
        "unpriced_node_hours" => unpriced_node_hours: f64,
    }
}

shape! {
    struct StoredAmounts for Amounts {
        "reservations" => reservations: u32,
        "held" => held: HostTime,
        "metered" => metered: HostTime,
        "asked_gpu_hours" => asked_gpu_hours: f64,
        "busy_gpu_hours" => busy_gpu_hours: f64,
    }
}

shape! {
    struct StoredMonthlySum for MonthlySum {
        "of" => key: SumKey,
        "pool" => pool: PoolName,
        "amounts" => amounts: Amounts,
        "counted_until" => counted_until: Option<LedgerPlace>,
    }
}

shape! {
    struct StoredSumKey for SumKey {
        "month" => month: Month,
        "owner" => owner: OwnerId,
        "user_id" => user_id: String,
        "team" => team: Option<String>,
        "gpu_type" => gpu_type: String,
    }
}

impl Persist for Month {
    type Shape = Timestamp;

    fn to_shape(&self) -> Timestamp {
        self.period().start
    }

    fn from_shape(start: Timestamp) -> Result<Self, Impossible> {
        Ok(Self::of(start))
    }
}
