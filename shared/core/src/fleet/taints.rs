//! Which of a node's taints berth's pods tolerate.

use std::collections::BTreeSet;

use super::host::{Condition, Host};

/// The usual taints of GPU nodes, which every pod tolerates.
pub const ALWAYS_TOLERATED: [&str; 2] = ["nvidia.com/gpu", "aws.amazon.com/efa"];
/// The name under which the device plugin hands out EFA devices.
pub const EFA_RESOURCE: &str = "vpc.amazonaws.com/efa";
/// What the names of MIG slices begin with.
pub const MIG_RESOURCE_PREFIX: &str = "nvidia.com/mig-";

/// By Kubernetes's convention, a taint that is named after a resource admits the pods that ask for
/// that resource.
fn names_a_resource(key: &str) -> bool {
    key == EFA_RESOURCE || key.starts_with(MIG_RESOURCE_PREFIX)
}

impl Host {
    /// This host, tainted only if it has a taint that no pod of berth's would tolerate under these
    /// settings.
    pub fn tolerating(mut self, of_settings: &BTreeSet<String>) -> Self {
        if matches!(self.condition, Condition::Ready | Condition::Tainted(_)) {
            let repelling = self
                .untolerated(of_settings)
                .find(|key| !names_a_resource(key));
            self.condition =
                repelling.map_or(Condition::Ready, |key| Condition::Tainted(key.to_owned()));
        }
        self
    }

    /// A taint that is named after a resource that the pod does not ask for.
    pub(crate) fn resource_taint(
        &self,
        asked: &[&str],
        of_settings: &BTreeSet<String>,
    ) -> Option<&str> {
        self.untolerated(of_settings)
            .find(|key| names_a_resource(key) && !asked.contains(key))
    }

    fn untolerated(&self, of_settings: &BTreeSet<String>) -> impl Iterator<Item = &str> {
        let keys = self.taints.iter().map(String::as_str);
        keys.filter(|key| !ALWAYS_TOLERATED.contains(key) && !of_settings.contains(*key))
    }
}
