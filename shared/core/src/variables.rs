//! Checks on the variables that a user asks for. Names may be shown; values never are.

use std::collections::BTreeMap;
use std::mem::discriminant;

use crate::facts::{MessageError, VariableDoubt, VariableFault, Warning, keep_each_kind};
use crate::text::nearest;

const MOST_VARIABLES: usize = 256;
const MOST_BYTES: usize = 64 << 10;
const MOST_WARNINGS: usize = 10;

/// NVIDIA's container runtime obeys these, and would hand over devices that were not granted.
const DEVICE_SELECTORS: [&str; 4] = [
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_MIG_CONFIG_DEVICES",
    "NVIDIA_MIG_MONITOR_DEVICES",
    "NVIDIA_IMEX_CHANNELS",
];

pub(crate) fn check(env: &BTreeMap<String, String>) -> Result<(), MessageError> {
    // Measured as stored, where a control character takes six bytes.
    if env.len() > MOST_VARIABLES || serde_json::json!(env).to_string().len() > MOST_BYTES {
        return Err(MessageError::TooManyVariables {
            most: MOST_VARIABLES,
            most_kib: MOST_BYTES >> 10,
        });
    }
    for (name, value) in env {
        let fault = if !is_name(name) {
            VariableFault::BadName
        } else if DEVICE_SELECTORS.contains(&name.as_str()) {
            VariableFault::SelectsDevices
        } else if name.starts_with("BERTH_") {
            VariableFault::Reserved
        } else if value.contains('\0') {
            VariableFault::HoldsNul
        } else {
            continue;
        };
        // Whatever follows an = was meant as a value, and may be a secret.
        let name = name
            .split_inclusive('=')
            .next()
            .unwrap_or_default()
            .to_owned();
        return Err(MessageError::BadVariable { name, fault });
    }
    Ok(())
}

/// The `FI_EFA_` variables that libfabric 2.7 reads. The list moves, so any other gets a warning,
/// not a refusal.
const LIBFABRIC_EFA: &str = "CQ_SIZE EFA_CQ_READ_SIZE ENABLE_SHM_TRANSFER FORK_SAFE IFACE IMPLICIT_AV_SIZE \
     INTERNAL_RX_REFILL_THRESHOLD INTER_MAX_GDRCOPY_MESSAGE_SIZE INTER_MAX_MEDIUM_MESSAGE_SIZE \
     INTER_MIN_READ_MESSAGE_SIZE INTER_MIN_READ_WRITE_SIZE INTER_READ_SEGMENT_SIZE \
     MAX_MEMCPY_SIZE MAX_TIMEOUT MR_CACHE_ENABLE MR_MAX_CACHED_COUNT MR_MAX_CACHED_SIZE \
     READCOPY_POOL_SIZE RECVWIN_SIZE RUNT_SIZE RX_COPY_OOO RX_COPY_UNEXP RX_SIZE SHM_AV_SIZE \
     SHM_CQ_READ_SIZE TIMEOUT_INTERVAL TRACK_MR TX_MIN_CREDITS TX_QUEUE_SIZE TX_SIZE \
     USE_DATA_PATH_DIRECT USE_DEVICE_RDMA USE_HUGE_PAGE USE_HW_CNTR USE_SM2 USE_SQ_REQ_ID_64_BIT \
     USE_UNSOLICITED_WRITE_RECV USE_ZCPY_RX";

/// Every login or shell sets these for itself.
const SET_BY_LOGIN: [&str; 13] = [
    "HOME", "USER", "LOGNAME", "SHELL", "MAIL", "TERM", "HOSTNAME", "PWD", "OLDPWD", "SHLVL",
    "PPID", "PS1", "_",
];

/// A shell's own state. Inherited, it stops the pod's scripts before their first line: dash exits
/// on an `OPTIND` that is not a number, and bash obeys `SHELLOPTS=noexec`.
const SHELL_STATE: [&str; 4] = ["OPTIND", "IFS", "SHELLOPTS", "BASHOPTS"];

/// Whether a variable must be left out of the pod's environment.
pub fn is_shell_state(name: &str) -> bool {
    SHELL_STATE.contains(&name)
}

/// Warnings about variables that are accepted, but will not do what the user hopes.
pub(crate) fn doubts(env: &BTreeMap<String, String>) -> impl Iterator<Item = Warning> {
    let doubts = env
        .iter()
        .filter_map(|(name, value)| Some((name, doubt(name, value)?)));
    let kept = keep_each_kind(doubts, MOST_WARNINGS, |(_, doubt)| discriminant(doubt));
    kept.into_iter()
        .map(|(name, doubt)| Warning::DoubtfulVariable {
            name: name.clone(),
            doubt,
        })
}

fn doubt(name: &str, value: &str) -> Option<VariableDoubt> {
    match name.strip_prefix("FI_EFA_") {
        Some(setting) => libfabric_doubt(setting, value.trim()),
        None if is_shell_state(name) => Some(VariableDoubt::ShellState),
        None if SET_BY_LOGIN.contains(&name) => Some(VariableDoubt::SetByLogin),
        None if name.starts_with("RDMAV_") => Some(VariableDoubt::AdvisedAgainst),
        None => None,
    }
}

fn libfabric_doubt(setting: &str, value: &str) -> Option<VariableDoubt> {
    let is_on = ["1", "true", "on", "yes"].contains(&value.to_lowercase().as_str());
    let is_positive = value.parse::<i64>().is_ok_and(|number| number > 0);
    Some(match setting {
        "MTU_SIZE" | "TX_IOV_LIMIT" | "RX_IOV_LIMIT" => VariableDoubt::AbortsLibfabric,
        "IFACE" if value.is_empty() => VariableDoubt::AbortsWhenEmpty,
        "TX_MIN_CREDITS" if !is_positive => VariableDoubt::AbortsUnlessPositive,
        "USE_DEVICE_RDMA" if is_on => VariableDoubt::AbortsOnSomeTypes,
        "SET_CUDA_SYNC_MEMOPS" | "SHM_MAX_MEDIUM_SIZE" | "ZCPY_RX_SEED" => VariableDoubt::Retired,
        "DEVICE_NAME" => VariableDoubt::NoDeviceName,
        known if LIBFABRIC_EFA.split(' ').any(|name| name == known) => return None,
        unknown => VariableDoubt::UnknownToLibfabric {
            nearest: nearest(unknown, LIBFABRIC_EFA.split(' ')),
        },
    })
}

fn is_name(name: &str) -> bool {
    name.len() <= 200
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_that_abort_libfabric_or_do_nothing_are_warned_of() {
        for (name, value, says) in [
            ("FI_EFA_USE_DEVICE_RDMA", "1", Some("abort on g4dn")),
            ("FI_EFA_USE_DEVICE_RDMA", "0", None),
            ("FI_EFA_MTU_SIZE", "8192", Some("abort")),
            ("FI_EFA_IFACE", "", Some("abort")),
            ("FI_EFA_IFACE", "rdmap79s0", None),
            ("FI_EFA_TX_MIN_CREDITS", "0", Some("abort")),
            ("FI_EFA_DEVICE_NAME", "rdmap79s0", Some("does not exist")),
            (
                "FI_EFA_USE_HUGE_PAGES",
                "0",
                Some("nearest is FI_EFA_USE_HUGE_PAGE."),
            ),
            ("HOME", "/data", Some("each login")),
            ("OPTIND", "x", Some("leaves it out")),
            ("NCCL_DEBUG", "INFO", None),
        ] {
            let doubt = doubts(&[(name.into(), value.into())].into())
                .next()
                .map(|warning| warning.to_string());
            assert_eq!(
                doubt.as_ref().map(|text| text.contains(says.unwrap())),
                says.map(|_| true),
                "{name}: {doubt:?}"
            );
        }
    }

    #[test]
    fn many_misspelt_variables_do_not_hide_one_that_aborts() {
        let names = (0..20).map(|number| format!("FI_EFA_A{number}"));
        let names = names.chain(["FI_EFA_MTU_SIZE".to_owned()]);
        let env = names.map(|name| (name, "1".to_owned())).collect();
        let warnings: Vec<_> = doubts(&env).map(|warning| warning.to_string()).collect();
        assert_eq!(warnings.len(), MOST_WARNINGS);
        assert!(warnings[9].starts_with("FI_EFA_MTU_SIZE"), "{warnings:?}");
    }
}
