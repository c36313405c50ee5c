//! Checks and fixes the EFA requests of Kubernetes manifests that berth did not write. This crate
//! does no I/O.
//!
//! [`check()`] finds each pod template, works out the instance types that the pod can run on, and
//! compares the pod's EFA request with the count that [`berth_core::efa`] gives for those types.
//! [`fix`] writes the right counts into the manifest's text, and leaves every other byte as it was.

mod check;
mod claims;
mod container;
mod edit;
mod judge;
mod landing;
mod manifest;
mod nodes;
mod objects;
mod offer;
mod peers;
mod placeholder;
mod report;
mod selectors;
mod sharing;
mod splice;
mod syntax;
mod template;
mod train_job;
mod value;

pub use self::container::EFA;
pub use self::judge::Facts;
pub use self::manifest::{Change, FixError, Manifest, ManifestError};
pub use self::nodes::{Node, read_nodes};
use self::objects::Lookup;
pub use self::offer::Fleet;
pub use self::report::{Code, Entry, Outcome, Reason};
pub use self::selectors::instance_types;
pub use self::syntax::SyntaxError;

/// Returns one entry for each pod template. Each manifest comes with its file name, and may refer
/// to objects in the other manifests.
pub fn check(manifests: &[(String, Manifest)], fleet: &Fleet) -> Vec<Entry> {
    let definitions = objects::definitions(manifests.iter().map(|(_, manifest)| &manifest.values));
    let mut entries = Vec::new();
    for (file, manifest) in manifests {
        let lookup = Lookup::new(&manifest.values, &definitions);
        entries.extend(check::entries(file, manifest, &lookup, fleet));
    }
    entries
}

/// The result of [`fix`].
pub struct Fixed {
    /// The new contents of the file, in the original encoding.
    pub bytes: Vec<u8>,
    /// The entries of the original file. Those marked `fixable` have been fixed.
    pub entries: Vec<Entry>,
}

/// Applies every fixable finding to a copy of the manifest.
pub fn fix(file: &str, manifest: &Manifest, fleet: &Fleet) -> Result<Fixed, FixError> {
    let lookup = Lookup::new(&manifest.values, &[]);
    let entries = check::entries(file, manifest, &lookup, fleet);
    let changes: Vec<_> = entries.iter().flat_map(|entry| &entry.changes).collect();
    let bytes = manifest.apply(&changes)?;
    Ok(Fixed { bytes, entries })
}
