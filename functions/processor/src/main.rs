//! The function behind the request queue. It records, plans and applies, and never waits for a pod.
// The engine's futures nest deeper than the default allows.
#![recursion_limit = "256"]

use aws_lambda_events::sqs::SqsEvent;
use berth_aws::events;
use berth_engine::Deadline;
use berth_gpu_dev::Tables;
use lambda_runtime::{Error, LambdaEvent, service_fn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    berth_aws::log_as_json();
    let config = berth_aws::config_loader().load().await;
    let table = berth_aws::table_from_env(&config)?;
    let mut engine = berth_aws::engine_from_env(&config, table.clone()).await?;
    berth_gpu_dev::install(&mut engine, table, Tables::from_env(&config));
    let engine = &engine;
    lambda_runtime::run(service_fn(|event: LambdaEvent<SqsEvent>| async move {
        let deadline = Deadline::of_lambda(event.context.deadline());
        events::batch_reply(
            engine
                .process_until(&events::deliveries(event.payload)?, deadline)
                .await,
        )
    }))
    .await
}
