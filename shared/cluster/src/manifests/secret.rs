//! The attempt's Secret: its private keys, the user's variables, and the files that start the pod.

use berth_core::settings::USUAL_SAMPLE_INTERVAL;
use k8s_openapi::api::core::v1::{KeyToPath, Secret, SecretVolumeSource};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use super::{Attempt, Body, Manifest, StringMap, job, storage, string_map};
use crate::labels;

/// User input is never interpolated into a script. The scripts read it from files and environment
/// variables.
const SCRIPTS: [(&str, &str); 12] = [
    ("efa-check.sh", include_str!("../../pod/efa-check.sh")),
    ("start.sh", include_str!("../../pod/start.sh")),
    ("stop.sh", include_str!("../../pod/stop.sh")),
    ("account.sh", include_str!("../../pod/account.sh")),
    ("login.sh", include_str!("../../pod/login.sh")),
    ("ready.sh", include_str!("../../pod/ready.sh")),
    ("sudo.sh", include_str!("../../pod/sudo.sh")),
    ("warn.sh", include_str!("../../pod/warn.sh")),
    ("sample.sh", include_str!("../../pod/sample.sh")),
    ("release.sh", include_str!("../../pod/release.sh")),
    (
        "report-release.sh",
        include_str!("../../pod/report-release.sh"),
    ),
    ("time-left.sh", include_str!("../../pod/time-left.sh")),
];
const CONFIG_FILES: [&str; 7] = [
    "sshd_config",
    "ssh_config",
    "known_hosts",
    "peer_key.pub",
    "hostfile",
    "own_folders",
    "sample_seconds",
];
const HOST_KEY_FILE: &str = "host_key";
const PEER_KEY_FILE: &str = "peer_key";

/// The ssh keys of one attempt. The private keys are stored only in the attempt's Secret.
pub struct SshKeys {
    /// The host key of every member's sshd.
    pub host: KeyPair,
    /// The key that members use to log in to themselves and to each other.
    pub peer: KeyPair,
}

/// A private key and its public key, in OpenSSH format.
pub struct KeyPair {
    pub private: String,
    pub public: String,
}

/// Why key generation failed.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("failed to read random bytes for an ssh key: {0}")]
    Randomness(getrandom::Error),
    #[error("failed to encode an ssh key")]
    Encoding(#[from] ssh_key::Error),
}

impl KeyPair {
    fn generate() -> Result<Self, KeyError> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(KeyError::Randomness)?;
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        Ok(Self {
            private: key.to_openssh(LineEnding::LF)?.to_string(),
            public: key.public_key().to_openssh()?,
        })
    }

    fn placeholder(name: &str) -> Self {
        Self {
            private: format!("PLACEHOLDER: the private {name} key, made when the pod is created"),
            public: format!("PLACEHOLDER: the public {name} key"),
        }
    }
}

impl SshKeys {
    /// Generates new Ed25519 keys.
    pub fn generate() -> Result<Self, KeyError> {
        Ok(Self {
            host: KeyPair::generate()?,
            peer: KeyPair::generate()?,
        })
    }

    /// Dummy keys, for objects that are printed but never created.
    pub fn placeholders() -> Self {
        Self {
            host: KeyPair::placeholder("host"),
            peer: KeyPair::placeholder("peer"),
        }
    }
}

pub(super) fn variable_key(name: &str) -> String {
    format!("env.{name}")
}

pub(super) fn build(attempt: &Attempt, keys: &SshKeys) -> Manifest {
    let mut data = string_map(&SCRIPTS);
    data.extend(config_files(attempt, keys));
    data.extend(
        job::files(attempt)
            .into_iter()
            .map(|(name, text)| (name.to_owned(), text)),
    );
    data.insert(HOST_KEY_FILE.into(), keys.host.private.clone());
    data.insert(PEER_KEY_FILE.into(), keys.peer.private.clone());
    for (name, value) in &attempt.record.workload.env {
        data.insert(variable_key(name), value.clone());
    }
    let annotations = string_map(&[(labels::HOST_KEY, &keys.host.public)]);
    let secret = Secret {
        metadata: attempt.metadata(None, annotations),
        immutable: Some(true),
        string_data: Some(data),
        ..Default::default()
    };
    Manifest::new(Body::Secret(Box::new(secret)))
}

fn config_files(attempt: &Attempt, keys: &SshKeys) -> StringMap {
    let port = attempt.ssh_port();
    let peers: Vec<_> = attempt.peers().collect();
    let host_patterns = format!("{} *.{}", peers.join(" "), attempt.peer_domain());
    // In the order of `CONFIG_FILES`.
    let contents: [String; CONFIG_FILES.len()] = [
        format!("Port {port}\n{}", include_str!("../../pod/sshd_config")),
        format!(
            "Host berth-self {host_patterns}\n    Port {port}\n{}",
            include_str!("../../pod/ssh_config")
        ),
        format!("berth-peer {}\n", keys.host.public),
        format!("{}\n", keys.peer.public),
        mpi_hostfile(attempt),
        storage::own_folders(attempt),
        format!(
            "{}\n",
            attempt
                .allocation
                .sample_interval
                .unwrap_or(USUAL_SAMPLE_INTERVAL)
                .as_secs()
        ),
    ];
    CONFIG_FILES
        .map(str::to_owned)
        .into_iter()
        .zip(contents)
        .collect()
}

fn mpi_hostfile(attempt: &Attempt) -> String {
    if !attempt.is_group() {
        return String::new();
    }
    let slots = attempt.processes_per_node();
    attempt
        .peers()
        .map(|peer| format!("{peer} slots={slots}\n"))
        .collect()
}

/// Mounts the Secret's files, but not the user's variables.
pub(super) fn volume_source(attempt: &Attempt) -> SecretVolumeSource {
    let mut items = Vec::new();
    items.extend(SCRIPTS.map(|(name, _)| file(name, 0o555)));
    items.extend(CONFIG_FILES.map(|name| file(name, 0o444)));
    items.extend(
        job::files(attempt)
            .iter()
            .map(|(name, _)| file(name, 0o555)),
    );
    items.push(file(HOST_KEY_FILE, 0o400));
    items.push(file(PEER_KEY_FILE, 0o400));
    SecretVolumeSource {
        secret_name: Some(attempt.name.clone()),
        items: Some(items),
        ..Default::default()
    }
}

fn file(name: &str, mode: i32) -> KeyToPath {
    KeyToPath {
        key: name.into(),
        path: name.into(),
        mode: Some(mode),
    }
}
