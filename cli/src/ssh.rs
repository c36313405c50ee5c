//! The user's own ssh, pointed at a reservation with its host key pinned.
//!
//! ssh puts the address into the user's ProxyCommand and runs that in a shell. So every value from
//! the server is validated here before it reaches ssh or its files.

pub mod entries;
pub mod keys;
pub mod login;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_api::reservation::{Endpoint, Reservation, Status};
use berth_core::names::is_label_value;
use berth_core::text::{counted, quoted};
use ssh_key::PublicKey;

use crate::config::SshSettings;
use crate::remote::ApiError;
use crate::screen::words;

/// The exit status of ssh's own errors.
pub const OWN_FAILURE: u8 = 255;

/// Validated ssh connection details for each node of one reservation.
pub struct SshTarget {
    /// The `Host` of node 0. The others add `.N`.
    pub alias: String,
    id: String,
    pub host_key: String,
    pub endpoints: Vec<Endpoint>,
    /// The options that all nodes share.
    options: Vec<(&'static str, String)>,
}

impl SshTarget {
    /// Checks the connection, and writes its ssh config entry.
    pub fn open(reservation: &Reservation, settings: &SshSettings) -> Result<Self> {
        let id = &reservation.reservation_id;
        let title = words::title(reservation);
        let details = reservation
            .details
            .as_ref()
            .with_context(|| words::not_yours(reservation))?;
        let connection = details
            .connection
            .as_ref()
            .with_context(|| format!("{title} is not active"))?;
        let host_key = PublicKey::from_openssh(&connection.host_key)
            .map(|key| PublicKey::from(key.key_data().clone()));
        let host_key = host_key
            .and_then(|key| key.to_openssh())
            .context("the API returned an invalid host key")?;
        ensure!(
            is_label_value(id),
            "the API returned an invalid reservation id: {}",
            quoted(id)
        );
        for Endpoint { address, .. } in &connection.endpoints {
            ensure!(
                is_address(address),
                "the API returned an invalid address: {}",
                quoted(address)
            );
        }
        let mut options = vec![
            ("User", "dev".to_owned()),
            ("HostKeyAlias", format!("berth-{id}")),
            ("UserKnownHostsFile", as_option(&entries::known_hosts(id)?)?),
            ("StrictHostKeyChecking", "yes".to_owned()),
            ("CheckHostIP", "no".to_owned()),
            ("ServerAliveInterval", "30".to_owned()),
            ("ConnectTimeout", "20".to_owned()),
        ];
        for path in keys::identity_files(settings)? {
            options.push(("IdentityFile", as_option(&path)?));
        }
        options.extend(settings.jump_host.clone().map(|host| ("ProxyJump", host)));
        options.extend(
            settings
                .proxy_command
                .clone()
                .map(|command| ("ProxyCommand", command)),
        );
        let endpoints = connection.endpoints.clone();
        let ssh_target = Self {
            alias: alias(reservation),
            id: id.clone(),
            host_key,
            endpoints,
            options,
        };
        entries::write(&ssh_target)?;
        Ok(ssh_target)
    }

    /// Builds the ssh command for one node. Without a command line, ssh opens a login shell.
    pub fn ssh(
        &self,
        node: usize,
        flags: &[&str],
        line: Option<&str>,
    ) -> Result<std::process::Command> {
        let Endpoint { address, port } = self.endpoint(node)?;
        let mut ssh = self.with_options("ssh");
        ssh.args(flags)
            .args(["-p", &port.to_string(), "--", address])
            .args(line);
        Ok(ssh)
    }

    /// scp for one node, and what names a path there.
    pub fn scp(&self, node: usize) -> Result<(std::process::Command, String)> {
        let Endpoint { address, port } = self.endpoint(node)?;
        let mut scp = self.with_options("scp");
        scp.args(["-r", "-P", &port.to_string(), "--"]);
        Ok((scp, format!("[{address}]:")))
    }

    fn with_options(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.args(
            self.options
                .iter()
                .map(|(name, value)| format!("-o{name}={value}")),
        );
        command
    }

    pub fn endpoint(&self, node: usize) -> Result<&Endpoint> {
        self.endpoints.get(node).with_context(|| {
            format!(
                "there is no node {node}: the reservation has {}, counted from 0.",
                counted(self.endpoints.len(), "node")
            )
        })
    }
}

/// Updates the reservation's ssh config entry. Returns the ssh target if the caller can log in.
pub fn ssh_target(reservation: &Reservation, settings: &SshSettings) -> Result<Option<SshTarget>> {
    if reservation.status.is_ended() {
        entries::forget(reservation)?;
    }
    let can_log_in = reservation.status == Status::Active && reservation.details.is_some();
    can_log_in
        .then(|| SshTarget::open(reservation, settings))
        .transpose()
}

/// The error for a command that needs an active reservation, when the reservation has ended.
pub fn has_ended(reservation: &Reservation) -> anyhow::Error {
    let reason = reservation
        .details
        .as_ref()
        .and_then(|details| details.reason.as_ref());
    let reason = reason.map_or("", |reason| &reason.message);
    ApiError::Refused(format!(
        "{} has ended ({}). {reason}",
        words::title(reservation),
        reservation.status
    ))
    .into()
}

pub const NOT_INSTALLED: &str = "cannot run ssh. Install OpenSSH's client";

/// Always quotes, so that a shell never reads the word as a keyword.
pub fn shell_word(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub fn alias(reservation: &Reservation) -> String {
    // Anyone can share anything with the user, under any id. No name or id begins with a dash.
    if reservation.is_shared_with_you {
        return format!("berth--{}", reservation.reservation_id);
    }
    let name = reservation
        .name
        .as_deref()
        .filter(|name| reservation.is_yours && is_label_value(name));
    format!(
        "berth-{}",
        name.unwrap_or(words::short_id(&reservation.reservation_id))
    )
}

fn is_address(text: &str) -> bool {
    let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    is_name || text.parse::<std::net::Ipv6Addr>().is_ok()
}

/// ssh splits an option at spaces, and expands `%` in it.
fn as_option(path: &Path) -> Result<String> {
    quoted_path(&PathBuf::from(path.to_string_lossy().replace('%', "%%")))
}

fn quoted_path(path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .filter(|text| !text.contains(['"', '\n', '\\']) && !text.contains("${"));
    Ok(format!(
        "\"{}\"",
        text.with_context(|| format!(
            "cannot pass {} to ssh. Use a path without quotes, backslashes or ${{",
            path.display()
        ))?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_reach_ssh() {
        for address in ["10.0.0.7", "2001:db8::7", "ip-10-0-0-7.ec2.internal"] {
            assert!(is_address(address), "{address}");
        }
        for text in [
            "",
            "-oProxyCommand=id",
            "a;id",
            "$(id)",
            "`id`",
            "a b",
            "a\nHost *",
            "fe80::1%$(id)",
            "dev@a",
        ] {
            assert!(!is_address(text), "{text}");
        }
    }

    #[test]
    fn several_words_arrive_as_typed() {
        let words = ["printf", "[%s]", "a b", "it's", "$HOME", "`id`", "", "é\n"].map(String::from);
        let printed = std::process::Command::new("sh")
            .args(["-c", &berth_core::job::command_line(&words)])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8(printed.stdout).unwrap(),
            "[a b][it's][$HOME][`id`][][é\n]"
        );
    }
}
