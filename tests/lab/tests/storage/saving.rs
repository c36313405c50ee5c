//! What programs can save to a disk when their reservation ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::command::output;
use berth_lab::real::{Login, images};
use berth_lab::{RealLab, User, tools};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::{disk, until_free, with_lab};

/// An active reservation, whose home is a disk with trainer.sh on it.
struct Shell {
    lab: &'static RealLab,
    user: User,
    id: String,
    login: Login<'static>,
    /// The disk, from outside the pod.
    home: PathBuf,
    sessions: Vec<Child>,
}

impl Shell {
    async fn reserve(lab: &'static RealLab, user: &str, flags: &str) -> Result<Self> {
        let user = lab.user(user).await?;
        let key = lab.key.path.with_extension("pub");
        let reservation = user
            .json(&format!(
                "berth reserve a10g --disk work --key {} {flags}",
                key.display()
            ))
            .await?;
        let id = reservation["reservation_id"]
            .as_str()
            .context("it has no id")?
            .to_owned();
        let login = lab.login(&lab.wait_for(&id, Status::Active).await?, 0)?;
        let home = lab.folder_of(
            disk(&user, "work").await?["claim"]
                .as_str()
                .context("it has no claim")?,
        );
        fs::write(home.join("trainer.sh"), include_str!("trainer.sh"))?;
        login.wait_for("true").await?;
        Ok(Self {
            lab,
            user,
            id,
            login,
            home,
            sessions: Vec::new(),
        })
    }

    /// Opens a session that stays, with these arguments to ssh, and types into it.
    async fn open(&mut self, arguments: &[&str], typed: &str) -> Result<()> {
        let mut ssh = self.login.ssh(&[]);
        let mut ssh = ssh
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        ssh.stdin
            .as_mut()
            .context("no input")?
            .write_all(typed.as_bytes())
            .await?;
        self.sessions.push(ssh);
        Ok(())
    }

    async fn wait_for(&self, names: &[&str], step: &str) -> Result<()> {
        let all_there = async || {
            let missing = self.lacking(names, step);
            ensure!(missing.is_empty(), "{missing:?} have not");
            Ok(())
        };
        self.lab
            .sandbox
            .wait_until(&format!("the programs have got to `{step}`"), all_there)
            .await
    }

    fn lacking<'a>(&self, names: &[&'a str], step: &str) -> Vec<&'a str> {
        names
            .iter()
            .copied()
            .filter(|name| !self.home.join(format!("{name}.{step}")).exists())
            .collect()
    }

    /// Cancels the reservation, and lets the programs finish only once all have been signalled.
    async fn all_save_on_cancel(&self, names: &[&str]) -> Result<()> {
        self.wait_for(names, "started").await?;
        self.user.run("berth cancel").await?;
        self.wait_for(names, "saving").await?;
        fs::write(self.home.join("proceed"), "")?;
        until_free(self.lab, &self.user, "work").await?;
        assert_eq!(self.lacking(names, "saved"), [""; 0]);
        Ok(())
    }

    /// Deletes the pod with more grace than the lab has patience, so that only the pod itself can
    /// end the wait.
    async fn stops_by_itself(&self) -> Result<()> {
        let selector = format!("--selector=berth.dev/reservation={}", self.id);
        let delete = [
            "delete",
            "pods",
            &selector,
            "--grace-period=3600",
            "--wait=false",
        ];
        ensure!(
            self.lab.cluster.kubectl(&delete).await?.contains("deleted"),
            "it has no pod"
        );
        let is_gone = async || {
            let pods = self
                .lab
                .cluster
                .kubectl(&["get", "pods", &selector, "--output=name"])
                .await?;
            ensure!(pods.is_empty(), "{pods} is there");
            Ok(())
        };
        self.lab
            .sandbox
            .wait_until("the pod has stopped", is_gone)
            .await?;
        self.user
            .run(&format!("berth cancel {}", self.id))
            .await
            .map(drop)
    }

    /// Puts tmux on the disk, with its libraries, as `sh tmux`.
    async fn install_tmux(&self, tmux: &Path) -> Result<()> {
        let folder = self.home.join("lib");
        fs::create_dir(&folder)?;
        let libraries = output(Command::new("ldd").arg(tmux)).await?;
        for path in libraries
            .split_whitespace()
            .map(Path::new)
            .filter(|path| path.is_absolute())
            .chain([tmux])
        {
            fs::copy(
                path,
                folder.join(path.file_name().context("it has no name")?),
            )?;
        }
        // This build of ncurses files terminals under their first letter in hex, so it cannot read
        // the image's.
        let terminals = tmux
            .ancestors()
            .nth(2)
            .context("it has no prefix")?
            .join("share/terminfo/78");
        fs::create_dir(folder.join("78"))?;
        fs::copy(terminals.join("xterm"), folder.join("78/xterm"))?;
        let script = "TERMINFO=~/lib exec ~/lib/ld-*.so* --library-path ~/lib ~/lib/tmux \"$@\"";
        Ok(fs::write(self.home.join("tmux"), script)?)
    }
}

async fn every_program_saves(lab: &'static RealLab, user: &str, image: &str) -> Result<()> {
    let mut shell = Shell::reserve(lab, user, &format!("--image {image}")).await?;
    let detached = "exec </dev/null >/dev/null 2>&1
        nohup sh trainer.sh nohup &
        setsid sh trainer.sh setsid &
        sudo sh trainer.sh root &
        setsid sh trainer.sh background &
        setsid sh trainer.sh suspended &
        until [ -e suspended.started ]; do sleep 0.1; done; kill -STOP -$!";
    shell.login.run(detached).await?;
    shell.open(&["sh trainer.sh piped | cat"], "").await?;
    shell
        .open(&["-tt", "sh -c 'sh trainer.sh wrapped; true'; true"], "")
        .await?;
    shell
        .open(
            &[
                "-tt",
                "trap 'touch exit-trap.saved' EXIT; sh trainer.sh trapped; true",
            ],
            "",
        )
        .await?;
    shell
        .open(&["-tt"], "sh trainer.sh typed | tee log\n")
        .await?;
    shell
        .open(&["-tt"], "sudo sh trainer.sh typed-root\n")
        .await?;

    let detached = ["nohup", "setsid", "root", "background", "suspended"];
    shell
        .all_save_on_cancel(
            &[
                detached,
                ["piped", "wrapped", "trapped", "typed", "typed-root"],
            ]
            .concat(),
        )
        .await?;
    assert_eq!(shell.lacking(&["exit-trap"], "saved"), [""; 0]);
    assert!(fs::read_to_string(shell.home.join("log"))?.contains("saved"));
    Ok(())
}

#[test]
fn every_program_saves_on_a_cancel_where_sh_is_dash() -> Result<()> {
    with_lab(async |lab| every_program_saves(lab, "saver-dash", images::SHELL).await)
}

#[test]
fn every_program_saves_on_a_cancel_where_sh_is_bash() -> Result<()> {
    with_lab(async |lab| every_program_saves(lab, "saver-bash", images::OWN_DEV).await)
}

#[test]
fn a_program_saves_when_the_lease_expires() -> Result<()> {
    with_lab(async |lab| {
        let shell = Shell::reserve(lab, "expirer", "--hours 0.015").await?;
        shell
            .login
            .run("touch proceed; nohup sh trainer.sh nohup </dev/null >/dev/null 2>&1 &")
            .await?;

        let has_saved = async || {
            lab.stack.tick().await?;
            ensure!(
                shell.lacking(&["nohup"], "saved").is_empty(),
                "it has not saved"
            );
            Ok(())
        };
        lab.sandbox.wait_until("it has saved", has_saved).await?;
        lab.wait_for(&shell.id, Status::Expired).await.map(drop)
    })
}

#[test]
fn idle_sessions_and_finished_programs_do_not_hold_the_pod() -> Result<()> {
    with_lab(async |lab| {
        let mut shell = Shell::reserve(lab, "idler", "").await?;
        shell.open(&["-tt"], "touch bash.started\n").await?;
        shell.open(&["-tt", "sh"], "touch dash.started\n").await?;
        shell
            .open(&["-tt", "sudo bash"], "touch root.started\n")
            .await?;
        shell.open(&["-T"], "touch no-terminal.started\n").await?;
        shell
            .open(
                &["touch proceed; sh trainer.sh looped; while :; do sleep 1000; done"],
                "",
            )
            .await?;
        shell
            .wait_for(
                &["bash", "dash", "root", "no-terminal", "looped"],
                "started",
            )
            .await?;

        shell.stops_by_itself().await?;

        assert_eq!(shell.lacking(&["looped"], "saved"), [""; 0]);
        Ok(())
    })
}

#[test]
fn programs_in_tmux_save_and_tmux_does_not_hold_the_pod() -> Result<()> {
    with_lab(async |lab| {
        let mut shell = Shell::reserve(lab, "multiplexer", "").await?;
        shell
            .install_tmux(&tools::TMUX.program("tmux").await?)
            .await?;
        let windows = "sh tmux new -d 'sh trainer.sh pane | cat; true' &&
            sh tmux new -d -s typed && sh tmux send-keys -t typed 'sh trainer.sh typed' Enter &&
            sh tmux new -d -s idle && sh tmux send-keys -t idle 'touch idle.started' Enter";
        shell.login.run(windows).await?;
        shell
            .open(
                &["-tt", "TERM=xterm sh tmux new 'sh trainer.sh attached'"],
                "",
            )
            .await?;
        let names = ["pane", "typed", "attached"];
        shell.wait_for(&names, "started").await?;
        shell.wait_for(&["idle"], "started").await?;

        let finish = async {
            shell.wait_for(&names, "saving").await?;
            Ok(fs::write(shell.home.join("proceed"), "")?)
        };
        tokio::try_join!(shell.stops_by_itself(), finish)?;

        assert_eq!(shell.lacking(&names, "saved"), [""; 0]);
        Ok(())
    })
}
