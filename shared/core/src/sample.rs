//! A host, a reservation and an EFA report that exist nowhere: for asking a cluster what it would
//! make of one, and for tests.

use jiff::Timestamp;

use crate::decide::{Change, decide, queued_summary};
use crate::efa::check::CONTROL;
use crate::fleet::catalogue::Catalogue;
use crate::fleet::host::{Allocatable, Devices, Host, WHOLE_GPUS};
use crate::identity::Caller;
use crate::planner;
use crate::pool::Pool;
use crate::request::DEFAULT_LEASE;
use crate::reservation::Record;
use crate::resources::Resources;
use crate::settings::Settings;

/// A healthy, empty host with all that the catalogue promises.
pub fn host(name: &str, instance_type: &str, catalogue: &Catalogue) -> Option<Host> {
    let row = catalogue.get(instance_type)?;
    let stock = |total| Allocatable { total, foreign: 0 };
    let gpus = Devices {
        resource: "nvidia.com/gpu".into(),
        stock: stock(row.gpus),
    };
    Some(Host {
        name: name.into(),
        instance_type: instance_type.into(),
        zone: "zone-a".into(),
        devices: [(WHOLE_GPUS.into(), gpus)].into(),
        efa: stock(row.efa),
        cpu_millis: stock(row.vcpus.saturating_mul(990)),
        memory_mib: stock(row.memory_gib.saturating_mul(900)),
        hugepages_mib: stock(10256),
        pods: stock(110),
        ..Host::default()
    })
}

/// A reservation that has just been granted a whole host with EFA, the most that berth asks of a
/// cluster. It asks for little CPU and memory, so that no quota is in its way.
pub fn whole_host(settings: &Settings) -> Option<Record> {
    let (name, row) = settings
        .catalogue
        .types()
        .find(|(_, row)| row.gpus > 0 && row.efa > 0)?;
    let mut host = host("sample", name, &settings.catalogue)?;
    host.cpu_millis.total = 1000;
    host.memory_mib.total = 1024;
    host.hugepages_mib.total = 2;
    host.public_address = Some("192.0.2.1".into());
    host.labels = settings.hosts.selector.clone();

    let now = Timestamp::UNIX_EPOCH;
    let kind = settings.catalogue.resolve(name).ok()?;
    let resources = Resources {
        kind,
        gpu_count: row.gpus,
        nodes: 1,
        lease: DEFAULT_LEASE,
        ..Resources::default()
    };
    let request = Record::bare(queued_summary(
        "sample".into(),
        &Caller::named("sample"),
        resources,
        now,
    ));

    let mut pool = Pool::empty(settings);
    pool.hosts.insert(host);
    pool.update(&request.summary);
    let mut unlimited = settings.clone();
    unlimited.limits.gpus_per_user = None;
    let start = planner::plan(&pool, &unlimited, now).starts.pop()?;
    Some(decide(&request, Change::Grant(start), settings, now).into_record())
}

/// The EFA check's report of a flawless host and image, for stand-ins of the kubelet.
pub fn flawless_report(devices: u32) -> String {
    let lines: String = (0..devices)
        .map(|n| format!("device efa_{n}\nloopback efa_{n} 0 81920\n"))
        .collect();
    format!("berth-efa 1\n{lines}loopback {CONTROL} 103 unknown\nlink 0\nmemlock unlimited\nend\n")
}
