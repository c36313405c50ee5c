//! Who holds each host, and who is expected on it.

use std::collections::HashMap;

use berth_core::ids::HostName;
use berth_core::planner;
use berth_core::pool::{LiveReservations, Pool};
use berth_core::reservation::Summary;
use jiff::Timestamp;

use crate::capacity::{Booking, Host};
use crate::reservation::Activity;
use crate::server::call::Call;
use crate::server::size::{self, Budget, LARGEST_REPLY};

/// A queued request, with the time and the hosts that the plan gives it.
struct Expected<'a> {
    summary: &'a Summary,
    from: Timestamp,
    hosts: Vec<HostName>,
}

/// The bookings of those who hold a host now, by the host's name.
pub(super) fn holders<'a>(
    live: &'a LiveReservations,
    call: &Call,
    now: Timestamp,
) -> HashMap<&'a str, Vec<Booking>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for summary in live.iter().filter(|summary| !summary.is_releasing()) {
        for seat in summary.seats() {
            holders.entry(seat.host.as_str()).or_default().push(booking(
                summary,
                summary.started_at().unwrap_or(now),
                call,
            ));
        }
    }
    holders
}

/// Adds the queue's bookings to these hosts, earliest first, while the reply has room. A group is
/// never split.
pub(super) fn add_expected<'a>(
    hosts: &mut [Host],
    pools: impl IntoIterator<Item = &'a Pool>,
    call: &Call,
    now: Timestamp,
) {
    let mut budget = Budget::new(LARGEST_REPLY.saturating_sub(size::of(&hosts)));
    let indexes: HashMap<_, _> = hosts
        .iter()
        .enumerate()
        .map(|(index, host)| (host.name.clone(), index))
        .collect();
    let mut queue: Vec<_> = pools
        .into_iter()
        .flat_map(|pool| expected(pool, call, now))
        .collect();
    queue.sort_by_key(|request| request.from);
    for request in queue {
        let booking = booking(request.summary, request.from, call);
        let on_this_page: Vec<_> = request
            .hosts
            .iter()
            .filter_map(|name| indexes.get(name.as_str()).copied())
            .collect();
        let fits = budget.take(size::of(&booking) * on_this_page.len());
        for index in on_this_page {
            if fits {
                hosts[index].bookings.push(booking.clone());
            } else {
                hosts[index].omitted_bookings += 1;
            }
        }
    }
    for host in hosts {
        host.bookings.sort_by_key(|booking| booking.from);
    }
}

fn expected<'a>(pool: &'a Pool, call: &Call, now: Timestamp) -> impl Iterator<Item = Expected<'a>> {
    let plan = planner::plan(pool, &call.settings, now);
    let starts = plan.starts.into_iter().filter_map(move |start| {
        let hosts = start.seats.into_iter().map(|seat| seat.host).collect();
        Some(Expected {
            summary: pool.reservations.get(&start.id)?,
            from: now,
            hosts,
        })
    });
    let waits = plan.waits.into_iter().filter_map(|wait| {
        Some(Expected {
            summary: pool.reservations.get(&wait.id)?,
            from: wait.estimated_start?,
            hosts: wait.hosts,
        })
    });
    starts.chain(waits)
}

fn booking(summary: &Summary, from: Timestamp, call: &Call) -> Booking {
    Booking {
        reservation_id: summary.id.to_string(),
        name: summary.name.clone(),
        user_id: summary.user_id.clone(),
        is_yours: summary.owner == call.caller.owner,
        status: summary.status().into(),
        gpu_type: summary.resources.kind.name.clone(),
        gpu_count: summary.resources.gpu_count,
        from,
        until: summary
            .expires_at()
            .unwrap_or(summary.resources.lease_end(from)),
        is_fixed: summary.resources.start.booked().is_some(),
        activity: Activity::of(summary),
    }
}
