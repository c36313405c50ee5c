//! The routes. They follow the queue's rules, because they call the same [`ReservationService`].

mod availability;
mod call;
mod changes;
mod deadline;
mod disks;
mod hosts;
mod job_files;
mod jobs;
mod limits;
mod listing;
mod maintenance;
mod notifications;
mod problem;
mod refusal;
mod replay;
mod reservations;
mod size;
mod usage;
mod whoami;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, middleware};
use berth_core::request::LARGEST_MESSAGE;
use berth_engine::ReservationService;
use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::call::Call;
pub use self::call::Identity;
use self::problem::Failure;
use crate::Problem;

#[derive(OpenApi)]
#[openapi(
    info(title = "berth", description = "GPU reservations on an EKS cluster."),
    components(schemas(Problem))
)]
struct Document;

/// Every route. A request is refused unless an [`Identity`] is among its extensions.
pub fn router(service: ReservationService) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(reservations::create, listing::list))
        .routes(routes!(reservations::show))
        .routes(routes!(replay::event))
        .routes(routes!(changes::cancel))
        .routes(routes!(changes::extend))
        .routes(routes!(changes::add_keys))
        .routes(routes!(changes::promote))
        .routes(routes!(changes::replace))
        .routes(routes!(changes::unshare))
        .routes(routes!(disks::resize))
        .routes(routes!(whoami::user))
        .routes(routes!(changes::keep))
        .routes(routes!(changes::shorten))
        .routes(routes!(jobs::submit, jobs::list))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::tries))
        .routes(routes!(jobs::cancel))
        .routes(routes!(job_files::files))
        .routes(routes!(job_files::grant_folder))
        .routes(routes!(availability::availability))
        .routes(routes!(hosts::hosts))
        .routes(routes!(maintenance::drain))
        .routes(routes!(maintenance::drain_several))
        .routes(routes!(maintenance::restore))
        .routes(routes!(maintenance::restore_several))
        .routes(routes!(disks::list, disks::create))
        .routes(routes!(disks::clone))
        .routes(routes!(disks::delete))
        .routes(routes!(disks::restore))
        .routes(routes!(disks::give))
        .routes(routes!(usage::usage))
        .routes(routes!(usage::months::months))
        .routes(routes!(notifications::events))
        .routes(routes!(
            notifications::preferences,
            notifications::change_preferences
        ))
        .routes(routes!(notifications::send_test))
        .routes(routes!(limits::limits))
        .routes(routes!(whoami::whoami))
        .split_for_parts();
    describe_what_all_routes_share(&mut document);
    let no_route = "There is no such route. /v1/openapi.json lists them.";
    let no_method = "The route does not take this method. /v1/openapi.json says which it does.";
    router
        .route("/v1/openapi.json", get(async |_: Call| Json(document)))
        .fallback(async move || Failure::new(StatusCode::NOT_FOUND, "no_route", no_route))
        .method_not_allowed_fallback(async move || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "no_route", no_method)
        })
        .layer(DefaultBodyLimit::max(LARGEST_MESSAGE))
        .layer(middleware::from_fn(deadline::answer_in_time))
        .with_state(Arc::new(service))
}

fn describe_what_all_routes_share(document: &mut openapi::OpenApi) {
    let signature = ApiKeyValue::with_description(
        "Authorization",
        "AWS Signature Version 4, for the service lambda.",
    );
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("iam", SecurityScheme::ApiKey(ApiKey::Header(signature)));
    document.security = Some(vec![SecurityRequirement::new("iam", [""; 0])]);
    document.info.license = None;

    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let operations = document
        .paths
        .paths
        .values_mut()
        .flat_map(|path| path.get.iter_mut().chain(&mut path.post));
    for operation in operations {
        for (status, meaning) in [
            (
                "4XX",
                "The request was refused. `code` and `detail` say why.",
            ),
            (
                "503",
                "A temporary failure. Try again; the change may have been made.",
            ),
        ] {
            let response = ResponseBuilder::new()
                .description(meaning)
                .content(problem::MEDIA_TYPE, content.clone());
            operation
                .responses
                .responses
                .insert(status.to_owned(), response.build().into());
        }
    }
}
