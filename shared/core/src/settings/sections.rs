//! The sections of the settings, and their defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::duration::{DAY, dates, duration};
use crate::fleet::host::Host;

const QUEUED_PER_USER: NonZeroU16 = NonZeroU16::new(1000).unwrap();

/// What a user may ask for.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "duration")]
    pub longest_lease: SignedDuration,
    /// A lease with all its extensions.
    #[serde(deserialize_with = "duration")]
    pub longest_lifetime: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub longest_wait: SignedDuration,
    /// Across all pools.
    pub gpus_per_user: Option<u16>,
    /// Waiting requests, in each pool.
    pub queued_per_user: NonZeroU16,
    /// How much of a pool one owner may have running or promised: all its GPUs for this long.
    #[serde(deserialize_with = "duration")]
    pub fair_share: SignedDuration,
    /// How far ahead `start_at` and `not_before` may lie.
    #[serde(deserialize_with = "duration")]
    pub booking_horizon: SignedDuration,
    /// Of one owner's bookings that have yet to start, in all pools.
    pub booked_gpu_hours: u32,
    #[serde(deserialize_with = "duration")]
    pub keep_records: SignedDuration,
}

/// Allowances that the planner counts on, and limits on the steps of the life cycle.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    #[serde(deserialize_with = "duration")]
    pub startup_allowance: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub teardown_allowance: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub start_limit: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub unschedulable_limit: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub image_error_limit: SignedDuration,
    /// How long users' programs get between SIGTERM and SIGKILL.
    #[serde(deserialize_with = "duration")]
    pub grace_period: SignedDuration,
    /// How long a pod may remain after its grace period.
    #[serde(deserialize_with = "duration")]
    pub terminating_limit: SignedDuration,
    /// The pause before a request goes back to a host that failed it, or is retried after an
    /// installation's fault.
    #[serde(deserialize_with = "duration")]
    pub retry_delay: SignedDuration,
    /// How long a host with a fault of its own is closed to everyone.
    #[serde(deserialize_with = "duration")]
    pub quarantine: SignedDuration,
    /// How long a node that has just joined has for its device plugins to report.
    #[serde(deserialize_with = "duration")]
    pub plugin_allowance: SignedDuration,
    /// How long a host in trouble keeps its place on the timeline, so that the queue does not
    /// reshuffle.
    #[serde(deserialize_with = "duration")]
    pub host_grace: SignedDuration,
    /// How long a waiting group keeps some of its hosts idle while the autoscaler looks for the
    /// rest.
    #[serde(deserialize_with = "duration")]
    pub partial_group_limit: SignedDuration,
}

/// Who may do what, and how users reach their pods.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    pub admins: Vec<String>,
    pub trusted_senders: Vec<String>,
    /// Refuse new reservations and disks to a session whose name an SDK made up.
    pub refuse_generated_sessions: bool,
    pub github_url: String,
    pub ssh_address: SshAddress,
}

/// Which of a node's addresses users are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SshAddress {
    Private,
    Public,
}

impl SshAddress {
    /// The address at which users reach this host, if it has one of this kind.
    pub fn of(self, host: &Host) -> Option<&str> {
        match self {
            Self::Private => Some(host.private_address.as_deref().unwrap_or(&host.name)),
            Self::Public => host.public_address.as_deref(),
        }
    }
}

/// Which nodes berth may use.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hosts {
    /// Labels that a node must have.
    pub selector: BTreeMap<String, String>,
    /// Keys of the site's own taints, which all pods tolerate.
    pub tolerated_taints: BTreeSet<String>,
    /// Nodes that take no new reservation.
    pub closed: BTreeSet<String>,
    /// Instance types that an autoscaler launches, with the most hosts of each that berth asks for.
    pub autoscaled: BTreeMap<String, u16>,
    /// When each Capacity Block ends, by its id.
    #[serde(deserialize_with = "dates")]
    pub capacity_blocks: BTreeMap<String, Timestamp>,
    /// Whether a host pulls the image of the next request that waits for it.
    pub prefetch_images: bool,
    /// What a host's disk must have to spare for that to be a user's image. 0 skips the check.
    pub prefetch_room_gib: u32,
}

/// How pods with EFA are built.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Efa {
    pub host_network: bool,
    pub check: Depth,
    /// By default, the instance type's default image.
    pub check_image: Option<String>,
    /// Whether the members of a group also exchange traffic with each other.
    pub link_check: bool,
    /// For one such exchange.
    #[serde(deserialize_with = "duration")]
    pub link_timeout: SignedDuration,
}

/// How a job's pods reach the bucket.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    /// For the containers that move a job's files. By default, the instance type's default image.
    pub helper_image: Option<String>,
    /// Where pods reach S3, if not at its usual address.
    pub s3_endpoint: Option<String>,
}

/// How far the EFA check goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Depth {
    /// The pod can open as many EFA devices as it was granted.
    Count,
    /// And each of them carries traffic to itself.
    Loopback,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            longest_lease: DAY * 7,
            longest_lifetime: DAY * 14,
            longest_wait: DAY * 7,
            gpus_per_user: None,
            queued_per_user: QUEUED_PER_USER,
            fair_share: DAY,
            booking_horizon: DAY * 30,
            booked_gpu_hours: 2000,
            keep_records: DAY * 90,
        }
    }
}

impl Default for Timing {
    fn default() -> Self {
        let minutes = SignedDuration::from_mins;
        Self {
            startup_allowance: minutes(8),
            teardown_allowance: minutes(2),
            start_limit: minutes(30),
            unschedulable_limit: minutes(2),
            image_error_limit: minutes(2),
            grace_period: SignedDuration::from_secs(90),
            terminating_limit: minutes(10),
            retry_delay: minutes(5),
            quarantine: minutes(60),
            plugin_allowance: minutes(10),
            host_grace: minutes(10),
            partial_group_limit: minutes(60),
        }
    }
}

impl Default for Access {
    fn default() -> Self {
        Self {
            admins: Vec::new(),
            trusted_senders: Vec::new(),
            refuse_generated_sessions: false,
            github_url: "https://github.com".to_owned(),
            ssh_address: SshAddress::Private,
        }
    }
}

impl Default for Hosts {
    fn default() -> Self {
        Self {
            selector: BTreeMap::new(),
            tolerated_taints: BTreeSet::new(),
            closed: BTreeSet::new(),
            autoscaled: BTreeMap::new(),
            capacity_blocks: BTreeMap::new(),
            prefetch_images: true,
            prefetch_room_gib: 64,
        }
    }
}

impl Default for Efa {
    fn default() -> Self {
        Self {
            host_network: true,
            check: Depth::Loopback,
            check_image: None,
            link_check: true,
            link_timeout: SignedDuration::from_secs(30),
        }
    }
}
