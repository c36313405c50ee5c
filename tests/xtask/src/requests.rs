//! Requests read from a file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use berth_lab::Delivery;

/// A message, and where it came from.
pub struct Request {
    pub label: String,
    pub delivery: Delivery,
}

/// Every message in a file. Those of a saved SQS event keep their id and sender.
pub fn read(file: &Path) -> Result<Vec<Request>> {
    let complaint = || format!("cannot read {}", file.display());
    let envelopes =
        berth_input::messages(&fs::read(file).with_context(complaint)?).with_context(complaint)?;
    let name = file.file_name().unwrap_or_default().display().to_string();
    let is_alone = envelopes.len() == 1;
    let request = |envelope: berth_input::Envelope| {
        let fresh = Delivery::new(envelope.body);
        Request {
            label: if is_alone {
                name.clone()
            } else {
                format!("{name}, {}", envelope.place)
            },
            delivery: Delivery {
                message_id: envelope.message_id.unwrap_or(fresh.message_id),
                sender: envelope.sender.unwrap_or(fresh.sender),
                body: fresh.body,
            },
        }
    };
    Ok(envelopes.into_iter().map(request).collect())
}
