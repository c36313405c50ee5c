//! Which images a host should pull now, for the request that is planned on it next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::efa;
use crate::fleet::host::{Condition, Host};
use crate::pool::Pool;
use crate::reservation::Summary;
use crate::settings::Settings;

/// A later slot will probably move to other hosts, and its image would only fill the disk.
const HORIZON: SignedDuration = SignedDuration::from_hours(24);

/// A waiting request, and a host on which it has the first slot.
#[derive(Clone, Copy, Debug)]
pub struct NextOnHost<'a> {
    pub host: &'a Host,
    pub request: &'a Summary,
}

/// At most one for each host, so that a long queue cannot fill a disk that is in use.
pub fn next_on_each_host<'a>(
    pool: &'a Pool,
    settings: &Settings,
    now: Timestamp,
) -> Vec<NextOnHost<'a>> {
    if !settings.hosts.prefetch_images {
        return Vec::new();
    }
    let queue = pool.reservations.queue().into_iter();
    let mut slots: Vec<_> = queue
        .filter_map(|request| Some((pool.calendar.slot_of(request)?, request)))
        .collect();
    slots.retain(|(slot, _)| slot.start <= now + HORIZON);
    slots.sort_by_key(|(slot, _)| slot.start);
    let mut first = BTreeMap::new();
    for (slot, request) in slots {
        let hosts = slot.hosts.iter().filter_map(|name| pool.hosts.get(name));
        // A node under disk pressure is tainted, and so not ready.
        for host in hosts.filter(|host| host.condition == Condition::Ready) {
            first
                .entry(&host.name)
                .or_insert(NextOnHost { host, request });
        }
    }
    first.into_values().collect()
}

impl NextOnHost<'_> {
    /// The operator's images that the request's pod needs and the host lacks. A host that lists no
    /// images at all may well have them.
    pub fn missing_operator_images<'s>(&self, settings: &'s Settings) -> BTreeSet<&'s str> {
        let Self { host, request } = self;
        let row = settings.catalogue.get(&host.instance_type);
        let default = row.and_then(|row| settings.catalogue.default_image(row));
        let Some((row, default)) = row.zip(default).filter(|_| !host.images.is_empty()) else {
            return BTreeSet::new();
        };
        let or_default = |chosen: &'s Option<String>| chosen.as_ref().unwrap_or(&default.reference);
        let has_efa = efa::expected_efa(row, &request.resources) > 0;
        let needed = [
            request
                .resources
                .image
                .is_none()
                .then_some(&default.reference),
            has_efa.then(|| or_default(&settings.efa.check_image)),
            request
                .job
                .as_ref()
                .map(|_| or_default(&settings.jobs.helper_image)),
        ];
        needed
            .into_iter()
            .flatten()
            .map(String::as_str)
            .filter(|image| !host.has_image(image))
            .collect()
    }
}
