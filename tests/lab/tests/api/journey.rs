//! What one developer does, from the first line to the last.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::with_lab;

#[test]
fn from_one_line_to_a_shell_and_back() -> Result<()> {
    with_lab(async |lab| {
        let ada = lab.user("ada").await?;
        assert!(
            ada.run("berth reserve h100:8 --dry-run")
                .await?
                .starts_with("The reservation would start now.")
        );
        assert!(
            ada.run("berth list --all")
                .await?
                .starts_with("No reservations.")
        );

        let card = ada
            .run("berth reserve h100:8 --hours 4 --name train --env 'NOTE=it'\\''s $5'")
            .await?;
        assert!(
            card.contains("32 EFA devices") && card.contains("berth ssh train"),
            "{card}"
        );
        assert!(!card.contains('\x1b'), "{card:?}");
        assert_eq!(ada.run("berth ssh -- printenv NOTE").await?, "it's $5\n");
        assert_eq!(
            ada.run("berth ssh train -- echo 'a  $b' '`c`'").await?,
            "a  $b `c`\n"
        );
        ada.fails(7, "berth ssh -- 'exit 7'").await?;

        // ssh finds its own settings by the password file, not by HOME.
        ada.run("berth ssh-config --install && echo sent > file")
            .await?;
        ada.run(
            "rsync -e 'ssh -F .ssh/config' file berth-train: && scp -F .ssh/config \
             berth-train:file back",
        )
        .await?;
        assert_eq!(ada.run("cat back").await?, "sent\n");

        assert_eq!(
            ada.json("berth extend --hours 2").await?["duration_hours"],
            6.0
        );
        let shown = ada.json("berth show").await?;
        let codes: Vec<_> = shown["details"]["history"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| &one["code"])
            .collect();
        assert_eq!(codes, ["recorded", "granted", "handed_over", "extended"]);
        assert_eq!(
            (&shown["owner"], &shown["user_id"]),
            (&ada.id.as_str().into(), &"ada".into())
        );

        let guest = lab.user("guest").await?;
        guest.run("ssh-keygen -q -t ed25519 -N '' -f key").await?;
        let invitation = ada.run("berth share --key ../guest/key.pub").await?;
        let line = invitation
            .lines()
            .find_map(|line| line.trim().strip_prefix("ssh "))
            .context("no way in")?;
        let login = format!(
            "ssh -F /dev/null -i key -oStrictHostKeyChecking=no -oUserKnownHostsFile=hosts {line} \
             id -un"
        );
        assert_eq!(
            lab.sandbox
                .wait_until("the guest is in", async || guest.run(&login).await)
                .await?,
            "dev\n"
        );

        let offer = &guest.json("berth avail h100").await?["types"][0];
        assert!(
            offer["free"] == 0 && offer["sizes"][0]["waiting"]["estimated_start"].is_string(),
            "{offer}"
        );
        assert!(guest.run("berth timeline h100").await?.contains("ada"));

        assert!(
            ada.run("berth cancel")
                .await?
                .starts_with("Cancelled train")
        );
        assert!(
            ada.fails(255, "berth ssh train -- true")
                .await?
                .contains("has ended (cancelled)")
        );
        ada.fails(
            255,
            "ssh -F .ssh/config -G berth-train | grep -q '^user dev' || exit 255",
        )
        .await?;
        let usage = ada.run("berth usage -o csv").await?;
        assert!(
            usage
                .lines()
                .any(|line| line.contains("ada") && line.contains("h100")),
            "{usage}"
        );
        Ok(())
    })
}

#[test]
fn ctrl_c_in_the_queue_says_what_is_still_held() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("patient").await?;
        user.run("berth reserve t4 --name first").await?;
        let mut reserve = user
            .command("berth")
            .args(["reserve", "t4"])
            .stderr(Stdio::piped())
            .spawn()?;
        let mut screen = BufReader::new(reserve.stderr.take().context("no output")?);
        let mut said = String::new();
        lab.sandbox
            .supervise("it shows its place", async {
                Ok(screen.read_line(&mut said).await?)
            })
            .await?;
        assert!(
            said.starts_with("Number 1 in the queue, expected at")
                && said.contains("all are in use"),
            "{said}"
        );

        user.run(&format!(
            "kill -INT {}",
            reserve.id().context("it has ended")?
        ))
        .await?;

        screen.read_to_string(&mut said).await?;
        assert_eq!(reserve.wait().await?.code(), Some(130));
        assert!(
            user.fails(1, "berth cancel")
                .await?
                .contains("You have several")
        );
        let (_, cancel) = said.split_once("cancel: ").context(said.clone())?;
        assert_eq!(user.json(cancel.trim()).await?["status"], "cancelled");
        assert_eq!(user.json("berth show").await?["name"], "first");
        Ok(())
    })
}

#[test]
fn refusals_say_why_and_exit_with_1() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("hasty").await?;
        assert!(
            user.fails(1, "berth reserve h10:8")
                .await?
                .contains("Did you mean \"h100\"?")
        );
        assert!(
            user.fails(1, "berth reserve h100:16")
                .await?
                .contains("--nodes 2")
        );
        assert!(
            user.fails(1, "berth reserve a10g --image lab.invalid/pause:1")
                .await?
                .contains("lacks /bin/sh")
        );
        assert!(
            user.fails(2, "berth list --stack nothing")
                .await?
                .contains("--stack")
        );

        user.run("berth reserve a10g --no-wait --name \"$(printf 'a\\033[2Jb')\"")
            .await?;
        let screens = user
            .run("berth list; berth show; berth timeline a10g; berth cancel")
            .await?;
        assert!(
            screens.contains("a\\u{1b}[2Jb") && !screens.contains('\x1b'),
            "{screens:?}"
        );
        Ok(())
    })
}
