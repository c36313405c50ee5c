use berth_core::job::objects;

use super::*;

fn job(id: &str, fields: Value) -> Value {
    let mut body = json!({"job_id": id, "gpu_type": "h100", "command": ["echo", "a b"]});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body
}

fn field_of_each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|one| one[field].clone())
        .collect()
}

#[tokio::test]
async fn a_job_is_made_once_and_a_dry_run_or_a_refusal_runs_nothing() {
    let berth = Installation::new().await;
    let request = job("a", json!({}));
    assert_eq!(
        berth
            .call(ONE, "POST /v1/jobs?dry_run=true", &request)
            .await
            .0,
        200
    );
    assert_eq!(berth.get(ONE, "/v1/jobs").await["jobs"], json!([]));

    let (status, made) = berth.call(ONE, "POST /v1/jobs", &request).await;
    assert_eq!(
        (status, &made["state"], &made["command"]),
        (201, &json!("queued"), &json!("echo 'a b'"))
    );
    assert_eq!(
        berth.call(ONE, "POST /v1/jobs", &request).await,
        (200, made)
    );
    assert_eq!(
        berth
            .refusal(ONE, "POST /v1/jobs", job("a", json!({"retries": 1})))
            .await,
        "409 id_taken"
    );
    assert_eq!(
        berth.refusal(TWO, "POST /v1/jobs", &request).await,
        "409 id_taken"
    );

    let (status, problem) = berth
        .call(ONE, "POST /v1/jobs", job("b", json!({"array": "9-1"})))
        .await;
    assert_eq!((status, &problem["job_id"]), (422, &json!("b")));
    assert_eq!(berth.get(ONE, "/v1/jobs/b").await["state"], "failed");
    let reservations = berth.get(ONE, "/v1/reservations").await;
    assert_eq!(
        field_of_each(&reservations["reservations"], "job_id"),
        ["a"]
    );
}

#[tokio::test]
async fn only_the_owner_and_admins_reach_a_job() {
    let berth = Installation::new().await;
    berth.call(ONE, "POST /v1/jobs", job("a", json!({}))).await;
    for route in [
        "GET /v1/jobs/a",
        "GET /v1/jobs/a/tries",
        "GET /v1/jobs/a/files",
        "GET /v1/jobs?everyone=true",
        "POST /v1/jobs/a/cancel",
    ] {
        assert_eq!(
            berth.refusal(TWO, route, "").await,
            "403 forbidden",
            "{route}"
        );
        assert_eq!(berth.call(ADMIN, route, "").await.0, 200, "{route}");
    }
    assert_eq!(berth.get(TWO, "/v1/jobs").await["jobs"], json!([]));
    assert_eq!(
        berth
            .refusal(TWO, "POST /v1/jobs", job("b", json!({"after": "a"})))
            .await,
        "404 not_found"
    );

    let grant = async |caller| {
        berth
            .call(caller, "POST /v1/folders/same/grant", "")
            .await
            .1
    };
    let [own, theirs] = [grant(ONE).await, grant(TWO).await];
    assert_eq!(
        own["url"],
        format!("write:{}", objects::folder_prefix(&ONE.into(), "same"))
    );
    assert_ne!(own["url"], theirs["url"]);
    assert_eq!(
        berth
            .refusal(ONE, "POST /v1/folders/..%2Fx/grant", "")
            .await,
        "422 invalid_request"
    );
}

#[tokio::test]
async fn no_name_leads_out_of_a_trys_files() {
    let berth = Installation::new().await;
    let (_, made) = berth.call(ONE, "POST /v1/jobs", job("a", json!({}))).await;
    let reservation = made["tries"][0]["reservation_id"].as_str().unwrap();
    let top = objects::try_prefix(&ONE.into(), &"a".into(), &reservation.into());
    for name in [
        "node-0/logs/0.stdout",
        "node-0/logs/1.stderr",
        "node-0/logs/../../../other",
        "node-1/started",
    ] {
        berth.bucket.put(format!("{top}{name}"), 1);
    }
    let listed = berth
        .get(
            ONE,
            "/v1/jobs/a/files?prefix=node-0/&after=node-0/logs/0.stdout",
        )
        .await;
    assert_eq!(
        field_of_each(&listed["files"], "url"),
        [format!("read:{top}node-0/logs/1.stderr")]
    );
    assert_eq!(
        berth.get(ONE, "/v1/jobs/a/files").await["files"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    for (query, refusal) in [
        ("prefix=../", "422 invalid_request"),
        ("try=2", "404 not_found"),
        ("task=1", "404 not_found"),
    ] {
        assert_eq!(
            berth
                .refusal(ONE, &format!("GET /v1/jobs/a/files?{query}"), "")
                .await,
            refusal
        );
    }
}

#[tokio::test]
async fn pages_of_jobs_come_newest_first_and_miss_none() {
    let berth = Installation::new().await;
    for id in ["a", "b", "c", "d", "e"] {
        berth.call(ONE, "POST /v1/jobs", job(id, json!({}))).await;
    }
    assert_eq!(
        berth.call(ONE, "POST /v1/jobs/c/cancel", "").await.1["state"],
        "cancelled"
    );
    for (open, expected) in [
        (false, &["e", "d", "c", "b", "a"][..]),
        (true, &["e", "d", "b", "a"]),
    ] {
        let mut ids = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(more) = cursor {
            let page = berth
                .get(ONE, &format!("/v1/jobs?limit=2&open={open}{more}"))
                .await;
            ids.extend(field_of_each(&page["jobs"], "job_id"));
            cursor = page["next_cursor"]
                .as_str()
                .map(|next| format!("&cursor={}", next.replace('#', "%23")));
        }
        assert_eq!(ids, expected);
    }
}

#[tokio::test]
async fn a_dry_run_answers_as_the_real_call_would() {
    const DRY_RUN: &str = "POST /v1/jobs?dry_run=true";
    let berth = Installation::new().await;
    let request = job("a", json!({"env": {"HOME": "/data"}}));
    let (_, preview) = berth.call(ONE, DRY_RUN, &request).await;
    let (_, made) = berth.call(ONE, "POST /v1/jobs", &request).await;
    assert_eq!(
        field_of_each(&made["warnings"], "code"),
        ["doubtful_variable"]
    );
    assert_eq!(preview["warnings"], made["warnings"]);

    assert_eq!(berth.call(ONE, DRY_RUN, &request).await, (200, made));
    assert_eq!(berth.refusal(TWO, DRY_RUN, &request).await, "409 id_taken");
    assert_eq!(
        berth.refusal(ONE, DRY_RUN, job("a", json!({}))).await,
        "409 id_taken"
    );

    let (status, problem) = berth
        .call(ONE, DRY_RUN, job("b", json!({"array": "9-1"})))
        .await;
    assert_eq!((status, &problem["job_id"]), (422, &Value::Null));
}
