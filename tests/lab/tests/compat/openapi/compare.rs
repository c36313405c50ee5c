//! The changes to an OpenAPI document that would break a client of the old one.

use serde_json::Value;

use crate::json::{items, loosens, members};

const LIMITS: [&str; 10] = [
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "maxProperties",
];

/// A request may accept more than it did. A response may gain fields, but its old fields may not
/// gain values.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

/// Each break as `PLACE: WHAT HAPPENED`.
pub fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut comparison = Comparison {
        old,
        new,
        breaks: Vec::new(),
    };
    for (path, methods) in members(&old["paths"]) {
        for (method, operation) in members(methods) {
            comparison.operation(
                &format!("{method} {path}"),
                operation,
                &new["paths"][path][method],
            );
        }
    }
    comparison.breaks
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    breaks: Vec<String>,
}

impl Comparison<'_> {
    fn report(&mut self, place: &str, what: &str) {
        self.breaks.push(format!("{place}: {what}"));
    }

    fn operation(&mut self, place: &str, old: &Value, new: &Value) {
        if new.is_null() {
            return self.report(place, "is gone");
        }
        self.parameters(place, items(&old["parameters"]), items(&new["parameters"]));

        let request = format!("{place} request");
        if new["requestBody"]["required"] == true && old["requestBody"]["required"] != true {
            self.report(&request, "is now required");
        }
        self.body(
            &request,
            Direction::Request,
            &old["requestBody"],
            &new["requestBody"],
        );

        for (status, old_response) in members(&old["responses"]) {
            let place = format!("{place} response {status}");
            match new["responses"].get(status) {
                Some(new_response) => {
                    self.body(&place, Direction::Response, old_response, new_response)
                }
                None => self.report(&place, "is gone"),
            }
        }
    }

    fn parameters(&mut self, place: &str, old: &[Value], new: &[Value]) {
        let name = |parameter: &Value| {
            format!("{place} {} {}", parameter["in"], parameter["name"]).replace('"', "")
        };
        for before in old {
            match new.iter().find(|now| name(now) == name(before)) {
                Some(now) => self.schema(
                    &name(before),
                    Direction::Request,
                    &before["schema"],
                    &now["schema"],
                ),
                None => self.report(&name(before), "is gone"),
            }
        }
        for now in new.iter().filter(|now| now["required"] == true) {
            if !old
                .iter()
                .any(|before| name(before) == name(now) && before["required"] == true)
            {
                self.report(&name(now), "is now required");
            }
        }
    }

    fn body(&mut self, place: &str, direction: Direction, old: &Value, new: &Value) {
        let new = resolve(self.new, new);
        for (media_type, content) in members(&resolve(self.old, old)["content"]) {
            let place = format!("{place} {media_type}");
            match new["content"].get(media_type) {
                Some(now) => self.schema(&place, direction, &content["schema"], &now["schema"]),
                None => self.report(&place, "is gone"),
            }
        }
    }

    fn schema(&mut self, place: &str, direction: Direction, old: &Value, new: &Value) {
        let (old_types, old) = types_and_schema(self.old, old);
        let (new_types, new) = types_and_schema(self.new, new);
        match direction {
            Direction::Request => {
                for lost in old_types
                    .iter()
                    .filter(|kind| !new_types.is_empty() && !new_types.contains(kind))
                {
                    self.report(place, &format!("no longer takes {lost}"));
                }
                for limit in LIMITS
                    .into_iter()
                    .filter(|limit| !loosens(limit, &old[limit], &new[limit]))
                {
                    self.report(place, &format!("has a stricter {limit}"));
                }
            }
            Direction::Response if !old_types.is_empty() && new_types.is_empty() => {
                self.report(place, "may now be of any type");
            }
            Direction::Response => {
                for added in new_types
                    .iter()
                    .filter(|kind| !old_types.is_empty() && !old_types.contains(kind))
                {
                    self.report(place, &format!("may now be {added}"));
                }
            }
        }
        // Better a false alarm than a pass for something that was not compared.
        if ["oneOf", "anyOf", "allOf"]
            .iter()
            .any(|keyword| old.get(keyword).or(new.get(keyword)).is_some())
        {
            self.report(
                place,
                "combines schemas in a way that this test cannot compare yet",
            );
        }
        self.values(place, direction, old.get("enum"), new.get("enum"));
        self.fields(place, direction, old, new);
        for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
            if old[keyword].is_object() {
                self.schema(
                    &format!("{place}{suffix}"),
                    direction,
                    &old[keyword],
                    &new[keyword],
                );
            }
        }
    }

    fn values(
        &mut self,
        place: &str,
        direction: Direction,
        old: Option<&Value>,
        new: Option<&Value>,
    ) {
        match (old.map(items), new.map(items), direction) {
            (Some(old), Some(new), _) => {
                for lost in old.iter().filter(|value| !new.contains(value)) {
                    self.report(place, &format!("lost the value {lost}"));
                }
                for added in new
                    .iter()
                    .filter(|value| direction == Direction::Response && !old.contains(value))
                {
                    self.report(place, &format!("may now be {added}"));
                }
            }
            (None, Some(_), Direction::Request) => self.report(place, "now takes only some values"),
            (Some(_), None, Direction::Response) => self.report(place, "may now be any value"),
            _ => {}
        }
    }

    fn fields(&mut self, place: &str, direction: Direction, old: &Value, new: &Value) {
        for (name, before) in members(&old["properties"]) {
            let place = format!("{place}.{name}");
            match new["properties"].get(name) {
                Some(now) => self.schema(&place, direction, before, now),
                None => self.report(&place, "is gone"),
            }
        }
        let (stricter, looser, what) = match direction {
            Direction::Request => (new, old, "is now required"),
            Direction::Response => (old, new, "may now be absent"),
        };
        for name in items(&stricter["required"])
            .iter()
            .filter(|name| !items(&looser["required"]).contains(name))
        {
            self.report(&format!("{place}.{}", name.as_str().unwrap()), what);
        }
    }
}

fn resolve<'a>(document: &'a Value, value: &'a Value) -> &'a Value {
    match value["$ref"].as_str() {
        Some(reference) => resolve(
            document,
            document.pointer(reference.trim_start_matches('#')).unwrap(),
        ),
        None => value,
    }
}

/// A schema's types, and the schema itself. For an optional object, which is `oneOf` null and it,
/// that is the object's.
fn types_and_schema<'a>(document: &'a Value, schema: &'a Value) -> (Vec<Value>, &'a Value) {
    let schema = resolve(document, schema);
    match items(&schema["oneOf"]) {
        [null, inner] | [inner, null] if null["type"] == "null" => {
            let (mut types, inner) = types_and_schema(document, inner);
            types.push("null".into());
            (types, inner)
        }
        _ if schema["type"].is_string() => (vec![schema["type"].clone()], schema),
        _ => (items(&schema["type"]).to_vec(), schema),
    }
}
