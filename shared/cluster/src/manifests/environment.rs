//! The pod's environment variables. The user's override berth's, which override the default
//! image's.

use std::collections::BTreeMap;

use berth_core::reservation::Seat;
use berth_core::resources::EfaMode;
use berth_core::variables::is_shell_state;
use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};

use super::{Attempt, secret};

/// Libraries that would otherwise start a thread for every core of the host, in each of the pod's
/// ranks.
const THREADS_PER_RANK: [&str; 4] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
];
const BUILD_JOBS: [&str; 2] = ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"];
/// One nvcc on a large kernel takes several GiB, and running out of memory restarts the pod.
const MIB_PER_BUILD_JOB: u32 = 8 << 10;

pub(super) fn build(attempt: &Attempt, rank: usize, seat: &Seat) -> Vec<EnvVar> {
    let workload = &attempt.record.workload;
    let mut variables = BTreeMap::new();
    if workload.image.is_none() {
        for (name, value) in &attempt.allocation.default_image.env {
            variables.insert(name.as_str(), literal(name, value));
        }
    }
    for (name, value) in berth_variables(attempt, rank, seat) {
        variables.insert(name, literal(name, &value));
    }
    for name in workload.env.keys() {
        variables.insert(name, from_secret(name, &attempt.name));
    }
    variables.retain(|name, _| !is_shell_state(name));
    variables.into_values().collect()
}

/// Kubernetes expands $(NAME) and $$ in a literal value, but not in a value from a Secret.
fn literal(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    }
}

fn from_secret(name: &str, secret_name: &str) -> EnvVar {
    let key = SecretKeySelector {
        name: secret_name.into(),
        key: secret::variable_key(name),
        optional: None,
    };
    let source = EnvVarSource {
        secret_key_ref: Some(key),
        ..Default::default()
    };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(source),
    }
}

fn berth_variables(attempt: &Attempt, rank: usize, seat: &Seat) -> Vec<(&'static str, String)> {
    let mut variables = vec![(
        "BERTH_RESERVATION_ID",
        attempt.record.summary.id.to_string(),
    )];
    for (name, threads) in thread_counts(seat, attempt.processes_per_node()) {
        variables.push((name, threads.max(1).to_string()));
    }
    if seat.resource.is_none() || seat.claims.gpus {
        // CUDA images set it to "all", which would expose the GPUs of the host.
        variables.push(("NVIDIA_VISIBLE_DEVICES", "void".into()));
    }
    variables.extend(network_variables(attempt, seat));
    if attempt.is_group() {
        variables.extend(group_variables(attempt, rank));
    }
    if let Some((job, _)) = attempt.job() {
        variables.push(("BERTH_JOB_ID", job.job.to_string()));
        variables.push(("BERTH_JOB_TRY", job.number.to_string()));
        variables.extend(
            job.task
                .map(|index| ("BERTH_TASK_INDEX", index.to_string())),
        );
        // Python holds back output that goes to a pipe, and loses it if it is killed.
        variables.push(("PYTHONUNBUFFERED", "1".into()));
    }
    variables
}

/// aws-ofi-nccl tunes itself for each instance type, and the usual extra variables slow or abort it.
fn network_variables(attempt: &Attempt, seat: &Seat) -> Vec<(&'static str, String)> {
    let record = attempt.record;
    let mut variables = Vec::new();
    if let Some(grant) = seat.efa {
        variables.push(("FI_PROVIDER", "efa"));
        if grant.hugepages_mib == 0 {
            variables.push(("FI_EFA_USE_HUGE_PAGE", "0"));
        }
        // NCCL then fails rather than use its own sockets. An older plugin, in a user's image, has another name.
        if record.summary.resources.efa == EfaMode::Required && record.workload.image.is_none() {
            variables.push(("NCCL_NET", "Libfabric"));
        }
    }
    if seat.on_host_network() {
        variables.push(("NCCL_SOCKET_IFNAME", "^lo,docker,veth,eni,pod-id-link0"));
        // Open MPI refuses to have both lists.
        if attempt.is_group()
            && !record
                .workload
                .env
                .contains_key("OMPI_MCA_btl_tcp_if_include")
        {
            variables.push((
                "OMPI_MCA_btl_tcp_if_exclude",
                "lo,docker0,pod-id-link0,nodelocaldns,kube-ipvs0",
            ));
        }
    }
    // NCCL would find NVLink to other hosts, fail to use it, and stop.
    if seat.lacks_nvlink_channel {
        variables.push(("NCCL_MNNVL_ENABLE", "0"));
    }
    variables
        .into_iter()
        .map(|(name, value)| (name, value.to_owned()))
        .collect()
}

fn thread_counts(seat: &Seat, ranks: u32) -> Vec<(&'static str, u32)> {
    let cpus = seat.cpu_millis / 1000;
    let build_jobs = cpus.min(seat.memory_mib / MIB_PER_BUILD_JOB);
    let mut counts = vec![("GOMAXPROCS", cpus)];
    counts.extend(THREADS_PER_RANK.map(|name| (name, cpus / ranks)));
    counts.extend(BUILD_JOBS.map(|name| (name, build_jobs)));
    counts
}

fn group_variables(attempt: &Attempt, rank: usize) -> [(&'static str, String); 9] {
    let hosts: Vec<_> = attempt
        .peers()
        .map(|peer| format!("{peer}.{}", attempt.peer_domain()))
        .collect();
    let pods: Vec<_> = (0..hosts.len())
        .map(|rank| super::member_name(&attempt.name, rank))
        .collect();
    [
        ("MASTER_ADDR", hosts.first().cloned().unwrap_or_default()),
        ("MASTER_PORT", "29500".into()),
        ("NODE_RANK", rank.to_string()),
        ("NNODES", hosts.len().to_string()),
        ("NPROC_PER_NODE", attempt.processes_per_node().to_string()),
        ("MULTINODE_HOSTS", hosts.join(",")),
        ("MULTINODE_PEER_PODS", pods.join(",")),
        ("MULTINODE_RANK", rank.to_string()),
        ("MULTINODE_SIZE", hosts.len().to_string()),
    ]
}
