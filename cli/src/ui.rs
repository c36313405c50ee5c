//! `berth ui`: serves the dashboard on loopback, and signs its calls with the user's credentials.

mod assets;
mod browser;
mod guard;
mod job_files;
mod server;
mod wire;

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::Whoami;
use tokio::net::TcpListener;

use self::guard::Guard;
use self::server::Server;
use crate::interruptions::Interruptions;
use crate::output;
use crate::remote::Remote;

/// Open the dashboard in a browser.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth ui
  berth ui --no-open --port 8800  on another machine, behind ssh -L 8800:127.0.0.1:8800

Anyone with the printed link can act as you in berth until the command ends. Do not share it.")]
pub struct Arguments {
    /// The port to listen on, at 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Print the link without opening a browser
    #[arg(long)]
    no_open: bool,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    // Trouble with credentials or the stack is easier to read here than in a browser.
    api.get::<Whoami>(&["whoami"], &[]).await?;

    let port = arguments.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}. Choose another with --port"))?;
    let guard = Guard::new(listener.local_addr()?.port())?;
    let mut interruptions = Interruptions::catch()?;

    let link = guard.link();
    output::print(&link)?;
    output::remark("The dashboard is at that link until you press Ctrl-C.");
    let _launch_page = if arguments.no_open {
        None
    } else {
        browser::open(&link)
            .inspect_err(|error| output::remark(&format!("Open the link yourself: {error:#}")))
            .ok()
    };

    let server = Server::new(remote, &api, guard);
    interruptions.or(server.serve(&listener)).await;
    Ok(ExitCode::SUCCESS)
}
