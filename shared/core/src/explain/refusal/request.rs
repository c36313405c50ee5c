//! Refusals of requests that can never be served.

use crate::explain::lists::listed;
use crate::facts::{Code, RequestError};
use crate::text::{counted, quoted, span};

pub(super) fn explain(error: &RequestError) -> (Code, String) {
    match error {
        RequestError::IdTaken { id } => (
            Code::IdTaken,
            format!(
                "reservation_id {id} already names a different request. Send a new id, or none."
            ),
        ),
        RequestError::UnknownType {
            typed,
            nearest,
            models,
        } => (
            Code::UnknownType,
            format!(
                "gpu_type {} is not known.{} Name a model ({}), a MIG \
                 type such as h100-mig-1g, or an instance type.",
                quoted(typed),
                crate::text::did_you_mean(nearest.as_deref()),
                models.join(", "),
            ),
        ),
        RequestError::NodesOutOfRange { nodes, most } => (
            Code::InvalidRequest,
            format!("nodes must be 1 to {most}, not {nodes}."),
        ),
        RequestError::GpusOnCpuType { gpu_type } => (
            Code::InvalidRequest,
            format!("{gpu_type} has no GPUs. Leave out gpu_count, or choose a GPU type."),
        ),
        RequestError::ZeroGpus { gpu_type } => (
            Code::InvalidRequest,
            format!("gpu_count must be 1 or more for {gpu_type}. For no GPU, ask for cpu-x86."),
        ),
        RequestError::TooFewHostNames { names, nodes } => (
            Code::InvalidRequest,
            format!(
                "{nodes} nodes need as many hosts, and the request names {names}. Name \
                 more, or ask for fewer."
            ),
        ),
        RequestError::UnknownHost { name, gpu_type } => (
            Code::InvalidRequest,
            format!(
                "{} is not a host of the type {gpu_type}. `berth hosts` lists them.",
                quoted(name)
            ),
        ),
        RequestError::MigGroup => (
            Code::InvalidRequest,
            "Several nodes must be whole hosts, which MIG slices are not.".to_owned(),
        ),
        RequestError::TooManySlices { gpu_type, most } => (
            Code::InvalidRequest,
            format!("A host has at most {most} {gpu_type} slices. Lower gpu_count."),
        ),
        RequestError::TooManyGpus {
            gpu_type,
            asked,
            most,
        } => (
            Code::InvalidRequest,
            format!(
                "gpu_count is for each host, and {gpu_type} has at most {most} on one. For \
                 {asked} GPUs, ask for gpu_count {most} and nodes {}.",
                asked.div_ceil((*most).max(1))
            ),
        ),
        RequestError::GroupOfPartialHosts {
            gpu_type,
            asked,
            host_sizes,
        } => {
            let sizes: Vec<_> = host_sizes.iter().map(u32::to_string).collect();
            let message = format!(
                "Several nodes must be whole hosts, and no {gpu_type} host has {}. Set gpu_count \
                 to {}, or leave it out.",
                counted(*asked, "GPU"),
                sizes.join(" or ")
            );
            (Code::InvalidRequest, message)
        }
        RequestError::EfaImpossible {
            gpu_type,
            whole_host_gpus,
        } => {
            let way_out = match whole_host_gpus {
                Some(gpus) => format!("Set gpu_count to {gpus}, or efa to auto."),
                None => {
                    format!("{gpu_type} is never one. Choose another gpu_type, or set efa to auto.")
                }
            };
            let cause = "efa is required, but it comes only with a whole host that has EFA.";
            (Code::InvalidRequest, format!("{cause} {way_out}"))
        }
        RequestError::LeaseTooLong { asked, longest } => (
            Code::OverLimit,
            format!(
                "duration_hours asks for {}, but the longest lease here is {}. Ask for less, and \
                 extend it later.",
                span(*asked),
                span(*longest)
            ),
        ),
        RequestError::OverQuota { quota } => (
            Code::OverQuota,
            format!(
                "One user may hold {} here, and this asks for more. Ask for less.",
                counted(*quota, "GPU")
            ),
        ),
        RequestError::NotInTeam { team, own } if own.is_empty() => (
            Code::Forbidden,
            format!(
                "You are not in the team {}, or in any other. Leave out team, or ask the operator.",
                quoted(team)
            ),
        ),
        RequestError::NotInTeam { team, own } => (
            Code::Forbidden,
            format!(
                "You are not in the team {}. Name one of yours: {}.",
                quoted(team),
                listed(own)
            ),
        ),
        RequestError::TeamNeeded { own } => (
            Code::InvalidRequest,
            format!(
                "You are in several teams. Set team (--team) to one of them: {}.",
                listed(own)
            ),
        ),
        RequestError::OverTeamLimit { team, model, limit } => (
            Code::OverQuota,
            format!(
                "The team {team} may hold {} here, and this asks for more. Ask for less.",
                counted(*limit, &format!("{model} GPU"))
            ),
        ),
        RequestError::TooManyQueued { most } => (
            Code::OverLimit,
            format!(
                "You have {} waiting for this GPU model, the most that one user may queue. Cancel \
                 some, or wait until some have started.",
                counted(*most, "request")
            ),
        ),
        RequestError::NoHosts {
            gpu_type,
            is_autoscaled,
        } => {
            let autoscaler = if *is_autoscaled {
                ", and its autoscaler may not launch what this needs"
            } else {
                ""
            };
            let message = format!(
                "This cluster has no {gpu_type} hosts that berth may use{autoscaler}. Choose \
                 another gpu_type, or ask the operator for some."
            );
            (Code::NoHosts, message)
        }
    }
}
