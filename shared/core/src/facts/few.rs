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

/// At most `most` of the items, in their order. The first of each kind is kept before any repeat,
/// so that many items of one kind cannot hide another kind.
pub(crate) fn keep_each_kind<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    most: usize,
    kind_of: impl Fn(&T) -> K,
) -> Vec<T> {
    let mut kinds = Vec::new();
    let mut marked = Vec::new();
    for item in items {
        let kind = kind_of(&item);
        let is_first = !kinds.contains(&kind);
        if is_first {
            kinds.push(kind);
        }
        marked.push((is_first, item));
    }
    let mut room_for_repeats = most.saturating_sub(kinds.len());
    let mut kept = Vec::new();
    for (is_first, item) in marked {
        if is_first {
            kept.push(item);
        } else if room_for_repeats > 0 {
            room_for_repeats -= 1;
            kept.push(item);
        }
    }
    kept.truncate(most);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_of_one_kind_do_not_hide_a_later_kind() {
        let keep = |most| keep_each_kind([11, 12, 13, 21, 22, 31], most, |item| item / 10);
        assert_eq!(keep(2), [11, 21]);
        assert_eq!(keep(4), [11, 12, 21, 31]);
        assert_eq!(keep(9), [11, 12, 13, 21, 22, 31]);
    }
}
