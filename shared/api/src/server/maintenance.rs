//! Closing hosts, and opening them again. All of it is for admins.

use std::collections::BTreeMap;

use axum::Json;
use berth_core::ids::{HostName, PoolName};
use berth_core::text::{printable, shortened};
use berth_engine::Maintenance;
use jiff::{SignedDuration, Timestamp};

use super::call::{BodyText, Call, PathParam, json_body};
use super::hosts::show;
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use crate::capacity::{Drain, DrainSeveral, Host, Hosts, RestoreSeveral};

const LONGEST_REASON: usize = 200;
/// A later time is a mistake in the year.
const FURTHEST_AHEAD: SignedDuration = SignedDuration::from_hours(366 * 24);

type ByPool = BTreeMap<PoolName, Vec<HostName>>;

/// Close a host to new reservations, from now or for a period. For admins.
///
/// The reservations that are on the host run to their end.
#[utoipa::path(
    post,
    path = "/v1/hosts/{name}/drain",
    request_body = Option<Drain>,
    params(("name" = String, Path, description = "The host's node name.")),
    responses(
        (
            status = 200,
            description = "The host, which is closed or has the new window.",
            body = Host,
        ),
    ),
)]
pub(super) async fn drain(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Host> {
    let chosen = choose(std::slice::from_ref(&name), &BTreeMap::new(), &call).await?;
    close(&chosen, json_body(&body)?, &call).await?;
    show_one(name, &chosen, &call).await
}

/// Close several hosts to new reservations, by name or by label. For admins.
#[utoipa::path(
    post,
    path = "/v1/hosts/drain",
    request_body = DrainSeveral,
    responses(
        (
            status = 200,
            description = "The chosen hosts, with the reservations on them.",
            body = Hosts,
        ),
    ),
)]
pub(super) async fn drain_several(call: Call, BodyText(body): BodyText) -> Reply<Hosts> {
    let DrainSeveral {
        hosts,
        selector,
        reason,
        from,
        until,
    } = json_body(&body)?;
    let chosen = choose(&hosts, &selector, &call).await?;
    close(
        &chosen,
        Drain {
            reason,
            from,
            until,
        },
        &call,
    )
    .await?;
    Ok(Json(show(&chosen, &call).await?))
}

/// End a host's drain, maintenance windows and quarantine. For admins.
#[utoipa::path(
    post,
    path = "/v1/hosts/{name}/restore",
    params(("name" = String, Path, description = "The host's node name.")),
    responses(
        (status = 200, description = "The host. It is open unless `closed` is set.", body = Host),
    ),
)]
pub(super) async fn restore(call: Call, PathParam(name): PathParam) -> Reply<Host> {
    let chosen = choose(std::slice::from_ref(&name), &BTreeMap::new(), &call).await?;
    reopen(&chosen, &call).await?;
    show_one(name, &chosen, &call).await
}

/// End the drains, maintenance windows and quarantines of several hosts, by name or by label. For
/// admins.
#[utoipa::path(
    post,
    path = "/v1/hosts/restore",
    request_body = RestoreSeveral,
    responses((status = 200, description = "The chosen hosts.", body = Hosts)),
)]
pub(super) async fn restore_several(call: Call, BodyText(body): BodyText) -> Reply<Hosts> {
    let RestoreSeveral { hosts, selector } = json_body(&body)?;
    let chosen = choose(&hosts, &selector, &call).await?;
    reopen(&chosen, &call).await?;
    Ok(Json(show(&chosen, &call).await?))
}

async fn reopen(chosen: &ByPool, call: &Call) -> Result<(), Failure> {
    for (pool, hosts) in chosen {
        call.service.restore_hosts(pool, hosts).await?;
        for host in hosts {
            tracing::info!(%host, by = %call.caller.owner, "Restored a host.");
        }
    }
    Ok(())
}

/// The hosts that are named or selected. An empty selector selects none.
async fn choose(
    names: &[String],
    selector: &BTreeMap<String, String>,
    call: &Call,
) -> Result<ByPool, Failure> {
    call.caller.must_be_admin()?;
    let mut chosen = ByPool::new();
    for (pool_name, pool) in call.read_pools(None).await? {
        for host in pool.hosts.selected() {
            let is_selected = !selector.is_empty() && host.missing_label(selector).is_none();
            if is_selected || names.iter().any(|name| host.name == *name) {
                chosen
                    .entry(pool_name.clone())
                    .or_default()
                    .push(host.name.clone());
            }
        }
    }
    if let Some(name) = names
        .iter()
        .find(|name| chosen.values().flatten().all(|host| host != *name))
    {
        return Err(HttpRefusal::NoSuchHost { name: name.clone() }.into());
    }
    if chosen.is_empty() {
        return Err(HttpRefusal::NoHostSelected.into());
    }
    Ok(chosen)
}

async fn close(
    chosen: &ByPool,
    Drain {
        reason,
        from,
        until,
    }: Drain,
    call: &Call,
) -> Result<(), Failure> {
    let now = call.now();
    check_times(from, until, now)?;
    let reason = reason.unwrap_or_else(|| format!("drained by {}", call.caller.user_id));
    let maintenance = Maintenance {
        reason: shortened(&printable(&reason), LONGEST_REASON),
        from,
        until,
    };
    for (pool, hosts) in chosen {
        call.service
            .close_hosts(pool, hosts, &maintenance, &call.settings)
            .await?;
        for host in hosts {
            tracing::info!(%host, by = %call.caller.owner, ?from, ?until, "Drained a host.");
        }
    }
    Ok(())
}

fn check_times(
    from: Option<Timestamp>,
    until: Option<Timestamp>,
    now: Timestamp,
) -> Result<(), HttpRefusal> {
    let ends_after_its_start = until.is_none_or(|until| until > now.max(from.unwrap_or(now)));
    let is_near = from
        .into_iter()
        .chain(until)
        .all(|time| time.duration_since(now).abs() <= FURTHEST_AHEAD);
    if ends_after_its_start && is_near {
        Ok(())
    } else {
        Err(HttpRefusal::BadWindow)
    }
}

async fn show_one(name: String, chosen: &ByPool, call: &Call) -> Reply<Host> {
    let host = show(chosen, call).await?.hosts.pop();
    Ok(Json(host.ok_or(HttpRefusal::NoSuchHost { name })?))
}
