use berth_core::fleet::host::{Dra, Host};
use serde_json::{Value, json};

use super::*;
use crate::inventory::HostCollector;

fn slice(driver: &str, generation: u32, devices: &[(&str, Value)]) -> Value {
    let devices = devices
        .iter()
        .map(|(name, attributes)| json!({"name": name, "attributes": attributes}));
    let pool = json!({"name": "a", "generation": generation});
    json!({"spec": {"driver": driver, "nodeName": "a", "pool": pool, "devices": Vec::from_iter(devices)}})
}

fn of_type(kind: &str) -> Value {
    json!({"type": {"string": kind}, "profile": {"string": "1g.10gb"}, "index": {"int": 3}})
}

fn host(allocatable: Value, slices: &[Value], claimed: Value) -> Host {
    let labels = json!({"node.kubernetes.io/instance-type": "p5.48xlarge"});
    let node = json!({"metadata": {"name": "a", "labels": labels}, "status": {"allocatable": allocatable}});
    let mut collector = HostCollector::default();
    collector.add_node(&node.to_string()).unwrap();
    slices
        .iter()
        .for_each(|slice| collector.add_slice(&slice.to_string()).unwrap());
    collector
        .add_claim(
            &json!({"status": {"allocation": {"devices": {"results": claimed}}}}).to_string(),
        )
        .unwrap();
    collector.add_claim(r#"{"status": {}}"#).unwrap();
    collector.into_hosts().remove(0)
}

#[test]
fn devices_are_counted_by_attribute_in_the_latest_generation() {
    let card = |name: &str| json!({"dra.net/pciDevice": {"string": name}});
    let gpus = [
        ("gpu-0", of_type("gpu")),
        ("gpu-1", of_type("gpu")),
        ("mig-0", of_type("mig")),
        ("vfio-0", of_type("vfio")),
    ];
    let slices = [
        slice(GPU_DRIVER, 2, &gpus),
        slice(GPU_DRIVER, 1, &[("gpu-7", of_type("gpu"))]),
        slice(
            NETWORK_DRIVER,
            1,
            &[
                ("gpu-0", card(EFA_PCI_DEVICE)),
                ("ena", card("Elastic Network Adapter (ENA)")),
            ],
        ),
    ];
    let held = |device, admin| json!({"driver": GPU_DRIVER, "pool": "a", "device": device, "adminAccess": admin});
    let host = host(
        json!({"nvidia.com/gpu": "0"}),
        &slices,
        json!([held("gpu-0", false), held("gpu-1", true)]),
    );

    let stock = |total, foreign| Allocatable { total, foreign };
    let stocks: Vec<_> = host
        .devices
        .iter()
        .map(|(key, devices)| (key.as_str(), devices.stock))
        .collect();
    assert_eq!(stocks, [("1g.10gb", stock(1, 0)), ("gpu", stock(2, 1))]);
    assert_eq!(
        (host.efa, host.dra),
        (
            stock(1, 0),
            Dra {
                gpus: true,
                efa: true,
                nvlink_channel: false
            }
        )
    );
}

#[test]
fn what_a_device_plugin_advertises_is_never_claimed() {
    let slices = [
        slice(GPU_DRIVER, 1, &[("gpu-0", of_type("gpu"))]),
        slice(NVLINK_DRIVER, 1, &[("channel-0", json!({}))]),
    ];
    let host = host(json!({"nvidia.com/gpu": "8"}), &slices, json!([]));
    assert_eq!(
        (host.devices[WHOLE_GPUS].stock.total, host.dra),
        (
            8,
            Dra {
                nvlink_channel: true,
                ..Dra::default()
            }
        )
    );
}
