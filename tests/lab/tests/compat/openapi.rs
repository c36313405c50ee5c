//! The OpenAPI document that the API serves still offers what a release's did.

mod compare;

use anyhow::{Result, ensure};
use berth_lab::{Sandbox, Session, Stack, Version};
use serde_json::{Value, json};

use self::compare::breaks;
use crate::json::{edited, items};
use crate::{assert_no_breaks, assert_reports, for_each_release};

async fn document(version: &Version) -> Result<Value> {
    let sandbox = Sandbox::new()?;
    let stack = Stack::alone_at(&sandbox, version).await?;
    let session = Session::start(
        &sandbox,
        &stack,
        "reader",
        &[&stack.outputs.user_policy_arn],
    )
    .await?;
    let request =
        http::Request::get(format!("{}v1/openapi.json", stack.outputs.api_url)).body(Vec::new())?;
    let (status, document) = session.call(request).await?;
    ensure!(status.is_success(), "{status}: {document}");
    Ok(document)
}

#[tokio::test]
async fn the_api_still_offers_what_it_did() -> Result<()> {
    assert_no_breaks(document, breaks).await
}

#[tokio::test]
async fn each_kind_of_break_is_reported_and_an_addition_is_not() -> Result<()> {
    for_each_release(async |release| {
        let old = document(release).await?;
        let in_schema =
            |pointer: &str, value| edited(&old, &format!("/components/schemas/{pointer}"), value);
        let in_create = |pointer: &str, value| {
            edited(
                &old,
                &format!("/paths/~1v1~1reservations/post/{pointer}"),
                value,
            )
        };
        let statuses = items(&old["components"]["schemas"]["Status"]["enum"]);
        let parameters = items(&old["paths"]["/v1/reservations"]["post"]["parameters"]);
        let with_parameter = |required: bool| {
            let team = json!({"name": "team", "in": "query", "required": required});
            in_create("parameters", json!([parameters, &[team]].concat()))
        };

        for (new, expected) in [
            (
                edited(&old, "/paths/~1v1~1usage", Value::Null),
                "get /v1/usage: is gone",
            ),
            (
                in_create("parameters", json!([])),
                "header Idempotency-Key: is gone",
            ),
            (with_parameter(true), "query team: is now required"),
            (
                in_create("responses/201", Value::Null),
                "response 201: is gone",
            ),
            (
                in_create("requestBody", Value::Null),
                "request application/json: is gone",
            ),
            (
                in_schema("NewReservation/properties/image", Value::Null),
                ".image: is gone",
            ),
            (
                in_schema("NewReservation/properties/nodes/type", json!("string")),
                ".nodes: no longer takes \"integer\"",
            ),
            (
                in_schema("NewReservation/properties/nodes/maximum", json!(2)),
                ".nodes: has a stricter maximum",
            ),
            (
                in_schema("NewReservation/properties/efa/enum", json!(["auto"])),
                ".efa: now takes only some values",
            ),
            (
                in_schema("NewReservation/required", json!(["gpu_type", "name"])),
                ".name: is now required",
            ),
            (
                in_schema("Reservation/required", json!([])),
                ".status: may now be absent",
            ),
            (
                in_schema("Endpoint/properties/port", Value::Null),
                ".details.connection.endpoints[].port: is gone",
            ),
            (
                in_schema("Placement/properties/zone/type", json!(["string", "null"])),
                ".zone: may now be \"null\"",
            ),
            (
                in_schema("Status/enum", json!(statuses[1..])),
                ".status: lost the value \"queued\"",
            ),
            (
                in_schema(
                    "Status/enum",
                    json!([statuses, &[json!("booked")]].concat()),
                ),
                "may now be \"booked\"",
            ),
            (
                in_schema("Status/enum", Value::Null),
                ".status: may now be any value",
            ),
        ] {
            assert_reports(&breaks(&old, &new), expected);
        }
        for new in [
            edited(&old, "/paths/~1v1~1new", json!({"get": {}})),
            with_parameter(false),
            in_schema("NewReservation/properties/new", json!({"type": "string"})),
            in_schema("Reservation/properties/new", json!({"type": "string"})),
        ] {
            assert_eq!(breaks(&old, &new), [""; 0]);
        }
        Ok(())
    })
    .await
}
