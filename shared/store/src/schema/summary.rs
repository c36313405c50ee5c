//! A reservation's summary. The stored name for one is "entry".
//!
//! The format has no state enum. It has independent fields, and this file is the only place that
//! knows which combinations of them mean which state.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::ids::{HostName, OwnerId, ReservationId};
use berth_core::reservation::{
    Allocation, Ending, Lease, PartialGroup, Pause, State, Status, Summary,
};
use berth_core::resources::Resources;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::activity::{StoredActivity, StoredIdleWarning, StoredKeep};
use super::allocation::StoredAllocation;
use super::job::StoredJobTry;
use super::persist::{Impossible, Persist, is_default, shape};
use super::resources::StoredResources;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredSummary {
    id: ReservationId,
    owner: OwnerId,
    user_id: String,
    name: Option<String>,
    created_at: Timestamp,
    status: StoredStatus,
    /// When it entered that status.
    since: Timestamp,
    /// A request that was refused has 0 nodes.
    demand: StoredResources,
    attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    excused_attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause: Option<StoredPause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_group: Option<StoredPartialGroup>,
    claim: Option<StoredAllocation>,
    avoid: BTreeMap<HostName, Timestamp>,
    started_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    shell_revision: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    promoted_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    has_forced_extension: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<StoredJobTry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    price_micros: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    shortened_by: SignedDuration,
    #[serde(skip_serializing_if = "Option::is_none")]
    reminded_of: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    activity: Option<StoredActivity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_warning: Option<StoredIdleWarning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<StoredKeep>,
    #[serde(default, skip_serializing_if = "is_default")]
    guests: BTreeSet<OwnerId>,
}

impl Persist for Summary {
    type Shape = StoredSummary;

    fn to_shape(&self) -> StoredSummary {
        StoredSummary {
            id: self.id.clone(),
            owner: self.owner.clone(),
            user_id: self.user_id.clone(),
            name: self.name.clone(),
            created_at: self.created_at,
            status: self.status().to_shape(),
            since: self.state.changed_at(),
            demand: self.resources.to_shape(),
            attempts: self.attempts,
            excused_attempts: self.excused_attempts,
            pause: self.pause.to_shape(),
            partial_group: self.partial_group.to_shape(),
            claim: self.allocation().map(Allocation::to_shape),
            avoid: self.avoid.clone(),
            started_at: self.started_at(),
            expires_at: self.expires_at(),
            shell_revision: self.shell_revision,
            promoted_at: self.promoted_at,
            has_forced_extension: self.has_forced_extension,
            job: self.job.to_shape(),
            price_micros: self.price_micros,
            shortened_by: self.shortened_by,
            reminded_of: self.reminded_of,
            activity: self.activity.to_shape(),
            idle_warning: self.idle_warning.to_shape(),
            keep: self.keep.to_shape(),
            guests: self.guests.clone(),
        }
    }

    fn from_shape(stored: StoredSummary) -> Result<Self, Impossible> {
        let resources = Resources::from_shape(stored.demand)?;
        let allocation = Persist::from_shape(stored.claim)?;
        let lease = stored.started_at.zip(stored.expires_at);
        let lease = lease.map(|(started_at, expires_at)| Lease {
            started_at,
            expires_at,
        });
        let at = stored.since;
        let state = match (Status::from_shape(stored.status)?, allocation, lease) {
            (Status::Failed, None, None) if resources.nodes == 0 => State::Refused { at },
            _ if resources.nodes == 0 => return Err(Impossible),
            (Status::Queued, releasing, None) => State::Queued {
                queued_at: at,
                releasing,
            },
            (Status::Preparing, Some(allocation), None) => State::Preparing { allocation },
            (Status::Active, Some(allocation), Some(lease)) => State::Active { allocation, lease },
            (Status::Queued | Status::Preparing | Status::Active, ..) => return Err(Impossible),
            (Status::Expired, releasing, lease) => State::Ended {
                how: Ending::Expired,
                at,
                lease,
                releasing,
            },
            (Status::Cancelled, releasing, lease) => State::Ended {
                how: Ending::Cancelled,
                at,
                lease,
                releasing,
            },
            (Status::Failed, releasing, lease) => State::Ended {
                how: Ending::Failed,
                at,
                lease,
                releasing,
            },
        };
        Ok(Self {
            id: stored.id,
            owner: stored.owner,
            user_id: stored.user_id,
            name: stored.name,
            created_at: stored.created_at,
            state,
            resources,
            attempts: stored.attempts,
            excused_attempts: stored.excused_attempts,
            pause: Persist::from_shape(stored.pause)?,
            partial_group: Persist::from_shape(stored.partial_group)?,
            avoid: stored.avoid,
            shell_revision: stored.shell_revision,
            promoted_at: stored.promoted_at,
            has_forced_extension: stored.has_forced_extension,
            job: Persist::from_shape(stored.job)?,
            price_micros: stored.price_micros,
            shortened_by: stored.shortened_by,
            reminded_of: stored.reminded_of,
            activity: Persist::from_shape(stored.activity)?,
            idle_warning: Persist::from_shape(stored.idle_warning)?,
            keep: Persist::from_shape(stored.keep)?,
            guests: stored.guests,
        })
    }
}

shape! {
    enum StoredStatus for Status {
        "queued" => Queued,
        "preparing" => Preparing,
        "active" => Active,
        "expired" => Expired,
        "cancelled" => Cancelled,
        "failed" => Failed,
    }
}

shape! {
    struct StoredPause for Pause {
        "since" => first_paused_at: Timestamp,
        "until" => until: Timestamp,
        "cause" => cause: String,
        "tried_hosts" => tried_hosts: Vec<HostName>,
    }
}

shape! {
    enum StoredPartialGroup for PartialGroup {
        "held" => Held { "since" => since: Timestamp },
        "released" => Released { "until" => until: Timestamp },
    }
}
