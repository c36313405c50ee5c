//! The pools of a cluster dump, in memory, with the functions' own intake and admission applied to
//! them.

use std::collections::{BTreeMap, HashMap};

use berth_core::decide::{self, Lookups, Submission};
use berth_core::facts::Code;
use berth_core::fleet::host::Host;
use berth_core::ids::{OwnerId, PoolName, ReservationId};
use berth_core::planner::{self, Start, Wait};
use berth_core::pool::{Commitment, Pool};
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::Settings;
use jiff::{SignedDuration, Timestamp};

use super::Planned;
use super::arrivals::Arrival;

type Promises = BTreeMap<OwnerId, Vec<(PoolName, Commitment)>>;

pub struct Fleet<'a> {
    pub pools: BTreeMap<PoolName, Pool>,
    pub settings: &'a Settings,
    pub now: Timestamp,
    /// What each owner has been granted in all pools, in sevenths of a GPU.
    held: BTreeMap<OwnerId, u32>,
    /// What each owner has been promised, and by which pool.
    promised: Promises,
    /// From each pool's latest plan.
    starts: HashMap<ReservationId, Start>,
    waits: HashMap<ReservationId, Wait>,
}

impl<'a> Fleet<'a> {
    pub fn new(hosts: Vec<Host>, settings: &'a Settings, now: Timestamp) -> Self {
        let mut pools = BTreeMap::new();
        for host in hosts {
            if let Some(row) = settings.catalogue.get(&host.instance_type) {
                let pool = pools
                    .entry(row.model.clone())
                    .or_insert_with(|| Pool::empty(settings));
                pool.hosts
                    .insert(host.tolerating(&settings.hosts.tolerated_taints));
            }
        }
        Self {
            pools,
            settings,
            now,
            held: BTreeMap::new(),
            promised: BTreeMap::new(),
            starts: HashMap::new(),
            waits: HashMap::new(),
        }
    }

    /// Gives each request its record, and queues those that are accepted. A repeat counts once.
    pub fn intake(&mut self, arrivals: Vec<Arrival>) -> Vec<Planned> {
        let mut all: Vec<Planned> = Vec::new();
        let mut places = HashMap::<_, usize>::new();
        for (
            Arrival {
                source,
                mut submission,
            },
            number,
        ) in arrivals.into_iter().zip(1..)
        {
            if let Some(&place) = places.get(&submission.id) {
                if submission.as_repeat_of(all[place].record.clone()).is_some() {
                    continue;
                }
                submission = submission.refiled(&format!("plan/taken/{number}").into());
            }
            places.insert(submission.id.clone(), all.len());
            let record =
                self.intake_one(&submission, self.now + SignedDuration::from_nanos(number));
            all.push(Planned {
                source,
                record,
                wait: None,
            });
        }
        all
    }

    fn intake_one(&mut self, submission: &Submission, at: Timestamp) -> Record {
        let empty = || Pool::empty(self.settings);
        let pool = match submission.kind(self.settings) {
            Some(kind) => self.pools.entry(kind.pool).or_insert_with(empty),
            None => &mut empty(),
        };
        if let Some(kind) = submission
            .kind(self.settings)
            .filter(|_| submission.is_booking())
        {
            pool.promised_elsewhere = promised_elsewhere(&self.promised, &kind.pool);
        }
        let decision = decide::intake(submission, &Lookups::default(), pool, self.settings, at);
        if let Some(slot) = &decision.effects().slot {
            let booking = &decision.record().summary;
            pool.calendar.slots =
                planner::plan_with_change(pool, booking, Some(slot), self.settings, at).slots;
            promise(&mut self.promised, booking, self.settings);
        }
        pool.disks.extend(
            decision
                .effects()
                .new_disk
                .clone()
                .map(|disk| (disk.id(), disk)),
        );
        let mut record = decision.into_record();
        // A dump has no disks, so every disk looks new.
        record
            .notices
            .retain(|warning| warning.code != Code::NewDisk);
        pool.update(&record.summary);
        record
    }

    /// Admits the requests in the order of their arrival, which is the order in which they take
    /// quotas and disks.
    pub fn admit(&mut self, all: &mut [Planned]) {
        for Planned { record, wait, .. } in all
            .iter_mut()
            .filter(|one| one.record.summary.status() == Status::Queued)
        {
            if self.needs_new_plan(&record.summary) {
                self.plan(&record.summary.resources.kind.pool);
            }
            match self.starts.remove(&record.summary.id) {
                Some(start) => self.grant(record, &start),
                None => *wait = self.waits.remove(&record.summary.id),
            }
            if let Some(wait) = wait {
                let warning = wait
                    .waiting()
                    .warning(&record.summary, &self.settings.limits);
                record.notices.extend(warning.map(|warning| warning.note()));
                if wait.estimated_start.is_some() && !record.summary.is_waiting_booking() {
                    promise(&mut self.promised, &record.summary, self.settings);
                }
            }
        }
    }

    /// A pool's plan holds until a grant or a slot in another pool takes the disk or the quota that it
    /// counted on.
    fn needs_new_plan(&self, request: &Summary) -> bool {
        let is_planned =
            self.starts.contains_key(&request.id) || self.waits.contains_key(&request.id);
        let is_within_quota = request
            .resources
            .is_within_quota(self.held_by(&request.owner), &self.settings.limits);
        let mut promised = self.promised.get(&request.owner).into_iter().flatten();
        let is_promised_elsewhere = promised.any(|(pool, _)| Some(pool) != request.pool());
        !is_planned || request.resources.disk.is_some() || !is_within_quota || is_promised_elsewhere
    }

    fn plan(&mut self, name: &PoolName) {
        let Some(pool) = self.pools.get_mut(name) else {
            return;
        };
        let here = pool.reservations.held_by_owner();
        let elsewhere =
            |(owner, held): (&OwnerId, &u32)| (owner.clone(), held - here.get(owner).unwrap_or(&0));
        pool.held_elsewhere = self.held.iter().map(elsewhere).collect();
        pool.promised_elsewhere = promised_elsewhere(&self.promised, name);
        let plan = planner::plan_with_advice(pool, self.settings, self.now);
        pool.calendar.slots = plan.slots;
        self.starts.retain(|id, _| !pool.reservations.contains(id));
        self.starts.extend(
            plan.starts
                .into_iter()
                .map(|start| (start.id.clone(), start)),
        );
        self.waits
            .extend(plan.waits.into_iter().map(|wait| (wait.id.clone(), wait)));
    }

    fn grant(&mut self, record: &mut Record, start: &Start) {
        let held = self.held_by(&record.summary.owner);
        let Some(decision) = decide::admit(record, start, held, self.settings, self.now) else {
            return;
        };
        *record = decision.into_record();
        let summary = &record.summary;
        self.held
            .insert(summary.owner.clone(), held + summary.held_slices());
        for (name, pool) in &mut self.pools {
            if Some(name) == summary.pool() {
                pool.update(summary);
            } else {
                pool.mark_disk_held(summary);
            }
        }
    }

    fn held_by(&self, owner: &OwnerId) -> u32 {
        self.held.get(owner).copied().unwrap_or_default()
    }
}

fn promise(promises: &mut Promises, request: &Summary, settings: &Settings) {
    if let Some(commitment) = Commitment::of(request, &settings.limits) {
        promises
            .entry(request.owner.clone())
            .or_default()
            .push((request.resources.kind.pool.clone(), commitment));
    }
}

fn promised_elsewhere(promises: &Promises, here: &PoolName) -> BTreeMap<OwnerId, Vec<Commitment>> {
    let elsewhere = |all: &[(PoolName, Commitment)]| {
        all.iter()
            .filter(|(pool, _)| pool != here)
            .map(|(_, commitment)| commitment.clone())
            .collect()
    };
    promises
        .iter()
        .map(|(owner, all)| (owner.clone(), elsewhere(all)))
        .collect()
}
