//! The commands that talk to an installation.

pub mod avail;
pub mod cancel;
pub mod changes;
pub mod dead_letters;
pub mod disks;
pub mod fetch;
pub mod hosts;
pub mod jobs;
pub mod limits;
pub mod list;
pub mod notify;
pub mod offboard;
pub mod repair;
pub mod replace;
pub mod replay;
pub mod request;
pub mod reserve;
pub mod run;
pub mod settings;
pub mod share;
pub mod shell;
pub mod show;
pub mod submit;
pub mod timeline;
pub mod tools;
pub mod usage;
pub mod wait;
pub mod watch;
pub mod webhooks;
pub mod whoami;

use std::process::ExitCode;

use anyhow::Result;

const SUCCESS: Result<ExitCode> = Ok(ExitCode::SUCCESS);
/// 128 and SIGINT, as a shell reports it.
pub const INTERRUPTED: u8 = 130;
