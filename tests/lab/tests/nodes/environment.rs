//! The variables that a login finds.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_core::reservation::Status;
use berth_lab::command::output;
use berth_lab::real::{Login, images};
use serde_json::json;

use crate::fleet::{Reservation, with_lab};

/// As in real/image.json.
const FROM_IMAGE: &str = "it's \"$HOME\" `id` \\ größe\n二行";
const IMAGE_PATH: &str = "/efa/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub async fn variables(login: &Login<'_>) -> Result<BTreeMap<String, String>> {
    let all = login.run("env -0").await?;
    Ok(all
        .split('\0')
        .filter_map(|one| one.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

fn variables_arrive_unchanged(id: &'static str, image: &str) -> Result<()> {
    with_lab(async |lab| {
        let env = BTreeMap::from([
            ("QUOTED", r#"a "b" 'c' $(HOME) $$ ${PATH} `id` \n \"#),
            ("TEXT", "größe 模型 🚀\n\tsecond line\n"),
            ("EMPTY", ""),
            ("OVERRIDDEN", "by the user"),
            ("MAX_JOBS", "3"),
            // The start-up scripts use this name too.
            ("state", "mine"),
        ]);
        let mut sent = json!(env);
        // bash will not assign to this one, which must not keep the others out.
        sent["EUID"] = "7".into();
        let reservation = Reservation::send(lab, id, json!({"image": image, "env": sent})).await?;
        let login = reservation.login().await?;
        let found = variables(&login).await?;

        let of_image = [("FROM_IMAGE", FROM_IMAGE), ("PATH", IMAGE_PATH)];
        let of_login = [
            ("HOME", "/home/dev"),
            ("USER", "dev"),
            ("BERTH_RESERVATION_ID", id),
        ];
        for (name, value) in env.into_iter().chain(of_image).chain(of_login) {
            assert_eq!(found.get(name).map(String::as_str), Some(value), "{name}");
        }
        // An eighth of 192 CPUs, less the headroom.
        assert_eq!(
            reservation.reaches(Status::Active).await?.summary.seats()[0].cpu_millis / 1000,
            23
        );
        assert_eq!(
            [&found["OMP_NUM_THREADS"], &found["MKL_NUM_THREADS"]],
            ["23", "23"]
        );

        // Without a command the shell reads /etc/profile, which sets a PATH of its own.
        let script =
            std::fs::File::open(lab.sandbox.write(&format!("{id}.sh"), "echo \"$PATH\"")?)?;
        assert_eq!(
            output(login.ssh(&["-T"]).stdin(script)).await?.trim_end(),
            IMAGE_PATH
        );
        Ok(())
    })
}

#[test]
fn variables_arrive_unchanged_where_sh_is_dash() -> Result<()> {
    variables_arrive_unchanged("dash", images::SHELL)
}

#[test]
fn variables_arrive_unchanged_where_sh_is_bash() -> Result<()> {
    variables_arrive_unchanged("bash", images::OWN_DEV)
}

fn no_variable_stops_the_pod_from_starting(id: &'static str, image: &str) -> Result<()> {
    with_lab(async |lab| {
        let of_shells = [
            ("OPTIND", "x"),
            ("SHELLOPTS", "noexec"),
            ("BASHOPTS", "failglob"),
            ("IFS", "e"),
        ];
        let of_tools = [
            ("FUNCNEST", "1"),
            ("TMPDIR", "/none"),
            ("QUOTING_STYLE", "c"),
            ("POSIXLY_CORRECT", "y"),
        ];
        let env: BTreeMap<_, _> = of_shells.into_iter().chain(of_tools).collect();
        let reservation = Reservation::send(lab, id, json!({"image": image, "env": env})).await?;

        let found = variables(&reservation.login().await?).await?;

        for (name, value) in of_tools {
            assert_eq!(found.get(name).map(String::as_str), Some(value), "{name}");
        }
        let record = reservation.reaches(Status::Active).await?;
        for (name, _) in of_shells {
            assert!(
                record.warnings().any(|note| note.message.starts_with(name)),
                "{name}"
            );
        }
        assert_eq!(record.summary.attempts, 1);
        Ok(())
    })
}

#[test]
fn no_variable_stops_dash_or_the_install_of_openssh() -> Result<()> {
    no_variable_stops_the_pod_from_starting("odd-dash", images::DEBIAN)
}

#[test]
fn no_variable_stops_bash() -> Result<()> {
    no_variable_stops_the_pod_from_starting("odd-bash", images::OWN_DEV)
}
