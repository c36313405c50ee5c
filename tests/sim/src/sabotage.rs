//! Safeguards that the fakes can switch off, to show that the checker notices.

use berth_core::activity::{GpuUse, Sample};
use berth_store::StoreError;
use berth_store::table::{Item, Write};
use serde_json::{Value, json};

use crate::bad_items::{NEW_FIELD, edit_json, kind_of};
use crate::world::START;

/// The safeguard that is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// A grant is not conditional on the head that it was planned from.
    CommitCondition,
    /// Pods are created without their scheduling gate.
    Fence,
    /// A cancel that comes early is forgotten.
    Tombstone,
    /// A write to a disk is not conditional on the disk as it was read.
    DiskHolder,
    /// The planner does not see the first request that was sent, while that waits.
    QueueOrder,
    /// Each plan begins without the stored slots.
    StoredSlots,
    /// A pool does not know what other pools have promised an owner.
    Commitments,
    /// The planner does not see maintenance windows.
    Windows,
    /// A request forgets the hosts that failed it.
    Avoidance,
    /// Failed starts are not counted against a host.
    FailedStarts,
    /// Hosts that are closed already do not count towards the cap.
    QuarantineCap,
    /// A fault of the installation costs an attempt.
    ExcusedAttempts,
    /// A pod's time to stop does not count from its deletion.
    DeletionTime,
    /// Time limits run on through an outage.
    OutageClock,
    /// A host in trouble has no last good state.
    LastGoodCapacity,
    /// A host that changes pool is lent at once.
    PoolChange,
    /// One bad item fails the whole read.
    SettingAside,
    /// No tick goes through the table.
    Audit,
    /// There are no last good settings.
    SettingsFallback,
    /// A later version's field is dropped on reading.
    UnknownFields,
    /// A deleted Service is not made again.
    ServiceRepair,
    /// The warnings of an inspection are not kept.
    Warnings,
    /// An early cancel of a short id is acknowledged at once.
    EarlyShortCancel,
    /// A message that waits for GitHub is never answered.
    GitHubRefusal,
    /// A write to a job is not conditional on the job as it was read.
    JobCondition,
    /// A job's hosts are released without waiting for its upload.
    WaitingForResults,
    /// A job forgets the jobs that must succeed first.
    Dependencies,
    /// A job forgets how often it may be tried.
    Retries,
    /// A notification is not committed with its change.
    Outbox,
    /// A webhook's failure is taken for success.
    Resending,
    /// A sample without the GPU's figure is taken to be quiet.
    MissingData,
    /// Typing does not count as activity.
    Keystrokes,
    /// A reclaim follows its warning at once.
    ReclaimDelay,
    /// `berth keep` is forgotten.
    Keep,
}

impl Sabotage {
    pub(crate) fn on_write(self, write: Write) -> Write {
        let kind = kind_of(write.key()).to_owned();
        match (self, kind.as_str(), write) {
            (Self::CommitCondition, "head", Write::Swap(item))
            | (Self::DiskHolder, "disk", Write::Swap(item))
            | (Self::JobCondition, "job", Write::Swap(item)) => Write::Put(item),
            (Self::Tombstone, _, Write::Swap(item)) if item.body == r#"{"tombstone":true}"# => {
                Write::Delete(item.key)
            }
            (Self::FailedStarts, "failed-start", Write::Put(item)) => Write::Delete(item.key),
            (Self::Outbox, _, Write::Put(item)) if item.key.partition == "notifications" => {
                Write::Delete(item.key)
            }
            (_, _, Write::Put(item)) => Write::Put(self.without_its_field(item)),
            (_, _, Write::Swap(item)) => Write::Swap(self.without_its_field(item)),
            (_, _, write) => write,
        }
    }

    pub(crate) fn on_read(self, item: Item) -> Result<Option<Item>, StoreError> {
        let is_first_waiting =
            item.key.sort.starts_with("entry#00000001") && item.body.contains(r#""claim":null"#);
        Ok(match (self, kind_of(&item.key)) {
            (Self::QueueOrder, _) if is_first_waiting => None,
            (Self::StoredSlots, "calendar-slots")
            | (Self::Windows, "window")
            | (Self::QuarantineCap, "closure")
            | (Self::SettingsFallback, "last-good-settings") => None,
            (Self::SettingAside, _) => Some(
                item.view::<Value>()
                    .map(|_| item.clone())
                    .map_err(StoreError::unavailable)?,
            ),
            (Self::UnknownFields, _) => {
                Some(edited(item, "", |fields| drop(fields.remove(NEW_FIELD))))
            }
            (Self::OutageClock, "health") => Some(edited(item, "", |fields| {
                fields.insert("reachable_since".into(), json!(START));
                fields.insert("at".into(), json!("2100-01-01T00:00:00Z"));
            })),
            _ => Some(item),
        })
    }

    pub(crate) fn on_sample(self, sample: &mut Sample) {
        match self {
            Self::MissingData => sample.gpu = sample.gpu.or(Some(GpuUse { mean: 0, peak: 0 })),
            Self::Keystrokes => sample.has_keystrokes = false,
            _ => {}
        }
    }

    pub(crate) fn receive_count(self, real: u32) -> u32 {
        match self {
            Self::EarlyShortCancel => u32::MAX,
            Self::GitHubRefusal => 1,
            _ => real,
        }
    }

    fn without_its_field(self, item: Item) -> Item {
        let summary = if kind_of(&item.key) == "record" {
            "/entry"
        } else {
            ""
        };
        match self {
            Self::Avoidance => edited(item, summary, |fields| {
                fields
                    .get_mut("avoid")
                    .into_iter()
                    .for_each(|avoid| *avoid = json!({}))
            }),
            Self::ExcusedAttempts => edited(item, summary, |fields| {
                drop(fields.remove("excused_attempts"))
            }),
            Self::Warnings => edited(item, &format!("{summary}/claim"), |fields| {
                drop(fields.remove("problems"))
            }),
            Self::Dependencies if kind_of(&item.key) == "job" => edited(item, "", |fields| {
                drop(fields.insert("awaited".into(), json!([])))
            }),
            Self::Retries => edited(item, "/retries", |fields| {
                drop(fields.insert("most".into(), json!(0)))
            }),
            Self::Keep => edited(item, summary, |fields| drop(fields.remove("keep"))),
            Self::ReclaimDelay => edited(item, &format!("{summary}/idle_warning"), |fields| {
                let deadline = fields
                    .get_mut("reclaim_at")
                    .filter(|deadline| !deadline.is_null());
                deadline
                    .into_iter()
                    .for_each(|deadline| *deadline = json!(START));
            }),
            Self::LastGoodCapacity => edited(item, "", |fields| drop(fields.remove("degraded"))),
            Self::Commitments => edited(item, "", |fields| drop(fields.remove("promised"))),
            Self::PoolChange => edited(item, "", |fields| drop(fields.remove("held_in_pool"))),
            _ => item,
        }
    }
}

fn edited(
    mut item: Item,
    pointer: &str,
    change: impl FnOnce(&mut serde_json::Map<String, Value>),
) -> Item {
    edit_json(&mut item, pointer, change);
    item
}
