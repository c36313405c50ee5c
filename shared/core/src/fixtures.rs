//! Small builders for this crate's tests.

use jiff::{SignedDuration, Timestamp};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::decide::{Change, Checked, Lookups, Submission, decide, intake};
use crate::facts::Note;
use crate::fleet::host::{Allocatable, Host, WHOLE_GPUS};
use crate::identity::Caller;
use crate::planner::{self, Plan};
use crate::pool::Pool;
use crate::request::{Command, Message};
use crate::reservation::{Connection, Record, State};
use crate::sample;
use crate::settings::Settings;

pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

pub fn ready() -> Change {
    let connection = Connection {
        host_key: String::new(),
        endpoints: Vec::new(),
    };
    Change::MarkReady {
        connection,
        checked: Checked::default(),
    }
}

/// A pool, its settings and its clock.
pub struct World {
    pub pool: Pool,
    pub settings: Settings,
    pub now: Timestamp,
    arrivals: i64,
}

impl World {
    /// Healthy, empty hosts of these types in one zone, named a, b, c...
    pub fn new(instance_types: &[&str], settings: &str) -> Self {
        let settings = Settings::parse(settings).unwrap();
        let mut pool = Pool::empty(&settings);
        for (instance_type, name) in instance_types.iter().zip('a'..) {
            pool.hosts.insert(
                sample::host(&name.to_string(), instance_type, &settings.catalogue).unwrap(),
            );
        }
        Self {
            pool,
            settings,
            now: "2027-01-04T09:00:00Z".parse().unwrap(),
            arrivals: 0,
        }
    }

    /// This many p5.48xlarge.
    pub fn h100(hosts: usize, settings: &str) -> Self {
        Self::new(&vec!["p5.48xlarge"; hosts], settings)
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.pool.hosts.get_mut(name).unwrap()
    }

    pub fn gpus(&mut self, host: &str) -> &mut Allocatable {
        &mut self.host(host).devices.get_mut(WHOLE_GPUS).unwrap().stock
    }

    /// Puts a request in the queue. Its id is r1, r2... and its type h100 unless it says otherwise.
    pub fn try_request(&mut self, fields: Value) -> Result<Record, Note> {
        let mut body = json!({"gpu_type": "h100", "user_id": "dev", "ssh_public_keys": [KEY]});
        body.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let Message { user_id, command } =
            Message::parse(&body.to_string()).map_err(|refusal| refusal.note())?;
        let Command::Reserve(reserve) = command else {
            panic!("not a reservation")
        };
        let number = self.arrivals + 1;
        let submission = Submission {
            job: None,
            id: format!("r{number}").into(),
            name: None,
            caller: Caller::named(&user_id.unwrap_or_default()),
            request: reserve.request,
        };
        let lookups = Lookups {
            disks: self.pool.disks.values().cloned().collect(),
            ..Lookups::default()
        };
        let at = self.now + SignedDuration::from_nanos(number);
        let decision = intake(&submission, &lookups, &self.pool, &self.settings, at);
        let record = decision.record().clone();
        if let Some(slot) = &decision.effects().slot {
            let plan = planner::plan_with_change(
                &self.pool,
                &record.summary,
                Some(slot),
                &self.settings,
                at,
            );
            assert_eq!(plan.moves, [], "a booking moved a start");
            self.pool.calendar = plan.calendar();
        }
        if let Some(refusal) = record.refusal() {
            return Err(refusal.clone());
        }
        self.arrivals = number;
        self.pool.update(&record.summary);
        Ok(record)
    }

    /// Makes a change to a record, and tells the pool.
    pub fn apply(&mut self, record: &mut Record, change: Change) {
        *record = decide(record, change, &self.settings, self.now).into_record();
        self.pool.update(&record.summary);
    }

    /// Takes a reservation out of the pool, as if it had never been there.
    pub fn forget(&mut self, id: &str) {
        let mut summary = self.pool.reservations.get(&id.into()).unwrap().clone();
        summary.state = State::Refused { at: self.now };
        self.pool.update(&summary);
    }

    pub fn request(&mut self, fields: Value) -> Record {
        self.try_request(fields).unwrap()
    }

    pub fn ask(&mut self, gpu_count: u32, hours: f64) -> Record {
        self.request(json!({"gpu_count": gpu_count, "duration_hours": hours}))
    }

    pub fn plan(&self) -> Plan {
        planner::plan(&self.pool, &self.settings, self.now)
    }

    /// Plans, and stores the calendar as the engine does.
    pub fn publish(&mut self) -> Plan {
        let plan = planner::plan_with_advice(&self.pool, &self.settings, self.now);
        self.pool.calendar = plan.calendar();
        plan
    }

    /// Grants a request that the planner starts.
    pub fn grant(&mut self, mut record: Record) -> Record {
        let start = self
            .plan()
            .starts
            .into_iter()
            .find(|start| start.id == record.summary.id)
            .unwrap();
        self.apply(&mut record, Change::Grant(start));
        record
    }

    /// A reservation that is active from now.
    pub fn active(&mut self, fields: Value) -> Record {
        let record = self.request(fields);
        let mut record = self.grant(record);
        self.apply(&mut record, ready());
        record
    }
}
