//! A pod that makes a host pull an image ahead of the reservation that needs it.

use berth_core::fleet::host::Host;
use berth_core::settings::Settings;
use k8s_openapi::api::core::v1::{Capabilities, Container, EnvVar, PodSpec, SecurityContext};

use super::placeholder::{low_priority_spec, memory_limit, metadata};
use super::pod::pull_policy;
use super::{Manifest, string_map, strings};
use crate::{Installation, labels};

/// The host may be another user's, so nothing in the image may run. No image can put a file here,
/// so the container fails to start once the pull is done.
const NO_PROGRAM: &str = "/proc/berth-prefetch";
const NOBODY: i64 = 65534;

/// The pod ends as failed. It then holds no resources, and keeps the image from the kubelet's
/// garbage collection.
///
/// `is_users_image` is for an image that the request names.
pub fn prefetch_pod(
    host: &Host,
    image: &str,
    is_users_image: bool,
    settings: &Settings,
    installation: &Installation,
) -> Manifest {
    let puller = Container {
        image_pull_policy: pull_policy(image, is_users_image, &settings.pods),
        ..unprivileged("prefetch", image, &[NO_PROGRAM])
    };
    let mut spec = PodSpec {
        node_name: Some(host.name.to_string()),
        restart_policy: Some("Never".into()),
        // It may have pull secrets of its own.
        service_account_name: settings.pods.service_account.clone(),
        ..low_priority_spec(puller, memory_limit(), settings, installation)
    };
    if let Some(check) = room_check(host, settings).filter(|_| is_users_image) {
        let resources = spec
            .containers
            .first()
            .and_then(|puller| puller.resources.clone());
        spec.init_containers = Some(vec![Container { resources, ..check }]);
    }
    let labels = string_map(&[
        (labels::INSTALLATION, &installation.name),
        (labels::PREFETCH, "true"),
        (labels::RESERVATION, "none"),
        (labels::ATTEMPT, "0"),
    ]);
    Manifest::pod(metadata("prefetch", 0, &labels, &spec, installation), spec)
}

/// A pull that fills the disk would evict the reservation that runs there. The kubelet pulls nothing
/// for a pod whose init container has failed.
fn room_check(host: &Host, settings: &Settings) -> Option<Container> {
    let room_gib = Some(settings.hosts.prefetch_room_gib).filter(|&gib| gib > 0)?;
    let row = settings.catalogue.get(&host.instance_type)?;
    let image = &settings.catalogue.default_image(row)?.reference;
    // Kubernetes expands $(NAME) in a command, and takes $$ for one $.
    let script = include_str!("../../pod/room.sh").replace('$', "$$");
    let command = ["/bin/sh", "-c", &script, "room.sh", &room_gib.to_string()];
    Some(unprivileged("room-check", image, &command))
}

fn unprivileged(name: &str, image: &str, command: &[&str]) -> Container {
    // CUDA images set it to "all", and NVIDIA's runtime would then add the host's GPUs.
    let no_gpus = EnvVar {
        name: "NVIDIA_VISIBLE_DEVICES".into(),
        value: Some("void".into()),
        value_from: None,
    };
    let security_context = SecurityContext {
        run_as_user: Some(NOBODY),
        run_as_group: Some(NOBODY),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities {
            add: None,
            drop: Some(strings(&["ALL"])),
        }),
        ..Default::default()
    };
    Container {
        name: name.into(),
        image: Some(image.into()),
        command: Some(strings(command)),
        env: Some(vec![no_gpus]),
        security_context: Some(security_context),
        ..Default::default()
    }
}
