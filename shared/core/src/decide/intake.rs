//! The record that a submission becomes, whether it is accepted or refused.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::decision::{Decision, Effects};
use super::draft::Draft;
use super::fingerprint::fingerprint;
use super::validate::{check_queue_length, resources_for};
use crate::disk::Disk;
use crate::disk::request::OwnerDisks;
use crate::facts::{Event, Refusal, RequestError, Warning};
use crate::fleet::catalogue::Kind;
use crate::identity::Caller;
use crate::ids::{MessageId, ReservationId};
use crate::pool::Pool;
use crate::request::keys::GitHubReply;
use crate::request::{Request, Reserve};
use crate::reservation::{Record, State, Summary, Workload};
use crate::resources::Resources;
use crate::settings::Settings;
use crate::variables;

/// A request for hosts, with who sent it and the id under which it is filed.
#[derive(Clone, Debug)]
pub struct Submission {
    pub id: ReservationId,
    pub name: Option<String>,
    pub caller: Caller,
    pub request: Result<Box<Request>, Refusal>,
}

/// What intake needs to know from outside, apart from the pool. The default is that there is
/// nothing to know.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    /// The owner's cancel arrived before the request did.
    pub is_cancelled: bool,
    pub github: GitHubReply,
    /// The owner's disks, if the request names one.
    pub disks: Vec<Disk>,
}

impl Submission {
    pub fn new(
        Reserve { id, name, request }: Reserve,
        message_id: &MessageId,
        caller: Caller,
    ) -> Self {
        Self {
            id: id.unwrap_or_else(|| ReservationId::derived_from(message_id)),
            name,
            caller,
            request,
        }
    }

    /// The hardware that it asks for, if the request is valid enough to say.
    pub fn kind(&self, settings: &Settings) -> Option<Kind> {
        settings
            .catalogue
            .resolve(&self.request.as_ref().ok()?.gpu_type)
            .ok()
    }

    /// Every check that needs no lookup. A caller makes its lookups only for a request that passes.
    pub fn validate(
        &self,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<(&Request, Resources), Refusal> {
        self.caller.must_have_lasting_name(&settings.access)?;
        let request = self.request.as_deref().map_err(Refusal::clone)?;
        let resources = resources_for(request, pool, settings)?;
        check_queue_length(&self.caller.owner, pool, settings)?;
        Ok((request, resources))
    }

    /// The record that has this submission's id, as the answer to it, if this is a repeat of the
    /// same request.
    ///
    /// A refusal's words may change between versions, so an invalid request need only be refused
    /// with the same code. It is answered with its own refusal.
    pub fn as_repeat_of(&self, mut existing: Record) -> Option<Record> {
        if existing.summary.owner != self.caller.owner {
            return None;
        }
        if existing.fingerprint == fingerprint(&self.request) {
            return Some(existing);
        }
        let refusal = self.request.as_ref().err()?.note();
        if existing.refusal()?.code != refusal.code {
            return None;
        }
        existing.reason = Some(refusal);
        Some(existing)
    }

    /// The refusal for a submission whose id belongs to another request.
    pub fn id_taken(&self) -> Refusal {
        RequestError::IdTaken {
            id: self.id.clone(),
        }
        .into()
    }

    /// That refusal as a submission under the message's own id, so that it gets a record too.
    pub fn refiled(self, message_id: &MessageId) -> Self {
        Self {
            id: ReservationId::derived_from(message_id),
            request: Err(self.id_taken()),
            ..self
        }
    }
}

/// Makes a submission's record: `queued`, `failed` if it is refused, or `cancelled` if its cancel
/// came first.
///
/// `pool` is that of the submission's kind.
pub fn intake(
    submission: &Submission,
    lookups: &Lookups,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Decision {
    let owner = &submission.caller.owner;
    let (mut draft, mut new_disk) = match accept(submission, lookups, pool, settings, now) {
        Ok((record, new_disk)) => {
            let mut draft = Draft::new(record, now);
            draft.log(Event::Queued, Some(owner));
            (draft, new_disk)
        }
        Err(refusal) => {
            let mut record = new_record(submission, Resources::default(), now);
            record.summary.state = State::Refused { at: now };
            record.reason = Some(refusal.note());
            let mut draft = Draft::new(record, now);
            draft.log(Event::Refused(refusal), Some(owner));
            (draft, None)
        }
    };
    if lookups.is_cancelled {
        draft.cancel(owner);
        new_disk = None;
    }
    draft.finish(Effects {
        new_disk,
        ..Effects::default()
    })
}

/// The record of a request that joins the queue, and the disk that it creates by naming it.
fn accept(
    submission: &Submission,
    lookups: &Lookups,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<(Record, Option<Disk>), Refusal> {
    let caller = &submission.caller;
    let (request, resources) = submission.validate(pool, settings)?;
    let keys = request.logins.all_keys(&lookups.github)?;
    let disks = OwnerDisks {
        owner: &caller.owner,
        disks: lookups.disks.iter().collect(),
        storage: &settings.storage,
        now,
    };
    let new_disk = match &resources.disk {
        Some(name) => disks.first_use(name, caller)?,
        None => None,
    };

    let mut warnings = request.warnings.clone();
    warnings.extend(variables::doubts(&request.env));
    warnings.extend(caller.generated_session_warning());
    if resources.gpu_count < request.gpu_count.unwrap_or_default() {
        warnings.push(Warning::GpuCountIgnored {
            gpu_type: resources.kind.name.clone(),
        });
    }
    // The name may be a typing mistake.
    warnings.extend(new_disk.as_ref().map(|disk| Warning::NewDisk {
        disk: disk.name.clone(),
    }));

    let mut record = new_record(submission, resources, now);
    record.notices = warnings.iter().map(Warning::note).collect();
    record.workload = Workload {
        image: request.image.clone(),
        env: request.env.clone(),
        keys,
        github_users: request.logins.github_user.iter().cloned().collect(),
    };
    Ok((record, new_disk))
}

fn new_record(submission: &Submission, resources: Resources, now: Timestamp) -> Record {
    let mut summary = queued_summary(submission.id.clone(), &submission.caller, resources, now);
    summary.name = submission.name.clone();
    Record {
        fingerprint: fingerprint(&submission.request),
        ..Record::bare(summary)
    }
}

/// A request that joins the queue now. Without a record, it serves to ask the planner what would
/// become of it.
pub fn queued_summary(
    id: ReservationId,
    caller: &Caller,
    resources: Resources,
    now: Timestamp,
) -> Summary {
    Summary {
        id,
        owner: caller.owner.clone(),
        user_id: caller.user_id.clone(),
        name: None,
        created_at: now,
        state: State::Queued {
            queued_at: now,
            releasing: None,
        },
        resources,
        attempts: 0,
        excused_attempts: 0,
        pause: None,
        partial_group: None,
        avoid: BTreeMap::new(),
        shell_revision: 0,
    }
}
