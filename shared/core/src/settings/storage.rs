//! The settings for disks, and for what every pod gets besides.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::Deserialize;

use super::duration::{DAY, duration};
use crate::names::{is_dns_subdomain, is_label_value};

/// The pod's own mounts, and what no image could do without.
const TAKEN_PATHS: [&str; 9] = [
    "/opt/berth",
    "/home/dev",
    "/dev",
    "/proc",
    "/sys",
    "/etc",
    "/usr",
    "/bin",
    "/workspace",
];

/// Users' disks.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// Without one, there are no new disks.
    pub class: Option<String>,
    pub size_gib: u32,
    pub largest_gib: u32,
    pub disks_per_user: u16,
    #[serde(deserialize_with = "duration")]
    pub keep_deleted: SignedDuration,
    /// How long a clone may take.
    #[serde(deserialize_with = "duration")]
    pub copy_limit: SignedDuration,
}

/// What every pod gets. An allocation keeps a copy, so a pod that is created again is the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pods {
    pub service_account: Option<String>,
    pub image_pull_secrets: Vec<String>,
    /// For a user's own image, where it is named by a tag.
    pub image_pull_policy: PullPolicy,
    /// Have the kubelet evict a pod as soon as it passes its share of the node's disk.
    pub enforce_disk_share: bool,
    pub mounts: Vec<Mount>,
}

/// Whether a node that has an image asks the registry for it again, in Kubernetes's words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
pub enum PullPolicy {
    #[default]
    Always,
    IfNotPresent,
}

/// An existing PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub claim: String,
    pub path: String,
    /// Each owner sees only a folder of their own.
    #[serde(default)]
    pub per_owner: bool,
    #[serde(default)]
    pub read_only: bool,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            class: None,
            size_gib: 200,
            largest_gib: 2000,
            disks_per_user: 5,
            keep_deleted: DAY * 30,
            copy_limit: DAY,
        }
    }
}

pub(super) fn faults(storage: &Storage, pods: &Pods) -> [(bool, &'static str); 3] {
    let is_name = |name: &String| is_dns_subdomain(name) && name.split('.').all(is_label_value);
    let claims = pods.mounts.iter().map(|mount| &mount.claim);
    let mut names = storage
        .class
        .iter()
        .chain(&pods.service_account)
        .chain(&pods.image_pull_secrets)
        .chain(claims);
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part) && !part.contains(|c: char| c.is_control() || c == ':')
    };
    let is_usable = |path: &&String| {
        let overlaps = |taken: &&str| {
            format!("{path}/").starts_with(&format!("{taken}/"))
                || taken.starts_with(&format!("{path}/"))
        };
        path.strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(is_plain))
            && !TAKEN_PATHS.iter().any(overlaps)
    };
    let paths: BTreeSet<_> = pods
        .mounts
        .iter()
        .map(|mount| &mount.path)
        .filter(is_usable)
        .collect();
    [
        (
            !(1..=storage.largest_gib).contains(&storage.size_gib),
            "storage.size_gib must be 1 to storage.largest_gib",
        ),
        (
            !names.all(is_name),
            "storage.class and the names under [pods] must be names of Kubernetes objects, such \
             as \"gp3\"",
        ),
        (
            paths.len() < pods.mounts.len(),
            "each path in pods.mounts must be absolute, like \"/shared\", differ from the others, \
             and lie apart from /home/dev, /workspace, /opt/berth and the system's folders",
        ),
    ]
}
