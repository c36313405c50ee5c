//! What people type, and their own defaults.

use anyhow::Result;
use serde_json::json;

use crate::with_lab;

#[test]
fn sizes_and_times_are_taken_in_their_usual_forms_and_from_defaults() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("typist").await?;
        let asked = async |flags: &str| {
            let shown = user
                .json(&format!("berth reserve {flags} --dry-run"))
                .await?;
            anyhow::Ok(json!([
                shown["gpu_type"],
                shown["gpu_count"],
                shown["duration_hours"]
            ]))
        };
        for flags in [
            "8xA100 --hours 90m",
            "A100x8 --hours 1:30 -N 1",
            "a100 --gpus 8 --time 01:30:00",
        ] {
            assert_eq!(asked(flags).await?, json!(["a100", 8, 1.5]), "{flags}");
        }
        assert!(
            user.fails(2, "berth reserve")
                .await?
                .contains("defaults.type")
        );

        let defaults =
            "[defaults]\ntype = 'a100:4'\nhours = '2h'\nimage = 'lab.invalid/own-dev:1'\n";
        user.run("mkdir -p .config/berth").await?;
        std::fs::write(user.home.join(".config/berth/config.toml"), defaults)?;
        assert_eq!(asked("").await?, json!(["a100", 4, 2.0]));
        assert_eq!(asked("t4 --hours 1").await?, json!(["t4", 1, 1.0]));
        let shown = user.json("berth reserve --dry-run").await?;
        assert_eq!(
            shown["details"]["image"], "lab.invalid/own-dev:1",
            "{shown}"
        );
        assert!(
            user.run("berth status")
                .await?
                .starts_with("No reservations.")
        );
        Ok(())
    })
}

#[test]
fn a_slip_is_answered_in_flags_and_with_what_this_cluster_has() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("slipper").await?;
        let refusal = async |line: &str| {
            let said = user.fails(1, &format!("berth {line}")).await?;
            anyhow::Ok(Vec::from_iter(said.split_whitespace()).join(" "))
        };
        for line in ["reserve a10 --dry-run", "fabric test a10"] {
            let said = refusal(line).await?;
            assert!(
                said.contains("Did you mean \"a10g\"?") && !said.contains("b200"),
                "{said}"
            );
        }
        let said = refusal("reserve tpu --dry-run").await?;
        assert!(
            !said.contains("Did you mean") && !said.contains("gpu_type"),
            "{said}"
        );
        let said = refusal("reserve a100 --hours 1 --min-hours 2 --dry-run").await?;
        assert!(
            said.contains("--min-hours") && !said.contains("duration_hours"),
            "{said}"
        );
        assert!(
            user.fails(2, "berth ssh dev ls")
                .await?
                .contains("-- before")
        );
        Ok(())
    })
}
