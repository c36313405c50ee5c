//! A trace on 128 hosts, minute by minute. Every job runs for exactly its lease.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use berth_core::decide::{Change, Checked};
use berth_core::ids::ReservationId;
use berth_core::planner;
use berth_core::reservation::Connection;

use crate::fleet::{Fleet, minute};
use crate::trace::Job;

pub const HOSTS: usize = 128;

/// Minutes, for each job.
pub struct Waits(Vec<u32>);

pub struct Replayed {
    pub waits: Waits,
    /// One for each job that had to wait: the estimate that it got on arrival.
    pub estimates_given: u32,
    pub estimates_kept: u32,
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

pub fn through_planner(jobs: &[Job]) -> Result<Replayed> {
    let mut fleet = Fleet::new(HOSTS)?;
    let mut agenda = agenda::<ReservationId>(jobs);
    let mut arrivals = jobs.iter().enumerate().peekable();
    let mut starts = vec![0; jobs.len()];
    let mut estimates = vec![None; jobs.len()];
    while let Some((now, ended)) = agenda.pop_first() {
        fleet.now = minute(now);
        for id in &ended {
            fleet.apply(id, [Change::Expire, Change::Release])?;
        }
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit_minute == now) {
            fleet.submit(number, job)?;
        }
        let plan = planner::plan(&fleet.pool, &fleet.settings, fleet.now);
        for wait in plan.waits {
            estimates[wait.id.parse::<usize>()?]
                .get_or_insert(wait.estimated_start.context("a job has no estimate")?);
        }
        for start in plan.starts {
            let id = start.id.clone();
            let number = id.parse::<usize>()?;
            let connection = Connection {
                host_key: String::new(),
                endpoints: Vec::new(),
            };
            fleet.apply(
                &id,
                [
                    Change::Grant(start),
                    Change::MarkReady {
                        connection,
                        checked: Checked::default(),
                    },
                ],
            )?;
            starts[number] = now;
            agenda
                .entry(now + jobs[number].duration_minutes)
                .or_default()
                .push(id);
        }
    }
    anyhow::ensure!(
        fleet.records.is_empty(),
        "{} jobs never started",
        fleet.records.len()
    );
    let kept = starts
        .iter()
        .zip(&estimates)
        .filter_map(|(&start, estimate)| Some(minute(start) <= (*estimate)?));
    let (estimates_given, estimates_kept) = kept.fold((0, 0), |(given, kept), is_kept| {
        (given + 1, kept + u32::from(is_kept))
    });
    let waits = Waits(
        starts
            .iter()
            .zip(jobs)
            .map(|(start, job)| start - job.submit_minute)
            .collect(),
    );
    Ok(Replayed {
        waits,
        estimates_given,
        estimates_kept,
    })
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
        let replayed = through_planner(&jobs).unwrap();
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
