//! Snapshots of the whole objects that berth creates. After an intended change, rewrite them with
//! `INSTA_UPDATE=always cargo test --workspace --test manifests` and review the diff.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::path::Path;

use berth_cluster::Installation;
use berth_cluster::manifests::{self, KeyPair, Manifest, SshKeys};
use berth_core::decide::{self, Change, Lookups, Submission};
use berth_core::disk::Volume;
use berth_core::fleet::host::{Dra, Host};
use berth_core::identity::Caller;
use berth_core::ids::DiskId;
use berth_core::job::{Folder, JobTry, Program};
use berth_core::planner::{self, NewHosts};
use berth_core::pool::Pool;
use berth_core::request::Body;
use berth_core::reservation::{Connection, Endpoint, Record, State};
use berth_core::sample;
use berth_core::settings::Settings;
use insta::assert_yaml_snapshot;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";
const OWNER: &str = "AROAEXAMPLE:ada";
/// Pinned, so that a new default image in the catalogue changes no snapshot.
const IMAGES: &str = r#"
    [catalogue.images]
    cpu = { reference = "example/cpu:1" }
    cuda12 = { reference = "example/cuda:12", env = { NCCL_NET_PLUGIN = "ofi", PRICE = "$5" } }
    cuda13 = { reference = "example/cuda:13", env = { NCCL_NET_PLUGIN = "ofi", PRICE = "$5" } }
"#;
const CUSTOM_SETTINGS: &str = r#"
    efa.host_network = false
    hosts.tolerated_taints = ["dedicated"]

    [pods]
    service_account = "users"
    image_pull_secrets = ["registry"]
    enforce_disk_share = true
    mounts = [
        { claim = "efs", path = "/shared/me", per_owner = true },
        { claim = "efs", path = "/shared/all" },
        { claim = "datasets", path = "/datasets", read_only = true },
    ]
"#;

#[test]
fn one_gpu() {
    let record = granted(
        json!({"gpu_type": "h100", "gpu_count": 1}),
        "p5.48xlarge",
        &settings(""),
    );
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn whole_efa_host() {
    let record = granted(
        json!({"gpu_type": "h100", "gpu_count": 8}),
        "p5.48xlarge",
        &settings(""),
    );
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn group_with_disk_and_shared_mounts() {
    let request = json!({"gpu_type": "h100", "gpu_count": 8, "nodes": 2});
    let mut record = granted(request, "p5.48xlarge", &settings(CUSTOM_SETTINGS));
    record.workload.image = Some("ada/train:latest".into());
    record
        .workload
        .env
        .insert("TOKEN".into(), "$(secret)".into());
    record.summary.resources.disk = Some("home".into());
    let State::Preparing { allocation } = &mut record.summary.state else {
        panic!("{record:?}")
    };
    allocation.home = Some(volume(None));

    let pvc = manifests::new_volume(&record, &installation()).unwrap();
    assert_yaml_snapshot!("new_pvc", without_nulls(pvc));
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn one_task_of_a_job() {
    let mut record = granted(
        json!({"gpu_type": "h100", "gpu_count": 1}),
        "p5.48xlarge",
        &settings(""),
    );
    record.summary.job = Some(JobTry {
        job: "0123456789abcdef".into(),
        task: Some(7),
        number: 2,
        stop: None,
        is_upload_failing: false,
        has_fallen_back: false,
        tell_again_at: None,
        stored: None,
    });
    record.workload.program = Some(Program {
        command: "python train.py \"$(date)\"".into(),
        setup: Some("pip install .".into()),
        results: vec!["out".into()],
        separate_stderr: false,
        folder: Some(Folder {
            id: "upload-1".into(),
            parts: 1,
        }),
    });
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn gb200_group_with_claims() {
    let request = json!({"gpu_type": "gb200", "nodes": 2, "efa": "required"});
    let mut record = granted(
        request,
        "p6e-gb200.36xlarge",
        &settings("efa.host_network = false"),
    );
    assert!(
        json!(objects(&record))
            .to_string()
            .contains("NCCL_MNNVL_ENABLE")
    );
    let State::Preparing { allocation } = &mut record.summary.state else {
        panic!("{record:?}")
    };
    for seat in &mut allocation.seats {
        seat.claims = Dra {
            gpus: true,
            efa: true,
            nvlink_channel: true,
        };
        seat.lacks_nvlink_channel = false;
    }
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn cloned_pvc() {
    let disk_id = DiskId {
        owner: OWNER.into(),
        name: "copy".into(),
    };
    let pvc = manifests::volume(
        &volume(Some("berth-disk-0")),
        &disk_id,
        &installation(),
        Some("host-a"),
    );
    assert_yaml_snapshot!(without_nulls(pvc));
}

#[test]
fn cpu_host() {
    let record = granted(
        json!({"gpu_type": "cpu-x86", "gpu_count": 0}),
        "c7i.8xlarge",
        &settings(""),
    );
    assert_yaml_snapshot!(objects(&record));
}

#[test]
fn recreated_service_keeps_its_port_unless_told_otherwise() {
    let mut record = granted(
        json!({"gpu_type": "h100", "gpu_count": 1}),
        "p5.48xlarge",
        &settings(""),
    );
    let endpoint = Endpoint {
        address: "10.0.0.1".into(),
        port: 30022,
    };
    record.connection = Some(Connection {
        host_key: String::new(),
        endpoints: vec![endpoint],
    });

    let service = manifests::services(&record, &installation()).remove(0);
    assert_eq!(redacted(&service)["spec"]["ports"][0]["nodePort"], 30022);
    let ports = &redacted(&service.on_any_port())["spec"]["ports"];
    assert_eq!(
        ports,
        &json!([{"name": "ssh", "port": 22, "targetPort": 22}])
    );
}

#[test]
fn priority_class_is_dropped_only_when_it_is_missing() {
    let record = granted(
        json!({"gpu_type": "h100", "gpu_count": 1}),
        "p5.48xlarge",
        &settings(""),
    );
    let objects = manifests::build(&record, &installation(), &keys());
    let [secret, _service, pod] = objects.as_slice() else {
        panic!("{objects:?}")
    };
    let missing = "no PriorityClass with name berth-reservation.gpus was found";

    let mut expected = redacted(pod);
    expected["spec"]
        .as_object_mut()
        .unwrap()
        .remove("priorityClassName")
        .unwrap();
    let without_class = pod.without_missing_class(missing, &installation()).unwrap();
    assert_eq!(redacted(&without_class), expected);
    assert!(
        without_class
            .without_missing_class(missing, &installation())
            .is_none()
    );
    assert!(
        pod.without_missing_class("exceeded quota", &installation())
            .is_none()
    );
    assert!(
        secret
            .without_missing_class(missing, &installation())
            .is_none()
    );
}

#[test]
fn group_placeholders() {
    let mut settings = settings(CUSTOM_SETTINGS);
    let mut record = granted(
        json!({"gpu_type": "h100", "gpu_count": 8, "nodes": 2}),
        "p5.48xlarge",
        &settings,
    );
    settings
        .hosts
        .selector
        .insert("team".into(), "research".into());
    record
        .summary
        .resources
        .node_labels
        .insert("rack".into(), "7".into());
    let hosts = NewHosts {
        instance_type: "p5.48xlarge".into(),
        count: 2,
        idle_hosts: 0,
        zone: Some("zone-a".into()),
    };

    let pods = manifests::placeholders(&record.summary, &hosts, &settings, &installation());
    assert_yaml_snapshot!(pods.iter().map(redacted).collect::<Vec<_>>());
}

#[test]
fn cpu_placeholder() {
    let settings = settings("");
    let record = granted(
        json!({"gpu_type": "cpu-x86", "gpu_count": 0}),
        "c7i.8xlarge",
        &settings,
    );
    let hosts = NewHosts {
        instance_type: "c7i.8xlarge".into(),
        count: 1,
        idle_hosts: 0,
        zone: None,
    };

    let pods = manifests::placeholders(&record.summary, &hosts, &settings, &installation());
    assert_yaml_snapshot!(pods.iter().map(redacted).collect::<Vec<_>>());
}

#[test]
fn keep_off_marker() {
    let settings = settings("");
    let marker = manifests::keep_off_marker(
        &host("host-a", "p5.48xlarge", &settings),
        &settings,
        &installation(),
    );
    assert_yaml_snapshot!(redacted(&marker.unwrap()));
}

/// The request's record, granted in a pool of two empty hosts.
fn granted(mut request: Value, instance_type: &str, settings: &Settings) -> Record {
    let at = Timestamp::UNIX_EPOCH;
    let mut pool = Pool::empty(settings);
    for name in ["host-a", "host-b"] {
        pool.hosts.insert(host(name, instance_type, settings));
    }
    request["ssh_public_keys"] = json!([SSH_KEY]);
    let request = Body::parse(&request.to_string())
        .unwrap()
        .into_reserve()
        .command
        .request;
    let submission = Submission {
        job: None,
        id: "Snapshot-1".into(),
        name: None,
        caller: Caller::named(OWNER),
        request,
    };
    let record =
        decide::intake(&submission, &Lookups::default(), &pool, settings, at).into_record();
    pool.update(&record.summary);
    let start = planner::plan(&pool, settings, at).starts.remove(0);
    decide::decide(&record, Change::Grant(start), settings, at).into_record()
}

fn host(name: &str, instance_type: &str, settings: &Settings) -> Host {
    let mut host = sample::host(name, instance_type, &settings.catalogue).unwrap();
    host.disk_mib.total = 1 << 20;
    host
}

fn settings(toml: &str) -> Settings {
    Settings::parse(&format!("{toml}{IMAGES}")).unwrap()
}

fn installation() -> Installation {
    Installation {
        name: "prod".into(),
        namespace: "gpus".into(),
    }
}

fn keys() -> SshKeys {
    SshKeys {
        host: KeyPair {
            private: "private host key".into(),
            public: "public host key".into(),
        },
        peer: KeyPair {
            private: "private peer key".into(),
            public: "public peer key".into(),
        },
    }
}

fn volume(source: Option<&str>) -> Volume {
    let source = source.map(str::to_owned);
    Volume {
        pvc_name: "berth-disk-1".into(),
        class: "gp3".into(),
        size_gib: 200,
        source,
        has_data: false,
    }
}

fn objects(record: &Record) -> Vec<Value> {
    manifests::build(record, &installation(), &keys())
        .iter()
        .map(redacted)
        .collect()
}

/// Replaces the text of each file from pod/ with its path, so that editing a script changes no
/// snapshot.
fn redacted(manifest: &Manifest) -> Value {
    let mut object = without_nulls(manifest.to_json());
    let pod_folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("pod");
    if let Some(Value::Object(files)) = object.get_mut("stringData") {
        for (name, text) in files {
            let name = if name == "berth-task" {
                "task.sh"
            } else {
                name
            };
            if let Ok(source) = std::fs::read_to_string(pod_folder.join(name)) {
                *text = text
                    .as_str()
                    .unwrap()
                    .replace(&source, &format!("[pod/{name}]"))
                    .into();
            }
        }
    }
    object
}

/// Kubernetes treats a null field as an absent one.
fn without_nulls(object: impl Serialize) -> Value {
    let mut value = serde_json::to_value(object).unwrap();
    drop_nulls(&mut value);
    value
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

#[test]
fn the_room_check_leaves_the_kubelet_its_reserve() {
    let passes = |free_gib: u64| {
        // A disk of 1,000 GiB, of which the kubelet wants 150 free.
        let df = format!(
            "df() {{ echo heading; echo overlay {} 0 {} 0% /; }}",
            1000u64 << 20,
            free_gib << 20
        );
        let script = format!("{df}\n{}", include_str!("../pod/room.sh"));
        std::process::Command::new("sh")
            .args(["-c", &script, "room.sh", "64"])
            .status()
            .unwrap()
            .success()
    };
    assert_eq!([213, 214].map(passes), [false, true]);
}
