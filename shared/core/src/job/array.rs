//! The indexes of an array's tasks.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::facts::JobError;

const MOST_TASKS: usize = 10_000;
const LARGEST_INDEX: u32 = 9_999_999;

/// An array in Slurm's notation, such as `0-999%8` or `1,5,10-20:2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    text: String,
    indexes: Vec<u32>,
    most_at_once: Option<u32>,
}

impl Array {
    /// In rising order, and never empty.
    pub fn indexes(&self) -> &[u32] {
        &self.indexes
    }

    pub fn most_at_once(&self) -> Option<u32> {
        self.most_at_once
    }
}

impl FromStr for Array {
    type Err = JobError;

    fn from_str(text: &str) -> Result<Self, JobError> {
        let malformed = || JobError::BadArray {
            text: text.to_owned(),
            largest_index: LARGEST_INDEX,
        };
        let (ranges, most_at_once) = match text.split_once('%') {
            Some((ranges, most)) => (ranges, Some(positive(most).ok_or_else(malformed)?)),
            None => (text, None),
        };
        let mut indexes = BTreeSet::new();
        for range in ranges.split(',') {
            indexes.extend(expand(range).ok_or_else(malformed)?.take(MOST_TASKS + 1));
            if indexes.len() > MOST_TASKS {
                return Err(JobError::TooManyTasks { most: MOST_TASKS });
            }
        }
        Ok(Self {
            text: text.split_whitespace().collect(),
            indexes: indexes.into_iter().collect(),
            most_at_once,
        })
    }
}

impl fmt::Display for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

fn expand(range: &str) -> Option<impl Iterator<Item = u32>> {
    let (bounds, step) = range.split_once(':').unwrap_or((range, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let indexes = number(first)?..=number(last)?;
    let step = positive(step)? as usize;
    (!indexes.is_empty()).then(|| indexes.step_by(step))
}

fn number(text: &str) -> Option<u32> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| *number <= LARGEST_INDEX)
}

fn positive(text: &str) -> Option<u32> {
    number(text).filter(|number| *number > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_are_read() {
        for (text, indexes, most) in [
            ("0-3", &[0, 1, 2, 3][..], None),
            ("7", &[7], None),
            ("5, 1,10-14:2 %2", &[1, 5, 10, 12, 14], Some(2)),
            ("1-2,2-3", &[1, 2, 3], None),
        ] {
            let array: Array = text.parse().unwrap();
            assert_eq!((array.indexes(), array.most_at_once()), (indexes, most));
            assert_eq!(array.to_string().parse(), Ok(array));
        }
    }

    #[test]
    fn other_forms_are_refused() {
        for text in [
            "", "3-1", "-1", "0-9%0", "0-9%", "0-9:0", "1,,2", "a", "1 2", "10000000",
        ] {
            assert!(
                matches!(text.parse::<Array>(), Err(JobError::BadArray { .. })),
                "{text}"
            );
        }
        assert!("1-10000".parse::<Array>().is_ok());
        for text in ["0-10000", "0-9999999", "0-5000,6000-11000"] {
            assert_eq!(
                text.parse::<Array>(),
                Err(JobError::TooManyTasks { most: 10_000 })
            );
        }
    }
}
