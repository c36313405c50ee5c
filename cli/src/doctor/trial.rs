//! A short real reservation, which shows what a user would get.

use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_api::Note;
use berth_api::reservation::{NewReservation, Reservation, Status};
use berth_core::fleet::catalogue::Device;
use berth_core::settings::Settings;
use berth_core::text::{counted, printable, shortened};
use serde::Serialize;
use uuid::Uuid;

use crate::interruptions::Interruptions;
use crate::output::{self, labelled};
use crate::remote::{Api, ApiError, Remote};
use crate::screen::progress;
use crate::ssh::{self, SshTarget, keys, ssh_target};

/// What the hosts cost if this command is killed before it can release them.
pub(super) const LEASE_HOURS: f64 = 0.25;
/// Time for an autoscaler to launch a host, and for that host to pull the image.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// A first import of PyTorch reads gigabytes from a cold disk.
const COMMAND_LIMIT: Duration = Duration::from_secs(180);
const HAS_PYTORCH: &str =
    r#"python3 -c 'import importlib.util as util; exit(util.find_spec("torch") is None)'"#;
const USE_PYTORCH: &str = r#"python3 -c 'import sys, torch; torch.ones(1, device=sys.argv[1]).add(1).item(); print(torch.__version__)'"#;

/// What the trial found.
#[derive(Default, Serialize)]
pub struct Trial {
    reservation_id: String,
    host: Option<String>,
    image: Option<String>,
    /// As `nvidia-smi -L` lists them.
    gpus: Vec<String>,
    /// The version, if the image has PyTorch and PyTorch could compute on the device.
    pytorch: Option<String>,
    efa_verdict: Option<Note>,
    warnings: Vec<Note>,
    #[serde(skip)]
    pub faults: Vec<String>,
    #[serde(skip)]
    pub was_interrupted: bool,
    #[serde(skip)]
    pub has_started: bool,
}

/// Makes a reservation, checks it and releases it. An error means that the trial could not run.
pub async fn run(
    (gpu_type, count): (String, Option<u32>),
    remote: &Remote,
    settings: &Settings,
) -> Result<Trial> {
    let api = remote.api().await?;
    let id = Uuid::new_v4().to_string();
    let device = settings.catalogue.resolve(&gpu_type)?.device;
    let request = NewReservation {
        reservation_id: Some(id.clone()),
        name: Some("doctor-trial".to_owned()),
        gpu_count: if count.is_none() && device == Device::Gpu {
            whole_host(&api, &gpu_type, settings).await?
        } else {
            count
        },
        gpu_type,
        duration_hours: Some(LEASE_HOURS),
        ssh_public_keys: keys::public(&remote.config.ssh)?,
        ..NewReservation::default()
    };
    let preview: Reservation = api
        .post(
            &["reservations"],
            &[("dry_run", Some("true".into()))],
            &request,
        )
        .await?;
    if let Some(waiting) = preview
        .waiting
        .filter(|waiting| waiting.reason.code != "new_host")
    {
        bail!(
            "the trial would have to wait, so try later or with fewer GPUs, as TYPE:1. {}",
            waiting.reason.message
        );
    }

    let mut trial = Trial {
        reservation_id: id.clone(),
        ..Trial::default()
    };
    let examine = async {
        let reservation = api.post(&["reservations"], &[], &request).await?;
        let began = Instant::now();
        let reservation = progress::follow_while(&api, reservation, |now| {
            is_worth_waiting(now, began.elapsed())
        })
        .await?;
        trial.examine(&reservation, &device, remote).await
    };
    let mut interruptions = Interruptions::catch()?;
    let outcome = interruptions.or(examine).await;
    trial.was_interrupted = outcome.is_none();
    match api.cancel(&id, None).await {
        Ok(ended) => {
            ssh_target(&ended, &remote.config.ssh)?;
            output::remark("The trial's reservation is released.");
        }
        // The reservation has ended, or was never made.
        Err(error) if ApiError::is_refusal(&error) => {}
        Err(error) => output::remark(&printable(&format!(
            "The trial may still hold its host ({error}). Run: berth cancel {id}"
        ))),
    }
    outcome.transpose().map(|_| trial)
}

/// A paused request waits for the operator, who is the one waiting here.
pub(super) fn is_worth_waiting(reservation: &Reservation, waited: Duration) -> bool {
    waited < LONGEST_WAIT
        && reservation
            .waiting
            .as_ref()
            .is_none_or(|waiting| waiting.reason.code != "paused")
}

/// The GPUs of the largest such host, since only a whole host has EFA.
async fn whole_host(api: &Api<'_>, gpu_type: &str, settings: &Settings) -> Result<Option<u32>> {
    let kind = settings.catalogue.resolve(gpu_type)?;
    let is_meant = |instance_type: &str| {
        kind.instance_type
            .as_deref()
            .is_none_or(|wanted| wanted == instance_type)
    };
    let hosts = api.hosts(Some(gpu_type.to_owned())).await?.hosts;
    let present = hosts
        .iter()
        .filter(|host| is_meant(&host.instance_type))
        .map(|host| host.gpus);
    let launchable = settings
        .autoscaled()
        .filter(|(name, row, _)| row.model == kind.pool && is_meant(name));
    Ok(present
        .chain(launchable.map(|(_, row, _)| row.gpus))
        .max()
        .filter(|&gpus| gpus > 0))
}

impl Trial {
    async fn examine(
        &mut self,
        reservation: &Reservation,
        device: &Device,
        remote: &Remote,
    ) -> Result<()> {
        self.read_record(reservation)?;
        let Some(ssh_target) = ssh_target(reservation, &remote.config.ssh)? else {
            return Ok(());
        };
        if let Err(error) = run_in_pod(&ssh_target, "true").await? {
            self.faults.push(format!(
                "Logging in from this machine failed; see the check ssh-ports. {error}"
            ));
            return Ok(());
        }
        if *device != Device::Cpu {
            self.count_gpus(
                run_in_pod(&ssh_target, "nvidia-smi -L").await?,
                device,
                reservation.gpu_count,
            );
        }
        if run_in_pod(&ssh_target, HAS_PYTORCH).await?.is_ok() {
            let target = if *device == Device::Cpu {
                "cpu"
            } else {
                "cuda"
            };
            match run_in_pod(&ssh_target, &format!("{USE_PYTORCH} {target}")).await? {
                Ok(version) => self.pytorch = Some(version.trim().to_owned()),
                Err(error) => self.faults.push(format!(
                    "PyTorch cannot compute in the pod. The default image needs NVIDIA's driver \
                     580 or later. {error}"
                )),
            }
        }
        Ok(())
    }

    /// Whatever a user would be warned of is a fault of the installation, apart from the caller's
    /// own session name.
    fn read_record(&mut self, reservation: &Reservation) -> Result<()> {
        let details = reservation
            .details
            .clone()
            .context("the API does not recognize you as the trial's owner")?;
        self.host = reservation
            .hosts
            .first()
            .map(|host| format!("{} ({})", host.host, host.instance_type));
        self.image = details.image;
        self.efa_verdict = details.efa_verdict;
        self.warnings = details.warnings;
        self.has_started = reservation.status == Status::Active;
        if !self.has_started {
            let waiting = reservation.waiting.clone().map(|waiting| waiting.reason);
            let reason = details
                .reason
                .or(waiting)
                .or(details.progress)
                .map(|reason| reason.message)
                .unwrap_or_default();
            self.faults
                .push(format!("The reservation did not start. {reason}"));
        }
        let warnings = self
            .warnings
            .iter()
            .filter(|warning| warning.code != "generated_session");
        self.faults
            .extend(warnings.map(|warning| format!("Users are warned: {}", warning.message)));
        Ok(())
    }

    fn count_gpus(&mut self, listed: Result<String, String>, device: &Device, granted: u32) {
        let list = match listed {
            Ok(list) => list,
            Err(error) => {
                return self.faults.push(format!(
                    "nvidia-smi fails in the pod. Check the node's driver and container toolkit. \
                     {error}"
                ));
            }
        };
        // Slices are listed under their GPU.
        let prefix = if matches!(device, Device::Mig(_)) {
            "MIG "
        } else {
            "GPU "
        };
        self.gpus = list
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with(prefix))
            .map(str::to_owned)
            .collect();
        if self.gpus.len() != granted as usize {
            self.faults.push(format!(
                "The pod sees {}, and was granted {granted}. Check NVIDIA's device plugin and \
                 container toolkit.",
                counted(self.gpus.len(), "GPU")
            ));
        }
    }

    pub fn text(&self) -> String {
        let gpus = self
            .gpus
            .first()
            .map(|first| format!("{}, such as {first}", self.gpus.len()));
        let facts = [
            ("host", self.host.clone()),
            ("image", self.image.clone()),
            ("gpus", gpus),
            ("pytorch", self.pytorch.clone()),
            (
                "efa",
                self.efa_verdict
                    .as_ref()
                    .map(|verdict| verdict.message.clone()),
            ),
        ];
        facts
            .iter()
            .map(|(label, fact)| labelled(label, &printable(fact.as_deref().unwrap_or("none"))))
            .collect()
    }
}

/// Returns the command's output, or the last line of its error. The outer error means that ssh
/// itself would not run.
async fn run_in_pod(ssh_target: &SshTarget, command: &str) -> Result<Result<String, String>> {
    // kube-proxy may open a NodePort a moment after the pod is ready.
    let mut ssh = tokio::process::Command::from(ssh_target.ssh(
        0,
        &["-oConnectionAttempts=5"],
        Some(command),
    )?);
    let Ok(output) = tokio::time::timeout(
        COMMAND_LIMIT,
        ssh.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await
    else {
        return Ok(Err(format!(
            "There was no answer in {} seconds.",
            COMMAND_LIMIT.as_secs()
        )));
    };
    let Output {
        status,
        stdout,
        stderr,
    } = output.context(ssh::NOT_INSTALLED)?;
    if status.success() {
        return Ok(Ok(String::from_utf8_lossy(&stdout).into_owned()));
    }
    let said = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    Ok(Err(format!(
        "Last output: {}",
        shortened(said.trim().lines().last().unwrap_or("nothing"), 300)
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_paused_or_very_slow_trial_is_given_up_as_a_fault() {
        let queued = |code: &str| -> Reservation {
            let waiting =
                json!({"position": 1, "reason": {"code": code, "message": "No such image."}});
            let details = json!({
                "warnings": [],
                "env_names": [],
                "ssh_public_keys": [],
                "github_users": [],
                "history": [],
            });
            serde_json::from_value(json!({
                "reservation_id": "a", "owner": "o", "user_id": "u", "is_yours": true, "status": "queued",
                "gpu_type": "h100", "gpu_count": 8, "nodes": 1, "duration_hours": 1, "efa": "auto", "hosts": [],
                "created_at": "2027-01-04T09:00:00Z", "waiting": waiting, "details": details,
            }))
            .unwrap()
        };
        let waits = [
            ("new_host", Duration::ZERO),
            ("new_host", LONGEST_WAIT),
            ("paused", Duration::ZERO),
        ];
        assert_eq!(
            waits.map(|(code, waited)| is_worth_waiting(&queued(code), waited)),
            [true, false, false]
        );
        let mut trial = Trial::default();
        trial.read_record(&queued("paused")).unwrap();
        assert_eq!(
            trial.faults,
            ["The reservation did not start. No such image."]
        );
    }

    #[test]
    fn a_slice_is_counted_and_not_the_gpu_that_it_is_cut_from() {
        let list = "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1)\n  MIG 1g.10gb     Device  0: \
                    (UUID: MIG-1)\n  MIG 1g.10gb     Device  1: (UUID: MIG-2)\n";
        let faults = |device, granted| {
            let mut trial = Trial::default();
            trial.count_gpus(Ok(list.to_owned()), &device, granted);
            trial.faults.len()
        };
        let slice = || Device::Mig("1g".into());
        assert_eq!(
            [
                faults(slice(), 2),
                faults(slice(), 1),
                faults(Device::Gpu, 1),
                faults(Device::Gpu, 2)
            ],
            [0, 1, 0, 1]
        );
    }
}
