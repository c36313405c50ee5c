//! Hosts and their timelines.

mod bookings;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use axum::Json;
use berth_core::facts::Obstacle;
use berth_core::fleet::host::{self, WHOLE_GPUS};
use berth_core::ids::{HostName, PoolName};
use berth_core::planner::{self, Downtime, HostStatus};
use berth_core::pool::Pool;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use self::bookings::{add_expected, holders};
use super::call::{Call, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use super::size::{self, Budget, LARGEST_REPLY};
use crate::capacity::{Host, Hosts, Window};

/// For hosts and their holders. The rest of a reply is kept for the bookings that are expected on
/// them.
const LARGEST_PAGE: usize = LARGEST_REPLY / 4 * 3;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// List only the hosts of this type's model. By default all hosts are listed.
    gpu_type: Option<String>,
    /// The `next_cursor` of the previous page. Leave it out for the first page.
    cursor: Option<String>,
}

/// List the hosts, each with the reservations that hold it or are planned on it.
///
/// If the queue does not fit in the reply, the reservations that start last are left out, and
/// counted in `omitted_bookings`.
#[utoipa::path(
    get,
    path = "/v1/hosts",
    params(Options),
    responses((status = 200, description = "One page of hosts, by type and name.", body = Hosts)),
)]
pub(super) async fn hosts(call: Call, Query(options): Query<Options>) -> Reply<Hosts> {
    let after = options.cursor.as_deref().map(parse_cursor).transpose()?;
    let pools = call.read_pools(options.gpu_type.as_deref()).await?;
    let now = call.now();

    let mut hosts = Vec::new();
    for (name, pool) in &pools {
        hosts.extend(describe(name, pool, &call, now).await?);
    }
    hosts.retain(|host| {
        after.is_none_or(|last| (host.gpu_type.as_str(), host.name.as_str()) > last)
    });
    let mut budget = Budget::new(LARGEST_PAGE);
    let fitting = hosts
        .iter()
        .take_while(|host| budget.take(size::of(host)))
        .count();
    let mut next_cursor = None;
    if fitting < hosts.len() {
        hosts.truncate(fitting.max(1));
        next_cursor = hosts
            .last()
            .map(|last| format!("{}:{}", last.gpu_type, last.name));
    }
    add_expected(&mut hosts, pools.iter().map(|(_, pool)| pool), &call, now);
    Ok(Json(Hosts {
        now,
        hosts,
        next_cursor,
    }))
}

/// The type and the name of the last page's last host.
fn parse_cursor(cursor: &str) -> Result<(&str, &str), HttpRefusal> {
    cursor.split_once(':').ok_or(HttpRefusal::BadCursor)
}

/// These hosts, as they are now.
pub(super) async fn show(
    chosen: &BTreeMap<PoolName, Vec<HostName>>,
    call: &Call,
) -> Result<Hosts, Failure> {
    let now = call.now();
    let mut hosts = Vec::new();
    let mut pools = Vec::new();
    for (pool_name, names) in chosen {
        let pool = call.queries().pool(pool_name, &call.settings).await?;
        let all = describe(pool_name, &pool, call, now).await?;
        hosts.extend(
            all.into_iter()
                .filter(|host| names.iter().any(|name| *name == host.name)),
        );
        pools.push(pool);
    }
    add_expected(&mut hosts, &pools, call, now);
    Ok(Hosts {
        now,
        hosts,
        next_cursor: None,
    })
}

/// The hosts by name, with their holders as the only bookings.
async fn describe(
    name: &str,
    pool: &Pool,
    call: &Call,
    now: Timestamp,
) -> Result<Vec<Host>, Failure> {
    // A host that has changed pool may still be held in its old one.
    let mut old_pools = Vec::new();
    for old in BTreeSet::from_iter(
        pool.hosts
            .all()
            .filter_map(|host| host.held_in_pool.as_ref()),
    ) {
        old_pools.push(call.queries().live(old).await?);
    }
    let mut holders: HashMap<_, _> = old_pools
        .iter()
        .chain([&pool.reservations])
        .flat_map(|live| holders(live, call, now))
        .collect();
    let describe = |host: &host::Host| {
        let gpus = host
            .devices
            .get(WHOLE_GPUS)
            .map(|gpus| gpus.stock)
            .unwrap_or_default();
        let (obstacle, opens_at) = match planner::host_status(host, pool, &call.settings, now) {
            HostStatus::Open => (None, None),
            HostStatus::ClosedUntil(time, obstacle) => (Some(obstacle), Some(time)),
            HostStatus::Closed(obstacle) => (Some(obstacle), None),
        };
        Host {
            name: host.name.to_string(),
            gpu_type: name.to_owned(),
            instance_type: host.instance_type.clone(),
            zone: host.zone.clone(),
            gpus: gpus.total,
            foreign_gpus: gpus.foreign,
            efa_devices: host.efa.total,
            closed: obstacle.map(|obstacle| (&obstacle.note()).into()),
            opens_at,
            windows: planner::downtime(host, pool, &call.settings, now)
                .into_iter()
                .map(|downtime| window(host, downtime))
                .collect(),
            bookings: holders.remove(host.name.as_str()).unwrap_or_default(),
            omitted_bookings: 0,
        }
    };
    Ok(pool.hosts.selected().map(describe).collect())
}

fn window(host: &host::Host, Downtime { from, until, cause }: Downtime) -> Window {
    let obstacle = Obstacle {
        host: host.name.clone(),
        cause,
    };
    Window {
        from,
        until,
        reason: (&obstacle.note()).into(),
    }
}
