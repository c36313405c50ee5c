//! A pod that makes a host pull an image ahead of the reservation that needs it.

use berth_core::ids::HostName;
use berth_core::settings::Settings;
use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec};

use super::placeholder::{low_priority_spec, memory_limit, metadata};
use super::{Manifest, string_map, strings};
use crate::{Installation, labels};

/// The host may be another user's, so nothing in the image may run. The runtime puts its own
/// /dev/null over the image's, and fails to execute it after the pull. The failed pod holds no
/// resources, and keeps the image from the kubelet's garbage collection.
///
/// `is_users_image` is for an image that the request names.
pub fn prefetch_pod(
    host: &HostName,
    image: &str,
    is_users_image: bool,
    settings: &Settings,
    installation: &Installation,
) -> Manifest {
    // CUDA images set it to "all", and NVIDIA's runtime would then hand over the host's GPUs.
    let no_gpus = EnvVar {
        name: "NVIDIA_VISIBLE_DEVICES".into(),
        value: Some("void".into()),
        value_from: None,
    };
    let container = Container {
        name: "prefetch".into(),
        image: Some(image.into()),
        image_pull_policy: super::pod::pull_policy(image, is_users_image, &settings.pods),
        command: Some(strings(&["/dev/null"])),
        env: Some(vec![no_gpus]),
        ..Default::default()
    };
    let spec = PodSpec {
        node_name: Some(host.to_string()),
        restart_policy: Some("Never".into()),
        // It may have pull secrets of its own.
        service_account_name: settings.pods.service_account.clone(),
        ..low_priority_spec(container, memory_limit(), settings, installation)
    };
    let labels = string_map(&[
        (labels::INSTALLATION, &installation.name),
        (labels::PREFETCH, "true"),
        (labels::RESERVATION, "none"),
        (labels::ATTEMPT, "0"),
    ]);
    Manifest::pod(metadata("prefetch", 0, &labels, &spec, installation), spec)
}
