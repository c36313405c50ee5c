//! A pool of equal hosts, without limits or allowances.

use std::collections::HashMap;

use anyhow::{Context, Result};
use berth_core::decide::{Change, decide, queued_summary};
use berth_core::identity::Caller;
use berth_core::ids::ReservationId;
use berth_core::pool::Pool;
use berth_core::reservation::Record;
use berth_core::resources::Resources;
use berth_core::sample;
use berth_core::settings::Settings;
use jiff::{SignedDuration, Timestamp};

use crate::trace::Job;

const TYPE: &str = "p5.48xlarge";

pub struct Fleet {
    pub pool: Pool,
    pub settings: Settings,
    pub now: Timestamp,
    /// The live records by id, which is the job's number.
    pub records: HashMap<ReservationId, Record>,
}

pub fn minute(number: u32) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(number.into())
}

impl Fleet {
    pub fn new(hosts: usize) -> Result<Self> {
        let settings =
            Settings::parse("timing = { startup_allowance = '0s', teardown_allowance = '0s' }")?;
        let host = |number| sample::host(&format!("host-{number:04}"), TYPE, &settings.catalogue);
        let mut pool = Pool::empty(&settings);
        (0..hosts)
            .filter_map(host)
            .for_each(|host| pool.hosts.insert(host));
        Ok(Self {
            pool,
            settings,
            now: minute(0),
            records: HashMap::new(),
        })
    }

    /// Puts a job at the end of the queue.
    pub fn submit(&mut self, number: usize, job: &Job) -> Result<()> {
        let kind = self.settings.catalogue.resolve("h100")?;
        let lease = SignedDuration::from_mins(job.duration_minutes.into());
        let resources = Resources {
            kind,
            gpu_count: job.gpu_count,
            nodes: job.nodes,
            lease,
            ..Resources::default()
        };
        let at = self.now + SignedDuration::from_nanos(number.try_into()?);
        let summary = queued_summary(
            number.to_string().into(),
            &Caller::named("bench"),
            resources,
            at,
        );
        self.pool.update(&summary);
        self.records
            .insert(summary.id.clone(), Record::bare(summary));
        Ok(())
    }

    /// Makes these changes to a job, in order.
    pub fn apply(
        &mut self,
        id: &ReservationId,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<()> {
        let mut record = self.records.remove(id).context("it has no record")?;
        for change in changes {
            record = decide(&record, change, &self.settings, self.now).into_record();
        }
        self.pool.update(&record.summary);
        if record.summary.is_live() {
            self.records.insert(id.clone(), record);
        }
        Ok(())
    }
}
