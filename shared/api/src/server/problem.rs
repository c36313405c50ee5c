//! Every error, as problem+json.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use berth_core::facts::{Code, Note, Refusal};
use berth_engine::{EngineError, StoreError, with_causes};

use super::refusal::HttpRefusal;
use crate::Problem;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

pub(super) struct Failure(Box<Problem>);

pub(super) type Reply<T> = Result<Json<T>, Failure>;

impl Failure {
    pub fn new(status: StatusCode, code: &str, detail: &str) -> Self {
        Self(Box::new(Problem {
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: code.to_owned(),
            detail: detail.to_owned(),
            reservation_id: None,
            job_id: None,
        }))
    }

    /// Names the record on which the refusal is written.
    pub fn recorded_as(mut self, id: &str) -> Self {
        self.0.reservation_id = Some(id.to_owned());
        self
    }

    /// The same for a job.
    pub fn recorded_as_job(mut self, id: &str) -> Self {
        self.0.job_id = Some(id.to_owned());
        self
    }
}

impl From<Note> for Failure {
    fn from(Note { code, message }: Note) -> Self {
        let status = match code {
            Code::Forbidden | Code::GeneratedSession => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::IdTaken
            | Code::AmbiguousId
            | Code::AlreadyEnded
            | Code::WouldDelay
            | Code::NotFree
            | Code::HostClosing
            | Code::KeyReused
            | Code::DiskBusy
            | Code::DiskDeleted => StatusCode::CONFLICT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, &code.to_string(), &message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.note().into()
    }
}

impl From<HttpRefusal> for Failure {
    fn from(refusal: HttpRefusal) -> Self {
        refusal.note().into()
    }
}

/// The causes go to the log alone, since they can name the table and its items.
impl From<EngineError> for Failure {
    fn from(error: EngineError) -> Self {
        tracing::error!(error = with_causes(&error), "A request failed.");
        let cause = if error.is_bad_item() {
            "a stored item cannot be read".to_owned()
        } else {
            error.to_string()
        };
        let detail =
            format!("berth could not finish: {cause}. Try again; if it lasts, tell the operator.");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", &detail)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        EngineError::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self.0)).into_response()
    }
}
