//! Whether this machine can run real nodes.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::skip;

/// Why real nodes cannot run here, if they cannot.
pub fn obstacle() -> Option<&'static str> {
    let works = |program: &str, arguments: &[&str]| {
        Command::new(program)
            .args(arguments)
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let cgroups = if cgroup_version() == 2 {
        "/sys/fs/cgroup"
    } else {
        "/sys/fs/cgroup/memory"
    };
    if !cfg!(target_os = "linux") {
        Some("real nodes need Linux")
    } else if !works("sh", &["-c", "[ \"$(id -u)\" = 0 ]"]) {
        Some("real nodes need root")
    } else if !works("apt-get", &["--version"]) {
        Some("real nodes are built with apt-get, which this machine lacks")
    } else if !works(
        "unshare",
        &[
            "--net",
            "--mount",
            "--pid",
            "--cgroup",
            "--fork",
            "nsenter",
            "--version",
        ],
    ) {
        Some("real nodes need unshare, nsenter and the right to make namespaces")
    } else if !works("test", &["-w", cgroups]) {
        Some("real nodes need to write to /sys/fs/cgroup")
    } else {
        None
    }
}

/// Whether `what` can use real nodes. If not, this says that it is skipped and why, or with
/// `CI=true` fails.
pub fn runs_here(what: &str) -> Result<bool> {
    skip::may_run(what, obstacle())
}

pub(super) fn cgroup_version() -> u8 {
    if fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap_or(false) {
        2
    } else {
        1
    }
}
