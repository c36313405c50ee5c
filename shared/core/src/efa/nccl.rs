//! What NCCL's log says of a fallback to sockets. NCCL prints these lines with `NCCL_DEBUG=INFO`.

use crate::facts::FallbackCause;

/// NCCL has chosen its own TCP transport.
pub const SOCKET_MARKER: &str = "NCCL INFO Using network Socket";

/// The more specific come first: a plugin that fails is also reported as not found.
const CAUSES: [(&str, FallbackCause); 5] = [
    (
        "No eligible providers were found",
        FallbackCause::NoProvider,
    ),
    (
        "Unable to find a protocol that worked",
        FallbackCause::NoProvider,
    ),
    (
        "aws-ofi-nccl initialization failed",
        FallbackCause::PluginFailed,
    ),
    ("NET/Plugin: Could not find", FallbackCause::NoPlugin),
    ("No plugin found", FallbackCause::NoPlugin),
];

/// Every phrase that [`fallback`] looks for, with [`SOCKET_MARKER`] first.
pub fn markers() -> impl Iterator<Item = &'static str> {
    [SOCKET_MARKER]
        .into_iter()
        .chain(CAUSES.map(|(marker, _)| marker))
}

/// Why NCCL does not use EFA, as far as this text says.
pub fn cause(log: &str) -> FallbackCause {
    let found = CAUSES.into_iter().find(|(marker, _)| log.contains(marker));
    found.map_or(FallbackCause::Unknown, |(_, cause)| cause)
}

/// The cause of a fallback, if this text shows one.
pub fn fallback(log: &str) -> Option<FallbackCause> {
    log.contains(SOCKET_MARKER).then(|| cause(log))
}
