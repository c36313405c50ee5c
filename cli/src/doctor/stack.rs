//! The checks on AWS's side.

use anyhow::{Context, anyhow};
use aws_sdk_sqs::types::QueueAttributeName;
use berth_core::text::counted;

use super::Faults;
use crate::remote::{Remote, sqs_error};

pub async fn dead_letters(remote: &Remote) -> Faults {
    let sqs = aws_sdk_sqs::Client::new(&remote.account.sdk);
    let url = remote.output("DeadLetterQueueUrl").await?;
    let name = QueueAttributeName::ApproximateNumberOfMessages;
    let reply = sqs
        .get_queue_attributes()
        .queue_url(url)
        .attribute_names(name.clone())
        .send()
        .await
        .map_err(sqs_error);
    let attributes = reply
        .context("cannot read the dead-letter queue's length")?
        .attributes
        .unwrap_or_default();
    let count: u64 = attributes
        .get(&name)
        .and_then(|count| count.parse().ok())
        .context("SQS returned no message count")?;
    let fault = format!(
        "The dead-letter queue has {}. The processor's log says why, by message id. Run `berth \
         dead-letters list`, and replay or drop each.",
        counted(count, "message")
    );
    Ok((count > 0).then_some(fault).into_iter().collect())
}

/// Otherwise the checks that follow might pass on another cluster.
pub async fn same_cluster(remote: &Remote, kubeconfig: &kube::Config) -> Faults {
    remote
        .check_same_cluster(kubeconfig)
        .await
        .map_err(|error| {
            anyhow!(
                "{error:#}, so the checks below may be of another cluster. Run `aws eks \
                 update-kubeconfig`, or with a tunnel give --skip kubeconfig."
            )
        })?;
    Ok(Vec::new())
}
