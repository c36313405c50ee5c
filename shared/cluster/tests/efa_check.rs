//! The real script on a fake sysfs with a fake fi_pingpong, and the real judge of its report.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use berth_core::efa::EfaGrant;
use berth_core::efa::check::{Verdict, judge, warnings};
use berth_core::facts::Code;
use berth_core::facts::{EfaFault, EfaVerdict, Few};
use berth_core::settings::Depth;
use tempfile::TempDir;

struct Pod(TempDir);

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Pod {
    fn new(efa: u32, others: u32) -> Self {
        let root = TempDir::new().unwrap();
        let mut make = Command::new("sh");
        make.arg(in_crate("../../tests/efa/make-tree.sh"))
            .arg(root.path())
            .args([efa, others].map(|n| n.to_string()));
        assert!(make.status().unwrap().success());
        Self(root)
    }

    fn with(self, file: &str) -> Self {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
        self
    }

    fn without(self, file: &str) -> Self {
        let path = self.0.path().join(file);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
        self
    }

    fn run(&self, mode: &str, seconds: u32, path: &str) -> String {
        let root = self.0.path();
        let report = self.0.path().join("report");
        let mut script = Command::new("/bin/sh");
        script
            .arg(in_crate("pod/efa-check.sh"))
            .arg(mode)
            .arg(&report)
            .arg(seconds.to_string());
        script
            .env_clear()
            .env("PATH", path)
            .env("BERTH_EFA_ROOT", root)
            .env("TMPDIR", root);
        assert!(script.stderr(Stdio::null()).status().unwrap().success());
        fs::read_to_string(report).unwrap()
    }

    fn report_within(&self, seconds: u32) -> String {
        self.run(
            "loopback",
            seconds,
            &format!(
                "{}:{}",
                in_crate("../../tests/efa").display(),
                env::var("PATH").unwrap()
            ),
        )
    }

    fn report(&self) -> String {
        self.report_within(120)
    }

    fn verdict(&self, expected: u32) -> Verdict {
        judge(Some(&self.report()), granted(expected), Depth::Loopback)
    }
}

#[track_caller]
fn assert_unknown(verdict: Verdict, says: &str) {
    let Verdict::Unknown(doubt) = verdict else {
        panic!("{verdict:?}")
    };
    let message = EfaVerdict::Inconclusive {
        hosts: Few::of(&["a".into()]),
        doubt,
    }
    .to_string();
    assert!(message.contains(says), "{message}");
}

fn granted(devices: u32) -> EfaGrant {
    EfaGrant {
        devices,
        hugepages_mib: 0,
        host_network: true,
    }
}

fn names(devices: &[&str]) -> Few<String> {
    devices.iter().map(ToString::to_string).collect()
}

fn too_few(found: usize, granted: u32, unopenable: &[&str]) -> Verdict {
    Verdict::DeviceFault(EfaFault::TooFewDevices {
        found,
        granted,
        unopenable: names(unopenable),
    })
}

fn dead(devices: &[&str]) -> Verdict {
    Verdict::DeviceFault(EfaFault::LoopbackFailed {
        devices: names(devices),
    })
}

#[test]
fn a_b200_has_eight_devices_and_two_strangers_are_named_if_exposed() {
    let pod = Pod::new(8, 2);
    assert_eq!(pod.verdict(8), Verdict::Passed);
    let report = pod
        .with("dev/infiniband/uverbs0")
        .with("dev/infiniband/uverbs1")
        .report();
    assert_eq!(
        judge(Some(&report), granted(8), Depth::Loopback),
        Verdict::Passed
    );
    assert!(
        warnings(Some(&report), None, true)[0]
            .to_string()
            .contains("ibp115s0f0, ibp116s0f0, which are not EFA")
    );
}

#[test]
fn thirty_two_devices_fit_in_the_report() {
    let report = Pod::new(32, 0).report();
    assert_eq!(
        (
            judge(Some(&report), granted(32), Depth::Loopback),
            report.len() < 3 << 10
        ),
        (Verdict::Passed, true)
    );
}

#[test]
fn devices_count_only_if_the_pod_can_open_them() {
    assert_eq!(Pod::new(8, 0).without("dev").verdict(8), too_few(0, 8, &[]));
    // Not even root can open a folder for writing.
    let pod = Pod::new(2, 0)
        .without("dev/infiniband/uverbs1")
        .with("dev/infiniband/uverbs1/file");
    assert_eq!(pod.verdict(2), too_few(1, 2, &["rdmap80s0"]));
}

#[test]
fn a_dead_device_is_named() {
    assert_eq!(
        Pod::new(4, 0).with("faults/dead-rdmap81s0").verdict(4),
        dead(&["rdmap81s0"])
    );
}

#[test]
fn a_device_that_fails_only_among_the_others_is_not_blamed() {
    assert_eq!(
        Pod::new(2, 0).with("faults/crowded-rdmap79s0").verdict(2),
        Verdict::Passed
    );
}

#[test]
fn only_a_few_dead_devices_are_tried_again() {
    let pod = (80..85).fold(Pod::new(6, 0), |pod, bus| {
        pod.with(&format!("faults/dead-rdmap{bus}s0"))
    });
    assert_eq!(
        pod.verdict(6),
        dead(&["rdmap80s0", "rdmap81s0", "rdmap82s0"])
    );
}

#[test]
fn either_counter_confirms_the_traffic() {
    for counter in ["tx_bytes", "send_bytes"] {
        assert_eq!(
            Pod::new(1, 0)
                .with(&format!("faults/counts-{counter}"))
                .verdict(1),
            Verdict::Passed
        );
    }
}

#[test]
fn on_the_pod_network_the_check_does_without_counters_and_still_finds_a_dead_device() {
    let hide =
        |pod: Pod, name| pod.without(&format!("sys/class/infiniband/{name}/ports/1/hw_counters"));
    let pod = ["rdmap79s0", "rdmap80s0"]
        .into_iter()
        .fold(Pod::new(2, 0), hide);
    let verdict = |pod: &Pod| {
        judge(
            Some(&pod.report()),
            EfaGrant {
                host_network: false,
                ..granted(2)
            },
            Depth::Loopback,
        )
    };
    assert_eq!(verdict(&pod), Verdict::Passed);
    assert_eq!(
        verdict(&pod.with("faults/dead-rdmap80s0")),
        dead(&["rdmap80s0"])
    );
}

#[test]
fn a_device_that_hangs_is_cut_off() {
    let report = Pod::new(1, 0)
        .with("faults/hangs-rdmap79s0")
        .report_within(1);
    assert!(
        report.ends_with("\nend\n") && !report.contains("loopback rdmap79s0 0"),
        "{report}"
    );
    let beside_a_sound_one = report.replace("\nend", "\ndevice other\nloopback other 0 1\nend");
    assert_eq!(
        judge(Some(&beside_a_sound_one), granted(2), Depth::Loopback),
        dead(&["rdmap79s0"])
    );
}

#[test]
fn a_test_that_cannot_fail_or_cannot_pass_proves_nothing() {
    for (faults, says) in [
        (&["always-succeeds"][..], "made-up device did not fail"),
        (&["ignores-pin"], "made-up device did not fail"),
        (&["strays"], "counters of rdmap80s0 do not show"),
        (
            &["counts-none"],
            "counters of rdmap79s0, rdmap80s0 do not show",
        ),
        (&["dead-rdmap79s0", "dead-rdmap80s0"], "no device passed"),
    ] {
        assert_unknown(
            faults
                .iter()
                .fold(Pod::new(2, 0), |pod, name| {
                    pod.with(&format!("faults/{name}"))
                })
                .verdict(2),
            says,
        );
    }
    assert_unknown(
        Pod::new(1, 0)
            .without("sys/class/infiniband/rdmap79s0/ports")
            .verdict(1),
        "counters of rdmap79s0",
    );
}

#[test]
fn an_image_without_any_tool_can_count_and_never_blames_the_host() {
    let pod = Pod::new(2, 1);
    assert_eq!(
        judge(
            Some(&pod.run("count", 1, "/nowhere")),
            granted(2),
            Depth::Count
        ),
        Verdict::Passed
    );
    assert_unknown(
        judge(
            Some(&pod.run("count", 1, "/nowhere")),
            granted(2),
            Depth::Loopback,
        ),
        "made-up device",
    );
    assert!(matches!(
        judge(
            Some(&pod.run("loopback", 1, "/nowhere")),
            granted(2),
            Depth::Loopback
        ),
        Verdict::Unknown(_)
    ));
}

#[test]
fn no_expected_count_passes_nothing() {
    assert_unknown(Pod::new(0, 0).verdict(0), "no expected number");
    assert_unknown(
        Pod::new(2, 0).verdict(0),
        "can open 2 EFA devices, and was granted 0",
    );
}

#[test]
fn a_report_that_is_missing_or_cut_anywhere_is_unknown() {
    let report = Pod::new(2, 0).report();
    assert_unknown(judge(None, granted(2), Depth::Count), "missing");
    for cut in 1..report.len() - 1 {
        assert_unknown(
            judge(Some(&report[..cut]), granted(2), Depth::Count),
            "cut short",
        );
        assert_unknown(
            judge(Some(&report[cut..]), granted(2), Depth::Count),
            "cut short",
        );
    }
}

#[test]
fn an_image_without_the_efa_software_or_with_little_locked_memory_is_warned_of() {
    let codes = |report: &str| {
        warnings(None, Some(report), true)
            .iter()
            .map(|note| note.code())
            .collect::<Vec<_>>()
    };
    let pod = Pod::new(0, 0).with("opt/amazon/efa/lib64/libfabric.so.1");
    let advice = |is_own_image| {
        warnings(None, Some(&pod.run("image", 1, "")), is_own_image)
            .remove(0)
            .to_string()
    };
    assert!(
        advice(true).contains("in the image: aws-ofi-nccl.")
            && advice(true).contains("use the default image")
    );
    assert!(
        advice(false).contains("tell the operator")
            && !advice(false).contains("use the default image")
    );
    let pod = pod.with("opt/amazon/ofi-nccl/lib/x86_64-linux-gnu/libnccl-net.so");
    assert!(!codes(&pod.run("image", 1, "")).contains(&Code::ImageLacksEfa));
    assert_eq!(
        codes("berth-efa 1\nmemlock 8192\nend\n"),
        [Code::LowMemlock]
    );
    assert_eq!(codes("berth-efa 1\nmemlock unlimited\nend\n"), []);
}

#[test]
fn a_plugin_that_nccl_would_not_load_is_named_with_its_setting() {
    let advice = |pod: &Pod, setting: &str| {
        fs::create_dir_all(pod.0.path().join("etc")).unwrap();
        fs::write(
            pod.0.path().join("etc/nccl.conf"),
            format!("NCCL_NET_PLUGIN={setting}\n"),
        )
        .unwrap();
        let report = pod.run("image", 1, "");
        let mut found = warnings(None, Some(&report), true)
            .into_iter()
            .map(|warning| warning.to_string());
        found.find_map(|message| Some(message.split_once("Set NCCL_NET_PLUGIN=")?.1.to_owned()))
    };
    // As in NGC's images, where the plain name is that of NVIDIA's plugin for InfiniBand.
    let pod = Pod::new(0, 0)
        .with("opt/hpcx/sharp/lib/libnccl-net.so")
        .with("opt/amazon/ofi/lib/libnccl-net-aws-ofi.so");
    for setting in ["", "ofi", "none"] {
        assert_eq!(
            advice(&pod, setting).as_deref(),
            Some("aws-ofi."),
            "{setting}"
        );
    }
    for setting in [
        "aws-ofi",
        "spcx,aws-ofi",
        "/opt/amazon/ofi/lib/libnccl-net-aws-ofi.so",
    ] {
        assert_eq!(advice(&pod, setting), None, "{setting}");
    }
    assert_eq!(
        advice(&pod.with("opt/amazon/ofi/lib/libnccl-net.so"), ""),
        None
    );
}
