//! A pool's hosts. This is the only place that applies `hosts.selector`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::host::Host;
use crate::ids::HostName;

/// Every node of one model, and which of them berth may use.
///
/// Nodes that the selector excludes are kept, because a reservation may still run on one, and
/// because a new selector must take effect without a new read of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    selector: BTreeMap<String, String>,
    hosts: BTreeMap<HostName, Arc<Host>>,
    excluded: BTreeSet<HostName>,
}

impl Inventory {
    /// An empty inventory. `selector` is the labels that a host must have to be used.
    pub fn new(selector: &BTreeMap<String, String>) -> Self {
        Self {
            selector: selector.clone(),
            ..Self::default()
        }
    }

    /// Adds or replaces a host.
    pub fn insert(&mut self, host: impl Into<Arc<Host>>) {
        let host = host.into();
        if host.missing_label(&self.selector).is_some() {
            self.excluded.insert(host.name.clone());
        } else {
            self.excluded.remove(&host.name);
        }
        self.hosts.insert(host.name.clone(), host);
    }

    pub fn remove(&mut self, name: &str) {
        self.excluded.remove(name);
        self.hosts.remove(name);
    }

    /// The hosts that berth may use, by name. Planning, availability and metrics see only these.
    pub fn selected(&self) -> impl Iterator<Item = &Host> {
        self.all()
            .filter(|host| !self.excluded.contains(&host.name))
    }

    /// Every host, selected or not, by name.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Host> {
        self.hosts.values().map(Arc::as_ref)
    }

    /// One host, selected or not.
    pub fn get(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name).map(Arc::as_ref)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.hosts.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    #[cfg(test)]
    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Host> {
        self.hosts.get_mut(name).map(Arc::make_mut)
    }
}
