//! Reads the client's messages, in both its command's and its SDK's spelling, as berth's commands.

use berth_core::facts::Refusal;
use berth_core::ids::ReservationId;
use berth_core::names::is_label_value;
use berth_core::request::{Body, Command, Target};
use serde_json::{Map, Value};

use crate::explain::{ClientRefusal, ClientWarning, MissingFeature};
use crate::group::{Membership, Node, NodeRequest};

type Fields = Map<String, Value>;

const MOST_NODES: u32 = 128;
/// Well above any valid request, and well below DynamoDB's largest item.
const LARGEST_REQUEST_KIB: usize = 200;
/// These describe the message or the client, and ask for nothing. `spot` allows a spot host, and
/// does not demand one.
const IGNORED_FIELDS: [&str; 10] = [
    "version",
    "created_at",
    "requested_at",
    "status",
    "operation_id",
    "delete_date",
    "total_gpu_count",
    "trace_cli_start",
    "fast_cache",
    "spot",
];
/// The client's name for a field of a change, and berth's.
const RENAMED_FIELDS: [(&str, &str); 3] = [
    ("extend_hours", "extension_hours"),
    ("github_username", "github_user"),
    ("target_disk", "disk_name"),
];

pub(crate) struct ClientMessage {
    pub user_id: Option<String>,
    pub command: ClientCommand,
}

pub(crate) enum ClientCommand {
    Reserve(Box<NodeRequest>),
    /// A change to a reservation or a disk. Its target may be one node of a group.
    Change(Result<Command, Refusal>),
    EnableJupyter(Result<Target, Refusal>),
    /// It asks for what is always so: no Jupyter, or no lock on a disk.
    Nothing,
}

/// Returns `None` unless the message has a `version`, as all of the client's do. `fallback_id` is
/// for a request without a valid id.
pub(crate) fn read(body: &str, fallback_id: ReservationId) -> Option<ClientMessage> {
    let mut fields: Fields = serde_json::from_str(body.trim_start_matches('\u{feff}')).ok()?;
    fields.get("version").filter(|version| !version.is_null())?;
    fields.retain(|name, _| !IGNORED_FIELDS.contains(&name.as_str()));
    let user_id = text(&fields, "user_id");
    let kind = text(&fields, "type").or_else(|| text(&fields, "action"));
    let command = match kind.as_deref() {
        None | Some("reservation") => {
            ClientCommand::Reserve(Box::new(node_request(fields, fallback_id)))
        }
        Some("enable_jupyter") => ClientCommand::EnableJupyter(Target::parse(
            &text(&fields, "reservation_id").unwrap_or_default(),
        )),
        Some("disable_jupyter" | "clear_disk_lock") => ClientCommand::Nothing,
        Some(kind) => ClientCommand::Change(change(kind, fields)),
    };
    Some(ClientMessage { user_id, command })
}

fn text(fields: &Fields, name: &str) -> Option<String> {
    let text = fields.get(name)?.as_str()?.trim();
    (!text.is_empty()).then(|| berth_core::text::shortened(text, 512))
}

fn change(kind: &str, mut fields: Fields) -> Result<Command, Refusal> {
    if kind == "extend_reservation" {
        fields.insert("action".into(), "extend".into());
    }
    for (clients, berths) in RENAMED_FIELDS {
        if let Some(value) = fields.remove(clients) {
            fields.insert(berths.into(), value);
        }
    }
    Ok(Body::lenient(fields).into_message()?.command)
}

fn node_request(mut fields: Fields, fallback_id: ReservationId) -> NodeRequest {
    let node = take_node(&mut fields, fallback_id);
    let missing_features = take_missing_features(&mut fields);
    let warnings = take_ignored_options(&mut fields);
    // A disk that is named wins, since going without it would lose work.
    let wants_default_disk = fields.remove("no_persistent_disk") == Some(false.into())
        && text(&fields, "disk_name").is_none();
    use_berths_type(&mut fields, &node);
    let membership = take_membership(&mut fields, &node);

    let refusal = if missing_features.is_empty() {
        membership.clone().and_then(|_| check(&fields)).err()
    } else {
        Some(ClientRefusal::Unsupported(missing_features).into())
    };
    if refusal.is_some() {
        fields.clear();
    }
    let membership = membership.unwrap_or_else(|_| Membership::alone(&node));
    NodeRequest {
        membership,
        node,
        fields,
        wants_default_disk,
        warnings,
        refusal,
    }
}

fn take_node(fields: &mut Fields, fallback_id: ReservationId) -> Node {
    let id = text(fields, "reservation_id").filter(|id| is_label_value(id));
    let node = Node {
        id: id.map_or(fallback_id, ReservationId::from),
        name: text(fields, "name"),
        gpu_type: text(fields, "gpu_type")
            .unwrap_or_else(|| "unknown".into())
            .to_lowercase(),
        gpu_count: fields.get("gpu_count").and_then(Value::as_u64).unwrap_or(1),
        source_command: text(fields, "source_command"),
    };
    fields.remove("source_command");
    node
}

fn use_berths_type(fields: &mut Fields, node: &Node) {
    let synonym = match node.gpu_type.as_str() {
        "t4-small" => Some("t4"),
        "cpu-spot" => Some("cpu-x86"),
        _ => None,
    };
    if let Some(gpu_type) = synonym {
        fields.insert("gpu_type".into(), gpu_type.into());
    }
    // Some of the client's commands send their default of 1 even for a CPU host.
    if node.gpu_type.starts_with("cpu-") && node.gpu_count == 1 {
        fields.remove("gpu_count");
    }
}

fn take_missing_features(fields: &mut Fields) -> Vec<MissingFeature> {
    let options = [
        ("dockerfile", MissingFeature::Dockerfile),
        ("jupyter_enabled", MissingFeature::Jupyter),
        ("ref", MissingFeature::Checkout),
        ("preserve_entrypoint", MissingFeature::Entrypoint),
    ];
    options
        .into_iter()
        .filter_map(|(name, feature)| take_option(fields, name).then_some(feature))
        .collect()
}

fn take_ignored_options(fields: &mut Fields) -> Vec<ClientWarning> {
    let options = [
        ("recreate_env", ClientWarning::RecreateEnvIgnored),
        ("trace", ClientWarning::TraceIgnored),
    ];
    options
        .into_iter()
        .filter_map(|(name, warning)| take_option(fields, name).then_some(warning))
        .collect()
}

/// Removes an option, and says whether it was turned on.
fn take_option(fields: &mut Fields, name: &str) -> bool {
    match fields.remove(name) {
        None | Some(Value::Null | Value::Bool(false)) => false,
        Some(Value::String(text)) => {
            !["", "none", "off", "false", "no", "skip"].contains(&&*text.to_lowercase())
        }
        Some(_) => true,
    }
}

/// Reads the node's place in its group, and turns the fields into the whole group's request.
fn take_membership(fields: &mut Fields, node: &Node) -> Result<Membership, Refusal> {
    let [is_multinode, group_id, index, total] = [
        "is_multinode",
        "master_reservation_id",
        "node_index",
        "total_nodes",
    ]
    .map(|name| fields.remove(name).unwrap_or_default());
    if is_multinode != true {
        return Ok(Membership::alone(node));
    }
    let number = |value: Value| u32::try_from(value.as_u64()?).ok();
    match (
        group_id.as_str().filter(|id| is_label_value(id)),
        number(index),
        number(total),
    ) {
        (Some(group_id), Some(index), Some(total @ ..=MOST_NODES)) if index < total => {
            let name = node
                .name
                .as_deref()
                .map(|name| name.rsplit_once(" - Node ").map_or(name, |(base, _)| base));
            fields.insert("reservation_id".into(), group_id.into());
            fields.insert("nodes".into(), total.into());
            fields.insert("name".into(), name.into());
            Ok(Membership {
                record_id: group_id.into(),
                index,
                total,
            })
        }
        _ => Err(ClientRefusal::BadGroupFields {
            most_nodes: MOST_NODES,
        }
        .into()),
    }
}

/// Only a valid request is stored while its group gathers.
fn check(fields: &Fields) -> Result<(), Refusal> {
    Body::lenient(fields.clone())
        .into_reserve()
        .command
        .request?;
    let stored_bytes = Value::from(fields.clone()).to_string().len();
    if stored_bytes > LARGEST_REQUEST_KIB << 10 {
        return Err(ClientRefusal::TooLarge {
            most_kib: LARGEST_REQUEST_KIB,
        }
        .into());
    }
    Ok(())
}
