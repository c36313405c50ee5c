//! The changes to one reservation.

use berth_core::request::{AmendmentKind, Body, Message};
use berth_engine::Amended;

use super::call::{BodyText, Call, PathParam};
use super::problem::Reply;
use super::reservations::{Id, present};
use crate::reservation::{Cancellation, Extension, Keep, NewKeys, Reservation, Shortening};

/// Cancel a reservation, in any state.
///
/// A cancel for an unknown id gives 404. It is remembered, and applies if the caller's request with
/// that id arrives later.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/cancel",
    request_body = Option<Cancellation>,
    params(Id),
    responses(
        (status = 200, description = "The reservation, which has ended.", body = Reservation),
    ),
)]
pub(super) async fn cancel(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Cancel, &id, &body).await
}

/// Extend a reservation's lease, if that delays no other request.
///
/// A refusal gives the longest extension that is possible.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/extend",
    request_body = Extension,
    params(
        Id,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            description = "A repeat with this key gets the first answer, and adds no time.",
        ),
    ),
    responses((status = 200, description = "The extended reservation.", body = Reservation)),
)]
pub(super) async fn extend(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Extend, &id, &body).await
}

/// Move a queued request to the front of its queue. For admins.
///
/// The owners of the requests that this delays are told.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/promote",
    params(Id),
    responses(
        (
            status = 200,
            description = "The reservation. Its new start follows in seconds.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn promote(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Promote, &id, &body).await
}

/// Replace the lost members of an active group, if that delays no other request.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/replace",
    params(Id),
    responses(
        (
            status = 200,
            description = "The reservation, whose new members are starting.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn replace(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Replace, &id, &body).await
}

/// Exempt an active reservation from the idle policy for a time, and withdraw any idle warning.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/keep",
    request_body = Option<Keep>,
    params(Id),
    responses(
        (status = 200, description = "The reservation, with `kept_until` set.", body = Reservation),
    ),
)]
pub(super) async fn keep(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Keep, &id, &body).await
}

/// End an active lease sooner, with notice and a reason. For admins.
///
/// The reservation's owner is told.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/shorten",
    request_body = Shortening,
    params(Id),
    responses(
        (
            status = 200,
            description = "The reservation, with its new `expires_at`.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn shorten(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Shorten, &id, &body).await
}

/// Remove a guest and the keys that they added, or revoke ssh keys.
///
/// The keys stop working within seconds, and open sessions stay open. A guest may remove only
/// themselves. Revoking the last key is refused. Removing a guest is not, and the reservation gets
/// a `no_keys` warning if no key is left.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/unshare",
    request_body = NewKeys,
    params(Id),
    responses(
        (
            status = 200,
            description = "The reservation, without that guest or those keys.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn unshare(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::RemoveUser, &id, &body).await
}

/// Add ssh keys to a reservation, or share it with a user, who may then add their own.
///
/// New keys work within seconds. A guest may add keys, but no other guest.
#[utoipa::path(
    post,
    path = "/v1/reservations/{id}/keys",
    request_body = NewKeys,
    params(Id),
    responses(
        (
            status = 200,
            description = "The reservation, with the new keys or guest.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn add_keys(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::AddUser, &id, &body).await
}

async fn change(call: Call, kind: AmendmentKind, id: &str, body: &str) -> Reply<Reservation> {
    let Message { user_id, command } = Body::parse(body)?.into_amend(kind, id)?;
    let call = call.with_user_id(user_id.as_deref());
    match call
        .service
        .amend(&command, &call.sender(), &call.settings)
        .await?
    {
        Amended::Done(record) => present(*record, &call).await,
        Amended::Refused { refusal, .. } => Err(refusal.into()),
        Amended::NotFound => Err(command.target.not_found().into()),
    }
}
