//! The store's own kinds of item, and how any item is encoded and decoded.

use std::collections::BTreeMap;

use berth_core::facts::{ChangeError, Note, Refusal};
use berth_core::ids::PoolName;
use berth_core::pool::{Commitment, UnusedShare};
use berth_core::reservation::{Status, Summary};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{BadItem, StoreError};
use crate::schema::{Impossible, Persist};
use crate::stored_as_is;
use crate::table::{Item, Key, Write};

const FORMAT: u32 = 1;

/// A value with the revision at which it was read. Revision 0 means that there was no item.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored<T> {
    pub value: T,
    pub revision: u64,
}

impl<T> Stored<T> {
    /// As it is once its value has been written.
    pub(crate) fn written(self) -> Self {
        Self {
            revision: self.revision + 1,
            ..self
        }
    }
}

/// Changes with every allocation and slot of a pool. See [`crate::PoolSnapshot`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub(crate) digest: u64,
    pub(crate) slots_digest: u64,
    pub(crate) unused_share: UnusedShare,
}

/// What one owner holds and is promised, in all pools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Sevenths of a GPU.
    pub slices: u32,
    /// No list is empty.
    pub promised: BTreeMap<PoolName, Vec<Commitment>>,
}

impl Usage {
    /// Keeps a reservation's commitment in step with it: whole while it waits, and gone after.
    pub(crate) fn follow(&mut self, summary: &Summary) {
        self.retain_promised(|promised| {
            promised.id != summary.id || summary.status() == Status::Queued
        });
        for promised in self
            .promised
            .values_mut()
            .flatten()
            .filter(|promised| promised.id == summary.id)
        {
            promised.slices = summary.slices_to_come();
        }
    }

    pub(crate) fn retain_promised(&mut self, is_kept: impl Fn(&Commitment) -> bool) {
        self.promised.retain(|_, commitments| {
            commitments.retain(&is_kept);
            !commitments.is_empty()
        });
    }
}

/// An id in its owner's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnedId {
    /// The owner cancelled it before it arrived, and there is no record yet.
    pub tombstone: bool,
}

/// What became of one message to a reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub refusal: Option<Note>,
    /// What the message asked for, where a different request under the same id must not pass for a
    /// repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

impl Receipt {
    /// The refusal for a message that has this receipt's id and this fingerprint. `None` means that
    /// it was done.
    pub fn answer(self, fingerprint: Option<&str>) -> Option<Refusal> {
        match self.fingerprint.as_deref().zip(fingerprint) {
            Some((first, now)) if first != now => Some(ChangeError::IdempotencyKeyReused.into()),
            _ => self.refusal.map(Refusal::Rendered),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SettingsItem {
    pub toml: String,
    /// Every pool that the settings have ever named, so that one which is removed is still wound
    /// down.
    pub pools: Vec<PoolName>,
}

stored_as_is!(OwnedId, Receipt, SettingsItem);

impl Item {
    /// The item that follows `revision`.
    pub fn after(revision: u64, key: Key, value: &impl Persist) -> Result<Self, StoreError> {
        let body = serde_json::to_string(&value.to_shape()).map_err(StoreError::unavailable)?;
        Ok(Self {
            key,
            format: FORMAT,
            revision: revision + 1,
            body,
            expires: None,
        })
    }

    /// Sets when DynamoDB may delete it.
    pub fn until(self, expires: Option<Timestamp>) -> Self {
        Self { expires, ..self }
    }

    /// Its content, which may be changed and written back. So a field that this version would drop
    /// is an error.
    pub fn read<T: Persist>(&self) -> Result<Stored<T>, BadItem> {
        self.check_format()?;
        let mut has_unknown_field = false;
        let mut json = serde_json::Deserializer::from_str(&self.body);
        let value = serde_ignored::deserialize(&mut json, |_| has_unknown_field = true);
        let value = value
            .and_then(|value| json.end().map(|()| value))
            .map_err(|error| self.invalid(&error))?;
        if has_unknown_field {
            return Err(
                self.newer("it has a field that only a later version of berth knows".to_owned())
            );
        }
        Ok(Stored {
            value: self.to_domain(value)?,
            revision: self.revision,
        })
    }

    /// What this version knows of its content. That must never be written back.
    pub fn view<T: Persist>(&self) -> Result<T, BadItem> {
        self.check_format()?;
        self.to_domain(serde_json::from_str(&self.body).map_err(|error| self.invalid(&error))?)
    }

    fn to_domain<T: Persist>(&self, shape: T::Shape) -> Result<T, BadItem> {
        T::from_shape(shape)
            .map_err(|Impossible| BadItem::corrupt(&self.key, "its fields contradict each other"))
    }

    /// The write that leaves it as it is, but fails if it has changed, and makes others who have
    /// read it fail.
    pub(crate) fn touched(self) -> Option<Write> {
        (self.format > 0).then(|| {
            Write::Swap(Self {
                revision: self.revision + 1,
                ..self
            })
        })
    }

    fn check_format(&self) -> Result<(), BadItem> {
        match self.format {
            0 => Err(BadItem::corrupt(
                &self.key,
                "it lacks the attribute format, revision or body",
            )),
            format if format > FORMAT => Err(self.newer(format!(
                "it has format {format}, from a later version of berth"
            ))),
            _ => Ok(()),
        }
    }

    fn newer(&self, cause: String) -> BadItem {
        BadItem {
            key: self.key.clone(),
            cause,
            is_newer: true,
        }
    }

    /// serde's own message would quote the value.
    fn invalid(&self, error: &serde_json::Error) -> BadItem {
        let fault = if error.is_data() {
            "has a missing or wrong field"
        } else {
            "is not JSON"
        };
        BadItem::corrupt(
            &self.key,
            format!("its body {fault}, at column {}", error.column()),
        )
    }
}

impl Write {
    /// Replaces an item that may be corrupt, on condition of its revision if it has one.
    pub(crate) fn replacing(
        old: Option<&Item>,
        key: Key,
        value: &impl Persist,
    ) -> Result<Self, StoreError> {
        let new = Item::after(old.map_or(0, |old| old.revision), key, value)?;
        Ok(if old.is_some_and(|old| old.format == 0) {
            Self::Put(new)
        } else {
            Self::Swap(new)
        })
    }
}
