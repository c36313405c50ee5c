//! A trace on 128 hosts, minute by minute. Every job leaves when it is done.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};
use berth_core::decide::{Change, Checked};
use berth_core::ids::ReservationId;
use berth_core::planner;
use berth_core::reservation::Connection;
use jiff::Timestamp;

use crate::fleet::{Asked, Fleet, minute};
use crate::trace::Job;

pub const HOSTS: usize = 128;

/// Minutes, for each job.
pub struct Waits(Vec<u32>);

/// What the jobs ask for, and under which limits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    /// Each job has an owner of its own, and asks for just the time that it needs.
    Exact,
    /// The same, but it asks for the next of the usual leases.
    Rounded,
    /// And the trace's users are the owners, each with a quota of a quarter of the fleet.
    RoundedWithQuotas,
}

pub struct Replayed {
    pub waits: Waits,
    /// One for each job that had to wait with a slot. It is kept if no later one was later, and nor
    /// was the start.
    pub estimates_given: u32,
    pub estimates_kept: u32,
    /// For each wait of over ten minutes, the factor between it and the first likely wait.
    pub likely_errors: Vec<f64>,
}

/// What one job was told, and what came of it.
#[derive(Clone, Default)]
struct Course {
    promise: Option<Timestamp>,
    is_broken: bool,
    likely_start: Option<Timestamp>,
    start_minute: u32,
}

impl Course {
    fn promised(&mut self, start: Option<Timestamp>) {
        self.is_broken |= self
            .promise
            .is_some_and(|promise| start.is_none_or(|start| start > promise));
        self.promise = start.or(self.promise);
    }

    fn likely_error(&self, job: &Job) -> Option<f64> {
        let real = f64::from(self.start_minute - job.submit_minute);
        let likely = (self
            .likely_start?
            .duration_since(minute(job.submit_minute))
            .as_secs_f64()
            / 60.0)
            .max(1.0);
        (real > 10.0).then(|| (likely / real).max(real / likely))
    }
}

impl Waits {
    pub fn mean(&self) -> f64 {
        self.0.iter().copied().map(f64::from).sum::<f64>() / self.0.len() as f64
    }

    pub fn worst_for_a_whole_host(&self, jobs: &[Job]) -> u32 {
        self.0
            .iter()
            .zip(jobs)
            .filter(|(_, job)| job.gpu_count == 8)
            .map(|(wait, _)| *wait)
            .max()
            .unwrap_or_default()
    }
}

/// The minutes at which something happens, each with the jobs that end then. Arrivals are there
/// from the start.
fn agenda<T>(jobs: &[Job]) -> BTreeMap<u32, Vec<T>> {
    jobs.iter()
        .map(|job| (job.submit_minute, Vec::new()))
        .collect()
}

pub fn through_planner(jobs: &[Job], variant: Variant) -> Result<Replayed> {
    let quota = format!("limits.gpus_per_user = {}", HOSTS * 8 / 4);
    let mut fleet = Fleet::new(
        HOSTS,
        if variant == Variant::RoundedWithQuotas {
            &quota
        } else {
            ""
        },
    )?;
    let mut agenda = agenda::<ReservationId>(jobs);
    let mut arrivals = jobs.iter().enumerate().peekable();
    let mut courses = vec![Course::default(); jobs.len()];

    while let Some((now, ended)) = agenda.pop_first() {
        fleet.now = minute(now);
        for id in &ended {
            fleet.apply(id, [Change::Expire, Change::Release])?;
        }
        let mut has_arrivals = false;
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit_minute == now) {
            fleet.submit(number, job, variant.asked(number, job))?;
            has_arrivals = true;
        }

        let needs_forecast = has_arrivals && variant == Variant::Rounded;
        let plan = if needs_forecast {
            planner::plan_with_advice
        } else {
            planner::plan
        };
        let plan = plan(&fleet.pool, &fleet.settings, fleet.now);
        for wait in plan.waits {
            let course = &mut courses[wait.id.parse::<usize>()?];
            course.promised(wait.estimated_start);
            course.likely_start = course.likely_start.or(wait.likely_start);
        }
        // A slot may begin at a minute in which nothing else happens.
        let next_slot = plan
            .slots
            .values()
            .map(|slot| slot.start)
            .filter(|&start| start > fleet.now)
            .min();
        if let Some(start) = next_slot {
            agenda
                .entry((start.as_second() / 60).try_into()?)
                .or_default();
        }
        fleet.pool.calendar.slots = plan.slots;
        for start in plan.starts {
            let id = start.id.clone();
            let number = id.parse::<usize>()?;
            fleet.apply(&id, [Change::Grant(start), ready()])?;
            let course = &mut courses[number];
            course.is_broken |= course.promise.is_some_and(|promise| fleet.now > promise);
            course.start_minute = now;
            agenda
                .entry(now + jobs[number].duration_minutes)
                .or_default()
                .push(id);
        }
    }
    ensure!(
        fleet.records.is_empty(),
        "{} jobs never started",
        fleet.records.len()
    );

    let promised = || courses.iter().filter(|course| course.promise.is_some());
    let with_jobs = || courses.iter().zip(jobs);
    Ok(Replayed {
        waits: Waits(
            with_jobs()
                .map(|(course, job)| course.start_minute - job.submit_minute)
                .collect(),
        ),
        estimates_given: promised().count().try_into()?,
        estimates_kept: promised()
            .filter(|course| !course.is_broken)
            .count()
            .try_into()?,
        likely_errors: with_jobs()
            .filter_map(|(course, job)| course.likely_error(job))
            .collect(),
    })
}

impl Variant {
    fn asked(self, number: usize, job: &Job) -> Asked {
        let (owner, minutes) = match self {
            Self::Exact => (number.to_string(), job.duration_minutes),
            Self::Rounded => (number.to_string(), job.rounded_minutes()),
            Self::RoundedWithQuotas => (job.user.clone(), job.rounded_minutes()),
        };
        Asked {
            owner,
            minutes,
            ..Asked::default()
        }
    }
}

fn ready() -> Change {
    let connection = Connection {
        host_key: String::new(),
        endpoints: Vec::new(),
    };
    Change::MarkReady {
        connection,
        checked: Checked::default(),
    }
}

/// The baseline. Only the first in the queue may start, and it takes the fullest hosts that have
/// room.
///
/// The fleet's GPUs are spread over `host_count` hosts. With 1, no GPU is ever idle for want of
/// packing.
pub fn first_come_first_served(jobs: &[Job], host_count: usize) -> Waits {
    let mut free = vec![(8 * HOSTS / host_count) as u32; host_count];
    let mut agenda = agenda::<(usize, u32)>(jobs);
    let (mut line, mut waits): (VecDeque<_>, _) = (jobs.iter().collect(), Vec::new());
    while let Some((now, ended)) = agenda.pop_first() {
        ended.iter().for_each(|&(host, gpus)| free[host] += gpus);
        while let Some(job) = line.front().filter(|job| job.submit_minute <= now) {
            let (gpus, nodes) = if host_count == 1 {
                (job.gpu_count * job.nodes, 1)
            } else {
                (job.gpu_count, job.nodes)
            };
            let mut hosts: Vec<_> = (0..host_count).filter(|&host| free[host] >= gpus).collect();
            hosts.sort_by_key(|&host| free[host]);
            let Some(chosen) = hosts.get(..nodes as usize) else {
                break;
            };
            for &host in chosen {
                free[host] -= gpus;
                agenda
                    .entry(now + job.duration_minutes)
                    .or_default()
                    .push((host, gpus));
            }
            waits.push(now - job.submit_minute);
            line.pop_front();
        }
    }
    Waits(waits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_job_passes_a_waiting_group_only_under_the_planner() {
        let job = |submit_minute, gpu_count, nodes, duration_minutes| Job {
            submit_minute,
            user: String::new(),
            gpu_count,
            nodes,
            duration_minutes,
        };
        let jobs = [
            job(0, 1, 1, 100),
            job(1, 8, 128, 10),
            job(2, 1, 1, 50),
            job(3, 1, 1, 200),
        ];
        let replayed = through_planner(&jobs, Variant::Exact).unwrap();
        assert_eq!(
            (
                replayed.waits.0,
                replayed.estimates_given,
                replayed.estimates_kept
            ),
            (vec![0, 99, 0, 107], 2, 2)
        );
        assert_eq!(first_come_first_served(&jobs, HOSTS).0, [0, 99, 108, 107]);
    }
}
