//! Whether an object's GPU pods are known to talk to each other.

use serde_json::Value;

use crate::container::count;
use crate::value::{Path, child};

/// Whether the templates at these paths make several pods of one job.
///
/// The replicas of a Deployment, or of a kind that berth does not know, may each work alone.
pub fn work_together<'a>(object: &Value, templates: impl Iterator<Item = &'a Path>) -> bool {
    match object["kind"].as_str().unwrap_or_default() {
        "LeaderWorkerSet" => {
            count(&object["spec"]["leaderWorkerTemplate"]["size"]).is_some_and(|size| size > 1)
        }
        kind if kind.ends_with("Job") || kind == "JobSet" => {
            templates
                .map(|path| copies(object, path))
                .fold(0, u32::saturating_add)
                > 1
        }
        _ => false,
    }
}

/// How many pods a template makes at once. A count that cannot be read is taken as 1.
fn copies(object: &Value, path: &[String]) -> u32 {
    let holders = path.iter().scan(object, |value, step| {
        *value = child(value, step)?;
        Some(*value)
    });
    let counts = holders.flat_map(|holder| [&holder["replicas"], &holder["parallelism"]]);
    counts
        .filter(|value| !value.is_null())
        .filter_map(count)
        .fold(1, u32::saturating_mul)
}
