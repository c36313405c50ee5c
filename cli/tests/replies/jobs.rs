//! A job's log, and the wait for the latest job or reservation.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::{Api, Ran, refusal};

const SUBMITTED: &str = "2027-01-04T09:00:00Z";

fn succeeded_job() -> Value {
    let only_try = json!({"task": 0, "number": 1, "reservation_id": "try", "state": "succeeded",
        "is_final": true, "started_at": SUBMITTED});
    let tasks = json!({"queued": 0, "running": 0, "succeeded": 1, "failed": 0, "timed_out": 0,
        "cancelled": 0});
    json!({"job_id": "train", "owner": "me", "user_id": "ada", "is_yours": true,
        "state": "succeeded", "command": "true", "is_stopping": false, "gpu_type": "h100",
        "gpu_count": 1, "nodes": 1, "duration_hours": 1, "tasks": tasks, "retries": 0, "after": [],
        "created_at": SUBMITTED, "results": [], "warnings": [], "skipped": [], "tries": [only_try]})
}

/// The log has one chunk, whose URL works only when the chunk is listed by its own name.
fn api_with_an_expired_log() -> Api {
    let url = Arc::new(OnceLock::<String>::new());
    let own_url = Arc::clone(&url);
    let api = Api::start(move |request| {
        let listing = |path| {
            let url = format!("{}/{path}", own_url.get().unwrap());
            let chunk = json!({"name": "node-0/logs/chunk", "bytes": 5, "url": url});
            json!({"files": [chunk], "has_more": false})
        };
        match request.split('?').next().unwrap() {
            "GET /v1/jobs" => json!({"jobs": [succeeded_job()]}),
            "GET /v1/jobs/train" => succeeded_job(),
            "GET /v1/jobs/train/files" if request.ends_with("chunk") => listing("fresh"),
            "GET /v1/jobs/train/files" => listing("expired"),
            "GET /fresh" => "done\n".into(),
            _ => refusal(request),
        }
    });
    url.set(api.url.clone()).unwrap();
    api
}

#[test]
fn a_chunk_whose_url_has_expired_is_listed_again() {
    let ran = api_with_an_expired_log().berth("logs");
    assert_eq!((ran.status, &*ran.out), (Some(0), "done\n"), "{ran:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_log_that_cannot_be_written_is_an_error() {
    let home = tempfile::tempdir().unwrap();
    let full = File::options().write(true).open("/dev/full").unwrap();
    let api = api_with_an_expired_log();

    let ran = Ran::of(api.command(home.path()).arg("logs").stdout(full));

    assert_eq!(ran.status, Some(2), "{ran:?}");
    assert!(ran.err.contains("cannot write the job's output"), "{ran:?}");
}

fn ended(id: &str, status: &str, job_id: Option<&str>) -> Value {
    json!({"reservation_id": id, "owner": "me", "user_id": "ada", "is_yours": true,
        "status": status, "gpu_type": "h100", "gpu_count": 1, "nodes": 1, "duration_hours": 1,
        "efa": "auto", "hosts": [], "job_id": job_id, "created_at": "2027-01-04T10:00:00Z",
        "ended_at": "2027-01-04T11:00:00Z"})
}

#[test]
fn a_jobs_try_does_not_hide_a_later_reservation_that_failed() {
    let api = Api::start(|request| match request.split('?').next().unwrap() {
        "GET /v1/jobs" => json!({"jobs": [succeeded_job()]}),
        "GET /v1/jobs/train" => succeeded_job(),
        "GET /v1/reservations/dev" => ended("dev", "failed", None),
        _ if request.contains("status=queued") => json!({"reservations": []}),
        _ if request.contains("cursor=next") => {
            json!({"reservations": [ended("dev", "failed", None)]})
        }
        _ => {
            json!({"reservations": [ended("try", "expired", Some("train"))], "next_cursor": "next"})
        }
    });

    let ran = api.berth("wait");

    assert_eq!(ran.status, Some(125), "{ran:?}");
    assert!(ran.out.starts_with("dev  failed"), "{ran:?}");
}
