//! Jobs that nobody watches.

use std::fs;
use std::process::Stdio;

use anyhow::Result;
use berth_lab::real::images;
use serde_json::json;

use crate::{ends_with, holds_nothing, submit, until_logged, with_lab};

#[test]
fn a_job_outlives_its_client_and_is_read_from_another_home_by_its_owner_alone() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("traveller").await?;
        // More than one part, each way.
        user.run("mkdir job; head -c 9000000 /dev/urandom > job/data")
            .await?;
        let job = r"printf 'started\n10%%\r99%%\377'; until [ -e go ]; do sleep 0.2; done; cp data copy; truncate -s 65M sparse; printf end >&2; exit 7";
        let mut client = user.command("berth");
        client
            .args(["run", "a10g", "--name", "far", "--", job])
            .current_dir(user.home.join("job"));
        let mut client = client.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        until_logged(lab, &user, "far", "99%").await?;
        client.kill().await?;

        let id = user.json("berth show far").await?["job_id"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let stranger = lab.user("stranger").await?;
        for (command, status) in [
            ("show", 1),
            ("logs", 1),
            ("fetch", 1),
            ("cancel", 1),
            ("extend", 1),
            ("wait", 125),
            ("ssh", 255),
        ] {
            let said = stranger
                .fails(status, &format!("berth {command} {id}"))
                .await?;
            assert!(
                said.contains("not yours") || said.contains("not found"),
                "{command}: {said}"
            );
        }
        assert_eq!(stranger.json("berth jobs").await?["jobs"], json!([]));
        stranger.fails(1, "berth jobs --everyone").await?;

        user.run("berth ssh far -- 'cd runs/*/ && touch go'")
            .await?;
        let home = lab.sandbox.folder("homes/elsewhere")?;
        let elsewhere = user.clone().with("HOME", &home);
        let job = ends_with(&elsewhere, &id, 7).await?;
        assert_eq!(
            (&job["state"], &job["exit_status"]),
            (&json!("failed"), &json!(7))
        );
        assert!(holds_nothing(&elsewhere).await?);
        elsewhere
            .run("cd; berth logs far > log; berth fetch far out")
            .await?;
        assert_eq!(fs::read(home.join("log"))?, b"started\n10%\r99%\xffend");
        assert!(fs::read(home.join("out/copy"))? == fs::read(user.home.join("job/data"))?);
        assert_eq!(fs::metadata(home.join("out/sparse"))?.len(), 65 << 20);
        assert!(!home.join("out/data").exists());
        Ok(())
    })
}

#[test]
fn a_job_from_a_file_runs_mpirun_on_two_nodes_after_their_setup() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("mpi").await?;
        let file = format!(
            r#"
name: ranks
gpu_type: l4
nodes: 2
image: {}
results: out
setup: mkdir out; echo "node $NODE_RANK" > name
command: |
  [ "$NODE_RANK" = 0 ] || exit 0
  mpirun --hostfile ~/hostfile sh -c 'sleep 1; cp name out/rank-$OMPI_COMM_WORLD_RANK'
"#,
            images::MPI
        );
        fs::create_dir(user.home.join("job"))?;
        fs::write(user.home.join("job/job.yaml"), file)?;
        user.run("cd job; berth submit -f job.yaml").await?;
        ends_with(&user, "ranks", 0).await?;
        user.run("berth fetch ranks").await?;
        assert_eq!(
            user.run("cd berth-results/ranks-*; cat out/rank-0 out/rank-1")
                .await?,
            "node 0\nnode 1\n"
        );
        Ok(())
    })
}

#[test]
fn when_one_node_fails_the_other_gets_time_to_save() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("halved").await?;
        let job = r#"if [ $NODE_RANK = 1 ]; then until ssh node-0 test -e ready; do sleep 0.2; done; exit 5; fi
            trap "sleep 1; echo saved | tee checkpoint; exit 0" TERM; touch ~/ready; sleep 600 & wait"#;
        let id = submit(&user, "l4 --nodes 2", job).await?;
        ends_with(&user, &id, 5).await?;
        assert_eq!(
            user.run(&format!(
                "berth logs {id} --node 0; berth fetch {id} out >&2; cat out/checkpoint"
            ))
            .await?,
            "saved\nsaved\n"
        );
        Ok(())
    })
}

#[test]
fn a_trap_writes_a_checkpoint_at_the_time_out() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("overtime").await?;
        let job = r#"trap "echo step 9 > checkpoint; exit 0" TERM; sleep 600 & wait"#;
        let id = submit(&user, "a10g --hours 0.01", job).await?;
        assert_eq!(ends_with(&user, &id, 124).await?["state"], "timed_out");
        assert_eq!(
            user.run(&format!("berth fetch {id} out >&2; cat out/checkpoint"))
                .await?,
            "step 9\n"
        );
        Ok(())
    })
}

#[test]
fn an_array_gives_each_task_its_index_and_other_jobs_wait_for_it() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("sweeper").await?;
        user.run("mkdir job; echo rate > job/in").await?;
        let job = "echo $(cat in) $BERTH_TASK_INDEX | tee result";
        let sweep = submit(&user, "a10g --name sweep --array 1-5:2%2", job).await?;
        let report = submit(&user, "a10g --after sweep", "exit 2").await?;
        let never = submit(&user, &format!("a10g --after {report}"), "true").await?;

        let sweep = ends_with(&user, &sweep, 0).await?;
        assert_eq!(user.run("berth logs sweep.3").await?, "rate 3\n");
        assert_eq!(
            user.run("berth fetch sweep out >&2; cat out/task-[135]/result")
                .await?,
            "rate 1\nrate 3\nrate 5\n"
        );
        let report = ends_with(&user, &report, 2).await?;
        let time =
            |time: &serde_json::Value| serde_json::from_value::<jiff::Timestamp>(time.clone());
        assert!(time(&report["started_at"])? > time(&sweep["ended_at"])?);
        assert_eq!(
            ends_with(&user, &never, 125).await?["reason"]["code"],
            "dependency_failed"
        );
        Ok(())
    })
}

#[test]
fn a_job_on_the_queue_needs_no_folder_and_no_key() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("queuer").await?;
        let message = json!({"type": "job", "job_id": "by-queue", "gpu_type": "a10g", "command": ["echo", "$HOME `id`"]});
        user.session.send(&lab.stack, message).await?;
        until_logged(lab, &user, "by-queue", "$HOME `id`\n").await?;
        ends_with(&user, "by-queue", 0).await.map(drop)
    })
}

#[test]
fn errors_keep_their_place_in_the_log_and_a_cancelled_script_begins_no_next_step() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("stepper").await?;
        let trainer =
            "trap 'echo saved; exit 0' TERM; echo one; echo two >&2; echo three; sleep 600 & wait";
        fs::create_dir(user.home.join("job"))?;
        fs::write(user.home.join("job/train.sh"), trainer)?;
        let id = submit(&user, "a10g", "sh train.sh; echo published").await?;
        until_logged(lab, &user, &id, "three").await?;

        user.run(&format!("berth cancel {id}")).await?;

        ends_with(&user, &id, 130).await?;
        // The shell above the script may add "Terminated".
        let log = user.run(&format!("berth logs {id}")).await?;
        assert!(
            log.starts_with("one\ntwo\nthree\nsaved\n") && !log.contains("published"),
            "{log}"
        );
        Ok(())
    })
}

#[test]
fn a_trap_saves_after_a_nested_script_and_a_task_is_cancelled_before_it_begins() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("nester").await?;
        fs::create_dir(user.home.join("job"))?;
        fs::write(user.home.join("job/step.sh"), "sh train.sh; true")?;
        fs::write(
            user.home.join("job/train.sh"),
            "trap 'echo inner; exit 0' TERM; echo ready; sleep 600 & wait",
        )?;
        let job = r#"trap "echo outer; exit 0" TERM; sh step.sh"#;
        let id = submit(&user, "a10g --array 0-1%1", job).await?;
        let first = format!("{id}.0");
        until_logged(lab, &user, &first, "ready").await?;

        user.run(&format!("berth cancel {id}.1")).await?;
        ends_with(&user, &format!("{id}.1"), 130).await?;
        user.run(&format!("berth cancel {first}")).await?;

        ends_with(&user, &id, 130).await?;
        let log = user.run(&format!("berth logs {first}")).await?;
        assert!(log.contains("inner\n") && log.ends_with("outer\n"), "{log}");
        Ok(())
    })
}
