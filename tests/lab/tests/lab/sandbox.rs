//! A lab gives back what it takes.

use std::net::TcpStream;

use anyhow::{Result, ensure};
use berth_lab::{GitHub, Sandbox, tools};

#[tokio::test]
async fn dropping_a_sandbox_ends_what_its_servers_started_and_spares_other_labs() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let neighbour = Sandbox::new()?;
    let spared = GitHub::start(&neighbour).await?;
    let port = sandbox.port()?;
    let state = sandbox.state().to_owned();
    let mut parent = sandbox.command("sh");
    parent.args(["-c", r#""$0" -m http.server --bind 127.0.0.1 "$1" & wait"#]);
    sandbox.serve(
        "parent",
        parent
            .arg(tools::PYTHON.program("python").await?)
            .arg(port.to_string()),
    )?;
    sandbox.wait_for_port("the grandchild", port).await?;

    drop(sandbox);

    assert!(!state.exists());
    let has_ended = async || {
        ensure!(
            TcpStream::connect(("127.0.0.1", port)).is_err(),
            "it still listens"
        );
        Ok(())
    };
    neighbour
        .wait_until("the grandchild has ended", has_ended)
        .await?;
    assert!(TcpStream::connect(spared.url.trim_start_matches("http://")).is_ok());
    Ok(())
}

#[tokio::test]
async fn a_wait_fails_at_once_when_a_server_exits() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.serve("quitter", &mut sandbox.command("false"))?;

    let error = sandbox
        .wait_for_port("it", sandbox.port()?)
        .await
        .unwrap_err()
        .to_string();

    assert!(
        error.starts_with("quitter exited") && error.ends_with(sandbox.logs().to_str().unwrap()),
        "{error}"
    );
    Ok(())
}
