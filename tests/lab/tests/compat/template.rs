//! The stack's parameters and outputs still offer what a release's did.

use anyhow::Result;
use berth_lab::{Version, checkout, command, tools};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::json::{edited, items, loosens, members};
use crate::{assert_no_breaks, assert_reports, for_each_release};

async fn template(version: &Version) -> Result<Value> {
    let mut python = Command::new(tools::PYTHON.program("python").await?);
    python
        .arg(checkout::script("template_json.py"))
        .arg(version.path("template.yaml"));
    Ok(serde_json::from_str(&command::output(&mut python).await?)?)
}

fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut breaks = Vec::new();
    for (name, old_parameter) in members(&old["Parameters"]) {
        let changes = match new["Parameters"].get(name) {
            Some(new_parameter) => parameter_breaks(old_parameter, new_parameter),
            None => vec!["is gone".to_owned()],
        };
        breaks.extend(
            changes
                .iter()
                .map(|change| format!("parameter {name} {change}")),
        );
    }
    for (name, parameter) in members(&new["Parameters"]) {
        if old["Parameters"].get(name).is_none() && parameter.get("Default").is_none() {
            breaks.push(format!("parameter {name} is new and has no Default"));
        }
    }
    for (name, old_output) in members(&old["Outputs"]) {
        match new["Outputs"].get(name) {
            None => breaks.push(format!("output {name} is gone")),
            Some(output) if output["Value"] != old_output["Value"] => {
                breaks.push(format!("output {name} has another Value"));
            }
            Some(output)
                if output
                    .get("Condition")
                    .is_some_and(|condition| *condition != old_output["Condition"]) =>
            {
                breaks.push(format!("output {name} has another Condition"));
            }
            Some(_) => {}
        }
    }
    breaks
}

fn parameter_breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut breaks = Vec::new();
    for key in ["Type", "Default"] {
        if old.get(key).is_some_and(|value| *value != new[key]) {
            breaks.push(format!("has another {key}"));
        }
    }
    for key in [
        "AllowedPattern",
        "MinValue",
        "MaxValue",
        "MinLength",
        "MaxLength",
    ] {
        if !loosens(key, &old[key], &new[key]) {
            breaks.push(format!("has a stricter {key}"));
        }
    }
    match (old.get("AllowedValues"), new.get("AllowedValues")) {
        (Some(before), Some(now)) => {
            let lost = items(before)
                .iter()
                .filter(|value| !items(now).contains(value));
            breaks.extend(lost.map(|value| format!("no longer allows {value}")));
        }
        (None, Some(_)) => breaks.push("now has AllowedValues".to_owned()),
        (_, None) => {}
    }
    breaks
}

#[tokio::test]
async fn parameters_and_outputs_still_offer_what_they_did() -> Result<()> {
    assert_no_breaks(template, breaks).await
}

#[tokio::test]
async fn each_kind_of_break_is_reported_and_an_addition_is_not() -> Result<()> {
    for_each_release(async |release| {
        let old = template(release).await?;
        for (pointer, value, expected) in [
            (
                "/Parameters/Namespace",
                Value::Null,
                "parameter Namespace is gone",
            ),
            (
                "/Parameters/Namespace/Default",
                json!("gpus"),
                "Namespace has another Default",
            ),
            (
                "/Parameters/Namespace/Default",
                Value::Null,
                "Namespace has another Default",
            ),
            (
                "/Parameters/Namespace/AllowedPattern",
                json!("[a-z]+"),
                "Namespace has a stricter AllowedPattern",
            ),
            (
                "/Parameters/Namespace/AllowedValues",
                json!(["berth"]),
                "Namespace now has AllowedValues",
            ),
            (
                "/Parameters/SubnetIds/Type",
                json!("String"),
                "SubnetIds has another Type",
            ),
            (
                "/Parameters/Architecture/AllowedValues",
                json!(["x86_64"]),
                "no longer allows \"arm64\"",
            ),
            (
                "/Parameters/WatchSeconds/MinValue",
                json!(1),
                "WatchSeconds has a stricter MinValue",
            ),
            (
                "/Parameters/WatchSeconds/MaxValue",
                json!(60),
                "WatchSeconds has a stricter MaxValue",
            ),
            (
                "/Parameters/New",
                json!({"Type": "String"}),
                "New is new and has no Default",
            ),
            ("/Outputs/ApiUrl", Value::Null, "output ApiUrl is gone"),
            (
                "/Outputs/TableName/Value",
                json!({"Ref": "Other"}),
                "TableName has another Value",
            ),
            (
                "/Outputs/TableName/Condition",
                json!("InVpc"),
                "TableName has another Condition",
            ),
        ] {
            assert_reports(&breaks(&old, &edited(&old, pointer, value)), expected);
        }
        for (pointer, value) in [
            ("/Parameters/New", json!({"Type": "String", "Default": ""})),
            ("/Parameters/WatchSeconds/MaxValue", json!(1000)),
            ("/Outputs/New", json!({"Value": "new"})),
        ] {
            assert_eq!(breaks(&old, &edited(&old, pointer, value)), [""; 0]);
        }
        Ok(())
    })
    .await
}
