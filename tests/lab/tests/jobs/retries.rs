//! Jobs under lost hosts and killed functions.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{ends_with, submit, until_logged, with_lab};

#[test]
fn a_job_whose_node_is_lost_goes_on_from_its_disk_on_another() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("survivor").await?;
        let job =
            "echo try $BERTH_JOB_TRY | tee -a checkpoint; [ $BERTH_JOB_TRY = 2 ] || sleep 600";
        let id = submit(&user, "t4 --disk work --retries 1", job).await?;
        until_logged(lab, &user, &id, "try 1").await?;

        let shown = user.json(&format!("berth show {id}")).await?;
        let host = shown["hosts"][0]["host"]
            .as_str()
            .context("it has no host")?;
        lab.cluster.kubectl(&["delete", "node", host]).await?;

        let job = ends_with(&user, &id, 0).await?;
        assert_eq!(
            [&job["tries"][0]["state"], &job["tries"][1]["state"]],
            ["failed", "succeeded"]
        );
        assert_eq!(
            user.run(&format!(
                "berth logs {id} --try 1 | head -n 1; berth logs {id}"
            ))
            .await?,
            "try 1\ntry 2\n"
        );
        assert_eq!(
            user.run(&format!("berth fetch {id} out >&2; cat out/checkpoint"))
                .await?,
            "try 1\ntry 2\n"
        );
        Ok(())
    })
}

#[test]
fn while_functions_are_killed_each_task_runs_once_for_each_try() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("stormy").await?;

        let job = "echo $BERTH_TASK_INDEX.$BERTH_JOB_TRY | sudo tee -a /shared/runs; [ \
                   $BERTH_JOB_TRY = 2 ]";
        let id = submit(
            &user,
            "a10g --array 0-2 --retries 1 --retry-on failure",
            job,
        )
        .await?;

        let mut dice = fastrand::Rng::with_seed(1);
        let mut kills = 0;
        let storm = async {
            let stack = lab.stack.clone();
            // A killed reconciler's work waits for the next tick, so ticks come faster from now on.
            tokio::spawn(async move {
                loop {
                    let stack = stack.clone();
                    tokio::spawn(async move { stack.tick().await });
                    tokio::time::sleep(Duration::from_secs(3)).await;
                }
            });
            while lab
                .stack
                .store()
                .job(&id.as_str().into())
                .await?
                .is_some_and(|job| job.value.ended_at.is_none())
            {
                tokio::time::sleep(Duration::from_millis(dice.u64(..4000))).await;
                // Not the API, whose callers in the other tests would give up.
                let function = if dice.u8(..4) == 0 {
                    "processor"
                } else {
                    "reconciler"
                };
                kills += lab.stack.kill_every(function, &lab.sandbox).await?;
            }

            Ok(())
        };
        lab.sandbox.supervise("the array has ended", storm).await?;
        ensure!(kills > 0, "no function was killed");

        ends_with(&user, &id, 0).await?;
        let runs = fs::read_to_string(lab.folder_of("efs").join("runs"))?;
        let mut runs: Vec<_> = runs.lines().collect();
        runs.sort_unstable();
        assert_eq!(runs, ["0.1", "0.2", "1.1", "1.2", "2.1", "2.2"]);
        Ok(())
    })
}
