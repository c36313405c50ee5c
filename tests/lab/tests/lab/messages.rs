//! The messages that tests send.

use serde_json::{Value, json};

pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";

pub fn reserve(id: &str, gpu_type: &str, gpu_count: u32) -> Value {
    json!({
        "reservation_id": id, "user_id": "ada", "ssh_public_keys": [KEY],
        "gpu_type": gpu_type, "gpu_count": gpu_count,
    })
}

pub fn cancel(id: &str) -> Value {
    json!({"type": "cancellation", "reservation_id": id, "user_id": "ada"})
}
