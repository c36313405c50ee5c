//! The refusals and warnings that only the client's messages can earn, and their words.

use berth_core::facts::{Code, Note, Refusal};
use berth_core::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClientRefusal {
    /// The work depends on options that berth does not have.
    Unsupported(Vec<MissingFeature>),
    BadGroupFields {
        most_nodes: u32,
    },
    TooLarge {
        most_kib: usize,
    },
    NotSendersName {
        user_id: String,
    },
    ContradictsGroup,
    NodesMissing {
        came: usize,
        total: u32,
    },
    KindNotLowerCase,
    JobWithVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MissingFeature {
    Dockerfile,
    Jupyter,
    Checkout,
    Entrypoint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClientWarning {
    RecreateEnvIgnored,
    TraceIgnored,
    NoDisk(NoDefaultDisk),
}

/// Why a request that names no disk does not get the default one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NoDefaultDisk {
    NoStorage,
    InUse,
    Refused(Refusal),
}

impl ClientRefusal {
    pub fn note(&self) -> Note {
        match self {
            Self::Unsupported(features) => {
                let sentences: Vec<_> = features.iter().map(|feature| feature.explain()).collect();
                Note::new(Code::Unsupported, sentences.join(" "))
            }
            Self::BadGroupFields { most_nodes } => Note::new(
                Code::InvalidRequest,
                format!(
                    "A node of a group needs master_reservation_id, total_nodes of {most_nodes} \
                     at most, and a node_index below that."
                ),
            ),
            Self::TooLarge { most_kib } => Note::new(
                Code::OverLimit,
                format!("The request is over {most_kib} KiB. Send less."),
            ),
            Self::NotSendersName { user_id } => Note::new(
                Code::Forbidden,
                format!(
                    "user_id {} is not the name that AWS has for the sender. Delete \
                     ~/.config/gpu-dev/auth-cache.json, and try again.",
                    quoted(user_id)
                ),
            ),
            Self::ContradictsGroup => Note::new(
                Code::InvalidRequest,
                "This message disagrees with an earlier one for the same id or group. Reserve \
                 again.",
            ),
            Self::NodesMissing { came, total } => Note::new(
                Code::InvalidRequest,
                format!(
                    "Messages came for only {came} of the group's {total} nodes. Reserve again."
                ),
            ),
            Self::JobWithVersion => Note::new(
                Code::InvalidRequest,
                "A message with a version is read as gpu-dev's, which has no jobs. Take version \
                 out of it.",
            ),
            Self::KindNotLowerCase => Note::new(
                Code::UnknownKind,
                "Write type in lower case, or leave it out.",
            ),
        }
    }
}

impl From<ClientRefusal> for Refusal {
    fn from(refusal: ClientRefusal) -> Self {
        Self::Rendered(refusal.note())
    }
}

impl MissingFeature {
    fn explain(self) -> &'static str {
        match self {
            Self::Dockerfile => {
                "berth builds no Dockerfile. Push the image, and give --dockerimage."
            }
            Self::Jupyter => {
                "berth runs no Jupyter. Start it in the pod, and forward its port with ssh -L."
            }
            Self::Checkout => {
                "berth stages no PyTorch checkout. Leave out --ref, and clone it in the pod."
            }
            Self::Entrypoint => {
                "berth always starts sshd in the place of an image's entrypoint. Leave out \
                 --preserve-entrypoint."
            }
        }
    }
}

impl ClientWarning {
    pub fn note(&self) -> Note {
        let message = match self {
            Self::RecreateEnvIgnored => {
                "--recreate-env was ignored: berth never rewrites a home.".to_owned()
            }
            Self::TraceIgnored => {
                "--trace was ignored: `gpu-dev debug` has each step's time.".to_owned()
            }
            Self::NoDisk(cause) => format!(
                "It has no disk, so its files end with it. {}",
                cause.explain()
            ),
        };
        Note::new(Code::IgnoredField, message)
    }
}

impl NoDefaultDisk {
    fn explain(&self) -> String {
        match self {
            Self::NoStorage => "This installation has no storage for disks.".to_owned(),
            Self::InUse => "Another reservation of yours has your default disk.".to_owned(),
            Self::Refused(refusal) => refusal.to_string(),
        }
    }
}
