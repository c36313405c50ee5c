//! The template as a document, and the rights that it gives.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_core::metrics::Metric;
use berth_lab::{Sandbox, Stack, User, aws, checkout, command, tools};
use serde_json::{Value, json};

use crate::tool;

#[tokio::test]
async fn the_templates_pass_their_linters() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let bin = tools::SAM.bin().await?;
    let mut sam = tool(&sandbox, bin.clone(), "sam")?;
    sam.args(["validate", "--lint", "--region", aws::REGION, "--template"])
        .arg(checkout::path("template.yaml"));
    assert!(
        command::output(&mut sam)
            .await?
            .contains("is a valid SAM Template")
    );
    let example = checkout::path("infra/examples/security-group.yaml");
    assert_eq!(
        command::output(tool(&sandbox, bin, "cfn-lint")?.arg(example)).await?,
        ""
    );
    Ok(())
}

#[tokio::test]
async fn the_manual_names_every_region_that_lacks_a_resource() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut lint = tool(&sandbox, tools::SAM.bin().await?, "cfn-lint")?;
    lint.args(["--regions=ALL_REGIONS", "--format=json", "--template"])
        .arg(checkout::path("template.yaml"));
    let faults: Vec<Value> = serde_json::from_slice(&lint.output().await?.stdout)?;
    let manual = std::fs::read_to_string(checkout::path("docs/operators/deploy.md"))?;
    assert!(!faults.is_empty(), "the manual's list of regions can go");
    for fault in faults {
        let message = fault["Message"].as_str().unwrap_or_default();
        let region = message.strip_prefix("Resource type 'AWS::Lambda::Url' does not exist in '");
        assert!(
            region.is_some_and(
                |region| manual.contains(&format!("`{}`", region.trim_end_matches('\'')))
            ),
            "{message}"
        );
    }
    Ok(())
}

async fn resources() -> Result<Value> {
    let mut python = tokio::process::Command::new(tools::PYTHON.program("python").await?);
    python
        .arg(checkout::script("template_json.py"))
        .arg(checkout::path("template.yaml"));
    Ok(serde_json::from_str::<Value>(&command::output(&mut python).await?)?["Resources"].take())
}

/// The emulator evaluates no alarm, so each is held to a metric that its service is documented to
/// publish.
#[tokio::test]
async fn each_alarm_watches_a_metric_that_exists_and_is_on_the_dashboard() -> Result<()> {
    let resources = resources().await?;
    let dashboard = resources["Dashboard"]["Properties"]["DashboardBody"].to_string();
    let mut watched = Vec::new();
    for (name, resource) in resources.as_object().context("no resources")? {
        if resource["Type"] == "AWS::CloudWatch::Alarm" {
            assert!(dashboard.contains(&format!("${{{name}.Arn}}")), "{name}");
            let alarm = &resource["Properties"];
            let dimension = &resource["Properties"]["Dimensions"][0];
            let subject = dimension["Value"]
                .get("Ref")
                .unwrap_or(&dimension["Value"]["Fn::GetAtt"][0]);
            let words = [
                &alarm["Namespace"],
                &alarm["MetricName"],
                &dimension["Name"],
                subject,
            ];
            watched.push(
                words
                    .map(|word| word.as_str().unwrap_or_default())
                    .join(" "),
            );
        }
    }
    watched.sort();
    let own = |metric: Metric| format!("berth {metric:?} Installation AWS::StackName");
    let expected = [
        "AWS/Lambda Errors FunctionName Processor",
        "AWS/Lambda Errors FunctionName Reconciler",
        "AWS/Lambda Throttles FunctionName Api",
        "AWS/Lambda Url5xxCount FunctionName Api",
        "AWS/SQS ApproximateAgeOfOldestMessage QueueName RequestQueue",
        "AWS/SQS ApproximateNumberOfMessagesVisible QueueName RequestDeadLetterQueue",
        &own(Metric::FailedMessages),
        &own(Metric::OverdueSeconds),
        &own(Metric::Problems),
        &own(Metric::Ticks),
    ];
    assert_eq!(watched, expected);
    Ok(())
}

#[tokio::test]
async fn the_queues_have_a_ceiling_the_reconciler_may_wake_and_nobody_may_redrive() -> Result<()> {
    let resources = resources().await?;
    for (function, event) in [("Processor", "Requests"), ("Reconciler", "WakeUps")] {
        let scaling =
            &resources[function]["Properties"]["Events"][event]["Properties"]["ScalingConfig"];
        assert_eq!(
            *scaling,
            json!({"MaximumConcurrency": {"Ref": "QueueConcurrency"}}),
            "{function}"
        );
    }
    let on_wake_queue =
        &resources["ReconcilerRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"][0];
    assert_eq!(on_wake_queue["Resource"]["Fn::GetAtt"][0], "WakeQueue");
    assert!(
        on_wake_queue["Action"]
            .as_array()
            .context("no actions")?
            .contains(&json!("sqs:SendMessage"))
    );
    assert!(!resources.to_string().contains("MessageMoveTask"));
    assert_eq!(resources["Table"]["DeletionPolicy"], "RetainExceptOnCreate");
    Ok(())
}

/// The keys under which a document has a `*`. A wildcard in a denial only takes rights away.
fn keys_with_wildcards<'a>(key: &'a str, value: &'a Value) -> Vec<&'a str> {
    match value {
        Value::Object(_) if value["Effect"] == "Deny" => Vec::new(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, field)| {
                keys_with_wildcards(if name.starts_with("Fn::") { key } else { name }, field)
            })
            .collect(),
        Value::Array(items) => items
            .iter()
            .flat_map(|item| keys_with_wildcards(key, item))
            .collect(),
        Value::String(text) if text.contains('*') => vec![key],
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn no_action_is_a_wildcard_and_no_rule_reaches_into_pods() -> Result<()> {
    let resources = resources().await?;
    let keys = BTreeSet::from_iter(keys_with_wildcards("", &resources));
    assert_eq!(Vec::from_iter(keys), ["Resource"]);
    let template = std::fs::read_to_string(checkout::path("template.yaml"))?;
    assert!(template.contains(r#"{ Bool: { "lambda:InvokedViaFunctionUrl": "true" } }"#));
    let rbac = std::fs::read_to_string(checkout::path("infra/kubernetes/rbac.yaml"))?;
    // Samples are read from the log. Nothing may run a command in a pod or reach its ports.
    let rbac = rbac.replace("resources: [pods/log]\n    verbs: [get]\n", "");
    assert!(!rbac.contains('*') && !rbac.contains("pods/"));
    Ok(())
}

#[tokio::test]
async fn a_user_reaches_the_request_queue_and_nothing_behind_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let stack = Stack::alone(&sandbox).await?;
    let outputs = &stack.outputs;
    let user = User::sign_in(&sandbox, &stack, "user", &[&outputs.user_policy_arn]).await?;
    let user = user.with_programs(&tools::PYTHON.bin().await?)?;
    let call = |service, call: &str| {
        format!("python -c \"import boto3; boto3.client('{service}').{call}\"")
    };
    let send = |url| {
        call(
            "sqs",
            &format!("send_message(QueueUrl='{url}', MessageBody='x')"),
        )
    };

    user.run(&send(&outputs.request_queue_url)).await?;

    let behind = [
        send(&outputs.wake_queue_url),
        call(
            "sqs",
            &format!("receive_message(QueueUrl='{}')", outputs.request_queue_url),
        ),
        call(
            "dynamodb",
            &format!("scan(TableName='{}')", outputs.table_name),
        ),
        call(
            "lambda",
            &format!("invoke(FunctionName='{}')", outputs.processor_function),
        ),
        call(
            "lambda",
            &format!("invoke(FunctionName='{}')", outputs.api_function),
        ),
    ];
    for line in behind {
        assert!(
            user.fails(1, &line).await?.contains("AccessDenied"),
            "{line}"
        );
    }
    Ok(())
}
