//! Whole hosts, their EFA check, and groups.

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::reservation::Status;
use berth_lab::real::images;
use serde_json::json;

use crate::environment::variables;
use crate::fleet::{BREAKABLE, Reservation, WHOLE, with_lab};

#[test]
fn a_whole_host_is_checked_and_listens_on_2222() -> Result<()> {
    with_lab(async |lab| {
        // Not the check's image, so that it gets a look of its own.
        let whole = json!({"gpu_type": WHOLE, "gpu_count": 8, "image": images::OWN_DEV});
        let reservation = Reservation::send(lab, "whole", whole).await?;
        let login = reservation.login().await?;
        let record = reservation.reaches(Status::Active).await?;

        assert_eq!(login.endpoint.port, 2222);
        let said = login
            .run("uname -n; echo $FI_PROVIDER; stat -f -c %T /dev/hugepages /dev/shm")
            .await?;
        assert_eq!(
            said,
            format!(
                "{}\nefa\nhugetlbfs\ntmpfs\n",
                reservation.node().await?.name
            )
        );
        let verdict = record.efa_verdict.as_ref().context("there is no verdict")?;
        assert!(
            verdict.code == Code::EfaPassed && verdict.message.contains("32"),
            "{verdict:?}"
        );
        assert!(
            record
                .warnings()
                .any(|note| note.message.contains("libfabric")),
            "{:?}",
            record.attempt_warnings
        );
        Ok(())
    })
}

#[test]
fn a_host_with_a_dead_device_is_passed_over() -> Result<()> {
    with_lab(async |lab| {
        // While the healthy host is taken, the planner has to try the other.
        let whole = json!({"gpu_type": BREAKABLE, "gpu_count": 8});
        let blocker = Reservation::send(lab, "blocker", whole.clone()).await?;
        let healthy = blocker.node().await?;
        let broken = lab.nodes[..2]
            .iter()
            .find(|node| node.name != healthy.name)
            .context("there is no other host")?;
        broken.kill_efa_device("rdmap79s0")?;

        let reservation = Reservation::send(lab, "moved", whole).await?;
        let is_found_out = async || {
            let history = lab
                .stack
                .record(reservation.id)
                .await?
                .context("it has no record")?
                .history;
            let fault = history
                .iter()
                .find(|event| event.note.code == Code::EfaFault);
            Ok(fault
                .with_context(|| format!("its history is {history:?}"))?
                .note
                .message
                .clone())
        };
        let fault = lab
            .sandbox
            .wait_until("the dead device is found", is_found_out)
            .await?;
        assert!(
            fault.contains(&broken.name) && fault.contains("rdmap79s0"),
            "{fault}"
        );
        drop(blocker);

        assert_eq!(
            reservation.login().await?.run("uname -n").await?.trim(),
            healthy.name
        );
        assert_eq!(
            reservation.reaches(Status::Active).await?.summary.attempts,
            2
        );

        // The host is closed to everyone, not only to the reservation that found the fault.
        let next =
            Reservation::send(lab, "next", json!({"gpu_type": BREAKABLE, "gpu_count": 8})).await?;
        next.reaches(Status::Queued).await?;
        drop(reservation);
        ensure!(
            next.node().await?.name == healthy.name,
            "it runs on the broken host"
        );
        assert_eq!(next.reaches(Status::Active).await?.summary.attempts, 1);
        Ok(())
    })
}

fn members_reach_each_other(id: &'static str, efa: &str, port: u16) -> Result<()> {
    with_lab(async |lab| {
        let reservation =
            Reservation::send(lab, id, json!({"gpu_type": WHOLE, "nodes": 2, "efa": efa})).await?;
        let record = reservation.reaches(Status::Active).await?;
        for rank in 0..2 {
            let login = lab.login(&record, rank)?;
            assert_eq!(
                login.wait_for("cat hostfile").await?,
                "node-0 slots=8\nnode-1 slots=8\n"
            );

            let found = variables(&login).await?;
            let rank = rank.to_string();
            let ranks = [("NODE_RANK", &*rank), ("MULTINODE_RANK", &rank)];
            let sizes = [
                ("NNODES", "2"),
                ("MULTINODE_SIZE", "2"),
                ("NPROC_PER_NODE", "8"),
                ("MASTER_PORT", "29500"),
            ];
            for (name, value) in ranks.into_iter().chain(sizes) {
                assert_eq!(found[name], value, "{name}");
            }
            assert_eq!(found["MULTINODE_PEER_PODS"].split(',').count(), 2);
            assert!(
                found["SSH_CONNECTION"].ends_with(&format!(" {port}")),
                "{found:?}"
            );

            let visit = "for host in node-0 node-1 $MASTER_ADDR ${MULTINODE_HOSTS/,/ }; do ssh \
                         $host printenv NODE_RANK 2>&1; done";
            assert_eq!(login.run(visit).await?, "0\n1\n0\n0\n1\n");
            assert_eq!(
                login.run("test -e .ssh || echo untouched").await?,
                "untouched\n"
            );
        }
        Ok(())
    })
}

#[test]
fn a_groups_members_reach_each_other_on_the_host_network() -> Result<()> {
    members_reach_each_other("group", "required", 2222)
}

#[test]
fn a_groups_members_reach_each_other_on_the_pod_network() -> Result<()> {
    members_reach_each_other("tcp-group", "off", 22)
}
