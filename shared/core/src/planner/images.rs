//! Which candidates have a request's image.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;

use super::candidates::Candidate;
use crate::fleet::image::ImageKey;

/// The candidates that have each image, by their positions. `None` is their type's default image.
pub(super) struct ImageIndex(HashMap<Option<ImageKey>, FixedBitSet>);

impl ImageIndex {
    pub fn new(candidates: &[Candidate]) -> Self {
        let mut holders = HashMap::new();
        for (member, candidate) in candidates.iter().enumerate() {
            let listed = candidate.host.images.iter().copied().map(Some);
            for image in listed.chain(candidate.has_default_image.then_some(None)) {
                holders
                    .entry(image)
                    .or_insert_with(|| FixedBitSet::with_capacity(candidates.len()))
                    .insert(member);
            }
        }
        Self(holders)
    }

    /// `None` if no candidate has the image.
    pub fn holders(&self, image: Option<ImageKey>) -> Option<&FixedBitSet> {
        self.0.get(&image)
    }
}
