//! A reservation's request, rebuilt as an SQS event that can be replayed.

use axum::Json;
use berth_core::decide::amend;
use berth_core::identity::Caller;
use berth_core::reservation::Record;
use berth_core::settings::Limits;
use serde_json::{Value, json};

use super::call::{Call, PathParam};
use super::problem::Reply;
use super::refusal::HttpRefusal;
use super::reservations::{Id, look_up};
use crate::reservation::{NewReservation, Reservation, hours};

/// Rebuild a reservation's request as an SQS event. For its owner and admins.
///
/// The event has no `reservation_id`, so replaying it makes one new reservation. Its duration is at
/// most `limits.longest_lease`, and it has no key that a guest added. An admin gets another user's
/// variables without their values.
#[utoipa::path(
    get,
    path = "/v1/reservations/{id}/event",
    params(Id),
    responses((status = 200, description = "An SQS event, as Lambda delivers it.", body = Object)),
)]
pub(super) async fn event(call: Call, PathParam(id): PathParam) -> Reply<Value> {
    let record = look_up(&id, &call).await?;
    amend::authorize(&record, &call.caller)?;
    if let Some(refusal) = record.refusal() {
        return Err(HttpRefusal::RequestNotKept {
            refusal: refusal.clone(),
        }
        .into());
    }
    let summary = record.summary.clone();
    let request = request_of(record, &call.caller, &call.settings.limits);
    Ok(Json(json!({"Records": [{
        "messageId": format!("replay-of-{}", summary.id),
        "receiptHandle": "none",
        "body": json!(request).to_string(),
        "attributes": {
            "SenderId": summary.owner,
            "SentTimestamp": summary.created_at.as_millisecond().to_string(),
        },
        "messageAttributes": {},
        "eventSource": "aws:sqs",
    }]})))
}

fn request_of(record: Record, caller: &Caller, limits: &Limits) -> NewReservation {
    let Record {
        summary,
        mut workload,
        ..
    } = record;
    let shown = Reservation::summary(&summary, None, caller);
    if !shown.is_yours {
        workload.env.values_mut().for_each(String::clear);
    }
    // The new reservation has no guests, so `unshare` could not take their keys back.
    for guest in &summary.guests {
        if let Some(added) = workload.keys_by_source.get(guest.as_str()) {
            workload.keys = &workload.keys - added;
        }
    }
    let resources = summary.resources;
    // Extensions may have made the lease longer than a new request can ask for.
    let lease = resources.lease.min(limits.longest_lease);
    NewReservation {
        reservation_id: None,
        name: shown.name,
        user_id: Some(shown.user_id),
        gpu_type: shown.gpu_type,
        gpu_count: Some(shown.gpu_count),
        nodes: Some(shown.nodes),
        duration_hours: Some(hours(lease)),
        efa: Some(shown.efa),
        image: workload.image,
        env: workload.env,
        node_labels: resources.node_labels,
        host_names: resources.host_names.into_iter().collect(),
        placement: (resources.placement != Default::default())
            .then(|| resources.placement.to_string()),
        ssh_public_keys: workload.keys.into_iter().collect(),
        disk_name: shown.disk_name,
        team: shown.team,
        start_at: shown.start_at,
        not_before: shown.not_before,
        min_duration_hours: resources.min_lease.map(|least| hours(least.min(lease))),
        github_user: None,
    }
}
