//! Reads the termination messages of a job's helper containers. `pod/job_watch.py` and
//! `pod/job_store.py` write them.

use std::collections::BTreeSet;

use berth_core::efa::nccl;
use berth_core::job::StoredResults;
use berth_core::lifecycle::{CommandEnd, JobView, TransferError};
use berth_core::text::shortened;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::labels;
use crate::observe::{container, last_exit};
use crate::wire::{Cause, Pod};

/// `EX_NOINPUT`.
const FOLDER_LOST_EXIT: i32 = 66;
/// `job-store` has found a fallback in the output, and goes on once it is started again.
const FALLBACK_EXIT: i32 = 76;
const LONGEST_ERROR: usize = 400;

#[derive(Deserialize)]
struct WatchReport {
    at_millis: i64,
    in_setup: bool,
    status: Option<u8>,
}

#[derive(Deserialize)]
struct StoreReport {
    status: Option<u8>,
    unmatched: BTreeSet<u8>,
    /// Those of NCCL's markers that the output has. An older helper does not look.
    #[serde(default)]
    markers: String,
}

pub(crate) fn view(pod: &Pod) -> JobView {
    let [watch, store] =
        [labels::JOB_WATCH, labels::JOB_STORE].map(|name| container(pod, name).and_then(last_exit));
    let end = report(watch).and_then(
        |WatchReport {
             at_millis,
             in_setup,
             status,
         }| {
            Some(CommandEnd {
                at: Timestamp::from_millisecond(at_millis).ok()?,
                status,
                is_in_setup: in_setup,
            })
        },
    );
    let store_report: Option<StoreReport> = report(store);
    let early_markers = store
        .filter(|exit| exit.exit_code == FALLBACK_EXIT)
        .map(|exit| &exit.message);
    let markers = store_report
        .as_ref()
        .map(|report| &report.markers)
        .or(early_markers);
    let fallback = markers.and_then(|markers| nccl::fallback(markers));
    let stored = store_report.map(
        |StoreReport {
             status, unmatched, ..
         }| StoredResults {
            exit_status: status,
            unmatched: unmatched.into_iter().map(u32::from).collect(),
        },
    );
    let upload_error = failure(store).map(|exit| TransferError::Upload(describe(exit)));
    let error = upload_error.or_else(|| {
        failure(watch).map(|exit| match exit.exit_code {
            FOLDER_LOST_EXIT => TransferError::FolderLost(describe(exit)),
            _ => TransferError::Unreachable(describe(exit)),
        })
    });
    JobView {
        end,
        stored,
        error,
        fallback,
    }
}

fn report<T: DeserializeOwned>(exit: Option<&Cause>) -> Option<T> {
    serde_json::from_str(&exit.filter(|exit| exit.exit_code == 0)?.message).ok()
}

fn failure(exit: Option<&Cause>) -> Option<&Cause> {
    exit.filter(|exit| ![0, FALLBACK_EXIT].contains(&exit.exit_code))
}

fn describe(exit: &Cause) -> String {
    match exit.message.trim() {
        "" => format!(
            "the helper stopped ({}, exit code {})",
            exit.reason, exit.exit_code
        ),
        said => shortened(said, LONGEST_ERROR),
    }
}
