//! berth's state: one DynamoDB table, and the protocol that keeps its items in step.
//!
//! | Partition | Sort key | Item |
//! |---|---|---|
//! | `installation` | `settings` | The operator's document |
//! | | `last-good-settings` | The latest document that a tick could read |
//! | | `health` | How the latest tick fared |
//! | | `webhooks`, `outages` | The operator's webhooks with their secrets, and the destinations that are failing |
//! | `reservation#ID` | `record` | The whole record |
//! | | `message#ID` | A receipt, so that a repeat changes nothing |
//! | `pool#NAME` | `head` | Digests of the pool's allocations and slots |
//! | | `calendar-slots#N`, `calendar-waits#N` | The slots, and what waiting users are told, in shards |
//! | | `entry#ID` | A copy of a live reservation's summary |
//! | | `host#NAME`, `closure#NAME#KIND` | The inventory, and drains and quarantines |
//! | | `window#HOST#TIME` | Planned maintenance |
//! | | `failed-start#HOST#OWNER` | Evidence against a host |
//! | `owner#ID` | `usage` | What the owner holds and is promised in all pools |
//! | | `reservation#ID` | The owner's ids, and cancels that came early |
//! | | `ended#TIME#ID` | The summaries of the owner's ended reservations |
//! | | `disks`, `disk-message#ID` | A revision for the owner's set of disks, and receipts |
//! | | `job#TIME#ID` | The ids of the owner's jobs |
//! | | `notification#TIME#ID`, `preferences` | The owner's recent notifications, and how they want to be told |
//! | `job#ID` | `job`, `template` | A job's progress, and its workload |
//! | | `try#TASK#NUMBER` | One try of one task |
//! | `jobs` | `TIME#ID` | The ids of everyone's jobs |
//! | `live-jobs` | `OWNER#ID` | A mark for each job that has not ended |
//! | `ledger` | `TIME#ID` | The summaries of everyone's ended reservations |
//! | `disks` | `OWNER#NAME` | A disk |
//! | `outbox` | `TIME#ID#NUMBER` | An event that a tick has yet to deliver |
//! | `notifications` | `TIME#ID` | A notification that a tick has yet to address |
//! | `destination#NAME` | `TIME#ID` | One that the topic or a webhook has yet to take |
//! | `monthly-sums` | `MONTH#HASH` | One owner's use of one type, in one team and month |
//! | `metering` | `ledger`, `fleet` | How far the ledger has been summed, and the fleet's time counted |
//! | | `hour#TIME`, `month#MONTH` | The fleet's time |
//! | `watcher#POOL` | `mark` | Until when a reconciler watches the pool |
//!
//! The crate for the gpu-dev client keeps a few more, with `gpu-dev` in their keys. [`schema`] has
//! the items' JSON.

pub mod schema;
pub mod table;

mod audit;
mod backoff;
mod calendar;
mod commit;
mod disks;
#[cfg(feature = "dynamodb")]
mod dynamo;
mod error;
mod host_cache;
mod hosts;
mod installation;
mod items;
mod jobs;
mod keys;
mod ledger;
mod metering;
mod notifications;
mod outbox;
mod owners;
mod pools;
mod records;
mod removal;
mod repair;
mod snapshot;
mod store;
mod watchers;

pub use self::audit::{Audit, reencode};
pub use self::backoff::Backoff;
pub use self::calendar::PoolUpdate;
pub use self::commit::{Basis, Grant};
pub use self::disks::StoredDisks;
#[cfg(feature = "dynamodb")]
pub use self::dynamo::DynamoTable;
pub use self::error::{BadItem, StoreError};
pub use self::installation::{InstallationState, SettingsAndPools};
pub use self::items::{Head, OwnedId, Receipt, Stored, Usage};
pub use self::jobs::{JobPage, JobUpdate, TryPage};
pub use self::ledger::LedgerQuery;
pub use self::metering::Meter;
pub use self::notifications::Outages;
pub use self::outbox::OutboxPage;
pub use self::records::RecordAndUsage;
pub use self::removal::Removal;
pub use self::repair::Repair;
pub use self::snapshot::{PoolEntries, PoolRead, PoolSnapshot};
pub use self::store::Store;
pub use self::watchers::{WatchMark, Watcher};
