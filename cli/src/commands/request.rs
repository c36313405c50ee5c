//! The flags and checks that `berth reserve`, `run` and `submit` share.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_api::disk::Disks;
use berth_api::reservation::{NewReservation, Reservation};
use berth_core::text::{nearest, quoted};
use jiff::Timestamp;

use crate::config::Defaults;
use crate::remote::{Api, ApiError, Remote};
use crate::screen::words;
use crate::ssh::keys;
use crate::values::{self, Hardware, pair};
use crate::{output, times};

#[derive(clap::Args)]
pub struct RequestFlags {
    /// The number of GPUs on each host; the same as COUNT in TYPE:COUNT
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The number of hosts; several are whole hosts in one zone [default: 1]
    #[arg(short = 'N', short_alias = 'n', long, value_name = "N")]
    nodes: Option<u32>,
    /// The lease length, such as 4 or 90m, counted from when the reservation is ready [default: 8]
    #[arg(long, value_parser = values::hours)]
    hours: Option<f64>,
    /// The lease length with units or as [DAYS-]HH:MM:SS, such as 2h or 1-12:00:00; replaces
    /// --hours
    #[arg(long, value_parser = values::slurm_time, conflicts_with = "hours")]
    time: Option<f64>,
    /// Accept a lease as short as this if it can start sooner
    #[arg(long, value_name = "HOURS", value_parser = values::hours, conflicts_with = "at")]
    min_hours: Option<f64>,
    /// Book a start at this local time, such as "tue 14:00"; refused if no hosts are free then
    #[arg(long, value_name = "TIME", value_parser = times::time)]
    at: Option<Timestamp>,
    /// Do not start before this local time
    #[arg(long, value_name = "TIME", value_parser = times::time, conflicts_with = "at")]
    not_before: Option<Timestamp>,
    /// The team whose quota the request uses, if you are in several
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// A name that other commands accept in place of the id
    #[arg(long)]
    name: Option<String>,
    /// The disk to mount at /home/dev; created on first use
    #[arg(long, value_name = "NAME")]
    disk: Option<String>,
    /// The container image to run [default: the type's]
    #[arg(long)]
    image: Option<String>,
    /// Set an environment variable in the pod; NAME alone copies the local value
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
    /// Run only on hosts that have this Kubernetes label
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    node_label: Vec<(String, String)>,
    /// Run only on these hosts, named as `berth hosts` shows them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// Whether several nodes start on the first free hosts, or wait for the hosts nearest each
    /// other in the network [default: soonest]
    #[arg(long, value_name = "MODE", value_parser = ["soonest", "nearest"], ignore_case = true)]
    placement: Option<String>,
    /// A .pub file whose keys may log in, in addition to your own
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// A GitHub user whose keys may log in, in addition to your own
    #[arg(long, value_name = "USER")]
    github: Option<String>,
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

impl RequestFlags {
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
    pub async fn request(
        self,
        (gpu_type, gpu_count): Hardware,
        api: &Api<'_>,
        remote: &Remote,
    ) -> Result<NewReservation> {
        ensure!(
            gpu_count
                .zip(self.gpus)
                .is_none_or(|(count, gpus)| count == gpus),
            "the type's count and --gpus differ. Give only one."
        );
        remote.account.check_session_name()?;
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
            host_names: api.whole_host_names(&self.host).await?,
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
