//! The keys of items, and the kind of item that a key names. Notifications and metering build their
//! own keys.

use std::fmt;

use berth_core::decide::PublishedEvent;
use berth_core::ids::{DiskId, HostName, JobId, MessageId, OwnerId, PoolName, ReservationId};
use jiff::Timestamp;

pub(crate) const HEAD: &str = "head";
pub(crate) const ENTRY: &str = "entry#";
pub(crate) const HOST: &str = "host#";
pub(crate) const HOST_BLOCK: &str = "closure#";
pub(crate) const FAILED_START: &str = "failed-start#";
pub(crate) const WINDOW: &str = "window#";
pub(crate) const RESERVATION: &str = "reservation#";

/// An item's partition and sort key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub partition: String,
    pub sort: String,
}

/// What an item is, going by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub(crate) enum ItemKind {
    Settings,
    LastGoodSettings,
    Health,
    Record,
    Receipt,
    Head,
    Entry,
    Host,
    HostBlock,
    Window,
    Slots,
    Waits,
    FailedStart,
    Usage,
    OwnedId,
    Ledger,
    DiskCount,
    Disk,
    Watcher,
    Event,
    Job,
    JobTemplate,
    JobTry,
    Webhooks,
    Outages,
    Preferences,
    Notification,
    Addressed,
    MonthlySum,
    SummedLedger,
    Meter,
    FleetUse,
    /// A job's place in a list, or the mark of a live job. Its body is empty.
    JobIndex,
    /// The gpu-dev crate's, or a later version's.
    Other,
}

impl ItemKind {
    /// Whether a repair may simply delete a corrupt one. A tick writes it again, or nothing depends
    /// on it.
    pub fn is_disposable(self) -> bool {
        matches!(
            self,
            Self::LastGoodSettings
                | Self::Health
                | Self::Host
                | Self::Slots
                | Self::Waits
                | Self::FailedStart
                | Self::Watcher
                | Self::Event
                | Self::Outages
                | Self::Notification
                | Self::Addressed
                | Self::SummedLedger
        )
    }
}

impl Key {
    pub(crate) fn new(partition: impl Into<String>, sort: impl Into<String>) -> Self {
        Self {
            partition: partition.into(),
            sort: sort.into(),
        }
    }

    pub(crate) fn settings() -> Self {
        Self::new("installation", "settings")
    }

    pub(crate) fn kind(&self) -> ItemKind {
        let family = self.partition.split('#').next().unwrap_or_default();
        match (family, self.sort.split('#').next().unwrap_or_default()) {
            ("installation", "settings") => ItemKind::Settings,
            ("installation", "last-good-settings") => ItemKind::LastGoodSettings,
            ("installation", "health") => ItemKind::Health,
            ("installation", "webhooks") => ItemKind::Webhooks,
            ("installation", "outages") => ItemKind::Outages,
            ("owner", "preferences") => ItemKind::Preferences,
            ("owner", "notification") | ("notifications", _) => ItemKind::Notification,
            ("destination", _) => ItemKind::Addressed,
            ("monthly-sums", _) => ItemKind::MonthlySum,
            ("metering", "ledger") => ItemKind::SummedLedger,
            ("metering", "fleet") => ItemKind::Meter,
            ("metering", "hour" | "month") => ItemKind::FleetUse,
            ("reservation", "record") => ItemKind::Record,
            ("reservation", "message") | ("owner", "disk-message") => ItemKind::Receipt,
            ("pool", "head") => ItemKind::Head,
            ("pool", "entry") => ItemKind::Entry,
            ("pool", "host") => ItemKind::Host,
            ("pool", "closure") => ItemKind::HostBlock,
            ("pool", "window") => ItemKind::Window,
            ("pool", "calendar-slots") => ItemKind::Slots,
            ("pool", "calendar-waits") => ItemKind::Waits,
            ("pool", "failed-start") => ItemKind::FailedStart,
            ("owner", "usage") => ItemKind::Usage,
            ("owner", "reservation") => ItemKind::OwnedId,
            ("owner", "ended") | ("ledger", _) => ItemKind::Ledger,
            ("owner", "disks") => ItemKind::DiskCount,
            ("disks", _) => ItemKind::Disk,
            ("watcher", "mark") => ItemKind::Watcher,
            ("outbox", _) => ItemKind::Event,
            ("job", "job") => ItemKind::Job,
            ("job", "template") => ItemKind::JobTemplate,
            ("job", "try") => ItemKind::JobTry,
            ("owner", "job") | ("jobs" | "live-jobs", _) => ItemKind::JobIndex,
            _ => ItemKind::Other,
        }
    }

    pub(crate) fn pool(&self) -> Option<PoolName> {
        self.partition.strip_prefix("pool#").map(PoolName::from)
    }

    /// The reservation whose entry this is the key of.
    pub(crate) fn entry_id(&self) -> Option<ReservationId> {
        self.sort.strip_prefix(ENTRY).map(ReservationId::from)
    }

    pub(crate) fn entry(pool: &PoolName, id: &ReservationId) -> Self {
        Self::in_pool(pool, ENTRY, id)
    }

    /// What the keys of all events begin with.
    pub(crate) fn outbox() -> Self {
        Self::new("outbox", "")
    }

    /// The time comes first, so that the oldest events are delivered first.
    pub(crate) fn event(event: &PublishedEvent) -> Self {
        let sort = format!("{:.6}#{}#{}", event.at, event.reservation_id, event.number);
        Self {
            sort,
            ..Self::outbox()
        }
    }

    pub(crate) fn last_good_settings() -> Self {
        Self::new("installation", "last-good-settings")
    }

    pub(crate) fn health() -> Self {
        Self::new("installation", "health")
    }

    pub(crate) fn record(id: &ReservationId) -> Self {
        Self::new(format!("{RESERVATION}{id}"), "record")
    }

    pub(crate) fn receipt(id: &ReservationId, message_id: &MessageId) -> Self {
        Self::new(
            format!("{RESERVATION}{id}"),
            format!("message#{message_id}"),
        )
    }

    pub(crate) fn in_pool(pool: &PoolName, kind: &str, name: &str) -> Self {
        Self::new(format!("pool#{pool}"), format!("{kind}{name}"))
    }

    pub(crate) fn head(pool: &PoolName) -> Self {
        Self::in_pool(pool, HEAD, "")
    }

    pub(crate) fn block(pool: &PoolName, host: &HostName, is_timed: bool) -> Self {
        Self::in_pool(
            pool,
            HOST_BLOCK,
            &format!("{host}#{}", if is_timed { "timed" } else { "open-ended" }),
        )
    }

    /// Without a time, what the keys of all that host's windows begin with.
    pub(crate) fn window(pool: &PoolName, host: &HostName, from: Option<Timestamp>) -> Self {
        let from = from.map(|from| format!("{from:.0}")).unwrap_or_default();
        Self::in_pool(pool, WINDOW, &format!("{host}#{from}"))
    }

    /// It sorts before the entries, so a query reads a slot before it reads that slot's request.
    pub(crate) fn slots(pool: &PoolName, shard: u64) -> Self {
        Self::in_pool(pool, "calendar-slots#", &shard.to_string())
    }

    pub(crate) fn waits(pool: &PoolName, shard: u64) -> Self {
        Self::in_pool(pool, "calendar-waits#", &shard.to_string())
    }

    /// With an empty owner, what the keys of all that host's failed starts begin with.
    pub(crate) fn failed_start(pool: &PoolName, host: &HostName, owner: &str) -> Self {
        Self::in_pool(pool, FAILED_START, &format!("{host}#{owner}"))
    }

    /// Outside the pool's partition, so that no read of a pool, by any version, meets it.
    pub(crate) fn watcher(pool: &PoolName) -> Self {
        Self::new(format!("watcher#{pool}"), "mark")
    }

    pub(crate) fn usage(owner: &OwnerId) -> Self {
        Self::new(format!("owner#{owner}"), "usage")
    }

    /// `id` may be the start of an id.
    pub(crate) fn owned_id(owner: &OwnerId, id: &str) -> Self {
        Self::new(format!("owner#{owner}"), format!("{RESERVATION}{id}"))
    }

    pub(crate) fn disk(DiskId { owner, name }: &DiskId) -> Self {
        Self::disks(&format!("{owner}#{name}"))
    }

    pub(crate) fn disks(prefix: &str) -> Self {
        Self::new("disks", prefix)
    }

    pub(crate) fn disk_count(owner: &OwnerId) -> Self {
        Self::new(format!("owner#{owner}"), "disks")
    }

    pub(crate) fn disk_receipt(owner: &OwnerId, message_id: &MessageId) -> Self {
        Self::new(
            format!("owner#{owner}"),
            format!("disk-message#{message_id}"),
        )
    }

    pub(crate) fn job(id: &JobId) -> Self {
        Self::new(format!("job#{id}"), "job")
    }

    pub(crate) fn job_template(id: &JobId) -> Self {
        Self::new(format!("job#{id}"), "template")
    }

    /// With fewer parts, what the keys of all the task's tries, or all the job's, begin with.
    pub(crate) fn job_try(id: &JobId, task: Option<u32>, number: Option<u32>) -> Self {
        let task = task.map(|task| format!("{task:07}#")).unwrap_or_default();
        let number = number
            .map(|number| format!("{number:03}"))
            .unwrap_or_default();
        Self::new(format!("job#{id}"), format!("try#{task}{number}"))
    }

    pub(crate) fn live_jobs(prefix: &str) -> Self {
        Self::new("live-jobs", prefix)
    }

    /// In everyone's list of jobs or in one owner's. `place` is a time and an id, or empty.
    pub(crate) fn listed_job(owner: Option<&OwnerId>, place: &str) -> Self {
        match owner {
            Some(owner) => Self::new(format!("owner#{owner}"), format!("job#{place}")),
            None => Self::new("jobs", place),
        }
    }

    /// The job that this key of a list or of a mark names.
    pub(crate) fn listed_job_id(&self) -> JobId {
        self.sort.rsplit('#').next().unwrap_or_default().into()
    }

    /// In everyone's ledger or in one owner's. Without a place, what all its keys begin with.
    pub(crate) fn ledger(
        owner: Option<&OwnerId>,
        place: Option<(Timestamp, &ReservationId)>,
    ) -> Self {
        let place = place
            .map(|(ended, id)| format!("{ended:.6}#{id}"))
            .unwrap_or_default();
        match owner {
            Some(owner) => Self::new(format!("owner#{owner}"), format!("ended#{place}")),
            None => Self::new("ledger", place),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} / {}", self.partition, self.sort)
    }
}
