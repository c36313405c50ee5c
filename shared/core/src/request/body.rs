//! A message's body: a JSON object whose fields have yet to be read.
//!
//! Every reader takes all its fields before it raises a fault, because a misspelt name explains a
//! missing field best.

use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::command::{Amend, Amendment, Command, Message, Reserve, Target, checked_id};
use super::disks::{self, DiskAction};
use super::fields::{Field, Fields, UnknownFields};
use super::job::{self, CancelJob, SubmitJob};
use super::keys::Logins;
use super::reserve::Login;
use super::{json, reserve};
use crate::disk::request::DiskRequest;
use crate::facts::{KeyError, MessageError, Refusal, RequiredField};

/// SQS's own limit.
pub const LARGEST_MESSAGE: usize = 1 << 20;
const USUAL_NOTICE: SignedDuration = SignedDuration::from_mins(30);
const KIND: &[&str] = &["type", "action"];
const RESERVATION: &str = "reservation";
const JOB: &str = "job";
const JOB_CANCELLATION: &str = "job_cancellation";

/// The kinds of message that change a reservation, by their `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum AmendmentKind {
    #[strum(to_string = "cancellation", serialize = "cancel")]
    Cancel,
    #[strum(serialize = "extend")]
    Extend,
    #[strum(serialize = "add_user")]
    AddUser,
    #[strum(serialize = "promote")]
    Promote,
    #[strum(serialize = "remove_user")]
    RemoveUser,
    #[strum(serialize = "replace")]
    Replace,
    #[strum(serialize = "keep")]
    Keep,
    #[strum(serialize = "shorten")]
    Shorten,
}

/// An `Err` from any of these methods means that there is no record on which a refusal could be
/// written.
pub struct Body {
    fields: Fields,
    /// The first fault that makes the command invalid but leaves its id readable, such as a
    /// repeated key.
    validity: Result<(), Refusal>,
}

impl Body {
    /// One of berth's own messages, in which an unknown field is an error.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        if text.len() > LARGEST_MESSAGE {
            return Err(MessageError::TooLarge.into());
        }
        let text = text.trim_start_matches('\u{feff}');
        let object = match serde_json::from_str(text) {
            Ok(Value::Object(object)) => object,
            Ok(_) => return Err(MessageError::NotAnObject.into()),
            Err(error) => {
                return Err(MessageError::NotJson {
                    cause: error.to_string(),
                }
                .into());
            }
        };
        let validity = json::check_shape(&mut serde_json::Deserializer::from_str(text));
        Ok(Self {
            fields: Fields::new(object, UnknownFields::Refuse),
            validity,
        })
    }

    /// The fields of another client's message, in which an unknown field earns only a warning.
    pub fn lenient(object: Map<String, Value>) -> Self {
        let validity = json::check_shape(&object);
        Self {
            fields: Fields::new(object, UnknownFields::Warn),
            validity,
        }
    }

    /// Refuses a repeated key, for a caller that passes the body on without reading it.
    pub fn check_shape(self) -> Result<(), Refusal> {
        self.validity
    }

    /// Reads whatever command the body's `type` names.
    pub fn into_message(mut self) -> Result<Message, Refusal> {
        let kind = self.fields.read(KIND, Field::word)?;
        let kind = kind.map_or_else(|| RESERVATION.to_owned(), |kind| kind.to_lowercase());
        if kind == RESERVATION {
            return Ok(self.into_reserve().map(Command::Reserve));
        }
        if kind == JOB {
            return Ok(self.read_job().map(Command::SubmitJob));
        }
        if kind == JOB_CANCELLATION {
            return Ok(self.read_job_cancel().map(Command::CancelJob));
        }
        if let Ok(kind) = kind.parse() {
            return Ok(self.read_amend(kind)?.map(Command::Amend));
        }
        match kind.parse() {
            Ok(action) => Ok(self.read_disk_request(action).map(Command::Disk)),
            Err(_) => Err(MessageError::UnknownKind {
                kind,
                disk_kinds: disks::KINDS,
            }
            .into()),
        }
    }

    /// Reads a change whose kind and target the caller knows already, as from a URL.
    pub fn into_amend(
        mut self,
        kind: AmendmentKind,
        target: &str,
    ) -> Result<Message<Amend>, Refusal> {
        self.fields.supply("type", kind.into())?;
        self.fields.supply("reservation_id", target)?;
        self.fields.take(KIND)?;
        self.read_amend(kind)
    }

    /// The same for a change to a disk. `disk` is the disk that the URL names, which for a clone is
    /// the source.
    pub fn into_disk_request(
        mut self,
        action: DiskAction,
        disk: Option<&str>,
    ) -> Result<Message<DiskRequest>, Refusal> {
        self.fields.supply("type", action.into())?;
        if let Some(disk) = disk {
            self.fields.supply(action.field_of_existing_disk(), disk)?;
        }
        self.fields.take(KIND)?;
        let Message { user_id, command } = self.read_disk_request(action);
        Ok(Message {
            user_id,
            command: command?,
        })
    }

    /// Reads a new reservation, from a body that is known to be one.
    pub fn into_reserve(mut self) -> Message<Reserve> {
        self.fields.ignore(KIND);
        let user_id = self.read_user_id();
        let id = self
            .fields
            .read(&["reservation_id"], |field| checked_id(field.word()?));
        let name = self.fields.read_unless_empty("name");
        let id = self.or_invalid(id);
        let name = self.or_invalid(name);
        let request = self
            .validity
            .and_then(|()| reserve::request(&mut self.fields, Login::Required))
            .map(Box::new);
        Message {
            user_id,
            command: Reserve { id, name, request },
        }
    }

    /// Reads a new job, from a body that need not say that it is one.
    pub fn into_job(mut self) -> Result<Message<SubmitJob>, Refusal> {
        self.fields.supply("type", JOB)?;
        self.fields.take(KIND)?;
        Ok(self.read_job())
    }

    /// Reads the cancel of a job that the caller knows already, as from a URL.
    pub fn into_job_cancel(mut self, id: &str) -> Result<Message<CancelJob>, Refusal> {
        self.fields.supply("type", JOB_CANCELLATION)?;
        self.fields.supply("job_id", id)?;
        self.fields.take(KIND)?;
        let Message { user_id, command } = self.read_job_cancel();
        Ok(Message {
            user_id,
            command: command?,
        })
    }

    fn read_job(mut self) -> Message<SubmitJob> {
        let user_id = self.read_user_id();
        let id = self.fields.read(&["job_id"], job::job_id);
        let name = self.fields.read_unless_empty("name");
        let id = self.or_invalid(id);
        let name = self.or_invalid(name);
        let request = self
            .validity
            .and_then(|()| job::request(&mut self.fields))
            .map(Box::new);
        Message {
            user_id,
            command: SubmitJob { id, name, request },
        }
    }

    fn read_job_cancel(mut self) -> Message<Result<CancelJob, Refusal>> {
        let user_id = self.read_user_id();
        let cancel = job::cancel(&mut self.fields);
        Message {
            user_id,
            command: self.validity.and(self.fields.check_unknown()).and(cancel),
        }
    }

    fn read_amend(mut self, kind: AmendmentKind) -> Result<Message<Amend>, Refusal> {
        let user_id = self.read_user_id();
        let target = self.fields.read(&["reservation_id"], Field::word)?;
        let target =
            Target::parse(&target.ok_or(MessageError::Missing(RequiredField::ReservationId))?)?;
        let amendment = match kind {
            AmendmentKind::Cancel => self
                .fields
                .read_unless_empty("reason")
                .map(|reason| Amendment::Cancel { reason }),
            AmendmentKind::Promote => Ok(Amendment::Promote),
            AmendmentKind::Replace => Ok(Amendment::Replace),
            AmendmentKind::Keep => self
                .fields
                .read(&["keep_hours"], Field::hours)
                .map(|length| Amendment::Keep { length }),
            AmendmentKind::Shorten => shortening(&mut self.fields),
            AmendmentKind::Extend => extension(&mut self.fields),
            AmendmentKind::AddUser => user_or_logins(
                &mut self.fields,
                |user| Amendment::Share { user },
                Amendment::AddUser,
            ),
            AmendmentKind::RemoveUser => user_or_logins(
                &mut self.fields,
                |user| Amendment::Unshare { user },
                Amendment::RemoveKeys,
            ),
        };
        let amendment = self
            .validity
            .and(self.fields.check_unknown())
            .and(amendment);
        Ok(Message {
            user_id,
            command: Amend { target, amendment },
        })
    }

    fn read_disk_request(mut self, action: DiskAction) -> Message<Result<DiskRequest, Refusal>> {
        let user_id = self.read_user_id();
        self.fields.ignore(&["reservation_id"]);
        let request = disks::read(action, &mut self.fields);
        Message {
            user_id,
            command: self.validity.and(self.fields.check_unknown()).and(request),
        }
    }

    fn read_user_id(&mut self) -> Option<String> {
        let user_id = self.fields.read_unless_empty("user_id");
        self.or_invalid(user_id)
    }

    /// A bad value counts as absent, and makes the command invalid.
    fn or_invalid<T>(&mut self, value: Result<Option<T>, Refusal>) -> Option<T> {
        value.unwrap_or_else(|refusal| {
            if self.validity.is_ok() {
                self.validity = Err(refusal);
            }
            None
        })
    }
}

impl Message {
    /// Reads one of berth's own messages from the queue or a file.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        Body::parse(text)?.into_message()
    }
}

impl<C> Message<C> {
    fn map<D>(self, wrap: fn(C) -> D) -> Message<D> {
        Message {
            user_id: self.user_id,
            command: wrap(self.command),
        }
    }
}

fn user_or_logins(
    fields: &mut Fields,
    by_name: fn(String) -> Amendment,
    by_keys: fn(Logins) -> Amendment,
) -> Result<Amendment, Refusal> {
    let user = fields.read_unless_empty("user");
    let logins = reserve::logins(fields);
    match (user?, logins) {
        (None, logins) => logins.map(by_keys),
        (Some(user), Err(Refusal::Keys(KeyError::NoneGiven))) => Ok(by_name(user)),
        (Some(_), _) => Err(MessageError::Exclusive {
            first: "user",
            second: "ssh_public_keys or github_user",
        }
        .into()),
    }
}

fn shortening(fields: &mut Fields) -> Result<Amendment, Refusal> {
    let notice = fields.read(&["notice_hours"], Field::hours);
    let reason = fields.read_unless_empty("reason");
    Ok(Amendment::Shorten {
        notice: notice?.unwrap_or(USUAL_NOTICE),
        reason: reason?.ok_or(MessageError::Missing(RequiredField::Reason))?,
    })
}

fn extension(fields: &mut Fields) -> Result<Amendment, Refusal> {
    let by = fields.read(&["extension_hours"], Field::hours);
    let force = fields.read(&["force"], Field::flag);
    let by = by?.ok_or(MessageError::Missing(RequiredField::ExtensionHours))?;
    Ok(Amendment::Extend {
        by,
        force: force?.unwrap_or_default(),
    })
}
