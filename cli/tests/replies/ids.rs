//! One user's whole id that is the start of another's UUID.

use serde_json::{Value, json};

use crate::Api;

const UUID: &str = "8a488e1b-0b7d-4e43-9a58-3c1d7e2f4b60";
const SHORT: &str = "8a488e1b";

fn reservation(id: &str, owner: &str, status: &str) -> Value {
    json!({"reservation_id": id, "name": "train\u{202e}", "owner": owner, "user_id": "ada", "is_yours": owner == "me",
        "status": status, "gpu_type": "h100", "gpu_count": 1, "nodes": 1, "duration_hours": 1, "efa": "auto",
        "hosts": [], "created_at": "2027-01-04T09:00:00Z"})
}

/// The caller is "me", and may cancel anything.
fn api_with(all: Vec<Value>) -> Api {
    Api::start(move |request| {
        if request.starts_with("GET /v1/reservations?") {
            let is_listed = |one: &&Value| {
                (request.contains("everyone=true") || one["is_yours"] == true)
                    && (!request.contains("status=") || one["status"] == "queued")
            };
            return json!({"reservations": all.iter().filter(is_listed).collect::<Vec<_>>()});
        }
        if request.starts_with("GET /v1/jobs") {
            return json!({"title": "", "status": 404, "code": "no_route", "detail": "It is from before jobs."});
        }
        let id = request.split('/').nth(3).unwrap();
        all.iter()
            .find(|one| one["reservation_id"] == id)
            .unwrap()
            .clone()
    })
}

fn cancelled(api: &Api) -> Vec<String> {
    let requests = api.requests.lock().unwrap();
    let ids = requests.iter().filter_map(|line| {
        line.strip_prefix("POST /v1/reservations/")?
            .strip_suffix("/cancel")
    });
    ids.map(str::to_owned).collect()
}

#[test]
fn an_admin_is_told_that_it_is_ambiguous_and_can_name_either() {
    let api = api_with(vec![
        reservation(UUID, "ada", "queued"),
        reservation(SHORT, "bo", "queued"),
    ]);

    let ran = api.berth(&format!("cancel {SHORT}"));

    assert_eq!((ran.status, cancelled(&api)), (Some(1), vec![]), "{ran:?}");
    let choices = format!("is ambiguous: it could be {UUID} (owner ada), id:{SHORT} (owner bo).");
    assert!(ran.err.contains(&choices), "{ran:?}");
    api.berth(&format!("cancel {UUID}"));
    api.berth(&format!("cancel id:{SHORT}"));
    assert_eq!(cancelled(&api), [UUID, SHORT]);
}

#[test]
fn the_start_of_the_users_own_uuid_wins_even_after_it_has_ended() {
    for status in ["queued", "expired"] {
        let api = api_with(vec![
            reservation(UUID, "me", status),
            reservation(SHORT, "bo", "queued"),
        ]);
        let ran = api.berth(&format!("cancel {SHORT}"));
        assert_eq!(cancelled(&api), [UUID], "{ran:?}");
    }
}

#[test]
fn no_two_rows_of_a_list_show_the_same_id() {
    let twin = "8a488e1b-ffff-4e43-9a58-3c1d7e2f4b60";
    let ids = [UUID, SHORT, twin, "7c1e52aa-0b7d-4e43-9a58-3c1d7e2f4b60"];
    let api = api_with(ids.map(|id| reservation(id, "bo", "queued")).into());

    let table = api.berth("list --everyone").out;

    let shown: Vec<_> = table
        .lines()
        .skip(1)
        .filter_map(|row| row.split(' ').next())
        .collect();
    assert_eq!(shown, [UUID, SHORT, twin, "7c1e52aa"]);
}

#[test]
fn no_format_prints_a_character_that_reorders_the_screen() {
    let api = api_with(vec![reservation(UUID, "bo", "queued")]);
    for format in ["text", "json", "yaml"] {
        let printed = api.berth(&format!("list --everyone -o {format}")).out;
        assert!(
            printed.contains("202e") && !printed.contains('\u{202e}'),
            "{printed:?}"
        );
    }
}
