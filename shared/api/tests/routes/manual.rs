//! Renders the reference pages of routes, fields, events and codes.

#[path = "../../../../tests/generated_page.rs"]
mod generated_page;

use std::fmt::Display;

use berth_core::facts::Code;
use berth_core::notification::Kind;
use serde_json::Value;
use strum::{EnumMessage, IntoEnumIterator};

use self::generated_page::{cell, check};
use crate::{Installation, ONE};

const ROUTES: &str = "\
# Routes

Every route of [the HTTP API](api.md). `GET /v1/openapi.json` returns the same as an OpenAPI
document.
";

const FIELDS: &str = "\
# Fields

Every JSON object of [the HTTP API](api.md). [Queue messages](messages.md) and job files have the
same fields, and `berth -o json` prints the same replies. To ask for GPUs, start with
[NewReservation](#newreservation) or [NewJob](#newjob). A time is written with its zone, such as
`2027-01-05T19:00:00Z`.
";

const EVENTS: &str = "\
# Events

The kinds of [notification](../users/notifications.md). Later versions may add events and fields.

| Event | When it is sent |
|---|---|
";

const EVENT_FIELDS: &str = "
A job sends `job_finished` in place of `ended`. An array sends only `job_finished` and `shortened`.
A wait or a lease that is shorter than a reminder's lead time gets no reminder.

## Fields

The SNS topic, JSON webhooks, `GET /v1/events` and `berth watch -o json` all give this object.
";

const CODES: &str = "\
# Codes

Every refusal, reason for waiting, warning and line of history has a `code` and a `message`. Match on
the code: none is ever renamed, though later versions may add more. Messages may change.
[The HTTP API](api.md#errors) adds `unauthenticated`, `no_route` and `unavailable`.

| Code | Meaning |
|---|---|
";

async fn document() -> Value {
    Installation::new().await.get(ONE, "/v1/openapi.json").await
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// An optional object is written as one of null and that object.
fn without_null(schema: &Value) -> &Value {
    let mut choices = items(&schema["oneOf"]);
    choices
        .find(|choice| choice["type"] != "null")
        .unwrap_or(schema)
}

fn type_name(schema: &Value) -> String {
    let schema = without_null(schema);
    if let Some((_, name)) = text(&schema["$ref"]).rsplit_once('/') {
        return format!("[{name}](fields.md#{})", name.to_lowercase());
    }
    let kind = items(&schema["type"]).find(|kind| *kind != "null");
    match text(kind.unwrap_or(&schema["type"])) {
        "array" => format!("list of {}", type_name(&schema["items"])),
        _ if schema["format"] == "date-time" => "time".to_owned(),
        kind => kind.to_owned(),
    }
}

fn row(name: &str, schema: &Value, is_required: bool, description: &Value) -> String {
    let description = description
        .as_str()
        .unwrap_or(text(&without_null(schema)["description"]));
    let required = if is_required { ", required" } else { "" };
    format!(
        "| `{name}` | {}{required} | {} |\n",
        type_name(schema),
        cell(description)
    )
}

fn field_table(schema: &Value, is_request: bool) -> String {
    let values: Vec<_> = items(&schema["enum"])
        .map(|value| format!("`{}`", text(value)))
        .collect();
    if !values.is_empty() {
        return format!("\nOne of {}.\n", values.join(", "));
    }
    let mut table = "\n| Field | Type | Meaning |\n|---|---|---|\n".to_owned();
    for (name, field) in entries(&schema["properties"]) {
        let is_required = is_request && items(&schema["required"]).any(|required| required == name);
        table += &row(name, field, is_required, &field["description"]);
    }
    table
}

fn body(message: &Value) -> &Value {
    &message["content"]["application/json"]["schema"]
}

fn paragraph(value: &Value) -> String {
    value
        .as_str()
        .map(|text| format!("\n{text}\n"))
        .unwrap_or_default()
}

fn route(operation: &Value) -> String {
    let mut section =
        paragraph(&operation["summary"]) + &paragraph(&operation["description"]) + "\n";
    if operation["requestBody"].is_object() {
        section += &format!("- Body: {}\n", type_name(body(&operation["requestBody"])));
    }
    for (status, reply) in
        entries(&operation["responses"]).filter(|(status, _)| status.starts_with('2'))
    {
        let line = format!(
            "{status}: {} {}",
            type_name(body(reply)),
            text(&reply["description"])
        );
        section += &format!("- {}\n", cell(&line));
    }
    let rows: String = items(&operation["parameters"])
        .filter(|parameter| parameter["in"] != "header")
        .map(|parameter| {
            row(
                text(&parameter["name"]),
                &parameter["schema"],
                parameter["required"] == true,
                &parameter["description"],
            )
        })
        .collect();
    if !rows.is_empty() {
        section += &format!("\n| Parameter | Type | Meaning |\n|---|---|---|\n{rows}");
    }
    section
}

/// A row for each variant, from its doc comment.
fn variant_rows<E: IntoEnumIterator + EnumMessage + Display>() -> Vec<String> {
    let row = |variant: E| {
        let meaning = variant.get_documentation().unwrap_or_default();
        assert!(!meaning.is_empty(), "{variant} needs a doc comment");
        format!("| `{variant}` | {} |\n", cell(meaning))
    };
    E::iter().map(row).collect()
}

#[tokio::test]
async fn reference_page_of_routes_is_current() {
    let mut page = ROUTES.to_owned();
    for (path, methods) in entries(&document().await["paths"]) {
        for (method, operation) in entries(methods) {
            page += &format!(
                "\n## {} {path}\n{}",
                method.to_uppercase(),
                route(operation)
            );
        }
    }
    check("routes.md", &page);
}

#[tokio::test]
async fn reference_page_of_fields_is_current() {
    let document = document().await;
    let requests: Vec<_> = entries(&document["paths"])
        .map(|(_, methods)| without_null(body(&methods["post"]["requestBody"])))
        .filter_map(|schema| text(&schema["$ref"]).rsplit('/').next())
        .collect();
    let mut page = FIELDS.to_owned();
    for (heading, is_request) in [("Requests", true), ("Replies", false)] {
        page += &format!("\n## {heading}\n");
        for (name, schema) in entries(&document["components"]["schemas"]) {
            if requests.contains(&name.as_str()) == is_request {
                page += &format!("\n### {name}\n{}", paragraph(&schema["description"]));
                page += &field_table(schema, is_request);
            }
        }
    }
    check("fields.md", &page);
}

#[tokio::test]
async fn reference_page_of_events_is_current() {
    let kinds = variant_rows::<Kind>().concat();
    let fields = field_table(
        &document().await["components"]["schemas"]["Notification"],
        false,
    );
    check(
        "events.md",
        &format!("{EVENTS}{kinds}{EVENT_FIELDS}{fields}"),
    );
}

#[test]
fn reference_page_of_codes_is_current() {
    let mut rows = variant_rows::<Code>();
    rows.sort();
    check("codes.md", &format!("{CODES}{}", rows.concat()));
}
