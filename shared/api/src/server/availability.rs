//! What is free, and when each size next fits.

use axum::Json;
use berth_core::facts::Refusal;
use berth_core::planner::Outcome;
use berth_core::request::DEFAULT_LEASE;
use berth_core::resources::Resources;
use berth_core::{availability, teams};
use jiff::SignedDuration;
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{Call, Query};
use super::problem::Reply;
use super::refusal::HttpRefusal;
use crate::capacity::{Availability, Offer, Size, Upcoming};

const MOST_UPCOMING: usize = 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Show only the types of this type's model. By default all types are shown.
    gpu_type: Option<String>,
    /// The length of lease to look for. The default is 8, or `limits.longest_lease` if that is
    /// less.
    duration_hours: Option<f64>,
    /// The caller's team whose limits apply. By default it is the first by name.
    team: Option<String>,
}

/// Show what the caller could reserve, and when.
#[utoipa::path(
    get,
    path = "/v1/availability",
    params(Options),
    responses(
        (
            status = 200,
            description = "Each type that has hosts or is autoscaled.",
            body = Availability,
        ),
    ),
)]
pub(super) async fn availability(
    call: Call,
    Query(options): Query<Options>,
) -> Reply<Availability> {
    let longest = call.settings.limits.longest_lease;
    let seconds = options
        .duration_hours
        .map_or(DEFAULT_LEASE.min(longest).as_secs_f64(), |hours| {
            hours * 3600.0
        })
        .round();
    if !(1.0..=longest.as_secs_f64()).contains(&seconds) {
        return Err(HttpRefusal::BadDuration { longest }.into());
    }
    let lease = SignedDuration::from_secs(seconds as i64);
    let owner = &call.caller.owner;
    let named = options
        .team
        .as_deref()
        .or(teams::of_owner(owner, &call.settings).first().copied());
    let team = teams::choose(named, owner, &call.settings).map_err(Refusal::from)?;
    let mut types = Vec::new();
    for (name, pool) in call.read_pools(options.gpu_type.as_deref()).await? {
        let offers = availability::offers(
            (&name, &pool),
            (&call.caller, team.as_deref()),
            lease,
            &call.settings,
            call.now(),
        );
        let upcoming = availability::upcoming(&pool, &call.settings, call.now());
        let upcoming: Vec<_> = upcoming
            .into_iter()
            .take(MOST_UPCOMING)
            .map(|(period, hosts)| Upcoming {
                kind: period.kind.to_string(),
                from: period.from,
                until: period.until,
                hosts,
                label: period.label,
            })
            .collect();
        types.extend(offers.into_iter().map(
            |availability::Offer {
                 kind,
                 hosts,
                 total,
                 free,
                 sizes,
             }| Offer {
                gpu_type: kind.name,
                hosts,
                total,
                free,
                sizes: sizes.iter().map(size).collect(),
                upcoming: upcoming.clone(),
            },
        ));
    }
    Ok(Json(Availability {
        duration_hours: seconds / 3600.0,
        team,
        types,
    }))
}

fn size((resources, outcome): &(Resources, Outcome)) -> Size {
    let waiting = match outcome {
        Outcome::Start(_) => None,
        Outcome::Wait(wait) => Some((&wait.waiting()).into()),
    };
    Size {
        gpu_count: resources.gpu_count,
        nodes: resources.nodes,
        waiting,
    }
}
