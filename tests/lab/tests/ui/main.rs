//! The `ui` suite: the page's own checks, and Chromium against `berth ui` and the real API. The
//! browser's part is in cli/ui/test.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, RealLab, User, checkout, real, tools};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'</script>";
const JOURNEY: &str = "the dashboard's journey";

#[tokio::test]
async fn the_page_passes_its_type_check_linters_and_unit_tests() -> Result<()> {
    install_packages().await?;
    for script in ["types", "lint", "test"] {
        succeed(node_program("npm").await?.args(["run", script])).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_and_an_admin_work_in_a_browser() -> Result<()> {
    if !real::runs_here(JOURNEY)? {
        return Ok(());
    }
    let Some(chromium) = tools::chromium(JOURNEY).await? else {
        return Ok(());
    };
    let real_nodes = [FakeNode::new("g6.xlarge")?];
    let (lab, ()) = tokio::try_join!(RealLab::start(&real_nodes), install_packages())?;
    let (ada, admin) = tokio::try_join!(lab.user("ada"), lab.user("admin"))?;
    prepare(&lab, &ada, &admin).await?;

    let ((_ada_ui, ada_link), (_admin_ui, admin_link)) =
        tokio::try_join!(open_by_browser(&lab, &ada), print_link(&admin))?;
    let mut journey = node_program("node").await?;
    journey
        .args(["--test-reporter=spec", "test/journey.js"])
        .env("CHROMIUM", chromium)
        .env("USER_LINK", ada_link)
        .env("ADMIN_LINK", admin_link)
        .env("HOSTILE", HOSTILE)
        .env("FRIENDS_KEY", &lab.key.public)
        .env("SHARED", lab.folder_of("efs"))
        .env("LOGS", lab.sandbox.logs());
    succeed(&mut journey).await?;

    // What the browser has left behind, as the command and the table see it.
    let reserved = ada.json("berth show from-the-form").await?;
    ensure!(reserved["status"] == "cancelled", "{reserved}");
    let key = ada
        .run("ssh-keygen -yf .local/state/berth/id_ed25519 | cut -d' ' -f2")
        .await?;
    let keys = reserved["details"]["ssh_public_keys"].to_string();
    ensure!(
        key.len() > 60 && keys.contains(key.trim()),
        "{key} is not in {keys}"
    );
    let hostile = lab.stack.record("hostile").await?.context("no record")?;
    ensure!(
        hostile.summary.status() == Status::Active,
        "a request that was to be refused has ended the reservation"
    );
    Ok(())
}

/// Two made-up hosts, a reservation with hostile names on one, and a job that waits for a file.
async fn prepare(lab: &RealLab, ada: &User, admin: &User) -> Result<()> {
    for _ in 0..2 {
        lab.cluster.add_node(&FakeNode::new("p5.48xlarge")?).await?;
    }
    lab.share_a_folder().await?;
    let settings = format!(
        "access.admins = [{:?}]\n\
         storage.class = 'lab'\n\
         prices.'p5.48xlarge' = 50.0\n\
         pods.mounts = [{{ claim = 'efs', path = '/shared' }}]",
        admin.id
    );
    lab.stack.configure(&settings).await?;
    lab.stack.tick().await?;

    let job = json!({
        "type": "job",
        "job_id": "train",
        "name": HOSTILE,
        "gpu_type": "l4",
        "env": {"LINE": HOSTILE},
        "command": "echo \"first $LINE\"; until [ -e /shared/go ]; do sleep 0.2; done; \
                    echo second; echo 0.93 > score.txt",
    });
    ada.session.send(&lab.stack, job).await?;
    ada.run("mkdir -p .config/berth && echo \"defaults.image = 'lab.invalid/own-dev:1'\" > .config/berth/config.toml").await?;
    // berth can share by name only with someone whom it has seen.
    admin.run("berth disk create notes").await?;
    let reservation = json!({
        "reservation_id": "hostile",
        "name": HOSTILE,
        "user_id": HOSTILE,
        "gpu_type": "h100",
        "gpu_count": 8,
        "duration_hours": 12,
        "ssh_public_keys": [lab.key.public],
    });
    lab.stack.send(reservation).await?;
    lab.wait_for("hostile", Status::Active).await.map(drop)
}

async fn print_link(user: &User) -> Result<(Child, String)> {
    let mut berth = user.command("berth");
    let mut berth = berth
        .args(["ui", "--no-open"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(berth.stdout.take().context("no output")?).lines();
    let link = lines.next_line().await?.context("berth ui failed")?;
    Ok((berth, link))
}

/// Returns the file that `berth ui` gives to a browser, as a URL.
async fn open_by_browser(lab: &RealLab, user: &User) -> Result<(Child, String)> {
    user.run(r#"printf '#!/bin/sh\necho "$1" > opened\n' > browser; chmod +x browser"#)
        .await?;
    let mut berth = user.command("berth");
    berth.env("BROWSER", "./browser").env("TMPDIR", &user.home);
    let berth = berth.arg("ui").stdout(Stdio::null()).spawn()?;
    let has_opened = async || {
        let path = std::fs::read_to_string(user.home.join("opened"))?;
        let path = path.strip_suffix('\n').context("it is not written yet")?;
        Ok(path.to_owned())
    };
    let path = lab
        .sandbox
        .wait_until("a browser starts", has_opened)
        .await?;
    ensure!(
        user.run(&format!("stat -c %a {path}")).await? == "600\n",
        "other users can read the token"
    );
    Ok((berth, format!("file://{path}")))
}

async fn install_packages() -> Result<()> {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let install = async || {
        let mut npm = node_program("npm").await?;
        succeed(npm.args(["ci", "--no-audit", "--no-fund", "--prefer-offline"])).await
    };
    INSTALLED.get_or_try_init(install).await.copied()
}

/// It runs outside the sandbox, since npm needs the user's own settings to find its registry.
async fn node_program(name: &str) -> Result<Command> {
    let bin = tools::NODE.bin().await?;
    let mut command = Command::new(bin.join(name));
    command
        .env("PATH", first_on_path(&bin)?)
        .current_dir(checkout::path("cli/ui"))
        .kill_on_drop(true);
    Ok(command)
}

fn first_on_path(folder: &Path) -> Result<OsString> {
    let rest = env::var_os("PATH").unwrap_or_default();
    let folders = [folder.to_owned()]
        .into_iter()
        .chain(env::split_paths(&rest));
    Ok(env::join_paths(folders)?)
}

async fn succeed(command: &mut Command) -> Result<()> {
    let ran = command.output().await?;
    let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    ensure!(ran.status.success(), "{said}");
    print!("{said}");
    Ok(())
}
