//! Whether this installation could ever serve a request.

use jiff::Timestamp;

use crate::facts::{BookingError, Refusal, RequestError};
use crate::fleet::catalogue::{Catalogue, Device, Kind};
use crate::fleet::image::ImageKey;
use crate::fleet::mig::GPU_WEIGHT;
use crate::ids::OwnerId;
use crate::pool::Pool;
use crate::request::Request;
use crate::reservation::Status;
use crate::resources::{EfaMode, Resources, StartRule};
use crate::settings::{Limits, Settings};
use crate::{disk, efa, planner, teams};

const MOST_NODES: u32 = 128;

/// What the request needs, or why it can never be served. `pool` is that of its type.
pub fn resources_for(
    request: &Request,
    pool: &Pool,
    settings: &Settings,
) -> Result<Resources, Refusal> {
    let catalogue = &settings.catalogue;
    let kind = catalogue.resolve(&request.gpu_type)?;
    let present = pool
        .hosts_of(&kind, catalogue)
        .filter_map(|host| catalogue.get(&host.instance_type));
    let largest_present = present.map(|row| row.gpus).max();
    let launchable = settings
        .autoscaled()
        .filter(|(name, row, _)| catalogue.serves(&kind, name, row));
    let largest_launchable = launchable.map(|(_, row, _)| row.gpus).max();
    let resources = Resources {
        gpu_count: gpu_count(
            request,
            &kind,
            largest_present.max(largest_launchable),
            settings,
        ),
        kind,
        nodes: request.nodes,
        lease: request.lease,
        efa: request.efa,
        node_labels: request.node_labels.clone(),
        host_names: request.host_names.clone(),
        placement: request.placement,
        image: request.image.as_deref().map(ImageKey::of),
        disk: request.disk_name.clone(),
        team: None,
        min_lease: request.min_lease,
        start: request.start,
    };
    check_size(&resources, pool, settings)?;
    check_efa(&resources, settings)?;
    check_host_names(&resources, request.allows_missing_hosts, pool, settings)?;
    check_limits(&resources, &settings.limits)?;
    if resources.disk.is_some() {
        disk::request::class(&settings.storage)?;
    }
    let has_no_hosts = largest_present.is_none() && !pool.has_unreadable_host;
    if has_no_hosts && planner::autoscaled_type(&resources, settings).is_none() {
        let is_autoscaled = largest_launchable.is_some();
        return Err(RequestError::NoHosts {
            gpu_type: resources.kind.name,
            is_autoscaled,
        }
        .into());
    }
    Ok(resources)
}

/// By default, one GPU, or for several nodes the largest host that there is.
fn gpu_count(
    request: &Request,
    kind: &Kind,
    largest_host: Option<u32>,
    settings: &Settings,
) -> u32 {
    match (&kind.device, request.gpu_count) {
        (Device::Cpu, None | Some(1)) => 0,
        (_, Some(count)) => count,
        (_, None) if request.nodes > 1 => {
            let largest_in_catalogue = settings.catalogue.rows_for(kind).map(|row| row.gpus).max();
            largest_host.or(largest_in_catalogue).unwrap_or(1)
        }
        (_, None) => 1,
    }
}

/// The most MIG devices of this size that one host can have. Memory may run out before compute
/// does: an H100 has seven compute slices, and room for only four `1g.20gb`.
fn most_mig_devices(kind: &Kind, size: &str, pool: &Pool, catalogue: &Catalogue) -> u32 {
    let per_gpu = kind
        .slices_per_gpu()
        .checked_div(kind.device.slices())
        .unwrap_or(0);
    let by_compute = catalogue.rows_for(kind).map(|row| row.gpus * per_gpu).max();
    let by_memory = catalogue.rows_for(kind).filter_map(|row| {
        let weight = row.weight(catalogue.mig_profile(row, size)?);
        Some(row.gpus * GPU_WEIGHT.checked_div(weight)?)
    });
    // An operator's own profiles may be for GPUs with more memory than the catalogue knows of.
    let advertised = pool.hosts_of(kind, catalogue).filter_map(|host| {
        let profile = catalogue.mig_profile(catalogue.get(&host.instance_type)?, size)?;
        Some(host.devices.get(profile)?.stock.total)
    });
    by_memory
        .chain(advertised)
        .max()
        .min(by_compute)
        .unwrap_or_default()
}

fn check_size(resources: &Resources, pool: &Pool, settings: &Settings) -> Result<(), RequestError> {
    let Resources {
        ref kind,
        gpu_count: asked,
        nodes,
        ..
    } = *resources;
    let gpu_type = kind.name.clone();
    let mut host_sizes: Vec<_> = settings
        .catalogue
        .rows_for(kind)
        .map(|row| row.gpus)
        .collect();
    host_sizes.sort_unstable();
    host_sizes.dedup();
    let most = match &kind.device {
        Device::Mig(size) => most_mig_devices(kind, size, pool, &settings.catalogue),
        Device::Gpu | Device::Cpu => host_sizes.last().copied().unwrap_or_default(),
    };
    Err(match kind.device {
        _ if !(1..=MOST_NODES).contains(&nodes) => RequestError::NodesOutOfRange {
            nodes,
            most: MOST_NODES,
        },
        Device::Cpu if asked > 0 => RequestError::GpusOnCpuType { gpu_type },
        Device::Cpu => return Ok(()),
        _ if asked == 0 => RequestError::ZeroGpus { gpu_type },
        Device::Mig(_) if nodes > 1 => RequestError::MigGroup,
        Device::Mig(_) if asked > most => RequestError::TooManySlices { gpu_type, most },
        Device::Gpu if asked > most => RequestError::TooManyGpus {
            gpu_type,
            asked,
            most,
        },
        Device::Gpu if nodes > 1 && !host_sizes.contains(&asked) => {
            RequestError::GroupOfPartialHosts {
                gpu_type,
                asked,
                host_sizes,
            }
        }
        Device::Gpu | Device::Mig(_) => return Ok(()),
    })
}

fn check_efa(resources: &Resources, settings: &Settings) -> Result<(), RequestError> {
    if resources.efa != EfaMode::Required {
        return Ok(());
    }
    let rows: Vec<_> = settings.catalogue.rows_for(&resources.kind).collect();
    if rows.iter().any(|row| efa::expected_efa(row, resources) > 0) {
        return Ok(());
    }
    let capable = rows
        .iter()
        .filter(|row| efa::Sku::ideal(row, resources).efa_count > 0);
    let whole_host_gpus = capable.map(|row| row.gpus).max();
    Err(RequestError::EfaImpossible {
        gpu_type: resources.kind.name.clone(),
        whole_host_gpus,
    })
}

fn check_host_names(
    resources: &Resources,
    allows_missing: bool,
    pool: &Pool,
    settings: &Settings,
) -> Result<(), RequestError> {
    let names = &resources.host_names;
    if (1..resources.nodes as usize).contains(&names.len()) {
        return Err(RequestError::TooFewHostNames {
            names: names.len(),
            nodes: resources.nodes,
        });
    }
    let is_known = |name: &&String| {
        pool.hosts_of(&resources.kind, &settings.catalogue)
            .any(|host| host.name == name.as_str())
    };
    if allows_missing && names.iter().filter(is_known).count() >= resources.nodes as usize {
        return Ok(());
    }
    match names.iter().find(|name| !is_known(name)) {
        Some(name) => Err(RequestError::UnknownHost {
            name: name.clone(),
            gpu_type: resources.kind.name.clone(),
        }),
        None => Ok(()),
    }
}

fn check_limits(resources: &Resources, limits: &Limits) -> Result<(), RequestError> {
    if resources.lease > limits.longest_lease {
        return Err(RequestError::LeaseTooLong {
            asked: resources.lease,
            longest: limits.longest_lease,
        });
    }
    match limits.gpus_per_user {
        Some(quota) if !resources.is_within_quota(0, limits) => {
            Err(RequestError::OverQuota { quota })
        }
        _ => Ok(()),
    }
}

/// The team that the request counts against, if its limit could ever allow the request.
pub(super) fn team_for(
    request: &Request,
    resources: &Resources,
    owner: &OwnerId,
    settings: &Settings,
) -> Result<Option<String>, RequestError> {
    let Some(team) = teams::choose(request.team.as_deref(), owner, settings)? else {
        return Ok(None);
    };
    let model = resources.kind.pool.clone();
    match teams::limit(&team, &model, settings) {
        Some(limit) if resources.gpus() > f64::from(limit) => {
            Err(RequestError::OverTeamLimit { team, model, limit })
        }
        _ => Ok(Some(team)),
    }
}

pub(super) fn check_horizon(
    start: StartRule,
    limits: &Limits,
    now: Timestamp,
) -> Result<(), BookingError> {
    let horizon = limits.booking_horizon;
    let (field, time) = match start {
        StartRule::Soonest => return Ok(()),
        StartRule::NotBefore(time) => ("not_before", time),
        StartRule::At(start_at) if start_at < now => return Err(BookingError::Past { start_at }),
        StartRule::At(time) => ("start_at", time),
    };
    if time > now + horizon {
        Err(BookingError::TooFarAhead { field, horizon })
    } else {
        Ok(())
    }
}

/// Refuses one more request of an owner who has too many queued. Every plan of the pool has to read
/// them all.
pub(super) fn check_queue_length(
    owner: &OwnerId,
    pool: &Pool,
    settings: &Settings,
) -> Result<(), RequestError> {
    let most = settings.limits.queued_per_user.get();
    let live = pool.reservations.iter();
    if live.len() < most.into() {
        return Ok(());
    }
    let queued =
        live.filter(|summary| summary.owner == *owner && summary.status() == Status::Queued);
    if queued.count() < most.into() {
        Ok(())
    } else {
        Err(RequestError::TooManyQueued { most })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::World;

    #[test]
    fn more_mig_slices_than_fit_a_hosts_memory_are_refused() {
        let mut world = World::h100(1, "");
        for profile in ["1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb"] {
            let devices = &mut world.host("a").devices;
            let mut slices = devices[crate::fleet::host::WHOLE_GPUS].clone();
            slices.stock.total = 1;
            devices.insert(profile.to_owned(), slices);
        }
        for (size, most) in [
            ("1g", 56),
            ("1g.20gb", 32),
            ("2g", 24),
            ("3g", 16),
            ("4g", 8),
        ] {
            let gpu_type = format!("h100-mig-{size}");
            let request = |count: u32| json!({"gpu_type": gpu_type, "gpu_count": count});
            world.request(request(most));
            let refusal = world.try_request(request(most + 1)).unwrap_err();
            assert!(
                refusal.message.contains(&format!("at most {most} ")),
                "{refusal}"
            );
        }
    }
}
