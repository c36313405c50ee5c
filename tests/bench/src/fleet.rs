//! A pool of equal hosts, without allowances.

use std::collections::{BTreeMap, HashMap};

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

/// Each label with its number of values.
const LABELS: [(&str, usize); 3] = [("rack", 7), ("row", 3), ("shelf", 2)];
/// Labels that every host has.
const FLAGS: usize = 14;

/// The parts of a request that a trace does not give.
#[derive(Default)]
pub struct Asked {
    pub owner: String,
    pub minutes: u32,
    pub labels: BTreeMap<String, String>,
}

/// Labels that no other number gets: one that picks some of the hosts, and the number's own flags.
pub fn labels_of(number: usize) -> BTreeMap<String, String> {
    let (key, values) = LABELS[number % LABELS.len()];
    let flags = (0..FLAGS).filter(|flag| number >> flag & 1 == 1);
    let flags = flags.map(|flag| (format!("flag-{flag}"), "on".to_owned()));
    flags
        .chain([(key.to_owned(), (number / LABELS.len() % values).to_string())])
        .collect()
}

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
    /// `limits` are lines of the settings. Each host has a rack, a row and a shelf as labels.
    pub fn new(hosts: usize, limits: &str) -> Result<Self> {
        let settings = Settings::parse(&format!(
            "timing = {{ startup_allowance = '0s', teardown_allowance = '0s' }}\n{limits}"
        ))?;
        let host = |number: usize| {
            let mut host = sample::host(&format!("host-{number:04}"), TYPE, &settings.catalogue)?;
            host.labels.extend(
                LABELS.map(|(key, values)| (key.to_owned(), (number % values).to_string())),
            );
            host.labels
                .extend((0..FLAGS).map(|flag| (format!("flag-{flag}"), "on".to_owned())));
            Some(host)
        };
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
    pub fn submit(&mut self, number: usize, job: &Job, asked: Asked) -> Result<()> {
        let resources = Resources {
            kind: self.settings.catalogue.resolve("h100")?,
            gpu_count: job.gpu_count,
            nodes: job.nodes,
            lease: SignedDuration::from_mins(asked.minutes.into()),
            node_labels: asked.labels,
            ..Resources::default()
        };
        let at = self.now + SignedDuration::from_nanos(number.try_into()?);
        let summary = queued_summary(
            number.to_string().into(),
            &Caller::named(&asked.owner),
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
            let decision = decide(&record, change, &self.settings, self.now);
            if let Some(latest) = decision.effects().unused_share {
                self.pool.unused_share = self.pool.unused_share.averaged_with(latest);
            }
            record = decision.into_record();
        }
        self.pool.update(&record.summary);
        if record.summary.is_live() {
            self.records.insert(id.clone(), record);
        }
        Ok(())
    }
}
