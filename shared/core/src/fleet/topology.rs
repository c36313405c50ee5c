//! How near hosts are to each other, by their labels.

use std::cmp::Reverse;

use super::catalogue::InstanceType;
use super::host::Host;

/// EKS numbers the layers from 1, and the highest is nearest the host.
const LAYER_LABEL: &str = "topology.k8s.aws/network-node-layer-";
const CLIQUE_LABEL: &str = "nvidia.com/gpu.clique";

/// Something that hosts can share. The nearest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    NvlinkDomain,
    Layer(Reverse<u8>),
    /// Every group shares this.
    Zone,
}

impl InstanceType {
    /// Whether NVLink joins its hosts, as on GB200 and GB300.
    pub fn has_multi_node_nvlink(&self) -> bool {
        self.model.starts_with("gb")
    }
}

impl Host {
    /// The name of its NVLink domain. Other types' nodes may have the label too, with no meaning.
    pub fn nvlink_domain(&self, row: &InstanceType) -> Option<&str> {
        let clique = self.labels.get(CLIQUE_LABEL)?;
        row.has_multi_node_nvlink().then_some(clique)
    }

    /// The name of its domain at each level that its labels give, the nearest first.
    pub fn domains(&self, row: &InstanceType) -> Vec<(Level, &str)> {
        let layers = self.labels.iter().filter_map(|(key, switch)| {
            let layer = key.strip_prefix(LAYER_LABEL)?.parse().ok()?;
            Some((Level::Layer(Reverse(layer)), switch.as_str()))
        });
        let mut domains: Vec<_> = layers.collect();
        domains.extend(
            self.nvlink_domain(row)
                .map(|clique| (Level::NvlinkDomain, clique)),
        );
        domains.sort_unstable();
        domains
    }
}
