//! Keeping replies under Lambda's limit of 6 MB.

use serde::Serialize;

/// For the part of a reply that can grow.
pub(super) const LARGEST_REPLY: usize = 4 << 20;

/// The bytes that a value takes in a list. Lambda carries the body as a JSON string, so it is
/// escaped twice.
pub(super) fn of(value: &impl Serialize) -> usize {
    // The API's types always serialise.
    let json = serde_json::to_vec(value).unwrap_or_default();
    let escapes = json
        .iter()
        .filter(|byte| matches!(byte, b'"' | b'\\'))
        .count();
    json.len() + escapes + ",".len()
}

/// What is left of a reply's size.
pub(super) struct Budget {
    bytes_left: usize,
    is_exhausted: bool,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes_left: bytes,
            is_exhausted: false,
        }
    }

    /// Whether this much more fits. Once something has not fitted nothing does, so a list is cut in
    /// one place.
    pub fn take(&mut self, bytes: usize) -> bool {
        self.is_exhausted |= bytes > self.bytes_left;
        if !self.is_exhausted {
            self.bytes_left -= bytes;
        }
        !self.is_exhausted
    }
}
