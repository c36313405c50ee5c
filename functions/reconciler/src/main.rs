//! The function behind the schedule and the wake-up queue. It carries reservations from start to
//! end.
// The engine's futures nest deeper than the default allows.
#![recursion_limit = "256"]

use berth_aws::events;
use berth_engine::{Deadline, Trigger, with_causes};
use berth_gpu_dev::Tables;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    berth_aws::log_as_json();
    let watch = berth_aws::watch_from_env()?;
    let config = berth_aws::config_loader().load().await;
    let table = berth_aws::table_from_env(&config)?;
    let mut engine = berth_aws::engine_from_env(&config, table.clone()).await?;
    berth_gpu_dev::install(&mut engine, table, Tables::from_env(&config));
    let engine = &engine;
    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async move {
        let deadline = Deadline::of_lambda(event.context.deadline());
        let trigger = events::trigger(event.payload);
        match engine
            .reconcile_until(trigger.clone(), watch, deadline)
            .await
        {
            // A wake-up is not worth delivering again, since the tick will come first.
            Err(error) if trigger == Trigger::Tick => Err(with_causes(&error)),
            Err(error) => {
                tracing::warn!(
                    error = with_causes(&error),
                    "The wake-up failed. The next tick will do the work."
                );
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }))
    .await
}
