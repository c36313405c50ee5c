//! The commands that a message can carry.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::SignedDuration;
use uuid::Uuid;

use super::job::{CancelJob, SubmitJob};
use super::keys::Logins;
use crate::disk::request::DiskRequest;
use crate::facts::{ChangeError, MessageError, Refusal, Warning};
use crate::ids::ReservationId;
use crate::names::is_label_value;
use crate::resources::{EfaMode, PlacementMode, StartRule};

const LONGEST_ID: usize = 63;
/// For a request that names no duration.
pub const DEFAULT_LEASE: SignedDuration = SignedDuration::from_hours(8);

/// A command, and the `user_id` that came with it.
#[derive(Clone, Debug)]
pub struct Message<C = Command> {
    pub user_id: Option<String>,
    pub command: C,
}

/// What a message asks for. An invalid command still says enough for its refusal to be recorded.
#[derive(Clone, Debug)]
pub enum Command {
    Reserve(Reserve),
    Amend(Amend),
    Disk(Result<DiskRequest, Refusal>),
    SubmitJob(SubmitJob),
    CancelJob(Result<CancelJob, Refusal>),
}

/// A new reservation. `id` and `name` are read apart from the request, so that a refusal can be
/// filed under them.
#[derive(Clone, Debug)]
pub struct Reserve {
    pub id: Option<ReservationId>,
    pub name: Option<String>,
    pub request: Result<Box<Request>, Refusal>,
}

/// A request for hosts, as the user wrote it.
#[derive(Clone, Debug, Default)]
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
    pub host_names: BTreeSet<String>,
    /// Some of `host_names` may have left the cluster. This is set for the tries of a job that has
    /// been accepted, and no message can set it.
    pub allows_missing_hosts: bool,
    pub placement: PlacementMode,
    pub disk_name: Option<String>,
    pub team: Option<String>,
    pub min_lease: Option<SignedDuration>,
    pub start: StartRule,
    pub warnings: Vec<Warning>,
}

/// A change to an existing reservation.
#[derive(Clone, Debug)]
pub struct Amend {
    pub target: Target,
    pub amendment: Result<Amendment, Refusal>,
}

#[derive(Clone, Debug)]
pub enum Amendment {
    Cancel {
        reason: Option<String>,
    },
    /// An admin moves a queued request to the front.
    Promote,
    Extend {
        by: SignedDuration,
        force: bool,
    },
    AddUser(Logins),
    /// With a user of berth's, by name or owner id.
    Share {
        user: String,
    },
    Unshare {
        user: String,
    },
    RemoveKeys(Logins),
    /// A group gets other hosts for its lost members.
    Replace,
    /// The idle policy leaves it alone for this long.
    Keep {
        length: Option<SignedDuration>,
    },
    /// An admin makes it end after this much notice.
    Shorten {
        notice: SignedDuration,
        reason: String,
    },
}

impl Amend {
    pub fn is_cancel(&self) -> bool {
        matches!(self.amendment, Ok(Amendment::Cancel { .. }))
    }

    /// What tells a repeat from another change under the same message id. It is stored, so it never
    /// changes.
    pub fn fingerprint(&self) -> Option<String> {
        match &self.amendment {
            Ok(Amendment::Extend { by, force }) => Some(format!("extend {} {force}", by.as_secs())),
            Ok(Amendment::Keep { length }) => {
                Some(format!("keep {}", length.unwrap_or_default().as_secs()))
            }
            Ok(Amendment::Shorten { notice, .. }) => Some(format!("shorten {}", notice.as_secs())),
            _ => None,
        }
    }
}

/// A reservation as a user names it: by its id, or by the start of a UUID of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(ReservationId);

impl Target {
    /// The start of a UUID may end in a hyphen, which a whole id may not.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        if text.len() <= LONGEST_ID && is_label_value(text.trim_end_matches('-')) {
            return Ok(Self(text.into()));
        }
        Ok(Self(checked_id(text.to_owned())?))
    }

    /// The target, taken as a whole id.
    pub fn as_id(&self) -> &ReservationId {
        &self.0
    }

    /// Whether this may be the start of a UUID, and long enough to stand for just one.
    pub fn is_short_id(&self) -> bool {
        const ANY_UUID: &str = "00000000-0000-0000-0000-000000000000";
        let rest = ANY_UUID.get(self.0.len()..).unwrap_or_default();
        self.0.len() >= 4 && !rest.is_empty() && Uuid::try_parse(&format!("{self}{rest}")).is_ok()
    }

    /// The one id that the target stands for, among the caller's own ids that begin with it.
    ///
    /// Only UUIDs may be shortened: an early cancel for `job-1` must not end `job-10`.
    pub fn expand(
        &self,
        own_ids: impl IntoIterator<Item = ReservationId>,
    ) -> Result<Option<ReservationId>, Refusal> {
        let mut matches: Vec<_> = own_ids
            .into_iter()
            .filter(|id| Uuid::try_parse(id).is_ok())
            .collect();
        if matches.len() > 1 {
            let matches = matches.into_iter().collect();
            return Err(ChangeError::AmbiguousId {
                prefix: self.to_string(),
                matches,
            }
            .into());
        }
        Ok(matches.pop())
    }

    pub fn not_found(&self) -> Refusal {
        ChangeError::NotFound {
            target: self.to_string(),
        }
        .into()
    }
}

impl From<ReservationId> for Target {
    fn from(id: ReservationId) -> Self {
        Self(id)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// An id becomes a label of the reservation's pods.
pub(super) fn checked_id(id: String) -> Result<ReservationId, Refusal> {
    if is_label_value(&id) {
        return Ok(id.into());
    }
    Err(MessageError::BadId {
        id,
        longest: LONGEST_ID,
    }
    .into())
}
