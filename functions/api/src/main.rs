//! The function behind the HTTP API. It answers from the table, and cannot reach the cluster.

use std::env;

use berth_api::server::{self, Identity};
use berth_engine::Deadline;
use lambda_http::request::RequestContext;
use lambda_http::{Error, Request, RequestExt};
use tower::ServiceBuilder;

/// Lambda sets these, and no function's configuration can change them. `cargo lambda watch` sets
/// neither.
const SIGNS_OF_LAMBDA: [&str; 2] = ["LAMBDA_TASK_ROOT", "AWS_LAMBDA_INITIALIZATION_TYPE"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    berth_aws::log_as_json();
    let local = env::var("BERTH_LOCAL_IDENTITY")
        .ok()
        .filter(|id| !id.is_empty())
        .map(|id| Identity { id, arn: None });
    if local.is_some()
        && SIGNS_OF_LAMBDA
            .iter()
            .any(|name| env::var_os(name).is_some())
    {
        return Err(
            "BERTH_LOCAL_IDENTITY is for local runs only. Remove it from the function's \
             configuration."
                .into(),
        );
    }
    let identify = move |mut request: Request| {
        if let Some(identity) = iam_identity(&request).or_else(|| local.clone()) {
            request.extensions_mut().insert(identity);
        }
        request
    };
    let config = berth_aws::config_loader().load().await;
    let service = berth_aws::service_from_env(&config, berth_aws::table_from_env(&config)?)?;
    lambda_http::run(
        ServiceBuilder::new()
            .map_request(identify)
            .map_request(with_deadline)
            .service(server::router(service)),
    )
    .await
}

fn with_deadline(mut request: Request) -> Request {
    if let Some(killed_at) = request
        .lambda_context_ref()
        .map(|context| context.deadline())
    {
        request
            .extensions_mut()
            .insert(Deadline::of_lambda(killed_at));
    }
    request
}

fn iam_identity(request: &Request) -> Option<Identity> {
    let RequestContext::ApiGatewayV2(context) = request.request_context_ref()? else {
        return None;
    };
    let iam = context.authorizer.as_ref()?.iam.as_ref()?;
    Some(Identity {
        id: iam.user_id.clone().filter(|id| !id.is_empty())?,
        arn: iam.user_arn.clone(),
    })
}
