//! One real node.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::network::{HUB, Network};
use super::{file, machine};
use crate::node::EFA;
use crate::{Cluster, FakeNode, Sandbox, checkout, command, tools};

/// A node that runs pods. Its size, GPUs and EFA devices are made up.
pub struct RealNode {
    /// The name of its Node object.
    pub name: String,
    /// Reached from [`super::RealLab::command_inside`].
    pub private_address: Ipv4Addr,
    /// On the machine's loopback. Only port 2222, the NodePorts and the kubelet's port answer.
    pub public_address: Ipv4Addr,
    folder: PathBuf,
}

impl RealNode {
    pub(super) async fn start(
        sandbox: &Sandbox,
        cluster: &Cluster,
        network: &Network,
        shared: &Path,
        (description, efa_devices): (&FakeNode, u32),
        number: u32,
    ) -> Result<Self> {
        let addresses = network.connect(number).await?;
        let description = description.clone().at(addresses.private);
        let name = description.name();
        let folder = sandbox.folder(&name)?;
        let logs = sandbox.logs().join(&name);
        let node = Self {
            name,
            private_address: addresses.private,
            public_address: addresses.public,
            folder,
        };
        fs::create_dir(&logs)?;
        fs::write(node.folder.join("kubeconfig"), &network.kubeconfig)?;
        fs::write(
            node.folder.join("authority.crt"),
            BASE64_STANDARD.decode(&cluster.address.authority)?,
        )?;
        node.make_efa_devices(sandbox, efa_devices).await?;
        node.make_gpus(
            description
                .devices
                .get("nvidia.com/gpu")
                .copied()
                .unwrap_or_default(),
        )?;

        let mut boot = sandbox.command("sh");
        let cgroup = format!("berth-lab-{}", node.public_address);
        boot.arg(file("cgroups.sh"))
            .arg(cgroup)
            .arg(sandbox.state().join("cgroups"));
        boot.arg("nsenter").arg(network.nsenter_flag());
        // When the first process of a namespace dies, so do all the others, and their mounts and
        // links go with them.
        boot.args([
            "unshare",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--fork",
            "--kill-child",
            "bash",
        ]);
        boot.arg(file("boot.sh")).current_dir(&node.folder).envs([
            ("NODE_NAME", node.name.clone()),
            ("NODE_ADDRESS", node.private_address.to_string()),
            ("HUB_ADDRESS", HUB.to_string()),
            ("POD_NETWORK", addresses.pods),
            ("CGROUP_VERSION", machine::cgroup_version().to_string()),
            ("VCPUS", description.vcpus.to_string()),
            ("MEMORY_MIB", description.memory_mib.to_string()),
            ("HUGEPAGES_MIB", description.hugepages_mib.to_string()),
        ]);
        boot.envs([
            ("DEBIAN", tools::DEBIAN.prefix().await?),
            ("KUBERNETES", tools::NODES.prefix().await?),
            ("LOGS", logs),
            ("SHARED", shared.to_owned()),
        ]);
        sandbox.serve(&node.name, &mut boot)?;
        node.describe(sandbox, cluster, &description).await?;
        Ok(node)
    }

    /// Does what the EFA device plugin does once it runs.
    pub async fn report_efa(&self, cluster: &Cluster, count: u32) -> Result<()> {
        let status = Patch::Merge(json!({"status": {"capacity": {EFA: count.to_string()}}}));
        Api::<Node>::all(cluster.admin.clone())
            .patch_status(&self.name, &PatchParams::default(), &status)
            .await?;
        Ok(())
    }

    /// Makes a device such as `rdmap79s0`, which is the first, fail the EFA check from now on.
    pub fn kill_efa_device(&self, device: &str) -> Result<()> {
        Ok(fs::write(
            self.folder
                .join(format!("efa/faults/dead-{device}@{}", self.name)),
            "",
        )?)
    }

    /// Puts a program on the PATH of all its pods.
    pub fn install(&self, name: &str, script: &str) -> Result<()> {
        let path = self.folder.join("efa/bin").join(name);
        fs::write(&path, script)?;
        Ok(fs::set_permissions(
            path,
            fs::Permissions::from_mode(0o755),
        )?)
    }

    /// Lets an EFA check pass that starts CUDA in every process, as the first release's does.
    pub fn start_cuda_quickly(&self) -> Result<()> {
        Ok(fs::write(self.folder.join("efa/faults/quick-cuda"), "")?)
    }

    /// The tree that every container has at /efa, which the images name in `BERTH_EFA_ROOT`.
    async fn make_efa_devices(&self, sandbox: &Sandbox, count: u32) -> Result<()> {
        let root = self.folder.join("efa");
        let mut make = sandbox.command("sh");
        make.arg(checkout::path("tests/efa/make-tree.sh"))
            .arg(&root)
            .arg(count.to_string());
        // The kernel shows the counters only on the host network. A pod elsewhere lacks the
        // interface in this path.
        make.env(
            "COUNTERS_AT",
            "/proc/sys/net/ipv4/conf/on-host/../../../../../../efa/counters",
        );
        command::output(&mut make.into()).await?;
        fs::create_dir(root.join("bin"))?;
        fs::copy(
            checkout::path("tests/efa/fi_pingpong"),
            root.join("bin/fi_pingpong"),
        )?;
        Ok(())
    }

    /// Adds a stand-in for nvidia-smi to that tree.
    fn make_gpus(&self, count: u32) -> Result<()> {
        fs::copy(
            file("nvidia-smi.sh"),
            self.folder.join("efa/bin/nvidia-smi"),
        )?;
        Ok(fs::write(
            self.folder.join("efa/gpus"),
            format!("{count}\n"),
        )?)
    }

    /// Does what a cloud provider and the device plugins would, once the kubelet has registered.
    async fn describe(
        &self,
        sandbox: &Sandbox,
        cluster: &Cluster,
        description: &FakeNode,
    ) -> Result<()> {
        let nodes = Api::<Node>::all(cluster.admin.clone());
        let name = &self.name;
        let params = PatchParams::default();
        let devices = description
            .devices
            .iter()
            .map(|(resource, count)| (resource.clone(), count.to_string().into()));
        let devices: serde_json::Map<_, _> = devices.collect();
        let status = Patch::Merge(json!({"status": {"capacity": devices, "addresses": [
            {"type": "InternalIP", "address": self.private_address},
            {"type": "ExternalIP", "address": self.public_address},
            {"type": "ExternalDNS", "address": self.public_address},
        ]}}));
        // The kubelet copies capacity to allocatable, and until it has, it would turn away a pod
        // that asks for it.
        let is_ready = async || {
            let status = nodes
                .patch_status(name, &params, &status)
                .await?
                .status
                .context("it has no status")?;
            let ready = status
                .conditions
                .iter()
                .flatten()
                .find(|condition| condition.type_ == "Ready");
            ensure!(
                ready.is_some_and(|ready| ready.status == "True"),
                "it is not ready: {ready:?}"
            );
            let allocatable = status.allocatable.unwrap_or_default();
            ensure!(
                devices
                    .keys()
                    .all(|resource| allocatable.contains_key(resource)),
                "it offers {allocatable:?}"
            );
            Ok(())
        };
        sandbox
            .wait_until(&format!("{name} is ready"), is_ready)
            .await?;

        let Node { metadata, spec, .. } = description.object()?;
        let taints = spec.and_then(|spec| spec.taints);
        let identity = json!({"metadata": {"labels": metadata.labels}, "spec": {"taints": taints}});
        nodes.patch(name, &params, &Patch::Merge(identity)).await?;
        Ok(())
    }
}
