//! Listing and changing disks.

use axum::Json;
use berth_core::disk::State;
use berth_core::request::{Body, DiskAction, Message};
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{BodyText, Call, PathParam, Query};
use super::problem::Reply;
use super::refusal::HttpRefusal;
use super::size::{self, LARGEST_REPLY};
use crate::disk::{Copy, Disk, Disks, Gift, NewDisk, NewSize, Whose};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// List every user's disks. For admins. False by default.
    #[serde(default)]
    everyone: bool,
    /// List this user's disks, by name or owner id. Only admins may name another user.
    owner: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
struct Name {
    /// The disk's name.
    name: String,
}

/// List the caller's disks.
#[utoipa::path(
    get,
    path = "/v1/disks",
    operation_id = "list_disks",
    params(Options),
    responses(
        (status = 200, description = "The disks, including restorable deleted ones.", body = Disks),
    ),
)]
pub(super) async fn list(
    call: Call,
    Query(Options { everyone, owner }): Query<Options>,
) -> Reply<Disks> {
    let owner = match owner {
        Some(name) if call.caller.owner != name => {
            Some(call.queries().find_owner(&name).await??.to_string())
        }
        own => own,
    };
    let mut disks: Vec<_> = if everyone
        || owner
            .as_ref()
            .is_some_and(|owner| call.caller.owner != *owner)
    {
        call.caller.must_be_admin()?;
        call.queries()
            .disks()
            .await?
            .into_iter()
            .map(|stored| stored.value)
            .collect()
    } else {
        call.queries().disks_of(&call.caller.owner).await?
    };
    disks.retain(|disk| !matches!(disk.state, State::Erasing | State::Gone));
    disks.retain(|disk| owner.as_ref().is_none_or(|owner| disk.owner == *owner));
    let reply = Disks {
        disks: disks.iter().map(Disk::from).collect(),
    };
    if size::of(&reply) > LARGEST_REPLY {
        return Err(HttpRefusal::TooManyDisks { count: disks.len() }.into());
    }
    Ok(Json(reply))
}

/// Create an empty disk. Its storage is allocated on first use.
#[utoipa::path(
    post,
    path = "/v1/disks",
    operation_id = "create_disk",
    request_body = NewDisk,
    responses((status = 200, description = "The new disk.", body = Disk)),
)]
pub(super) async fn create(call: Call, BodyText(body): BodyText) -> Reply<Disk> {
    change(call, DiskAction::Create, None, &body).await
}

/// Copy one of the caller's disks.
#[utoipa::path(
    post,
    path = "/v1/disks/{name}/clone",
    operation_id = "clone_disk",
    request_body = Copy,
    params(Name),
    responses((status = 200, description = "The copy, which is `copying` at first.", body = Disk)),
)]
pub(super) async fn clone(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Disk> {
    change(call, DiskAction::Clone, Some(&name), &body).await
}

/// Make a disk larger, even while it is in use.
///
/// Once `is_resizing` is false, `resize_error` holds any refusal by Kubernetes.
#[utoipa::path(
    post,
    path = "/v1/disks/{name}/resize",
    operation_id = "resize_disk",
    request_body = NewSize,
    params(Name),
    responses((status = 200, description = "The disk, with its new size.", body = Disk)),
)]
pub(super) async fn resize(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Disk> {
    change(call, DiskAction::Resize, Some(&name), &body).await
}

/// Delete a disk that no reservation holds.
#[utoipa::path(
    post,
    path = "/v1/disks/{name}/delete",
    operation_id = "delete_disk",
    request_body = Whose,
    params(Name),
    responses(
        (
            status = 200,
            description = "The disk, which can be restored until `erased_at`.",
            body = Disk,
        ),
    ),
)]
pub(super) async fn delete(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Disk> {
    change(call, DiskAction::Delete, Some(&name), &body).await
}

/// Restore a deleted disk that has not been erased yet.
#[utoipa::path(
    post,
    path = "/v1/disks/{name}/restore",
    operation_id = "restore_disk",
    request_body = Whose,
    params(Name),
    responses((status = 200, description = "The restored disk.", body = Disk)),
)]
pub(super) async fn restore(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Disk> {
    change(call, DiskAction::Restore, Some(&name), &body).await
}

/// Give a disk to another owner. For admins.
#[utoipa::path(
    post,
    path = "/v1/disks/{name}/give",
    operation_id = "give_disk",
    request_body = Gift,
    params(Name),
    responses((status = 200, description = "The disk, with its new owner.", body = Disk)),
)]
pub(super) async fn give(
    call: Call,
    PathParam(name): PathParam,
    BodyText(body): BodyText,
) -> Reply<Disk> {
    change(call, DiskAction::Give, Some(&name), &body).await
}

/// `name` is the disk that the route names.
async fn change(call: Call, action: DiskAction, name: Option<&str>, body: &str) -> Reply<Disk> {
    let Message { user_id, command } = Body::parse(body)?.into_disk_request(action, name)?;
    let call = call.with_user_id(user_id.as_deref());
    let disk = call
        .service
        .change_disk(&command, &call.sender(), &call.settings)
        .await??;
    Ok(Json(Disk::from(&disk)))
}
