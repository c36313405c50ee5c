//! What the steps of one run of the reconciler share.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_core::health::{Health, Problem, Reachability};
use berth_core::ids::{JobId, PoolName};
use berth_core::settings::Settings;
use berth_core::text::shortened;
use berth_store::{InstallationState, StoreError};

use super::report::{LONGEST_ERROR, Report};
use crate::deadline::Deadline;
use crate::error::EngineError;

pub(super) struct Run {
    pub settings: Arc<Settings>,
    /// Without readable settings, `settings` are the defaults. Leases then end, but nothing starts
    /// or is given up.
    pub has_settings: bool,
    /// Every pool that may hold reservations.
    pub pools: BTreeSet<PoolName>,
    /// The report of the tick before.
    pub last_health: Option<Health>,
    pub reachability: Reachability,
    /// Jobs that may have work, until the round's end.
    pub due_jobs: BTreeSet<JobId>,
    /// Nothing says that another function has failed: the run is past its first pass, or was woken
    /// only to follow new pods.
    pub is_only_following: bool,
    pub report: Report,
    pub deadline: Deadline,
}

impl Run {
    pub fn new(state: &InstallationState, deadline: Deadline) -> Result<Self, EngineError> {
        let has_settings = state.settings.is_some();
        let mut report = Report::default();
        if let Some(fault) = &state.settings_fault {
            let cause = shortened(&fault.cause, LONGEST_ERROR);
            report.add(Problem::UnreadableSettings {
                cause,
                has_fallback: has_settings,
            });
        }
        let (settings, pools) = match state.settings.clone() {
            Some(known) => known,
            None => {
                let defaults = Settings::parse("").map_err(StoreError::unavailable)?;
                let pools = defaults.catalogue.pools();
                (Arc::new(defaults), pools)
            }
        };
        let last_health = report
            .check("health", state.health.clone().map_err(StoreError::from))
            .flatten();
        let reachability = Reachability::from_report(last_health.as_ref());
        Ok(Self {
            settings,
            has_settings,
            pools,
            last_health,
            reachability,
            due_jobs: BTreeSet::new(),
            is_only_following: false,
            report,
            deadline,
        })
    }
}
