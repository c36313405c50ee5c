//! What users ask of their disks.

use jiff::Timestamp;
use uuid::Uuid;

use super::state::{Disk, Resize, State, Volume};
use crate::facts::{DiskError, Refusal};
use crate::identity::Caller;
use crate::ids::OwnerId;
use crate::settings::{Access, Storage};

/// How many deleted disks an owner may have for each of `storage.disks_per_user`.
const DELETED_PER_KEPT: usize = 6;

/// A change to one disk.
#[derive(Clone, Debug)]
pub struct DiskRequest {
    pub name: String,
    /// The disk's owner, if that is not the caller. For admins.
    pub owner: Option<OwnerId>,
    pub action: Action,
}

/// What is to be done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Create { size_gib: Option<u32> },
    Clone { source: String },
    Resize { size_gib: u32 },
    Delete,
    Restore,
    Give { to: OwnerId },
}

/// One owner's disks, and what is needed to judge a change to them.
pub struct OwnerDisks<'a> {
    pub owner: &'a OwnerId,
    pub disks: Vec<&'a Disk>,
    pub storage: &'a Storage,
    pub now: Timestamp,
}

/// The storage class for new disks.
pub(crate) fn class(storage: &Storage) -> Result<&str, DiskError> {
    storage.class.as_deref().ok_or(DiskError::NoStorage)
}

impl DiskRequest {
    /// Equal for two requests that ask for the same thing. It is stored, so it never changes.
    pub fn fingerprint(&self) -> String {
        let action = match &self.action {
            Action::Create { size_gib } => format!("create {}", size_gib.unwrap_or_default()),
            Action::Clone { source } => format!("clone {source}"),
            Action::Resize { size_gib } => format!("resize {size_gib}"),
            Action::Delete => "delete".to_owned(),
            Action::Restore => "restore".to_owned(),
            Action::Give { to } => format!("give {to}"),
        };
        format!(
            "{} {action} {}",
            self.name,
            self.owner.as_deref().unwrap_or_default()
        )
    }

    /// Checks that the caller may make this request, and returns the disk's owner.
    pub fn authorize<'a>(
        &'a self,
        caller: &'a Caller,
        access: &Access,
    ) -> Result<&'a OwnerId, Refusal> {
        if matches!(self.action, Action::Create { .. } | Action::Clone { .. }) {
            caller.must_have_lasting_name(access)?;
        }
        let owner = self.owner.as_ref().unwrap_or(&caller.owner);
        if *owner != caller.owner || matches!(self.action, Action::Give { .. }) {
            caller.must_be_admin()?;
        }
        Ok(owner)
    }

    /// The disks that change, as they are afterwards. The disk that the request names comes first.
    ///
    /// `receiver` is the same as `own`, unless the disk is given away.
    pub fn decide(
        &self,
        own: &OwnerDisks,
        receiver: &OwnerDisks,
        caller: &Caller,
    ) -> Result<Vec<Disk>, Refusal> {
        let name = &self.name;
        let disk = match &self.action {
            Action::Create { size_gib } => own.new_disk(name, *size_gib, caller)?,
            Action::Clone { source } => own.copy(own.kept(source)?, name, caller)?,
            Action::Resize { size_gib } => own.resized(own.kept(name)?, *size_gib)?,
            Action::Delete => match own.find(name)? {
                deleted @ Disk {
                    state: State::Deleted { .. },
                    ..
                } => deleted.clone(),
                _ => {
                    let until = own.now + own.storage.keep_deleted;
                    Disk {
                        state: State::Deleted { until },
                        ..own.idle(name)?.clone()
                    }
                }
            },
            Action::Restore => {
                let disk = own.find(name)?;
                if disk.state != State::Kept {
                    own.check_count()?;
                }
                Disk {
                    state: State::Kept,
                    ..disk.clone()
                }
            }
            Action::Give { to } => {
                let disk = own.idle(name)?;
                receiver.check_name_is_free(name)?;
                receiver.check_count()?;
                let given = Disk {
                    owner: to.clone(),
                    user_id: display_name(to, caller),
                    ..disk.clone()
                };
                return Ok(vec![
                    given,
                    Disk {
                        state: State::Gone,
                        ..disk.clone()
                    },
                ]);
            }
        };
        Ok(vec![disk])
    }
}

fn display_name(owner: &OwnerId, caller: &Caller) -> String {
    if *owner == caller.owner {
        caller.user_id.clone()
    } else {
        owner.rsplit(':').next().unwrap_or(owner).to_owned()
    }
}

impl OwnerDisks<'_> {
    /// The disk that a reservation would create by naming it, or `None` if the disk exists.
    pub fn first_use(&self, name: &str, caller: &Caller) -> Result<Option<Disk>, Refusal> {
        if self.get(name).is_some() {
            self.kept(name)?;
            return Ok(None);
        }
        Ok(Some(self.new_disk(name, None, caller)?))
    }

    fn get(&self, name: &str) -> Option<&Disk> {
        self.disks
            .iter()
            .copied()
            .find(|disk| disk.name == name && disk.state != State::Gone)
    }

    fn find(&self, name: &str) -> Result<&Disk, DiskError> {
        match self.get(name) {
            None => Err(DiskError::NotFound {
                disk: name.to_owned(),
            }),
            Some(Disk {
                state: State::Erasing,
                ..
            }) => Err(DiskError::Erasing {
                disk: name.to_owned(),
            }),
            Some(disk) => Ok(disk),
        }
    }

    /// The disk, unless it is deleted.
    fn kept(&self, name: &str) -> Result<&Disk, DiskError> {
        let disk = self.find(name)?;
        match disk.state {
            State::Deleted { until } => Err(DiskError::Deleted {
                disk: name.to_owned(),
                until,
            }),
            _ => Ok(disk),
        }
    }

    /// The disk, unless it is deleted or in use.
    fn idle(&self, name: &str) -> Result<&Disk, DiskError> {
        let disk = self.kept(name)?;
        match &disk.holder {
            Some(holder) => Err(DiskError::InUse {
                disk: name.to_owned(),
                holder: holder.clone(),
            }),
            None => Ok(disk),
        }
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), DiskError> {
        if self.get(name).is_none() {
            return Ok(());
        }
        self.kept(name)?;
        Err(DiskError::Exists {
            disk: name.to_owned(),
        })
    }

    fn check_count(&self) -> Result<(), DiskError> {
        let most = self.storage.disks_per_user;
        if self
            .disks
            .iter()
            .filter(|disk| disk.state == State::Kept)
            .count()
            < most.into()
        {
            return Ok(());
        }
        Err(DiskError::TooMany { most })
    }

    /// A deleted disk keeps its storage, so making and deleting disks would otherwise have no limit
    /// on its cost.
    fn check_deleted_count(&self) -> Result<(), DiskError> {
        let mut erase_times = Vec::new();
        for disk in self
            .disks
            .iter()
            .filter(|disk| disk.volume.has_data || disk.volume.source.is_some())
        {
            if let State::Deleted { until } = disk.state {
                erase_times.push(until);
            }
        }
        let count = erase_times.len();
        let most = usize::from(self.storage.disks_per_user) * DELETED_PER_KEPT;
        match erase_times.into_iter().min() {
            Some(first_erased_at) if count >= most => Err(DiskError::TooManyDeleted {
                count,
                first_erased_at,
            }),
            _ => Ok(()),
        }
    }

    fn new_disk(
        &self,
        name: &str,
        size_gib: Option<u32>,
        caller: &Caller,
    ) -> Result<Disk, DiskError> {
        let class = class(self.storage)?.to_owned();
        self.check_name_is_free(name)?;
        self.check_count()?;
        self.check_deleted_count()?;
        let size_gib = size_gib.unwrap_or(self.storage.size_gib);
        let largest_gib = self.storage.largest_gib;
        if !(1..=largest_gib).contains(&size_gib) {
            return Err(DiskError::BadSize {
                asked_gib: size_gib,
                largest_gib,
            });
        }
        let hash = Uuid::new_v5(
            &Uuid::NAMESPACE_OID,
            format!("{}/{name}/{}", self.owner, self.now).as_bytes(),
        );
        let pvc_name = format!("berth-disk-{}", hash.simple());
        Ok(Disk {
            owner: self.owner.clone(),
            user_id: display_name(self.owner, caller),
            name: name.to_owned(),
            volume: Volume {
                pvc_name,
                class,
                size_gib,
                source: None,
                has_data: false,
            },
            zone: None,
            holder: None,
            state: State::Kept,
            fault: None,
            resize: None,
            created_at: self.now,
            last_used_at: None,
        })
    }

    /// A disk can grow while it is in use.
    fn resized(&self, disk: &Disk, size_gib: u32) -> Result<Disk, DiskError> {
        let name = disk.name.clone();
        let largest_gib = self.storage.largest_gib;
        let mut resized = disk.clone();
        if size_gib < disk.volume.size_gib {
            return Err(DiskError::CannotShrink {
                disk: name,
                size_gib: disk.volume.size_gib,
            });
        } else if size_gib == disk.volume.size_gib {
            return Ok(resized);
        } else if size_gib > largest_gib {
            return Err(DiskError::BadSize {
                asked_gib: size_gib,
                largest_gib,
            });
        } else if disk.fault.is_some() {
            return Err(DiskError::NoVolume { disk: name });
        } else if disk.is_copying() {
            return Err(DiskError::Copying { disk: name });
        }
        if !matches!(disk.resize, Some(Resize::Pending { .. })) {
            resized.resize = Some(Resize::Pending {
                from_gib: disk.volume.size_gib,
            });
        }
        resized.volume.size_gib = size_gib;
        Ok(resized)
    }

    /// Kubernetes copies only within a class, and never to a smaller size. An unused disk has
    /// nothing to copy.
    fn copy(&self, source: &Disk, name: &str, caller: &Caller) -> Result<Disk, DiskError> {
        if source.is_copying() {
            return Err(DiskError::Copying {
                disk: source.name.clone(),
            });
        }
        if source.fault.is_some() {
            return Err(DiskError::NoVolume {
                disk: source.name.clone(),
            });
        }
        let mut copy = self.new_disk(name, Some(source.volume.size_gib), caller)?;
        copy.volume.class = source.volume.class.clone();
        copy.volume.source = source
            .volume
            .has_data
            .then(|| source.volume.pvc_name.clone());
        copy.zone = source.zone.clone();
        Ok(copy)
    }
}
