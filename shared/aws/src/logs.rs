//! The functions' logs.

use tracing_subscriber::EnvFilter;

/// Logs one JSON object a line. `RUST_LOG` chooses how much.
pub fn log_as_json() {
    log_as_json_to(std::io::stdout);
}

/// The same, to somewhere else than standard output.
pub fn log_as_json_to<W: std::io::Write + 'static>(writer: fn() -> W) {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,berth=info"));
    let logger = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_span_list(false);
    logger.with_env_filter(filter).with_writer(writer).init();
}
