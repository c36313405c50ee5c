//! Telling whether a host has an image, without storing the names of thousands of images.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How many names of a node's largest images the inventory keeps. Most have a digest and one tag.
pub const IMAGE_NAMES_PER_HOST: usize = 32;

/// A hash of an image's repository path, and of its digest or else its tag.
///
/// The registry is left out, since a node spells out the default one and users do not. A wrong match
/// costs only the time of a pull.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ImageKey(u32);

impl ImageKey {
    /// Keys are stored, so this can never change.
    pub fn of(reference: &str) -> Self {
        let path = match reference.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => rest,
            _ => reference,
        };
        let path = path.strip_prefix("library/").unwrap_or(path);
        let (tagged, digest) = path.split_once('@').unwrap_or((path, ""));
        let (repository, tag) = tagged.split_once(':').unwrap_or((tagged, "latest"));
        let version = if digest.is_empty() { tag } else { digest };
        let name = format!("{repository} {version}");
        let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes());
        Self(hash.as_fields().0)
    }
}

#[cfg(test)]
mod tests {
    use super::ImageKey;

    #[test]
    fn a_user_and_a_node_name_the_same_image_differently() {
        for (typed, listed) in [
            ("ubuntu", "hub.example/library/ubuntu:latest"),
            ("team/train:v2", "hub.example/team/train:v2"),
            ("localhost:5000/train", "localhost:5000/train:latest"),
            ("a.example/t:v2@sha256:12", "a.example/t@sha256:12"),
        ] {
            assert_eq!(ImageKey::of(typed), ImageKey::of(listed), "{typed}");
        }
    }

    #[test]
    fn another_tag_digest_or_path_is_another_image() {
        let names = ["t/train:v1", "t/train:v2", "u/train:v1", "t/train@sha256:1"];
        let keys = std::collections::BTreeSet::from(names.map(ImageKey::of));
        assert_eq!(keys.len(), names.len());
    }
}
