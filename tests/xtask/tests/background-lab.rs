//! `cargo xtask lab up --real` and `lab env --as`, typed into a shell as
//! docs/contributors/lab.md gives them.

use std::env;
use std::path::Path;

use anyhow::Result;
use berth_lab::{Sandbox, checkout, command, real};
use tokio::process::Command;

/// Runs lines in a new shell at the root of the checkout. The lab ends when the sandbox takes its
/// folder away.
async fn shell(sandbox: &Sandbox, lines: &str) -> Result<String> {
    let sign_in = r#"sign_in() { lines=$(cargo xtask lab env --as "$1") && eval "$lines"; }"#;
    let mut shell = Command::new("sh");
    shell
        .arg("-ec")
        .arg(format!("{sign_in}\n{lines}"))
        .current_dir(checkout::path(""));
    shell.env("BERTH_LAB_DIR", sandbox.state());
    checkout::forget_package(&mut shell);
    // rustup sets these for the test, but a user's shell has them only if they are not the
    // defaults.
    for (variable, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        if env::var_os(variable) == env::home_dir().map(|home| home.join(default).into()) {
            shell.env_remove(variable);
        }
    }
    command::output(&mut shell).await
}

async fn complaint(sandbox: &Sandbox, lines: &str) -> String {
    shell(sandbox, lines).await.map_or_else(
        |error| error.to_string(),
        |output| format!("it succeeded: {output}"),
    )
}

#[tokio::test]
async fn users_of_a_real_lab_keep_their_identity_home_and_rights() -> Result<()> {
    if !real::runs_here("the background lab with real nodes")? {
        return Ok(());
    }
    let sandbox = Sandbox::new()?;
    assert!(
        shell(&sandbox, "cargo xtask lab up --real")
            .await?
            .contains("with real nodes")
    );

    let reserve = "sign_in ada; berth reserve h100 --nodes 2 --name pair; berth cancel
        berth reserve a10g --name mine --disk work";
    let said = shell(&sandbox, reserve).await?;
    assert!(
        said.contains("32 EFA devices") && said.contains("on the disk work"),
        "{said}"
    );
    // In a new shell. Repeated, because berth cannot see when kube-proxy has opened a NodePort.
    let log_in = async || shell(&sandbox, "sign_in ada; berth ssh mine -- whoami").await;
    assert_eq!(sandbox.wait_until("ada logs in", log_in).await?, "dev\n");

    // Each second sign-in runs cargo with the first user's HOME.
    let homes = shell(
        &sandbox,
        "sign_in ada; echo $HOME; sign_in bob; echo $HOME; test -f ~/.ssh/id_ed25519",
    )
    .await?;
    let homes: Vec<_> = homes.lines().map(Path::new).collect();
    assert!(
        homes[0].ends_with("homes/ada") && homes[1].ends_with("homes/bob"),
        "{homes:?}"
    );
    assert!(!homes[0].join(".cache/berth-lab").exists() && !homes[0].join(".cargo").exists());
    assert!(
        shell(&sandbox, "sign_in ada; sign_in bob; berth list")
            .await?
            .starts_with("No reservations")
    );

    let drain = "berth hosts drain ip-10-77-0-13";
    assert!(
        complaint(&sandbox, &format!("sign_in bob; {drain}"))
            .await
            .contains("Only an admin")
    );
    assert!(
        complaint(&sandbox, "sign_in bob; berth config show")
            .await
            .contains("admin policy")
    );
    let said = shell(
        &sandbox,
        &format!("sign_in admin; {drain}; berth config show; kubectl get pods"),
    )
    .await?;
    assert!(
        said.contains("admins") && said.contains("Running"),
        "{said}"
    );
    assert_eq!(
        shell(
            &sandbox,
            "sign_in admin; sign_in bob; echo ${KUBECONFIG-unset}"
        )
        .await?,
        "unset\n"
    );

    shell(&sandbox, "sign_in ada; cargo xtask lab down").await?;
    assert!(!homes[0].exists());
    Ok(())
}
