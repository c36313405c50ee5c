//! One account of how a cluster behaves, which a real API server and the simulation's cluster must
//! both fit.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_cluster::manifests::{self, Manifest, SshKeys};
use berth_cluster::{ApiServer, Cluster, Installation, Object, Placeholder, SeenPod};
use berth_core::decide::{self, Change, Lookups, Submission};
use berth_core::disk::{SeenVolume, Volume};
use berth_core::fleet::host::Host;
use berth_core::identity::Caller;
use berth_core::ids::DiskId;
use berth_core::lifecycle::PodState;
use berth_core::planner::{self, NewHosts};
use berth_core::pool::Pool;
use berth_core::request::Body;
use berth_core::reservation::Record;
use berth_core::settings::Settings;
use berth_lab::cluster::NAMESPACE;
use berth_lab::{FakeNode, Fate, Kubelet, Sandbox};
use berth_sim::MemoryCluster;
use jiff::Timestamp;

use crate::messages::reserve;

#[tokio::test]
async fn both_clusters_keep_the_contract() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let control_plane = berth_lab::Cluster::start(&sandbox).await?;
    control_plane
        .add_node(&FakeNode::new("p5.48xlarge")?)
        .await?;
    let kubelet = Kubelet::start(&sandbox, &control_plane)?;
    kubelet.decide(|_| Fate::Linger);
    let installation = |installation: &str| Installation {
        name: installation.into(),
        namespace: NAMESPACE.into(),
    };
    let real = ApiServer::new(control_plane.admin.clone(), installation("ours"));
    let hosts = real.hosts().await?;

    contract(&real, &sandbox, |_| {})
        .await
        .context("on the API server")?;
    let memory = MemoryCluster::new(installation("ours"), hosts);
    contract(&memory, &sandbox, |pod| memory.run(pod))
        .await
        .context("in memory")?;

    let neighbour = ApiServer::new(control_plane.admin.clone(), installation("theirs"));
    for manifest in objects(&granted(real.hosts().await?)?, &neighbour)? {
        neighbour.create(&manifest).await?;
    }
    assert_eq!(
        (pods(&real).await?, real.secrets_and_services(None).await?),
        (vec![], vec![]),
        "another installation's are unseen"
    );
    Ok(())
}

/// `run` makes a pod whose gate is open start, unless a kubelet sees to that.
async fn contract(cluster: &dyn Cluster, sandbox: &Sandbox, run: impl Fn(&Object)) -> Result<()> {
    let hosts = cluster.hosts().await?;
    assert_eq!(
        (
            cluster.host(&hosts[0].name).await?.as_ref(),
            cluster.host(&"absent".into()).await?
        ),
        (hosts.first(), None)
    );
    let mut record = granted(hosts.clone())?;
    let create_all = async |record: &Record| {
        let mut created = Vec::new();
        for manifest in objects(record, cluster)? {
            created.push(cluster.create(&manifest).await?);
        }
        anyhow::Ok(<[Object; 3]>::try_from(created).unwrap())
    };
    let the_pod = async || Ok::<_, anyhow::Error>(pods(cluster).await?.remove(0));

    // The first of each object wins, with its key and its port.
    let [secret, service, first_pod] = create_all(&record).await?;
    assert!(secret.host_key.is_some() && service.node_port.is_some());
    assert_eq!(
        create_all(&record).await?,
        [secret.clone(), service.clone(), first_pod.clone()]
    );
    assert_eq!(
        cluster
            .secrets_and_services(Some(&"contract".into()))
            .await?,
        [secret.clone(), service.clone()]
    );
    for object in [&secret, &service] {
        assert_eq!(
            cluster
                .secret_or_service(object.kind, &object.name)
                .await?
                .as_ref(),
            Some(object)
        );
        assert_eq!(cluster.secret_or_service(object.kind, "other").await?, None);
    }
    assert_eq!(
        (
            cluster.secrets_and_services(Some(&"other".into())).await?,
            cluster.pods(&["t4".into()]).await?.pods
        ),
        (vec![], vec![])
    );

    // A gated pod goes at once, and what was meant for it does not touch its successor.
    cluster.delete(&first_pod).await?;
    assert_eq!(pods(cluster).await?, []);
    let [.., pod] = create_all(&record).await?;
    cluster.open_gate(&first_pod).await?;
    cluster.delete(&first_pod).await?;
    cluster.force_delete(&first_pod).await?;
    assert_eq!(
        (the_pod().await?.object, the_pod().await?.view.state),
        (pod.clone(), PodState::Gated)
    );

    // A watch misses nothing that has happened since its list. Our own pods are not foreign.
    let before = cluster.pods(&["h100".into()]).await?;
    cluster.open_gate(&pod).await?;
    cluster.open_gate(&pod).await?;
    run(&pod);
    let watch = async {
        Ok(cluster
            .await_change(&["h100".into()], &before, Duration::from_hours(1))
            .await?)
    };
    sandbox
        .supervise("the watch reports the pod", watch)
        .await?;
    let is_ready = async || {
        let seen = the_pod().await?;
        ensure!(seen.view.state == PodState::Ready, "{seen:?}");
        Ok(seen)
    };
    let ready = sandbox.wait_until("the pod is ready", is_ready).await?;
    assert_eq!(cluster.hosts().await?, hosts);

    // Of two refreshes from one sight of the pod, the later is void.
    for revision in [2, 1] {
        record.summary.shell_revision = revision;
        cluster.refresh(&ready, &record).await?;
        assert_eq!(the_pod().await?.view.shell_revision, 2);
    }

    // A running pod stays until its kubelet lets go, or force is used. It shows when its grace
    // period ends.
    let deleted_at = Timestamp::now();
    cluster.delete(&pod).await?;
    let terminating = the_pod().await?.view;
    assert_eq!(terminating.state, PodState::Terminating(None));
    let grace = terminating
        .stop_by
        .unwrap()
        .duration_since(deleted_at)
        .as_secs();
    assert!(
        grace >= 88
            && terminating
                .stop_by
                .unwrap()
                .duration_since(Timestamp::now())
                .as_secs()
                <= 90,
        "{grace}"
    );
    cluster.force_delete(&pod).await?;
    for object in [&secret, &service, &secret] {
        cluster.delete(object).await?;
    }
    assert_eq!(
        (
            pods(cluster).await?,
            cluster.secrets_and_services(None).await?
        ),
        (vec![], vec![])
    );
    placeholders_and_claims(cluster, &record).await
}

/// Neither is ever taken for a reservation's own object.
async fn placeholders_and_claims(cluster: &dyn Cluster, record: &Record) -> Result<()> {
    let pools = ["h100".into()];
    let installation = cluster.installation();
    let hosts = NewHosts {
        idle_hosts: 0,
        instance_type: "p5en.48xlarge".into(),
        count: 1,
        zone: None,
    };
    let placeholder =
        &manifests::placeholders(&record.summary, &hosts, &Settings::parse("")?, installation)[0];
    let object = cluster.create(placeholder).await?;
    let volume = Volume {
        pvc_name: "disk".into(),
        class: "none".into(),
        size_gib: 1,
        source: None,
        has_data: false,
    };
    for _ in 0..2 {
        cluster
            .create_volume(&manifests::volume(
                &volume,
                &DiskId {
                    owner: "dev".into(),
                    name: "home".into(),
                },
                installation,
                None,
            ))
            .await?;
    }

    assert_eq!(
        cluster.placeholders(&pools).await?,
        [Placeholder {
            object: object.clone(),
            is_spent: false,
            host: None
        }]
    );
    assert_eq!(
        cluster.volume("disk").await?,
        Some(SeenVolume {
            is_bound: false,
            is_blank: true,
            zone: None
        })
    );
    assert_eq!(
        (
            pods(cluster).await?,
            cluster.secrets_and_services(None).await?
        ),
        (vec![], vec![])
    );

    cluster.delete(&object).await?;
    for _ in 0..2 {
        cluster.delete_volume("disk").await?;
    }
    assert_eq!(
        (
            cluster.placeholders(&pools).await?,
            cluster.volume("disk").await?
        ),
        (vec![], None)
    );
    Ok(())
}

async fn pods(cluster: &dyn Cluster) -> Result<Vec<SeenPod>> {
    Ok(cluster.pods(&["h100".into()]).await?.pods)
}

fn objects(record: &Record, cluster: &dyn Cluster) -> Result<Vec<Manifest>> {
    Ok(manifests::build(
        record,
        cluster.installation(),
        &SshKeys::generate()?,
    ))
}

/// A record that has been granted one GPU.
fn granted(hosts: Vec<Host>) -> Result<Record> {
    let settings = Settings::parse("")?;
    let now = Timestamp::now();
    let mut pool = Pool::empty(&settings);
    hosts.into_iter().for_each(|host| pool.hosts.insert(host));
    let request = Body::parse(&reserve("contract", "h100", 1).to_string())?
        .into_reserve()
        .command
        .request;
    let submission = Submission {
        job: None,
        id: "contract".into(),
        name: None,
        caller: Caller::named("dev"),
        request,
    };
    let record =
        decide::intake(&submission, &Lookups::default(), &pool, &settings, now).into_record();
    pool.update(&record.summary);
    let start = planner::plan(&pool, &settings, now).starts.remove(0);
    Ok(decide::decide(&record, Change::Grant(start), &settings, now).into_record())
}
