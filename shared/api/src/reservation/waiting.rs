//! A queued reservation's place, its reason for waiting and its expected start.

use berth_core::{facts, pool};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hours;
use crate::Note;

/// A queued request's place, its reason for waiting and its expected start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    /// The place in the queue. The first is 1.
    pub position: u32,
    /// Why the request has not started.
    pub reason: Note,
    /// The promised start. It moves later only if hosts are lost or late or an admin forces it, and
    /// the history then says why. Null while the request has no place in the calendar.
    pub estimated_start: Option<Timestamp>,
    /// A forecast of the start, from how much of their leases users have lately used. Null if there
    /// is no forecast.
    pub likely_start: Option<Timestamp>,
    /// Changes to the request with which it would start now.
    #[serde(default)]
    pub alternatives: Vec<Alternative>,
}

/// A change to a request with which it would start now. The fields that stay the same are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alternative {
    /// The shorter lease to ask for.
    pub duration_hours: Option<f64>,
    /// The number of GPUs to ask for on each host.
    pub gpu_count: Option<u32>,
    /// The number of hosts to ask for.
    pub nodes: Option<u32>,
    /// The change in words, for people.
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
