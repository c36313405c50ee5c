//! A job's file. It has the fields of the queue's message, and the API judges them.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use berth_api::job::NewJob;
use berth_core::request::Body;
use serde_json::{Map, Value, json};

use crate::files;

pub fn read(path: &Path) -> Result<Map<String, Value>> {
    files::read(path, 1, |bytes| {
        let messages = berth_input::messages(bytes)?;
        let [message] = &messages[..] else {
            bail!(
                "it has {} jobs. Give each its own file, or use an array.",
                messages.len()
            );
        };
        // Once it is a map, a repeated key would go unnoticed.
        Body::parse(&message.body)
            .and_then(Body::check_shape)
            .map_err(|refusal| anyhow::anyhow!(refusal.note().message))?;
        let fields: Map<String, Value> = serde_json::from_str(&message.body)?;
        ensure!(
            !fields.contains_key("folder_id"),
            "the command uploads the folder itself. Take folder_id out of the file."
        );
        Ok(fields)
    })
}

/// A flag replaces the file's field. Variables, labels and keys are added to the file's.
pub(super) fn overruled(mut file: Map<String, Value>, flags: &NewJob) -> Map<String, Value> {
    let Value::Object(flags) = json!(flags) else {
        return file;
    };
    if flags.get("gpu_type").is_some_and(|gpu_type| gpu_type != "") {
        file.remove("gpu_count");
    }
    for (name, value) in flags {
        if [json!(""), json!([]), json!({})].contains(&value) {
            continue;
        }
        match (file.get_mut(&name), value) {
            (Some(Value::Object(given)), Value::Object(more)) => given.extend(more),
            (Some(given), Value::Array(more)) if name == "ssh_public_keys" => {
                *given = json!([as_list(given), &more].concat())
            }
            (_, value) => drop(file.insert(name, value)),
        }
    }
    file
}

/// One value stands for a list of one.
pub(super) fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_overrule_the_file_and_add_to_its_variables_and_keys() {
        let file = json!({
            "gpu_type": "h100", "gpu_count": 8, "nodes": 2, "command": "train", "results": "out",
            "env": {"A": "1", "B": "1"}, "ssh_public_keys": "theirs",
        });
        let mut flags = NewJob::default();
        flags.hosts.gpu_type = "l4".into();
        flags.hosts.nodes = Some(1);
        flags.hosts.env = [("B".into(), "2".into())].into();
        flags.hosts.ssh_public_keys = vec!["own".into()];
        assert_eq!(
            json!(overruled(file.as_object().unwrap().clone(), &flags)),
            json!({
                "gpu_type": "l4", "nodes": 1, "command": "train", "results": "out",
                "env": {"A": "1", "B": "2"}, "ssh_public_keys": ["theirs", "own"],
            })
        );
    }
}
