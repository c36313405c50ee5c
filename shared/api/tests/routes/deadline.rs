//! A request for which the function has no time left.

use berth_engine::Deadline;

use super::*;

#[tokio::test]
async fn a_request_past_its_deadline_gets_a_problem_that_says_so() {
    let installation = Installation::new().await;
    let request = Request::get("/v1/hosts").extension(Identity {
        id: ONE.into(),
        arn: None,
    });
    let request = request
        .extension(Deadline::after(Duration::ZERO))
        .body(Body::empty())
        .unwrap();

    let reply = installation.router.oneshot(request).await.unwrap();

    assert_eq!(reply.status(), 503);
    let problem: Value =
        serde_json::from_slice(&to_bytes(reply.into_body(), usize::MAX).await.unwrap()).unwrap();
    assert_eq!(problem["code"], "unavailable");
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("ran out of time"),
        "{problem}"
    );
}
