//! `berth doctor`.

mod access;
mod bucket;
mod nodes;
mod plugins;
mod reach;
mod report;
mod stack;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use berth_cluster::{ApiServer, Cluster};
use berth_core::fleet::host::Host;
use berth_core::text::{counted, printable};
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;

use self::trial::Trial;
use crate::commands::INTERRUPTED;
use crate::output::{self, Output};
use crate::remote::Remote;
use crate::terminal;
use crate::values;

/// Enough to see the pattern. The JSON has them all.
const MOST_SHOWN: usize = 5;

/// Check an installation, and say how to fix each fault.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth doctor
  berth doctor --skip ssh-ports       on a machine that cannot reach the nodes
  berth doctor --trial h100           also log in to a whole host, and run a job

Needs the stack's admin policy, and a kubeconfig for the cluster. Without
--trial, nothing is changed.

Exit status: 0; 1 if a check found a fault; 2 if a check could not run.")]
pub struct Arguments {
    /// The checks to skip, separated by commas
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    skip: Vec<Check>,
    /// Also test a short real reservation and job of this type; takes a whole host unless COUNT is
    /// given
    #[arg(long, value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    trial: Option<(String, Option<u32>)>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Check {
    Reconciler,
    Table,
    Settings,
    Admission,
    Quarantine,
    Notifications,
    Samples,
    DeadLetters,
    Kubeconfig,
    Rbac,
    PodSecurity,
    Priority,
    Storage,
    InstanceTypes,
    Hosts,
    DevicePlugins,
    Efa,
    Hugepages,
    NodeDisks,
    SshPorts,
    Trial,
    Bucket,
}

impl Check {
    fn reads_the_report(self) -> bool {
        matches!(
            self,
            Self::Table
                | Self::Settings
                | Self::Admission
                | Self::Quarantine
                | Self::Notifications
                | Self::Samples
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Fault,
    NotRun,
    Skipped,
}

#[derive(Serialize)]
struct Report<'a> {
    checks: &'a [Finding],
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<&'a Trial>,
}

#[derive(Serialize)]
struct Finding {
    check: Check,
    verdict: Verdict,
    /// Each fault with its remedy, or why the check could not run.
    messages: Vec<String>,
}

/// What a check found. An error means that it could not run.
type Faults = Result<Vec<String>>;

pub async fn run(
    Arguments {
        skip,
        trial: hardware,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let settings = async { anyhow::Ok(remote.service().await?.queries().settings().await?.0) };
    let settings = settings
        .await
        .context("cannot read the settings, which needs the stack's admin policy");
    let health = async { anyhow::Ok(remote.service().await?.queries().health().await?) };
    let health = health
        .await
        .context("cannot read the latest tick's report, which needs the stack's admin policy");
    let kubeconfig = Remote::kubeconfig().await;
    let installation = remote.installation().await;
    let client = needs(&kubeconfig).and_then(|config| Ok(kube::Client::try_from(config.clone())?));
    let hosts = async {
        anyhow::Ok(
            ApiServer::new(needs(&client)?.clone(), needs(&installation)?.clone())
                .hosts()
                .await?,
        )
    };
    let mut hosts = hosts
        .await
        .context("cannot list the nodes with your kubeconfig");
    if let Ok(settings) = &settings {
        let tolerating = |host: Host| host.tolerating(&settings.hosts.tolerated_taints);
        hosts = hosts.map(|hosts| hosts.into_iter().map(tolerating).collect());
    }
    let fleet = || {
        anyhow::Ok(nodes::Fleet {
            hosts: needs(&hosts)?,
            settings: needs(&settings)?,
        })
    };

    let mut trial: Option<Trial> = None;
    let mut was_interrupted = false;
    let mut examine = async |check| -> Faults {
        match check {
            Check::Reconciler
            | Check::Table
            | Check::Settings
            | Check::Admission
            | Check::Quarantine
            | Check::Notifications
            | Check::Samples => report::faults(check, needs(&health)?.as_ref(), Timestamp::now()),
            Check::DeadLetters => stack::dead_letters(remote).await,
            Check::Kubeconfig => stack::same_cluster(remote, needs(&kubeconfig)?).await,
            Check::Rbac => {
                access::rbac(
                    needs(&client)?,
                    needs(&installation)?,
                    remote.output("KubernetesGroup").await?,
                )
                .await
            }
            Check::PodSecurity => {
                access::pod_security(needs(&client)?, needs(&installation)?, needs(&settings)?)
                    .await
            }
            Check::Priority => {
                access::priority_classes(needs(&client)?, needs(&installation)?, needs(&settings)?)
                    .await
            }
            Check::Storage => {
                access::storage(needs(&client)?, needs(&installation)?, needs(&settings)?).await
            }
            Check::InstanceTypes => Ok(fleet()?.instance_types()),
            Check::Hosts => Ok(fleet()?.conditions()),
            Check::DevicePlugins => Ok(plugins::faults(
                &fleet()?,
                &access::daemons(needs(&client)?).await?,
            )),
            Check::Efa => Ok(fleet()?.efa()),
            Check::Hugepages => Ok(fleet()?.hugepages()),
            Check::NodeDisks => Ok(fleet()?.disks()),
            Check::SshPorts => reach::ssh_ports(&fleet()?, &remote.config.ssh).await,
            Check::Trial => {
                let hardware = hardware.clone().context("no type is named")?;
                let trial = trial.insert(trial::run(hardware, remote, needs(&settings)?).await?);
                was_interrupted = trial.was_interrupted;
                Ok(trial.faults.clone())
            }
            Check::Bucket => {
                let has_trial_run = skip.contains(&Check::Trial)
                    || trial.as_ref().is_some_and(|trial| trial.has_started);
                ensure!(
                    has_trial_run && !was_interrupted,
                    "it needs a pod, and the trial got none"
                );
                let (gpu_type, _) = hardware.clone().context("no type is named")?;
                let faults = bucket::faults(gpu_type, remote).await?;
                was_interrupted = faults.is_none();
                Ok(faults.unwrap_or_default())
            }
        }
    };
    let is_skipped = |check: Check| {
        skip.contains(&check) || check.reads_the_report() && skip.contains(&Check::Reconciler)
    };
    let mut findings = Vec::new();
    for &check in Check::value_variants()
        .iter()
        .filter(|&&check| !matches!(check, Check::Trial | Check::Bucket) || hardware.is_some())
    {
        if is_skipped(check) {
            findings.push(Finding {
                check,
                verdict: Verdict::Skipped,
                messages: Vec::new(),
            });
            continue;
        }
        let (verdict, messages) = match examine(check).await {
            Ok(faults) if faults.is_empty() => (Verdict::Ok, faults),
            Ok(faults) => (Verdict::Fault, faults),
            Err(error) => (Verdict::NotRun, vec![format!("{error:#}")]),
        };
        findings.push(Finding {
            check,
            verdict,
            messages,
        });
    }
    if was_interrupted {
        return Ok(INTERRUPTED.into());
    }
    let texts = findings
        .iter()
        .enumerate()
        .map(|(index, finding)| finding.text(&findings[..index]));
    let text = || texts.chain(trial.as_ref().map(Trial::text)).collect();
    output.format.print(
        &Report {
            checks: &findings,
            trial: trial.as_ref(),
        },
        text,
    )?;
    let any = |verdict| findings.iter().any(|finding| finding.verdict == verdict);
    let status = if any(Verdict::Fault) {
        1
    } else if any(Verdict::NotRun) {
        2
    } else {
        0
    };
    Ok(ExitCode::from(status))
}

/// Borrows a value that several checks share, or copies its error so that each check can report the
/// error.
fn needs<T>(shared: &Result<T>) -> Result<&T> {
    shared.as_ref().map_err(|error| anyhow!("{error:#}"))
}

impl Finding {
    /// A cause that keeps many checks from running is given only once.
    fn text(&self, earlier: &[Self]) -> String {
        let verdict = match self.verdict {
            Verdict::Ok => terminal::style("ok").green(),
            Verdict::Fault => terminal::style("FAULT").red(),
            Verdict::NotRun => terminal::style("NOT RUN").yellow(),
            Verdict::Skipped => terminal::style("skipped").dim(),
        };
        let has_same_cause =
            |other: &&Self| self.verdict == Verdict::NotRun && other.messages == self.messages;
        if let Some(first) = earlier.iter().find(has_same_cause) {
            return format!("{verdict:<8} {} (as for {})\n", self.name(), first.name());
        }
        let hidden = self
            .messages
            .len()
            .checked_sub(MOST_SHOWN)
            .filter(|&hidden| hidden > 0);
        let more = hidden.map(|hidden| {
            format!(
                "And {}; -o json has them all.",
                counted(hidden, "more fault")
            )
        });
        let messages = self.messages.iter().take(MOST_SHOWN).chain(&more);
        let messages: String = messages
            .map(|message| output::labelled("", &printable(message)))
            .collect();
        format!("{verdict:<8} {}\n{messages}", self.name())
    }

    fn name(&self) -> String {
        self.check
            .to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }
}
