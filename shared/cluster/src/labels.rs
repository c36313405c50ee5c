//! The names of berth's labels, annotations and containers. Running pods carry them, so they must
//! never be renamed.

pub const INSTALLATION: &str = "berth.dev/installation";
pub const POOL: &str = "berth.dev/pool";
pub const RESERVATION: &str = "berth.dev/reservation";
pub const ATTEMPT: &str = "berth.dev/attempt";
pub const RANK: &str = "berth.dev/rank";
/// On the objects of a member that replaces a lost one.
pub const GENERATION: &str = "berth.dev/generation";
/// Replaces `POOL` on placeholder pods and keep-off markers.
pub const PLACEHOLDER: &str = "berth.dev/placeholder";
/// Marks a pod that keeps placeholders off its host.
pub const KEEP_OFF: &str = "berth.dev/keep-off";
/// Marks a pod that only makes its host pull an image.
pub const PREFETCH: &str = "berth.dev/prefetch";

// Annotations, because their values are not valid label values.
pub const OWNER: &str = "berth.dev/owner";
pub const USER_ID: &str = "berth.dev/user-id";
pub const DISK: &str = "berth.dev/disk";
pub const HOST_KEY: &str = "berth.dev/host-key";
pub const AUTHORIZED_KEYS: &str = "berth.dev/authorized-keys";
pub const EXPIRES_AT: &str = "berth.dev/expires-at";
pub const SHELL_REVISION: &str = "berth.dev/shell-revision";

/// What the pod's terminals are told, such as an idle warning.
pub const NOTICE: &str = "berth.dev/notice";
/// Not empty once a job's command must stop.
pub const JOB_STOP: &str = "berth.dev/job-stop";
/// On the Secret that holds a job's grant. The grant itself is only in the Secret's data.
pub const GRANT_EXPIRES_AT: &str = "berth.dev/grant-expires-at";

/// An operator's annotation on a node: the time after which it may be gone.
pub const AVAILABLE_UNTIL: &str = "berth.dev/available-until";

/// The scheduling gate that holds a new pod until its record has been read again.
pub const FENCE: &str = "berth.dev/fence";

// Init containers, whose termination messages are their reports.
pub const EFA_CHECK: &str = "efa-check";
pub const LINK_CHECK: &str = "link-check";
pub const IMAGE_CHECK: &str = "image-check";

pub const SHELL: &str = "shell";

// A job's helpers, whose termination messages are their reports too.
pub const JOB_WATCH: &str = "job-watch";
pub const JOB_STORE: &str = "job-store";
