//! The rows that the client reads, derived from berth's state. Every user can read them all, so
//! they hold no key or variable.

use berth_core::availability::Offer;
use berth_core::disk::{Disk, State};
use berth_core::planner::{Outcome, Wait};
use berth_core::reservation::{Endpoint, HistoryItem, Record, Status};
use berth_core::resources::Resources;
use berth_core::settings::Settings;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use crate::group::{ErrorAttribute, GroupState, Node};
use crate::proxy;

/// How long a row shows the refusal of a change. The client polls every three seconds at most.
pub const ERROR_LIFETIME: SignedDuration = SignedDuration::from_secs(7);

/// The only names that the client can ask for, less two that are other names for `t4` and
/// `cpu-x86`.
const TYPES: [&str; 17] = [
    "t4",
    "l4",
    "a10g",
    "rtxpro6000",
    "a100",
    "h100",
    "h200",
    "b200",
    "b300",
    "cpu-arm",
    "cpu-x86",
    "h100-mig-1g",
    "h100-mig-2g",
    "h100-mig-3g",
    "b200-mig-1g",
    "b200-mig-2g",
    "b200-mig-3g",
];

/// An item, in which a null stands for an attribute that is left out: the client cannot read a
/// stored NULL.
pub type Row = Map<String, Value>;

/// All that the rows of one reservation follow from.
pub struct Reservation<'a> {
    pub record_id: &'a str,
    pub group: &'a GroupState,
    /// Absent while the group gathers.
    pub record: Option<&'a Record>,
    pub wait: Option<&'a Wait>,
    pub has_proxy: bool,
    pub now: Timestamp,
}

fn object(value: Value) -> Row {
    match value {
        Value::Object(row) => row,
        _ => Row::new(),
    }
}

/// The one form that all of the client's code can read.
fn time(at: Timestamp) -> String {
    format!("{}+00:00", at.strftime("%FT%T%.6f"))
}

/// The client takes square brackets for markup, and crashes on some.
fn shown(text: &str) -> String {
    berth_core::text::printable(text)
        .replace('[', "(")
        .replace(']', ")")
}

impl Reservation<'_> {
    /// One for each node whose message has come.
    pub fn rows(&self, settings: &Settings) -> Vec<Row> {
        let group = self.group;
        let row = |(&index, node): (&u32, &Node)| {
            let mut row = object(json!({
                "reservation_id": node.id,
                "user_id": group.user_id,
                "status": "pending",
                "name": node.name.as_deref().map(shown),
                // It is an index's key, and DynamoDB refuses one of over 1,024 bytes.
                "gpu_type": berth_core::text::shortened(&shown(&node.gpu_type), 200),
                "gpu_count": node.gpu_count,
                "source_command": node.source_command.as_deref().map(shown),
                "created_at": time(group.first_at),
                "secondary_users": group.secondary_users,
            }));
            if group.total > 1 {
                let membership = json!({
                    "is_multinode": true,
                    "master_reservation_id": self.record_id,
                    "node_index": index,
                });
                row.extend(object(membership));
            }
            let is_fresh = |at: &Timestamp| self.now.duration_since(*at) < ERROR_LIFETIME;
            let errors = group.errors.iter().filter(|(_, (at, _))| is_fresh(at));
            row.extend(
                errors.map(|(attribute, (_, message))| (attribute.clone(), shown(message).into())),
            );
            if let Some(record) = self.record {
                row.extend(self.progress(record, index, settings));
                row.extend(self.ssh_fields(record, index, &node.id).unwrap_or_default());
            }
            row
        };
        group.nodes.iter().map(row).collect()
    }

    fn progress(&self, record: &Record, index: u32, settings: &Settings) -> Row {
        let Record {
            summary,
            reason,
            history,
            ..
        } = record;
        let allocation = summary
            .allocation()
            .filter(|_| summary.status() == Status::Preparing);
        let step = allocation
            .and_then(|allocation| allocation.progress.as_ref())
            .map(ToString::to_string);
        let latest = history.last().map(|event| event.note.message.clone());
        let detail = self
            .wait
            .map(|wait| wait.reason.to_string())
            .or(step)
            .or(latest);
        let jupyter = self
            .group
            .errors
            .get(ErrorAttribute::Jupyter.as_ref())
            .map(|(_, message)| message.as_str());
        let warnings: Vec<_> = record
            .warnings()
            .map(|note| note.message.as_str())
            .chain(jupyter)
            .collect();
        // The client reports an extension as done when `expires_at` changes. An extension that
        // another node's has covered adds no time, so each such one adds a microsecond instead.
        let covered = self
            .group
            .extensions
            .iter()
            .filter(|one| one.node == index && one.added.is_zero())
            .count();
        let minutes =
            |start: Timestamp| (start.duration_since(self.now).as_secs().max(0) + 59) / 60;
        let failure = reason
            .as_ref()
            .filter(|_| summary.status() != Status::Expired);
        let expires_at = summary
            .expires_at()
            .map(|end| end + SignedDuration::from_micros(covered as i64));
        let forgotten_at = summary
            .ended_at()
            .map(|end| end + settings.limits.keep_records);
        let event = |event: &HistoryItem| {
            json!({
                "timestamp": time(event.at),
                "message": shown(&event.note.message),
            })
        };
        object(json!({
            "status": summary.status().to_string(),
            "duration_hours": summary.resources.lease.as_secs_f64() / 3600.0,
            "current_detailed_status": detail.as_deref().map(shown),
            "status_history": history.iter().map(event).collect::<Vec<_>>(),
            "queue_position": self.wait.map(|wait| wait.position),
            "estimated_wait_minutes": self.wait.and_then(|wait| wait.estimated_start).map(minutes),
            "failure_reason": failure.map(|note| shown(&note.message)),
            "warning": (!warnings.is_empty()).then(|| shown(&warnings.join(" "))),
            "launched_at": summary.started_at().map(time),
            "expires_at": expires_at.map(time),
            "reservation_ended": summary.ended_at().map(time),
            "disk_name": summary.resources.disk.as_ref().filter(|_| index == 0),
            "instance_type": summary.seats().get(index as usize).map(|seat| &seat.instance_type),
            "expires": forgotten_at.map(Timestamp::as_second),
        }))
    }

    /// The client hands `ssh_command` to the user's shell, so only what has been checked here goes
    /// into it.
    fn ssh_fields(&self, record: &Record, index: u32, node_id: &str) -> Option<Row> {
        let connection = record.connection.as_ref()?;
        let endpoint @ Endpoint { address, port } = connection.endpoints.get(index as usize)?;
        let key = connection
            .host_key
            .split(' ')
            .take(2)
            .collect::<Vec<_>>()
            .join(" ");
        let is_of = |text: &str, marks: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !is_of(address, ".:-") || !is_of(&key, " +/=-") {
            return None;
        }
        let pinned = format!(
            "-o StrictHostKeyChecking=yes -o HostKeyAlias=berth -o UserKnownHostsFile=/dev/null \
             -o 'KnownHostsCommand=/usr/bin/env echo berth {key}'"
        );
        Some(object(json!({
            "ssh_command": format!("ssh {pinned} -p {port} dev@{address}"),
            "pod_name": format!("gpu-dev-{}", node_id.get(..8).unwrap_or(node_id)),
            "node_ip": address,
            "fqdn": proxy::host_name(endpoint).filter(|_| self.has_proxy),
        })))
    }
}

/// A disk's row. One that is gone is shown as deleted long ago, which the client hides, so no row
/// is ever removed.
pub fn disk(disk: &Disk) -> Row {
    let erased_at = match disk.state {
        State::Kept => None,
        State::Deleted { until } => Some(until),
        State::Erasing | State::Gone => Some(disk.created_at),
    };
    // A role's session name comes from AWS. Other owners have only the user_id that they sent.
    let user_id = disk
        .owner
        .split_once(':')
        .map_or(&*disk.user_id, |(_, name)| name);
    object(json!({
        "user_id": user_id,
        "disk_name": disk.name,
        "size_gb": disk.volume.size_gib,
        "created_at": time(disk.created_at),
        "last_used": disk.last_used_at.map(time),
        // The client refuses to clone a disk that has none.
        "snapshot_count": u8::from(disk.volume.has_data),
        "is_backing_up": disk.is_copying(),
        "in_use": disk.holder.is_some(),
        "attached_to_reservation": disk.holder,
        "reservation_id": disk.holder,
        "is_deleted": erased_at.is_some(),
        "delete_date": erased_at.map(|at| at.strftime("%F").to_string()),
    }))
}

/// An offer's row, if the client has a name for it.
pub fn availability(
    Offer {
        kind,
        total,
        free,
        sizes,
        ..
    }: &Offer,
    settings: &Settings,
) -> Option<Row> {
    let name = kind
        .name
        .split('.')
        .next()
        .filter(|name| TYPES.contains(name))?;
    if let Some((_, size)) = name.split_once("-mig-") {
        let means_it = |row| {
            settings
                .catalogue
                .mig_profile(row, size)
                .is_some_and(|profile| kind.name.ends_with(profile))
        };
        settings
            .catalogue
            .rows_for(kind)
            .any(means_it)
            .then_some(())?;
    }
    let per_host = sizes
        .iter()
        .map(|(resources, _)| resources.gpu_count)
        .max()
        .unwrap_or_default();
    let startable = || {
        sizes
            .iter()
            .filter(|(_, outcome)| matches!(outcome, Outcome::Start(_)))
            .map(|(resources, _)| resources)
    };
    let start = |(resources, outcome): &(Resources, Outcome)| match outcome {
        Outcome::Wait(Wait {
            estimated_start: Some(at),
            ..
        }) => Some((
            (resources.gpu_count * resources.nodes).to_string(),
            json!(at.as_second()),
        )),
        _ => None,
    };
    let startable_sizes = startable().map(|resources| resources.gpu_count.max(1) * resources.nodes);
    let whole_hosts = startable()
        .filter(|resources| resources.gpu_count == per_host)
        .map(|resources| resources.nodes);
    Some(object(json!({
        "gpu_type": name,
        "total_gpus": total,
        "available_gpus": free,
        "max_reservable": startable_sizes.max().unwrap_or_default(),
        "full_nodes_available": whole_hosts.max().unwrap_or_default(),
        "gpus_per_instance": per_host,
        "size_etas": sizes.iter().filter_map(start).collect::<Row>(),
    })))
}
