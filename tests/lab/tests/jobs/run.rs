//! `berth run`.

use std::process::Stdio;

use anyhow::{Context, Result};

use berth_lab::real::images;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{holds_nothing, with_lab};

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
            ["oops\n", "Released", ".env: .gitignore"]
                .iter()
                .all(|text| ran.err.contains(text)),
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
            mkdir /tmp/c ~/near; ln -s ~/near out/near; ln -s /tmp/c ~/near/far; echo far > \
                   /tmp/c/file
            echo model > out/model; echo log > out/more/log; echo other > other; exit 255";

        let ran = user
            .attempt(&format!(
                "mkdir job; cd job; berth run a10g --results out -- '{job}'"
            ))
            .await?;

        assert_eq!(ran.status, Some(255), "{ran:#?}");
        assert_eq!(
            user.run("cd job; find . -type f | sort").await?,
            "./out/model\n./out/more/log\n./out/near/far/file\n"
        );
        assert_eq!(
            user.run("cd job; cat out/model out/more/log").await?,
            "model\nlog\n"
        );
        assert!(holds_nothing(&user).await?);
        Ok(())
    })
}

#[test]
fn a_results_path_that_matches_nothing_is_an_error_and_what_changed_comes_back() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("mistyper").await?;
        let job = "mkdir outputs; echo weights > outputs/model; echo steps > log";
        let line = format!(
            "mkdir -p job/empty; cd job; berth run a10g --results otu --results log --results \
             empty/ -- '{job}'"
        );
        let said = user.fails(125, &line).await?;
        assert!(
            said.contains(r#""otu", "empty/" matched no file"#),
            "{said}"
        );
        assert_eq!(
            user.run("cat job/outputs/model job/log").await?,
            "weights\nsteps\n"
        );
        assert_eq!(user.attempt("berth wait").await?.status, Some(125));
        Ok(())
    })
}

#[test]
fn links_and_files_that_only_root_can_read_come_back_from_an_image_without_python() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("rooted").await?;
        let job = "echo weights > model; ln -s $PWD/model last; chmod 600 model; sudo chown root \
                   model; ! command -v python3";
        user.run(&format!(
            "mkdir job; cd job; berth run a10g --image {} -- '{job}'",
            images::DEBIAN
        ))
        .await?;
        assert_eq!(
            user.run("cd job; cat last; readlink last").await?,
            "weights\nmodel\n"
        );
        Ok(())
    })
}

#[test]
fn a_failing_upload_keeps_the_pod_and_goes_on_trying() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("blocked").await?;
        let job = "echo weights > model; truncate -s 2T big";
        let said = user
            .fails(
                125,
                &format!("mkdir job; cd job; berth run a10g -- '{job}'"),
            )
            .await?;
        assert!(
            said.contains("limit of 1 TiB")
                && said.contains("keeps its hosts")
                && !said.contains("Released"),
            "{said}"
        );

        let copy = said
            .lines()
            .find(|line| line.starts_with("  berth ssh"))
            .context("it gives no command")?
            .replace("tar -chf", "tar --exclude big -chf");
        assert_eq!(
            user.run(&format!("{copy} && tar -xf *.tar && cat runs/*/model"))
                .await?,
            "weights\n"
        );
        user.run("berth ssh -- 'rm runs/*/big'").await?;
        assert_eq!(
            user.run("berth wait >&2 && berth fetch $(ls runs) out >&2 && cat out/model")
                .await?,
            "weights\n"
        );
        Ok(())
    })
}

#[test]
fn a_pattern_picks_results_and_a_failed_setup_is_named() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("picker").await?;
        let job = "echo a > \"a b.pt\"; echo far > /tmp/far; ln -s /tmp/far far.pt; echo no > log";
        user.run(&format!(
            "mkdir job; cd job; berth run a10g --results '*.pt' -- '{job}'"
        ))
        .await?;
        assert_eq!(
            user.run("cd job; ls; cat *.pt").await?,
            "a b.pt\nfar.pt\na\nfar\n"
        );

        let said = user
            .fails(5, "cd job; berth run a10g --setup 'exit 5' -- true")
            .await?;
        assert!(
            said.contains("The setup exited with 5, so the command did not run."),
            "{said}"
        );
        Ok(())
    })
}
