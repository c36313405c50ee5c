//! A queued reservation's place, its reason for waiting and its expected start.

use berth_core::{facts, pool};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hours;
use crate::Note;

/// A place in the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    /// From 1.
    pub position: u32,
    pub reason: Note,
    /// A promise: it moves later only if hosts are lost or an admin forces it, and the history then
    /// says why. Null while the request has no slot.
    pub estimated_start: Option<Timestamp>,
    /// A forecast, from how much of their leases people have lately used.
    pub likely_start: Option<Timestamp>,
    #[serde(default)]
    pub alternatives: Vec<Alternative>,
}

/// A change to the request with which it would start now. The fields that stay the same are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alternative {
    pub duration_hours: Option<f64>,
    pub gpu_count: Option<u32>,
    pub nodes: Option<u32>,
    /// For people.
    pub message: String,
}

impl From<&pool::Waiting> for Waiting {
    fn from(waiting: &pool::Waiting) -> Self {
        Self {
            position: waiting.position,
            reason: (&waiting.reason).into(),
            estimated_start: waiting.estimated_start,
            likely_start: waiting.likely_start,
            alternatives: waiting.alternatives.iter().map(Alternative::from).collect(),
        }
    }
}

impl From<&facts::Alternative> for Alternative {
    fn from(alternative: &facts::Alternative) -> Self {
        let message = alternative.to_string();
        match *alternative {
            facts::Alternative::Shorter { lease } => Self {
                duration_hours: Some(hours(lease)),
                gpu_count: None,
                nodes: None,
                message,
            },
            facts::Alternative::Smaller { nodes, gpu_count } => Self {
                duration_hours: None,
                gpu_count: Some(gpu_count),
                nodes: Some(nodes),
                message,
            },
        }
    }
}
