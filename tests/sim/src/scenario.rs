//! What a seed decides before the run begins: the fleet, the settings and the messages.

pub(crate) mod idle;
mod jobs;

use std::ops::Range;
use std::time::Duration;

use berth_core::fleet::host::{Allocatable, Devices, Host, WHOLE_GPUS};
use berth_core::fleet::image::ImageKey;
use berth_core::ids::HostName;
use fastrand::Rng;
use serde_json::json;

pub(crate) use self::jobs::Sweep;
use crate::trouble::{Kind, Trouble};
use crate::world::START;

/// Faults strike only for this long. After it, the system has to come to rest.
pub(crate) const STORM: Duration = Duration::from_mins(6);
pub(crate) const ADMIN: &str = "AROAOPS:admin";
pub(crate) const STARTUP_SECONDS: i64 = 20;
pub(crate) const TEARDOWN_SECONDS: i64 = 10;
pub(crate) const START_LIMIT_SECONDS: i64 = 150;
pub(crate) const QUARANTINE_SECONDS: i64 = 180;
pub(crate) const HOST_GRACE_SECONDS: i64 = 120;
pub(crate) const KEEP_DELETED_SECONDS: i64 = 300;
/// For a10g hosts, in the scenarios that have an autoscaler.
pub(crate) const CEILING: usize = 2;
/// Every other request names it.
pub(crate) const USERS_IMAGE: &str = "team/train:1";
const DISKS: [&str; 2] = ["home", "data"];
pub(crate) const TEAM: [&str; 2] = [USERS[0], USERS[1]];
const USERS: [&str; 3] = ["AROADEV:one", "AROADEV:two", "AIDATHREE"];

pub(crate) struct Scenario {
    pub hosts: Vec<Host>,
    pub quota: Option<u32>,
    pub is_autoscaled: bool,
    /// Whether the fair share is so small that owners reach it.
    pub has_small_share: bool,
    /// The h100 GPUs of the team, which has the first two users.
    pub team_limit: Option<u32>,
    pub maintenance: Option<Maintenance>,
    /// Without these, no pod prints samples.
    pub idle: Option<idle::IdleRules>,
    pub messages: Vec<Sent>,
    /// When a node vanishes, and which.
    pub node_loss: Option<(Duration, HostName)>,
    pub troubles: Vec<Trouble>,
    /// Scales the chance of every fault. At 0 there is no storm, so only the troubles can be to
    /// blame.
    pub harshness: f64,
}

/// An admin gives a host a window.
#[derive(Clone, Debug)]
pub(crate) struct Maintenance {
    pub at: Duration,
    pub host: HostName,
    pub window: Range<Duration>,
}

/// What a request says of its time. Times count from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Soonest,
    Booked(Duration),
    NotBefore(Duration),
    /// It takes a lease as short as a minute.
    Flexible,
}

/// One message, and what its sender means by it.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub message_id: String,
    pub at: Duration,
    pub sender: &'static str,
    /// The id of a reservation, or of a job.
    pub reservation: String,
    pub intent: Intent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Reserve {
        gpu_type: &'static str,
        gpus: u32,
        nodes: u32,
        minutes: i64,
        disk: Option<&'static str>,
        timing: Timing,
    },
    Promote,
    Cancel {
        by_prefix: bool,
    },
    Extend {
        minutes: i64,
        force: bool,
    },
    Keep {
        minutes: i64,
    },
    Shorten {
        minutes: i64,
    },
    AddUser,
    DeleteDisk(&'static str),
    RestoreDisk(&'static str),
    CloneDisk,
    Submit(Sweep),
    CancelJob {
        force: bool,
    },
}

impl Scenario {
    pub fn new(dice: &mut Rng) -> Self {
        let mut hosts: Vec<_> = (0..dice.usize(1..5))
            .map(|n| host(n, "p5.48xlarge", 8, 32, dice.u8(0..5) == 0))
            .collect();
        let is_autoscaled = dice.u8(0..4) == 0;
        let has_disks = dice.u8(0..5) < 2;
        let a10g_hosts = dice.usize(1..3) - usize::from(is_autoscaled);
        hosts.extend(
            (hosts.len()..hosts.len() + a10g_hosts).map(|n| host(n, "g5.12xlarge", 4, 1, false)),
        );
        for host in hosts.iter_mut().filter(|_| dice.bool()) {
            host.images = vec![ImageKey::of(USERS_IMAGE)];
        }
        let shapes = [
            ("h100", 1, 1),
            ("h100", 2, 1),
            ("h100", 4, 1),
            ("h100", 8, 1),
            ("h100", 8, 1),
            ("h100", 8, 2),
        ];
        let shapes = [
            &shapes[..],
            &[("a10g", 2, 1), ("a10g", 4, 1), ("a10g", 4, 2)],
        ]
        .concat();
        let reserve = |dice: &mut Rng| {
            let (gpu_type, gpus, nodes) = shapes[dice.usize(..shapes.len())];
            let disk = (has_disks && dice.u8(0..4) > 0).then(|| DISKS[dice.usize(..5) / 4]);
            Intent::Reserve {
                gpu_type,
                gpus,
                nodes,
                minutes: dice.i64(1..6),
                disk,
                timing: Timing::Soonest,
            }
        };
        let mut messages = Vec::new();
        let mut at = 20_000;
        for n in 0..dice.u32(4..11) {
            // Half of them come in bursts, so that processors race.
            at += if dice.bool() {
                dice.u64(0..60)
            } else {
                dice.u64(0..50_000)
            };
            // With fewer users, more of their requests meet on one disk.
            let owner = USERS[dice.usize(..if has_disks { 2 } else { 3 })];
            let reservation = format!("{n:08x}-0000-4000-8000-000000000000");
            let mut send = |at, sender, intent| {
                let message_id = format!("{}", messages.len());
                let reservation = reservation.clone();
                messages.push(Sent {
                    message_id,
                    at: Duration::from_millis(at),
                    sender,
                    reservation,
                    intent,
                });
            };
            send(at, owner, reserve(dice));
            if has_disks && dice.u8(0..3) == 0 {
                let disk = DISKS[dice.usize(..5) / 4];
                let intent = [
                    Intent::DeleteDisk(disk),
                    Intent::RestoreDisk(disk),
                    Intent::CloneDisk,
                ][dice.usize(..3)]
                .clone();
                send(at + dice.u64(0..330_000), owner, intent);
            }
            for _ in 0..dice.u8(0..4) {
                let sender =
                    [owner, owner, owner, owner, ADMIN, USERS[dice.usize(..3)]][dice.usize(..6)];
                let intent = match dice.u8(0..10) {
                    0..3 => Intent::Cancel {
                        by_prefix: dice.u8(0..3) == 0,
                    },
                    3..7 => Intent::Extend {
                        minutes: dice.i64(1..4),
                        force: dice.u8(0..5) == 0,
                    },
                    7..9 => Intent::AddUser,
                    _ => reserve(dice),
                };
                send(
                    if dice.bool() {
                        at - 300 + dice.u64(0..900)
                    } else {
                        at + dice.u64(0..150_000)
                    },
                    sender,
                    intent,
                );
            }
        }
        let node_loss = (dice.u8(0..3) == 0).then(|| {
            (
                Duration::from_secs(dice.u64(0..300)),
                hosts[dice.usize(..hosts.len())].name.clone(),
            )
        });
        let quota = [None, None, Some(8), Some(16)][dice.usize(..4)];
        let harshness = [0.0, 0.0, 0.2, 1.0, 1.0, 2.5][dice.usize(..6)];
        let troubles = Trouble::choose(dice, &hosts);
        if let Some(change) = troubles
            .iter()
            .find(|trouble| trouble.kind == Kind::ModelChange)
        {
            for sent in messages
                .iter_mut()
                .filter(|sent| sent.at > change.window.start)
            {
                if let Intent::Reserve {
                    gpu_type: gpu_type @ "h100",
                    ..
                } = &mut sent.intent
                {
                    *gpu_type = "h200";
                }
            }
        }
        let mut scenario = Self {
            hosts,
            quota,
            is_autoscaled,
            has_small_share: false,
            team_limit: None,
            maintenance: None,
            idle: None,
            messages,
            node_loss,
            troubles,
            harshness,
        };
        if dice.bool() {
            scenario.add_calendar_features(dice);
        }
        if dice.u8(..3) == 0 {
            scenario.add_jobs(dice);
        }
        if dice.u8(..3) == 0 {
            scenario.add_idle_policy(dice);
        }
        scenario
    }

    /// Bookings, flexible leases, promotions, a team, a small share and maintenance.
    fn add_calendar_features(&mut self, dice: &mut Rng) {
        let seconds = |dice: &mut Rng, range| Duration::from_secs(dice.u64(range));
        let mut promotions = Vec::new();
        for sent in &mut self.messages {
            let Intent::Reserve { timing, .. } = &mut sent.intent else {
                continue;
            };
            let later = Duration::from_secs(sent.at.as_secs()) + seconds(dice, 30..600);
            match dice.u8(..10) {
                0..3 => *timing = Timing::Booked(later),
                3 => *timing = Timing::NotBefore(later),
                4..6 => *timing = Timing::Flexible,
                6 => promotions.push(Sent {
                    at: sent.at + seconds(dice, 1..60),
                    sender: ADMIN,
                    intent: Intent::Promote,
                    ..sent.clone()
                }),
                _ => {}
            }
        }
        for promotion in promotions {
            let message_id = self.messages.len().to_string();
            self.messages.push(Sent {
                message_id,
                ..promotion
            });
        }
        self.has_small_share = dice.u8(..3) == 0;
        self.team_limit = [None, None, Some(8), Some(16)][dice.usize(..4)];
        self.maintenance = (dice.u8(..3) == 0).then(|| {
            let at = seconds(dice, 10..200);
            let from = at + seconds(dice, 0..400);
            Maintenance {
                at,
                host: self.hosts[dice.usize(..self.hosts.len())].name.clone(),
                window: from..from + seconds(dice, 30..400),
            }
        });
    }

    pub fn settings(&self) -> String {
        let quota = self
            .quota
            .map(|gpus| format!("gpus_per_user = {gpus}"))
            .unwrap_or_default();
        let autoscaled = if self.is_autoscaled {
            format!("'g5.12xlarge' = {CEILING}")
        } else {
            String::new()
        };
        let idle = self.idle.map(idle::IdleRules::settings).unwrap_or_default();
        let share = if self.has_small_share { "2m" } else { "1d" };
        let team = self
            .team_limit
            .map(|gpus| format!("teams.one = {{ members = {TEAM:?}, gpus.h100 = {gpus} }}"))
            .unwrap_or_default();
        format!(
            r#"access.admins = ["{ADMIN}"]
            {team}
            {idle}
            notifications = {{ starts_soon = "70s", ends_soon = "70s" }}
            hosts.autoscaled = {{ {autoscaled} }}
            storage = {{ class = "gp3", keep_deleted = "{KEEP_DELETED_SECONDS}s", copy_limit = "20m" }}
            [limits]
            longest_lease = "5m"
            longest_lifetime = "9m"
            longest_wait = "12m"
            fair_share = "{share}"
            {quota}
            [timing]
            startup_allowance = "{STARTUP_SECONDS}s"
            teardown_allowance = "{TEARDOWN_SECONDS}s"
            start_limit = "{START_LIMIT_SECONDS}s"
            unschedulable_limit = "10s"
            image_error_limit = "10s"
            grace_period = "5s"
            host_grace = "{HOST_GRACE_SECONDS}s"
            terminating_limit = "2m"
            retry_delay = "30s"
            quarantine = "{QUARANTINE_SECONDS}s""#
        )
    }
}

pub(crate) fn host(
    n: usize,
    instance_type: &str,
    gpus: u32,
    efa: u32,
    in_other_zone: bool,
) -> Host {
    let stock = |total| Allocatable { total, foreign: 0 };
    Host {
        name: format!("host-{n}").into(),
        instance_type: instance_type.to_owned(),
        zone: if in_other_zone { "b" } else { "a" }.to_owned(),
        devices: [(
            WHOLE_GPUS.to_owned(),
            Devices {
                resource: "nvidia.com/gpu".to_owned(),
                stock: stock(gpus),
            },
        )]
        .into(),
        efa: stock(efa),
        cpu_millis: stock(48_000),
        memory_mib: stock(180_000),
        hugepages_mib: stock(10_256),
        pods: stock(110),
        ..Host::default()
    }
}

/// Each message brings a GitHub user of its own, named by its id. So a key shows which message put
/// it there.
pub(crate) fn key_of(github_user: &str) -> String {
    format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA{github_user:0>42}")
}

impl Sent {
    pub fn is_booking(&self) -> bool {
        matches!(
            self.intent,
            Intent::Reserve {
                timing: Timing::Booked(_),
                ..
            }
        )
    }

    pub fn body(&self) -> String {
        let mut body = match self.intent {
            Intent::Reserve {
                gpu_type,
                gpus,
                nodes,
                minutes,
                disk,
                timing,
            } => {
                let mut request = json!({
                    "gpu_type": gpu_type, "gpu_count": gpus, "nodes": nodes, "disk_name": disk,
                    "image": (minutes % 2 == 0).then_some(USERS_IMAGE),
                    "duration_hours": minutes as f64 / 60.0, "github_user": self.message_id,
                });
                match timing {
                    Timing::Soonest => {}
                    Timing::Booked(time) => request["start_at"] = json!(START + time),
                    Timing::NotBefore(time) => request["not_before"] = json!(START + time),
                    Timing::Flexible => request["min_duration_hours"] = json!(1.0 / 60.0),
                }
                request
            }
            Intent::Promote => json!({"type": "promote"}),
            Intent::Keep { minutes } => {
                json!({"type": "keep", "keep_hours": minutes as f64 / 60.0})
            }
            Intent::Shorten { minutes } => {
                json!({"type": "shorten", "notice_hours": minutes as f64 / 60.0, "reason": "a release"})
            }
            Intent::Submit(ref sweep) => sweep.body(&self.message_id),
            Intent::CancelJob { force } => json!({"type": "job_cancellation", "force": force}),
            Intent::Cancel { .. } => json!({"type": "cancellation"}),
            Intent::Extend { minutes, force } => {
                json!({"type": "extend", "extension_hours": minutes as f64 / 60.0, "force": force})
            }
            Intent::AddUser => json!({"type": "add_user", "github_user": self.message_id}),
            Intent::DeleteDisk(name) => json!({"type": "delete_disk", "disk_name": name}),
            Intent::RestoreDisk(name) => json!({"type": "restore_disk", "disk_name": name}),
            Intent::CloneDisk => {
                json!({"type": "clone_disk", "source_disk": DISKS[0], "disk_name": DISKS[1]})
            }
        };
        let length = if self.intent == (Intent::Cancel { by_prefix: true }) {
            8
        } else {
            self.reservation.len()
        };
        let is_job = matches!(self.intent, Intent::Submit(_) | Intent::CancelJob { .. });
        body[if is_job { "job_id" } else { "reservation_id" }] = self.reservation[..length].into();
        // Every sender claims to be the first user, which must get it nowhere.
        body["user_id"] = USERS[0].into();
        body.to_string()
    }
}
