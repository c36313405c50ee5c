//! Answering before Lambda kills the function, which the caller would see as a bare 502.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_engine::Deadline;

use super::problem::Failure;

/// Answers 503 at the [`Deadline`] among the request's extensions, if it has one.
pub(super) async fn answer_in_time(request: Request, next: Next) -> Response {
    let deadline = request
        .extensions()
        .get::<Deadline>()
        .copied()
        .unwrap_or_default();
    let answer = async { Ok::<_, Failure>(next.run(request).await) };
    deadline.run(answer).await.into_response()
}
