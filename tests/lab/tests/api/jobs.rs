//! `berth run`.

use std::process::Stdio;

use anyhow::{Context, Result};
use berth_lab::{RealLab, User};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::with_lab;

async fn holds_nothing(user: &User) -> Result<bool> {
    Ok(user.json("berth list").await?["reservations"] == serde_json::json!([]))
}

#[test]
fn a_job_runs_in_a_copy_of_the_folder_and_its_results_come_back() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("runner").await?;
        user.run(
            "mkdir job; cd job; echo data > 'in put'; echo secret > .env; echo .env > .gitignore",
        )
        .await?;

        let job = "cat in\\ put; ls -A; mkdir out; echo result > out/file; echo theirs > .env; \
                   echo oops >&2; exit 3";
        let ran = user
            .attempt(&format!("cd job; berth run a10g -- '{job}'"))
            .await?;

        assert_eq!(
            (ran.status, &*ran.out),
            (Some(3), "data\n.gitignore\nin put\n"),
            "{ran:#?}"
        );
        assert!(
            ran.err.contains("oops\n") && ran.err.contains("Released"),
            "{ran:#?}"
        );
        assert_eq!(
            user.run("cd job; cat out/file .env berth-results/*/node-0/.env")
                .await?,
            "result\nsecret\ntheirs\n"
        );
        assert!(holds_nothing(&user).await?);
        Ok(())
    })
}

#[test]
fn a_job_runs_on_every_node_of_a_group() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("grouped").await?;
        let said = user
            .run("mkdir job; cd job; berth run l4 --nodes 2 -- 'echo rank $NODE_RANK | tee rank'")
            .await?;

        let mut lines: Vec<_> = said.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, ["[0] rank 0", "[1] rank 1"]);
        assert_eq!(
            user.run("cd job; cat rank berth-results/*/node-1/rank")
                .await?,
            "rank 0\nrank 1\n"
        );
        assert!(holds_nothing(&user).await?);
        Ok(())
    })
}

#[test]
fn a_job_that_is_killed_still_brings_back_its_files_and_releases() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("killed").await?;
        user.run("mkdir job").await?;
        let mut berth = user.command("berth");
        berth
            .args([
                "run",
                "a10g",
                "--",
                "echo half > done; echo started; sleep 600",
            ])
            .current_dir(user.home.join("job"));
        let mut berth = berth.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut lines = BufReader::new(berth.stdout.take().context("no output")?).lines();
        let first = lab
            .sandbox
            .supervise("the job starts", async { Ok(lines.next_line().await?) })
            .await?;
        assert_eq!(first.as_deref(), Some("started"));

        user.run(&format!(
            "kill -TERM {}",
            berth.id().context("it has ended")?
        ))
        .await?;

        assert_eq!(
            lab.sandbox
                .supervise("berth ends", async { Ok(berth.wait().await?) })
                .await?
                .code(),
            Some(130)
        );
        assert_eq!(user.run("cat job/done").await?, "half\n");
        assert!(holds_nothing(&user).await?);
        Ok(())
    })
}

#[test]
fn results_behind_symbolic_links_come_back() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("linker").await?;
        let job = "mkdir /tmp/a /tmp/b; ln -s /tmp/a out; ln -s /tmp/b out/more; ln -s . \
                   out/loop; ln -s none out/broken
            echo model > out/model; echo log > out/more/log; echo other > other; exit 255";

        let ran = user
            .attempt(&format!(
                "mkdir job; cd job; berth run a10g --results out -- '{job}'"
            ))
            .await?;

        assert_eq!(ran.status, Some(255), "{ran:#?}");
        assert_eq!(
            user.run("cd job; find . -type f | sort").await?,
            "./out/model\n./out/more/log\n"
        );
        assert_eq!(
            user.run("cd job; cat out/model out/more/log").await?,
            "model\nlog\n"
        );
        assert!(holds_nothing(&user).await?);
        Ok(())
    })
}

/// Runs a job that writes `outputs/model` and then `ending`, and follows berth's advice to get the
/// file.
async fn keeps_its_lease(
    lab: &RealLab,
    name: &str,
    flags: &str,
    ending: &str,
    cause: &str,
) -> Result<()> {
    let user = lab.user(name).await?;
    let job = format!("mkdir outputs; echo weights > outputs/model; {ending}");

    let said = user
        .fails(
            125,
            &format!("mkdir -p job/empty; cd job; berth run a10g {flags} -- '{job}'"),
        )
        .await?;

    assert!(said.contains(cause) && !said.contains("Released"), "{said}");
    assert_eq!(user.json("berth show").await?["status"], "active");
    let advice: Vec<_> = said
        .lines()
        .filter(|line| line.starts_with("  berth "))
        .collect();
    let [fetch, cancel] = advice[..] else {
        anyhow::bail!("it does not give two commands: {said}")
    };
    let fetch = if ending.contains("sudo") {
        fetch.replace("-- tar", "-- sudo tar")
    } else {
        fetch.to_owned()
    };
    assert_eq!(
        user.run(&format!(
            "{fetch} && tar -xf *.tar && cat runs/*/outputs/model"
        ))
        .await?,
        "weights\n"
    );
    user.run(cancel).await?;
    assert!(holds_nothing(&user).await?);
    Ok(())
}

#[test]
fn a_results_path_that_matches_nothing_keeps_the_lease() -> Result<()> {
    with_lab(async |lab| {
        let flags = "--results otu --results log --results empty/";
        let cause = r#"--results "otu", "empty/" matched no file"#;
        keeps_its_lease(lab, "mistyper", flags, "touch log", cause).await
    })
}

#[test]
fn a_file_that_cannot_be_read_keeps_the_lease() -> Result<()> {
    with_lab(async |lab| {
        let ending = "chmod 600 outputs/model; sudo chown root outputs/model";
        keeps_its_lease(
            lab,
            "rooted",
            "",
            ending,
            "status was 0, but not all its results came back",
        )
        .await
    })
}

#[test]
fn a_dropped_connection_keeps_the_lease() -> Result<()> {
    // The command's parent is its sshd.
    with_lab(async |lab| {
        keeps_its_lease(
            lab,
            "dropped",
            "",
            "kill $PPID",
            "connection to node 0 was lost",
        )
        .await
    })
}
