//! The `api` suite: the built command against the real API function, with real nodes. All its tests
//! share one lab.

mod contract;
mod identity;
mod journey;
mod operating;
mod recipes;
mod sharing;
mod tools;
mod typing;
mod wheel;

use anyhow::Result;
use berth_lab::{FakeNode, RealLab, real};

/// There is one real host of each, and the tests that take whole hosts have a type to themselves.
const SHARED: &str = "g5.48xlarge";
const JOURNEY: &str = "p5.48xlarge";
const TRIAL: &str = "p3dn.24xlarge";

fn with_lab(test: impl AsyncFnOnce(&'static RealLab) -> Result<()>) -> Result<()> {
    let start = async || {
        let nodes = [SHARED, JOURNEY, TRIAL].map(FakeNode::new);
        let lab = RealLab::start(&nodes.into_iter().collect::<Result<Vec<_>>>()?).await?;
        // Made-up hosts, for tests that never log in.
        for instance_type in ["g4dn.xlarge", "g6e.xlarge", "p4d.24xlarge"] {
            lab.cluster.add_node(&FakeNode::new(instance_type)?).await?;
        }
        lab.stack.tick().await?;
        Ok(lab)
    };
    real::in_shared_lab(start, test)
}
