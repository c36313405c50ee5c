//! Hosts and their timelines, and closing one for maintenance.

mod bookings;

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use berth_core::fleet::host::{self, WHOLE_GPUS};
use berth_core::ids::{HostName, PoolName};
use berth_core::planner::{self, HostStatus};
use berth_core::pool::Pool;
use berth_core::text::{printable, shortened};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use self::bookings::{add_expected, holders};
use super::call::{BodyText, Call, Named, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use super::size::{self, Budget, LARGEST_REPLY};
use crate::capacity::{Drain, Host, Hosts};

/// For hosts and their holders. The rest of a reply is kept for the bookings that are expected on
/// them.
const LARGEST_PAGE: usize = LARGEST_REPLY / 4 * 3;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Only this type's model.
    gpu_type: Option<String>,
    /// The last page's `next_cursor`.
    cursor: Option<String>,
}

/// List the hosts, each with who holds it and who is next.
///
/// If the queue does not fit in the reply, the bookings that start last are left out, and counted.
#[utoipa::path(get, path = "/v1/hosts", params(Options),
    responses((status = 200, description = "By type and name.", body = Hosts)))]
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

/// Give a host no new reservation. Those on it run to their end. For admins.
#[utoipa::path(post, path = "/v1/hosts/{name}/drain", request_body = Option<Drain>,
    params(("name" = String, Path, description = "The node's name.")),
    responses((status = 200, description = "It is closed.", body = Host)))]
pub(super) async fn drain(call: Call, Named(name): Named, BodyText(body): BodyText) -> Reply<Host> {
    let name = HostName::from(name);
    let pool = pool_of(&name, &call).await?;
    let Drain { reason } =
        serde_json::from_str(&body).map_err(|error| HttpRefusal::BadDrainBody {
            cause: error.to_string(),
        })?;
    let reason = reason.unwrap_or_else(|| format!("drained by {}", call.caller.user_id));
    call.service
        .drain_host(&pool, name.clone(), shortened(&printable(&reason), 200))
        .await?;
    tracing::info!(host = %name, by = %call.caller.owner, "Drained a host.");
    show(&name, &pool, &call).await
}

/// End a host's drain or quarantine. For admins.
#[utoipa::path(
    post,
    path = "/v1/hosts/{name}/restore",
    params(("name" = String, Path, description = "The node's name.")),
    responses(
        (
            status = 200,
            description = "It is open, unless `closed` gives another cause.",
            body = Host,
        ),
    ),
)]
pub(super) async fn restore(call: Call, Named(name): Named) -> Reply<Host> {
    let name = HostName::from(name);
    let pool = pool_of(&name, &call).await?;
    call.service.restore_host(&pool, &name).await?;
    tracing::info!(host = %name, by = %call.caller.owner, "Restored a host.");
    show(&name, &pool, &call).await
}

async fn pool_of(host: &str, call: &Call) -> Result<PoolName, Failure> {
    call.caller.must_be_admin()?;
    let pools = call.read_pools(None).await?;
    let found = pools
        .into_iter()
        .find(|(_, pool)| pool.hosts.selected().any(|one| one.name == host));
    Ok(found.ok_or_else(|| no_such_host(host))?.0)
}

async fn show(host: &str, pool_name: &PoolName, call: &Call) -> Reply<Host> {
    let pool = call.queries().pool(pool_name, &call.settings).await?;
    let now = call.now();
    let mut hosts = describe(pool_name, &pool, call, now).await?;
    hosts.retain(|one| one.name == host);
    add_expected(&mut hosts, [&pool], call, now);
    Ok(Json(hosts.pop().ok_or_else(|| no_such_host(host))?))
}

fn no_such_host(name: &str) -> HttpRefusal {
    HttpRefusal::NoSuchHost {
        name: name.to_owned(),
    }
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
            bookings: holders.remove(host.name.as_str()).unwrap_or_default(),
            omitted_bookings: 0,
        }
    };
    Ok(pool.hosts.selected().map(describe).collect())
}
