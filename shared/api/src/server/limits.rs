//! Telling callers their limits.

use axum::Json;
use berth_core::{limits, teams};

use super::call::Call;
use super::problem::Reply;
use crate::limits::{Limit, Limits};
use crate::reservation::hours;

/// Show the limits that apply to the caller, and how much of each is in use.
#[utoipa::path(
    get,
    path = "/v1/limits",
    responses((status = 200, description = "The caller's limits.", body = Limits)),
)]
pub(super) async fn limits(call: Call) -> Reply<Limits> {
    let pools = call.read_pools(None).await?;
    let owner = &call.caller.owner;
    let limits = limits::of_owner(owner, &pools, &call.settings, call.now());
    let limits = limits.into_iter().map(|limit| Limit {
        name: limit.kind.to_string(),
        gpu_type: limit.pool.map(String::from),
        team: limit.team,
        used: limit.used,
        limit: limit.limit,
    });

    let times = &call.settings.limits;
    Ok(Json(Limits {
        teams: teams::of_owner(owner, &call.settings)
            .into_iter()
            .map(String::from)
            .collect(),
        longest_lease_hours: hours(times.longest_lease),
        longest_lifetime_hours: hours(times.longest_lifetime),
        longest_wait_hours: hours(times.longest_wait),
        booking_horizon_hours: hours(times.booking_horizon),
        limits: limits.collect(),
    }))
}
