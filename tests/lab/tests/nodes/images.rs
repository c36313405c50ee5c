//! Images that were not made for berth, and images that have to be pulled.

use anyhow::{Context, Result, ensure};
use berth_cluster::manifests::prefetch_pod;
use berth_cluster::{ApiServer, Cluster, Installation};
use berth_core::facts::Code;
use berth_core::reservation::Status;
use berth_core::settings::Settings;
use berth_lab::cluster::NAMESPACE;
use berth_lab::real::{self, Outage, RealNode, images};
use berth_lab::{FakeNode, RealLab};
use serde_json::{Value, json};

use crate::fleet::{Reservation, UNCONTESTED, with_lab};

#[test]
fn a_missing_sshd_is_installed_and_dev_can_become_root_without_sudo() -> Result<()> {
    with_lab(async |lab| {
        let request = json!({"image": images::DEBIAN, "env": {"LD_LIBRARY_PATH": "/opt/a b"}});
        let reservation = Reservation::send(lab, "install", request).await?;
        let login = reservation.login().await?;
        assert_eq!(
            login
                .run("whoami; dpkg -s sudo >/dev/null 2>&1 || echo no sudo")
                .await?,
            "dev\nno sudo\n"
        );

        let as_root = r#"echo in | sudo A='x y' sh -c 'echo "$(id -ru) $(cat) $A $HOME $LD_LIBRARY_PATH"; exit 7'; echo $?"#;
        assert_eq!(login.run(as_root).await?, "0 in x y /root /opt/a b\n7\n");
        assert_eq!(
            login
                .run("sudo -v && sudo -u nobody whoami && echo whoami | sudo -s")
                .await?,
            "nobody\nroot\n"
        );
        for (line, expected) in [
            ("sudo -s printf '[%s]' 'a b' c", "[a b][c]"),
            ("sudo -i sh -c 'echo \"$PWD $0\"' 'a b'", "/root a b\n"),
            ("sudo --preserve-env -n printenv HOME", "/home/dev\n"),
            (
                "sudo --user nobody -p x whoami; sudo --user=nobody -- whoami",
                "nobody\nnobody\n",
            ),
            (
                "sudo usermod -aG mail nobody && sudo -u nobody id -Gn",
                "nogroup mail\n",
            ),
            (
                "sudo -n -l mkdir >/dev/null && sudo --edit x 2>&1 | cut -d. -f1",
                "sudo: The option edit is unknown, or lacks its value\n",
            ),
        ] {
            assert_eq!(login.run(line).await?, expected, "{line}");
        }
        let install = "sudo apt-get install -qq -y sudo >/dev/null 2>&1; sudo --version | head -c \
                       4; sudo -n whoami";
        assert_eq!(login.run(install).await?, "Sudoroot\n");

        login
            .run("mkdir -p .local/bin && ln -s /bin/true .local/bin/from-pip")
            .await?;
        login.run("from-pip").await.map(drop)
    })
}

#[test]
fn an_images_own_dev_keeps_its_id_and_can_log_in() -> Result<()> {
    with_lab(async |lab| {
        let reservation =
            Reservation::send(lab, "own-dev", json!({"image": images::OWN_DEV})).await?;
        let said = reservation
            .login()
            .await?
            .run("id -u; pwd; stat -c %u .; basename $SHELL")
            .await?;
        assert_eq!(said, "1000\n/home/dev\n1000\nbash\n");
        Ok(())
    })
}

fn fails_at_once(id: &'static str, image: &str, lack: &str) -> Result<()> {
    with_lab(async |lab| {
        let record = Reservation::send(lab, id, json!({"image": image}))
            .await?
            .reaches(Status::Failed)
            .await?;
        let says_why = record
            .reason
            .as_ref()
            .is_some_and(|why| why.code == Code::BadImage && why.message.contains(lack));
        assert!(says_why, "{:?}", record.reason);
        assert_eq!(record.summary.attempts, 1);
        Ok(())
    })
}

#[test]
fn an_image_that_cannot_get_sshd_fails_and_says_so() -> Result<()> {
    fails_at_once(
        "busybox",
        images::BUSYBOX,
        "lacks OpenSSH's sshd, which could not be installed (it has no package manager",
    )
}

#[test]
fn an_image_without_a_shell_fails_and_says_so() -> Result<()> {
    fails_at_once("no-shell", images::PAUSE, "lacks /bin/sh")
}

#[test]
fn an_image_is_pulled_and_pulled_again_once_its_tag_has_moved() -> Result<()> {
    with_lab(async |lab| {
        let image = lab.publish_image("moving").await?;
        let reservation = Reservation::send(lab, "pulled", json!({"image": image})).await?;
        assert_eq!(
            reservation.login().await?.run("cat /etc/pulled").await?,
            "from the registry\n"
        );

        let requests = std::fs::read_to_string(lab.sandbox.logs().join("registry.log"))?;
        let address = reservation.node().await?.private_address.to_string();
        let has_asked_for = |path| {
            requests
                .lines()
                .any(|line| line.starts_with(&address) && line.contains(path))
        };
        // The node may have downloaded the same layer for another test, under another name.
        assert!(
            has_asked_for("/v2/moving/manifests/1") && has_asked_for("/blobs/"),
            "{requests}"
        );

        lab.push_again("moving").await?;
        let again = Reservation::send(lab, "pulled-again", json!({"image": image})).await?;
        assert_eq!(again.node().await?.name, reservation.node().await?.name);
        assert_eq!(
            again
                .login()
                .await?
                .run("test -e /etc/pulled || echo new")
                .await?,
            "new\n"
        );
        Ok(())
    })
}

#[test]
fn the_owner_is_told_that_the_registry_has_no_such_image() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("misspeller").await?;
        user.run(&format!(
            "berth reserve a10g --name missing --image {} --no-wait",
            images::MISSING
        ))
        .await?;

        let is_told = async || {
            let details = &user.json("berth show missing").await?["details"];
            let said = format!("{} {}", details["progress"], details["reason"]);
            ensure!(
                said.contains(&format!("{}: not found", images::MISSING)),
                "{said}"
            );
            Ok(())
        };
        lab.sandbox.wait_until("the owner is told", is_told).await?;
        user.run("berth cancel missing").await.map(drop)
    })
}

/// Runs a bare pod on a node, and returns "running" or why the kubelet cannot pull its image.
async fn pull_on(lab: &RealLab, node: &RealNode, image: &str) -> Result<String> {
    let name = format!("pull-{}", uuid::Uuid::new_v4());
    let kubectl = async |arguments: &[&str]| {
        lab.cluster
            .kubectl(&[&["--namespace=default"], arguments].concat())
            .await
    };
    let spec = json!({"spec": {"nodeName": node.name, "automountServiceAccountToken": false}});
    kubectl(&[
        "run",
        &name,
        &format!("--image={image}"),
        &format!("--overrides={spec}"),
    ])
    .await?;

    let outcome = async || {
        let pod: Value =
            serde_json::from_str(&kubectl(&["get", "pod", &name, "--output=json"]).await?)?;
        let state = &pod["status"]["containerStatuses"][0]["state"];
        let running = state.get("running").map(|_| "running");
        Ok(running
            .or(state["waiting"]["message"].as_str())
            .with_context(|| state.to_string())?
            .to_owned())
    };
    let outcome = lab
        .sandbox
        .wait_until("the pull has an outcome", outcome)
        .await?;
    kubectl(&["delete", "pod", &name, "--now", "--wait=false"]).await?;
    Ok(outcome)
}

#[test]
fn one_node_can_be_cut_off_from_the_registry() -> Result<()> {
    with_lab(async |lab| {
        // No other test pulls on this host.
        let selector = format!("--selector=node.kubernetes.io/instance-type={UNCONTESTED}");
        let name = lab
            .cluster
            .kubectl(&[
                "get",
                "nodes",
                &selector,
                "--output=jsonpath={..metadata.name}",
            ])
            .await?;
        let sick = lab
            .nodes
            .iter()
            .find(|node| node.name == name)
            .context("it is not a real node")?;
        let healthy = lab
            .nodes
            .iter()
            .rfind(|node| node.name != name)
            .context("there is no other node")?;

        for (outage, name, words) in [
            (
                Outage::Refused,
                "refused",
                "dial tcp 10.77.0.1:80: connect: connection refused",
            ),
            (Outage::Dns, "no-dns", "dial tcp: lookup lab.invalid"),
        ] {
            let image = lab.publish_image(name).await?;
            lab.block_registry(sick, outage).await?;
            let failure = pull_on(lab, sick, &image).await?;
            assert!(failure.contains(words), "{failure}");
            assert_eq!(pull_on(lab, healthy, &image).await?, "running");

            lab.unblock_registry(sick, outage).await?;
            assert_eq!(pull_on(lab, sick, &image).await?, "running");
        }
        Ok(())
    })
}

/// In a lab of its own, since the host is then avoided, and the settings are not the shared lab's.
#[tokio::test]
async fn a_request_moves_off_a_host_that_cannot_pull_and_has_efa_on_the_pod_network() -> Result<()>
{
    if !real::runs_here("the test of a host that cannot pull")? {
        return Ok(());
    }
    let lab =
        RealLab::start(&[FakeNode::new("g5.12xlarge")?, FakeNode::new("g5.12xlarge")?]).await?;
    lab.stack
        .configure("timing.image_error_limit = '2s'\nefa.host_network = false")
        .await?;
    lab.block_registry(&lab.nodes[0], Outage::Dns).await?;

    let request = json!({"reservation_id": "moves", "gpu_type": "a10g", "gpu_count": 4, "efa": "required", "image": images::PULLED,
        "ssh_public_keys": [lab.key.public]});
    lab.stack.send(request).await?;

    let record = lab.wait_for("moves", Status::Active).await?;
    assert_eq!(
        (
            record.summary.attempts,
            record.summary.seats()[0].host.as_str()
        ),
        (2, lab.nodes[1].name.as_str())
    );
    let said = format!("{} could not pull the image", lab.nodes[0].name);
    assert!(
        record
            .history
            .iter()
            .any(|event| event.note.message.contains(&said)),
        "{:#?}",
        record.history
    );

    let counters = "ls /efa/sys/class/infiniband/*/ports/1/hw_counters/ 2>/dev/null || echo hidden";
    assert_eq!(lab.login(&record, 0)?.wait_for(counters).await?, "hidden\n");
    let verdict = record.efa_verdict.context("there is no verdict")?;
    assert!(
        verdict.code == Code::EfaPassed && verdict.message.contains("hides the counters"),
        "{verdict:?}"
    );
    Ok(())
}

#[test]
fn a_prefetch_pod_pulls_its_image_if_there_is_room_and_runs_nothing() -> Result<()> {
    with_lab(async |lab| {
        // Another installation's, which the lab's own ticks leave alone.
        let installation = Installation {
            name: "prefetch-test".into(),
            namespace: NAMESPACE.into(),
        };
        let cluster = ApiServer::new(lab.cluster.admin.clone(), installation.clone());
        let name = lab.nodes[0].name.as_str().into();
        let host = async || cluster.host(&name).await?.context("the node is gone");
        let image = lab.publish_large_image("ahead", 1).await?;
        // How the room check ended, and how the pull's container did.
        let prefetch = async |room_gib: u32| {
            let settings = Settings::parse(
                &lab.stack
                    .settings(&format!("hosts.prefetch_room_gib = {room_gib}"))?,
            )?;
            let pod = prefetch_pod(&host().await?, &image, true, &settings, &installation);
            let pod = cluster.create(&pod).await?;
            let has_ended = async || {
                let found = cluster.prefetch_pods().await?;
                ensure!(
                    found
                        .iter()
                        .any(|found| found.object == pod && found.is_spent),
                    "{found:?}"
                );
                Ok(())
            };
            lab.sandbox
                .wait_until("the prefetch pod has ended", has_ended)
                .await?;
            let status = json!(lab.cluster.pods().get(&pod.name).await?.status);
            cluster.delete(&pod).await?;
            let exit = |list: &str| status[list][0]["state"]["terminated"].clone();
            anyhow::Ok((
                exit("initContainerStatuses")["exitCode"].clone(),
                exit("containerStatuses")["reason"].clone(),
            ))
        };

        assert_eq!(prefetch(1_000_000).await?.0, 1);
        let requests = std::fs::read_to_string(lab.sandbox.logs().join("registry.log"))?;
        assert!(!requests.contains("/v2/ahead/"), "{requests}");

        // The machine's own disk may be fuller than the check allows.
        assert_eq!(prefetch(0).await?.1, "StartError");
        let has_image = async || {
            ensure!(
                host().await?.has_image(&image),
                "the node does not list the image"
            );
            Ok(())
        };
        lab.sandbox
            .wait_until("the node has the image", has_image)
            .await
    })
}
