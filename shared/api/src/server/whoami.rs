//! Telling callers who they are, and whom a name stands for.

use axum::Json;

use super::call::{Call, PathParam};
use super::problem::Reply;
use crate::{Note, User, Whoami};

/// Show the caller's identity, with a warning if that will change at their next sign-in.
#[utoipa::path(
    get,
    path = "/v1/whoami",
    responses((status = 200, description = "The caller's identity.", body = Whoami)),
)]
pub(super) async fn whoami(
    Call {
        caller,
        identity,
        settings,
        ..
    }: Call,
) -> Json<Whoami> {
    let refusal = caller.must_have_lasting_name(&settings.access).err();
    let note = refusal
        .map(|refusal| refusal.note())
        .or_else(|| Some(caller.generated_session_warning()?.note()));
    let warnings = note.iter().map(Note::from).collect();
    Json(Whoami {
        owner: caller.owner.into(),
        user_id: caller.user_id,
        arn: identity.arn,
        is_admin: caller.is_admin,
        warnings,
    })
}

/// Look up a user's owner id by name.
#[utoipa::path(
    get,
    path = "/v1/users/{name}",
    params(("name" = String, Path, description = "An AWS session name, or an owner id.")),
    responses((status = 200, description = "The one user who has that name.", body = User)),
)]
pub(super) async fn user(call: Call, PathParam(name): PathParam) -> Reply<User> {
    let owner = call.queries().find_owner(&name).await??;
    Ok(Json(User {
        owner: owner.into(),
    }))
}
