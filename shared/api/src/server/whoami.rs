//! Telling callers who they are.

use axum::Json;

use super::call::Call;
use crate::{Note, Whoami};

/// Says who the caller is, and warns if that will not last.
#[utoipa::path(
    get,
    path = "/v1/whoami",
    responses((status = 200, description = "The caller.", body = Whoami)),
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
