//! `berth fabric test`: nccl-tests' all-reduce, as a job.

mod log;
mod sweep;
mod text;
mod verdict;

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_api::job::{Job, JobCancellation, JobState, NewJob, Try, Work};
use berth_api::reservation::{NewReservation, Status};
use berth_core::text::counted;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::log::Row;
use self::verdict::{Expected, Fault, FaultCode};
use crate::commands::INTERRUPTED;
use crate::interruptions::Interruptions;
use crate::job::follow::Follower;
use crate::output::{Output, tell};
use crate::remote::{Api, ApiError, Chosen, Remote, TryId, patiently};

/// It covers the script's own limit of ten minutes.
const LEASE_HOURS: f64 = 0.25;
const PAUSE: Duration = Duration::from_secs(2);

/// Test the network between hosts.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Test(Test),
}

/// Run nccl-tests' all_reduce_perf on whole hosts, and check that it used EFA.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth fabric test h100 --nodes 4
  berth fabric test h100 --host ip-10-0-1-7,ip-10-0-1-9 --min-bandwidth 400
  berth fabric test h100 --sweep

It passes only if every rank uses libfabric on EFA and no value is wrong.

Exit status: 0 if it passed; 1 if not; 130 after Ctrl-C, which cancels its jobs.")]
struct Test {
    /// The GPU model or instance type to test
    #[arg(value_name = "TYPE", value_parser = type_alone)]
    gpu_type: String,
    /// The number of whole hosts to test together [default: 2, or as many as are named]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    nodes: Option<u32>,
    /// Test these hosts, named as `berth hosts` shows them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// Test all the idle hosts in pairs, and name the slow ones
    #[arg(long, conflicts_with_all = ["nodes", "host"])]
    sweep: bool,
    /// Fail if the bus bandwidth at the largest message size is below this
    #[arg(long, value_name = "GB/S", value_parser = bandwidth)]
    min_bandwidth: Option<f64>,
    /// An image with Open MPI and nccl-tests [default: the type's]
    #[arg(long)]
    image: Option<String>,
    /// The team whose quota the test uses, if you are in several
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize, Deserialize)]
struct Run {
    passed: bool,
    job_id: String,
    hosts: Vec<String>,
    ranks: u32,
    /// GB/s, at the largest size.
    bus_bandwidth: Option<f64>,
    sizes: Vec<Row>,
    faults: Vec<Fault>,
}

#[derive(Default, Serialize, Deserialize)]
struct Sweep {
    runs: Vec<Run>,
    suspect_hosts: Vec<String>,
    unpaired_hosts: Vec<String>,
}

struct Tester<'a> {
    test: &'a Test,
    api: &'a Api<'a>,
    /// The jobs to cancel if the command stops early.
    open_jobs: RefCell<Vec<String>>,
}

/// It always takes whole hosts, so a count says nothing.
fn type_alone(text: &str) -> Result<String> {
    Ok(crate::values::hardware(text)?.0)
}

fn bandwidth(text: &str) -> Result<f64> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.context("give a number of GB/s above 0, such as 400")
}

pub async fn run(Arguments { command }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let Command::Test(test) = command;
    let api = remote.api().await?;
    let tester = Tester {
        test: &test,
        api: &api,
        open_jobs: RefCell::default(),
    };
    let outcome = match Interruptions::catch()?.or(tester.test()).await {
        Some(passed) => passed.map(|passed| u8::from(!passed)),
        None => Ok(INTERRUPTED),
    };
    for id in tester.open_jobs.take() {
        match api.cancel_job(&id, &JobCancellation::default()).await {
            Err(error) if !ApiError::is_refusal(&error) => {
                tell(&format!("The job may still run. Use `berth cancel {id}`."))
            }
            _ => {}
        }
    }
    outcome.map(ExitCode::from)
}

impl Tester<'_> {
    /// Prints the result, and says whether it is a pass.
    async fn test(&self) -> Result<bool> {
        let test = self.test;
        if test.sweep {
            let sweep = self.sweep().await?;
            test.output.show(&sweep, text::sweep)?;
            return Ok(sweep.suspect_hosts.is_empty() && sweep.runs.iter().all(|run| run.passed));
        }
        let nodes = test.nodes.unwrap_or((test.host.len() as u32).max(2));
        let hosts = self.api.whole_host_names(&test.host).await?;
        let job = self.submit(&test.gpu_type, nodes, &hosts).await?;
        let run = self.finish(job, &hosts).await?;
        test.output.show(&run, text::run)?;
        Ok(run.passed)
    }

    async fn sweep(&self) -> Result<Sweep> {
        let gpu_type = &self.test.gpu_type;
        let mut hosts = self.api.hosts(Some(gpu_type.clone())).await?.hosts;
        hosts.retain(|host| sweep::is_of_type(host, gpu_type));
        let mut sweep = Sweep::default();
        for set in sweep::idle_sets(&hosts) {
            let instance_type = &set[0].instance_type;
            let mut runs = self.run_pairs(instance_type, sweep::pairs(&set)).await?;
            runs.extend(
                self.run_pairs(instance_type, sweep::second_round(&runs))
                    .await?,
            );
            if runs.is_empty() {
                sweep
                    .unpaired_hosts
                    .extend(set.iter().map(|host| host.name.clone()));
            }
            sweep
                .suspect_hosts
                .extend(sweep::suspects(&runs).into_iter().cloned());
            sweep.runs.extend(runs);
        }
        let none =
            "No two idle hosts of that type have EFA and share a zone. `berth hosts` shows them.";
        ensure!(!sweep.runs.is_empty(), ApiError::Refused(none.to_owned()));
        Ok(sweep)
    }

    async fn run_pairs(&self, instance_type: &str, pairs: Vec<sweep::Pair>) -> Result<Vec<Run>> {
        let mut jobs = Vec::new();
        for pair in &pairs {
            jobs.push(self.submit(instance_type, 2, pair).await?);
        }
        if !jobs.is_empty() {
            tell(&format!(
                "Testing {} of {instance_type}.",
                counted(jobs.len(), "pair")
            ));
        }
        let mut runs = Vec::new();
        for (job, pair) in jobs.into_iter().zip(&pairs) {
            let run = self.finish(job, pair).await?;
            // The image is the same for every pair, so its faults say nothing about a host.
            if let Some(fault) = run
                .faults
                .iter()
                .find(|fault| fault.code == FaultCode::MissingTool)
            {
                return Err(ApiError::Refused(fault.message.clone()).into());
            }
            runs.push(run);
        }
        Ok(runs)
    }

    async fn submit(&self, gpu_type: &str, nodes: u32, hosts: &[String]) -> Result<Job> {
        let id = Uuid::new_v4().to_string();
        self.open_jobs.borrow_mut().push(id.clone());
        let job = NewJob {
            hosts: NewReservation {
                gpu_type: gpu_type.to_owned(),
                nodes: Some(nodes),
                duration_hours: Some(LEASE_HOURS),
                efa: Some("required".to_owned()),
                name: Some("fabric-test".to_owned()),
                image: self.test.image.clone(),
                host_names: hosts.to_vec(),
                team: self.test.team.clone(),
                ..NewReservation::default()
            },
            work: Work {
                job_id: Some(id),
                command: include_str!("fabric/all-reduce.sh").to_owned(),
                ..Work::default()
            },
        };
        // A job that is refused is stored as failed, and its owner is notified.
        let dry_run = [("dry_run", Some("true".to_owned()))];
        self.api.post::<Job>(&["jobs"], &dry_run, &job).await?;
        self.api.post(&["jobs"], &[], &job).await
    }

    async fn finish(&self, job: Job, named_hosts: &[String]) -> Result<Run> {
        let job_id = job.job_id.clone();
        let ranks = job.nodes * job.gpu_count;
        let mut follower = Follower::new(self.api, Chosen { job, task: None }, 1, None);
        tokio::select! {
            started = follower.follow(|job, _| job.state != JobState::Queued) => started?,
            message = self.failed_check(&job_id, !named_hosts.is_empty()) => {
                let faults = vec![Fault { code: FaultCode::CheckFailed, message: message? }];
                self.api.cancel_job(&job_id, &JobCancellation::default()).await?;
                return Ok(Run { job_id, hosts: named_hosts.to_vec(), ranks, faults, ..Run::default() });
            }
        }
        // A reservation shows its hosts only while it holds them.
        let mut hosts = Vec::new();
        if let Some(its_try) = follower.chosen.job.tries.last() {
            let reservation = self.api.reservation(&its_try.reservation_id).await?;
            hosts.extend(
                reservation
                    .hosts
                    .into_iter()
                    .map(|placement| placement.host),
            );
        }
        follower.follow(|_, _| false).await?;
        let job = follower.chosen.job;
        self.open_jobs.borrow_mut().retain(|id| *id != job.job_id);

        let (sizes, mut faults) = match job.tries.last().filter(|one| one.started_at.is_some()) {
            Some(its_try) => verdict::judge(
                &self.output(&job, its_try).await?,
                Expected {
                    ranks,
                    floor: self.test.min_bandwidth,
                },
            ),
            None => Default::default(),
        };
        if job.state != JobState::Succeeded
            && faults
                .iter()
                .all(|fault| fault.code != FaultCode::MissingTool)
        {
            let message = job.reason.map(|reason| reason.message).unwrap_or_default();
            faults.push(Fault {
                code: FaultCode::JobFailed,
                message,
            });
        }
        Ok(Run {
            passed: faults.is_empty(),
            job_id: job.job_id,
            hosts: if hosts.is_empty() {
                named_hosts.to_vec()
            } else {
                hosts
            },
            ranks,
            bus_bandwidth: verdict::at_largest_size(&sizes),
            sizes,
            faults,
        })
    }

    /// Returns the EFA check's message once that check has failed and the job cannot move to other
    /// hosts. Otherwise the job would stay queued for days because of the fault that it tests for.
    async fn failed_check(&self, job_id: &str, has_named_hosts: bool) -> Result<String> {
        loop {
            tokio::time::sleep(PAUSE).await;
            let Some(its_try) = patiently(async || self.api.job(job_id).await)
                .await?
                .tries
                .pop()
            else {
                continue;
            };
            let reservation =
                patiently(async || self.api.reservation(&its_try.reservation_id).await).await?;
            let is_paused = reservation
                .waiting
                .is_some_and(|waiting| waiting.reason.code == "paused");
            let verdict = reservation.details.and_then(|details| details.efa_verdict);
            if let Some(verdict) = verdict
                .filter(|_| reservation.status == Status::Queued && (is_paused || has_named_hosts))
            {
                return Ok(verdict.message);
            }
        }
    }

    /// What node 0 printed.
    async fn output(&self, job: &Job, its_try: &Try) -> Result<String> {
        let id = TryId::new(&job.job_id, its_try);
        let mut output = Vec::new();
        let mut after = None;
        loop {
            let page = self.api.files(id, "node-0/logs/", after.as_deref()).await?;
            for file in &page.files {
                output.extend(self.api.download_listed(id, file).await?);
            }
            after = page
                .files
                .last()
                .map(|file| file.name.clone())
                .filter(|_| page.has_more);
            if after.is_none() {
                return Ok(String::from_utf8_lossy(&output).into_owned());
            }
        }
    }
}
