//! The record that a submission becomes, whether it is accepted or refused.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::decision::{Decision, Effects};
use super::draft::Draft;
use super::fingerprint::fingerprint;
use super::validate::{check_horizon, check_queue_length, resources_for, team_for};
use crate::disk::Disk;
use crate::disk::request::OwnerDisks;
use crate::facts::{BookingError, Event, Refusal, RequestError, Warning};
use crate::fleet::catalogue::Kind;
use crate::identity::Caller;
use crate::ids::{MessageId, ReservationId};
use crate::job::{JobTry, Program};
use crate::pool::{Pool, Slot};
use crate::request::keys::GitHubReply;
use crate::request::{Request, Reserve};
use crate::reservation::{Record, State, Summary, Workload};
use crate::resources::Resources;
use crate::settings::Settings;
use crate::{planner, variables};

/// A request for hosts, with who sent it and the id under which it is filed.
#[derive(Clone, Debug)]
pub struct Submission {
    pub id: ReservationId,
    pub name: Option<String>,
    pub caller: Caller,
    pub request: Result<Box<Request>, Refusal>,
    /// For a job's try.
    pub job: Option<(JobTry, Program)>,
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
            job: None,
        }
    }

    /// The hardware that it asks for, if the request is valid enough to say.
    pub fn kind(&self, settings: &Settings) -> Option<Kind> {
        settings
            .catalogue
            .resolve(&self.request.as_ref().ok()?.gpu_type)
            .ok()
    }

    /// Whether it asks for a fixed time, and so takes its slot as it is recorded.
    pub fn is_booking(&self) -> bool {
        self.request
            .as_ref()
            .is_ok_and(|request| request.start.booked().is_some())
    }

    /// Every check that needs no lookup. A caller makes its lookups only for a request that passes.
    pub fn validate(
        &self,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<(&Request, Resources), Refusal> {
        self.caller.must_have_lasting_name(&settings.access)?;
        let request = self.request.as_deref().map_err(Refusal::clone)?;
        let mut resources = resources_for(request, pool, settings)?;
        resources.team = team_for(request, &resources, &self.caller.owner, settings)?;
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
    let (mut draft, mut effects) = match accept(submission, lookups, pool, settings, now) {
        Ok((record, effects)) => {
            let mut draft = Draft::new(record, now);
            let event = if effects.slot.is_some() {
                Event::Booked
            } else {
                Event::Queued
            };
            draft.log(event, Some(owner));
            (draft, effects)
        }
        Err(refusal) => {
            let mut record = new_record(submission, Resources::default(), now);
            record.summary.state = State::Refused { at: now };
            record.reason = Some(refusal.note());
            let mut draft = Draft::new(record, now);
            draft.log(Event::Refused(refusal), Some(owner));
            (draft, Effects::default())
        }
    };
    if lookups.is_cancelled {
        draft.cancel(owner, None);
        effects = Effects::default();
    }
    draft.finish(effects)
}

/// The record of a request that joins the queue, with the disk and the slot that it takes.
fn accept(
    submission: &Submission,
    lookups: &Lookups,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<(Record, Effects), Refusal> {
    let caller = &submission.caller;
    let (request, resources) = submission.validate(pool, settings)?;
    check_horizon(resources.start, &settings.limits, now)?;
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
        keys_by_source: super::sharing::first_sources(&request.logins, &keys),
        keys,
        github_users: request.logins.github_user.iter().cloned().collect(),
        program: submission.job.as_ref().map(|(_, program)| program.clone()),
    };
    let slot = book(&record.summary, lookups, pool, settings, now)?;
    Ok((
        record,
        Effects {
            new_disk,
            slot,
            ..Effects::default()
        },
    ))
}

/// The slot of a request that has a `start_at`.
fn book(
    request: &Summary,
    lookups: &Lookups,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<Option<Slot>, BookingError> {
    let Some(start_at) = request.resources.start.booked() else {
        return Ok(None);
    };
    let mut pool = pool.clone();
    let named = lookups
        .disks
        .iter()
        .filter(|disk| request.disk_id() == Some(disk.id()));
    pool.disks
        .extend(named.map(|disk| (disk.id(), disk.clone())));
    planner::slot_for_booking(request, start_at, &pool, settings, now).map(Some)
}

fn new_record(submission: &Submission, resources: Resources, now: Timestamp) -> Record {
    let mut summary = queued_summary(submission.id.clone(), &submission.caller, resources, now);
    summary.name = submission.name.clone();
    summary.job = submission.job.as_ref().map(|(job, _)| job.clone());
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
        promoted_at: None,
        has_forced_extension: false,
        job: None,
        price_micros: None,
        shortened_by: SignedDuration::ZERO,
        reminded_of: None,
        activity: None,
        idle_warning: None,
        keep: None,
        guests: Default::default(),
    }
}
