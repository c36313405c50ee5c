//! berth's engine on the real services: DynamoDB, SQS, SNS, S3, CloudWatch, EKS, GitHub and webhooks.

pub mod events;

mod bucket;
mod github;
mod http_client;
mod logs;
mod metrics;
mod sdk;
mod topic;
mod wake_queue;
mod webhooks;
mod wiring;

pub use self::bucket::S3Bucket;
pub use self::logs::{log_as_json, log_as_json_to};
pub use self::sdk::config_loader;
pub use self::webhooks::HttpWebhooks;
pub use self::wiring::{
    engine_from_env, service, service_from_env, table, table_from_env, watch_from_env,
};
