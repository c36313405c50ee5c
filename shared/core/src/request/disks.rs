//! The fields of the messages about disks.

use strum::VariantNames;

use super::fields::{Field, Fields};
use crate::disk::request::{Action, DiskRequest};
use crate::facts::{MessageError, Refusal, RequiredField};

pub(super) const KINDS: &[&str] = DiskAction::VARIANTS;

/// The kinds of message about a disk, by their `type`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
pub enum DiskAction {
    #[strum(serialize = "create_disk")]
    Create,
    #[strum(serialize = "clone_disk")]
    Clone,
    #[strum(serialize = "resize_disk")]
    Resize,
    #[strum(serialize = "delete_disk")]
    Delete,
    #[strum(serialize = "restore_disk")]
    Restore,
    #[strum(serialize = "give_disk")]
    Give,
}

impl DiskAction {
    pub(super) fn field_of_existing_disk(self) -> &'static str {
        if self == Self::Clone {
            "source_disk"
        } else {
            "disk_name"
        }
    }
}

/// Names reach labels and paths, so they are kept plain.
pub(super) fn checked_name(name: String) -> Result<String, Refusal> {
    if (1..=63).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        return Ok(name);
    }
    Err(MessageError::BadDiskName { name }.into())
}

fn disk_name(field: Field) -> Result<String, Refusal> {
    checked_name(field.word()?)
}

pub(super) fn read(action: DiskAction, fields: &mut Fields) -> Result<DiskRequest, Refusal> {
    let name = fields.read(&["disk_name"], disk_name);
    let owner = fields.read_unless_empty("owner");
    let action = match action {
        DiskAction::Create => Action::Create {
            size_gib: fields.read(&["size_gib"], Field::count)?,
        },
        DiskAction::Clone => {
            let source = fields.read(&["source_disk"], disk_name)?;
            Action::Clone {
                source: source.ok_or(MessageError::Missing(RequiredField::SourceDisk))?,
            }
        }
        DiskAction::Give => {
            let to = fields.read_unless_empty("new_owner")?;
            Action::Give {
                to: to
                    .ok_or(MessageError::Missing(RequiredField::NewOwner))?
                    .into(),
            }
        }
        DiskAction::Resize => {
            let size_gib = fields.read(&["size_gib"], Field::count)?;
            Action::Resize {
                size_gib: size_gib.ok_or(MessageError::Missing(RequiredField::SizeGib))?,
            }
        }
        DiskAction::Delete => Action::Delete,
        DiskAction::Restore => Action::Restore,
    };
    let name = name?.ok_or(MessageError::Missing(RequiredField::DiskName))?;
    Ok(DiskRequest {
        name,
        owner: owner?.map(Into::into),
        action,
    })
}
