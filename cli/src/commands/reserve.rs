//! `berth reserve`.

use std::collections::BTreeMap;
use std::env;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::disk::Disks;
use berth_api::reservation::{NewReservation, Reservation, Status};
use berth_core::text::{nearest, quoted};
use jiff::Timestamp;
use uuid::Uuid;

use super::{INTERRUPTED, SUCCESS, has_ended, ssh_target};
use crate::config::Defaults;
use crate::output::{self, Output};
use crate::remote::{Api, ApiError, Remote};
use crate::screen::{card, progress, words};
use crate::ssh::keys;
use crate::times;
use crate::values::{self, Hardware};

/// Reserve GPUs, and wait until you can log in.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth reserve h100:8 --hours 4          a whole host, with EFA
  berth reserve h100 --nodes 2            two whole hosts
  berth reserve l4 --name demo --no-wait  one GPU; come back with berth ssh
  berth reserve h100:8 --at 14:00         book a time; \"tue 14:00\" works too
  berth reserve h100 --min-hours 2        take a shorter lease rather than wait
  berth reserve b200:8 --dry-run          when would it start?")]
pub struct Arguments {
    /// A model, MIG type, CPU type or instance type, and the GPUs on each host
    #[arg(value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    hardware: Option<Hardware>,
    #[command(flatten)]
    wanted: Wanted,
    /// Show what would happen, and reserve nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the request is queued; a booking always does
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Wanted {
    /// GPUs on each host, in the place of :COUNT
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Whole hosts, in one zone [default: 1]
    #[arg(short = 'N', short_alias = 'n', long, value_name = "N")]
    nodes: Option<u32>,
    /// The lease, counted from when the reservation is ready, such as 4 or 90m [default: 8]
    #[arg(long, value_parser = values::hours)]
    hours: Option<f64>,
    /// The same as sbatch takes it, such as 2h or 1-12:00:00
    #[arg(long, value_parser = values::slurm_time, conflicts_with = "hours")]
    time: Option<f64>,
    /// Take a lease as short as this, rather than wait
    #[arg(long, value_name = "HOURS", value_parser = values::hours, conflicts_with = "at")]
    min_hours: Option<f64>,
    /// Book this local time, such as "tue 14:00"; refused unless it can be kept
    #[arg(long, value_name = "TIME", value_parser = times::time)]
    at: Option<Timestamp>,
    /// Do not start before this local time
    #[arg(long, value_name = "TIME", value_parser = times::time, conflicts_with = "at")]
    not_before: Option<Timestamp>,
    /// The team that it counts against, if you are in several
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// A name to use in place of the id
    #[arg(long)]
    name: Option<String>,
    /// A disk to keep /home/dev on; created on first use
    #[arg(long, value_name = "NAME")]
    disk: Option<String>,
    /// A container image [default: the type's]
    #[arg(long)]
    image: Option<String>,
    /// An environment variable; NAME alone uses the local value
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Whether a whole host must have EFA [default: auto]
    #[arg(
        long,
        value_name = "MODE",
        value_parser = ["auto", "required", "off"],
        ignore_case = true,
    )]
    efa: Option<String>,
    /// A label that the host must have
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    node_label: Vec<(String, String)>,
    /// Run only on hosts among these
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// With nearest, a group waits for the hosts that are nearest each other [default: soonest]
    #[arg(long, value_name = "MODE", value_parser = ["soonest", "nearest"], ignore_case = true)]
    placement: Option<String>,
    /// A .pub file whose keys may log in, in addition to your own
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// A GitHub user whose keys may log in, in addition to your own
    #[arg(long, value_name = "USER")]
    github: Option<String>,
}

pub fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .context("write it as KEY=VALUE")
}

fn variable(text: &str) -> Result<(String, String)> {
    pair(text).or_else(|_| {
        Ok((
            text.to_owned(),
            env::var(text)
                .ok()
                .context("the variable is not set here. Give NAME=VALUE")?,
        ))
    })
}

impl Wanted {
    /// Fills in the user's own defaults, apart from the disk, and returns the hardware.
    pub fn apply_defaults(
        &mut self,
        hardware: Option<Hardware>,
        defaults: &Defaults,
    ) -> Result<Hardware> {
        self.hours = self.hours.or(self.time).or(defaults.hours);
        self.image = self
            .image
            .take()
            .or(defaults.image.clone())
            .filter(|image| !image.is_empty());
        let of_defaults = defaults
            .hardware
            .clone()
            .map(|(name, count)| (name, self.gpus.or(count)));
        hardware.or(of_defaults).context(
            "name a type, as in h100:8, or set defaults.type in berth's config.toml. \
             `berth avail` lists them",
        )
    }

    /// Builds the request, without an id.
    pub fn request(
        self,
        (gpu_type, gpu_count): Hardware,
        remote: &Remote,
    ) -> Result<NewReservation> {
        ensure!(
            gpu_count
                .zip(self.gpus)
                .is_none_or(|(count, gpus)| count == gpus),
            "the type's count and --gpus differ. Give only one."
        );
        ensure!(
            !remote.account.has_temporary_name,
            "your AWS session has no name, and berth cannot save a name because your home folder \
             is read-only, so your next command could not reach the reservation. Set \
             role_session_name in your profile, or AWS_ROLE_SESSION_NAME for web identity."
        );
        let given = self.node_label.len();
        let node_labels: BTreeMap<_, _> = self.node_label.into_iter().collect();
        ensure!(
            node_labels.len() == given,
            "--node-label names one label twice. Give each once."
        );
        Ok(NewReservation {
            reservation_id: None,
            name: self.name.map(|name| name.trim().to_owned()),
            user_id: None,
            gpu_type,
            gpu_count: gpu_count.or(self.gpus),
            nodes: self.nodes,
            duration_hours: self.hours.or(self.time),
            efa: self.efa,
            image: self.image,
            env: self.env.into_iter().collect(),
            node_labels,
            host_names: self.host,
            placement: self.placement,
            disk_name: self.disk,
            team: self.team,
            start_at: self.at,
            not_before: self.not_before,
            min_duration_hours: self.min_hours,
            ssh_public_keys: [keys::read(&self.key)?, keys::public(&remote.config.ssh)?].concat(),
            github_user: self.github,
        })
    }
}

/// `counts` says which of the user's open reservations must have another name.
pub async fn check_name_is_free(
    name: &str,
    counts: fn(&Reservation) -> bool,
    api: &Api<'_>,
) -> Result<()> {
    let open = api.open(false).await?;
    let Some(other) = open
        .iter()
        .find(|other| other.name.as_deref() == Some(name) && counts(other))
    else {
        return Ok(());
    };
    let id = words::short_id(&other.reservation_id);
    Err(ApiError::Refused(format!(
        "Your reservation {id} is named {} already. Choose another name.",
        quoted(name)
    ))
    .into())
}

/// A new disk whose name is nearly an old one's is probably a slip, unless only a number differs.
/// It is only a warning, since a script that made such disks must go on doing so.
pub async fn check_disk_name(name: &str, api: &Api<'_>) -> Result<()> {
    let Disks { disks } = api.get(&["disks"], &[]).await?;
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let names = disks.iter().map(|disk| disk.disk_name.as_str());
    if names.clone().any(|known| letters(known) == letters(name)) {
        return Ok(());
    }
    let Some(meant) = nearest(name, names) else {
        return Ok(());
    };
    output::remark(&format!(
        "You have no disk {}, so this makes an empty one. Did you mean {}?",
        quoted(name),
        quoted(meant)
    ));
    Ok(())
}

pub async fn run(mut arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let defaults = &remote.config.defaults;
    let hardware = arguments
        .wanted
        .apply_defaults(arguments.hardware, defaults)?;
    let api = remote.api().await?;
    let output = arguments.output;
    let mut request = arguments.wanted.request(hardware, remote)?;
    request.disk_name = request
        .disk_name
        .or(defaults.disk.clone())
        .filter(|name| !name.is_empty());
    if let Some(disk) = &request.disk_name {
        check_disk_name(disk, &api).await?;
    }
    if let Some(name) = &request.name {
        check_name_is_free(name, |_| true, &api).await?;
    }
    // The client picks the id, so the request can be retried, or cancelled before the reply arrives.
    let id = Uuid::new_v4().to_string();
    request.reservation_id = Some(id.clone());
    if arguments.dry_run {
        let preview = api
            .post(
                &["reservations"],
                &[("dry_run", Some("true".into()))],
                &request,
            )
            .await?;
        return output.show(&preview, dry_run).and(SUCCESS);
    }
    let size = words::size(
        &request.gpu_type,
        request.gpu_count.unwrap_or(0),
        request.nodes.unwrap_or(1),
    );
    let short = words::short_id(&id);
    let still_held = format!(
        "{short} ({size}) has not been cancelled.\n  log in: berth ssh {short}\n  cancel: berth \
         cancel {short}"
    );
    let maybe_held = format!(
        "{short} ({size}) may have been reserved.\n  check:  berth list\n  cancel: berth cancel \
         {id}"
    );
    let mut is_confirmed = false;
    let reserve = async {
        let reservation: Reservation = api.post(&["reservations"], &[], &request).await?;
        is_confirmed = true;
        if arguments.no_wait || request.start_at.is_some() {
            Ok(reservation)
        } else {
            progress::follow(&api, reservation).await
        }
    };
    let outcome = tokio::select! {
        outcome = reserve => Some(outcome),
        _ = tokio::signal::ctrl_c() => None,
    };
    let advice = if is_confirmed {
        &still_held
    } else {
        &maybe_held
    };
    let reservation = match outcome {
        Some(Ok(reservation)) => reservation,
        Some(Err(error)) if !is_confirmed && !ApiError::is_transient(&error) => return Err(error),
        Some(Err(error)) => {
            output::remark(advice);
            return Err(error);
        }
        None => {
            output::remark(&format!("\n{advice}"));
            return Ok(INTERRUPTED.into());
        }
    };
    let ssh_target = ssh_target(&reservation, &remote.config.ssh)
        .inspect_err(|_| output::remark(&still_held))?;
    if reservation.status.is_ended() {
        output.show(&reservation, |_| String::new())?;
        return Err(has_ended(&reservation));
    }
    let hint = if ssh_target.is_some() {
        String::new()
    } else {
        output::labelled(
            "log in",
            &format!(
                "berth ssh {}, which waits until the reservation is ready",
                words::handle(&reservation)
            ),
        )
    };
    output
        .show(&reservation, |shown| {
            card::card(shown, ssh_target.as_ref()) + &hint
        })
        .and(SUCCESS)
}

fn dry_run(preview: &Reservation) -> String {
    let verdict = if preview.status == Status::Preparing {
        "start now"
    } else if words::is_booked(preview) {
        "be booked"
    } else {
        "wait"
    };
    format!(
        "The reservation would {verdict}. Nothing was reserved.\n{}",
        card::facts(preview)
    )
}
