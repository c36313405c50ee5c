//! Decodes the files that users give to berth. The caller reads the bytes; this crate does no I/O.
//!
//! | Function | Input | Result |
//! |---|---|---|
//! | [`text`] | UTF-8 or UTF-16 | Text with `\n` line endings |
//! | [`documents`] | JSON, JSON Lines or YAML | Each top-level value, as JSON |
//! | [`messages`] | Requests, or a saved SQS event | Each message, as the queue would deliver it |
//! | [`hosts`] | The output of `kubectl get nodes,pods` | The cluster's hosts |
//! | [`hosts_and_nodes`] | The same | Those hosts, and the Node objects as JSON |

mod documents;
mod dump;
mod encoding;
mod messages;
mod yaml;

pub use self::documents::{Document, documents};
pub use self::dump::{hosts, hosts_and_nodes};
pub use self::encoding::{TextFile, text};
pub use self::messages::{Envelope, messages};

/// Why a file could not be decoded. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("line {0} is not UTF-8 or UTF-16 text. Save the file as UTF-8.")]
    Encoding(usize),
    #[error(
        "the file is not valid JSON: {0}. Fix that line; JSON has no comments, curly quotes or \
         trailing commas."
    )]
    Json(serde_json::Error),
    #[error("the file is neither JSON nor valid YAML: {0}. Fix that line.")]
    Yaml(String),
    #[error(
        "{0} is not a request. A request is an object, such as {{\"gpu_type\": \"h100\", ...}}."
    )]
    NotAnObject(String),
    #[error("{0} is not a valid SQS event: {1}. Each record needs a \"body\" string.")]
    Event(String, serde_json::Error),
    #[error(
        "line {0} has a second kind in one YAML document. Put a line with --- between the objects."
    )]
    Unseparated(usize),
    #[error("the file is empty. Add at least one JSON or YAML object.")]
    Empty,
    #[error(
        "{place} is not what Kubernetes prints: {cause}. Make the file with `kubectl get \
         nodes,pods -A -o json`."
    )]
    NotADump { place: String, cause: String },
}
