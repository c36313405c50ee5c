//! A message's body, read into a command.

mod disks;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::catalogue::{is_image_reference, is_label_key, is_label_value};
use crate::disk::request::{DiskRequest, checked_name};
use crate::efa::EfaMode;
use crate::fields::{Field, Fields};
use crate::keys::{self, Keys};
use crate::note::{Code, Note};
use crate::text::{first_few, quoted};
pub use crate::variables::is_shell_state;
use crate::{host, json, variables};

/// SQS's own limit.
pub const LARGEST_MESSAGE: usize = 1 << 20;
const MOST_NODE_LABELS: usize = 32;
const LONGEST_ID: usize = 63;
/// For a request that names none.
pub const DEFAULT_LEASE: SignedDuration = SignedDuration::from_hours(8);

/// A message of a known kind. What it asks may still be invalid.
#[derive(Clone, Debug)]
pub struct Message {
    pub user_id: Option<String>,
    pub command: Command,
}

/// What a message asks for.
#[derive(Clone, Debug)]
pub enum Command {
    /// `id` and `name` are read on their own, so that a refusal can be filed under them.
    Reserve {
        id: Option<String>,
        name: Option<String>,
        request: Result<Box<Request>, Note>,
    },
    /// `target` is a reservation's id, or the start of one.
    Amend {
        target: String,
        amendment: Result<Amendment, Note>,
    },
    Disk(Result<DiskRequest, Note>),
}

/// A request for hosts, as the user wrote it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Request {
    pub gpu_type: String,
    pub gpu_count: Option<u32>,
    pub nodes: u32,
    pub lease: SignedDuration,
    pub efa: EfaMode,
    pub logins: Logins,
    pub image: Option<String>,
    pub env: BTreeMap<String, String>,
    pub node_labels: BTreeMap<String, String>,
    pub disk_name: Option<String>,
    #[serde(skip)]
    pub warnings: Vec<Note>,
}

/// Who may log in. At least one part is given.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Logins {
    pub keys: Keys,
    pub github_user: Option<String>,
}

/// A change to a reservation.
#[derive(Clone, Debug)]
pub enum Amendment {
    Cancel,
    Extend { by: SignedDuration, force: bool },
    AddUser(Logins),
}

impl Message {
    /// Reads a body. An error means that there is no record on which a refusal could be written.
    pub fn parse(body: &str) -> Result<Self, Note> {
        Self::parse_with(body, &[])
    }

    /// The same for another program's message, in which unknown fields earn only a warning.
    pub fn parse_leniently(body: &str) -> Result<Self, Note> {
        Self::from_text(body, &[], true)
    }

    /// The same, for a body of which some fields are settled already, as by a URL.
    pub fn parse_with(body: &str, settled: &[(&str, &str)]) -> Result<Self, Note> {
        Self::from_text(body, settled, false)
    }

    fn from_text(body: &str, settled: &[(&str, &str)], is_lenient: bool) -> Result<Self, Note> {
        if body.len() > LARGEST_MESSAGE {
            return Err(Code::OverLimit.says("The message is over 1 MiB, which is all that SQS carries. Send less."));
        }
        let body = body.trim_start_matches('\u{feff}');
        let mut object = match serde_json::from_str(body) {
            Ok(Value::Object(object)) => object,
            Ok(_) => return Err(Code::InvalidRequest.says("The message is not a JSON object. Send one at a time.")),
            Err(error) => return Err(Code::InvalidRequest.says(format!("The message is not JSON: {error}."))),
        };
        for &(name, value) in settled {
            if object.insert(name.to_owned(), value.into()).is_some_and(|given| given != value) {
                return Err(
                    Code::InvalidRequest.says(format!("{name} can only be {} here. Leave it out.", quoted(value)))
                );
            }
        }
        let shape = json::check_shape(body)
            .map_err(|error| Code::InvalidRequest.says(format!("In the message, {error}. Remove the extra part.")));
        Self::read(object, shape, is_lenient)
    }

    fn read(object: Map<String, Value>, shape: Result<(), Note>, is_lenient: bool) -> Result<Self, Note> {
        let mut fields = Fields::new(object);
        let kind = fields.read(&["type", "action"], Field::word)?.map(|kind| kind.to_lowercase());
        let user_id = fields.read(&["user_id"], Field::word).map(unless_empty);
        let id = fields.read(&["reservation_id"], Field::word);
        let sound = shape.and(user_id.clone().map(drop));
        let read_amendment = match kind.as_deref() {
            None | Some("reservation") => None,
            Some("cancellation") => Some(cancellation as fn(&mut Fields) -> _),
            Some("extend") => Some(extension as _),
            Some("add_user") => Some((|fields: &mut Fields| logins(fields).map(Amendment::AddUser)) as _),
            Some(kind) if disks::KINDS.contains(&kind) => {
                let request = disks::read(kind, &mut fields);
                let request = sound.and(unknown_fields(&fields, is_lenient)).and(request);
                return Ok(Self { user_id: user_id.unwrap_or_default(), command: Command::Disk(request) });
            }
            Some(unknown) => return Err(unknown_kind(unknown)),
        };
        let command = match read_amendment {
            None => {
                let id = id.and_then(|id| id.map(checked_id).transpose());
                let name = fields.read(&["name"], Field::word).map(unless_empty);
                let sound = sound.and(id.clone().map(drop)).and(name.clone().map(drop));
                let request = sound.and_then(|()| request(&mut fields, is_lenient)).map(Box::new);
                Command::Reserve { id: id.unwrap_or_default(), name: name.unwrap_or_default(), request }
            }
            Some(read) => {
                let target = id?.ok_or_else(|| missing("reservation_id", "the reservation's id, or its start"))?;
                let amendment = sound.and_then(|()| {
                    let amendment = read(&mut fields);
                    unknown_fields(&fields, is_lenient).and(amendment)
                });
                Command::Amend { target: checked_target(target)?, amendment }
            }
        };
        Ok(Self { user_id: user_id.unwrap_or_default(), command })
    }
}

/// Every field is taken before any fault is raised: a misspelt name explains a missing field best.
fn request(fields: &mut Fields, is_lenient: bool) -> Result<Request, Note> {
    // A script's unset variable often arrives as null, and would cost its user GPUs or hours in silence.
    let nulls = ["gpu_count", "nodes", "duration_hours"].into_iter().filter(|name| fields.is_null(name));
    let mut warnings: Vec<_> =
        nulls.map(|name| Code::IgnoredField.says(format!("{name} is null, so it has its default."))).collect();
    let gpu_type = fields.read(&["gpu_type"], Field::word);
    let gpu_count = fields.read(&["gpu_count"], Field::count);
    let nodes = fields.read(&["nodes"], Field::count);
    let lease = fields.read(&["duration_hours"], Field::hours);
    let efa = fields.read(&["efa"], efa_mode);
    let logins = logins(fields);
    let image = fields.read(&["image", "dockerimage"], image);
    let env = fields.read(&["env"], Field::pairs).map(Option::unwrap_or_default);
    let node_labels = fields.read(&["node_labels"], node_labels);
    let disk_name = fields.read(&["disk_name"], Field::word);
    warnings.extend(unknown_fields(fields, is_lenient)?);
    warnings.extend(logins.as_ref().ok().and_then(|logins| keys::warning(&logins.keys)));
    Ok(Request {
        gpu_type: gpu_type?.ok_or_else(|| missing("gpu_type", "a model such as \"h100\""))?,
        gpu_count: gpu_count?,
        nodes: nodes?.unwrap_or(1),
        lease: lease?.unwrap_or(DEFAULT_LEASE),
        efa: efa?.unwrap_or_default(),
        logins: logins?,
        image: image?,
        env: env.and_then(|env| variables::check(&env).map(|()| env))?,
        node_labels: node_labels?.unwrap_or_default(),
        disk_name: unless_empty(disk_name?).map(checked_name).transpose()?,
        warnings,
    })
}

fn cancellation(_: &mut Fields) -> Result<Amendment, Note> {
    Ok(Amendment::Cancel)
}

fn extension(fields: &mut Fields) -> Result<Amendment, Note> {
    let by = fields.read(&["extension_hours"], Field::hours);
    let force = fields.read(&["force"], Field::flag);
    let by = by?.ok_or_else(|| missing("extension_hours", "the hours to add"))?;
    Ok(Amendment::Extend { by, force: force?.unwrap_or_default() })
}

fn logins(fields: &mut Fields) -> Result<Logins, Note> {
    let keys = fields.read(&["ssh_public_keys"], Field::texts);
    let github_user = unless_empty(fields.read(&["github_user"], Field::word)?);
    let keys = keys::parse(&keys?.unwrap_or_default())?;
    let is_login = |name: &str| name.len() <= 39 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    match &github_user {
        None if keys.is_empty() => {
            Err(Code::NoKeys.says("Nobody could log in. Give ssh_public_keys, github_user or both."))
        }
        Some(name) if !is_login(name) => Err(Code::InvalidRequest
            .says(format!("github_user {} is not a GitHub login. Give the bare name, without @.", quoted(name)))),
        None => keys::check_any_usable(&keys).map(|()| Logins { keys, github_user }),
        Some(_) => Ok(Logins { keys, github_user }),
    }
}

fn efa_mode(field: Field) -> Result<EfaMode, Note> {
    match field.value.as_str().map(|mode| mode.trim().to_lowercase()).as_deref() {
        Some("auto") => Ok(EfaMode::Auto),
        Some("required") => Ok(EfaMode::Required),
        Some("off") => Ok(EfaMode::Off),
        // Many YAML tools turn `off` into false on the way.
        None if field.value == false => Ok(EfaMode::Off),
        _ => Err(field.must_be("\"auto\", \"required\" or \"off\"")),
    }
}

fn image(field: Field) -> Result<String, Note> {
    let is_reference = |text: &&str| {
        text.len() <= 512
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !text.contains("://")
            && is_image_reference(text)
    };
    let reference = field.value.as_str().map(str::trim).filter(is_reference);
    reference.map(str::to_owned).ok_or_else(|| field.must_be("an image's reference, such as \"team/train:1.2\""))
}

fn node_labels(field: Field) -> Result<BTreeMap<String, String>, Note> {
    let labels = field.pairs()?;
    if labels.len() > MOST_NODE_LABELS {
        return Err(Code::OverLimit.says(format!("node_labels holds at most {MOST_NODE_LABELS} labels. Give fewer.")));
    }
    for (key, value) in &labels {
        let fault = if !is_label_key(key) {
            "is not a Kubernetes label key. Give up to 63 letters, digits and -_., after an optional prefix such as \
             example.com/."
        } else if !(value.is_empty() || is_label_value(value)) {
            "is not a Kubernetes label. A value has up to 63 letters, digits and -_."
        } else if !host::keeps_label(key) {
            "is a beta, feature-discovery or timestamp label, which berth does not keep. Use another."
        } else {
            continue;
        };
        return Err(Code::InvalidRequest.says(format!("node_labels {} {fault}", quoted(key))));
    }
    Ok(labels)
}

/// Ignoring `gpus: 8` would hand out one GPU.
fn unknown_fields(fields: &Fields, is_lenient: bool) -> Result<Option<Note>, Note> {
    let Some((name, meant)) = fields.unknown().next() else { return Ok(None) };
    if !is_lenient {
        return Err(Code::UnknownField.says(format!("{} is not a field. Did you mean {meant}?", quoted(name))));
    }
    let names = first_few(fields.unknown_names().map(quoted), ", ");
    Ok(Some(Code::IgnoredField.says(format!("berth does not know these fields, and ignored them: {names}."))))
}

fn checked_id(id: String) -> Result<String, Note> {
    if is_label_value(&id) {
        return Ok(id);
    }
    Err(Code::InvalidRequest.says(format!(
        "reservation_id {} must be 1 to {LONGEST_ID} letters, digits and -_. with a letter or digit at each end. \
         Use a UUID, or leave it out.",
        quoted(&id)
    )))
}

/// The start of a UUID may end in a hyphen, which a whole id may not.
pub fn checked_target(target: String) -> Result<String, Note> {
    if target.len() <= LONGEST_ID && is_label_value(target.trim_end_matches('-')) {
        return Ok(target);
    }
    checked_id(target)
}

fn unless_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn missing(field: &str, what: &str) -> Note {
    Code::InvalidRequest.says(format!("{field} is missing. Give {what}."))
}

fn unknown_kind(kind: &str) -> Note {
    Code::UnknownKind.says(format!(
        "{} is not a kind of message. type is reservation, cancellation, extend, add_user, {}; \
         the hardware goes in gpu_type.",
        quoted(kind),
        disks::KINDS.join(", ")
    ))
}

#[cfg(test)]
mod tests;
