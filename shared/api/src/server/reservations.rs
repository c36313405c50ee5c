//! Making a reservation, and looking at one.

use axum::Json;
use axum::http::StatusCode;
use berth_core::decide::Submission;
use berth_core::facts::{Code, Note, Refusal, RequestError};
use berth_core::request::{Command, Message, Target};
use berth_core::reservation::Record;
use berth_core::text::nearest;
use berth_engine::{Reserved, Standing};
use futures::future::try_join_all;
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{BodyText, Call, PathParam, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use crate::reservation::{NewReservation, Reservation};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Answer as the real call would, and store nothing. False by default.
    #[serde(default)]
    dry_run: bool,
}

/// Request a reservation.
#[utoipa::path(
    post,
    path = "/v1/reservations",
    request_body = NewReservation,
    params(
        Options,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            description = "Makes the request idempotent, in place of `reservation_id`.",
        ),
    ),
    responses(
        (status = 201, description = "The new reservation.", body = Reservation),
        (
            status = 200,
            description = "The existing reservation for a repeat, or a dry run's \
                           preview, which is `preparing` if it would start now.",
            body = Reservation,
        ),
    ),
)]
pub(super) async fn create(
    call: Call,
    Query(Options { dry_run }): Query<Options>,
    BodyText(body): BodyText,
) -> Result<(StatusCode, Json<Reservation>), Failure> {
    let Message { user_id, command } = Message::parse(&body)?;
    let Command::Reserve(reserve) = command else {
        return Err(HttpRefusal::NotAReservation.into());
    };
    let call = call.with_user_id(user_id.as_deref());
    let submission = Submission::new(reserve, &call.message_id, call.caller.clone());
    let reserved = if dry_run {
        call.service.dry_run(&submission, &call.settings).await?
    } else {
        call.service.reserve(&submission, &call.settings).await?
    };
    let (status, is_stored, Standing { record, waiting }) = match reserved {
        Reserved::New(standing) if dry_run => (StatusCode::OK, false, standing),
        Reserved::New(standing) => (StatusCode::CREATED, true, standing),
        Reserved::Repeat(standing) => (StatusCode::OK, true, standing),
        Reserved::IdTaken => return Err(submission.id_taken().into()),
    };
    let gpu_type = submission
        .request
        .as_ref()
        .ok()
        .map(|request| request.gpu_type.as_str());
    let failure = match record.refusal() {
        Some(refusal) => Some(with_cluster_gpu_types(refusal.clone(), gpu_type, &call).await?),
        None => None,
    };
    match failure {
        Some(failure) if is_stored => Err(failure.recorded_as(&submission.id)),
        Some(failure) => Err(failure),
        None => Ok((
            status,
            Json(Reservation::whole(
                &record,
                waiting.as_ref(),
                &call.caller,
                &call.settings.limits,
            )),
        )),
    }
}

/// A record as this caller sees it, with its place in the queue.
pub(super) async fn present(record: Record, call: &Call) -> Reply<Reservation> {
    let Standing { record, waiting } = call.queries().standing(record, &call.settings).await?;
    Ok(Json(Reservation::whole(
        &record,
        waiting.as_ref(),
        &call.caller,
        &call.settings.limits,
    )))
}

pub(super) async fn look_up(id: &str, call: &Call) -> Result<Record, Failure> {
    let refusal = match call
        .queries()
        .look_up(&Target::parse(id)?, &call.caller)
        .await?
    {
        Err(refusal) if refusal.code() == Code::NotFound => refusal,
        found => return Ok(found?),
    };
    let mut named = call.live_reservations(&call.pool_names(None)?).await?;
    named.retain(|one| one.owner == call.caller.owner && one.name.as_deref() == Some(id));
    match &named[..] {
        [] => Err(refusal.into()),
        [only] => Ok(call
            .queries()
            .look_up(&only.id.clone().into(), &call.caller)
            .await??),
        several => Err(HttpRefusal::AmbiguousName {
            ids: several.iter().map(|one| one.id.to_string()).collect(),
        }
        .into()),
    }
}

/// Turns a refusal into a reply. For an unknown `gpu_type` the stored refusal lists every model in
/// the catalogue, and the reply lists only those that this cluster has.
pub(super) async fn with_cluster_gpu_types(
    refusal: Note,
    gpu_type: Option<&str>,
    call: &Call,
) -> Result<Failure, Failure> {
    // A slip in a MIG profile is best explained by the catalogue.
    let is_unknown_model =
        |typed: &&str| refusal.code == Code::UnknownType && !typed.contains("mig");
    let Some(typed) = gpu_type.filter(is_unknown_model) else {
        return Ok(refusal.into());
    };
    let names = call.pool_names(None)?;
    let queries = call.queries();
    let pools = try_join_all(names.iter().map(|name| queries.pool(name, &call.settings))).await?;
    let present = names
        .iter()
        .zip(&pools)
        .filter(|(name, pool)| !pool.hosts.is_empty() || call.settings.autoscales(name));
    let models: Vec<_> = present.map(|(name, _)| name.to_string()).collect();
    let instance_types = pools
        .iter()
        .flat_map(|pool| pool.hosts.selected())
        .map(|host| &host.instance_type);
    let nearest = nearest(typed, models.iter().chain(instance_types)).cloned();
    if models.is_empty() {
        return Ok(refusal.into());
    }
    Ok(Refusal::from(RequestError::UnknownType {
        typed: typed.to_owned(),
        nearest,
        models,
    })
    .into())
}

/// Show a reservation. Its owner, its guests and admins also get its `details`, with the history.
#[utoipa::path(
    get,
    path = "/v1/reservations/{id}",
    params(Id),
    responses((status = 200, description = "The reservation.", body = Reservation)),
)]
pub(super) async fn show(call: Call, PathParam(id): PathParam) -> Reply<Reservation> {
    present(look_up(&id, &call).await?, &call).await
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
pub(super) struct Id {
    /// The reservation's id, or the start of the UUID of one of the caller's. A GET also takes the
    /// name of one of the caller's reservations that has not ended.
    id: String,
}
