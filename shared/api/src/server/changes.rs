//! The changes to one reservation.

use berth_core::request::{AmendmentKind, Body, Message};
use berth_engine::Amended;

use super::call::{BodyText, Call, PathParam};
use super::problem::Reply;
use super::reservations::{Id, present};
use crate::reservation::{Cancellation, Extension, Keep, NewKeys, Reservation, Shortening};

/// Cancel a reservation, in any state.
///
/// A cancel for an unknown id gives 404, and is remembered in case that reservation of the caller's
/// is on its way.
#[utoipa::path(post, path = "/v1/reservations/{id}/cancel", request_body = Option<Cancellation>, params(Id),
    responses((status = 200, description = "It has ended, now or before.", body = Reservation)))]
pub(super) async fn cancel(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Cancel, &id, &body).await
}

/// Extend a reservation, if that delays nobody.
#[utoipa::path(post, path = "/v1/reservations/{id}/extend", request_body = Extension,
    params(Id, ("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "A repeat with the same key gets the first answer, and adds no more time.")),
    responses((status = 200, description = "It is extended.", body = Reservation)))]
pub(super) async fn extend(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Extend, &id, &body).await
}

/// Move a queued request to the front of its queue. Those whom that delays are told. For admins.
#[utoipa::path(post, path = "/v1/reservations/{id}/promote", params(Id),
    responses((status = 200, description = "Its new start follows within seconds.", body = Reservation)))]
pub(super) async fn promote(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Promote, &id, &body).await
}

/// Give an active group other hosts for its lost members, if that moves nobody's start.
#[utoipa::path(post, path = "/v1/reservations/{id}/replace", params(Id),
    responses((status = 200, description = "They are starting, and are in `lost_nodes` until they are ready.", body = Reservation)))]
pub(super) async fn replace(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Replace, &id, &body).await
}

/// Have the idle policy leave an active reservation alone for a time, and withdraw its warning.
#[utoipa::path(post, path = "/v1/reservations/{id}/keep", request_body = Option<Keep>, params(Id),
    responses((status = 200, description = "`kept_until` has the time.", body = Reservation)))]
pub(super) async fn keep(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Keep, &id, &body).await
}

/// Make an active lease end sooner, with notice and a reason. For admins.
#[utoipa::path(post, path = "/v1/reservations/{id}/shorten", request_body = Shortening, params(Id),
    responses((status = 200, description = "Its owner is told.", body = Reservation)))]
pub(super) async fn shorten(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::Shorten, &id, &body).await
}

/// Take back a share with a user, or revoke keys. Sessions that are open stay open.
#[utoipa::path(post, path = "/v1/reservations/{id}/unshare", request_body = NewKeys, params(Id),
    responses((status = 200, description = "The keys stop working within seconds.", body = Reservation)))]
pub(super) async fn unshare(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Reservation> {
    change(call, AmendmentKind::RemoveUser, &id, &body).await
}

/// Let more keys log in, or share the reservation with a user, who may then add their own.
#[utoipa::path(post, path = "/v1/reservations/{id}/keys", request_body = NewKeys, params(Id),
    responses((status = 200, description = "They work within seconds.", body = Reservation)))]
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
