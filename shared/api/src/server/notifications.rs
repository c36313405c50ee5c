//! The caller's notifications, and how they want to be told.

use axum::Json;
use axum::http::StatusCode;
use berth_core::facts::{Code, Note, NotifyError, Refusal};
use berth_core::notification::{self, WebhookFormat};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{BodyText, Call, Query, json_body};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use crate::notification::{Notification, Notifications, Preferences, PreferencesChange};

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(24);
const PAGE_SIZE: u16 = 500;
const LONGEST_CURSOR: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// List the notifications from this time on. The default is a day ago.
    since: Option<Timestamp>,
    /// The `next_cursor` of the previous page. Leave it out for the first page.
    cursor: Option<String>,
}

/// List the caller's notifications of the last 14 days.
///
/// A notification can appear up to two minutes after its `at`. To follow them, ask again with
/// `since` three minutes before the last reply's `now`, and skip the ids that you have seen.
#[utoipa::path(
    get,
    path = "/v1/events",
    params(Options),
    responses((status = 200, description = "One page of notifications.", body = Notifications)),
)]
pub(super) async fn events(
    call: Call,
    Query(Options { since, cursor }): Query<Options>,
) -> Reply<Notifications> {
    if cursor
        .as_ref()
        .is_some_and(|cursor| cursor.len() > LONGEST_CURSOR)
    {
        return Err(HttpRefusal::BadCursor.into());
    }
    let now = call.now();
    let since = since.unwrap_or(now - DEFAULT_PERIOD);
    let (events, next_cursor) = call
        .queries()
        .notifications(&call.caller.owner, since, cursor.as_deref(), PAGE_SIZE)
        .await?;
    Ok(Json(Notifications {
        now,
        events: events.into_iter().map(Notification::from).collect(),
        next_cursor,
    }))
}

/// Show how the caller is notified.
#[utoipa::path(
    get,
    path = "/v1/notify",
    responses((status = 200, description = "The caller's preferences.", body = Preferences)),
)]
pub(super) async fn preferences(call: Call) -> Reply<Preferences> {
    present(call.queries().preferences(&call.caller.owner).await?, &call).await
}

/// Set the caller's email address, Slack member id or events to be notified of.
#[utoipa::path(
    post,
    path = "/v1/notify",
    request_body = PreferencesChange,
    responses(
        (
            status = 200,
            description = "The caller's preferences after the change.",
            body = Preferences,
        ),
    ),
)]
pub(super) async fn change_preferences(call: Call, BodyText(body): BodyText) -> Reply<Preferences> {
    let PreferencesChange {
        email,
        slack_member,
        events,
    } = json_body(&body)?;
    let change = notification::PreferencesChange {
        email,
        slack_member,
        events,
    };
    let changed = call
        .service
        .change_preferences(&call.caller.owner, &change, &call.settings)
        .await??;
    present(changed, &call).await
}

/// Send the caller a test notification, through every destination.
///
/// Several tests in the same minute send one notification.
#[utoipa::path(
    post,
    path = "/v1/notify/test",
    responses(
        (
            status = 202,
            description = "The notification, which is sent within a minute.",
            body = Notification,
        ),
    ),
)]
pub(super) async fn send_test(call: Call) -> Result<(StatusCode, Json<Notification>), Failure> {
    Ok((
        StatusCode::ACCEPTED,
        Json(call.service.send_test(&call.caller).await?.into()),
    ))
}

async fn present(chosen: notification::Preferences, call: &Call) -> Reply<Preferences> {
    let mut warnings = Vec::from_iter(
        call.caller
            .generated_session_warning()
            .map(|warning| warning.note()),
    );
    if chosen.email.is_some() && call.service.topic_in_use(&call.settings).is_none() {
        warnings.push(Refusal::from(NotifyError::NoTopic).note());
    }
    if chosen.slack_member.is_some() {
        let webhooks = call.queries().webhooks().await?;
        if webhooks
            .values()
            .all(|webhook| webhook.format != WebhookFormat::Slack)
        {
            let message = "This installation posts to no Slack channel, so nothing mentions you. \
                           The operator adds one with `berth webhooks add`.";
            warnings.push(Note::new(Code::Unsupported, message));
        }
    }
    Ok(Json(Preferences {
        email: chosen.email,
        slack_member: chosen.slack_member,
        events: chosen
            .events
            .map(|kinds| kinds.iter().map(ToString::to_string).collect()),
        warnings: warnings.iter().map(crate::Note::from).collect(),
    }))
}
