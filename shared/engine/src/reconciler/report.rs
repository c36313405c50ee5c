//! What went wrong in one run of the reconciler.

use berth_core::health::Problem;
use berth_core::text::shortened;
use berth_store::table::Key;
use berth_store::{BadItem, StoreError};

use crate::error::{EngineError, with_causes};

/// Keeps the stored report far below DynamoDB's limit for an item.
const MOST_PROBLEMS: usize = 100;
pub(crate) const LONGEST_ERROR: usize = 1000;

/// One failure must not keep other reservations or pools from their turn, so failures are gathered
/// here.
#[derive(Default)]
pub(crate) struct Report {
    pub problems: Vec<Problem>,
    /// The first failure that is not due to a bad item.
    pub first_failure: Option<EngineError>,
}

impl Report {
    /// The step's value, or `None` once its failure is on record.
    pub fn check<T>(
        &mut self,
        subject: &str,
        result: Result<T, impl Into<EngineError>>,
    ) -> Option<T> {
        result.map_err(|error| self.failed(subject, error)).ok()
    }

    pub fn failed(&mut self, subject: &str, error: impl Into<EngineError>) {
        match error.into() {
            // One lost race, in a step that is not retried: the winner has done the work.
            EngineError::Store(StoreError::Conflict) => {}
            EngineError::Store(StoreError::BadItem(bad)) => self.bad_item(bad),
            EngineError::Store(StoreError::Inconsistent(pool)) => {
                self.add(Problem::InconsistentPool { pool })
            }
            error => {
                let text = shortened(&with_causes(&error), LONGEST_ERROR);
                self.add(Problem::FailedStep {
                    subject: subject.to_owned(),
                    error: text,
                });
                self.first_failure.get_or_insert(error);
            }
        }
    }

    pub fn bad_item(
        &mut self,
        BadItem {
            key: Key { partition, sort },
            cause,
            ..
        }: BadItem,
    ) {
        self.add(Problem::BadItem {
            partition,
            sort,
            cause: shortened(&cause, LONGEST_ERROR),
        });
    }

    pub fn add(&mut self, problem: Problem) {
        if self.problems.len() < MOST_PROBLEMS && !self.problems.contains(&problem) {
            tracing::warn!(?problem, "The reconciler met a problem.");
            self.problems.push(problem);
        }
    }
}
