//! The start of a list that may be long.

const SHOWN: usize = 3;

/// The first few items of a list, and how many were left out. It keeps a fact small in a fleet of
/// thousands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Few<T> {
    pub first: Vec<T>,
    pub omitted: usize,
}

impl<T: Clone> Few<T> {
    /// Clones only the items that it keeps.
    pub fn of(items: &[T]) -> Self {
        Self {
            first: items.iter().take(SHOWN).cloned().collect(),
            omitted: items.len().saturating_sub(SHOWN),
        }
    }
}

impl<T> Few<T> {
    /// Takes only the first items of a list whose length is known.
    pub fn first_of(items: impl Iterator<Item = T>, total: usize) -> Self {
        Self {
            first: items.take(SHOWN.min(total)).collect(),
            omitted: total.saturating_sub(SHOWN),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }
}

impl<T> FromIterator<T> for Few<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = items.into_iter();
        let first = items.by_ref().take(SHOWN).collect();
        Self {
            first,
            omitted: items.count(),
        }
    }
}
