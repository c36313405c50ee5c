//! The check of the device plugins: which are missing, too old, or kept off a node.

use berth_core::fleet::catalogue::InstanceType;
use berth_core::fleet::host::Host;
use serde_json::Value;

use super::nodes::{Fleet, has_gpus};

const EFA_PLUGIN: &str = "aws-efa-k8s-device-plugin";
const OLDEST_EFA_PLUGIN: [u32; 3] = [0, 5, 10];
const REPLACE_IT: &str = "Replace it with AWS's chart and infra/examples/efa-plugin-values.yaml, \
                          as docs/operators/cluster.md says.";

/// `daemons` are the pod specs of all DaemonSets.
pub fn faults(fleet: &Fleet, daemons: &[Value]) -> Vec<String> {
    let mut faults: Vec<_> = fleet
        .lent()
        .filter_map(|(host, row)| lacks_gpus(host, row))
        .collect();
    let plugins: Vec<_> = daemons
        .iter()
        .filter(|spec| images(spec).any(|image| image.contains(EFA_PLUGIN)))
        .collect();
    let mut without_efa = fleet
        .capable_of_efa()
        .map(|(host, _)| host)
        .filter(|host| host.efa.total == 0)
        .peekable();
    if plugins.is_empty() && without_efa.peek().is_some() {
        let has_dra = daemons
            .iter()
            .flat_map(images)
            .any(|image| image.contains("dranet"));
        faults.push(if has_dra {
            "The DRA driver dranet is installed, but some nodes have no EFA devices in a \
             ResourceSlice. Check that it runs on them, and do not add the device plugin \
             beside it."
                .to_owned()
        } else {
            format!(
                "No DaemonSet runs {EFA_PLUGIN}. Install it, with \
                 infra/examples/efa-plugin-values.yaml."
            )
        });
    }
    for host in without_efa {
        let obstacles: Option<Vec<_>> = plugins
            .iter()
            .map(|plugin| obstacle(plugin, host))
            .collect();
        let first = obstacles.into_iter().flatten().next();
        faults.extend(first.map(|obstacle| {
            format!(
                "The EFA device plugin cannot run on {}: {obstacle}",
                host.name
            )
        }));
    }
    let is_old = |image: &&str| {
        image.contains(EFA_PLUGIN) && version(image).is_some_and(|found| found < OLDEST_EFA_PLUGIN)
    };
    faults.extend(daemons.iter().flat_map(images).filter(is_old).map(|image| {
        format!(
            "The EFA device plugin {image} counts devices that are not EFA, unlike v0.5.10 and \
             later. {REPLACE_IT}"
        )
    }));
    faults
}

fn lacks_gpus(host: &Host, row: &InstanceType) -> Option<String> {
    let driver = if host.instance_type.starts_with("g7.") {
        " g7 also needs driver 595, which the stock AMI may lack."
    } else {
        ""
    };
    (row.gpus > 0 && !has_gpus(host)).then(|| {
        format!(
            "{} advertises no GPUs. Install either NVIDIA's device plugin or its DRA driver, and \
             let it tolerate the node's taints.{driver}",
            host.name
        )
    })
}

/// Returns what keeps a DaemonSet's pods off a host, and how to fix that.
fn obstacle(spec: &Value, host: &Host) -> Option<String> {
    const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";
    let label = |key| host.labels.get(key).map(String::as_str);
    let own_type = label("node.kubernetes.io/instance-type").unwrap_or(&host.instance_type);
    if label(COMPUTE_TYPE) == Some("auto") && spec["affinity"].to_string().contains(COMPUTE_TYPE) {
        return Some(format!(
            "its affinity keeps it off Auto Mode's nodes. Remove the rule on {COMPUTE_TYPE}."
        ));
    }
    if berth_efa_lint::instance_types(spec).is_some_and(|types| !types.contains(own_type)) {
        let remedy = if own_type.starts_with("ml.") {
            "Use the plugin in HyperPod's own chart."
        } else {
            REPLACE_IT
        };
        return Some(format!(
            "its list of instance types lacks {own_type}. {remedy}"
        ));
    }
    let tolerations = || spec["tolerations"].as_array().into_iter().flatten();
    let is_tolerated = |key: &&String| {
        // Kubernetes adds the tolerations for a node's health to every daemon.
        key.starts_with("node.kubernetes.io/")
            || tolerations().any(|one| one["key"].as_str().is_none_or(|named| named == *key))
    };
    let taint = host.taints.iter().find(|key| !is_tolerated(key))?;
    Some(format!(
        "it does not tolerate the taint {taint}. {REPLACE_IT}"
    ))
}

fn images(spec: &Value) -> impl Iterator<Item = &str> {
    spec["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|container| container["image"].as_str())
}

/// None for a digest or a tag such as `latest`. The check of the nodes' counts still catches an old
/// plugin's wrong counts.
fn version(image: &str) -> Option<[u32; 3]> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let mut numbers = tag
        .trim_start_matches('v')
        .split(['.', '-'])
        .map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use berth_cluster::inventory::GPU;
    use berth_core::sample;
    use berth_core::settings::Settings;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_is_read_from_the_tag_alone() {
        assert_eq!(version("host:5000/eks/plugin:v0.5.4"), Some([0, 5, 4]));
        assert_eq!(
            version("plugin:0.5.10-eksbuild.1@sha256:1.2.3"),
            Some([0, 5, 10])
        );
        assert_eq!(
            ["host:5000/plugin", "plugin:latest", "plugin@sha256:1.2.3"].map(version),
            [None; 3]
        );
    }

    fn plugin(tolerations: Value) -> Value {
        let rules = json!([
            {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["p5.48xlarge"]},
            {"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["auto"]},
        ]);
        let required = json!({
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": rules}]},
        });
        let image = format!("eks/{EFA_PLUGIN}:v0.5.20");
        json!({
            "tolerations": tolerations,
            "affinity": {"nodeAffinity": required},
            "containers": [{"image": image}],
        })
    }

    /// For one tainted host without EFA.
    fn faults_on(instance_type: &str, change: impl FnOnce(&mut Host), daemons: &[Value]) -> String {
        let settings = Settings::parse("").unwrap();
        let mut host = sample::host("a", instance_type, &settings.catalogue).unwrap();
        (host.efa.total, host.taints) = (0, vec![GPU.into()]);
        change(&mut host);
        faults(
            &Fleet {
                hosts: &[host],
                settings: &settings,
            },
            daemons,
        )
        .join(" ")
    }

    #[test]
    fn what_keeps_the_efa_plugin_off_a_node_is_named() {
        let of_eksctl = plugin(json!([{"key": "aws.amazon.com/efa", "operator": "Exists"}]));
        let of_chart = [plugin(json!([{"operator": "Exists"}]))];
        let labelled = |key: &str, value: &str| {
            faults_on(
                "p5.48xlarge",
                |host| drop(host.labels.insert(key.into(), value.into())),
                &of_chart,
            )
        };
        for (found, expected) in [
            (
                faults_on("p5.48xlarge", |_| {}, std::slice::from_ref(&of_eksctl)),
                "does not tolerate the taint nvidia.com/gpu",
            ),
            (
                faults_on("p6-b200.48xlarge", |_| {}, &of_chart),
                "lacks p6-b200.48xlarge. Replace",
            ),
            (
                labelled("node.kubernetes.io/instance-type", "ml.p5.48xlarge"),
                "HyperPod's own chart",
            ),
            (
                labelled("eks.amazonaws.com/compute-type", "auto"),
                "Auto Mode",
            ),
            (
                faults_on("g7.2xlarge", |host| host.devices.clear(), &[]),
                "needs driver 595",
            ),
        ] {
            assert!(found.contains(expected), "{found}");
        }
        assert_eq!(
            faults_on("p5.48xlarge", |_| {}, &[of_eksctl, of_chart[0].clone()]),
            ""
        );
    }
}
